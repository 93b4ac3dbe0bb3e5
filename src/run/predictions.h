/* predictions.safetensors: what a run's model predicts for evenly spaced held-out samples. */
#ifndef IDM_RUN_PREDICTIONS_H
#define IDM_RUN_PREDICTIONS_H

/* Each task has its labels and one of the other two, under these prefixes and its label's name. */
#define IDM_LABELS_PREFIX "labels."
#define IDM_PROBABILITIES_PREFIX "probabilities."
#define IDM_VALUES_PREFIX "values."

enum { IDM_MOST_KEPT_PREDICTIONS = 1 << 16 };

#endif
