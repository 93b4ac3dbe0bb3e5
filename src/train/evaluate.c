/* AUC and log loss of a split. The ranks predict, and rank 0 takes the results in file order. */
#include <inttypes.h>

#include "base/float_mode.h"
#include "base/sized.h"
#include "kernels/common/elementary.h"
#include "train/auc.h"
#include "train/trainer.h"

typedef struct prediction {
    uint32_t key;
    float loss;
} prediction;

typedef struct evaluator {
    idm_trainer *trainer;
    idm_split split;
    idm_memory memory;
    idm_batch batch;
    prediction *mine, *all; /* of one batch */
    uint32_t *keys;         /* of the whole split, twice over, on rank 0 */
    idm_fold64 losses;
} evaluator;

static idm_status score(evaluator *e, int64_t first, idm_error *error) {
    const float *logits = e->trainer->model->logits.host;
    for (int64_t s = 0; s < e->batch.samples; s++) {
        const float label = e->batch.labels[s];
        if (!isfinite(logits[s]))
            return idm_fail(error, IDM_ERR_NUMERIC,
                            "after step %" PRId64 ": the prediction for %s sample %" PRId64
                            " is not finite",
                            e->trainer->steps_done, idm_split_name(e->split), first + s + 1);
        e->mine[s] = (prediction){idm_auc_key(idm_sigmoid(logits[s]), label),
                                  idm_cross_entropy(logits[s], label)};
    }
    return IDM_OK;
}

static idm_status predict_batch(evaluator *e, int64_t first, int64_t samples, idm_error *error) {
    idm_trainer *trainer = e->trainer;
    const idm_device *device = &trainer->device;
    idm_comm *comm = device->comm;
    const idm_extent mine = idm_samples_of(&trainer->partition, comm->rank, samples);
    IDM_TRY(idm_agree(
        comm,
        idm_data_read(trainer->data, e->split, 0, first + mine.first, mine.count, &e->batch, error),
        error));
    IDM_TRY(idm_trainer_forward(trainer, &e->batch, samples, error));
    idm_mirror_download(device->backend, &trainer->model->logits, mine.count * IDM_SIZE_OF(float));
    idm_status status = device->channel->ops->wait(device->channel, error);
    if (status == IDM_OK) status = score(e, first + mine.first, error);
    IDM_TRY(idm_agree(comm, status, error));

    for (int rank = 0; rank < comm->size; rank++) {
        trainer->sends[rank] = (idm_extent){0, rank == 0 ? mine.count : 0};
        trainer->receives[rank] =
            idm_samples_of(&trainer->partition, rank, comm->rank == 0 ? samples : 0);
    }
    const idm_transfer transfer = {e->mine, trainer->sends, e->all, trainer->receives,
                                   sizeof(prediction)};
    IDM_TRY(comm->ops->exchange(comm, &transfer, 1, error));
    for (int64_t s = 0; s < samples && comm->rank == 0; s++) {
        e->keys[first + s] = e->all[s].key;
        idm_fold64_add(&e->losses, (double)e->all[s].loss);
    }
    return IDM_OK;
}

static idm_status evaluate(evaluator *e, idm_evaluation *result, idm_error *error) {
    idm_comm *comm = e->trainer->device.comm;
    const int64_t total = idm_data_samples(e->trainer->data, e->split),
                  batch = e->trainer->partition.batch;
    const bool leads = comm->rank == 0;
    e->batch = idm_trainer_new_batch(e->trainer);
    e->mine = idm_allocate_host(&e->memory, batch, sizeof(prediction));
    e->all = idm_allocate_host(&e->memory, leads ? batch : 0, sizeof(prediction));
    e->keys = idm_allocate_host(&e->memory, leads ? total : 0, 2 * IDM_SIZE_OF(uint32_t));
    IDM_TRY(idm_agree(comm, idm_memory_status(&e->memory, "the evaluation", error), error));
    for (int64_t first = 0; first < total; first += batch)
        IDM_TRY(predict_batch(e, first, idm_min(batch, total - first), error));

    double figures[2] = {leads ? idm_auc(e->keys, e->keys + total, total) : 0.0,
                         idm_fold64_result(&e->losses) / (double)total};
    IDM_TRY(comm->ops->broadcast(comm, figures, sizeof figures, 0, error));
    result->samples = total;
    result->auc = figures[0];
    result->logloss = figures[1];
    return IDM_OK;
}

static idm_status check_arguments(const idm_trainer *trainer, const char *name,
                                  const idm_evaluation *result, idm_split *split,
                                  idm_error *error) {
    if (!name || !result || result->size < sizeof *result)
        return idm_fail(error, IDM_ERR_INVALID,
                        "evaluation needs a split, and a result with its size set");
    for (int i = 0; i < IDM_SPLIT_COUNT; i++) {
        *split = (idm_split)i;
        if (!strcmp(name, idm_split_name(*split)) && idm_data_samples(trainer->data, *split) > 0)
            return IDM_OK;
    }
    return idm_fail(error, IDM_ERR_INVALID, "the config has no samples for a split '%s'", name);
}

idm_status idm_trainer_evaluate(idm_trainer *trainer, const char *split, idm_evaluation *result,
                                idm_error *error) {
    IDM_TRY(idm_trainer_check_usable(trainer, error));
    evaluator e = {.trainer = trainer, .memory.backend = trainer->device.backend};
    IDM_TRY(idm_agree(trainer->device.comm,
                      check_arguments(trainer, split, result, &e.split, error), error));
    const idm_float_mode mode = idm_float_mode_enter();
    const idm_timings of_training = trainer->timings;
    const idm_status status = evaluate(&e, result, error);
    trainer->timings = of_training;
    idm_batch_release(&e.batch);
    idm_memory_release(&e.memory);
    idm_float_mode_leave(&mode);
    return status;
}
