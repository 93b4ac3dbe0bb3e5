#include "run/evaluation.h"

#include "base/error.h"
#include "run/figures.h"
#include "train/evaluate.h"
#include "train/keys.h"

idm_status idm_job_plan_evaluations(idm_job *r, idm_error *error) {
    const idm_trainer *trainer = r->trainer;
    const idm_train_config *train = &trainer->config->train;
    for (int split = IDM_VALIDATION; split < IDM_SPLIT_COUNT; split++)
        r->schedule.lines += idm_data_samples(trainer->data, (idm_split)split) > 0;
    r->schedule.lines += trainer->key_counts != NULL;
    if (r->schedule.lines > 0) r->schedule.every = train->eval_every;
    if (train->patience == 0) return IDM_OK;
    if (r->schedule.every == 0) r->schedule.every = trainer->steps_per_epoch;
    if (idm_data_samples(trainer->data, IDM_VALIDATION) > 0) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "train.patience chooses the best model on validation data, but there is none; "
                    "set data.validation or data.validation_fraction");
}

/* Logs one line of an evaluation, and adds it to `figures`. This uses up `line`. */
static idm_status log_line(idm_job *r, json_t *line, json_t *figures, idm_error *error) {
    const idm_status status =
        json_object_update(figures, line) == 0
            ? idm_log_figures(&r->directory.metrics, r->trainer->steps_done, line, error)
            : idm_out_of_memory(error, "the log");
    json_decref(line);
    return idm_agree(r->comm, status, error);
}

static idm_status measure_split(idm_job *r, idm_split split, json_t *figures, idm_error *error) {
    const idm_config *config = r->trainer->config;
    idm_evaluation results[IDM_MAX_TASKS];
    IDM_TRY(idm_evaluate_split(r->trainer, split,
                               split == r->predictions.split ? idm_keep_predictions : NULL,
                               &r->predictions, results, error));
    IDM_TRY(log_line(r, idm_figures_of_split(r->trainer, split, results), figures, error));
    for (int64_t task = 0; task < config->task_count; task++)
        idm_job_tell(r, (idm_event){.kind = IDM_EVENT_EVALUATION,
                                    .text = idm_split_name(split),
                                    .evaluation = &results[task]});
    return IDM_OK;
}

static idm_status measure_and_judge(idm_job *r, json_t *figures, idm_error *error) {
    const idm_trainer *trainer = r->trainer;
    /* This line comes first, so that any run's log ends in its held-out figures. */
    if (trainer->key_counts) {
        IDM_TRY(idm_trainer_count_keys(r->trainer, error));
        IDM_TRY(log_line(r, idm_figures_of_tables(trainer), figures, error));
    }
    for (idm_split split = IDM_VALIDATION; split < IDM_SPLIT_COUNT; split++)
        if (idm_data_samples(trainer->data, split) > 0)
            IDM_TRY(measure_split(r, split, figures, error));
    const bool added =
        idm_comm_rank(r->comm) != 0 ||
        idm_standing_add(&r->standing, trainer->config, trainer->steps_done, figures);
    IDM_TRY(idm_agree(r->comm, added ? IDM_OK : idm_out_of_memory(error, "the log"), error));
    return idm_comm_broadcast(r->comm, &r->standing.verdict, sizeof(idm_verdict), 0, error);
}

/* The file follows the model that is the run's result. */
static bool keeps_predictions(const idm_job *r) {
    return r->predictions.count > 0 && (!r->trainer->config->train.patience ||
                                        r->standing.verdict.best == r->trainer->steps_done);
}

static idm_status write_predictions(idm_job *r, idm_error *error) {
    const idm_trainer *trainer = r->trainer;
    const bool may_be_dropped = trainer->config->train.patience &&
                                !idm_is_multiple(trainer, trainer->steps_done, r->schedule.every);
    IDM_TRY(idm_directory_sync(&r->directory, error));
    return idm_write_predictions(&r->predictions, trainer, may_be_dropped, error);
}

idm_status idm_job_evaluate(idm_job *r, idm_error *error) {
    json_t *figures = json_object();
    const idm_status status = measure_and_judge(r, figures, error);
    json_decref(figures);
    if (status != IDM_OK || r->trainer->config->train.patience) return status;
    return keeps_predictions(r) ? write_predictions(r, error) : IDM_OK;
}

static idm_status put_best_in_place(idm_job *r, idm_error *error) {
    return idm_directory_keep_best(&r->directory, r->trainer, r->schedule, r->standing.verdict.best,
                                   error);
}

idm_status idm_job_keep_best(idm_job *r, idm_error *error) {
    if (keeps_predictions(r)) IDM_TRY(write_predictions(r, error));
    return put_best_in_place(r, error);
}

idm_status idm_job_restore_results(idm_job *r, idm_error *error) {
    const bool leads = idm_comm_rank(r->comm) == 0;
    if (r->trainer->config->train.patience) {
        IDM_TRY(put_best_in_place(r, error));
        const int64_t best = r->standing.verdict.best;
        IDM_TRY(idm_agree(r->comm,
                          leads ? idm_restore_predictions(&r->predictions, best, error) : IDM_OK,
                          error));
    }
    /* A job may have been killed between an evaluation's lines and its predictions. */
    bool are_stale = leads && r->evaluated && keeps_predictions(r) &&
                     idm_step_of_file(r->predictions.path) != r->trainer->steps_done;
    IDM_TRY(idm_comm_broadcast(r->comm, &are_stale, sizeof are_stale, 0, error));
    if (!are_stale) return IDM_OK;
    const idm_sweep_hooks hooks = {.take = idm_keep_predictions, .context = &r->predictions};
    IDM_TRY(idm_trainer_sweep(r->trainer, r->predictions.split, hooks, error));
    return write_predictions(r, error);
}
