#include "tests/checkpoint/model.h"

#include <stdio.h>
#include <string.h>

#include "checkpoint/reader.h"
#include "tests/reference/reference.h"

enum { STEP = 7 };

void model_value(int number, int64_t index, idm_dtype drawn, idm_dtype dtype, char *value) {
    rng r = {(uint64_t)number, (uint64_t)index};
    uint64_t bits = random_bits(&r);
    if (drawn == IDM_FP32)
        bits = idm_float_bits(random_float(&r));
    else if (drawn != IDM_FP64)
        bits = bits & 0xbfff; /* below 2 */
    if (drawn != dtype) {
        const float wide = drawn == IDM_FP32 ? idm_float_from_bits((uint32_t)bits)
                                             : ref_widen(drawn, (uint16_t)bits);
        bits = dtype == IDM_FP32 ? idm_float_bits(wide) : ref_round_to_nearest(dtype, wide);
    }
    memcpy(value, &bits, (size_t)idm_dtype_bytes(dtype));
}

model *model_create(const idm_context *device) {
    model *m = calloc(1, sizeof *m);
    if (!m) abort();
    m->device = device;
    m->memory.backend = device->backend;
    return m;
}

void model_destroy(model *m) {
    idm_memory_release(&m->memory);
    free(m);
}

/* An array for `columns` of every `step`-th row from `first` on. Padding stays zero. */
static void *add_array(model *m, idm_dtype drawn, int64_t first, int64_t step, idm_extent columns,
                       int64_t stride) {
    const idm_tensor *tensor = &m->tensors[m->count];
    const int64_t size = idm_dtype_bytes(tensor->dtype);
    const int64_t bytes = idm_ceil_div(tensor->rows - first, step) * stride * size;
    model_array *array = &m->arrays[m->array_count++];
    *array = (model_array){tensor,
                           tensor->on_host ? idm_allocate_host(&m->memory, bytes, 1)
                                           : idm_allocate(&m->memory, bytes, 1),
                           idm_allocate_host(&m->memory, bytes, 1), bytes};
    if (!array->right) abort();
    for (int64_t row = first, at = 0; row < tensor->rows; row += step, at += stride)
        for (int64_t c = 0; c < columns.count; c++)
            model_value(m->count, row * tensor->cols + columns.first + c, drawn, tensor->dtype,
                        array->right + (at + c) * size);
    return array->memory;
}

static idm_status copy_slice(const idm_tensor *t, int64_t slice, idm_extent rows, void *values,
                             bool saving, idm_error *error) {
    const model *m = t->source;
    idm_backend *backend = m->device->backend;
    const int64_t width =
        t->slice_cols ? idm_min(t->slice_cols, t->cols - slice * t->slice_cols) : t->cols;
    const int64_t row_bytes = width * idm_dtype_bytes(t->dtype), bytes = rows.count * row_bytes;
    char *memory = (char *)m->slice_data[t->array][slice] + rows.first * row_bytes;
    if (t->on_host)
        memcpy(saving ? values : memory, saving ? memory : values, (size_t)bytes);
    else if (saving)
        backend->ops->download(backend, values, memory, bytes);
    else
        backend->ops->upload(backend, memory, values, bytes);
    return backend->ops->synchronize(backend, error);
}

void model_add(model *m, idm_tensor tensor, idm_dtype drawn, layout how, rng *r) {
    const int ranks = m->device->comm->size, rank = m->device->comm->rank;
    idm_tensor *t = &m->tensors[m->count];
    *t = tensor;
    t->name = m->names[m->count];
    snprintf(t->name, sizeof *m->names, "t%d", m->count);
    t->owner = (int)random_in(r, 0, ranks - 1);
    t->spread = how == SPREAD;
    if (how == COPIED) t->slices = random_in(r, 2, 6);
    if (how == SLICED) {
        t->slice_cols = (int64_t)4 << random_in(r, 0, 2);
        while (idm_ceil_div(t->cols, t->slice_cols) > MOST_SLICES) t->slice_cols *= 2;
        t->slices = idm_ceil_div(t->cols, t->slice_cols);
    }
    if (t->slices > 1) {
        t->copy_rows = copy_slice;
        t->source = m;
        t->array = m->count;
        for (int64_t i = 0; i < t->slices; i++) {
            const int64_t first = i * t->slice_cols,
                          width = how == COPIED ? t->cols : idm_min(t->slice_cols, t->cols - first);
            if ((t->owner + i) % ranks == rank)
                m->slice_data[m->count][i] =
                    add_array(m, drawn, 0, 1, (idm_extent){first, width}, width);
        }
    } else {
        t->stride = t->cols + (t->rows < 100 ? random_in(r, 0, 1) * 3 : 0);
        const int64_t first = (rank + ranks - t->owner) % ranks;
        if (t->spread ? first < t->rows : first == 0)
            t->data = add_array(m, drawn, first, t->spread ? ranks : 1, (idm_extent){0, t->cols},
                                t->stride);
    }
    m->count++;
}

void model_fill(model *m) {
    idm_backend *backend = m->device->backend;
    for (const model_array *a = m->arrays; a < m->arrays + m->array_count; a++) {
        if (a->tensor->on_host)
            memcpy(a->memory, a->right, (size_t)a->bytes);
        else
            backend->ops->upload(backend, a->memory, a->right, a->bytes);
    }
}

int model_faults(model *m) {
    idm_backend *backend = m->device->backend;
    int faults = 0;
    for (const model_array *a = m->arrays; a < m->arrays + m->array_count; a++) {
        char *got = malloc((size_t)a->bytes);
        if (a->tensor->on_host)
            memcpy(got, a->memory, (size_t)a->bytes);
        else
            backend->ops->download(backend, got, a->memory, a->bytes);
        faults += backend->ops->synchronize(backend, NULL) != IDM_OK ||
                  memcmp(got, a->right, (size_t)a->bytes) != 0;
        free(got);
    }
    return faults;
}

idm_status model_save(const model *m, const char *path, idm_error *error) {
    json_t *metadata = idm_checkpoint_metadata(STEP, (idm_nondeterminism){0});
    const idm_status status =
        idm_checkpoint_save(m->device, path, m->tensors, m->count, metadata, error);
    json_decref(metadata);
    return status;
}

idm_status model_resume(const model *m, const char *path, idm_error *error) {
    idm_loaded loaded;
    return idm_checkpoint_load(m->device, path, m->tensors, m->count,
                               (idm_load_options){.needs_step = true}, &loaded, error);
}

typedef struct comparison {
    int number;
    idm_dtype dtype;
    int64_t seen;
    bool differs;
} comparison;

static void compare_piece(void *context, const void *values, int64_t count) {
    comparison *c = context;
    const int64_t size = idm_dtype_bytes(c->dtype);
    for (int64_t i = 0; i < count; i++) {
        char want[sizeof(double)];
        model_value(c->number, c->seen++, c->dtype, c->dtype, want);
        c->differs |= memcmp(want, (const char *)values + i * size, (size_t)size) != 0;
    }
}

int model_file_faults(const model *m, const char *path) {
    idm_reader *reader = NULL;
    if (idm_reader_open(path, &reader, NULL) != IDM_OK) return m->count;
    int faults = reader->count != m->count;
    for (int i = 0; i < m->count; i++) {
        const idm_tensor *t = &m->tensors[i];
        const idm_file_tensor *found = idm_reader_find(reader, t->name);
        comparison c = {.number = i, .dtype = t->dtype};
        uint64_t checksum = 0;
        faults += !found || found->type != idm_stored_type_of(t->dtype) ||
                  idm_reader_scan(reader, found, compare_piece, &c, &checksum, NULL) != IDM_OK ||
                  c.differs || c.seen != t->rows * t->cols || checksum != found->checksum;
    }
    idm_reader_close(reader);
    return faults;
}
