/* A run: the loop over the steps, and when it evaluates, saves and stops. */
#include "idembed/run.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/float_mode.h"
#include "base/sized.h"
#include "run/evaluation.h"
#include "train/consistency.h"
#include "train/state.h"
#include "train/step.h"

/* Buffers grow and caches fill during these; the steady state starts after them. */
enum { WARMUP_STEPS = 5 };

/* A run saves by the clock after so many seconds, but trains at least so many times as long as its
 * last save took. That keeps saving under 5% of its time. */
enum { DEFAULT_SAVE_SECONDS = 600, TRAINING_PER_SAVING = 20 };

/* What a rank tells the others along with a step's results. */
enum { WANTS_TO_STOP = 1, WANTS_TO_SAVE = 2, CANNOT_LOG = 4 };

static idm_status check_not_negative(const char *name, int64_t value, idm_error *error) {
    if (value >= 0) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "%s is %" PRId64 ", must not be negative", name, value);
}

static idm_status read_options(idm_job *r, const idm_config *config,
                               const idm_trainer_options *trainer_options,
                               const idm_run_options *options, idm_error *error) {
    IDM_TRY(idm_read_sized("idm_run_options", options, &r->options, sizeof r->options, error));
    IDM_TRY(idm_read_sized("idm_trainer_options", trainer_options, &r->trainer_options,
                           sizeof r->trainer_options, error));
    const idm_run_options *o = &r->options;
    if (!config) return idm_fail(error, IDM_ERR_INVALID, "the config is NULL");
    if (!o->directory || !*o->directory)
        return idm_fail(error, IDM_ERR_INVALID, "the run has no output directory");
    if (o->resume && o->overwrite)
        return idm_fail(error, IDM_ERR_INVALID, "pass --resume or --overwrite, not both");
    IDM_TRY(check_not_negative("stop_after", o->stop_after, error));
    IDM_TRY(check_not_negative("checkpoint_every", o->checkpoint_every, error));
    IDM_TRY(check_not_negative("checkpoint_seconds", o->checkpoint_seconds, error));
    if (r->trainer_options.resume_from)
        return idm_fail(error, IDM_ERR_INVALID,
                        "a run resumes from its own directory: set resume, not resume_from");
    r->trainer_options.size = sizeof r->trainer_options;
    if (!r->trainer_options.spill_directory) r->trainer_options.spill_directory = o->directory;
    return IDM_OK;
}

static json_t *describe_options(const idm_run_options *o) {
    return json_pack("{sb sb sb sI sI sI}", "--resume", o->resume != 0, "--overwrite",
                     o->overwrite != 0, "--no-trace", o->no_trace != 0, "--checkpoint-every",
                     (json_int_t)o->checkpoint_every, "--checkpoint-seconds",
                     (json_int_t)o->checkpoint_seconds, "--stop-after", (json_int_t)o->stop_after);
}

static bool wants_to_stop(const idm_job *r) {
    if (!r->options.should_stop) return false;
    idm_float_mode_leave(&r->callers_mode);
    const bool wants = r->options.should_stop(r->options.context) != 0;
    (void)idm_float_mode_enter();
    return wants;
}

/* Sets the clock for the next save, after one that took `seconds`. */
static void schedule_save(idm_job *r, double seconds) {
    const idm_run_options *o = &r->options;
    const double interval = o->checkpoint_seconds ? (double)o->checkpoint_seconds
                            : o->checkpoint_every ? (double)INFINITY
                                                  : DEFAULT_SAVE_SECONDS;
    r->next_save = idm_now() + fmax(interval, TRAINING_PER_SAVING * seconds);
    r->is_time_to_save = false;
}

/* idm_agree, whose one collective also tells every rank whether any wants to stop or to save. */
static idm_status agree_and_poll(idm_job *r, idm_status status, idm_error *error) {
    if (status == IDM_ERR_COMM) return status;
    int64_t all[] = {status == IDM_OK, !wants_to_stop(r), idm_now() < r->next_save};
    IDM_TRY(idm_comm_minimum(r->comm, all, (int)IDM_COUNT_OF(all), error));
    r->is_time_to_save |= !all[2];
    r->asked_to_stop |= !all[1];
    return all[0] ? status : idm_agree(r->comm, status, error);
}

static bool is_at_multiple(const idm_job *r, int64_t every) {
    return idm_is_multiple(r->trainer, r->trainer->steps_done, every);
}

static bool has_ended_early(const idm_job *r) {
    return r->standing.verdict.at_target >= 0 || r->standing.verdict.patience_over >= 0;
}

static bool is_finished(const idm_job *r) {
    return has_ended_early(r) || r->trainer->steps_done == r->trainer->steps_planned;
}

static bool is_interrupted(const idm_job *r) {
    return r->asked_to_stop && r->trainer->steps_done < r->last_step;
}

static bool owes_evaluation(const idm_job *r) {
    return !r->evaluated && r->schedule.lines > 0 &&
           (is_finished(r) || is_at_multiple(r, r->schedule.every));
}

static idm_status save(idm_job *r, idm_error *error) {
    const double start = idm_now();
    IDM_TRY(r->saved ? idm_directory_sync(&r->directory, error)
                     : idm_directory_save(&r->directory, r->trainer, error));
    r->saved = true;
    r->seconds.saving += idm_now() - start;
    schedule_save(r, idm_now() - start);
    return IDM_OK;
}

static idm_status summarise(idm_job *r, idm_error *error) {
    r->seconds.training = idm_now() - r->began - r->seconds.evaluation - r->seconds.saving;
    return idm_summary_write(r->trainer, &r->seconds, r->trainer_options.nondeterministic,
                             &r->standing, r->directory.summary_path, error);
}

/* run.json goes first, so that a job killed at any moment leaves a config beside its checkpoint. */
static idm_status save_on_the_way(idm_job *r, idm_error *error) {
    IDM_TRY(idm_directory_sync(&r->directory, error));
    IDM_TRY(summarise(r, error));
    IDM_TRY(save(r, error));
    idm_job_tell(r,
                 (idm_event){.kind = IDM_EVENT_CHECKPOINT, .text = r->directory.checkpoint_path});
    return agree_and_poll(r, IDM_OK, error);
}

static void end_here_if_due(idm_job *r) {
    if (has_ended_early(r)) r->last_step = idm_min(r->last_step, r->trainer->steps_done);
}

static idm_status evaluate(idm_job *r, idm_error *error) {
    const double start = idm_now();
    IDM_TRY(agree_and_poll(r, idm_job_evaluate(r, error), error));
    r->evaluated = r->has_measured = true;
    end_here_if_due(r);
    r->seconds.evaluation += idm_now() - start;
    if (r->standing.verdict.best != r->trainer->steps_done) return IDM_OK;
    IDM_TRY(save_on_the_way(r, error));
    return idm_job_keep_best(r, error);
}

static idm_status agree_on_logs(const idm_job *r, idm_error *error) {
    if (r->log_status != IDM_OK && error) *error = r->log_error;
    return idm_agree(r->comm, r->log_status, error);
}

/* Sends the results of the oldest step in flight, and this rank's wishes with them. */
static idm_status send_results(const idm_job *r, idm_error *error) {
    const uint32_t flags = (wants_to_stop(r) ? WANTS_TO_STOP : 0u) |
                           (idm_now() >= r->next_save ? WANTS_TO_SAVE : 0u) |
                           (r->log_status != IDM_OK ? CANNOT_LOG : 0u);
    return idm_trainer_send_results(r->trainer, flags, error);
}

/* Finishes and logs that step. */
static idm_status finish_step(idm_job *r, idm_error *error) {
    uint32_t flags = 0;
    float loss = 0.0f;
    IDM_TRY(idm_trainer_finish_step(r->trainer, &flags, &loss, error));
    if (flags & CANNOT_LOG) return agree_on_logs(r, error);
    r->asked_to_stop |= (flags & WANTS_TO_STOP) != 0;
    r->is_time_to_save |= (flags & WANTS_TO_SAVE) != 0;
    r->evaluated = r->saved = false;
    r->log_status = idm_directory_log_step(&r->directory, r->trainer, loss, &r->log_error);
    if (r->log_status == IDM_OK)
        idm_job_tell(r, (idm_event){.kind = IDM_EVENT_STEP, .loss = (double)loss});
    return IDM_OK;
}

/* The first multiple of `every` after the steps done; with 0 there is none. */
static int64_t next_multiple(const idm_job *r, int64_t every) {
    return every > 0 ? idm_size_mul(r->trainer->steps_done / every + 1, every) : INT64_MAX;
}

/* Trains until step `last`, a scheduled evaluation or save, or a request. An earlier step's
 * results travel while each step is queued, and none is in flight at the end. */
static idm_status take_steps(idm_job *r, int64_t last, idm_error *error) {
    idm_trainer *trainer = r->trainer;
    last = idm_min(last, next_multiple(r, r->options.checkpoint_every));
    last = idm_min(last, next_multiple(r, r->schedule.every));
    idm_status queued = IDM_OK;
    idm_error why = {""};
    do {
        const bool sends = idm_results_are_due(trainer);
        if (sends) IDM_TRY(send_results(r, error));
        queued = idm_trainer_queue_step(trainer, &why);
        if (sends && queued != IDM_ERR_COMM) IDM_TRY(finish_step(r, error));
    } while (queued == IDM_OK && trainer->steps_queued < last && !r->asked_to_stop &&
             !r->is_time_to_save);
    /* A fault of an earlier step goes before that of the one that could not be queued. */
    if (queued != IDM_ERR_COMM) {
        while (idm_steps_in_flight(trainer) > 0) {
            IDM_TRY(send_results(r, error));
            IDM_TRY(finish_step(r, error));
        }
        IDM_TRY(agree_on_logs(r, error));
    }
    return queued == IDM_OK ? IDM_OK : idm_fail(error, queued, "%s", why.message);
}

/* A request to stop goes before a scheduled evaluation, which the next job makes up for. */
static idm_status train(idm_job *r, idm_error *error) {
    idm_trainer *trainer = r->trainer;
    const int64_t first = trainer->steps_done,
                  warm = first + idm_min(WARMUP_STEPS, (r->last_step - first) / 2);
    r->began = idm_now();
    r->seconds.first_step = first;
    schedule_save(r, 0.0);
    IDM_TRY(agree_and_poll(r, IDM_OK, error));
    while (!is_finished(r) && !is_interrupted(r)) {
        if (owes_evaluation(r)) {
            IDM_TRY(evaluate(r, error));
        } else if (trainer->steps_done == r->last_step) {
            break;
        } else if (!r->saved &&
                   (r->is_time_to_save || is_at_multiple(r, r->options.checkpoint_every))) {
            IDM_TRY(save_on_the_way(r, error));
        } else {
            IDM_TRY(take_steps(r, trainer->steps_done < warm ? warm : r->last_step, error));
            if (trainer->steps_done == warm) trainer->timings = (idm_timings){0};
        }
    }
    return IDM_OK;
}

static idm_status write_results(idm_job *r, idm_error *error) {
    IDM_TRY(save(r, error));
    IDM_TRY(summarise(r, error));
    idm_job_tell(r, (idm_event){.kind = IDM_EVENT_SAVED, .text = r->directory.checkpoint_path});
    idm_job_tell_best(r);
    return IDM_OK;
}

static idm_status end(idm_job *r, idm_error *error) {
    /* A bad test sample must not cost the training; weights that are not finite are never saved. */
    const idm_status evaluated = is_finished(r) && owes_evaluation(r) ? evaluate(r, error) : IDM_OK;
    if (evaluated == IDM_ERR_COMM) return evaluated;
    if (evaluated == IDM_OK && is_finished(r) && r->has_measured) idm_job_tell_tables(r);
    const idm_status written = write_results(r, evaluated == IDM_OK ? error : NULL);
    IDM_TRY(evaluated);
    IDM_TRY(written);
    if (has_ended_early(r)) idm_job_note_early_end(r, "done: ");
    if (!is_finished(r)) idm_job_note(r, "stopped; --resume continues");
    if (!is_interrupted(r)) return IDM_OK;
    return idm_fail(error, IDM_STOPPED, "asked to stop, and saved after step %" PRId64,
                    r->trainer->steps_done);
}

static idm_status check_length(const idm_job *r, idm_error *error) {
    const idm_trainer *trainer = r->trainer;
    if (r->last_step < trainer->lineage.first_step)
        return idm_fail(error, IDM_ERR_INVALID,
                        "--stop-after is %" PRId64 ", but train.continue_from is of step %" PRId64
                        ", and the count goes on from there",
                        r->last_step, trainer->lineage.first_step);
    if (trainer->steps_done <= trainer->steps_planned) return IDM_OK;
    const idm_train_config *train = &trainer->config->train;
    idm_error asked;
    if (train->steps == trainer->steps_planned)
        idm_describe(&asked, "train.steps is %" PRId64, train->steps);
    else
        idm_describe(&asked, "train.%s is %" PRId64 ", which ends at step %" PRId64,
                     train->steps >= 0 ? "steps" : "epochs", idm_max(train->steps, train->epochs),
                     trainer->steps_planned);
    return idm_fail(error, IDM_ERR_INVALID, "cannot resume %s: %s, but it is of step %" PRId64,
                    r->directory.checkpoint_path, asked.message, trainer->steps_done);
}

static idm_status set_up(idm_job *r, const idm_config *config, idm_error *error) {
    IDM_TRY(idm_check_same_settings(r->comm, describe_options(&r->options), error));
    idm_directory *directory = &r->directory;
    IDM_TRY(idm_directory_open(directory, r->comm, &r->options, config, r->trainer_options.plan,
                               error));
    if (directory->resumes) r->trainer_options.resume_from = directory->checkpoint_path;
    idm_trainer *trainer = NULL;
    IDM_TRY(idm_trainer_create(config, r->comm, &r->trainer_options, &trainer, error));
    r->trainer = trainer;
    IDM_TRY(idm_job_plan_evaluations(r, error));
    IDM_TRY(idm_agree(
        r->comm, idm_kept_predictions_init(&r->predictions, trainer, r->options.directory, error),
        error));
    r->last_step =
        idm_min(trainer->steps_planned, r->options.stop_after ? r->options.stop_after : INT64_MAX);
    r->saved = directory->resumes;
    IDM_TRY(check_length(r, error));
    IDM_TRY(idm_agree(
        r->comm, idm_comm_rank(r->comm) == 0 ? idm_trainer_check_savable(trainer, error) : IDM_OK,
        error));
    return r->options.no_trace ? IDM_OK : idm_trainer_trace(trainer, error);
}

static idm_status carry_out(idm_job *r, const idm_config *config, idm_error *error) {
    const double start = idm_now();
    IDM_TRY(set_up(r, config, error));
    idm_inheritance found;
    IDM_TRY(
        idm_directory_survey(&r->directory, r->trainer, r->schedule, &r->standing, &found, error));
    r->evaluated = found.evaluated;
    r->standing.verdict = found.verdict;
    end_here_if_due(r);
    const int64_t done = r->trainer->steps_done;
    if (done > r->last_step || (done == r->last_step && found.wound_up && !owes_evaluation(r))) {
        if (has_ended_early(r))
            idm_job_note_early_end(r, "nothing to do: ");
        else
            idm_job_note(r, is_finished(r) ? "nothing to do: the run finished"
                                           : "nothing to do: the checkpoint was saved");
        return IDM_OK;
    }
    /* Only now, so that a run which cannot start leaves an earlier one's files alone. */
    IDM_TRY(idm_directory_begin(&r->directory, r->trainer, r->evaluated, error));
    if (r->directory.resumes) IDM_TRY(idm_job_restore_results(r, error));
    r->seconds.setup = idm_now() - start;
    idm_job_announce(r);
    const idm_activity before = idm_comm_set_activity(r->comm, IDM_TRAINING);
    const idm_status trained = train(r, error);
    idm_comm_set_activity(r->comm, before);
    IDM_TRY(trained);
    return end(r, error);
}

idm_status idm_run(const idm_config *config, idm_comm *comm,
                   const idm_trainer_options *trainer_options, const idm_run_options *options,
                   idm_error *error) {
    if (!comm) return idm_fail(error, IDM_ERR_INVALID, "the group of ranks is NULL");
    idm_job r = {.comm = comm, .standing = IDM_NO_STANDING, .callers_mode = idm_float_mode_enter()};
    idm_status status =
        idm_agree(comm, read_options(&r, config, trainer_options, options, error), error);
    if (status == IDM_OK) status = carry_out(&r, config, error);
    idm_directory_close(&r.directory);
    idm_trainer_destroy(r.trainer);
    idm_standing_release(&r.standing);
    idm_kept_predictions_release(&r.predictions);
    idm_float_mode_leave(&r.callers_mode);
    return status;
}
