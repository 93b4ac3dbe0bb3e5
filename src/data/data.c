/* Batches from any source: the order of the samples, the gather and the numeric transform. */
#include "data/data.h"

#include "base/alloc.h"
#include "base/error.h"
#include "data/buffer.h"
#include "data/shuffle.h"
#include "data/statistics.h"
#include "data/store.h"
#include "runtime/context.h"

enum { FAILED = -1 };

typedef struct gather {
    const idm_data *data;
    idm_split split;
    const idm_shuffle *shuffle; /* or NULL */
    int64_t first, count;
    const idm_batch *batch;
    idm_batch_digest *digest; /* or NULL */
    int64_t *task_ids;        /* how many ids each task has, and then where they start */
} gather;

struct idm_data {
    const idm_config *config;
    idm_threads *threads;
    idm_source *source;
    idm_statistics statistics;
    bool weighted, labels_unused;
    int64_t keep_count;
    gather job; /* of the read under way */
    idm_shuffle shuffle;
    bool is_filling;   /* the threads are still at that job */
    idm_buffer copies; /* holds an idm_buffer for each task of a read */
};

static idm_status share_statistics(idm_data *data, const idm_data_options *options, idm_comm *comm,
                                   idm_error *error) {
    const int64_t columns = data->config->data.numeric_count;
    double *both = idm_calloc(2 * columns, sizeof *both);
    data->statistics = (idm_statistics){.means = both, .deviations = both ? both + columns : NULL};
    IDM_TRY(idm_comm_agree(comm, both ? IDM_OK : idm_out_of_memory(error, "the data"), error));
    const double *stored = data->source->statistics;
    if (both && (options->means || stored)) {
        const size_t bytes = (size_t)columns * sizeof *both;
        memcpy(both, options->means ? options->means : stored, bytes);
        memcpy(both + columns, options->means ? options->deviations : stored + columns, bytes);
        return IDM_OK;
    }
    if (columns > 0 && options->skipped[IDM_TRAIN])
        return idm_fail(error, IDM_ERR_INVALID,
                        "standardize needs the training split, or its means and deviations");
    return idm_measure_columns(data->source, columns, comm, data->threads, &data->statistics,
                               error);
}

static idm_status open_source(idm_data *data, const idm_data_options *options, idm_comm *comm,
                              idm_error *error) {
    const idm_config *config = data->config;
    data->keep_count = options->keep_count;
    if (data->keep_count > 0 && !idm_has_cells(config->data.format))
        return idm_fail(error, IDM_ERR_INVALID,
                        "--keep %s: only text files and Parquet have cells to keep, and "
                        "data.format is not csv, criteo or parquet",
                        options->keep[0]);
    if (config->data.format == IDM_FORMAT_SYNTHETIC)
        IDM_TRY(idm_comm_agree(comm, idm_synthetic_open(config, &data->source, error), error));
    else if (idm_is_binary(config->data.format))
        IDM_TRY(idm_binary_open(config, options, comm, data->threads, &data->source, error));
    else
        IDM_TRY(idm_text_open(config, options, NULL, comm, data->threads, &data->source, error));
    for (int split = 0; split < IDM_SPLIT_COUNT; split++)
        if (options->skipped[split]) data->source->samples[split] = 0;
    data->labels_unused = options->labels_unused;
    for (int64_t f = 0; f < config->feature_count; f++)
        data->weighted |= config->features[f].weights != NULL;
    if (config->data.transform != IDM_TRANSFORM_STANDARDIZE) return IDM_OK;
    return share_statistics(data, options, comm, error);
}

idm_status idm_data_open(const idm_config *config, const idm_data_options *options, idm_comm *comm,
                         idm_threads *threads, idm_data **out, idm_error *error) {
    static const idm_data_options defaults = {0};
    *out = NULL;
    idm_data *data = calloc(1, sizeof *data);
    idm_status status =
        idm_comm_agree(comm, data ? IDM_OK : idm_out_of_memory(error, "the data"), error);
    if (data && status == IDM_OK) {
        *data = (idm_data){.config = config, .threads = threads};
        status = open_source(data, options ? options : &defaults, comm, error);
    }
    if (status == IDM_OK)
        *out = data;
    else
        idm_data_close(data);
    return status;
}

idm_status idm_data_open_in(const idm_context *context, const idm_config *config,
                            const idm_data_options *options, idm_data **out, idm_error *error) {
    return idm_data_open(config, options, context->comm, context->threads, out, error);
}

void idm_data_close(idm_data *data) {
    if (!data) return;
    if (data->source) data->source->ops->destroy(data->source);
    for (int64_t task = 0; task < data->copies.size / IDM_SIZE_OF(idm_buffer); task++)
        idm_buffer_release((idm_buffer *)data->copies.bytes + task);
    idm_buffer_release(&data->copies);
    free(data->statistics.means);
    free(data);
}

bool idm_data_has_split(const idm_config *config, idm_split split) {
    const idm_data_config *data = &config->data;
    return data->splits[split].file_count > 0 || data->splits[split].samples > 0 ||
           idm_fraction_of(data, split) > 0.0 ||
           (data->format == IDM_FORMAT_PREPARED && idm_prepared_implies_split(config, split));
}

int64_t idm_data_samples(const idm_data *data, idm_split split) {
    return data->source->samples[split];
}

void idm_data_kept_cells(const idm_data *data, idm_split split, int64_t sample,
                         const char **cells) {
    for (int64_t i = 0; i < data->keep_count; i++)
        cells[i] = i == 0 ? idm_store_kept((const idm_store *)data->source, split, sample)
                          : cells[i - 1] + strlen(cells[i - 1]) + 1;
}

idm_text_work idm_data_text_work(const idm_data *data) { return data->source->work; }

const char *idm_data_warning(const idm_data *data) {
    const char *message = data->source->warning.message;
    return *message ? message : NULL;
}

uint64_t idm_data_digest(const idm_data *data) { return data->source->digest; }

uint64_t idm_data_split_digest(const idm_data *data, idm_split split) {
    return data->source->split_digests[split];
}

idm_status idm_data_check_unchanged(const idm_data *data, idm_error *error) {
    const idm_source *source = data->source;
    return source->ops->check_unchanged ? source->ops->check_unchanged(source, error) : IDM_OK;
}

const double *idm_data_means(const idm_data *data) { return data->statistics.means; }

const double *idm_data_deviations(const idm_data *data) { return data->statistics.deviations; }

static idm_selection selection_of(const gather *job, int64_t task) {
    const int64_t row = task * IDM_TASK_SAMPLES;
    return (idm_selection){.split = job->split,
                           .samples = job->batch->scratch + row,
                           .count = idm_min(IDM_TASK_SAMPLES, job->count - row),
                           .copies = (idm_buffer *)job->data->copies.bytes + task};
}

static idm_status select_samples(const gather *job, int64_t task, idm_error *error) {
    const idm_source *source = job->data->source;
    const idm_selection selection = selection_of(job, task);
    for (int64_t i = 0; i < selection.count; i++) {
        const int64_t position = job->first + task * IDM_TASK_SAMPLES + i;
        selection.samples[i] = job->shuffle ? idm_shuffled(job->shuffle, position) : position;
    }
    if (source->ops->locate) IDM_TRY(source->ops->locate(source, &selection, error));
    job->task_ids[task] = source->ops->count_ids(source, &selection);
    return IDM_OK;
}

/* The first task that fails is run again for its message, so that no race picks it. */
static void select_task(void *context, int64_t task, int worker) {
    (void)worker;
    const gather *job = context;
    if (select_samples(job, task, NULL) != IDM_OK) job->task_ids[task] = FAILED;
}

static void fill_task(void *context, int64_t task, int worker) {
    (void)worker;
    const gather *job = context;
    const idm_data *data = job->data;
    const idm_selection selection = selection_of(job, task);
    const int64_t row = task * IDM_TASK_SAMPLES;
    data->source->ops->fill(data->source, &selection, row, job->task_ids[task], job->batch);
    const int64_t labels = data->config->task_count;
    if (data->labels_unused)
        memset(job->batch->labels + row * labels, 0,
               (size_t)(selection.count * labels) * sizeof(float));
    idm_transform_numbers(&data->config->data, &data->statistics,
                          job->batch->numeric + row * data->config->data.numeric_count,
                          selection.count);
    if (job->digest) idm_batch_digest_add_task(job->digest, job->batch, task, job->task_ids[task]);
}

idm_status idm_data_begin_read(idm_data *data, idm_split split, int64_t epoch, int64_t first,
                               int64_t count, idm_batch *batch, idm_batch_digest *digest,
                               idm_error *error) {
    const int64_t samples = data->source->samples[split];
    if (epoch < 0 || first < 0 || count < 0 || (count > 0 && first > samples - count))
        return idm_fail(error, IDM_ERR_INVALID,
                        "cannot read %lld samples at %lld of epoch %lld: the %s split has %lld",
                        (long long)count, (long long)first, (long long)epoch, idm_split_name(split),
                        (long long)samples);
    IDM_TRY(idm_batch_reserve_samples(batch, data->config, count, error));
    gather *job = &data->job;
    *job = (gather){.data = data,
                    .split = split,
                    .first = first,
                    .count = count,
                    .batch = batch,
                    .digest = digest};
    job->task_ids = batch->scratch + batch->sample_capacity;
    if (split == IDM_TRAIN && data->config->data.shuffle) {
        data->shuffle = idm_shuffle_of(data->config->shuffle_seed, epoch, samples);
        job->shuffle = &data->shuffle;
    }

    const int64_t tasks = idm_ceil_div(count, IDM_TASK_SAMPLES);
    while (data->copies.size < tasks * IDM_SIZE_OF(idm_buffer))
        IDM_TRY(idm_buffer_append(&data->copies, &(idm_buffer){0}, sizeof(idm_buffer), error));
    idm_threads_run(data->threads, tasks, select_task, job);
    int64_t ids = 0;
    for (int64_t task = 0; task < tasks; task++) {
        if (job->task_ids[task] == FAILED) IDM_TRY(select_samples(job, task, error));
        const int64_t own = job->task_ids[task];
        job->task_ids[task] = ids;
        ids = idm_size_add(ids, own);
    }
    IDM_TRY(idm_batch_reserve_ids(batch, ids, data->weighted, error));
    batch->samples = count;
    batch->offsets[0] = 0;
    data->is_filling = idm_threads_start(data->threads, tasks, fill_task, job);
    return IDM_OK;
}

void idm_data_end_read(idm_data *data) {
    if (data->is_filling) idm_threads_finish(data->threads);
    data->is_filling = false;
}

idm_status idm_data_read(idm_data *data, idm_split split, int64_t epoch, int64_t first,
                         int64_t count, idm_batch *batch, idm_error *error) {
    IDM_TRY(idm_data_begin_read(data, split, epoch, first, count, batch, NULL, error));
    idm_data_end_read(data);
    return IDM_OK;
}
