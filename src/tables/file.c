/* The public calls that write and read a checkpoint, with any number of sets of tables. */
#include "base/alloc.h"
#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "tables/file_contents.h"
#include "tables/tables.h"

/* Local. */
static idm_status prepare(const idm_context *context, idm_tables_call call, const char *path,
                          const idm_listed_contents *listed, json_t **metadata, idm_error *error) {
    if (!path) return idm_fail(error, IDM_ERR_INVALID, "path is NULL");
    for (int64_t i = 0; i < listed->set_count; i++) {
        const idm_tables *tables = listed->sets[i].tables;
        if (tables->context != context)
            return idm_fail(error, IDM_ERR_INVALID, "the tables belong to another context");
        if (call == IDM_CALL_LOAD) IDM_TRY(idm_tables_check_idle(tables, error));
    }
    if (call == IDM_CALL_LOAD) return IDM_OK;
    return context->comm->rank == 0 ? idm_contents_metadata(listed, metadata, error) : IDM_OK;
}

/* Ranks that describe different tensors would wait in different exchanges. */
static int64_t digest_of_layout(const idm_tensor_list *list) {
    int64_t digest = 0;
    for (const idm_tensor *t = list->items; t && t < list->items + list->count; t++) {
        const int64_t numbers[] = {idm_tensor_axes(t), t->convertible,
                                   t->is_copied ? 2 * t->stride + t->on_host : 0};
        digest = idm_digest_text(digest, t->name);
        digest = idm_digest_text(digest, idm_tensor_type(t, t->dtype)->name);
        for (int64_t axis = 0; axis < idm_tensor_axes(t); axis++)
            digest = idm_digest_integer(digest, idm_tensor_extent(t, axis));
        for (int64_t i = 0; i < IDM_COUNT_OF(numbers); i++)
            digest = idm_digest_integer(digest, numbers[i]);
    }
    return digest;
}

static int64_t bytes_spanned(const idm_tensor *tensor) {
    return ((tensor->rows - 1) * tensor->stride + tensor->cols) *
           idm_element_bytes(tensor, tensor->dtype);
}

/* `extents` has room for two on each rank. */
static idm_status broadcast_tensor(const idm_context *context, const idm_tensor *tensor,
                                   idm_extent *extents, idm_error *error) {
    idm_comm *comm = context->comm;
    const int64_t bytes = bytes_spanned(tensor);
    if (bytes == 0) return IDM_OK;
    if (tensor->on_host) return idm_comm_broadcast(comm, tensor->data, bytes, 0, error);
    idm_extent *sends = extents, *receives = extents + comm->size;
    for (int rank = 0; rank < comm->size; rank++) {
        sends[rank] = (idm_extent){0, comm->rank == 0 ? bytes : 0};
        receives[rank] = (idm_extent){0, rank == 0 ? bytes : 0};
    }
    const idm_transfer transfer = {tensor->data, sends, tensor->data, receives, 1};
    return context->channel->ops->exchange(context->channel, &transfer, 1, error);
}

/* A load fills only rank 0's copy of the caller's tensors. */
static idm_status broadcast_copies(const idm_context *context, const idm_tensor_list *list,
                                   idm_error *error) {
    if (context->comm->size == 1) return IDM_OK;
    int64_t most = 0;
    for (int64_t i = 0; i < list->count; i++)
        if (list->items[i].is_copied && !list->items[i].on_host)
            most = idm_max(most, bytes_spanned(&list->items[i]));
    idm_extent *extents = idm_calloc(2 * (int64_t)context->comm->size, sizeof *extents);
    idm_status status = extents ? context->channel->ops->reserve(context->channel, most, error)
                                : idm_out_of_memory(error, "a checkpoint");
    status = idm_agree(context->comm, status, error);
    for (int64_t i = 0; i < list->count && status == IDM_OK; i++)
        if (list->items[i].is_copied)
            status = broadcast_tensor(context, &list->items[i], extents, error);
    free(extents);
    return status;
}

static idm_status check_updates(const char *path, const idm_listed_contents *listed,
                                idm_error *error) {
    for (int64_t i = 0; i < listed->set_count; i++)
        if (listed->updates[i] < 0 || listed->updates[i] > IDM_MAX_SAVED_STEP)
            return idm_fail(error, IDM_ERR_DATA, "%s: tensor '%s' is no count of updates", path,
                            listed->sets[i].updates_name);
    return IDM_OK;
}

static idm_status load(const idm_context *context, const char *path,
                       const idm_listed_contents *listed, uint64_t *digest, idm_error *error) {
    const idm_tensor_list *list = &listed->list;
    idm_tables *tables = listed->given.tables;
    const idm_load_options options = {.needs_step = tables && !listed->given.weights_only,
                                      .check_first = listed->given.check_first,
                                      .prepare = idm_load_keys,
                                      .context = (void *)&listed->tables};
    idm_loaded loaded;
    idm_status status =
        idm_checkpoint_load(context, path, list->items, list->count, options, &loaded, error);
    if (!loaded.touched) return status;
    if (status == IDM_OK) status = broadcast_copies(context, list, error);
    if (status == IDM_OK) status = check_updates(path, listed, error);
    for (int64_t i = 0; i < listed->set_count; i++)
        status = idm_tables_after_load(listed->sets[i].tables, status, error);
    IDM_TRY(status);
    if (options.needs_step) tables->steps_done = loaded.step;
    for (int64_t i = 0; i < listed->set_count; i++)
        if (listed->sets[i].updates_name) listed->sets[i].tables->steps_done = listed->updates[i];
    IDM_TRY(idm_comm_broadcast(context->comm, &loaded.digest, sizeof loaded.digest, 0, error));
    if (digest) *digest = loaded.digest;
    return idm_context_sync_and_agree(context, IDM_OK, error);
}

/* `status` is that of listing the contents. */
static idm_status visit_listed(const idm_context *context, idm_tables_call call, const char *path,
                               idm_status status, const idm_listed_contents *listed,
                               uint64_t *digest, idm_error *error) {
    const idm_tensor_list *list = &listed->list;
    const idm_float_mode mode = idm_float_mode_enter();
    json_t *metadata = NULL;
    if (status == IDM_OK) status = prepare(context, call, path, listed, &metadata, error);
    const idm_common arguments[] = {{"path", path ? idm_digest_text(0, path) : 0, true},
                                    {"the list of tensors", digest_of_layout(list), true},
                                    {"set_count", listed->set_count, false},
                                    {"check_first", listed->given.check_first, true}};
    status =
        idm_agree_on_call(context->comm, call, status, arguments, IDM_COUNT_OF(arguments), error);
    const bool same_sets = status == IDM_OK;
    /* A copy to the host would block behind a failed transfer, so any fault is agreed on first. */
    if (status == IDM_OK) status = idm_context_sync_and_agree(context, IDM_OK, error);
    if (status == IDM_OK && call == IDM_CALL_SAVE)
        status = idm_prepare_keys_to_save(&listed->tables, error);
    if (status == IDM_OK)
        status = call == IDM_CALL_SAVE
                     ? idm_checkpoint_save(context, path, list->items, list->count, metadata, error)
                     : load(context, path, listed, digest, error);
    json_decref(metadata);
    for (int64_t i = 0; i < listed->set_count; i++) {
        idm_tables *tables = listed->sets[i].tables;
        status = same_sets ? idm_tables_leave(tables, &mode, status, error)
                           : idm_tables_pause(tables, &mode, status);
    }
    idm_float_mode_leave(&mode);
    return status;
}

/* Local, but the same on all ranks: refuses the call if any set of tables cannot take it. */
static idm_status check_usable(const idm_listed_contents *listed, idm_tables_call call,
                               idm_error *error) {
    for (int64_t i = 0; i < listed->set_count; i++) {
        idm_float_mode mode;
        IDM_TRY(idm_tables_enter(listed->sets[i].tables, call, &mode, error));
        idm_float_mode_leave(&mode);
    }
    return IDM_OK;
}

static idm_status visit(const idm_context *context, idm_tables_call call, const char *path,
                        const idm_checkpoint_contents *contents, uint64_t *digest,
                        idm_error *error) {
    if (!context) return idm_fail(error, IDM_ERR_INVALID, "context is NULL");
    idm_listed_contents listed = {0};
    idm_status status = idm_contents_list(contents, &listed, error);
    const idm_status usable = check_usable(&listed, call, error);
    if (usable == IDM_OK)
        status = visit_listed(context, call, path, status, &listed, digest, error);
    idm_contents_release(&listed);
    return usable == IDM_OK ? status : usable;
}

idm_status idm_checkpoint_write(idm_context *context, const char *path,
                                const idm_checkpoint_contents *contents, idm_error *error) {
    return visit(context, IDM_CALL_SAVE, path, contents, NULL, error);
}

idm_status idm_checkpoint_read(idm_context *context, const char *path,
                               const idm_checkpoint_contents *contents, uint64_t *digest,
                               idm_error *error) {
    return visit(context, IDM_CALL_LOAD, path, contents, digest, error);
}

static idm_status visit_tables(idm_tables *tables, idm_tables_call call, const char *path,
                               bool weights_only, idm_error *error) {
    if (!tables) return idm_fail(error, IDM_ERR_INVALID, "tables is NULL");
    const idm_checkpoint_contents contents = {
        .size = sizeof contents, .tables = tables, .weights_only = weights_only};
    return visit(tables->context, call, path, &contents, NULL, error);
}

idm_status idm_tables_save(idm_tables *tables, const char *path, idm_error *error) {
    return visit_tables(tables, IDM_CALL_SAVE, path, false, error);
}

idm_status idm_tables_load(idm_tables *tables, const char *path, idm_error *error) {
    return visit_tables(tables, IDM_CALL_LOAD, path, false, error);
}

idm_status idm_tables_load_weights(idm_tables *tables, const char *path, idm_error *error) {
    return visit_tables(tables, IDM_CALL_LOAD, path, true, error);
}

idm_status idm_checkpoint_check(const idm_checkpoint_contents *contents, idm_error *error) {
    idm_listed_contents listed = {0};
    json_t *metadata = NULL;
    idm_status status = idm_contents_list(contents, &listed, error);
    if (status == IDM_OK) status = idm_contents_metadata(&listed, &metadata, error);
    if (status == IDM_OK)
        status = idm_checkpoint_check_header(listed.list.items, listed.list.count, metadata, error);
    json_decref(metadata);
    idm_contents_release(&listed);
    return status;
}

idm_status idm_checkpoint_digest_of(const idm_checkpoint_file *file,
                                    const idm_checkpoint_contents *contents, uint64_t *digest,
                                    idm_error *error) {
    if (!file || !digest) return idm_fail(error, IDM_ERR_INVALID, "file or digest is NULL");
    idm_listed_contents listed = {0};
    idm_status status = idm_contents_list(contents, &listed, error);
    if (status == IDM_OK)
        status = idm_checkpoint_digest(file, listed.list.items, listed.list.count, digest, error);
    idm_contents_release(&listed);
    return status;
}
