/* idm_tables_forward and idm_tables_backward: a step on a handle that the tables own. */
#include "base/sized.h"
#include "tables/lookup.h"

static idm_status forward(idm_tables *tables, const idm_tables_input *input, float *pooled,
                          idm_place place, idm_error *error) {
    idm_tables_input known;
    idm_status status = idm_read_sized("idm_tables_input", input, &known, sizeof known, error);
    const int which = known.inference_only;
    if (status == IDM_OK && !tables->simple[which])
        status = idm_lookup_make(tables, 0, -1 - which, false, &tables->simple[which], error);
    idm_lookup *lookup = tables->simple[which];
    if (lookup) lookup->state = IDM_DISTRIBUTING;
    if (status == IDM_OK) status = idm_lookup_take_input(lookup, input, error);
    if (status == IDM_OK) status = idm_lookup_take_output(lookup, "pooled", pooled, place, error);
    IDM_TRY(idm_lookup_route(tables, lookup, IDM_CALL_TABLES_FORWARD, status, error));
    IDM_TRY(idm_lookup_start_forward(lookup, error));
    return idm_lookup_finish_forward(lookup, error);
}

static idm_status backward(idm_tables *tables, const float *gradient, idm_place place, double lr,
                           idm_error *error) {
    idm_lookup *lookup = tables->simple[0];
    idm_status status = lookup ? idm_check_rates(tables, &lr, 1, error)
                               : idm_fail(error, IDM_ERR_INVALID, IDM_NEEDS_FORWARD);
    if (status == IDM_OK) status = idm_lookup_take_gradient(lookup, gradient, place, error);
    const idm_common rate = {"lr", idm_digest_real(0, lr), true};
    IDM_TRY(idm_tables_agree(tables, IDM_CALL_TABLES_BACKWARD, status, &rate, 1, error));
    status = idm_lookup_start_backward(lookup, error);
    if (status == IDM_OK) status = idm_lookup_finish_backward(lookup, error);
    if (status == IDM_OK) status = idm_apply_gradients(tables, &lr, 1, error);
    /* The handle has no copy of the gradient, so it cannot wait for a later update. */
    lookup->state = IDM_NO_BATCH;
    return status;
}

idm_status idm_tables_forward(idm_tables *tables, const idm_tables_input *input, float *pooled,
                              idm_place place, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_TABLES_FORWARD, &mode, error));
    return idm_tables_leave(tables, &mode, forward(tables, input, pooled, place, error), error);
}

idm_status idm_tables_backward(idm_tables *tables, const float *gradient, idm_place place,
                               double lr, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_TABLES_BACKWARD, &mode, error));
    return idm_tables_leave(tables, &mode, backward(tables, gradient, place, lr, error), error);
}
