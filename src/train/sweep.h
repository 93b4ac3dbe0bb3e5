/* One pass over a split. The ranks predict, and rank 0 takes the results in the split's order. */
#ifndef IDM_TRAIN_SWEEP_H
#define IDM_TRAIN_SWEEP_H

#include "train/trainer.h"

/* The predictions for `count` samples from `first` on. The arrays are [sample][task]. */
typedef struct idm_predictions {
    int64_t first, count;
    float *values; /* a probability, or for a regression the label's estimate */
    float *labels; /* NaN where one is missing */
    float *losses; /* the cross-entropy; not set for a regression */
} idm_predictions;

typedef idm_status idm_predictions_fn(void *context, const idm_predictions *batch,
                                      idm_error *error);

typedef struct idm_sweep_hooks {
    idm_predictions_fn *take; /* is called on rank 0 with each global batch */
    /* Unless it is NULL, each rank calls it first with its own share, and that share's samples. */
    void (*keep)(void *context, const idm_predictions *mine, const idm_batch *samples);
    void *context;
} idm_sweep_hooks;

/* How many of a split's samples this rank predicts. */
int64_t idm_sweep_share(const idm_trainer *trainer, idm_split split);

/* Collective, with one status on all ranks, which is that of `take` if it fails. It changes no
 * weight, and leaves the split's unknown ids in the trainer's `key_counts`. */
IDM_NODISCARD idm_status idm_trainer_sweep(idm_trainer *trainer, idm_split split,
                                           idm_sweep_hooks hooks, idm_error *error);

#endif
