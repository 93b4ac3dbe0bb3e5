/* One table of a safetensors file, read by one process in small pieces. */
#ifndef IDM_CHECKPOINT_STORED_TABLE_H
#define IDM_CHECKPOINT_STORED_TABLE_H

#include "checkpoint/reader.h"

/* The I64 vectors that a keyed table has beside its weights. The first two have a value for each
 * row, and the next three for each id that waits for its admission. */
typedef enum idm_key_tensor {
    IDM_KEYS,
    IDM_LAST_STEPS,
    IDM_WAITING_KEYS,
    IDM_WAITING_COUNTS,
    IDM_WAITING_LAST_STEPS,
    IDM_KEY_TOTALS,
    IDM_KEY_TENSOR_COUNT
} idm_key_tensor;

/* The name of one of them, given that of the weights. Free it; NULL without memory. */
char *idm_key_tensor_name(const char *weights, idm_key_tensor which);

/* Refuses keys that are not in canonical order, or repeat. keys[0] is the tensor's row `first`. */
IDM_NODISCARD idm_status idm_check_key_order(const char *path, const char *tensor,
                                             const int64_t *keys, int64_t first, int64_t count,
                                             idm_error *error);

/* It lasts as long as its file, which must list its tensors, and needs no release. */
typedef struct idm_stored_table {
    const idm_reader *file;
    const idm_file_tensor *weights;
    const idm_file_tensor *of_keys[IDM_KEY_TENSOR_COUNT]; /* NULL for those that the file lacks */
    int64_t rows, dim;
} idm_stored_table;

/* Whether the tensor is a matrix of fp32, fp16 or bf16, with a likely width. */
bool idm_could_be_table(const idm_file_tensor *weights);

/* Finds the tensors that go with `weights`. Fails if their types or shapes do not fit. */
IDM_NODISCARD idm_status idm_stored_table_find(const idm_reader *file,
                                               const idm_file_tensor *weights,
                                               idm_stored_table *table, idm_error *error);

/* Reads a keyed table's keys, and those that wait, and checks their order. */
IDM_NODISCARD idm_status idm_stored_table_check(const idm_stored_table *table, idm_error *error);

/* Goes through a table's rows in the file's order. Start it zeroed, with `table` set. */
typedef struct idm_row_cursor {
    const idm_stored_table *table;
    int64_t first, count; /* the rows that were read last; none at the end */
    int64_t *keys;        /* theirs; a fixed table's are the row numbers */
    float *values;
    char *stored;
} idm_row_cursor;

IDM_NODISCARD idm_status idm_read_next_rows(idm_row_cursor *cursor, idm_error *error);
void idm_row_cursor_release(idm_row_cursor *cursor);

/* Copies one row, widened to fp32. */
IDM_NODISCARD idm_status idm_read_stored_row(const idm_stored_table *table, int64_t row,
                                             float *values, idm_error *error);

#endif
