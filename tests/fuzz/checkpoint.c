/* Safetensors files: scanned as `inspect` does, and loaded as a resumed run and `init_from` do. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "checkpoint/header.h"
#include "checkpoint/stored_table.h"
#include "checkpoint/weights.h"
#include "tests/fuzz/fuzz.h"

enum { LENGTH_BYTES = 8, MOST_TENSORS = 16 };

#define FILE_NAME "input.safetensors"

static void upload(idm_backend *backend, void *to, const void *from, int64_t bytes) {
    (void)backend;
    memcpy(to, from, (size_t)bytes);
}

static idm_status synchronize(idm_backend *backend, idm_error *error) {
    (void)backend, (void)error;
    return IDM_OK;
}

/* A load needs no kernel, so this backend has none. */
static const idm_context *copying_device(void) {
    static const idm_backend_ops ops = {.upload = upload, .synchronize = synchronize};
    static idm_backend backend = {.ops = &ops, .device = "cpu", .is_host = true};
    static idm_context device = {.backend = &backend};
    device.comm = lone_comm();
    if (!device.channel)
        require(idm_host_channel_create(device.comm, &backend, &device.channel, NULL) == IDM_OK);
    return &device;
}

/* Each tensor gets memory of just its size. Weights that load are finite. */
static bool load(idm_tensor *tensors, int64_t count, bool resuming) {
    for (idm_tensor *t = tensors; t < tensors + count; t++) {
        t->stride = t->cols;
        t->data = idm_calloc(idm_tensor_bytes(t, t->dtype), 1);
        require(t->data);
    }
    const idm_context *device = copying_device();
    idm_loaded loaded;
    idm_error error = {""};
    const idm_status status = idm_checkpoint_load(
        device, FILE_NAME, tensors, count,
        (idm_load_options){.needs_step = resuming, .check_first = count % 2}, &loaded, &error);
    if (status != IDM_OK) require_refusal(status, IDM_ERR_DATA, &error);
    for (idm_tensor *t = tensors; t < tensors + count; t++) {
        const int64_t values = t->rows * t->cols;
        if (status == IDM_OK && t->kind == IDM_WEIGHTS)
            require(idm_first_not_finite(t->data, t->dtype, values, t->dtype) == values);
        free(t->data);
    }
    return status == IDM_OK;
}

static void decode_values(void *context, const void *values, int64_t count) {
    const idm_stored_type *type = ((const idm_file_tensor *)context)->type;
    for (int64_t i = 0; i < count && type->family != IDM_OPAQUE; i++)
        (void)idm_stored_value(type, values, i);
}

/* What a model would ask for that had this tensor, in the type that `turn` picks. */
static idm_tensor wanting(const idm_file_tensor *found, int64_t turn) {
    static const idm_dtype dtypes[] = {IDM_FP32, IDM_FP16, IDM_BF16};
    const bool is_vector = json_array_size(found->shape) != 2;
    const bool statistics = found->type->dtype == IDM_FP64;
    const int64_t rows = is_vector ? 1 : json_integer_value(json_array_get(found->shape, 0));
    return (idm_tensor){.name = (char *)found->name,
                        .kind = statistics ? IDM_STATISTICS : IDM_WEIGHTS,
                        .dtype = statistics ? IDM_FP64 : dtypes[turn % IDM_COUNT_OF(dtypes)],
                        .convertible = !statistics,
                        .is_vector = is_vector,
                        .rows = rows,
                        .cols = found->count / rows};
}

static void read_as_table(const idm_reader *reader, const idm_file_tensor *weights) {
    idm_stored_table table;
    idm_error error = {""};
    idm_status status = idm_stored_table_find(reader, weights, &table, &error);
    if (status == IDM_OK) status = idm_stored_table_check(&table, &error);
    if (status != IDM_OK) {
        require_refusal(status, IDM_ERR_DATA, &error);
        return;
    }
    idm_row_cursor rows = {.table = &table};
    do require(idm_read_next_rows(&rows, NULL) == IDM_OK);
    while (rows.count > 0);
    require(rows.first == table.rows);
    idm_row_cursor_release(&rows);
}

static void use_every_tensor(const idm_reader *reader) {
    idm_tensor tensors[MOST_TENSORS];
    int64_t count = 0;
    for (idm_file_tensor *found = reader->tensors; found < reader->tensors + reader->count;
         found++) {
        require(idm_reader_find(reader, found->name) == found);
        uint64_t checksum = 0;
        require(idm_reader_scan(reader, found, decode_values, found, &checksum, NULL) == IDM_OK);
        if (idm_could_be_table(found)) read_as_table(reader, found);
        if (found->count > 0 && count < MOST_TENSORS)
            tensors[count++] = wanting(found, found->offset + reader->file_bytes / 8);
    }
    load(tensors, count, idm_reader_text(reader, "step") != NULL);
}

static bool use_file(fuzz_input input) {
    write_input(FILE_NAME, input);
    idm_reader *reader = NULL;
    idm_error error = {""};
    const idm_status status = idm_reader_open(FILE_NAME, &reader, &error);
    if (status == IDM_OK)
        use_every_tensor(reader);
    else
        require_refusal(status, IDM_ERR_DATA, &error);
    idm_reader_close(reader);

    /* A load takes what it needs even from a file that the reader refuses as a whole. */
    idm_tensor needed[] = {
        {"tables.item.weight", .dtype = IDM_FP16, .convertible = true, .rows = 5, .cols = 2},
        {"bottom.0.bias", .dtype = IDM_FP32, .is_vector = true, .rows = 1, .cols = 2}};
    return load(needed, IDM_COUNT_OF(needed), false);
}

/* Of the JSON that follows the length, with the spaces after it; 0 if there is none. */
static uint64_t true_header_length(fuzz_input input) {
    json_error_t end;
    json_t *header = json_loadb(input.bytes + LENGTH_BYTES, (size_t)input.size - LENGTH_BYTES,
                                JSON_DISABLE_EOF_CHECK, &end);
    if (!header) return 0;
    json_decref(header);
    int64_t at = LENGTH_BYTES + end.position;
    while (at < input.size && input.bytes[at] == ' ') at++;
    return (uint64_t)(at - LENGTH_BYTES);
}

/* Few changes to a header keep its length, so the file is also tried with that put right. */
bool fuzz_checkpoint(fuzz_input input) {
    const bool loaded = use_file(input);
    const uint64_t length = input.size > LENGTH_BYTES ? true_header_length(input) : 0;
    if (length == 0 || memcmp(input.bytes, &length, LENGTH_BYTES) == 0) return loaded;
    char *mended = copy_of(input);
    memcpy(mended, &length, LENGTH_BYTES);
    use_file((fuzz_input){mended, input.size});
    free(mended);
    return loaded;
}
