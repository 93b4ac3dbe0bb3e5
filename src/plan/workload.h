/* What a step asks of the tables, as far as that decides where they should be. */
#ifndef IDM_PLAN_WORKLOAD_H
#define IDM_PLAN_WORKLOAD_H

#include "embedding/placement.h"
#include "runtime/partition.h"

/* A level is IDM_BLOCK << level samples; the last is the largest batch. */
enum { IDM_USE_LEVELS = 19 };

/* Zipf's exponent for ids that are not known, about that of click logs. */
#define IDM_ASSUMED_EXPONENT 1.05

/* The rows that a keyed table is likely to reach. */
IDM_INLINE int64_t idm_likely_rows(const idm_table_spec *table) {
    return idm_max(idm_size_add(table->loaded_rows, table->loaded_rows / 4), 100000);
}

/* The rows to plan with. A load may bring a keyed table more than its max_rows. */
IDM_INLINE int64_t idm_planned_rows(const idm_table_spec *table) {
    if (!table->keyed) return table->rows;
    return table->max_rows ? idm_max(table->max_rows, table->loaded_rows) : idm_likely_rows(table);
}

/* The means over all of one table's features. */
typedef struct idm_table_use {
    double bags, ids;            /* in a sample */
    double rows[IDM_USE_LEVELS]; /* the distinct ones in each level's samples */
    bool any_max;                /* some feature has max pooling */
} idm_table_use;

/* All zero if there is no model but the tables. */
typedef struct idm_dense_use {
    int64_t weights;
    int64_t sample_floats; /* activations and their gradients */
    idm_optimizer optimizer;
} idm_dense_use;

typedef struct idm_workload {
    const idm_embedding_spec *spec;
    idm_partition partition; /* with a batch of 0, all that counts is that the tables fit */
    idm_table_use *uses;     /* by table */
    idm_dense_use dense;
    int lookups_ahead; /* on a GPU, these are live beside the step's own */
} idm_workload;

/* Starts a workload with one id in each bag, and no distinct rows yet. Release it even after a
 * failure. */
IDM_NODISCARD idm_status idm_workload_init(idm_workload *workload, const idm_embedding_spec *spec,
                                           idm_partition partition, idm_error *error);
void idm_workload_release(idm_workload *workload);

/* Sets the distinct rows that each table's `ids` name if they follow Zipf's law. With an exponent
 * of 0 they are uniform. */
void idm_workload_follow_law(idm_workload *workload, double exponent);

/* Estimates the distinct rows that so many samples name, for any count up to the largest batch. */
double idm_distinct_rows(const idm_table_use *use, int64_t samples);

#endif
