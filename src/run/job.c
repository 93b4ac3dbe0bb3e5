#include "run/job.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "train/keys.h"

/* The one whose AUC is held against train.target_auc. */
static idm_split deciding_split(const idm_job *r) {
    return idm_data_samples(r->trainer->data, IDM_VALIDATION) > 0 ? IDM_VALIDATION : IDM_TEST;
}

void idm_job_tell(const idm_job *r, idm_event event) {
    if (idm_comm_rank(r->comm) != 0 || !r->options.on_event) return;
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

void idm_job_note(const idm_job *r, const char *what) {
    char text[160];
    snprintf(text, sizeof text, "%s after step %" PRId64 " of %" PRId64, what,
             r->trainer->steps_done, r->trainer->steps_planned);
    idm_job_tell(r, (idm_event){.kind = IDM_EVENT_NOTE, .text = text});
}

void idm_job_note_early_end(const idm_job *r, const char *before) {
    const idm_train_config *train = &r->trainer->config->train;
    char text[112];
    if (r->standing.verdict.at_target >= 0)
        snprintf(text, sizeof text, "%sthe %s AUC reached train.target_auc %s", before,
                 idm_split_name(deciding_split(r)), idm_real_as_text(train->target_auc, 15).text);
    else
        snprintf(text, sizeof text, "%strain.patience %" PRId64 " ran out", before,
                 train->patience);
    idm_job_note(r, text);
}

/* The validation figures chose the model, so the test figures are the ones to quote. */
void idm_job_tell_best(const idm_job *r) {
    if (!r->standing.best_figures) return;
    const bool has_test = idm_data_samples(r->trainer->data, IDM_TEST) > 0;
    const char *split = idm_split_name(has_test ? IDM_TEST : IDM_VALIDATION), *key = NULL;
    json_t *value = NULL;
    idm_error text;
    idm_describe(&text, "%s is of step %" PRId64 ", the best on validation data",
                 r->directory.best.path, r->standing.verdict.best);
    const char *separator = ": ";
    json_object_foreach(r->standing.best_figures, key, value) {
        if (!json_is_number(value) || strncmp(key, split, strlen(split)) != 0) continue;
        idm_describe(&text, "%s%s%s %s", text.message, separator, key,
                     idm_real_as_text(json_number_value(value), 4).text);
        separator = ", ";
    }
    idm_job_tell(r, (idm_event){.kind = IDM_EVENT_BEST, .text = text.message});
}

static void warn(const idm_job *r, const char *text) {
    if (text && *text) idm_job_tell(r, (idm_event){.kind = IDM_EVENT_WARNING, .text = text});
}

void idm_job_tell_tables(const idm_job *r) {
    const idm_config *config = r->trainer->config;
    for (int64_t t = 0; t < config->table_count; t++) {
        if (!config->tables[t].keyed) continue;
        idm_job_tell(r, (idm_event){.kind = IDM_EVENT_TABLE,
                                    .text = config->tables[t].name,
                                    .key_counts = &r->trainer->key_counts[t]});
        const idm_error warning = idm_warning_of_unknown_ids(r->trainer, t, "the held-out samples");
        warn(r, warning.message);
    }
}

static void announce_nondeterministic_mode(const idm_job *r) {
    char text[160];
    snprintf(text, sizeof text,
             "the nondeterministic mode is on (nondeterministic: %s), so the config and the data "
             "no longer "
             "decide the bits",
             r->trainer_options.nondeterministic);
    warn(r, text);
}

void idm_job_announce(const idm_job *r) {
    const idm_context *context = r->trainer->context;
    const idm_rank_info *self = idm_context_rank_info(context, idm_comm_rank(r->comm));
    const int ranks = idm_comm_size(r->comm), threads = self->threads;
    const bool alone = ranks == 1 && strcmp(idm_context_transport(context), "nccl") != 0;
    char text[320];
    snprintf(text, sizeof text,
             "%" PRId64 " samples, %" PRId64 " steps; %d rank%s on %s (%s), %d thread%s%s%s",
             idm_data_samples(r->trainer->data, IDM_TRAIN),
             r->trainer->steps_planned - r->trainer->lineage.first_step, ranks,
             ranks == 1 ? "" : "s", self->gpu < 0 ? "cpu" : "cuda", self->description, threads,
             threads == 1 ? "" : "s", alone ? "" : " each, over ",
             alone ? "" : idm_context_transport(context));
    if (r->trainer_options.nondeterministic) announce_nondeterministic_mode(r);
    warn(r, idm_tables_warning(r->trainer->tables));
    warn(r, r->trainer->model_warning.message);
    warn(r, r->directory.warning.message);
    warn(r, idm_data_warning(r->trainer->data));
    warn(r, r->trainer->warning.message);
    const idm_train_config *train = &r->trainer->config->train;
    if (train->target_auc > 0.0 && r->schedule.every == 0)
        warn(r, "train.target_auc cannot end the run early without train.eval_every");
    idm_job_tell(r, (idm_event){.kind = IDM_EVENT_START, .text = text});
    if (r->directory.resumes)
        idm_job_note(r, "resuming");
    else if (r->trainer->lineage.continued)
        idm_job_note(r, "continuing");
}
