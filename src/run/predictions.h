/* predictions.safetensors: what a run's model predicts for evenly spaced held-out samples. It lets
 * a report measure the churn between runs without their data. */
#ifndef IDM_RUN_PREDICTIONS_H
#define IDM_RUN_PREDICTIONS_H

#include "base/files.h"
#include "train/sweep.h"

/* Each task has its labels and one of the other two, under these prefixes and the task's name. */
#define IDM_LABELS_PREFIX "labels."
#define IDM_PROBABILITIES_PREFIX "probabilities."
#define IDM_VALUES_PREFIX "values."

#define IDM_EARLIER_PREDICTIONS_NAME ".earlier-" IDM_PREDICTIONS_NAME

enum { IDM_MOST_KEPT_PREDICTIONS = 1 << 16 };

/* Start it zeroed. */
typedef struct idm_kept_predictions {
    char *path, *earlier_path;
    idm_split split;
    int64_t tasks, count;
    int64_t stride; /* from one kept sample to the next */
    float *arrays;  /* for each task, `count` predictions and then `count` labels */
} idm_kept_predictions;

/* Local: makes room for the test split, or else for the validation split. Release it either way. */
IDM_NODISCARD idm_status idm_kept_predictions_init(idm_kept_predictions *self,
                                                   const idm_trainer *trainer,
                                                   const char *directory, idm_error *error);
void idm_kept_predictions_release(idm_kept_predictions *self);

/* Takes a batch of that split. Its context is an idm_kept_predictions. */
idm_predictions_fn idm_keep_predictions;

/* Collective: replaces the file, as that of the trainer's step. If the evaluation `may_be_dropped`
 * by a longer run, the file before it stays under a hidden name. */
IDM_NODISCARD idm_status idm_write_predictions(const idm_kept_predictions *self,
                                               const idm_trainer *trainer, bool may_be_dropped,
                                               idm_error *error);

/* Local: brings the hidden file back if it is of step `best`. */
IDM_NODISCARD idm_status idm_restore_predictions(const idm_kept_predictions *self, int64_t best,
                                                 idm_error *error);

#endif
