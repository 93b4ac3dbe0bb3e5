#include "train/sweep.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/error.h"
#include "kernels/common/elementary.h"
#include "train/keys.h"
#include "train/step.h"

typedef struct sweep {
    idm_trainer *trainer;
    idm_split split;
    idm_batch batch;
    float *logits; /* pinned */
    idm_predictions mine, all;
    idm_sweep_hooks hooks;
    int64_t tasks;
    idm_extent *sends, *receives; /* by rank */
} sweep;

/* The three arrays are one allocation, which begins with the values. */
static idm_predictions new_predictions(int64_t count) {
    float *values = idm_calloc(count, 3 * sizeof *values);
    if (!values) return (idm_predictions){0};
    return (idm_predictions){
        .values = values, .labels = values + count, .losses = values + 2 * count};
}

static idm_status allocate(sweep *s, idm_error *error) {
    const idm_trainer *trainer = s->trainer;
    const int rank = idm_comm_rank(trainer->comm), ranks = idm_comm_size(trainer->comm);
    const int64_t own = idm_trainer_share(trainer, rank, trainer->max_batch).count;
    s->mine = new_predictions(own * s->tasks);
    s->all = new_predictions(rank == 0 ? trainer->max_batch * s->tasks : 0);
    s->sends = idm_calloc(ranks, sizeof *s->sends);
    s->receives = idm_calloc(ranks, sizeof *s->receives);
    if (!s->mine.values || !s->all.values || !s->sends || !s->receives)
        return idm_out_of_memory(error, "the predictions");
    void *logits = NULL;
    IDM_TRY(idm_context_allocate(trainer->context, IDM_PINNED_MEMORY,
                                 own * s->tasks * IDM_SIZE_OF(float), &logits, error));
    s->logits = logits;
    return IDM_OK;
}

int64_t idm_sweep_share(const idm_trainer *trainer, idm_split split) {
    const int rank = idm_comm_rank(trainer->comm);
    const int64_t total = idm_data_samples(trainer->data, split), batch = trainer->max_batch;
    return total / batch * idm_trainer_share(trainer, rank, batch).count +
           idm_trainer_share(trainer, rank, total % batch).count;
}

static idm_status score(sweep *s, idm_error *error) {
    const idm_task_config *tasks = s->trainer->config->tasks;
    for (int64_t i = 0; i < s->mine.count * s->tasks; i++) {
        const float logit = s->logits[i], label = s->batch.labels[i];
        if (!isfinite(logit))
            return idm_fail(
                error, IDM_ERR_NUMERIC,
                "after step %" PRId64 ": the prediction for %s sample %" PRId64 " is not finite",
                s->trainer->steps_done, idm_split_name(s->split), s->mine.first + i / s->tasks + 1);
        const bool is_regression = tasks[i % s->tasks].loss == IDM_LOSS_MSE;
        s->mine.values[i] = is_regression ? logit : idm_sigmoid(logit);
        s->mine.labels[i] = label;
        if (!is_regression) s->mine.losses[i] = idm_cross_entropy(logit, label);
    }
    if (s->hooks.keep) s->hooks.keep(s->hooks.context, &s->mine, &s->batch);
    return IDM_OK;
}

static idm_status gather(sweep *s, idm_error *error) {
    idm_trainer *trainer = s->trainer;
    idm_comm *comm = trainer->comm;
    idm_extent *sends = s->sends, *receives = s->receives;
    for (int rank = 0; rank < idm_comm_size(comm); rank++) {
        sends[rank] = (idm_extent){0, rank == 0 ? s->mine.count : 0};
        receives[rank] =
            idm_trainer_share(trainer, rank, idm_comm_rank(comm) == 0 ? s->all.count : 0);
    }
    const int64_t bytes = s->tasks * IDM_SIZE_OF(float);
    const idm_transfer transfers[] = {{s->mine.values, sends, s->all.values, receives, bytes},
                                      {s->mine.labels, sends, s->all.labels, receives, bytes},
                                      {s->mine.losses, sends, s->all.losses, receives, bytes}};
    return idm_comm_exchange(comm, transfers, (int)IDM_COUNT_OF(transfers), error);
}

/* Fills the arrays of `all` on rank 0. */
static idm_status predict_batch(sweep *s, idm_error *error) {
    idm_trainer *trainer = s->trainer;
    const idm_extent mine = idm_trainer_share(trainer, idm_comm_rank(trainer->comm), s->all.count);
    s->mine.first = s->all.first + mine.first;
    s->mine.count = mine.count;
    const idm_status read =
        idm_data_read(trainer->data, s->split, 0, s->mine.first, mine.count, &s->batch, error);
    IDM_TRY(idm_trainer_infer(trainer, read, &s->batch, s->all.count, error));
    idm_model_copy_logits(trainer->model, s->logits);
    IDM_TRY(idm_context_sync_and_agree(trainer->context, IDM_OK, error));
    IDM_TRY(idm_agree(trainer->comm, score(s, error), error));
    return gather(s, error);
}

static idm_status predict_all(sweep *s, idm_error *error) {
    idm_comm *comm = s->trainer->comm;
    const int64_t total = idm_data_samples(s->trainer->data, s->split),
                  batch = s->trainer->max_batch;
    const bool leads = idm_comm_rank(comm) == 0;
    IDM_TRY(idm_agree(comm, allocate(s, error), error));
    IDM_TRY(idm_trainer_count_keys(s->trainer, error));
    for (; s->all.first < total; s->all.first += batch) {
        s->all.count = idm_min(batch, total - s->all.first);
        IDM_TRY(predict_batch(s, error));
        IDM_TRY(idm_agree(comm, leads ? s->hooks.take(s->hooks.context, &s->all, error) : IDM_OK,
                          error));
    }
    IDM_TRY(idm_trainer_count_keys(s->trainer, error));
    return idm_agree(comm, idm_data_check_unchanged(s->trainer->data, error), error);
}

idm_status idm_trainer_sweep(idm_trainer *trainer, idm_split split, idm_sweep_hooks hooks,
                             idm_error *error) {
    sweep s = {.trainer = trainer,
               .split = split,
               .hooks = hooks,
               .tasks = trainer->config->task_count,
               .batch = idm_trainer_new_batch(trainer)};
    const idm_status status = predict_all(&s, error);
    idm_batch_release(&s.batch);
    idm_context_release(trainer->context, IDM_PINNED_MEMORY, s.logits);
    free(s.mine.values);
    free(s.all.values);
    free(s.sends);
    free(s.receives);
    return status;
}
