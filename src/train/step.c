/* The schedule of a training step, which is the same on a CPU and on a GPU. */
#include "train/step.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "model/bags.h"
#include "train/report.h"
#include "train/schedule.h"

/* Adds the time and the bytes since the last call to the phase that ends. Unless `phase` is
 * IDM_NO_PHASE, it then begins, and the notices about late ranks name it with `step`. */
static void enter_phase(idm_trainer *trainer, idm_phase phase, int64_t step) {
    idm_timings *timings = &trainer->timings;
    const double now = idm_now();
    const int64_t sent = idm_comm_counts_of(trainer->comm).sent_bytes;
    if (trainer->phase != IDM_NO_PHASE) {
        timings->phases[trainer->phase] += now - timings->mark;
        /* The dense gradients leave under the backward pass, but belong to the update. */
        const bool is_backward = trainer->phase == IDM_PHASE_DENSE_BACKWARD;
        timings->sent_bytes[is_backward ? IDM_PHASE_DENSE_UPDATE : trainer->phase] +=
            sent - timings->bytes_mark;
    }
    timings->mark = now;
    timings->bytes_mark = sent;
    trainer->phase = phase;
    idm_comm_set_phase(trainer->comm, phase == IDM_NO_PHASE ? NULL : idm_phase_names[phase], step);
}

/* Enters a phase of the step that is being queued. */
static void begin(idm_trainer *trainer, idm_phase phase) {
    enter_phase(trainer, phase, trainer->steps_queued + 1);
}

static void end_phases(idm_trainer *trainer) {
    enter_phase(trainer, IDM_NO_PHASE, trainer->steps_queued);
}

/* The positions, in its epoch's order, of the batch of the step after `steps`. */
static idm_extent batch_after(const idm_trainer *trainer, int64_t steps) {
    const int64_t batch = trainer->config->train.batch,
                  first = idm_position_after(trainer, steps).batch * batch;
    return (idm_extent){first, idm_min(batch, idm_data_samples(trainer->data, IDM_TRAIN) - first)};
}

static idm_step_input *input_of(idm_trainer *trainer, int64_t step) {
    return &trainer->inputs[trainer->lookahead ? step % IDM_MOST_INPUTS : 0];
}

static idm_lookup *lookup_of(const idm_trainer *trainer, int64_t step) {
    return trainer->lookups[trainer->lookahead ? step % IDM_MOST_LOOKUPS : 0];
}

idm_batch idm_trainer_new_batch(const idm_trainer *trainer) {
    return (idm_batch){.gpu = idm_trainer_has_gpu(trainer) ? trainer->context : NULL};
}

idm_status idm_trainer_allocate_steps(idm_trainer *trainer, idm_error *error) {
    /* A CPU has done a step when it is queued, so the next can take the same, warm, memory. All
     * ranks need the same lookups, so one GPU decides for them all. */
    for (int rank = 0; rank < idm_comm_size(trainer->comm); rank++)
        if (idm_context_rank_info(trainer->context, rank)->gpu >= 0) trainer->lookahead = 1;
    if (idm_trainer_has_caches(trainer)) trainer->lookahead = 1; /* to read its rows ahead */
    for (int i = 0; i < IDM_MOST_INPUTS; i++)
        trainer->inputs[i].batch = idm_trainer_new_batch(trainer);
    const int64_t stride = idm_model_embeddings_of(trainer->model).stride;
    trainer->table_lrs = idm_calloc(trainer->config->table_count, sizeof *trainer->table_lrs);
    const idm_status status = trainer->table_lrs
                                  ? idm_reports_create(trainer, &trainer->reports, error)
                                  : idm_out_of_memory(error, "the trainer");
    IDM_TRY(idm_agree(trainer->comm, status, error));
    for (int i = 0; i < (trainer->lookahead ? IDM_MOST_LOOKUPS : 1); i++)
        IDM_TRY(idm_lookup_create(trainer->tables, stride, &trainer->lookups[i], error));
    return IDM_OK;
}

void idm_trainer_release_steps(idm_trainer *trainer) {
    for (int i = 0; i < IDM_MOST_LOOKUPS; i++) idm_lookup_destroy(trainer->lookups[i]);
    for (int i = 0; i < IDM_MOST_INPUTS; i++) idm_batch_release(&trainer->inputs[i].batch);
    idm_reports_destroy(trainer->reports);
    free(trainer->table_lrs);
}

/* Unless that has begun already, sets the threads to reading this rank's share of a step's batch.
 */
static void begin_reading(idm_trainer *trainer, int64_t step) {
    if (trainer->steps_read >= step) return;
    const idm_extent batch = batch_after(trainer, step - 1),
                     mine = idm_trainer_share(trainer, idm_comm_rank(trainer->comm), batch.count);
    idm_step_input *input = input_of(trainer, step);
    idm_batch_digest *digest = trainer->trace_cells ? &input->digest : NULL;
    if (digest) idm_batch_digest_start(digest, trainer->config, mine.first);
    input->status = idm_data_begin_read(
        trainer->data, IDM_TRAIN, idm_position_after(trainer, step - 1).epoch,
        batch.first + mine.first, mine.count, &input->batch, digest, &input->error);
    trainer->steps_read = step;
}

static void read_batch(idm_trainer *trainer, int64_t step) {
    begin_reading(trainer, step);
    idm_data_end_read(trainer->data);
}

static idm_status status_of(const idm_step_input *input, idm_error *error) {
    if (input->status != IDM_OK && error) *error = input->error;
    return input->status;
}

idm_status idm_trainer_read_next_batch(idm_trainer *trainer, idm_error *error) {
    trainer->steps_read = trainer->steps_distributed = trainer->steps_queued;
    read_batch(trainer, trainer->steps_queued + 1);
    return status_of(input_of(trainer, trainer->steps_queued + 1), error);
}

/* Sends the ids to the owners of their rows. The ranks also agree here on `read`. */
static idm_status distribute(idm_trainer *trainer, idm_lookup *lookup, idm_status read,
                             idm_batch *batch, int64_t samples, bool inference_only,
                             idm_error *error) {
    begin(trainer, IDM_PHASE_EMBEDDING_FORWARD);
    if (read == IDM_OK) {
        idm_split_histories(batch, trainer->config);
        const idm_tables_input input = {
            .size = sizeof input,
            .batch = samples,
            .offsets = batch->offsets,
            .id_count = batch->offsets[batch->samples * idm_bags_per_sample(trainer->config)],
            .ids = batch->ids,
            .weights = batch->weights,
            .pinned = batch->gpu != NULL,
            .inference_only = inference_only};
        idm_lookup_begin_distribute(lookup, &input);
    }
    return idm_lookup_end_distribute(lookup, read, error);
}

/* Distributes the batches up to the one that is due with `step`. A later step's fault is kept for
 * that step, which the run may never take, unless the fault has broken the tables. */
static idm_status distribute_ahead(idm_trainer *trainer, int64_t step, idm_error *error) {
    for (int64_t next = step; next <= step + trainer->lookahead; next++) {
        idm_step_input *input = input_of(trainer, next);
        if (next > trainer->steps_distributed) {
            read_batch(trainer, next);
            input->status =
                distribute(trainer, lookup_of(trainer, next), input->status, &input->batch,
                           batch_after(trainer, next - 1).count, false, &input->error);
            trainer->steps_distributed = next;
        }
        if (next == step || input->status == IDM_ERR_DEVICE || input->status == IDM_ERR_COMM)
            IDM_TRY(status_of(input, error));
    }
    return IDM_OK;
}

/* The ops that need no embeddings run while the vectors travel. `step` is 0 for inference. */
static idm_status forward(idm_trainer *trainer, idm_lookup *lookup, const idm_batch *batch,
                          int64_t samples, int64_t step, idm_error *error) {
    idm_model *model = trainer->model;
    begin(trainer, IDM_PHASE_DENSE_FORWARD);
    idm_model_take_batch(model, samples, batch, step);
    begin(trainer, IDM_PHASE_EMBEDDING_FORWARD);
    IDM_TRY(idm_lookup_begin_forward(lookup, idm_model_embeddings_of(model).values, IDM_ON_DEVICE,
                                     error));
    begin(trainer, IDM_PHASE_DENSE_FORWARD);
    idm_model_forward_bottom(model);
    begin(trainer, IDM_PHASE_EMBEDDING_FORWARD);
    IDM_TRY(idm_lookup_end_forward(lookup, error));
    begin(trainer, IDM_PHASE_DENSE_FORWARD);
    idm_model_forward_top(model);
    return IDM_OK;
}

idm_status idm_trainer_infer(idm_trainer *trainer, idm_status read, idm_batch *batch,
                             int64_t samples, idm_error *error) {
    /* The next step's lookup may hold its ids already. */
    idm_lookup *lookup = lookup_of(trainer, trainer->steps_queued);
    const idm_timings of_training = trainer->timings;
    idm_status status = distribute(trainer, lookup, read, batch, samples, true, error);
    if (status == IDM_OK) status = forward(trainer, lookup, batch, samples, 0, error);
    end_phases(trainer);
    trainer->timings = of_training;
    return status;
}

/* The rest of the backward pass runs while the embeddings' gradients travel. */
static idm_status backward(idm_trainer *trainer, idm_lookup *lookup, idm_error *error) {
    idm_model *model = trainer->model;
    begin(trainer, IDM_PHASE_DENSE_BACKWARD);
    IDM_TRY(idm_model_backward_top(model, error));
    begin(trainer, IDM_PHASE_EMBEDDING_BACKWARD);
    IDM_TRY(idm_lookup_begin_backward(lookup, idm_model_embeddings_of(model).gradients,
                                      IDM_ON_DEVICE, error));
    begin(trainer, IDM_PHASE_DENSE_BACKWARD);
    IDM_TRY(idm_model_backward_bottom(model, error));
    begin(trainer, IDM_PHASE_EMBEDDING_BACKWARD);
    return idm_lookup_end_backward(lookup, error);
}

/* The rows are updated while the last dense gradients travel. This leaves the new dense weights on
 * their way to the other ranks. */
static idm_status update(idm_trainer *trainer, idm_error *error) {
    const idm_config *config = trainer->config;
    const int64_t step = trainer->steps_queued + 1;
    for (int64_t t = 0; t < config->table_count; t++)
        trainer->table_lrs[t] = idm_scheduled_lr(idm_optimizer_of_table(config, t), step);
    begin(trainer, IDM_PHASE_DENSE_UPDATE);
    IDM_TRY(idm_model_begin_update(trainer->model, error));
    begin(trainer, IDM_PHASE_EMBEDDING_BACKWARD);
    IDM_TRY(idm_tables_update(trainer->tables, trainer->table_lrs, config->table_count, error));
    begin(trainer, IDM_PHASE_DENSE_UPDATE);
    return idm_model_apply(trainer->model, idm_scheduled_lr(&config->dense_optimizer, step), step,
                           error);
}

static idm_status queue_passes(idm_trainer *trainer, int64_t step, int64_t samples,
                               idm_error *error) {
    idm_lookup *lookup = lookup_of(trainer, step);
    IDM_TRY(forward(trainer, lookup, &input_of(trainer, step)->batch, samples, step, error));
    IDM_TRY(backward(trainer, lookup, error));
    IDM_TRY(update(trainer, error));
    if (!trainer->trace_cells) return IDM_OK;
    begin(trainer, IDM_PHASE_TRACE);
    idm_model_add_digests(trainer->model, trainer->trace_cells);
    return IDM_OK;
}

static idm_status queue_step(idm_trainer *trainer, int64_t step, idm_error *error) {
    const int64_t samples = batch_after(trainer, step - 1).count;
    IDM_TRY(distribute_ahead(trainer, step, error));
    const uint64_t batch_digest = atomic_load(&input_of(trainer, step)->digest.sum);

    /* Beside a GPU the threads are free to read while this one queues. The batch takes the memory
     * of a step whose results have been sent. A CPU reads while the new dense weights travel. */
    const int64_t step_to_read = step + trainer->lookahead + 1;
    begin(trainer, IDM_PHASE_DATA);
    if (idm_trainer_has_gpu(trainer)) begin_reading(trainer, step_to_read);
    const idm_status status = queue_passes(trainer, step, samples, error);
    begin(trainer, IDM_PHASE_DATA);
    if (status == IDM_OK) begin_reading(trainer, step_to_read);
    idm_data_end_read(trainer->data);
    IDM_TRY(status);

    begin(trainer, IDM_PHASE_DENSE_UPDATE);
    IDM_TRY(idm_model_end_update(trainer->model, error));
    idm_report_queue(trainer->reports, step, samples, batch_digest);
    trainer->steps_queued = step;
    return IDM_OK;
}

/* Remembers the first step that failed. */
static idm_status leave(idm_trainer *trainer, idm_status status, int64_t step) {
    end_phases(trainer);
    if (status != IDM_OK) trainer->failed_step = step;
    return status;
}

idm_status idm_trainer_queue_step(idm_trainer *trainer, idm_error *error) {
    const int64_t step = trainer->steps_queued + 1;
    return leave(trainer, queue_step(trainer, step, error), step);
}

idm_status idm_trainer_send_results(idm_trainer *trainer, uint32_t flags, idm_error *error) {
    const int64_t step = trainer->steps_done + 1;
    enter_phase(trainer, IDM_PHASE_WAIT, step);
    return leave(trainer, idm_report_send(trainer->reports, step, flags, error), step);
}

static idm_status finish_step(idm_trainer *trainer, uint32_t *flags, float *loss,
                              idm_error *error) {
    const int64_t step = trainer->steps_done + 1;
    enter_phase(trainer, IDM_PHASE_WAIT, step);
    idm_step_result result = {0};
    IDM_TRY(idm_report_receive(trainer->reports, step, &result, error));
    *flags = result.flags;
    *loss = result.loss;
    if (!isfinite(result.loss))
        return idm_fail(error, IDM_ERR_NUMERIC,
                        "step %" PRId64 " (epoch %" PRId64
                        "): the loss is not finite; lower the optimizer's lr, or "
                        "scale large numeric columns with data.numeric_transform",
                        step, idm_position_after(trainer, step - 1).epoch + 1);
    if (trainer->trace_cells) trainer->digests = result.digests;
    trainer->timings.steps++;
    trainer->timings.samples += batch_after(trainer, trainer->steps_done++).count;
    return IDM_OK;
}

idm_status idm_trainer_finish_step(idm_trainer *trainer, uint32_t *flags, float *loss,
                                   idm_error *error) {
    const int64_t step = trainer->steps_done + 1;
    return leave(trainer, finish_step(trainer, flags, loss, error), step);
}

idm_status idm_trainer_step(idm_trainer *trainer, float *loss, idm_error *error) {
    IDM_TRY(idm_trainer_check_usable(trainer, error));
    const idm_float_mode mode = idm_float_mode_enter();
    const idm_activity callers = idm_comm_set_activity(trainer->comm, IDM_TRAINING);
    float unwanted = 0.0f;
    uint32_t no_flags = 0;
    idm_status status = idm_trainer_queue_step(trainer, error);
    if (status == IDM_OK) status = idm_trainer_send_results(trainer, no_flags, error);
    if (status == IDM_OK)
        status = idm_trainer_finish_step(trainer, &no_flags, loss ? loss : &unwanted, error);
    idm_comm_set_activity(trainer->comm, callers);
    idm_float_mode_leave(&mode);
    return status;
}
