#include "data/prepared_file.h"

#include <float.h>
#include <math.h>

#include "data/prepared_reading.h"
#include "idembed/version.h"

enum { CACHE_LINE = 64, PREFETCHED_BYTES = 256 };

static uint64_t record_start(const idm_prepared_file *file, int64_t row) {
    return idm_load_u64(file->mapping.bytes + file->header.index_at + row * IDM_SIZE_OF(uint64_t));
}

static void file_close(idm_mapped *mapped) {
    idm_prepared_file *file = (idm_prepared_file *)mapped;
    idm_unmap_file(&file->mapping);
    idm_fitter_release(&file->fitter);
    json_decref(file->description);
    json_decref(file->reading);
    free(mapped->path);
    free(file);
}

static void file_prefetch(const idm_mapped *mapped, int64_t row) {
    const idm_prepared_file *file = (const idm_prepared_file *)mapped;
    const uint64_t start = record_start(file, row);
    for (uint64_t at = start; at < file->header.index_at && at <= start + PREFETCHED_BYTES;
         at += CACHE_LINE)
        __builtin_prefetch(file->mapping.bytes + at);
}

/* The sample of a row, or NULL unless `bytes` of it lie among the records. */
static const char *sample_at(const idm_prepared_file *file, uint64_t start, uint64_t bytes) {
    const uint64_t end = file->header.index_at;
    if (start < file->header.records_at || start > end || IDM_CHECKSUM_BYTES + bytes > end - start)
        return NULL;
    return file->mapping.bytes + start + IDM_CHECKSUM_BYTES;
}

/* Another prepared file, copied over this one, has valid records too. The copy begins with the
 * header, whose checksum covers the digests of the samples. */
static bool has_its_header(const idm_prepared_file *file) {
    return idm_load_u64(file->mapping.bytes + offsetof(idm_prepared_header, checksum)) ==
           file->header.checksum;
}

static idm_status file_check_unchanged(const idm_mapped *mapped, idm_error *error) {
    const idm_prepared_file *file = (const idm_prepared_file *)mapped;
    const bool same_header = has_its_header(file);
    IDM_TRY(idm_mapping_check_unchanged(&file->mapping, mapped->path, error));
    if (same_header) return IDM_OK;
    return idm_fail(
        error, IDM_ERR_DATA,
        "%s: the file changed while it was read: it has another header; " IDM_CHANGE_CURE,
        mapped->path);
}

static idm_split split_of(const idm_prepared_file *file, int64_t row) {
    idm_split split = IDM_TEST;
    while (row < file->first_rows[split]) split--;
    return split;
}

static idm_status refuse_row(const idm_prepared_file *file, int64_t row, idm_error *error) {
    const idm_split split = split_of(file, row);
    return idm_fail(error, IDM_ERR_DATA,
                    "%s: the file is damaged: sample %lld of its %s split fails its checksum; copy "
                    "or prepare it again",
                    file->base.path, (long long)(row - file->first_rows[split]),
                    idm_split_name(split));
}

static idm_status refuse_id(const idm_prepared_file *file, int64_t row, int64_t f,
                            idm_error *error) {
    const idm_split split = split_of(file, row);
    const idm_feature_config *feature = &file->config->features[f];
    const idm_table_config *table = &file->config->tables[feature->table];
    const bool indexes = feature->ids == IDM_IDS_INDEX && !table->keyed;
    return idm_fail(error, IDM_ERR_DATA,
                    "%s: sample %lld of its %s split: column '%s' has an id that is not %s table "
                    "'%s' (%s); ids: hash takes any id",
                    file->base.path, (long long)(row - file->first_rows[split]),
                    idm_split_name(split), feature->column, indexes ? "a row of" : "an integer for",
                    table->name, table->place);
}

/* Appends the row as it is stored, or with `fitted` as a packed sample. */
static idm_status copy_row(const idm_prepared_file *file, int64_t row, bool fitted, idm_buffer *out,
                           idm_error *error) {
    const idm_split split = split_of(file, row);
    const uint64_t start = record_start(file, row);
    const char *sample = sample_at(file, start, IDM_PACKED_NUMBERS_AT);
    const uint32_t size = sample ? idm_load_u32(sample) : 0;
    if (size < IDM_PACKED_NUMBERS_AT || !sample_at(file, start, size))
        return refuse_row(file, row, error);
    const bool portable = file->base.portable;
    const int64_t room = portable ? idm_fitted_bytes(size) : 0;
    IDM_TRY(idm_buffer_reserve(out, room + size, error));
    char *const result = out->bytes + out->size, *const copy = fitted ? result + room : result;
    memcpy(copy, sample, size);
    /* Anyone can compute a checksum, so what it covers is checked as well. */
    if (idm_load_u32(copy) != size ||
        idm_load_u64(sample - IDM_CHECKSUM_BYTES) !=
            idm_record_checksum(idm_packed_hash(copy), split, row - file->first_rows[split]) ||
        !(portable ? idm_packed_head_is_valid : idm_packed_is_valid)(file->config, copy) ||
        !has_its_header(file))
        return refuse_row(file, row, error);
    const int64_t misfit =
        portable ? idm_fit_sample(&file->fitter, copy, fitted ? result : result + size) : IDM_FITS;
    if (misfit == IDM_MALFORMED) return refuse_row(file, row, error);
    if (misfit != IDM_FITS) return refuse_id(file, row, misfit, error);
    out->size += idm_load_u32(result);
    return IDM_OK;
}

static idm_status file_check(const idm_mapped *mapped, int64_t row, idm_buffer *copies,
                             idm_error *error) {
    return copy_row((const idm_prepared_file *)mapped, row, true, copies, error);
}

static idm_status file_copy_portable(const idm_mapped *mapped, int64_t row, idm_buffer *out,
                                     idm_error *error) {
    return copy_row((const idm_prepared_file *)mapped, row, false, out, error);
}

/* The row has been checked, so it can be out of bounds only in a file that has changed since. */
static void file_read_numbers(const idm_mapped *mapped, int64_t row, int64_t first, int64_t count,
                              float *out) {
    const idm_prepared_file *file = (const idm_prepared_file *)mapped;
    const char *sample = sample_at(file, record_start(file, row),
                                   IDM_PACKED_NUMBERS_AT + (uint64_t)(first + count) * sizeof *out);
    if (sample)
        idm_unpack_numbers(sample, first, count, out);
    else
        memset(out, 0, (size_t)count * sizeof *out);
}

static bool has_magic(const idm_mapping *mapping) {
    const size_t bytes = (size_t)idm_min(mapping->size, sizeof IDM_PREPARED_MAGIC - 1);
    return memcmp(mapping->bytes, IDM_PREPARED_MAGIC, bytes) == 0;
}

bool idm_is_prepared_file(const char *path) {
    char start[sizeof IDM_PREPARED_MAGIC - 1];
    return idm_read_start(path, start, sizeof start) == 0 &&
           memcmp(start, IDM_PREPARED_MAGIC, sizeof start) == 0;
}

#define refuse(file, format, ...)                                                                  \
    idm_fail(error, IDM_ERR_DATA, "%s: " format, (file)->base.path, __VA_ARGS__)

static idm_status refuse_header(const idm_prepared_file *file, idm_error *error) {
    return refuse(file, "%s",
                  "the file's header is damaged or truncated; copy or prepare it again");
}

static bool sections_fit(const idm_prepared_header *header) {
    if (header->description_at < sizeof *header || header->description_at > header->records_at ||
        header->records_at > header->index_at || header->index_at > header->file_bytes)
        return false;
    uint64_t entries = (header->file_bytes - header->index_at) / sizeof(uint64_t);
    for (int split = 0; split < IDM_SPLIT_COUNT; split++) {
        if (header->samples[split] > entries) return false;
        entries -= header->samples[split];
    }
    return entries == 0;
}

static idm_status read_header(idm_prepared_file *file, idm_error *error) {
    idm_prepared_header *header = &file->header;
    const uint64_t size = (uint64_t)file->mapping.size;
    if (!has_magic(&file->mapping))
        return refuse(file, "%s",
                      "it is not a prepared file, or its start is damaged; make one with 'idembed "
                      "prepare', or set data.format to this file's format");
    if (size < sizeof *header) return refuse_header(file, error);
    memcpy(header, file->mapping.bytes, sizeof *header);
    if (header->version < 1 || header->version > IDM_PREPARED_VERSION)
        return refuse(
            file, "it has format version %llu, but this idembed reads 1 to %d; prepare it again",
            (unsigned long long)header->version, IDM_PREPARED_VERSION);
    if (!sections_fit(header) || header->records_at > size ||
        header->checksum != idm_header_checksum(file->mapping.bytes, header->records_at))
        return refuse_header(file, error);
    if (header->file_bytes != size)
        return refuse(file, "the file is %s: it has %llu bytes of %llu; copy or prepare it again",
                      size < header->file_bytes ? "truncated" : "damaged", (unsigned long long)size,
                      (unsigned long long)header->file_bytes);
    if (header->numerics_version != IDM_NUMERICS_VERSION)
        return refuse(file,
                      "it has numerics version %llu, but this idembed has %d; prepare it again",
                      (unsigned long long)header->numerics_version, IDM_NUMERICS_VERSION);
    return IDM_OK;
}

static const double *statistics_of(const idm_prepared_file *file) {
    return (const double *)(file->mapping.bytes + sizeof file->header);
}

static bool statistics_are_usable(const idm_prepared_file *file) {
    const int64_t columns = file->config->data.numeric_count;
    if (file->header.description_at != sizeof file->header + 2 * (size_t)columns * sizeof(double))
        return false;
    const double *means = statistics_of(file), *deviations = means + columns;
    for (int64_t c = 0; c < columns; c++)
        if (!isfinite(means[c]) || !(deviations[c] > 0.0 && deviations[c] <= DBL_MAX)) return false;
    return true;
}

/* The fingerprint takes in the reading, since ranks must record the same one. */
static idm_status find_reading(idm_prepared_file *file, idm_error *error) {
    json_t *stored = json_object_get(file->description, "reading");
    const bool implied = file->header.version == 1;
    if (implied ? stored != NULL : !idm_reading_is_valid(stored, file->config))
        return refuse_header(file, error);
    file->reading = implied ? idm_reading_of_format_1(file->config) : json_incref(stored);
    char *text = json_dumps(file->reading, JSON_ENCODE_ANY | JSON_SORT_KEYS);
    if (!text) return idm_out_of_memory(error, "the data");
    file->base.fingerprint = XXH3_64bits(text, strlen(text));
    free(text);
    return IDM_OK;
}

idm_status idm_prepared_open(const char *path, const idm_config *config, idm_prepared_file **out,
                             idm_error *error) {
    static const idm_mapped_ops ops = {.close = file_close,
                                       .check_unchanged = file_check_unchanged,
                                       .prefetch = file_prefetch,
                                       .read_numbers = file_read_numbers,
                                       .copy_portable = file_copy_portable,
                                       .check = file_check};
    idm_prepared_file *file = *out = malloc(sizeof *file);
    if (!file) return idm_out_of_memory(error, "the data");
    *file = (idm_prepared_file){.base = {.ops = &ops, .path = strdup(path)}, .config = config};
    if (!file->base.path) return idm_out_of_memory(error, "the data");
    IDM_TRY(idm_map_file(path, &file->mapping, error));
    IDM_TRY(read_header(file, error));

    const idm_prepared_header *header = &file->header;
    file->description = json_loadb(file->mapping.bytes + header->description_at,
                                   header->records_at - header->description_at, 0, NULL);
    if (!json_is_object(file->description)) return refuse_header(file, error);
    IDM_TRY(idm_check_preparation(file->description, config, path, error));
    IDM_TRY(find_reading(file, error));
    const double test = file->fractions[IDM_TEST] = header->test_fraction;
    const double validation = file->fractions[IDM_VALIDATION] =
        idm_prepared_validation_fraction(file->description);
    if (!statistics_are_usable(file) ||
        !(test >= 0.0 && validation >= 0.0 && test + validation < 1.0))
        return refuse_header(file, error);
    file->base.portable = idm_describes_portable(file->description);
    file->has_digests = idm_has_digests_for(file->description, config);
    if (file->base.portable) IDM_TRY(idm_fitter_init(&file->fitter, config, error));
    for (int split = 1; split < IDM_SPLIT_COUNT; split++)
        file->first_rows[split] = file->first_rows[split - 1] + (int64_t)header->samples[split - 1];
    file->base.identity = file->mapping.stamp.identity;
    for (int split = 0; split < IDM_SPLIT_COUNT; split++)
        file->base.fingerprint = idm_draw(file->base.fingerprint, header->digests[split]);
    return IDM_OK;
}

idm_stretch idm_prepared_stretch(idm_prepared_file *file, idm_split split) {
    return (idm_stretch){.file = &file->base,
                         .first_row = file->first_rows[split],
                         .count = (int64_t)file->header.samples[split],
                         .digest = file->has_digests ? &file->header.digests[split] : NULL,
                         .statistics = split == IDM_TRAIN ? statistics_of(file) : NULL};
}
