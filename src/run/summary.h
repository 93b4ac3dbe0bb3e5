/* run.json: where and how fast a run took place. */
#ifndef IDM_RUN_SUMMARY_H
#define IDM_RUN_SUMMARY_H

#include "run/standing.h"
#include "train/trainer.h"

typedef struct idm_run_seconds {
    double setup, training, evaluation, saving;
    int64_t first_step; /* the steps that were done when these began to count */
} idm_run_seconds;

/* Collective, with one status on all ranks; rank 0 writes. `nondeterministic_mode` is the trainer's
 * `nondeterministic` option. */
IDM_NODISCARD idm_status idm_summary_write(const idm_trainer *trainer,
                                           const idm_run_seconds *seconds,
                                           const char *nondeterministic_mode,
                                           const idm_standing *standing, const char *path,
                                           idm_error *error);

#endif
