/* The figures of a split, task by task. */
#ifndef IDM_TRAIN_EVALUATE_H
#define IDM_TRAIN_EVALUATE_H

#include "train/sweep.h"

/* Collective, with one status on all ranks: fills in a result for each task. The split has samples.
 * Unless `watch` is NULL, rank 0 also shows it each batch. Call it between idm_float_mode_enter and
 * idm_float_mode_leave. */
IDM_NODISCARD idm_status idm_evaluate_split(idm_trainer *trainer, idm_split split,
                                            idm_predictions_fn *watch, void *context,
                                            idm_evaluation *results, idm_error *error);

/* Local: refuses a caller's struct that cannot take an evaluation. */
IDM_NODISCARD idm_status idm_check_evaluation(const idm_evaluation *result, idm_error *error);

/* Copies as much as the caller's struct has room for. */
void idm_hand_over_evaluation(const idm_evaluation *ours, idm_evaluation *theirs);

#endif
