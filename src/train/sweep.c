#include "train/sweep.h"

#include <inttypes.h>

#include "base/error.h"
#include "kernels/common/elementary.h"

typedef struct sweep {
    idm_trainer *trainer;
    idm_split split;
    idm_memory memory;
    idm_batch batch;
    idm_predictions mine, all;
} sweep;

static idm_predictions new_predictions(idm_memory *memory, int64_t count) {
    return (idm_predictions){.probabilities = idm_allocate_host(memory, count, sizeof(float)),
                             .labels = idm_allocate_host(memory, count, sizeof(float)),
                             .losses = idm_allocate_host(memory, count, sizeof(float))};
}

static idm_status score(sweep *s, idm_error *error) {
    const float *logits = s->trainer->results.host;
    for (int64_t i = 0; i < s->mine.count; i++) {
        if (!isfinite(logits[i]))
            return idm_fail(
                error, IDM_ERR_NUMERIC,
                "after step %" PRId64 ": the prediction for %s sample %" PRId64 " is not finite",
                s->trainer->steps_done, idm_split_name(s->split), s->mine.first + i + 1);
        s->mine.probabilities[i] = idm_sigmoid(logits[i]);
        s->mine.labels[i] = s->batch.labels[i];
        s->mine.losses[i] = idm_cross_entropy(logits[i], s->batch.labels[i]);
    }
    return IDM_OK;
}

static idm_status gather(sweep *s, idm_error *error) {
    idm_trainer *trainer = s->trainer;
    idm_comm *comm = trainer->device->comm;
    idm_extent *sends = trainer->sends, *receives = trainer->receives;
    for (int rank = 0; rank < comm->size; rank++) {
        sends[rank] = (idm_extent){0, rank == 0 ? s->mine.count : 0};
        receives[rank] =
            idm_samples_of(&trainer->partition, rank, comm->rank == 0 ? s->all.count : 0);
    }
    const idm_transfer transfers[] = {
        {s->mine.probabilities, sends, s->all.probabilities, receives, sizeof(float)},
        {s->mine.labels, sends, s->all.labels, receives, sizeof(float)},
        {s->mine.losses, sends, s->all.losses, receives, sizeof(float)}};
    return idm_comm_exchange(comm, transfers, (int)IDM_COUNT_OF(transfers), error);
}

/* Fills the arrays of `all` on rank 0. */
static idm_status predict_batch(sweep *s, idm_error *error) {
    idm_trainer *trainer = s->trainer;
    const idm_context *device = trainer->device;
    const idm_extent mine = idm_samples_of(&trainer->partition, device->comm->rank, s->all.count);
    s->mine.first = s->all.first + mine.first;
    s->mine.count = mine.count;
    idm_status status =
        idm_data_read(trainer->data, s->split, 0, s->mine.first, mine.count, &s->batch, error);
    IDM_TRY(idm_context_sync_and_agree(device, status, error));
    IDM_TRY(idm_trainer_forward(trainer, &s->batch, s->all.count, error));
    idm_model_copy_logits(trainer->model, trainer->results.host);
    status = device->channel->ops->wait(device->channel, error);
    if (status == IDM_OK) status = score(s, error);
    IDM_TRY(idm_agree(device->comm, status, error));
    return gather(s, error);
}

static idm_status predict_all(sweep *s, idm_predictions_fn *take, void *context, idm_error *error) {
    idm_comm *comm = s->trainer->device->comm;
    const int64_t total = idm_data_samples(s->trainer->data, s->split),
                  batch = s->trainer->partition.batch;
    const bool leads = comm->rank == 0;
    s->mine = new_predictions(&s->memory, batch);
    s->all = new_predictions(&s->memory, leads ? batch : 0);
    IDM_TRY(idm_agree(comm, idm_memory_status(&s->memory, "the predictions", error), error));
    for (; s->all.first < total; s->all.first += batch) {
        s->all.count = idm_min(batch, total - s->all.first);
        IDM_TRY(predict_batch(s, error));
        IDM_TRY(idm_agree(comm, leads ? take(context, &s->all, error) : IDM_OK, error));
    }
    return idm_agree(comm, idm_data_check_unchanged(s->trainer->data, error), error);
}

idm_status idm_trainer_sweep(idm_trainer *trainer, idm_split split, idm_predictions_fn *take,
                             void *context, idm_error *error) {
    sweep s = {.trainer = trainer,
               .split = split,
               .memory.backend = trainer->device->backend,
               .batch = idm_trainer_new_batch(trainer)};
    const idm_timings of_training = trainer->timings;
    const idm_status status = predict_all(&s, take, context, error);
    trainer->timings = of_training;
    idm_batch_release(&s.batch);
    idm_memory_release(&s.memory);
    return status;
}
