#include "tables/file_tables.h"

#include "base/alloc.h"
#include "base/files.h"
#include "embedding/storage.h"
#include "tables/tables.h"

enum { PIECE_SLOTS = 4096 };

bool idm_saved_table_is_keyed(const idm_saved_table *table) {
    return table->tables->description.tables[table->table].keyed;
}

static idm_status copy_fixed_rows(const idm_tensor *tensor, int64_t slice, idm_extent rows,
                                  void *values, bool saving, idm_error *error) {
    const idm_saved_table *t = tensor->source;
    idm_storage *storage = idm_embedding_storage(t->tables->embedding);
    return saving ? idm_storage_read(storage, t->table, slice, tensor->array, NULL, rows.first,
                                     rows.count, values, error)
                  : idm_storage_write(storage, t->table, slice, tensor->array, NULL, rows.first,
                                      rows.count, values, error);
}

/* A load has numbered the keys from 1, in the file's order. */
static idm_status copy_keyed_rows(const idm_tensor *tensor, int64_t slice, idm_extent rows,
                                  void *values, bool saving, idm_error *error) {
    const idm_saved_table *t = tensor->source;
    const uint32_t *numbers = t->sorted[0].numbers;
    if (!numbers)
        return copy_fixed_rows(tensor, slice, (idm_extent){rows.first + 1, rows.count}, values,
                               saving, error);
    const int64_t row_bytes = tensor->cols * idm_dtype_bytes(tensor->dtype);
    for (int64_t done = 0; done < rows.count; done += PIECE_SLOTS) {
        int64_t slots[PIECE_SLOTS];
        const int64_t count = idm_min(PIECE_SLOTS, rows.count - done);
        for (int64_t i = 0; i < count; i++) slots[i] = numbers[rows.first + done + i];
        IDM_TRY(idm_storage_read(idm_embedding_storage(t->tables->embedding), t->table, slice,
                                 tensor->array, slots, 0, count, (char *)values + done * row_bytes,
                                 error));
    }
    return IDM_OK;
}

/* A load has put these into the maps already, and passes them through only for their checksums. */
static idm_status copy_entries(const idm_tensor *tensor, int64_t slice, idm_extent rows,
                               void *values, bool saving, idm_error *error) {
    (void)slice;
    (void)error;
    const idm_key_tensor which = (idm_key_tensor)tensor->array;
    const idm_saved_table *t = tensor->source;
    const idm_sorted_keys *sorted = &t->sorted[which >= IDM_WAITING_KEYS];
    for (int64_t i = 0; i < rows.count && saving; i++) {
        const uint32_t number = sorted->numbers[rows.first + i];
        const int64_t value = which == IDM_KEYS || which == IDM_WAITING_KEYS ? sorted->keys[number]
                              : which == IDM_WAITING_COUNTS ? (int64_t)sorted->counts[number]
                                                            : sorted->steps[number];
        memcpy((char *)values + i * IDM_SIZE_OF(value), &value, sizeof value);
    }
    return IDM_OK;
}

static const char *name_at(const idm_tensor_list *list, int64_t index) {
    return list->incomplete ? NULL : list->items[index].name;
}

static void list_key_tensors(idm_saved_table *t, const char *weights, idm_tensor_list *list) {
    const int ranks = t->tables->partition.ranks;
    t->ranges[0] = idm_calloc(2 * (int64_t)ranks, sizeof(idm_extent));
    list->incomplete |= !t->ranges[0];
    if (list->incomplete) return;
    t->ranges[1] = t->ranges[0] + ranks;
    for (int which = IDM_KEYS; which < (t->has_state ? IDM_KEY_TENSOR_COUNT : 1); which++) {
        const bool waits = which >= IDM_WAITING_KEYS;
        idm_tensor tensor = {.kind = IDM_RAW,
                             .type = idm_stored_type_named("I64"),
                             .is_vector = true,
                             .cols = 1,
                             .stride = 1};
        if (which == IDM_KEY_TOTALS) {
            tensor.on_host = true;
            tensor.rows = IDM_SAVED_TOTALS;
            tensor.data = t->totals;
        } else {
            tensor.ranges = t->ranges[waits];
            tensor.copy_rows = copy_entries;
            tensor.source = t;
            tensor.array = which;
        }
        t->key_tensors[which] = list->count;
        idm_list_tensor(list, tensor, idm_key_tensor_name(weights, (idm_key_tensor)which));
        if (list->incomplete) return;
        if (which != IDM_KEY_TOTALS)
            list->items[list->count - 1].rows_of =
                name_at(list, t->key_tensors[waits ? IDM_WAITING_KEYS : IDM_KEYS]);
    }
}

void idm_list_table(idm_saved_table *t, const char *name, int state, idm_tensor_list *list) {
    const idm_embedding_spec *spec = &t->tables->description.spec;
    const idm_table_spec *table = &spec->tables[t->table];
    const idm_placement *placement = &t->tables->plan[t->table];
    if (state != IDM_THE_WEIGHTS && !t->has_state) return;
    char *own_name = name ? strdup(name) : idm_format(IDM_WEIGHTS_NAME, table->name);
    list->incomplete |= !own_name;
    idm_tensor tensor = {.dtype = table->dtype,
                         .convertible = !t->has_state,
                         .exceeds_memory = idm_storage_is_cached(
                             idm_embedding_storage(t->tables->embedding), t->table),
                         .rows = table->rows,
                         .cols = table->dim,
                         .source = t,
                         .array = state};
    if (table->keyed) {
        if (state == IDM_THE_WEIGHTS && own_name) list_key_tensors(t, own_name, list);
        tensor.ranges = t->ranges[0];
        tensor.rows_of = name_at(list, t->key_tensors[IDM_KEYS]);
        tensor.copy_rows = copy_keyed_rows;
    } else {
        tensor.is_fixed_table = state == IDM_THE_WEIGHTS;
        tensor.owner = placement->owner;
        tensor.spread = idm_is_row_sharded(placement);
        tensor.slices = idm_slice_count(placement, table->dim);
        tensor.slice_cols = idm_slice_columns(placement, table->dim, 0).count;
        tensor.copy_rows = copy_fixed_rows;
    }
    idm_list_parameter(list, tensor, own_name, idm_optimizer_of(spec, t->table), state);
}

void idm_saved_table_release(idm_saved_table *table) {
    idm_sorted_keys_release(&table->sorted[0]);
    idm_sorted_keys_release(&table->sorted[1]);
    free(table->ranges[0]);
}
