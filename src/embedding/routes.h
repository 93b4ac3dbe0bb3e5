/* The ways from a bag to its pooled vector, and back.
 *
 * On the table route a bag travels to the owner of its table, or to those of the table's slices,
 * who pool it. On the row route the bag stays, and fetches each distinct row from that row's owner,
 * or reads a replica. All routes take the same steps, so one all-to-all carries them together.
 *
 * A route holds what is fixed for the life of the tables. A leg holds one batch's state on one
 * route. */
#ifndef IDM_EMBEDDING_ROUTES_H
#define IDM_EMBEDDING_ROUTES_H

#include "embedding/owned_rows.h"
#include "embedding/packing.h"

/* The gradients that a backward pass has brought to an owner: a vector for each sample, for each id
 * if the bags are per_id, or for each request if there are keys. */
typedef struct idm_arrivals {
    const float *vectors;
    int64_t stride;
    const uint64_t *keys;
    const uint32_t *blocks;
} idm_arrivals;

/* The steps of a leg, in the order they are taken. A step that is NULL has nothing to do. */
typedef struct idm_route_ops {
    /* Returns NULL if the batch's memory runs out. */
    idm_leg *(*create_leg)(const idm_route *route, idm_routed *batch);

    /* These two queue work on the routing stream, and return whether the next step needs a count
     * that they have begun to download. The third sets the counts of `sends`. */
    bool (*stage)(idm_leg *leg);
    bool (*pack)(idm_leg *leg);
    void (*count)(idm_leg *leg);
    /* Makes room for `sent` and `received`, and may be called again with a smaller `received`.
     * Returns the most bytes that one exchange will move. */
    int64_t (*reserve)(idm_leg *leg);
    /* Lists the arrays that travel, and returns how many there are. */
    int (*id_transfers)(idm_leg *leg, idm_transfer *transfers);
    /* Queues on the backend's stream what pooling and sorting both need of the received ids. */
    void (*unpack)(idm_leg *leg);
    /* Queues the owner's sort on the routing stream. */
    void (*sort)(idm_leg *leg);

    /* The owner's half of the forward pass, the vectors' way from it, and the other half. */
    void (*serve)(idm_leg *leg);
    int (*vector_transfer)(idm_leg *leg, bool backward, idm_transfer *transfer);
    void (*finish)(idm_leg *leg);

    /* Puts the gradient where `vector_transfer`, turned around, takes it from. */
    void (*collect)(idm_leg *leg);
    idm_arrivals (*arrivals)(const idm_leg *leg);
} idm_route_ops;

/* A route's own struct begins with this one. It lives in the tables' memory. */
struct idm_route {
    const idm_route_ops *ops;
    idm_embedding *tables;
    idm_route_kind kind;
    idm_route_features own;
    idm_packing packing;
    idm_replicas *replicas; /* or NULL */
    idm_mapping *mapping;   /* or NULL */
    bool pools_at_owner;
    int64_t vector_width;             /* the least stride of the vectors that arrive */
    idm_id_gradient_args id_gradient; /* only its lists are set */
};

/* The most ids or requests that may go to one rank, and come from it, without an agreement. */
typedef struct idm_quota {
    int64_t sent, received;
} idm_quota;

/* A leg's own struct begins with this one. It lives in the batch's memory. */
struct idm_leg {
    const idm_route *route;
    idm_routed *batch;
    idm_packed packed;
    idm_extent *sends, *receives; /* ids or requests, by rank */
    int64_t sent, received;
    idm_quota *quotas; /* by rank */
    idm_owned_rows owned;
    idm_device_buffer dots, served_dots; /* for the gradient of weights */
};

/* NULL if memory runs out. The local route is for the whole tables of a rank that is alone. */
idm_route *idm_table_route_create(idm_embedding *tables, idm_route_kind kind);
idm_route *idm_row_route_create(idm_embedding *tables, idm_route_kind kind);
idm_route *idm_local_route_create(idm_embedding *tables, idm_route_kind kind);

/* Allocates `size` bytes for a leg, and fills in its base. NULL if memory runs out. */
void *idm_leg_allocate(const idm_route *route, idm_routed *batch, int64_t size);

IDM_INLINE bool idm_takes_requests(const idm_route *route) { return route->kind >= IDM_ROUTE_ROWS; }

/* Makes room for the owner's work on a leg's bags. */
void idm_leg_reserve_bags(idm_leg *leg, const idm_bags *bags);

/* Says where the owner's terms find their gradients, and queues any work to put them there. */
idm_sources idm_leg_sources(const idm_leg *leg);

/* The gradient of per-id weights. The first function is part of a route's creation: `slice_moves`
 * has the move of each slice of each feature, or is NULL if the n-th feature's is move n. */
void idm_list_moved_features(idm_route *route, const int64_t *slice_moves);
void idm_write_dots(const idm_leg *leg, const idm_pool_args *pooled, const idm_sources *sources);
IDM_NODISCARD idm_status idm_finish_weight_gradient(idm_routed *batch, idm_error *error);

/* The samples that a new handle has room for, on this rank and on all. Own batches have no limit,
 * so their buffers start empty. */
IDM_INLINE int64_t idm_planned_batch(const idm_embedding *tables) {
    return tables->spec->own_batches ? 0 : tables->partition->batch;
}

IDM_INLINE int64_t idm_planned_share(const idm_embedding *tables) {
    const idm_partition *partition = tables->partition;
    return idm_samples_of(partition, tables->device->comm->rank, idm_planned_batch(tables)).count;
}

/* Queues the listing of the distinct ids that have arrived on the mapped routes. */
void idm_routed_list_ids(idm_routed *batch);

typedef enum idm_sort_time {
    IDM_WITH_DISTRIBUTION,
    IDM_WITH_FORWARD,
    IDM_WITH_BACKWARD
} idm_sort_time;

/* Queues the sorts that are due at this time. A mapped route sorts by slot, so not before the
 * forward pass. */
void idm_routed_sort(idm_routed *batch, idm_sort_time time);

#endif
