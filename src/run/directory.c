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
        self->summary_path)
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
                                   self->trace_path};
    idm_status status = IDM_OK;
    for (int64_t i = 0; i < IDM_COUNT_OF(written) && status == IDM_OK; i++)
        status = idm_spare_inputs("--out", written[i], &inputs, error);
    free(checkpoint);
    return status;
}

static idm_status choose_start(idm_directory *self, const idm_config *config, const char *plan,
                               idm_error *error) {
    const idm_run_options *options = self->options;
    struct stat info;
    /* A file that cannot be looked at, or a link that leads nowhere, is not a missing one. */
    const bool has_checkpoint = lstat(self->checkpoint_path, &info) == 0 || errno != ENOENT;
    if (has_checkpoint && !options->resume && !options->overwrite)
        return idm_fail(error, IDM_ERR_INVALID,
                        "%s exists; choose another directory, or pass --resume or --overwrite",
                        self->checkpoint_path);
    self->resumes = has_checkpoint && options->resume;
    self->overwrites = has_checkpoint && options->overwrite;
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
    *self = (idm_directory){0};
}

static void read_summary(const idm_directory *self, int64_t step, idm_inheritance *found) {
    json_t *summary = json_load_file(self->summary_path, 0, NULL);
    const json_t *steps = json_object_get(summary, "steps");
    found->summarised = json_is_integer(steps) && json_integer_value(steps) == step;
    found->summarised_target = json_is_true(json_object_get(summary, "target_reached"));
    json_decref(summary);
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

static idm_status check_target(const idm_directory *self, double target, int64_t step,
                               idm_error *error) {
    const int64_t reached = self->kept_metrics.target_step;
    if (reached < 0 || reached == step) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "cannot resume %s: train.target_auc is %s, which ends the run at step %" PRId64
                    ", but it is of step %" PRId64,
                    self->checkpoint_path, idm_real_as_text(target, 15).text, reached, step);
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

static idm_status survey(idm_directory *self, const idm_trainer *trainer, int splits,
                         idm_inheritance *found, idm_error *error) {
    const int64_t step = trainer->steps_done,
                  every = splits ? trainer->config->train.eval_every : 0;
    const double target = trainer->config->train.target_auc;
    IDM_TRY(idm_log_survey(self->metrics_path, step, every, target, &self->kept_metrics, error));
    IDM_TRY(idm_log_survey(self->trace_path, step, 0, 0.0, &self->kept_trace, error));
    found->evaluated = self->kept_metrics.evaluations == splits;
    found->reached_target = self->kept_metrics.target_step == step;
    read_summary(self, step, found);
    IDM_TRY(check_owner(self, trainer, error));
    IDM_TRY(check_schedule(self, every, error));
    return check_target(self, target, step, error);
}

idm_status idm_directory_survey(idm_directory *self, const idm_trainer *trainer, int splits,
                                idm_inheritance *found, idm_error *error) {
    *found = (idm_inheritance){0};
    if (!self->resumes) return IDM_OK;
    IDM_TRY(ON_RANK_0(self, survey(self, trainer, splits, found, error), error));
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
