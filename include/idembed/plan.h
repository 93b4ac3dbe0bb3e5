/* Plans where tables go from what a step will ask of them, and from the ranks' free memory.
 *
 * idm_tables_create knows neither, and assumes a usual batch. A plan decides speed and memory, and
 * never a bit. */
#ifndef IDEMBED_PLAN_H
#define IDEMBED_PLAN_H

#include "idembed/tables.h"

IDM_BEGIN_C

/* What the caller expects of a step with max_batch samples. Zero it, and set `size` to its sizeof.
 */
typedef struct idm_expected_use {
    size_t size;

    /* Typical bags in host memory, laid out as idm_tables_input has them with `offsets`. Twice
     * max_batch samples are enough. */
    int64_t sample_count;
    const int64_t *offsets, *ids;
    /* With no samples, the ids follow Zipf's law. */
    const double *bag_lengths;   /* the mean for each feature; NULL for 1 */
    const double *zipf_exponent; /* 0 is uniform; NULL for 1.05, about that of click logs */

    /* What else takes memory on a rank. */
    int64_t dense_weights;       /* floats, each with a gradient and the optimizer's state */
    int64_t dense_sample_floats; /* a sample's activations and their gradients */
    idm_optimizer dense_optimizer;
    int64_t extra_lookups; /* on a GPU, those that are live beside the step's own */

    const int64_t *keyed_rows; /* by table: those that a keyed one will be loaded with; or NULL */
} idm_expected_use;

/* Collective: writes one placement for each table, to be given to idm_tables_create_in.
 *
 * Rank 0 plans for all, and only its `use` is read. If that is NULL, all that counts is that the
 * tables fit. The options' `sharding` limits the choice, and their `plan` or `placements` are only
 * checked. It then chooses the caches, for `table_memory` or because the tables do not fit.
 * Nothing is kept. If no plan fits, the message names a table and a cure. */
IDM_API IDM_NODISCARD idm_status idm_tables_plan(idm_context *context,
                                                 const idm_tables_config *config,
                                                 const idm_tables_options *options,
                                                 const idm_expected_use *use,
                                                 idm_placement *placements, idm_error *error);

IDM_END_C

#endif
