/* One training step. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "embedding/update.h"
#include "train/schedule.h"
#include "train/tracer.h"

/* Tells the timings and the notices about late ranks what begins now. */
static void begin_phase(idm_trainer *trainer, idm_phase phase) {
    trainer->timings.mark = idm_now();
    trainer->timings.bytes_mark = trainer->device->comm->sent_bytes;
    idm_comm_set_phase(trainer->device->comm, idm_phase_names[phase], trainer->steps_done + 1);
}

static void end_phase(idm_trainer *trainer, idm_phase phase) {
    idm_timings *timings = &trainer->timings;
    timings->sent_bytes[phase] += trainer->device->comm->sent_bytes - timings->bytes_mark;
    timings->phases[phase] += idm_now() - timings->mark;
}

/* The positions, in its epoch's order, of the batch of the step after `steps_done`. */
static idm_extent batch_after(const idm_trainer *trainer, int64_t steps_done) {
    const int64_t batch = trainer->config->train.batch,
                  first = idm_position_after(trainer, steps_done).batch * batch;
    return (idm_extent){first, idm_min(batch, idm_data_samples(trainer->data, IDM_TRAIN) - first)};
}

idm_batch idm_trainer_new_batch(const idm_trainer *trainer) {
    return (idm_batch){.gpu = trainer->device->backend->is_host ? NULL : trainer->device->backend};
}

static idm_batch *memory_after(idm_trainer *trainer, int64_t steps_done) {
    return &trainer->batches[trainer->device->backend->is_host ? 0 : steps_done % 2];
}

idm_status idm_trainer_begin_read(idm_trainer *trainer, int64_t steps_done, idm_error *error) {
    const idm_extent batch = batch_after(trainer, steps_done);
    const idm_extent mine =
        idm_samples_of(&trainer->partition, trainer->device->comm->rank, batch.count);
    /* Beside a GPU the readers digest the batch too, so that the step need not wait for that. */
    idm_batch_digest *digest = trainer->tracer && !trainer->device->backend->is_host
                                   ? idm_tracer_begin_batch(trainer->tracer, steps_done, mine.first)
                                   : NULL;
    return idm_data_begin_read(
        trainer->data, IDM_TRAIN, idm_position_after(trainer, steps_done).epoch,
        batch.first + mine.first, mine.count, memory_after(trainer, steps_done), digest, error);
}

static void forward_bottom(idm_trainer *trainer, const idm_batch *batch, int64_t samples) {
    begin_phase(trainer, IDM_PHASE_DENSE_FORWARD);
    idm_model_forward_bottom(trainer->model, samples, batch->numeric, batch->labels);
    end_phase(trainer, IDM_PHASE_DENSE_FORWARD);
}

static idm_status forward(idm_trainer *trainer, const idm_batch *batch, int64_t samples,
                          idm_error *error) {
    idm_model *model = trainer->model;
    const bool is_host = trainer->device->backend->is_host;
    const int64_t bags =
        trainer->spec.feature_count *
        idm_samples_of(&trainer->partition, trainer->device->comm->rank, samples).count;
    const idm_batch_ids ids = {
        samples,    batch->offsets[bags], batch->offsets,
        batch->ids, batch->weights,       is_host || batch->gpu ? IDM_IDS_PINNED : IDM_IDS_TO_COPY,
        false};
    /* A GPU runs the bottom while the host routes the ids, and a CPU while the vectors travel. */
    if (!is_host) forward_bottom(trainer, batch, samples);
    begin_phase(trainer, IDM_PHASE_EMBEDDING_FORWARD);
    idm_routed_stage(trainer->routed, &ids);
    IDM_TRY(idm_routed_distribute(trainer->routed, IDM_OK, error));
    IDM_TRY(
        idm_routed_begin_forward(trainer->routed, idm_model_embeddings_of(model).values, error));
    end_phase(trainer, IDM_PHASE_EMBEDDING_FORWARD);
    if (is_host) forward_bottom(trainer, batch, samples);
    begin_phase(trainer, IDM_PHASE_EMBEDDING_FORWARD);
    IDM_TRY(idm_routed_end_forward(trainer->routed, error));
    end_phase(trainer, IDM_PHASE_EMBEDDING_FORWARD);
    begin_phase(trainer, IDM_PHASE_DENSE_FORWARD);
    idm_model_forward_top(model);
    end_phase(trainer, IDM_PHASE_DENSE_FORWARD);
    return IDM_OK;
}

idm_status idm_trainer_forward(idm_trainer *trainer, const idm_batch *batch, int64_t samples,
                               idm_error *error) {
    const idm_status status = forward(trainer, batch, samples, error);
    idm_comm_set_phase(trainer->device->comm, NULL, trainer->steps_done);
    return status;
}

static idm_update update_at(const idm_optimizer_config *optimizer, int64_t step) {
    idm_update update =
        idm_update_at(optimizer->type, idm_scheduled_lr(optimizer, step), optimizer->eps, step);
    update.weight_decay = (float)optimizer->weight_decay;
    return update;
}

/* The sort and the bottom's layers, and meanwhile the pooled gradients' way to their owners. A GPU
 * gets its work first, so that it sorts beside the top's layers. */
static idm_status backward_bottom(idm_trainer *trainer, idm_error *error) {
    const bool is_host = trainer->device->backend->is_host;
    float *gradient = idm_model_embeddings_of(trainer->model).gradients;
    begin_phase(trainer, IDM_PHASE_EMBEDDING_BACKWARD);
    if (is_host) IDM_TRY(idm_routed_begin_backward(trainer->routed, gradient, error));
    end_phase(trainer, IDM_PHASE_EMBEDDING_BACKWARD);
    begin_phase(trainer, IDM_PHASE_DENSE_BACKWARD);
    IDM_TRY(idm_model_backward_bottom(trainer->model, error));
    end_phase(trainer, IDM_PHASE_DENSE_BACKWARD);
    begin_phase(trainer, IDM_PHASE_EMBEDDING_BACKWARD);
    if (!is_host) IDM_TRY(idm_routed_begin_backward(trainer->routed, gradient, error));
    IDM_TRY(idm_routed_end_backward(trainer->routed, error));
    end_phase(trainer, IDM_PHASE_EMBEDDING_BACKWARD);
    return IDM_OK;
}

static idm_status update_tables(idm_trainer *trainer, idm_error *error) {
    const idm_update update = update_at(&trainer->config->table_optimizer, trainer->steps_done + 1);
    begin_phase(trainer, IDM_PHASE_EMBEDDING_BACKWARD);
    IDM_TRY(idm_embedding_update(trainer->embedding, &(idm_summand){trainer->routed, 0, 0}, 1,
                                 &update, 1, error));
    end_phase(trainer, IDM_PHASE_EMBEDDING_BACKWARD);
    return IDM_OK;
}

/* Leaves the new dense weights on their way to the other ranks. */
static idm_status backward(idm_trainer *trainer, idm_error *error) {
    idm_model *model = trainer->model;
    const bool is_host = trainer->device->backend->is_host;
    const int64_t step = trainer->steps_done + 1;
    const double lr = idm_scheduled_lr(&trainer->config->dense_optimizer, step);
    begin_phase(trainer, IDM_PHASE_DENSE_BACKWARD);
    IDM_TRY(idm_model_backward_top(model, error));
    end_phase(trainer, IDM_PHASE_DENSE_BACKWARD);
    IDM_TRY(backward_bottom(trainer, error));
    /* A GPU updates the tables beside the bottom's layers, and a CPU while their
     * gradients travel. */
    if (!is_host) IDM_TRY(update_tables(trainer, error));
    begin_phase(trainer, IDM_PHASE_DENSE_UPDATE);
    IDM_TRY(idm_model_begin_update(model, error));
    idm_model_copy_block_losses(model, trainer->results.host);
    end_phase(trainer, IDM_PHASE_DENSE_UPDATE);
    if (is_host) IDM_TRY(update_tables(trainer, error));
    begin_phase(trainer, IDM_PHASE_DENSE_UPDATE);
    IDM_TRY(idm_model_apply(model, lr, step, NULL, error));
    end_phase(trainer, IDM_PHASE_DENSE_UPDATE);
    return IDM_OK;
}

static void trace_batch(idm_trainer *trainer, int64_t samples) {
    if (!trainer->tracer) return;
    const idm_extent mine =
        idm_samples_of(&trainer->partition, trainer->device->comm->rank, samples);
    begin_phase(trainer, IDM_PHASE_TRACE);
    idm_tracer_take_batch(trainer->tracer, memory_after(trainer, trainer->steps_done), mine.first);
    end_phase(trainer, IDM_PHASE_TRACE);
}

static void trace_results(idm_trainer *trainer) {
    if (!trainer->tracer) return;
    begin_phase(trainer, IDM_PHASE_TRACE);
    idm_tracer_queue(trainer->tracer);
    end_phase(trainer, IDM_PHASE_TRACE);
}

/* Every rank gets every block's loss and every rank's digests, and adds them up itself. */
static idm_status share_sums(idm_trainer *trainer, int64_t samples, idm_error *error) {
    idm_comm *comm = trainer->device->comm;
    for (int rank = 0; rank < comm->size; rank++) {
        trainer->sends[rank] = (idm_extent){
            0, idm_blocks_in(idm_samples_of(&trainer->partition, comm->rank, samples).count)};
        trainer->receives[rank].count =
            idm_blocks_in(idm_samples_of(&trainer->partition, rank, samples).count);
    }
    idm_lay_end_to_end(trainer->receives, comm->size);
    idm_transfer transfers[2] = {{trainer->results.host, trainer->sends, trainer->block_losses,
                                  trainer->receives, sizeof(float)}};
    if (trainer->tracer) transfers[1] = idm_tracer_share(trainer->tracer);
    IDM_TRY(idm_comm_exchange(comm, transfers, trainer->tracer ? 2 : 1, error));
    if (trainer->tracer) idm_tracer_finish(trainer->tracer);
    return IDM_OK;
}

static idm_status mean_loss(const idm_trainer *trainer, int64_t samples, float *loss,
                            idm_error *error) {
    const int64_t blocks = idm_blocks_in(samples);
    idm_tree tree = {0};
    float sum = 0.0f;
    for (int64_t block = 0; block < blocks; block++)
        sum =
            idm_tree_add(&tree, trainer->block_losses[block], idm_level_in_sequence(block, blocks));
    *loss = idm_canonical(idm_end_sum(sum) / (float)samples);
    if (isfinite(*loss)) return IDM_OK;
    return idm_fail(error, IDM_ERR_NUMERIC,
                    "step %" PRId64 " (epoch %" PRId64
                    "): the loss is not finite; lower the optimizer's lr, or "
                    "scale large numeric columns with data.numeric_transform",
                    trainer->steps_done + 1,
                    idm_position_after(trainer, trainer->steps_done).epoch + 1);
}

static idm_status step(idm_trainer *trainer, float *loss, idm_error *error) {
    const int64_t samples = batch_after(trainer, trainer->steps_done).count;
    /* A GPU leaves the host's other threads free to read the next batch during this one. */
    const bool overlaps = !trainer->device->backend->is_host;
    trace_batch(trainer, samples);
    begin_phase(trainer, IDM_PHASE_DATA);
    idm_status read =
        overlaps ? idm_trainer_begin_read(trainer, trainer->steps_done + 1, error) : IDM_OK;
    end_phase(trainer, IDM_PHASE_DATA);
    idm_status status =
        forward(trainer, memory_after(trainer, trainer->steps_done), samples, error);
    if (status == IDM_OK) status = backward(trainer, error);
    if (status == IDM_OK) trace_results(trainer);
    begin_phase(trainer, IDM_PHASE_DATA);
    if (status == IDM_OK && !overlaps)
        read = idm_trainer_begin_read(trainer, trainer->steps_done + 1, error);
    idm_data_end_read(trainer->data);
    IDM_TRY(status);
    end_phase(trainer, IDM_PHASE_DATA);
    begin_phase(trainer, IDM_PHASE_DENSE_UPDATE);
    IDM_TRY(idm_model_end_update(trainer->model, error));
    end_phase(trainer, IDM_PHASE_DENSE_UPDATE);
    begin_phase(trainer, IDM_PHASE_WAIT);
    IDM_TRY(idm_context_sync_and_agree(trainer->device, read, error));
    IDM_TRY(share_sums(trainer, samples, error));
    IDM_TRY(mean_loss(trainer, samples, loss, error));
    end_phase(trainer, IDM_PHASE_WAIT);
    trainer->steps_done++;
    trainer->timings.steps++;
    trainer->timings.samples += samples;
    return IDM_OK;
}

idm_status idm_trainer_step(idm_trainer *trainer, float *loss, idm_error *error) {
    IDM_TRY(idm_trainer_check_usable(trainer, error));
    const idm_float_mode mode = idm_float_mode_enter();
    float unwanted = 0.0f;
    idm_comm *comm = trainer->device->comm;
    const idm_activity callers = idm_comm_set_activity(comm, IDM_TRAINING);
    const idm_status status = step(trainer, loss ? loss : &unwanted, error);
    idm_comm_set_phase(comm, NULL, trainer->steps_done);
    idm_comm_set_activity(comm, callers);
    trainer->failed = status != IDM_OK;
    idm_float_mode_leave(&mode);
    return status;
}
