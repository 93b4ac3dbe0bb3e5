#include "checkpoint/stored_table.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/files.h"
#include "checkpoint/weights.h"
#include "kernels/common/key_order.h"

enum { PIECE_VALUES = 1 << 18, PIECE_KEYS = 4096 };

char *idm_key_tensor_name(const char *weights, idm_key_tensor which) {
    static const char *const endings[] = {"keys",          "last_step",         "waiting_keys",
                                          "waiting_count", "waiting_last_step", "totals"};
    const char *dot = strrchr(weights, '.'), *last = dot ? dot + 1 : weights;
    const bool is_usual = !strcmp(last, "weight");
    return idm_format("%s%.*s%s%s", which == IDM_KEYS ? "" : "optimizer.",
                      (int)(is_usual ? (size_t)(last - weights) : strlen(weights)), weights,
                      is_usual ? "" : ".", endings[which]);
}

idm_status idm_check_key_order(const char *path, const char *tensor, const int64_t *keys,
                               int64_t first, int64_t count, idm_error *error) {
    for (int64_t i = 1; i < count; i++)
        if (idm_key_order(keys[i - 1]) >= idm_key_order(keys[i]))
            return idm_fail(error, IDM_ERR_DATA,
                            "%s: tensor '%s' has the key %" PRId64 " at row %" PRId64 ", %s", path,
                            tensor, keys[i], first + i,
                            keys[i - 1] == keys[i] ? "and in the row before"
                                                   : "out of the canonical order");
    return IDM_OK;
}

bool idm_could_be_table(const idm_file_tensor *weights) {
    const int64_t dim = json_integer_value(json_array_get(weights->shape, 1));
    return json_array_size(weights->shape) == 2 && weights->type->family == IDM_REAL &&
           weights->type->dtype != IDM_FP64 && dim > 0 && dim <= PIECE_VALUES;
}

static idm_status check_shapes(const idm_stored_table *table, idm_error *error) {
    for (idm_key_tensor which = IDM_KEYS; which < IDM_KEY_TOTALS; which++) {
        const idm_file_tensor *tensor = table->of_keys[which],
                              *waiting = table->of_keys[IDM_WAITING_KEYS];
        if (!tensor) continue;
        const int64_t count = which < IDM_WAITING_KEYS ? table->rows : waiting ? waiting->count : 0;
        if (tensor->type != idm_stored_type_named("I64") || json_array_size(tensor->shape) != 1 ||
            tensor->count != count)
            return idm_fail(error, IDM_ERR_DATA,
                            "%s: tensor '%s' must be I64 of shape [%" PRId64 "]", table->file->path,
                            tensor->name, count);
    }
    return IDM_OK;
}

idm_status idm_stored_table_find(const idm_reader *file, const idm_file_tensor *weights,
                                 idm_stored_table *table, idm_error *error) {
    *table = (idm_stored_table){.file = file,
                                .weights = weights,
                                .rows = json_integer_value(json_array_get(weights->shape, 0)),
                                .dim = json_integer_value(json_array_get(weights->shape, 1))};
    for (idm_key_tensor which = IDM_KEYS; which < IDM_KEY_TENSOR_COUNT; which++) {
        char *name = idm_key_tensor_name(weights->name, which);
        if (!name) return idm_out_of_memory(error, "the tensors' names");
        table->of_keys[which] = idm_reader_find(file, name);
        free(name);
    }
    /* A PyTorch module may have a buffer of its own that is called "keys". */
    if (!table->of_keys[IDM_LAST_STEPS] &&
        strncmp(weights->name, "tables.", strlen("tables.")) != 0)
        table->of_keys[IDM_KEYS] = NULL;
    if (table->of_keys[IDM_KEYS]) return check_shapes(table, error);
    if (!table->of_keys[IDM_LAST_STEPS]) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: tensor '%s' has lost its keys", file->path,
                    weights->name);
}

static idm_status check_order(const idm_reader *file, const idm_file_tensor *tensor,
                              idm_error *error) {
    int64_t keys[PIECE_KEYS];
    for (int64_t first = 0; tensor && first + 1 < tensor->count; first += PIECE_KEYS - 1) {
        const int64_t count = idm_min(PIECE_KEYS, tensor->count - first);
        IDM_TRY(idm_reader_read(file, tensor, first, count, keys, error));
        IDM_TRY(idm_check_key_order(file->path, tensor->name, keys, first, count, error));
    }
    return IDM_OK;
}

idm_status idm_stored_table_check(const idm_stored_table *table, idm_error *error) {
    if (!table->of_keys[IDM_KEYS]) return IDM_OK;
    IDM_TRY(check_order(table->file, table->of_keys[IDM_KEYS], error));
    return check_order(table->file, table->of_keys[IDM_WAITING_KEYS], error);
}

idm_status idm_read_next_rows(idm_row_cursor *cursor, idm_error *error) {
    const idm_stored_table *table = cursor->table;
    const int64_t most = idm_min(PIECE_VALUES / table->dim, table->rows);
    cursor->first += cursor->count;
    cursor->count = idm_min(most, table->rows - cursor->first);
    if (cursor->count == 0) return IDM_OK;
    if (!cursor->keys) {
        cursor->keys = idm_calloc(most, sizeof *cursor->keys);
        cursor->values = idm_calloc(most * table->dim, sizeof(float));
        cursor->stored = idm_calloc(most * table->dim, sizeof(float));
    }
    if (!cursor->keys || !cursor->values || !cursor->stored)
        return idm_out_of_memory(error, "a table's rows");
    const int64_t values = cursor->count * table->dim;
    IDM_TRY(idm_reader_read(table->file, table->weights, cursor->first * table->dim, values,
                            cursor->stored, error));
    idm_convert_weights(cursor->stored, table->weights->type->dtype, values, (char *)cursor->values,
                        IDM_FP32);
    if (table->of_keys[IDM_KEYS])
        return idm_reader_read(table->file, table->of_keys[IDM_KEYS], cursor->first, cursor->count,
                               cursor->keys, error);
    for (int64_t i = 0; i < cursor->count; i++) cursor->keys[i] = cursor->first + i;
    return IDM_OK;
}

void idm_row_cursor_release(idm_row_cursor *cursor) {
    free(cursor->keys);
    free(cursor->values);
    free(cursor->stored);
}

idm_status idm_read_stored_row(const idm_stored_table *table, int64_t row, float *values,
                               idm_error *error) {
    float stored[PIECE_KEYS];
    for (int64_t first = 0; first < table->dim; first += IDM_COUNT_OF(stored)) {
        const int64_t count = idm_min(IDM_COUNT_OF(stored), table->dim - first);
        IDM_TRY(idm_reader_read(table->file, table->weights, row * table->dim + first, count,
                                stored, error));
        idm_convert_weights((const char *)stored, table->weights->type->dtype, count,
                            (char *)(values + first), IDM_FP32);
    }
    return IDM_OK;
}
