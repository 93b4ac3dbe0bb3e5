/* Two files' keyed tables, compared key by key, since their rows need not line up. */
#include <string.h>

#include "checkpoint/stored_table.h"
#include "kernels/common/key_order.h"
#include "tools/diff/sections.h"

typedef struct tally {
    int64_t only[2], shared, differing;
} tally;

/* Both files are in canonical order, so one pass over each pairs the rows. */
static idm_status merge(idm_row_cursor cursors[2], tally *found, idm_error *error) {
    const int64_t dim = cursors[0].table->dim;
    for (int64_t at[2] = {0, 0};;) {
        for (int side = 0; side < 2; side++) {
            if (at[side] < cursors[side].count) continue;
            IDM_TRY(idm_read_next_rows(&cursors[side], error));
            at[side] = 0;
        }
        if (cursors[0].count == 0 || cursors[1].count == 0) break;
        const uint64_t a = idm_key_order(cursors[0].keys[at[0]]),
                       b = idm_key_order(cursors[1].keys[at[1]]);
        if (a == b) {
            found->shared++;
            found->differing +=
                memcmp(cursors[0].values + at[0] * dim, cursors[1].values + at[1] * dim,
                       (size_t)dim * sizeof(float)) != 0;
        }
        at[0] += a <= b;
        at[1] += b <= a;
    }
    for (int side = 0; side < 2; side++)
        found->only[side] = cursors[side].table->rows - found->shared;
    return IDM_OK;
}

static idm_status compare(idm_reader *const files[2], const char *name, json_t *list,
                          idm_error *error) {
    idm_stored_table tables[2];
    for (int side = 0; side < 2; side++) {
        const idm_file_tensor *weights = idm_reader_find(files[side], name);
        if (!weights || !idm_could_be_table(weights)) return IDM_OK;
        IDM_TRY(idm_stored_table_find(files[side], weights, &tables[side], error));
        if (!tables[side].of_keys[IDM_KEYS]) return IDM_OK;
    }
    if (tables[0].dim != tables[1].dim) return IDM_OK;
    idm_row_cursor cursors[2] = {{.table = &tables[0]}, {.table = &tables[1]}};
    tally found = {0};
    const idm_status status = merge(cursors, &found, error);
    idm_row_cursor_release(&cursors[0]);
    idm_row_cursor_release(&cursors[1]);
    IDM_TRY(status);
    if (found.only[0] + found.only[1] + found.differing == 0) return IDM_OK;
    json_t *entry = json_pack("{ss s{sI sI} sI sI}", "name", name, "only_in", "a",
                              (json_int_t)found.only[0], "b", (json_int_t)found.only[1], "shared",
                              (json_int_t)found.shared, "differing", (json_int_t)found.differing);
    return idm_diff_built(json_array_append_new(list, entry) == 0, error);
}

idm_status idm_diff_keys(idm_reader *const files[2], json_t *list, idm_error *error) {
    for (int64_t i = 0; i < files[0]->count; i++)
        IDM_TRY(compare(files, files[0]->tensors[i].name, list, error));
    return IDM_OK;
}
