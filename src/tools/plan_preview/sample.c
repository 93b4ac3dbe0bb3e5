#include "tools/plan_preview/sample.h"

#include <sys/stat.h>

#include "base/error.h"
#include "data/joined.h"
#include "survey/survey.h"

/* The start has about this many bags. */
enum { START_BAGS = 1 << 22 };

static bool files_are_there(const idm_config *config, void (*warn)(const char *)) {
    idm_file_list files;
    idm_error why_not = {""};
    const idm_data_config *data = &config->data;
    const idm_status status = idm_is_binary(data->format)
                                  ? idm_list_entry(data->format, IDM_TRAIN,
                                                   data->splits[IDM_TRAIN].files, &files, &why_not)
                                  : idm_list_files(data, &files, &why_not);
    const bool there = status == IDM_OK;
    idm_file_list_release(&files);
    idm_describe(&why_not, "%s; planning without the data", why_not.message);
    if (!there) warn(why_not.message);
    return there;
}

/* A pipe cannot be read a second time. */
static bool is_pipe(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISFIFO(file.st_mode);
}

/* The batch that a run on `data` makes room for, which is no larger than its largest split. */
static int64_t batch_for(const idm_config *config, const idm_data *data) {
    int64_t most = 1;
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++)
        most = idm_max(most,
                       data ? idm_data_samples(data, split) : config->data.splits[split].samples);
    return idm_min(config->train.batch, most);
}

static idm_status survey_files(const idm_config *config, const idm_embedding_spec *spec,
                               idm_partition partition, bool on_gpus, idm_comm *comm,
                               idm_threads *threads, idm_workload *workload, int64_t *sampled,
                               idm_error *error) {
    idm_file_config first = config->data.splits[IDM_TRAIN].files[0];
    const int64_t end = first.from + START_BAGS / config->feature_count;
    first.to = first.to < 0 ? end : idm_min(first.to, end);
    idm_config start = *config;
    memset(start.data.splits, 0, sizeof start.data.splits);
    start.data.splits[IDM_TRAIN] = (idm_split_config){.files = &first, .file_count = 1};
    start.data.test_fraction = start.data.validation_fraction = 0.0;

    idm_data *data = NULL;
    if (idm_is_binary(config->data.format) || is_pipe(first.path) ||
        idm_data_open(&start, NULL, comm, threads, &data, NULL) != IDM_OK) {
        /* Binary data opens at once. Text too short for that is read whole, and faulty text shows
         * its fault again. */
        IDM_TRY(idm_data_open(config, NULL, comm, threads, &data, error));
        partition.batch = batch_for(config, data);
    }
    const idm_status status =
        idm_survey(config, data, spec, partition, on_gpus, workload, sampled, error);
    idm_data_close(data);
    return status;
}

idm_status idm_survey_start_of_data(const idm_config *config, const idm_embedding_spec *spec,
                                    int ranks, bool on_gpus, void (*warn)(const char *),
                                    idm_workload *workload, int64_t *sampled, idm_error *error) {
    const bool synthetic = config->data.format == IDM_FORMAT_SYNTHETIC;
    const idm_partition partition = {synthetic ? batch_for(config, NULL) : config->train.batch,
                                     ranks, config->numerics.group};
    if (synthetic || !files_are_there(config, warn))
        return idm_survey(config, NULL, spec, partition, on_gpus, workload, sampled, error);
    idm_comm *comm = NULL;
    idm_threads *threads = NULL;
    idm_status status = idm_comm_create_single(&comm, error);
    if (status == IDM_OK) status = idm_threads_create(1, false, &threads, error);
    if (status == IDM_OK)
        status =
            survey_files(config, spec, partition, on_gpus, comm, threads, workload, sampled, error);
    idm_threads_destroy(threads);
    idm_comm_destroy(comm);
    return status;
}
