/* What a config and its data lead the planner to expect of a step. */
#ifndef IDM_TRAIN_PLANNING_H
#define IDM_TRAIN_PLANNING_H

#include "data/data.h"
#include "idembed/checkpoint.h"
#include "idembed/plan.h"

/* `use` points into the other members. Start it zeroed, and release it even after a failure. */
typedef struct idm_expectation {
    idm_expected_use use;
    idm_batch sample;
    double *bag_lengths;
    double exponent;
    int64_t *keyed_rows;
} idm_expectation;

/* Local, for global batches of `batch`. Synthetic ids follow their distribution, and others are
 * taken from a bounded sample of `data`. If that is NULL, they are assumed. */
IDM_NODISCARD idm_status idm_expectation_init(idm_expectation *expectation,
                                              const idm_config *config, idm_data *data,
                                              int64_t batch, bool on_gpu, idm_error *error);

/* Local: adds the rows that the config's keyed tables have in a checkpoint. */
IDM_NODISCARD idm_status idm_expect_stored_rows(idm_expectation *expectation,
                                                const idm_config *config,
                                                const idm_checkpoint_file *file, idm_error *error);
void idm_expectation_release(idm_expectation *expectation);

#endif
