/* Tables, and where their values live. A placement decides speed and memory, never a bit. */
#ifndef IDM_EMBEDDING_PLACEMENT_H
#define IDM_EMBEDDING_PLACEMENT_H

#include "runtime/context.h"

enum { IDM_MAX_TABLE_NAME = 255 };

typedef struct idm_table_spec {
    const char *name;
    const char *place; /* where the user described it */
    int64_t rows, dim;
    idm_dtype dtype;               /* of the weights; never fp64 */
    float max_norm;                /* or 0 */
    bool keyed;                    /* `rows` is then 0 */
    int64_t admit_after;           /* at least 1 for a keyed table */
    int64_t evict_after, max_rows; /* or 0 */
    int64_t loaded_rows;           /* for the planner: those that a keyed table will start with */
} idm_table_spec;

typedef struct idm_feature_spec {
    int64_t table;
    idm_reduction pooling;
    bool weighted;
} idm_feature_spec;

/* Starting weights are uniform within `bound` of `center`. */
typedef struct idm_init_range {
    float center, bound;
} idm_init_range;

typedef struct idm_embedding_spec {
    const idm_table_spec *tables;
    const idm_feature_spec *features;
    int64_t table_count, feature_count;
    idm_optimizer optimizer;
    uint64_t rounding_seed; /* for fp16 and bf16 tables */
    bool atomics;           /* the nondeterministic mode: float atomics add up a row's gradient */
    const idm_optimizer *optimizers;   /* by table; if NULL, all have `optimizer` */
    const idm_init_range *init_ranges; /* by table; needed only to draw the weights */
    bool own_batches;      /* each rank brings a batch of its own, and no share of a global one */
    bool row_per_id;       /* nothing is pooled; the tables have one dim */
    const char *table_dir; /* for the rows that caches do not hold, or NULL */
    uint64_t seed;         /* of the rows that keyed tables start */
} idm_embedding_spec;

IDM_INLINE idm_optimizer idm_optimizer_of(const idm_embedding_spec *spec, int64_t table) {
    return spec->optimizers ? spec->optimizers[table] : spec->optimizer;
}

IDM_INLINE bool idm_is_row_sharded(const idm_placement *placement) {
    return placement->sharding == IDM_SHARD_ROW || placement->sharding == IDM_SHARD_REPLICATED;
}

/* Whether a table's ids pass through the store to find their slots. Such a table is sharded
 * table-wise or row-wise. */
IDM_INLINE bool idm_is_mapped(const idm_embedding_spec *spec, const idm_placement *plan,
                              int64_t table) {
    return spec->tables[table].keyed || plan[table].cache_bytes > 0;
}

IDM_INLINE bool idm_has_caches(const idm_placement *plan, int64_t table_count) {
    for (int64_t t = 0; t < table_count; t++)
        if (plan[t].cache_bytes > 0) return true;
    return false;
}

/* Returns the number of a table's column slices, which is 1 unless it is sharded by columns. */
IDM_INLINE int64_t idm_slice_count(const idm_placement *placement, int64_t dim) {
    return placement->sharding == IDM_SHARD_COLUMN ? idm_ceil_div(dim, placement->slice_dim) : 1;
}

IDM_INLINE idm_extent idm_slice_columns(const idm_placement *placement, int64_t dim,
                                        int64_t slice) {
    if (placement->sharding != IDM_SHARD_COLUMN) return (idm_extent){0, dim};
    const int64_t first = slice * placement->slice_dim;
    return (idm_extent){first, idm_min(placement->slice_dim, dim - first)};
}

IDM_INLINE int idm_slice_owner(const idm_placement *placement, int64_t slice, int ranks) {
    return (int)((placement->owner + slice) % ranks);
}

/* The first of a slice's rows on `rank`, and how many there are. */
IDM_INLINE idm_extent idm_rows_on(const idm_placement *placement, int64_t rows, int64_t slice,
                                  int ranks, int rank) {
    if (!idm_is_row_sharded(placement))
        return (idm_extent){0, rank == idm_slice_owner(placement, slice, ranks) ? rows : 0};
    const int64_t first = (rank + ranks - placement->owner) % ranks;
    return (idm_extent){first, idm_ceil_div(rows - first, ranks)};
}

/* Whether a table's slices need sums over all of its columns from each other. */
IDM_INLINE bool idm_slices_cross(const idm_embedding_spec *spec, const idm_placement *plan,
                                 int64_t table) {
    return idm_slice_count(&plan[table], spec->tables[table].dim) > 1 &&
           (idm_optimizer_of(spec, table) == IDM_ROWWISE_ADAGRAD ||
            spec->tables[table].max_norm > 0.0f);
}

#endif
