#include "run/directory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "data/inputs.h"
#include "run/old_run.h"
#include "train/fit.h"

#define BEAT_SECONDS 1.0

/* Runs `call` on rank 0, and gives all ranks its status. */
#define ON_RANK_0(self, call, error)                                                               \
    idm_agree((self)->comm, idm_comm_rank((self)->comm) == 0 ? (call) : IDM_OK, (error))

static idm_status name_files(idm_directory *self, idm_error *error) {
    const char *path = self->options->directory;
    self->checkpoint_path = idm_format("%s/checkpoint.safetensors", path);
    self->partial_path = idm_format("%s/checkpoint.safetensors.partial", path);
    self->metrics_path = idm_format("%s/metrics.jsonl", path);
    self->trace_path = idm_format("%s/trace.jsonl", path);
    self->summary_path = idm_format("%s/run.json", path);
    if (self->checkpoint_path && self->partial_path && self->metrics_path && self->trace_path &&
        self->summary_path && idm_best_files_name(&self->best, path))
        return IDM_OK;
    return idm_out_of_memory(error, "paths");
}

static idm_status make_and_lock(idm_directory *self, idm_holder *holder, idm_error *error) {
    const char *path = self->options->directory;
    int failure = idm_make_directories(path);
    if (!failure && access(path, W_OK | X_OK) != 0) failure = errno;
    if (failure)
        return idm_fail(error, IDM_ERR_INVALID, "%s: cannot be the output directory: %s", path,
                        strerror(failure));
    IDM_TRY(idm_lock_take(path, BEAT_SECONDS, &self->lock, error));
    *holder = idm_lock_holder(self->lock);
    return IDM_OK;
}

/* Better learnt now than when the training is done and cannot be saved. */
static idm_status check_shared(const idm_directory *self, const idm_holder *holder,
                               idm_error *error) {
    const char *path = self->options->directory;
    const bool writable = access(path, W_OK | X_OK) == 0;
    if (writable && idm_lock_shows(path, holder)) return IDM_OK;
    return idm_fail(
        error, IDM_ERR_INVALID,
        "%s: rank %d cannot write there (%s); all ranks must share the output directory", path,
        idm_comm_rank(self->comm),
        writable ? "it is not the directory of rank 0" : strerror(errno));
}

static idm_status spare_inputs(const idm_directory *self, const idm_config *config,
                               const char *plan, idm_error *error) {
    idm_config read = *config;
    const char *parent = read.train.continue_from ? read.train.continue_from : read.train.init_from;
    read.train.init_from = read.train.continue_from = NULL;
    /* A resumed run takes nothing from its parent. */
    char *checkpoint = parent && !self->resumes ? idm_checkpoint_in(parent) : NULL;
    const idm_inputs inputs = {.config = &read, .plan = plan, .checkpoint = checkpoint};
    const char *const written[] = {self->checkpoint_path, self->summary_path, self->metrics_path,
                                   self->trace_path, self->best.path};
    idm_status status = IDM_OK;
    for (int64_t i = 0; i < IDM_COUNT_OF(written) && status == IDM_OK; i++)
        status = idm_spare_inputs("--out", written[i], &inputs, error);
    free(checkpoint);
    return status;
}

/* A file that cannot be looked at, or a link that leads nowhere, is not a missing one. */
static bool exists(const char *path) {
    struct stat info;
    return lstat(path, &info) == 0 || errno != ENOENT;
}

static idm_status choose_start(idm_directory *self, const idm_config *config, const char *plan,
                               idm_error *error) {
    const idm_run_options *options = self->options;
    const bool has_checkpoint = exists(self->checkpoint_path), has_best = exists(self->best.path);
    if (has_best && !has_checkpoint && !options->overwrite)
        return idm_fail(error, IDM_ERR_INVALID,
                        "%s exists, with no checkpoint to resume; choose another directory, or "
                        "pass --overwrite",
                        self->best.path);
    if (has_checkpoint && !options->resume && !options->overwrite)
        return idm_fail(error, IDM_ERR_INVALID,
                        "%s exists; choose another directory, or pass --resume or --overwrite",
                        self->checkpoint_path);
    self->resumes = has_checkpoint && options->resume;
    self->overwrites = (has_checkpoint || has_best) && options->overwrite;
    if (self->resumes && idm_old_run_is_half_replaced(options->directory))
        return idm_fail(error, IDM_ERR_INVALID,
                        "cannot resume %s: it is left from a run that --overwrite began to "
                        "replace; pass --overwrite, or copy it to a directory of its own",
                        self->checkpoint_path);
    return spare_inputs(self, config, plan, error);
}

idm_status idm_directory_open(idm_directory *self, idm_comm *comm, const idm_run_options *options,
                              const idm_config *config, const char *plan, idm_error *error) {
    self->options = options;
    self->comm = comm;
    IDM_TRY(idm_agree(comm, name_files(self, error), error));
    idm_holder holder = {""};
    IDM_TRY(ON_RANK_0(self, make_and_lock(self, &holder, error), error));
    IDM_TRY(idm_comm_broadcast(comm, &holder, sizeof holder, 0, error));
    IDM_TRY(idm_agree(comm, idm_comm_rank(comm) == 0 ? IDM_OK : check_shared(self, &holder, error),
                      error));
    IDM_TRY(ON_RANK_0(self, choose_start(self, config, plan, error), error));
    return idm_comm_broadcast(comm, &self->resumes, sizeof self->resumes, 0, error);
}

void idm_directory_close(idm_directory *self) {
    idm_log_close(&self->metrics);
    idm_log_close(&self->trace);
    if (self->holds_old_run && idm_lock_check_now(self->lock, NULL) == IDM_OK)
        idm_old_run_put_back(self->options->directory);
    idm_lock_release(self->lock);
    free(self->checkpoint_path);
    free(self->partial_path);
    free(self->metrics_path);
    free(self->trace_path);
    free(self->summary_path);
    idm_best_files_release(&self->best);
    *self = (idm_directory){0};
}

static bool is_summarised(const idm_directory *self, int64_t step, idm_verdict verdict) {
    json_t *summary = json_load_file(self->summary_path, 0, NULL);
    const json_t *steps = json_object_get(summary, "steps"),
                 *best = json_object_get(json_object_get(summary, "best"), "step");
    const bool summarised =
        json_is_integer(steps) && json_integer_value(steps) == step &&
        (best ? json_integer_value(best) : -1) == verdict.best &&
        (verdict.at_target < 0 || json_is_true(json_object_get(summary, "target_reached"))) &&
        (verdict.patience_over < 0 || json_is_true(json_object_get(summary, "patience_reached")));
    json_decref(summary);
    return summarised;
}

/* A checkpoint that was copied in must not carry on the logs of another run. */
static idm_status check_owner(const idm_directory *self, const idm_trainer *trainer,
                              idm_error *error) {
    json_t *summary = json_load_file(self->summary_path, 0, NULL);
    idm_config *config = NULL;
    bool same = true;
    if (summary && self->kept_metrics.steps > 0 &&
        idm_config_load(self->summary_path, NULL, 0, &config, NULL) == IDM_OK) {
        const char *digest = json_string_value(json_object_get(summary, IDM_DATA_DIGEST_KEY));
        same = digest && !strcmp(digest, idm_digest_as_text(idm_data_digest(trainer->data)).text) &&
               idm_train_alike(config, trainer->config);
    }
    idm_config_destroy(config);
    json_decref(summary);
    if (same) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "cannot resume %s: %s and the logs beside it are of a run with another config "
                    "or other data; copy the checkpoint to a directory of its own",
                    self->checkpoint_path, self->summary_path);
}

/* `end` is the step at which that setting ends the run, or -1. */
static idm_status check_end(const idm_directory *self, const char *key, double value, int64_t end,
                            int64_t step, idm_error *error) {
    if (end < 0 || end == step) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "cannot resume %s: train.%s is %s, which ends the run at step %" PRId64
                    ", but it is of step %" PRId64,
                    self->checkpoint_path, key, idm_real_as_text(value, 15).text, end, step);
}

static idm_best_wish wish_for(const idm_trainer *trainer, idm_schedule schedule, int64_t best) {
    return (idm_best_wish){best, trainer->steps_done,
                           idm_is_multiple(trainer, trainer->steps_done, schedule.every)};
}

static idm_status check_best(const idm_directory *self, int64_t patience, idm_best_wish wish,
                             idm_error *error) {
    if (patience == 0 && exists(self->best.path))
        return idm_fail(error, IDM_ERR_INVALID,
                        "cannot resume %s: train.patience is not set, so %s would go out of date; "
                        "set a higher one to train on, or move that file away",
                        self->checkpoint_path, self->best.path);
    if (patience == 0 || idm_best_is_at_hand(&self->best, wish)) return IDM_OK;
    if (wish.best < 0)
        return idm_fail(error, IDM_ERR_INVALID,
                        "cannot resume %s: %s has no evaluation of %s; move that file away",
                        self->checkpoint_path, self->metrics_path, self->best.path);
    return idm_fail(error, IDM_ERR_INVALID,
                    "cannot resume %s: train.patience is set and step %" PRId64
                    " was the best, but %s does not hold it; restore that file, or start a run "
                    "with train.continue_from",
                    self->checkpoint_path, wish.best, self->best.path);
}

static idm_status check_schedule(const idm_directory *self, int64_t every, idm_error *error) {
    const idm_survey *kept = &self->kept_metrics;
    if (!kept->first_off_schedule || kept->eval_every == every) return IDM_OK;
    if (kept->eval_every == 0)
        return idm_fail(error, IDM_ERR_INVALID,
                        "cannot resume %s: train.eval_every is %" PRId64
                        ", but %s has no evaluation after step %" PRId64,
                        self->checkpoint_path, every, self->metrics_path, kept->first_off_schedule);
    return idm_fail(error, IDM_ERR_INVALID,
                    "cannot resume %s: train.eval_every is %" PRId64 ", but %" PRId64 " in %s",
                    self->checkpoint_path, every, kept->eval_every, self->metrics_path);
}

static idm_status survey(idm_directory *self, const idm_trainer *trainer, idm_schedule schedule,
                         idm_standing *standing, idm_inheritance *found, idm_error *error) {
    const idm_train_config *train = &trainer->config->train;
    const int64_t step = trainer->steps_done;
    const bool is_due =
        step == trainer->steps_planned || idm_is_multiple(trainer, step, schedule.every);
    const idm_survey_request request = {step, schedule.every, is_due ? schedule.lines : 0,
                                        trainer->config, standing};
    IDM_TRY(idm_log_survey(self->metrics_path, &request, &self->kept_metrics, error));
    IDM_TRY(idm_log_survey(self->trace_path, &(idm_survey_request){.step = step}, &self->kept_trace,
                           error));
    const idm_verdict verdict = found->verdict = standing->verdict;
    found->evaluated = request.lines > 0 && self->kept_metrics.evaluations == request.lines;
    found->wound_up =
        is_summarised(self, step, verdict) && idm_best_step(&self->best) == verdict.best;
    IDM_TRY(check_owner(self, trainer, error));
    IDM_TRY(check_schedule(self, schedule.every, error));
    IDM_TRY(check_end(self, "target_auc", train->target_auc, verdict.at_target, step, error));
    IDM_TRY(
        check_end(self, "patience", (double)train->patience, verdict.patience_over, step, error));
    return check_best(self, train->patience, wish_for(trainer, schedule, verdict.best), error);
}

idm_status idm_directory_survey(idm_directory *self, const idm_trainer *trainer,
                                idm_schedule schedule, idm_standing *standing,
                                idm_inheritance *found, idm_error *error) {
    *found = (idm_inheritance){.verdict = standing->verdict};
    if (!self->resumes) return IDM_OK;
    IDM_TRY(ON_RANK_0(self, survey(self, trainer, schedule, standing, found, error), error));
    return idm_comm_broadcast(self->comm, found, sizeof *found, 0, error);
}

static idm_status remove_file(const char *path, idm_error *error) {
    return idm_written(unlink(path) == 0 || errno == ENOENT ? 0 : errno, path, error);
}

static void warn_if_short(idm_directory *self, const char *path, const idm_survey *kept,
                          const idm_trainer *trainer) {
    const int64_t steps = trainer->steps_done - trainer->lineage.first_step;
    if (kept->steps >= steps) return;
    idm_error text;
    idm_describe(&text,
                 "%s has only %" PRId64 " of the first %" PRId64 " steps, and goes on with a gap",
                 path, kept->steps, steps);
    idm_add_warning(&self->warning, text.message);
}

static void take_over(idm_directory *self, const idm_trainer *trainer) {
    warn_if_short(self, self->metrics_path, &self->kept_metrics, trainer);
    if (!self->options->no_trace) warn_if_short(self, self->trace_path, &self->kept_trace, trainer);
}

static idm_status start_afresh(idm_directory *self, idm_error *error) {
    if (!self->overwrites) return remove_file(self->summary_path, error);
    const char *path = self->options->directory;
    IDM_TRY(idm_written(idm_old_run_set_aside(path), path, error));
    self->holds_old_run = true;
    return IDM_OK;
}

static idm_status open_trace(idm_directory *self, idm_error *error) {
    const bool wanted = !self->options->no_trace;
    if (!wanted && self->kept_trace.bytes == 0) return remove_file(self->trace_path, error);
    IDM_TRY(idm_log_open(&self->trace, self->trace_path, self->kept_trace.bytes, error));
    if (!wanted) idm_log_close(&self->trace);
    return IDM_OK;
}

static idm_status begin(idm_directory *self, const idm_trainer *trainer, bool keep_evaluation,
                        idm_error *error) {
    IDM_TRY(idm_lock_check_now(self->lock, error));
    /* Ranks of a killed job may still be writing to this file; ours must be a new one. */
    IDM_TRY(remove_file(self->partial_path, error));
    if (self->resumes)
        take_over(self, trainer);
    else
        IDM_TRY(start_afresh(self, error));
    const idm_survey *kept = &self->kept_metrics;
    IDM_TRY(idm_log_open(&self->metrics, self->metrics_path,
                         keep_evaluation ? kept->bytes_with_evaluations : kept->bytes, error));
    return open_trace(self, error);
}

idm_status idm_directory_begin(idm_directory *self, const idm_trainer *trainer,
                               bool keep_evaluation, idm_error *error) {
    return ON_RANK_0(self, begin(self, trainer, keep_evaluation, error), error);
}

static idm_status check_logs(idm_directory *self, idm_error *error) {
    self->checked_at = idm_now();
    IDM_TRY(idm_log_check(&self->metrics, error));
    return idm_log_check(&self->trace, error);
}

idm_status idm_directory_log_step(idm_directory *self, const idm_trainer *trainer, float loss,
                                  idm_error *error) {
    if (idm_comm_rank(self->comm) != 0) return IDM_OK;
    IDM_TRY(idm_lock_check_lately(self->lock, error));
    if (idm_now() - self->checked_at > BEAT_SECONDS) IDM_TRY(check_logs(self, error));
    IDM_TRY(idm_log_loss(&self->metrics, trainer->steps_done, loss, error));
    return idm_log_digests(&self->trace, trainer->steps_done, &trainer->digests, error);
}

static idm_status sync_logs(idm_directory *self, idm_error *error) {
    IDM_TRY(idm_log_sync(&self->metrics, error));
    IDM_TRY(idm_log_sync(&self->trace, error));
    IDM_TRY(idm_lock_check_now(self->lock, error));
    return check_logs(self, error);
}

idm_status idm_directory_sync(idm_directory *self, idm_error *error) {
    return ON_RANK_0(self, sync_logs(self, error), error);
}

idm_status idm_directory_save(idm_directory *self, idm_trainer *trainer, idm_error *error) {
    IDM_TRY(idm_directory_sync(self, error));
    IDM_TRY(idm_trainer_save(trainer, self->checkpoint_path, error));
    self->holds_old_run = false;
    IDM_TRY(ON_RANK_0(self, idm_lock_check_now(self->lock, error), error));
    if (idm_comm_rank(self->comm) == 0) idm_old_run_discard(self->options->directory);
    return IDM_OK;
}

idm_status idm_directory_keep_best(idm_directory *self, idm_trainer *trainer, idm_schedule schedule,
                                   int64_t best, idm_error *error) {
    bool must_save = false;
    IDM_TRY(ON_RANK_0(self,
                      idm_best_put_in_place(&self->best, wish_for(trainer, schedule, best),
                                            self->checkpoint_path, &must_save, error),
                      error));
    IDM_TRY(idm_comm_broadcast(self->comm, &must_save, sizeof must_save, 0, error));
    return must_save ? idm_trainer_save(trainer, self->best.path, error) : IDM_OK;
}
