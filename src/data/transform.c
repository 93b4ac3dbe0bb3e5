#include "data/transform.h"

#include <float.h>

#include "kernels/common/elementary.h"
#include "kernels/common/tree.h"

enum { COLUMNS_PER_TASK = 16 }; /* a cache line of each sample */

typedef struct measurement {
    const idm_source *source;
    int64_t columns, tasks;
    const idm_statistics *out;
} measurement;

static void measure_task(void *context, int64_t task, int worker) {
    (void)worker;
    const measurement *job = context;
    const idm_source *source = job->source;
    const int64_t first = idm_part_start(job->columns, job->tasks, task);
    const int64_t count = idm_part_start(job->columns, job->tasks, task + 1) - first;
    double *means = job->out->means + first, *deviations = job->out->deviations + first;
    idm_fold64 sums[COLUMNS_PER_TASK] = {0}, squares[COLUMNS_PER_TASK] = {0};
    float values[COLUMNS_PER_TASK], latest[COLUMNS_PER_TASK] = {0};
    bool varies[COLUMNS_PER_TASK] = {0};

    for (int64_t sample = 0; sample < source->samples[IDM_TRAIN]; sample++) {
        source->ops->read_numbers(source, sample, first, count, values);
        for (int64_t c = 0; c < count; c++) {
            if (isnan(values[c])) continue;
            varies[c] |= sums[c].count > 0 && values[c] != latest[c];
            latest[c] = values[c];
            idm_fold64_add(&sums[c], values[c]);
        }
    }
    /* The sum of very many equal values is rounded, and would give them a tiny deviation. */
    for (int64_t c = 0; c < count; c++)
        means[c] = varies[c] ? idm_fold64_result(&sums[c]) / (double)sums[c].count : latest[c];

    for (int64_t sample = 0; sample < source->samples[IDM_TRAIN]; sample++) {
        source->ops->read_numbers(source, sample, first, count, values);
        for (int64_t c = 0; c < count; c++) {
            const double distance = values[c] - means[c];
            if (!isnan(distance)) idm_fold64_add(&squares[c], distance * distance);
        }
    }
    for (int64_t c = 0; c < count; c++)
        deviations[c] =
            varies[c] ? sqrt(idm_fold64_result(&squares[c]) / (double)squares[c].count) : 1.0;
}

void idm_measure_columns(const idm_source *source, int64_t columns, idm_threads *threads,
                         const idm_statistics *out) {
    measurement job = {.source = source, .columns = columns, .out = out};
    job.tasks = idm_max(idm_ceil_div(columns, COLUMNS_PER_TASK),
                        idm_min(columns, idm_threads_count(threads)));
    idm_threads_run(threads, job.tasks, measure_task, &job);
}

static float standardized(float value, double mean, double deviation) {
    if (isnan(value)) return 0.0f;
    const double score = (value - mean) / deviation;
    return score > FLT_MAX ? FLT_MAX : score < -FLT_MAX ? -FLT_MAX : (float)score;
}

void idm_transform_numbers(const idm_data_config *config, const idm_statistics *statistics,
                           float *values, int64_t samples) {
    const int64_t columns = config->numeric_count, count = samples * columns;
    switch (config->transform) {
    case IDM_TRANSFORM_NONE:
        for (int64_t i = 0; i < count; i++) values[i] = isnan(values[i]) ? 0.0f : values[i];
        break;
    case IDM_TRANSFORM_LOG1P:
        for (int64_t i = 0; i < count; i++)
            values[i] = values[i] > 0.0f ? (float)idm_log1p64(values[i]) : 0.0f;
        break;
    case IDM_TRANSFORM_STANDARDIZE:
        for (float *row = values; row < values + count; row += columns)
            for (int64_t c = 0; c < columns; c++)
                row[c] = standardized(row[c], statistics->means[c], statistics->deviations[c]);
        break;
    }
}
