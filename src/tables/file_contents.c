#include "tables/file_contents.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/header_checksum.h"
#include "tables/tables.h"

static bool is_utf8(const char *text) {
    json_t *string = json_string(text);
    const bool valid = string != NULL;
    json_decref(string);
    return valid;
}

static bool is_name(const char *name) { return name && *name && is_utf8(name); }

/* INT64_MAX if that overflows. */
static int64_t raw_bits(const idm_checkpoint_tensor *t) {
    int64_t bits = idm_stored_type_named(t->type)->bits;
    for (int64_t axis = 0; axis < t->axes; axis++) bits = idm_size_mul(bits, t->shape[axis]);
    return bits;
}

static const char *fault_of_raw(const idm_checkpoint_tensor *t) {
    if (!idm_stored_type_named(t->type)) return "safetensors has no such type";
    if (t->dtype || t->rows || t->cols || t->stride || t->optimizer)
        return "with a type, its dtype, rows, cols, stride and optimizer must be 0";
    if (t->axes < 0 || (t->axes > 0 && !t->shape)) return "it has no such shape";
    for (int64_t axis = 0; axis < t->axes; axis++)
        if (t->shape[axis] < 0) return "its shape has a negative extent";
    const int64_t bits = raw_bits(t);
    if (bits > (int64_t)1 << 53) return "it is too large";
    if (bits % 8 != 0) return "its values do not fill whole bytes";
    return t->values || bits == 0 ? NULL : "its values are NULL";
}

/* Returns what is wrong with a tensor, or NULL. */
static const char *fault_of(const idm_checkpoint_tensor *t, bool weights_only) {
    if (t->place != IDM_ON_HOST && t->place != IDM_ON_DEVICE)
        return "its place must be IDM_ON_HOST or IDM_ON_DEVICE";
    if (t->type) return fault_of_raw(t);
    if ((unsigned)t->dtype > IDM_FP64) return "its dtype is unknown";
    if (t->rows < 0 || t->cols < 1) return "it needs at least 0 rows and 1 column";
    if (t->stride < t->cols) return "its stride is below its columns";
    if (idm_size_mul(idm_max(t->rows, 1), t->stride) > (int64_t)1 << 48) return "it is too large";
    if (!t->values) return "its values are NULL";
    if (t->optimizer != IDM_SGD && t->optimizer != IDM_ADAGRAD && t->optimizer != IDM_ADAM)
        return "its optimizer must be IDM_SGD, IDM_ADAGRAD or IDM_ADAM";
    for (int state = 0; state < IDM_MAX_STATES && !weights_only; state++)
        if (idm_state_width(t->optimizer, state, 1) > 0 && !t->state[state])
            return "its optimizer's state is NULL";
    return NULL;
}

static idm_status check_array(const char *item, const void *array, int64_t count,
                              idm_error *error) {
    if (count < 0)
        return idm_fail(error, IDM_ERR_INVALID, "%s_count is %" PRId64 ", must not be negative",
                        item, count);
    if (count > 0 && !array)
        return idm_fail(error, IDM_ERR_INVALID, "%s_count is %" PRId64 ", but %ss is NULL", item,
                        count, item);
    return IDM_OK;
}

static bool is_whole(const idm_checkpoint_tables *set) {
    if (!set->tables || !set->names || (set->updates_name && !is_name(set->updates_name)))
        return false;
    for (int64_t t = 0; t < set->tables->description.spec.table_count; t++)
        if (set->names[t] && !is_name(set->names[t])) return false;
    return true;
}

static idm_status read_sets(idm_listed_contents *listed, idm_error *error) {
    const idm_checkpoint_contents *given = &listed->given;
    IDM_TRY(check_array("set", given->sets, given->set_count, error));
    if (given->tables && (given->set_count > 0 || given->step != 0))
        return idm_fail(error, IDM_ERR_INVALID, "with tables, set_count and step must be 0");
    if (given->step < 0 || given->step > IDM_MAX_SAVED_STEP)
        return idm_fail(error, IDM_ERR_INVALID,
                        "step is %" PRId64 ", must have at most 18 digits and no sign",
                        given->step);
    listed->sets = idm_calloc(given->set_count + 1, sizeof *listed->sets);
    listed->updates = idm_calloc(given->set_count + 1, sizeof *listed->updates);
    if (!listed->sets || !listed->updates) return idm_out_of_memory(error, "the list of tensors");
    listed->sets[0].tables = given->tables;
    listed->set_count = given->tables ? 1 : 0;
    const char *next = (const char *)given->sets;
    for (int64_t i = 0; i < given->set_count; i++, next += given->sets->size) {
        idm_checkpoint_tables *set = &listed->sets[i];
        IDM_TRY(idm_read_sized("idm_checkpoint_tables", next, set, sizeof *set, error));
        if (!is_whole(set))
            return idm_fail(error, IDM_ERR_INVALID,
                            "set %" PRId64 " needs tables, and names in UTF-8", i);
        if (given->weights_only) set->updates_name = NULL;
        listed->updates[listed->set_count++] = set->tables->steps_done;
    }
    return IDM_OK;
}

static idm_status read_tensors(idm_listed_contents *listed, idm_error *error) {
    const idm_checkpoint_contents *given = &listed->given;
    IDM_TRY(check_array("tensor", given->tensors, given->tensor_count, error));
    listed->tensors = idm_calloc(given->tensor_count, sizeof *listed->tensors);
    if (!listed->tensors) return idm_out_of_memory(error, "the list of tensors");
    const char *next = (const char *)given->tensors;
    for (int64_t i = 0; i < given->tensor_count; i++, next += given->tensors->size) {
        idm_checkpoint_tensor *tensor = &listed->tensors[i];
        IDM_TRY(idm_read_sized("idm_checkpoint_tensor", next, tensor, sizeof *tensor, error));
        if (!is_name(tensor->name))
            return idm_fail(error, IDM_ERR_INVALID, "tensor %" PRId64 " needs a name in UTF-8", i);
        if (tensor->stride == 0) tensor->stride = tensor->cols;
        const char *fault = fault_of(tensor, given->weights_only);
        if (fault) return idm_fail(error, IDM_ERR_INVALID, "tensor '%s': %s", tensor->name, fault);
    }
    return IDM_OK;
}

static void list_raw(const idm_checkpoint_tensor *given, idm_tensor_list *list) {
    idm_tensor tensor = {.kind = IDM_RAW,
                         .on_host = given->place == IDM_ON_HOST,
                         .is_copied = true,
                         .rows = 1,
                         .data = given->values,
                         .type = idm_stored_type_named(given->type),
                         .shape = given->shape,
                         .axes = given->axes};
    tensor.cols = tensor.stride = raw_bits(given) / 8 / idm_element_bytes(&tensor, tensor.dtype);
    idm_list_tensor(list, tensor, strdup(given->name));
}

/* `*next` is the set's first among the listed tables, and moves past its last. */
static void list_set(idm_listed_contents *listed, int64_t index, int state,
                     idm_saved_table **next) {
    const idm_checkpoint_tables *set = &listed->sets[index];
    idm_tensor_list *list = &listed->list;
    const bool has_state = set->names ? set->updates_name != NULL : !listed->given.weights_only;
    idm_saved_table *first = *next;
    for (int64_t t = 0; t < set->tables->description.spec.table_count; t++) {
        if (set->names && !set->names[t]) continue;
        if (state == IDM_THE_WEIGHTS) {
            **next = (idm_saved_table){
                .tables = set->tables, .table = t, .has_state = has_state, .updates_tensor = -1};
            listed->tables.count++;
        }
        idm_list_table((*next)++, set->names ? set->names[t] : NULL, state, list);
    }
    if (state != IDM_THE_WEIGHTS || !set->updates_name) return;
    for (; first < *next; first++) first->updates_tensor = list->count;
    list_raw(&(idm_checkpoint_tensor){.name = set->updates_name,
                                      .values = &listed->updates[index],
                                      .type = "I64"},
             list);
}

static void list_tensor(const idm_checkpoint_tensor *given, int state, idm_tensor_list *list) {
    if (given->type) {
        if (state == IDM_THE_WEIGHTS) list_raw(given, list);
        return;
    }
    const idm_tensor tensor = {.kind = given->dtype == IDM_FP64 ? IDM_STATISTICS : IDM_WEIGHTS,
                               .dtype = given->dtype,
                               .on_host = given->place == IDM_ON_HOST,
                               .is_copied = true,
                               .is_vector = given->rows == 0,
                               .rows = idm_max(given->rows, 1),
                               .cols = given->cols,
                               .data =
                                   state == IDM_THE_WEIGHTS ? given->values : given->state[state],
                               .stride = given->stride};
    idm_list_parameter(list, tensor, strdup(given->name), given->optimizer, state);
}

static idm_status check_names(const idm_tensor_list *list, idm_error *error) {
    json_t *seen = json_pack("{sn}", IDM_METADATA_KEY);
    idm_status status = IDM_OK;
    for (int64_t i = 0; i < list->count && status == IDM_OK; i++) {
        const char *name = list->items[i].name;
        if (json_object_get(seen, name))
            status = idm_fail(error, IDM_ERR_INVALID, "the tensor name '%s' is taken", name);
        else if (json_object_set_new(seen, name, json_null()) != 0)
            status = idm_out_of_memory(error, "the tensors' names");
    }
    json_decref(seen);
    return status;
}

idm_status idm_contents_list(const idm_checkpoint_contents *contents, idm_listed_contents *listed,
                             idm_error *error) {
    idm_checkpoint_contents *given = &listed->given;
    idm_tensor_list *list = &listed->list;
    if (!contents) return idm_fail(error, IDM_ERR_INVALID, "contents is NULL");
    IDM_TRY(idm_read_sized("idm_checkpoint_contents", contents, given, sizeof *given, error));
    IDM_TRY(read_sets(listed, error));
    IDM_TRY(read_tensors(listed, error));
    int64_t tables = 0;
    for (int64_t i = 0; i < listed->set_count; i++)
        tables += listed->sets[i].tables->description.spec.table_count;
    listed->tables = (idm_saved_tables){idm_calloc(tables, sizeof(idm_saved_table)), 0, list};
    if (!listed->tables.items) return idm_out_of_memory(error, "the list of tensors");
    for (int state = IDM_THE_WEIGHTS; state < (given->weights_only ? 0 : IDM_MAX_STATES); state++) {
        idm_saved_table *next = listed->tables.items;
        for (int64_t i = 0; i < listed->set_count; i++) list_set(listed, i, state, &next);
        for (int64_t i = 0; i < given->tensor_count; i++)
            list_tensor(&listed->tensors[i], state, list);
    }
    if (list->incomplete) return idm_out_of_memory(error, "the tensors' names");
    if (list->count == 0) return idm_fail(error, IDM_ERR_INVALID, "the contents have no tensor");
    return check_names(list, error);
}

void idm_contents_release(idm_listed_contents *listed) {
    idm_tensor_list_release(&listed->list);
    for (int64_t i = 0; i < listed->tables.count; i++)
        idm_saved_table_release(&listed->tables.items[i]);
    free(listed->tables.items);
    free(listed->tensors);
    free(listed->sets);
    free(listed->updates);
    *listed = (idm_listed_contents){0};
}

static bool is_reserved(const char *key) {
    return !strcmp(key, "nondeterministic") || !strcmp(key, IDM_HEADER_CHECKSUM_KEY) ||
           !strncmp(key, IDM_CHECKSUM_PREFIX, strlen(IDM_CHECKSUM_PREFIX));
}

idm_status idm_contents_metadata(const idm_listed_contents *listed, json_t **metadata,
                                 idm_error *error) {
    const idm_checkpoint_contents *given = &listed->given;
    idm_nondeterminism mode = {0};
    for (int64_t i = 0; i < listed->set_count; i++) {
        mode.atomics |= listed->sets[i].tables->nondeterminism.atomics;
        mode.allreduce |= listed->sets[i].tables->nondeterminism.allreduce;
    }
    const int64_t step = given->tables ? given->tables->steps_done : given->step;
    *metadata = idm_checkpoint_metadata(given->weights_only ? 0 : step, mode);
    if (!*metadata) return idm_out_of_memory(error, "a checkpoint's header");
    if (given->metadata_count < 0 || (given->metadata_count > 0 && !given->metadata))
        return idm_fail(error, IDM_ERR_INVALID,
                        "metadata_count is %" PRId64 ", but there is no such metadata",
                        given->metadata_count);
    for (int64_t i = 0; i < given->metadata_count; i++) {
        const idm_metadata_entry entry = given->metadata[i];
        if (entry.key && (is_reserved(entry.key) || json_object_get(*metadata, entry.key)))
            return idm_fail(error, IDM_ERR_INVALID, "the metadata key '%s' is taken", entry.key);
        if (json_object_set_new(*metadata, entry.key, json_string(entry.value)) != 0)
            return idm_fail(error, IDM_ERR_INVALID,
                            "metadata entry %" PRId64 " needs a key and a value in UTF-8", i);
    }
    return IDM_OK;
}
