/* The days of TorchRec's Criteo preprocessing: a dense, a sparse and a labels file for each. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/files.h"
#include "data/joined.h"
#include "data/npy.h"
#include "data/portable.h"
#include "data/zip.h"
#include "kernels/common/scalar.h"

enum { DENSE, SPARSE, LABELS, PARTS };
enum {
    DENSE_COLUMNS = IDM_CRITEO_FIRST_ID - 1,
    SPARSE_COLUMNS = IDM_CRITEO_COLUMNS - IDM_CRITEO_FIRST_ID
};

typedef struct day_feature {
    idm_npy ids;        /* a bag in each row */
    int64_t first;      /* the ids before this one are beyond max_length */
    int64_t table_rows; /* 0 for a keyed table */
    bool is_index;
} day_feature;

typedef struct day {
    idm_mapped base;
    const idm_config *config;
    char *paths[PARTS];
    idm_mapping mappings[PARTS];
    idm_npy dense, labels;      /* the labels have no data if they are unused */
    int numeric[DENSE_COLUMNS]; /* the config's columns, which are distinct */
    int64_t ids, kept_ids;      /* of each sample, before and after max_length */
    day_feature features[];
} day;

static void day_close(idm_mapped *file) {
    day *d = (day *)file;
    for (int part = 0; part < PARTS; part++) {
        idm_unmap_file(&d->mappings[part]);
        free(d->paths[part]);
    }
    free(d->base.path);
    free(d);
}

static idm_status day_check_unchanged(const idm_mapped *file, idm_error *error) {
    const day *d = (const day *)file;
    for (int part = 0; part < PARTS; part++)
        IDM_TRY(idm_mapping_check_unchanged(&d->mappings[part], d->paths[part], error));
    return IDM_OK;
}

static void prefetch_row(const idm_npy *array, int64_t row) {
    __builtin_prefetch(idm_npy_at(array, row, 0));
    __builtin_prefetch(idm_npy_at(array, row, array->columns - 1));
}

static void day_prefetch(const idm_mapped *file, int64_t row) {
    const day *d = (const day *)file;
    prefetch_row(&d->dense, row);
    if (d->labels.data) prefetch_row(&d->labels, row);
    for (int64_t f = 0; f < d->config->feature_count; f++) prefetch_row(&d->features[f].ids, row);
}

static idm_status check_indexes(const day *d, int64_t feature, int64_t row, idm_error *error) {
    const day_feature *f = &d->features[feature];
    for (int64_t i = 0; i < f->ids.columns; i++) {
        const int64_t id = idm_npy_integer(&f->ids, row, i);
        if (id >= 0 && id < f->table_rows) continue;
        const idm_table_config *table = &d->config->tables[d->config->features[feature].table];
        return idm_fail(error, IDM_ERR_DATA,
                        "%s: row %lld, column %s: %.0f is out of range: table '%s' (%s) has rows 0 "
                        "to %lld; ids: mod takes any integer",
                        d->paths[SPARSE], (long long)row, d->config->features[feature].column,
                        idm_npy_real(&f->ids, row, i), table->name, table->place,
                        (long long)table->rows - 1);
    }
    return IDM_OK;
}

static float label_of(const day *d, int64_t row) {
    return d->labels.data && idm_npy_real(&d->labels, row, 0) == 1.0 ? 1.0f : 0.0f;
}

static idm_status day_check(const idm_mapped *file, int64_t row, idm_buffer *copies,
                            idm_error *error) {
    (void)copies;
    const day *d = (const day *)file;
    const double label = d->labels.data ? idm_npy_real(&d->labels, row, 0) : 0.0;
    if (label != 0.0 && label != 1.0)
        return idm_fail(error, IDM_ERR_DATA, "%s: row %lld: the label is %g, must be 0 or 1%s",
                        d->paths[LABELS], (long long)row, label,
                        label == -1.0 ? "; TorchRec writes -1 for data that has no labels" : "");
    for (int64_t c = 0; c < d->config->data.numeric_count; c++) {
        const double number = idm_npy_real(&d->dense, row, d->numeric[c]);
        if (!(fabs(number) <= FLT_MAX))
            return idm_fail(error, IDM_ERR_DATA,
                            "%s: row %lld, column %s: %g is not finite in fp32", d->paths[DENSE],
                            (long long)row, d->config->data.numeric[c], number);
    }
    for (int64_t f = 0; f < d->config->feature_count; f++)
        if (d->features[f].is_index) IDM_TRY(check_indexes(d, f, row, error));
    for (int part = 0; part < PARTS; part++)
        if (idm_mapping_has_faulted(d->mappings[part].guard))
            return day_check_unchanged(file, error);
    return IDM_OK;
}

static int64_t day_count_ids(const idm_mapped *file, int64_t row) {
    (void)row;
    return ((const day *)file)->kept_ids;
}

static void day_read_numbers(const idm_mapped *file, int64_t row, int64_t first, int64_t count,
                             float *out) {
    const day *d = (const day *)file;
    for (int64_t c = 0; c < count; c++)
        out[c] = (float)idm_npy_real(&d->dense, row, d->numeric[first + c]) + 0.0f;
}

/* The remainder as NumPy takes it, which is never negative. */
static int64_t table_row(const day_feature *f, int64_t row, int64_t i) {
    const int64_t id = idm_npy_integer(&f->ids, row, i);
    if ((id >= 0 && id < f->table_rows) || f->table_rows == 0) return id;
    if (f->ids.kind == 'u') return (int64_t)((uint64_t)id % (uint64_t)f->table_rows);
    const int64_t rest = id % f->table_rows;
    return rest < 0 ? rest + f->table_rows : rest;
}

static int64_t day_fill(const idm_mapped *file, int64_t row, int64_t at, int64_t next,
                        const idm_batch *batch) {
    const day *d = (const day *)file;
    const int64_t columns = d->config->data.numeric_count, features = d->config->feature_count;
    for (int64_t t = 0; t < d->config->task_count; t++)
        batch->labels[at * d->config->task_count + t] = label_of(d, row);
    day_read_numbers(file, row, 0, columns, batch->numeric + at * columns);
    for (int64_t f = 0; f < features; f++) {
        const day_feature feature = d->features[f]; /* a copy, which no store below can change */
        for (int64_t i = feature.first; i < feature.ids.columns; i++)
            batch->ids[next++] = table_row(&feature, row, i);
        batch->offsets[at * features + f + 1] = next;
    }
    return next;
}

static idm_status day_copy_portable(const idm_mapped *file, int64_t row, idm_buffer *out,
                                    idm_error *error) {
    const day *d = (const day *)file;
    const idm_config *config = d->config;
    IDM_TRY(day_check(file, row, NULL, error));
    IDM_TRY(idm_buffer_reserve(out,
                               idm_packed_bags_at(config) +
                                   config->feature_count * IDM_LONGEST_COUNT +
                                   d->ids * IDM_LONGEST_PORTABLE_ID,
                               error));
    char *const start = out->bytes + out->size, *at = start + idm_packed_targets_at(config);
    float numbers[DENSE_COLUMNS];
    day_read_numbers(file, row, 0, config->data.numeric_count, numbers);
    memcpy(start + IDM_PACKED_NUMBERS_AT, numbers,
           (size_t)config->data.numeric_count * sizeof *numbers);
    const float label = label_of(d, row);
    for (int64_t t = 0; !idm_has_label_bit(config) && t < config->task_count; t++)
        at = idm_store_u32(at, idm_float_bits(label));
    for (const day_feature *f = d->features; f < d->features + config->feature_count; f++) {
        at = idm_put_count(at, f->ids.columns);
        for (int64_t i = 0; i < f->ids.columns; i++) {
            const int64_t id = idm_npy_integer(&f->ids, row, i);
            at = idm_put_integer_id(at, (uint64_t)id, id < 0 && f->ids.kind != 'u', IDM_ID_BINARY);
        }
    }
    idm_finish_sample(start, at - start, d->ids, idm_has_label_bit(config) && label > 0.0f);
    out->size += at - start;
    return IDM_OK;
}

static uint64_t day_hash(const idm_mapped *file, int64_t row) {
    const day *d = (const day *)file;
    float numbers[DENSE_COLUMNS];
    day_read_numbers(file, row, 0, d->config->data.numeric_count, numbers);
    uint64_t hash = idm_draw(0, (uint64_t)label_of(d, row));
    for (int64_t c = 0; c < d->config->data.numeric_count; c++)
        hash = idm_draw(hash, idm_float_bits(numbers[c]));
    for (const day_feature *f = d->features; f < d->features + d->config->feature_count; f++) {
        hash = idm_draw(hash, (uint64_t)(f->ids.columns - f->first));
        for (int64_t i = f->first; i < f->ids.columns; i++)
            hash = idm_draw(hash, (uint64_t)table_row(f, row, i));
    }
    return hash;
}

static idm_span bytes_of(const day *d, int part) {
    return (idm_span){d->mappings[part].bytes, d->mappings[part].size};
}

/* With `columns` of 0, any number will do. */
static idm_status read_array(const day *d, idm_span bytes, const char *name, int64_t columns,
                             idm_npy *array, idm_error *error) {
    IDM_TRY(idm_npy_parse(bytes, name, array, error));
    if (columns > 0 && array->columns != columns)
        return idm_fail(error, IDM_ERR_DATA, "%s: it has %lld columns, expected %lld", name,
                        (long long)array->columns, (long long)columns);
    if (array->rows == d->dense.rows) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: it has %lld rows, but %s has %lld", name,
                    (long long)array->rows, d->paths[DENSE], (long long)d->dense.rows);
}

static idm_status read_part(day *d, int part, int64_t columns, idm_npy *array, idm_error *error) {
    IDM_TRY(idm_map_file(d->paths[part], &d->mappings[part], error));
    return read_array(d, bytes_of(d, part), d->paths[part], columns, array, error);
}

static idm_status read_member(const day *d, int64_t column, idm_npy *array, idm_error *error) {
    char member[32], name[IDM_MESSAGE_SIZE];
    snprintf(member, sizeof member, "%d.npy", (int)column);
    snprintf(name, sizeof name, "%s (%s)", d->paths[SPARSE], member);
    idm_span bytes;
    IDM_TRY(idm_zip_find(bytes_of(d, SPARSE), d->paths[SPARSE], member, &bytes, error));
    return read_array(d, bytes, name, 0, array, error);
}

static idm_status read_features(day *d, bool multi_hot, idm_error *error) {
    const idm_config *config = d->config;
    idm_npy all = {0};
    IDM_TRY(multi_hot ? idm_map_file(d->paths[SPARSE], &d->mappings[SPARSE], error)
                      : read_part(d, SPARSE, SPARSE_COLUMNS, &all, error));
    for (int64_t f = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        const int64_t column = idm_criteo_column(feature->column) - IDM_CRITEO_FIRST_ID;
        idm_npy ids = all;
        ids.columns = 1;
        if (multi_hot) IDM_TRY(read_member(d, column, &ids, error));
        if (!multi_hot && all.rows > 0) ids.data = idm_npy_at(&all, 0, column);
        if (ids.kind == 'f')
            return idm_fail(error, IDM_ERR_DATA, "%s: the ids are floats; save them as integers",
                            d->paths[SPARSE]);
        d->ids = idm_size_add(d->ids, ids.columns);
        if (ids.columns > IDM_MAX_BAG || d->ids > IDM_MAX_SAMPLE_IDS)
            return idm_fail(error, IDM_ERR_DATA,
                            "%s: a bag may have at most %lld ids, and a sample %d",
                            d->paths[SPARSE], (long long)IDM_MAX_BAG, IDM_MAX_SAMPLE_IDS);
        const idm_table_config *table = &config->tables[feature->table];
        const int64_t kept =
            feature->max_length > 0 ? idm_min(feature->max_length, ids.columns) : ids.columns;
        d->kept_ids += kept;
        d->features[f] = (day_feature){ids, ids.columns - kept, table->rows,
                                       feature->ids == IDM_IDS_INDEX && !table->keyed};
    }
    return IDM_OK;
}

typedef struct day_opener {
    idm_joined *joined;
    bool labels_unused;
} day_opener;

static idm_status name_files(day *d, const char *dense, idm_source *source, bool *multi_hot,
                             idm_error *error) {
    const int length = (int)(strlen(dense) - strlen(IDM_DENSE_SUFFIX));
    char *single = idm_format("%.*s" IDM_SPARSE_SUFFIX, length, dense);
    char *multiple = idm_format("%.*s" IDM_MULTI_HOT_SUFFIX, length, dense);
    const bool named = single && multiple;
    *multi_hot = named && access(multiple, F_OK) == 0;
    if (*multi_hot && access(single, F_OK) == 0)
        idm_source_warn(source, "a day has both _sparse.npy and _sparse_multi_hot.npz, and the "
                                "multi-hot ids are read; for the others, move the .npz file away");
    d->paths[SPARSE] = *multi_hot ? multiple : single;
    free(*multi_hot ? single : multiple);
    d->paths[DENSE] = strdup(dense);
    d->paths[LABELS] = idm_format("%.*s" IDM_LABELS_SUFFIX, length, dense);
    d->base.path = idm_format("%.*s", length, dense);
    if (named && d->paths[DENSE] && d->paths[LABELS] && d->base.path) return IDM_OK;
    return idm_out_of_memory(error, "the list of files");
}

static idm_status open_day(void *context, const char *dense, idm_stretch *stretch,
                           idm_error *error) {
    static const idm_mapped_ops ops = {.close = day_close,
                                       .check_unchanged = day_check_unchanged,
                                       .prefetch = day_prefetch,
                                       .copy_portable = day_copy_portable,
                                       .check = day_check,
                                       .count_ids = day_count_ids,
                                       .fill = day_fill,
                                       .read_numbers = day_read_numbers,
                                       .hash = day_hash};
    const day_opener *opener = context;
    const idm_config *config = opener->joined->config;
    day *d = calloc(1, sizeof *d + (size_t)config->feature_count * sizeof *d->features);
    if (!d) return idm_out_of_memory(error, "the data");
    stretch->file = &d->base;
    d->base.ops = &ops;
    d->base.portable = true;
    d->config = config;
    for (int64_t c = 0; c < config->data.numeric_count; c++)
        d->numeric[c] = (int)idm_criteo_column(config->data.numeric[c]) - 1;

    bool multi_hot = false;
    IDM_TRY(name_files(d, dense, &opener->joined->base, &multi_hot, error));
    IDM_TRY(read_part(d, DENSE, DENSE_COLUMNS, &d->dense, error));
    if (!opener->labels_unused) IDM_TRY(read_part(d, LABELS, 1, &d->labels, error));
    IDM_TRY(read_features(d, multi_hot, error));
    d->base.identity = d->mappings[DENSE].stamp.identity;
    d->base.fingerprint = idm_draw((uint64_t)d->dense.rows, (uint64_t)d->ids);
    stretch->count = d->dense.rows;
    return IDM_OK;
}

idm_status idm_join_torchrec(idm_joined *joined, const idm_data_options *options,
                             idm_error *error) {
    const idm_data_config data = idm_config_to_read(joined->config, options).data;
    day_opener opener = {joined, options->labels_unused};
    joined->sampled = true;
    joined->divided = idm_has_fractions(&data);
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++)
        for (int64_t i = 0; i < data.splits[split].file_count; i++)
            IDM_TRY(idm_join_entry(joined, split, &data.splits[split].files[i], open_day, &opener,
                                   error));
    if (data.transform == IDM_TRANSFORM_LOG1P && data.numeric_count > 0)
        idm_source_warn(&joined->base,
                        "TorchRec's numbers are logarithms already, and "
                        "data.numeric_transform: log1p takes another; set it to none");
    return IDM_OK;
}
