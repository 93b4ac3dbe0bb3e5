#include "data/prepare.h"

#include <libgen.h>

#include "data/joined.h"
#include "data/prepared_writer.h"

static idm_status copy_source(const idm_joined *joined, idm_prepared_writer *writer,
                              idm_error *error) {
    const idm_source *source = &joined->base;
    const bool portable = idm_joined_is_portable(joined);
    idm_buffer sample = {0};
    idm_status status = idm_prepared_writer_describe(writer, portable, error);
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++)
        for (int64_t i = 0; i < source->samples[split] && status == IDM_OK; i++) {
            status = idm_joined_copy(joined, split, i, portable, &sample, error);
            if (status == IDM_OK)
                status = idm_prepared_writer_add(writer, split, sample.bytes, error);
        }
    idm_buffer_release(&sample);
    return status == IDM_OK ? source->ops->check_unchanged(source, error) : status;
}

static idm_status write_file(const idm_config *config, const idm_data_options *options,
                             idm_prepared_writer *writer, idm_comm *comm, idm_threads *threads,
                             idm_source **source, idm_error *error) {
    const bool writes = idm_comm_rank(comm) == 0;
    idm_status status = IDM_OK;
    if (idm_is_binary(config->data.format)) {
        IDM_TRY(idm_binary_open(config, options, comm, threads, source, error));
        if (writes) status = copy_source((const idm_joined *)*source, writer, error);
    } else {
        IDM_TRY(idm_agree(comm, writes ? idm_prepared_writer_describe(writer, true, error) : IDM_OK,
                          error));
        const idm_drain drain = {idm_prepared_writer_add, writer, IDM_IDS_PORTABLE};
        IDM_TRY(idm_text_open(config, options, &drain, comm, threads, source, error));
    }
    if (writes && status == IDM_OK) status = idm_prepared_writer_finish(writer, *source, error);
    return idm_comm_agree(comm, status, error);
}

idm_status idm_prepare(const idm_config *config, const char *path, int64_t piece_bytes,
                       idm_comm *comm, idm_threads *threads, idm_preparation *result,
                       idm_error *error) {
    /* Samples that must wait for earlier ones do so on the disk that has room for the result. */
    char *copy = strdup(path);
    const idm_data_options options = {.piece_bytes = piece_bytes,
                                      .spill_directory = copy ? dirname(copy) : NULL};
    idm_prepared_writer writer = {0};
    idm_source *source = NULL;
    idm_status status = IDM_OK;
    if (config->data.format == IDM_FORMAT_SYNTHETIC)
        status = idm_fail(error, IDM_ERR_INVALID,
                          "data.format is synthetic: its samples are made as they are read, and "
                          "need no preparing");
    else if (idm_comm_rank(comm) == 0)
        status = idm_prepared_writer_start(&writer, config, path, error);
    status = idm_agree(comm, status, error);
    if (status == IDM_OK)
        status = write_file(config, &options, &writer, comm, threads, &source, error);
    if (status == IDM_OK) {
        *result = (idm_preparation){.digest = source->digest,
                                    .bytes = writer.size,
                                    .work = source->work,
                                    .warning = source->warning};
        memcpy(result->samples, source->samples, sizeof result->samples);
    }
    if (source) source->ops->destroy(source);
    idm_prepared_writer_release(&writer);
    free(copy);
    return status;
}
