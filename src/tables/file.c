/* Saving and loading a set of tables, under the names that a trainer's checkpoint has for them. */
#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "tables/tables.h"

static idm_status save(const idm_tables *tables, const char *path, const idm_tensor_list *list,
                       idm_error *error) {
    /* Without memory this is NULL, and the save reports that. */
    json_t *metadata = idm_checkpoint_metadata(tables->steps_done, tables->nondeterminism);
    const idm_status status =
        idm_checkpoint_save(tables->context, path, list->items, list->count, metadata, error);
    json_decref(metadata);
    return status;
}

static idm_status load(idm_tables *tables, const char *path, const idm_tensor_list *list,
                       idm_error *error) {
    idm_resumption resumption;
    idm_status status =
        idm_checkpoint_resume(tables->context, path, list->items, list->count, &resumption, error);
    if (!resumption.touched) return status;
    status = idm_tables_after_load(tables, status, error);
    if (status == IDM_OK) tables->steps_done = resumption.step;
    return status;
}

static idm_status visit_file(idm_tables *tables, idm_tables_call call, const char *path,
                             idm_error *error) {
    idm_comm *comm = tables->context->comm;
    const idm_common same_path = {"path", path ? idm_digest_text(0, path) : 0, true};
    idm_status status = path ? idm_tables_check_idle(tables, error)
                             : idm_fail(error, IDM_ERR_INVALID, "path is NULL");
    IDM_TRY(idm_agree_on_call(comm, call, status, &same_path, 1, error));
    idm_tensor_list list = {0};
    for (int state = IDM_THE_WEIGHTS; state < IDM_MAX_STATES; state++)
        idm_embedding_list_tensors(tables->embedding, state, &list);
    status = idm_tensor_list_agree(&list, comm, error);
    if (status == IDM_OK)
        status = call == IDM_CALL_SAVE ? save(tables, path, &list, error)
                                       : load(tables, path, &list, error);
    idm_tensor_list_release(&list);
    return status;
}

idm_status idm_tables_save(idm_tables *tables, const char *path, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_SAVE, &mode, error));
    return idm_tables_leave(tables, &mode, visit_file(tables, IDM_CALL_SAVE, path, error), error);
}

idm_status idm_tables_load(idm_tables *tables, const char *path, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_LOAD, &mode, error));
    return idm_tables_leave(tables, &mode, visit_file(tables, IDM_CALL_LOAD, path, error), error);
}
