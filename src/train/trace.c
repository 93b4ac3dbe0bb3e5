/* Turns the trace on, and hands out the digests of the last finished step. */
#include "base/error.h"
#include "base/float_mode.h"
#include "train/report.h"
#include "train/step.h"

static idm_status allocate(idm_trainer *trainer, void **cells, idm_error *error) {
    const int64_t samples = idm_data_samples(trainer->data, IDM_TRAIN);
    IDM_TRY(
        idm_model_trace(trainer->model, (samples - 1) % trainer->config->train.batch + 1, error));
    return idm_context_allocate(trainer->context, IDM_DEVICE_MEMORY,
                                IDM_TRACE_CELL_COUNT * IDM_SIZE_OF(uint64_t), cells, error);
}

idm_status idm_trainer_trace(idm_trainer *trainer, idm_error *error) {
    IDM_TRY(idm_trainer_check_usable(trainer, error));
    if (trainer->trace_cells) return IDM_OK;
    void *cells = NULL;
    idm_status status =
        idm_context_sync_and_agree(trainer->context, allocate(trainer, &cells, error), error);
    if (status == IDM_OK)
        status = idm_tables_trace(trainer->tables, (uint64_t *)cells + IDM_ROWS_FIRST_CELL, error);
    if (status != IDM_OK) {
        idm_context_release(trainer->context, IDM_DEVICE_MEMORY, cells);
        return status;
    }
    trainer->trace_cells = cells;
    /* A batch is digested as it is read. The next step reports a fault in it. */
    const idm_float_mode mode = idm_float_mode_enter();
    idm_trainer_read_next_batch(trainer, NULL);
    idm_float_mode_leave(&mode);
    return IDM_OK;
}

idm_status idm_trainer_digests(const idm_trainer *trainer, idm_digests *digests, idm_error *error) {
    IDM_TRY(idm_trainer_check_usable(trainer, error));
    if (!digests || digests->size < sizeof *digests)
        return idm_fail(error, IDM_ERR_INVALID, "the digests need a struct with its size set");
    if (trainer->digests.size == 0)
        return idm_fail(error, IDM_ERR_INVALID,
                        "there are no digests: call idm_trainer_trace, and then take a step");
    const size_t size = digests->size;
    *digests = trainer->digests;
    digests->size = size;
    return IDM_OK;
}
