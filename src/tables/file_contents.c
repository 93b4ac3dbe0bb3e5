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

/* Returns what is wrong with a tensor, or NULL. */
static const char *fault_of(const idm_checkpoint_tensor *t, bool weights_only) {
    if ((unsigned)t->dtype > IDM_FP64) return "its dtype is unknown";
    if (t->place != IDM_ON_HOST && t->place != IDM_ON_DEVICE)
        return "its place must be IDM_ON_HOST or IDM_ON_DEVICE";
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

static idm_status read_tensors(idm_listed_contents *listed, idm_error *error) {
    const idm_checkpoint_contents *given = &listed->given;
    if (given->tensor_count < 0 || (given->tensor_count > 0 && !given->tensors))
        return idm_fail(
            error, IDM_ERR_INVALID, "tensor_count is %" PRId64 "%s", given->tensor_count,
            given->tensor_count < 0 ? ", must not be negative" : ", but tensors is NULL");
    listed->tensors = idm_calloc(given->tensor_count, sizeof *listed->tensors);
    if (!listed->tensors) return idm_out_of_memory(error, "the list of tensors");
    const char *next = (const char *)given->tensors;
    for (int64_t i = 0; i < given->tensor_count; i++, next += given->tensors->size) {
        idm_checkpoint_tensor *tensor = &listed->tensors[i];
        IDM_TRY(idm_read_sized("idm_checkpoint_tensor", next, tensor, sizeof *tensor, error));
        if (!tensor->name || !*tensor->name || !is_utf8(tensor->name))
            return idm_fail(error, IDM_ERR_INVALID, "tensor %" PRId64 " needs a name in UTF-8", i);
        if (tensor->stride == 0) tensor->stride = tensor->cols;
        const char *fault = fault_of(tensor, given->weights_only);
        if (fault) return idm_fail(error, IDM_ERR_INVALID, "tensor '%s': %s", tensor->name, fault);
    }
    return IDM_OK;
}

static void list_tensor(const idm_checkpoint_tensor *given, int state, idm_tensor_list *list) {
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
    IDM_TRY(read_tensors(listed, error));
    for (int state = IDM_THE_WEIGHTS; state < (given->weights_only ? 0 : IDM_MAX_STATES); state++) {
        const int64_t first_table = list->count;
        if (given->tables) idm_embedding_list_tensors(given->tables->embedding, state, list);
        for (int64_t i = first_table; i < list->count; i++)
            list->items[i].convertible = given->weights_only;
        for (int64_t i = 0; i < given->tensor_count; i++)
            list_tensor(&listed->tensors[i], state, list);
    }
    if (list->incomplete) return idm_out_of_memory(error, "the tensors' names");
    if (list->count == 0) return idm_fail(error, IDM_ERR_INVALID, "the contents have no tensor");
    return check_names(list, error);
}

void idm_contents_release(idm_listed_contents *listed) {
    idm_tensor_list_release(&listed->list);
    free(listed->tensors);
    *listed = (idm_listed_contents){0};
}

static bool is_reserved(const char *key) {
    return !strcmp(key, "nondeterministic") || !strcmp(key, IDM_HEADER_CHECKSUM_KEY) ||
           !strncmp(key, IDM_CHECKSUM_PREFIX, strlen(IDM_CHECKSUM_PREFIX));
}

idm_status idm_contents_metadata(const idm_listed_contents *listed, json_t **metadata,
                                 idm_error *error) {
    const idm_checkpoint_contents *given = &listed->given;
    const idm_tables *tables = given->tables;
    *metadata =
        idm_checkpoint_metadata(tables && !given->weights_only ? idm_tables_steps_done(tables) : 0,
                                tables ? tables->nondeterminism : (idm_nondeterminism){0});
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
