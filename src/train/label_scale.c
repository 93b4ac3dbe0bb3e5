#include "train/label_scale.h"

#include <float.h>

#include "base/error.h"

enum { STRETCHES = 256, STRETCH_SAMPLES = 256 };

/* Welford's running mean, and sum of squared distances from it. */
typedef struct moments {
    double count, mean, squares;
} moments;

static void add_labels(moments *tasks, int64_t task_count, const idm_batch *batch) {
    for (int64_t i = 0; i < batch->samples * task_count; i++) {
        moments *m = &tasks[i % task_count];
        const double label = (double)batch->labels[i], distance = label - m->mean;
        if (isnan(label)) continue;
        m->count += 1.0;
        m->mean += distance / m->count;
        m->squares += distance * (label - m->mean);
    }
}

idm_status idm_measure_labels(const idm_config *config, idm_data *data, idm_model *model,
                              idm_error *error) {
    if (!idm_has_regression(config)) return IDM_OK;
    const int64_t samples = idm_data_samples(data, IDM_TRAIN),
                  step = idm_max(idm_ceil_div(samples, STRETCHES), STRETCH_SAMPLES);
    moments tasks[IDM_MAX_TASKS] = {{0}};
    idm_batch batch = {0};
    idm_status status = IDM_OK;
    for (int64_t first = 0; first < samples && status == IDM_OK; first += step) {
        status = idm_data_read(data, IDM_TRAIN, 0, first, idm_min(samples - first, STRETCH_SAMPLES),
                               &batch, error);
        if (status == IDM_OK) add_labels(tasks, config->task_count, &batch);
    }
    idm_batch_release(&batch);
    IDM_TRY(status);
    float means[IDM_MAX_TASKS], deviations[IDM_MAX_TASKS];
    for (int64_t t = 0; t < config->task_count; t++) {
        const moments *m = &tasks[t];
        const float deviation = m->count > 0.0 ? (float)sqrt(m->squares / m->count) : 0.0f;
        means[t] = (float)m->mean;
        deviations[t] = deviation >= FLT_MIN ? deviation : 1.0f;
    }
    idm_model_scale_labels(model, means, deviations);
    return IDM_OK;
}
