#include "data/prepared_writer.h"

#include <fcntl.h>

#include "base/files.h"
#include "data/prepared_format.h"
#include "data/prepared_splits.h"
#include "idembed/version.h"

enum { ALIGNMENT = 8, READ_BYTES = 1 << 18, READ_ENTRIES = 1 << 12, WRITEBACK_BYTES = 8 << 20 };

static int64_t description_start(const idm_config *config) {
    return IDM_SIZE_OF(idm_prepared_header) + 2 * config->data.numeric_count * IDM_SIZE_OF(double);
}

/* The header and the statistics stay zero for now. */
static idm_status lay_out_head(idm_prepared_writer *writer, bool portable, idm_error *error) {
    json_t *stored = idm_prepared_reading(writer->config, NULL);
    json_t *description = idm_describe_preparation(writer->config, stored, portable);
    json_decref(stored);
    char *text = json_dumps(description, JSON_COMPACT | JSON_SORT_KEYS);
    json_decref(description);
    if (!text) return idm_out_of_memory(error, "the config");
    const int64_t start = description_start(writer->config), length = (int64_t)strlen(text);
    idm_buffer *head = &writer->head;
    const idm_status status = idm_buffer_reserve(head, start + length + ALIGNMENT, error);
    if (status == IDM_OK) {
        head->size = idm_round_up(start + length, ALIGNMENT);
        memset(head->bytes, 0, (size_t)start);
        memset(head->bytes + start, ' ', (size_t)(head->size - start));
        memcpy(head->bytes + start, text, (size_t)length);
    }
    free(text);
    return status;
}

static idm_status write_to(idm_output *output, const void *bytes, int64_t count, idm_error *error) {
    if (fwrite_unlocked(bytes, 1, (size_t)count, output->file) == (size_t)count) return IDM_OK;
    return idm_output_flush(output, error);
}

static idm_status append(idm_prepared_writer *writer, const void *bytes, int64_t count,
                         idm_error *error) {
    const int64_t from = writer->size / WRITEBACK_BYTES * WRITEBACK_BYTES;
    IDM_TRY(write_to(&writer->file, bytes, count, error));
    writer->size += count;
    if (writer->size - from < WRITEBACK_BYTES) return IDM_OK;
    /* The disk starts early, so that the sync at the end has little left to wait for. */
    IDM_TRY(idm_output_flush(&writer->file, error));
    (void)sync_file_range(fileno(writer->file.file), from, WRITEBACK_BYTES, SYNC_FILE_RANGE_WRITE);
    return IDM_OK;
}

idm_status idm_prepared_writer_start(idm_prepared_writer *writer, const idm_config *config,
                                     const char *path, idm_error *error) {
    writer->config = config;
    writer->tallies = idm_calloc(config->data.numeric_count, sizeof *writer->tallies);
    writer->numbers = idm_calloc(config->data.numeric_count, sizeof *writer->numbers);
    if (!writer->tallies || !writer->numbers) return idm_out_of_memory(error, "the statistics");
    IDM_TRY(idm_output_open(&writer->file, "--out", path, error));
    if (!writer->file.target)
        return idm_fail(error, IDM_ERR_INVALID, "--out %s must name a regular file", path);
    for (int split = 0; split < IDM_SPLIT_COUNT; split++)
        IDM_TRY(idm_output_open_scratch(&writer->indexes[split], &writer->file, error));
    return IDM_OK;
}

idm_status idm_prepared_writer_describe(idm_prepared_writer *writer, bool portable,
                                        idm_error *error) {
    IDM_TRY(lay_out_head(writer, portable, error));
    return append(writer, writer->head.bytes, writer->head.size, error);
}

void idm_prepared_writer_release(idm_prepared_writer *writer) {
    idm_output_close(&writer->file);
    for (int split = 0; split < IDM_SPLIT_COUNT; split++) idm_output_close(&writer->indexes[split]);
    idm_buffer_release(&writer->head);
    free(writer->tallies);
    free(writer->numbers);
}

idm_status idm_prepared_writer_add(void *context, idm_split split, const char *sample,
                                   idm_error *error) {
    idm_prepared_writer *writer = context;
    const int64_t columns = writer->config->data.numeric_count;
    if (split == IDM_TRAIN) {
        idm_unpack_numbers(sample, 0, columns, writer->numbers);
        idm_tally_values(writer->tallies, writer->numbers, columns);
    }
    const uint64_t checksum =
        idm_record_checksum(idm_packed_hash(sample), split, writer->samples[split]++);
    IDM_TRY(write_to(&writer->indexes[split], &writer->size, sizeof writer->size, error));
    IDM_TRY(append(writer, &checksum, sizeof checksum, error));
    return append(writer, sample, idm_load_u32(sample), error);
}

/* The deviations need the means, and so a second pass. It reads the file rather than map it, which
 * would count as memory. Returns 0 or an errno. */
static int tally_squares(idm_prepared_writer *writer, char *window, int64_t window_bytes) {
    const int64_t columns = writer->config->data.numeric_count;
    const int64_t needed =
        IDM_CHECKSUM_BYTES + IDM_PACKED_NUMBERS_AT + columns * IDM_SIZE_OF(float);
    const int64_t samples = writer->samples[IDM_TRAIN];
    int64_t starts[READ_ENTRIES], from = 0, to = 0;
    int failure = 0;
    for (int64_t first = 0; first < samples && !failure; first += READ_ENTRIES) {
        const int64_t count = idm_min(samples - first, READ_ENTRIES);
        failure = idm_read_at(fileno(writer->indexes[IDM_TRAIN].file), starts,
                              count * IDM_SIZE_OF(*starts), first * IDM_SIZE_OF(*starts));
        for (int64_t i = 0; i < count && !failure; i++) {
            if (starts[i] + needed > to) {
                from = starts[i];
                to = idm_min(from + window_bytes, writer->size);
                failure = idm_read_at(fileno(writer->file.file), window, to - from, from);
            }
            idm_unpack_numbers(window + starts[i] - from + IDM_CHECKSUM_BYTES, 0, columns,
                               writer->numbers);
            idm_tally_squares(writer->tallies, writer->numbers, columns);
        }
    }
    return failure;
}

static idm_status find_statistics(idm_prepared_writer *writer, idm_error *error) {
    const int64_t columns = writer->config->data.numeric_count;
    if (columns == 0) return IDM_OK;
    IDM_TRY(idm_output_flush(&writer->file, error));
    IDM_TRY(idm_output_flush(&writer->indexes[IDM_TRAIN], error));
    const int64_t window_bytes = READ_BYTES + columns * IDM_SIZE_OF(float);
    char *window = idm_calloc(window_bytes, 1);
    if (!window) return idm_out_of_memory(error, "the statistics");
    idm_tally_means(writer->tallies, columns);
    const int failure = tally_squares(writer, window, window_bytes);
    free(window);
    double *means = (double *)(writer->head.bytes + sizeof(idm_prepared_header));
    idm_tally_results(writer->tallies, columns, means, means + columns);
    return idm_written(failure, writer->file.name, error);
}

static idm_status append_index(idm_prepared_writer *writer, idm_split split, idm_error *error) {
    idm_output *index = &writer->indexes[split];
    IDM_TRY(idm_output_flush(index, error));
    int64_t starts[READ_ENTRIES];
    const int64_t size = writer->samples[split] * IDM_SIZE_OF(*starts);
    for (int64_t at = 0; at < size; at += IDM_SIZE_OF(starts)) {
        const int64_t count = idm_min(size - at, IDM_SIZE_OF(starts));
        const int failure = idm_read_at(fileno(index->file), starts, count, at);
        IDM_TRY(idm_written(failure, index->name, error));
        IDM_TRY(append(writer, starts, count, error));
    }
    return IDM_OK;
}

idm_status idm_prepared_writer_finish(idm_prepared_writer *writer, const idm_source *source,
                                      idm_error *error) {
    static const char zeros[ALIGNMENT] = {0};
    const idm_data_config *data = &writer->config->data;
    idm_output *file = &writer->file;
    IDM_TRY(find_statistics(writer, error));
    IDM_TRY(append(writer, zeros, idm_round_up(writer->size, ALIGNMENT) - writer->size, error));
    idm_prepared_header header = {.version = IDM_PREPARED_VERSION,
                                  .numerics_version = IDM_NUMERICS_VERSION,
                                  .description_at = (uint64_t)description_start(writer->config),
                                  .records_at = (uint64_t)writer->head.size,
                                  .index_at = (uint64_t)writer->size,
                                  .test_fraction = data->test_fraction,
                                  .seed = idm_has_fractions(data) ? data->seed : 0,
                                  .overlaps = source->overlaps};
    memcpy(header.magic, IDM_PREPARED_MAGIC, sizeof header.magic);
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++) {
        header.samples[split] = (uint64_t)writer->samples[split];
        header.digests[split] = source->split_digests[split];
        IDM_TRY(append_index(writer, split, error));
    }
    IDM_TRY(idm_output_flush(file, error));
    header.file_bytes = (uint64_t)writer->size;
    memcpy(writer->head.bytes, &header, sizeof header);
    header.checksum = idm_header_checksum(writer->head.bytes, header.records_at);
    memcpy(writer->head.bytes, &header, sizeof header);
    IDM_TRY(idm_written(idm_write_at(fileno(file->file), writer->head.bytes, writer->head.size, 0),
                        file->name, error));
    return idm_output_finish(file, error);
}
