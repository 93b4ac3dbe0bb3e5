/* Each rank keeps its own scores for the AUC, and rank 0 adds up the rest as the batches pass. */
#include "train/evaluate.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/float_mode.h"
#include "base/sized.h"
#include "kernels/common/elementary.h"
#include "kernels/common/tree.h"
#include "train/auc.h"

#define NO_LABEL UINT32_MAX /* in place of a key */

typedef struct task_tally {
    int64_t labelled, positives;
    idm_fold64 losses; /* cross-entropies, or squared errors */
    idm_fold64 probabilities;
} task_tally;

typedef struct tally {
    const idm_config *config;
    idm_predictions_fn *watch;
    void *watch_context;
    task_tally *tasks; /* rank 0 fills them */
    int64_t kept;      /* this rank's samples so far */
    uint32_t *keys;    /* [sample][task] */
    uint64_t *groups;  /* NULL without data.group */
} tally;

static void keep_scores(void *context, const idm_predictions *mine, const idm_batch *samples) {
    tally *t = context;
    const int64_t tasks = t->config->task_count;
    for (int64_t i = 0; i < mine->count * tasks; i++)
        t->keys[t->kept * tasks + i] =
            isnan(mine->labels[i]) ? NO_LABEL : idm_auc_key(mine->values[i], mine->labels[i]);
    for (int64_t i = 0; t->groups && i < mine->count; i++)
        t->groups[t->kept + i] = (uint64_t)samples->groups[i];
    t->kept += mine->count;
}

static idm_status add_batch(void *context, const idm_predictions *batch, idm_error *error) {
    const tally *t = context;
    const int64_t tasks = t->config->task_count;
    for (int64_t k = 0; k < tasks; k++) {
        task_tally *task = &t->tasks[k];
        for (int64_t i = k; i < batch->count * tasks; i += tasks) {
            if (isnan(batch->labels[i])) continue;
            task->labelled++;
            if (t->config->tasks[k].loss == IDM_LOSS_MSE) {
                const double miss = (double)batch->values[i] - (double)batch->labels[i];
                idm_fold64_add(&task->losses, miss * miss);
            } else {
                task->positives += batch->labels[i] != 0.0f;
                idm_fold64_add(&task->losses, (double)batch->losses[i]);
                idm_fold64_add(&task->probabilities, (double)batch->values[i]);
            }
        }
    }
    return t->watch ? t->watch(t->watch_context, batch, error) : IDM_OK;
}

/* The log loss of always predicting the share of positives. */
static double label_entropy(int64_t positives, int64_t samples) {
    const double p = (double)positives / (double)samples,
                 q = (double)(samples - positives) / (double)samples;
    return -(p * idm_log64(p) + q * idm_log64(q));
}

/* All but the two AUCs. */
static idm_evaluation figures_of(const tally *t, int64_t k, int64_t samples) {
    const idm_task_config *task = &t->config->tasks[k];
    const task_tally *sums = &t->tasks[k];
    const double none = (double)NAN;
    const double mean =
        sums->labelled ? idm_fold64_result(&sums->losses) / (double)sums->labelled : none;
    const bool is_regression = task->loss == IDM_LOSS_MSE;
    idm_evaluation figures = {.size = sizeof figures,
                              .samples = samples,
                              .auc = none,
                              .logloss = is_regression ? none : mean,
                              .positives = sums->positives,
                              .normalized_entropy = none,
                              .calibration = none,
                              .gauc = none,
                              .rmse = is_regression ? sqrt(mean) : none,
                              .task = t->config->lists_tasks ? task->name : NULL,
                              .labelled = sums->labelled,
                              .is_regression = is_regression};
    if (sums->positives > 0)
        figures.calibration = idm_fold64_result(&sums->probabilities) / (double)sums->positives;
    if (sums->positives > 0 && sums->positives < sums->labelled)
        figures.normalized_entropy = mean / label_entropy(sums->positives, sums->labelled);
    return figures;
}

static idm_status find_auc(idm_comm *comm, const tally *t, int64_t task, bool grouped, double *auc,
                           idm_error *error) {
    if (t->tasks[task].labelled == 0) return IDM_OK;
    idm_scores scores;
    idm_status status = idm_scores_reserve(&scores, t->kept, t->tasks[task].labelled,
                                           idm_comm_size(comm), grouped, error);
    status = idm_agree(comm, status, error);
    for (int64_t i = 0; status == IDM_OK && i < t->kept; i++) {
        const uint32_t key = t->keys[i * t->config->task_count + task];
        if (key == NO_LABEL) continue;
        if (grouped) scores.groups[scores.count] = t->groups[i];
        scores.keys[scores.count++] = key;
    }
    if (status == IDM_OK) status = idm_auc(comm, &scores, auc, error);
    idm_scores_release(&scores);
    return status;
}

static idm_status evaluate(idm_trainer *trainer, idm_split split, tally *t, idm_evaluation *results,
                           idm_error *error) {
    idm_comm *comm = trainer->comm;
    const int64_t tasks = t->config->task_count, own = idm_sweep_share(trainer, split);
    const bool grouped = t->config->data.group != NULL;
    t->tasks = idm_calloc(tasks, sizeof *t->tasks);
    t->keys = idm_calloc(idm_size_mul(own, tasks), sizeof *t->keys);
    t->groups = grouped ? idm_calloc(own, sizeof *t->groups) : NULL;
    const bool has_memory = t->tasks && t->keys && (t->groups || !grouped);
    IDM_TRY(
        idm_agree(comm, has_memory ? IDM_OK : idm_out_of_memory(error, "the evaluation"), error));
    IDM_TRY(idm_trainer_sweep(trainer, split, (idm_sweep_hooks){add_batch, keep_scores, t}, error));
    IDM_TRY(idm_comm_broadcast(comm, t->tasks, tasks * IDM_SIZE_OF(task_tally), 0, error));
    for (int64_t k = 0; k < tasks; k++) {
        results[k] = figures_of(t, k, idm_data_samples(trainer->data, split));
        if (results[k].is_regression) continue;
        IDM_TRY(find_auc(comm, t, k, false, &results[k].auc, error));
        if (grouped) IDM_TRY(find_auc(comm, t, k, true, &results[k].gauc, error));
    }
    return IDM_OK;
}

idm_status idm_evaluate_split(idm_trainer *trainer, idm_split split, idm_predictions_fn *watch,
                              void *context, idm_evaluation *results, idm_error *error) {
    tally t = {.config = trainer->config, .watch = watch, .watch_context = context};
    const idm_activity before = idm_comm_set_activity(trainer->comm, IDM_EVALUATING);
    const idm_status status = evaluate(trainer, split, &t, results, error);
    idm_comm_set_activity(trainer->comm, before);
    free(t.tasks);
    free(t.keys);
    free(t.groups);
    return status;
}

idm_status idm_check_evaluation(const idm_evaluation *result, idm_error *error) {
    /* The first release's struct ends there. */
    if (result && result->size >= offsetof(idm_evaluation, positives)) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "evaluation needs a result with its size set");
}

void idm_hand_over_evaluation(const idm_evaluation *ours, idm_evaluation *theirs) {
    const size_t size = theirs->size;
    memcpy(theirs, ours, size < sizeof *ours ? size : sizeof *ours);
    theirs->size = size;
}

/* The caller's structs may be of another version, and so of another size. */
static idm_evaluation *result_at(idm_evaluation *results, int64_t index) {
    return (idm_evaluation *)((char *)results + (size_t)index * results->size);
}

static idm_status check_arguments(const idm_trainer *trainer, const char *name,
                                  idm_evaluation *results, int64_t count, idm_split *split,
                                  idm_error *error) {
    if (!name) return idm_fail(error, IDM_ERR_INVALID, "evaluation needs a split");
    if (count < 1 || count > trainer->config->task_count)
        return idm_fail(error, IDM_ERR_INVALID,
                        "count is %" PRId64 ", must be from 1 to the config's %" PRId64 " tasks",
                        count, trainer->config->task_count);
    IDM_TRY(idm_check_evaluation(results, error));
    for (int64_t k = 1; k < count; k++)
        if (result_at(results, k)->size != results->size)
            return idm_fail(error, IDM_ERR_INVALID, "every result needs its size set");
    for (int i = 0; i < IDM_SPLIT_COUNT; i++) {
        *split = (idm_split)i;
        if (!strcmp(name, idm_split_name(*split)) && idm_data_samples(trainer->data, *split) > 0)
            return IDM_OK;
    }
    return idm_fail(error, IDM_ERR_INVALID, "the config has no samples for a split '%s'", name);
}

idm_status idm_trainer_evaluate_tasks(idm_trainer *trainer, const char *split,
                                      idm_evaluation *results, int64_t count, idm_error *error) {
    IDM_TRY(idm_trainer_check_usable(trainer, error));
    idm_split found = IDM_TRAIN;
    IDM_TRY(idm_agree(trainer->comm, check_arguments(trainer, split, results, count, &found, error),
                      error));
    const idm_float_mode mode = idm_float_mode_enter();
    idm_evaluation ours[IDM_MAX_TASKS];
    const idm_status status = idm_evaluate_split(trainer, found, NULL, NULL, ours, error);
    idm_float_mode_leave(&mode);
    for (int64_t k = 0; status == IDM_OK && k < count; k++)
        idm_hand_over_evaluation(&ours[k], result_at(results, k));
    return status;
}

idm_status idm_trainer_evaluate(idm_trainer *trainer, const char *split, idm_evaluation *result,
                                idm_error *error) {
    return idm_trainer_evaluate_tasks(trainer, split, result, 1, error);
}

int64_t idm_trainer_task_count(const idm_trainer *trainer) { return trainer->config->task_count; }
