/* Measures prediction churn: how differently the models of two runs score the same samples. */
#include <math.h>
#include <string.h>

#include "checkpoint/reader.h"
#include "idembed/checkpoint.h"
#include "run/predictions.h"
#include "tools/report/stages.h"

/* Within a group, a run meets at most this many later ones, so that the work stays linear. */
enum { MOST_PARTNERS = 31 };

/* Returns the rest of `name` if it begins with `prefix`, or else NULL. */
static const char *after(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) ? NULL : name + strlen(prefix);
}

static idm_status read_task(idm_report *report, const idm_reader *file,
                            const idm_file_tensor *tensor, const char *label,
                            idm_task_predictions *task, idm_error *error) {
    const char *labels_name = idm_arena_format(&report->arena, IDM_LABELS_PREFIX "%s", label);
    IDM_TRY(idm_report_built(labels_name != NULL, error));
    const idm_file_tensor *labels = idm_reader_find(file, labels_name);
    if (!labels || tensor->type != idm_stored_type_of(IDM_FP32) || tensor->count < 1 ||
        tensor->count > IDM_MOST_KEPT_PREDICTIONS)
        return idm_fail(error, IDM_ERR_DATA, "%s: not the predictions of a run", file->path);
    *task = (idm_task_predictions){
        .label = after(labels_name, IDM_LABELS_PREFIX),
        .are_probabilities = after(tensor->name, IDM_PROBABILITIES_PREFIX) != NULL,
        .labels_digest = labels->checksum,
        .values = idm_arena_alloc(&report->arena, tensor->count, sizeof(float)),
        .count = tensor->count};
    IDM_TRY(idm_report_built(task->values != NULL, error));
    IDM_TRY(idm_reader_verify(file, tensor, error));
    return idm_reader_read(file, tensor, 0, tensor->count, task->values, error);
}

static idm_status read_tasks(idm_report *report, idm_report_run *run, const idm_reader *file,
                             idm_error *error) {
    if (idm_checkpoint_number(file, "step") != idm_report_final_step(run))
        return idm_fail(error, IDM_ERR_DATA, "%s: of another step than the run's result",
                        file->path);
    idm_task_predictions **end = &run->predictions;
    for (const idm_file_tensor *t = file->tensors; t < file->tensors + file->count; t++) {
        const char *label = after(t->name, IDM_PROBABILITIES_PREFIX);
        if (!label) label = after(t->name, IDM_VALUES_PREFIX);
        if (!label) continue;
        *end = idm_arena_alloc(&report->arena, 1, sizeof **end);
        IDM_TRY(idm_report_built(*end != NULL, error));
        IDM_TRY(read_task(report, file, t, label, *end, error));
        end = &(*end)->next;
    }
    return IDM_OK;
}

/* A damaged file costs this run's churn, and not the page. */
static idm_status read_predictions(idm_report *report, idm_report_run *run, idm_error *error) {
    idm_reader *file = NULL;
    idm_status status = idm_reader_open(run->files.paths[IDM_PREDICTIONS_FILE], &file, error);
    if (status == IDM_OK) status = read_tasks(report, run, file, error);
    idm_reader_close(file);
    if (status != IDM_ERR_DATA) return status;
    idm_describe(error, "run %s has no churn: %s", run->tag, error->message);
    report->request->warn(error->message);
    run->predictions = NULL;
    return IDM_OK;
}

static const idm_task_predictions *task_of(const idm_report_run *run, const char *label) {
    const idm_task_predictions *task = run->predictions;
    while (task && strcmp(task->label, label) != 0) task = task->next;
    return task;
}

/* Adds one pair to the sums in `churn`, if both runs have predicted its task on the same samples.
 */
static void add_pair(idm_churn *churn, const idm_run_pair *pair) {
    const idm_task_predictions *a = task_of(pair->run, churn->label),
                               *b = task_of(pair->other, churn->label);
    if (!a || !b || a->count != b->count || a->labels_digest != b->labels_digest ||
        a->are_probabilities != b->are_probabilities)
        return;
    double flipped = 0.0, absolute = 0.0, relative = 0.0;
    for (int64_t i = 0; i < a->count; i++) {
        const double p = (double)a->values[i], q = (double)b->values[i], apart = fabs(p - q);
        flipped += (p > 0.5) != (q > 0.5);
        absolute += apart;
        if (apart > 0.0) relative += 2.0 * apart / (p + q);
    }
    churn->pairs++;
    churn->absolute += absolute / (double)a->count;
    churn->flipped += a->are_probabilities ? flipped / (double)a->count : (double)NAN;
    churn->relative += a->are_probabilities ? relative / (double)a->count : (double)NAN;
}

static idm_status pair_within(idm_report *report, const idm_group *group, idm_run_pair **pairs,
                              int64_t *count, idm_error *error) {
    *pairs = idm_arena_alloc(&report->arena, group->count * idm_min(group->count, MOST_PARTNERS),
                             sizeof **pairs);
    IDM_TRY(idm_report_built(*pairs != NULL, error));
    for (int64_t i = 0; i < group->count; i++)
        for (int64_t j = i + 1; j < idm_min(group->count, i + 1 + MOST_PARTNERS); j++)
            (*pairs)[(*count)++] = (idm_run_pair){group->runs[i], group->runs[j], 0};
    return IDM_OK;
}

static idm_status add_churn(idm_report *report, const idm_group *group, const idm_group *against,
                            idm_churn ***end, idm_error *error) {
    idm_run_pair *pairs = NULL;
    int64_t count = 0;
    IDM_TRY((group == against ? pair_within : idm_pair_with_baseline)(report, group, &pairs, &count,
                                                                      error));
    const idm_task_predictions *task = NULL;
    for (int64_t i = 0; i < count && !task; i++) task = pairs[i].run->predictions;
    for (; task; task = task->next) {
        idm_churn *churn = idm_arena_alloc(&report->arena, 1, sizeof *churn);
        IDM_TRY(idm_report_built(churn != NULL, error));
        *churn = (idm_churn){.group = group, .against = against, .label = task->label};
        for (int64_t i = 0; i < count; i++) add_pair(churn, &pairs[i]);
        if (churn->pairs == 0) continue;
        churn->flipped /= (double)churn->pairs;
        churn->absolute /= (double)churn->pairs;
        churn->relative /= (double)churn->pairs;
        **end = churn;
        *end = &churn->next;
    }
    return IDM_OK;
}

idm_status idm_report_find_churn(idm_report *report, idm_error *error) {
    for (idm_report_run *run = report->runs; run < report->runs + report->run_count; run++)
        if (run->group && run->files.paths[IDM_PREDICTIONS_FILE])
            IDM_TRY(read_predictions(report, run, error));
    idm_churn **end = &report->churn;
    for (const idm_group *group = report->groups; group; group = group->next) {
        IDM_TRY(add_churn(report, group, group, &end, error));
        if (group != report->groups && !group->is_part)
            IDM_TRY(add_churn(report, group, report->groups, &end, error));
    }
    return IDM_OK;
}
