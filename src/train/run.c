/* A run: the loop over the steps, and the files in its directory. */
#include "idembed/run.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/float_mode.h"
#include "base/sized.h"
#include "train/metrics.h"
#include "train/summary.h"

/* Buffers grow and caches fill during these; the steady state starts after them. */
enum { WARMUP_STEPS = 5 };

typedef struct run {
    idm_run_options options;
    idm_trainer_options trainer_options;
    idm_comm *comm;
    idm_trainer *trainer;
    char *checkpoint_path, *metrics_path, *summary_path;
    idm_metrics metrics;
    idm_run_seconds seconds;
    idm_float_mode callers_mode;
} run;

static void tell(const run *r, idm_event event) {
    if (r->comm->rank != 0 || !r->options.on_event) return;
    const idm_trainer *trainer = r->trainer;
    event.step = trainer->steps_done;
    event.steps_planned = trainer->steps_planned;
    event.samples_per_second = idm_samples_per_second(&trainer->timings);
    if (event.samples_per_second > 0.0)
        event.seconds_left = (double)(event.steps_planned - event.step) *
                             (double)trainer->timings.samples / (double)trainer->timings.steps /
                             event.samples_per_second;
    idm_float_mode_leave(&r->callers_mode);
    r->options.on_event(&event, r->options.context);
    (void)idm_float_mode_enter();
}

static idm_status prepare_directory(const run *r, idm_error *error) {
    const char *directory = r->options.directory;
    int failure = idm_make_directories(directory);
    if (!failure && access(directory, W_OK | X_OK) != 0) failure = errno;
    if (failure)
        return idm_fail(error, IDM_ERR_INVALID, "%s: cannot be the output directory: %s", directory,
                        strerror(failure));
    if (r->options.overwrite || access(r->checkpoint_path, F_OK) != 0) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "%s exists; choose another directory, or pass --overwrite", r->checkpoint_path);
}

static idm_status prepare(run *r, const idm_trainer_options *trainer_options,
                          const idm_run_options *options, idm_error *error) {
    IDM_TRY(idm_read_sized("idm_run_options", options, &r->options, sizeof r->options, error));
    IDM_TRY(idm_read_sized("idm_trainer_options", trainer_options, &r->trainer_options,
                           sizeof r->trainer_options, error));
    const char *directory = r->options.directory;
    if (!directory || !*directory)
        return idm_fail(error, IDM_ERR_INVALID, "the run has no output directory");
    r->trainer_options.size = sizeof r->trainer_options;
    if (!r->trainer_options.spill_directory) r->trainer_options.spill_directory = directory;
    r->checkpoint_path = idm_format("%s/checkpoint.safetensors", directory);
    r->metrics_path = idm_format("%s/metrics.jsonl", directory);
    r->summary_path = idm_format("%s/run.json", directory);
    if (!r->checkpoint_path || !r->metrics_path || !r->summary_path)
        return idm_out_of_memory(error, "paths");
    return r->comm->rank == 0 ? prepare_directory(r, error) : IDM_OK;
}

/* Better learnt now than when the training is done and cannot be saved. */
static idm_status check_shared(const run *r, idm_error *error) {
    if (access(r->options.directory, W_OK | X_OK) == 0) return IDM_OK;
    return idm_fail(
        error, IDM_ERR_INVALID,
        "%s: rank %d cannot write there (%s); all ranks must share the output directory",
        r->options.directory, r->comm->rank, strerror(errno));
}

static void announce_control_mode(const run *r) {
    char text[160];
    snprintf(text, sizeof text,
             "the control mode is on (nondeterministic: %s), so the config and the data no longer "
             "decide the bits",
             r->trainer_options.nondeterministic);
    tell(r, (idm_event){.kind = IDM_EVENT_WARNING, .text = text});
}

static void announce(const run *r) {
    const idm_device *device = &r->trainer->device;
    const int ranks = r->comm->size, threads = idm_threads_count(device->threads);
    char text[320];
    snprintf(text, sizeof text,
             "%" PRId64 " samples, %" PRId64 " steps; %d rank%s on %s (%s), %d thread%s%s%s",
             idm_data_samples(r->trainer->data, IDM_TRAIN), r->trainer->steps_planned, ranks,
             ranks == 1 ? "" : "s", device->backend->device, device->backend->description, threads,
             threads == 1 ? "" : "s", device->alone ? "" : " each, over ",
             device->alone ? "" : device->channel->name);
    if (r->trainer_options.nondeterministic) announce_control_mode(r);
    if (*device->warning.message)
        tell(r, (idm_event){.kind = IDM_EVENT_WARNING, .text = device->warning.message});
    tell(r, (idm_event){.kind = IDM_EVENT_START, .text = text});
}

static idm_status evaluate(run *r, idm_error *error) {
    const double start = idm_now();
    for (int split = IDM_VALIDATION; split < IDM_SPLIT_COUNT; split++) {
        if (idm_data_samples(r->trainer->data, (idm_split)split) == 0) continue;
        const char *name = idm_split_name((idm_split)split);
        idm_evaluation result = {.size = sizeof result};
        IDM_TRY(idm_trainer_evaluate(r->trainer, name, &result, error));
        IDM_TRY(idm_agree(
            r->comm,
            idm_metrics_evaluation(&r->metrics, r->trainer->steps_done, name, &result, error),
            error));
        tell(r, (idm_event){.kind = IDM_EVENT_EVALUATION, .text = name, .evaluation = &result});
    }
    r->seconds.evaluation += idm_now() - start;
    return IDM_OK;
}

static idm_status train(run *r, idm_error *error) {
    idm_trainer *trainer = r->trainer;
    const int64_t planned = trainer->steps_planned, every = trainer->config->train.eval_every;
    const double start = idm_now();
    for (int64_t step = 1; step <= planned; step++) {
        float loss = 0.0f;
        IDM_TRY(idm_trainer_step(trainer, &loss, error));
        IDM_TRY(idm_agree(r->comm, idm_metrics_step(&r->metrics, step, loss, error), error));
        tell(r, (idm_event){.kind = IDM_EVENT_STEP, .loss = (double)loss});
        if (step == idm_min(WARMUP_STEPS, planned / 2)) trainer->timings = (idm_timings){0};
        if (every > 0 && step % every == 0 && step < planned) IDM_TRY(evaluate(r, error));
    }
    r->seconds.training = idm_now() - start - r->seconds.evaluation;
    return IDM_OK;
}

static idm_status save(run *r, idm_error *error) {
    const double start = idm_now();
    IDM_TRY(idm_agree(r->comm, idm_metrics_sync(&r->metrics, error), error));
    IDM_TRY(idm_trainer_save(r->trainer, r->checkpoint_path, error));
    r->seconds.saving = idm_now() - start;
    IDM_TRY(idm_summary_write(r->trainer, &r->seconds, r->trainer_options.nondeterministic,
                              r->summary_path, error));
    tell(r, (idm_event){.kind = IDM_EVENT_SAVED, .text = r->checkpoint_path});
    return IDM_OK;
}

static idm_status carry_out(run *r, const idm_config *config, idm_error *error) {
    const double start = idm_now();
    IDM_TRY(idm_agree(r->comm, check_shared(r, error), error));
    idm_trainer *trainer = NULL;
    IDM_TRY(idm_trainer_create(config, r->comm, &r->trainer_options, &trainer, error));
    r->trainer = trainer;
    /* Only now, so that a run which cannot start leaves an earlier one's files alone. */
    IDM_TRY(idm_agree(r->comm,
                      r->comm->rank == 0 ? idm_metrics_open(&r->metrics, r->metrics_path, error)
                                         : IDM_OK,
                      error));
    r->seconds.setup = idm_now() - start;
    announce(r);
    IDM_TRY(train(r, error));
    /* A bad test sample must not cost the training; weights that are not finite are never saved. */
    const idm_status evaluated = evaluate(r, error);
    if (evaluated == IDM_ERR_COMM) return evaluated;
    const idm_status saved = save(r, evaluated == IDM_OK ? error : NULL);
    return evaluated == IDM_OK ? saved : evaluated;
}

idm_status idm_run(const idm_config *config, idm_comm *comm,
                   const idm_trainer_options *trainer_options, const idm_run_options *options,
                   idm_error *error) {
    if (!comm) return idm_fail(error, IDM_ERR_INVALID, "the group of ranks is NULL");
    run r = {.comm = comm, .callers_mode = idm_float_mode_enter()};
    idm_status status = idm_agree(comm, prepare(&r, trainer_options, options, error), error);
    if (status == IDM_OK) status = carry_out(&r, config, error);
    idm_metrics_close(&r.metrics);
    idm_trainer_destroy(r.trainer);
    free(r.checkpoint_path);
    free(r.metrics_path);
    free(r.summary_path);
    idm_float_mode_leave(&r.callers_mode);
    return status;
}
