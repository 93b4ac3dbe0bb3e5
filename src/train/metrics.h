/* metrics.jsonl. A log that was never opened takes every line and writes none. */
#ifndef IDM_TRAIN_METRICS_H
#define IDM_TRAIN_METRICS_H

#include "idembed/trainer.h"

/* Start it zeroed. */
typedef struct idm_metrics {
    const char *path;
    int fd;
    int64_t bytes;
} idm_metrics;

/* Empties the file. `path` must outlive the log. */
IDM_NODISCARD idm_status idm_metrics_open(idm_metrics *log, const char *path, idm_error *error);
IDM_NODISCARD idm_status idm_metrics_step(idm_metrics *log, int64_t step, float loss,
                                          idm_error *error);
IDM_NODISCARD idm_status idm_metrics_evaluation(idm_metrics *log, int64_t step, const char *split,
                                                const idm_evaluation *result, idm_error *error);
IDM_NODISCARD idm_status idm_metrics_sync(const idm_metrics *log, idm_error *error);
void idm_metrics_close(idm_metrics *log);

#endif
