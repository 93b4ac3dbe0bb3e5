/* The ways from a bag to its pooled vector, and back.
 *
 * On the table route a bag travels to the owner of its table, or to those of the table's slices,
 * who pool it. On the row route the bag stays, and fetches each distinct row from that row's owner,
 * or reads a replica. All take the same steps, which lets one all-to-all carry them together. */
#ifndef IDM_EMBEDDING_ROUTES_H
#define IDM_EMBEDDING_ROUTES_H

#include "embedding/embedding.h"
#include "embedding/storage.h"

/* The tables of one kind share a route. The first two kinds take the table route. */
typedef enum idm_route_kind {
    IDM_ROUTE_TABLES, /* whole ones, and slices that need nothing from each other */
    IDM_ROUTE_CROSSING,
    IDM_ROUTE_ROWS,
    IDM_ROUTE_REPLICAS,
    IDM_ROUTE_KINDS
} idm_route_kind;

/* What all routes work with. */
typedef struct idm_route_context {
    const idm_embedding_spec *spec;
    const idm_placement *plan;
    const idm_context *device;
    const idm_partition *partition;
    idm_backend *backend;
    idm_memory memory;
    const idm_storage *storage;
    int64_t *columns; /* by feature: where its vector starts in the output */
    bool weighted;    /* some feature is */
    idm_device_buffer scratch;
    uint64_t *digest; /* of the updated rows, or NULL */

    idm_lookup lookup; /* the batch in flight */
    idm_extent samples;
    int64_t stride;
} idm_route_context;

/* Bags copied out of the lookup, in mirrored buffers. */
typedef struct idm_bag_buffers {
    idm_device_buffer bounds; /* offsets, or lengths for bags that will travel */
    idm_device_buffer ids, weights;
} idm_bag_buffers;

/* What leads from some bags' gradients to those of their rows. */
typedef struct idm_terms {
    idm_groups groups;
    idm_device_buffer terms, keys, starts, count;
    idm_device_buffer spread, source_blocks; /* with max pooling */
} idm_terms;

/* Some features, and the tables they read, as the backend sees them. */
typedef struct idm_route_features {
    int64_t *features; /* by slot; a feature has one for each of its slices here */
    int64_t feature_count;
    int64_t *tables; /* by shard */
    int64_t width;   /* of their vectors together */
    bool weighted, any_max;
    const idm_slot *slots;
    idm_shards shards;
    idm_key_layout layout; /* for the rows on this rank */
} idm_route_features;

typedef struct idm_route idm_route;

/* The steps, in the order they are taken. Those that return a count add that many transfers, and
 * those that return a status are collective, unless they say otherwise. */
typedef struct idm_route_ops {
    /* Local: prepares the ids, and sets the counts of `sends`. */
    idm_status (*stage)(idm_route *route, idm_error *error);
    /* Makes room for `receives`. Returns the most bytes that one exchange will move. */
    int64_t (*reserve)(idm_route *route);
    int (*id_transfers)(idm_route *route, idm_transfer *transfers);
    /* Both NULL, unless the route's exchanges depend on the distinct rows among the ids it got.
     * After a wait, which may have `failed`, the second makes room and raises `bytes`. */
    void (*count_rows)(idm_route *route);
    idm_status (*arrange)(idm_route *route, bool failed, int64_t *bytes, idm_error *error);
    idm_status (*serve)(idm_route *route, float *out, idm_error *error);
    /* As it runs forward; the caller turns it around. */
    int (*vector_transfer)(idm_route *route, bool backward, idm_transfer *transfer);
    void (*finish)(idm_route *route, float *out);
    /* As idm_embedding_sort, so before or after `collect`; may be NULL. */
    void (*sort)(idm_route *route);
    void (*collect)(idm_route *route, float *gradient);
    idm_status (*update)(idm_route *route, const float *gradient, const idm_update *update,
                         idm_error *error);
    /* As idm_embedding_refresh; may be NULL. */
    idm_status (*refresh)(idm_route *route, idm_error *error);
} idm_route_ops;

/* A route's own struct begins with this one. It lives in the context's memory. */
struct idm_route {
    idm_route_ops ops;
    idm_route_context *context;
    idm_extent *sends, *receives; /* ids or requests, by rank */
    int64_t sent, received;
};

idm_route_kind idm_route_of(const idm_route_context *context, int64_t table);

/* NULL if memory runs out. The local route is for the whole tables of a rank that is alone. */
idm_route *idm_table_route_create(idm_route_context *context, idm_route_kind kind);
idm_route *idm_row_route_create(idm_route_context *context, idm_route_kind kind);
idm_route *idm_local_route_create(idm_route_context *context);

/* Allocates `size` bytes for a route, and fills in its base. */
void *idm_route_allocate(idm_route_context *context, const idm_route_ops *ops, int64_t size);

/* This rank's shards of one kind, and their features. With `packed` the vectors lie side by side;
 * without, where the output has them. */
idm_route_features idm_select(idm_route_context *context, idm_route_kind kind, bool packed);

/* The selection's bags of this rank's samples, on the backend. Check the memory's status. */
idm_bags idm_stage_bags(idm_route_context *context, const idm_route_features *selection,
                        idm_bag_buffers *buffers);

/* Copies one bag's entries to position `at` of the buffers' host side; returns how many. */
IDM_INLINE int64_t idm_copy_bag(const idm_lookup *lookup, int64_t bag, bool weighted,
                                const idm_bag_buffers *buffers, int64_t at) {
    const int64_t first = lookup->offsets[bag], count = lookup->offsets[bag + 1] - first;
    int64_t *ids = (int64_t *)buffers->ids.host + at;
    if (count == 1) /* the usual case, and too short for a call */
        *ids = lookup->ids[first];
    else if (count > 1)
        memcpy(ids, lookup->ids + first, (size_t)count * sizeof *ids);
    for (int64_t i = 0; weighted && i < count; i++)
        ((float *)buffers->weights.host)[at + i] = lookup->weights[first + i];
    return count;
}

/* A term names its vector in 32 bits. A buffer of more is refused, as if for want of memory. */
IDM_INLINE int64_t idm_nameable(int64_t vectors) {
    return vectors > UINT32_MAX ? INT64_MAX : vectors;
}

/* Makes room for every op on `bags`, and if they will be `grouped`, for their groups. */
void idm_reserve_terms(idm_route_context *context, const idm_route_features *selection,
                       const idm_bags *bags, bool grouped, idm_terms *terms);

/* Where the terms find their vectors, for a gradient of samples `stride` apart from block
 * `first_block` on. With max pooling that is the spread buffer. */
idm_sources idm_sources_for(const idm_route_context *context, const idm_route_features *selection,
                            const idm_terms *terms, const float *gradient, int64_t stride,
                            int64_t first_block);

/* For a buffer of vectors max_dim apart, and the block of each. */
idm_sources idm_listed_sources(const idm_route_context *context,
                               const idm_route_features *selection, const float *vectors,
                               const uint32_t *blocks);

/* Fills the spread buffer, if there is max pooling. `fetched` is as for pooling. */
void idm_spread_gradient(const idm_route_context *context, const idm_route_features *selection,
                         const idm_bags *bags, const idm_terms *terms, const float *fetched,
                         const float *gradient, int64_t stride);

/* Writes each of the `count` groups' gradient to `out`, max_dim apart. The ids of `by_group`, which
 * only the nondeterministic mode reads, name the groups. */
void idm_sum_groups(const idm_route_context *context, const idm_route_features *selection,
                    const idm_bags *by_group, const idm_terms *terms, const idm_key_layout *layout,
                    const idm_sources *sources, float *out, int64_t count);

/* Groups the terms of a whole global batch's bags by row, and then updates those rows. */
void idm_sort_bags(const idm_route_context *context, const idm_route_features *selection,
                   const idm_bags *bags, const idm_terms *terms, int64_t stride);
void idm_update_from_bags(const idm_route_context *context, const idm_route_features *selection,
                          const idm_bags *bags, const idm_terms *terms, const float *gradient,
                          int64_t stride, const idm_update *update);

#endif
