/* run.json: where and how fast a run took place. */
#ifndef IDM_TRAIN_SUMMARY_H
#define IDM_TRAIN_SUMMARY_H

#include "train/trainer.h"

typedef struct idm_run_seconds {
    double setup, training, evaluation, saving;
    int64_t first_step; /* the steps that were done when these began to count */
} idm_run_seconds;

extern const char *const idm_phase_names[IDM_PHASE_COUNT];

/* An object with those names as its keys; NULL without memory. */
json_t *idm_bytes_by_phase(const int64_t bytes[IDM_PHASE_COUNT]);

/* Over the steps that the trainer's timings cover; 0 without any. */
double idm_samples_per_second(const idm_timings *timings);

/* Collective, with one status on all ranks; rank 0 writes. `nondeterministic_mode` is the trainer's
 * `nondeterministic` option. */
IDM_NODISCARD idm_status idm_summary_write(const idm_trainer *trainer,
                                           const idm_run_seconds *seconds,
                                           const char *nondeterministic_mode, bool target_reached,
                                           const char *path, idm_error *error);

#endif
