/* Runs the stages of a draft in order, and writes the config. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/inputs.h"
#include "tools/draft.h"
#include "tools/draft/flags.h"
#include "tools/draft/paths.h"
#include "tools/draft/stages.h"

static idm_status add_files(idm_split_config *split, const char *const *paths, size_t count,
                            idm_arena **arena, idm_error *error) {
    static char place[] = "init";
    if (count == 0) return IDM_OK;
    split->files = idm_arena_alloc(arena, (int64_t)count, sizeof *split->files);
    if (!split->files) return idm_out_of_memory(error, "the files");
    for (size_t i = 0; i < count; i++) {
        char *path = (char *)paths[i];
        if (!*path) return idm_fail(error, IDM_ERR_INVALID, "a file's name is empty");
        split->files[split->file_count++] = (idm_file_config){
            .path = path, .pattern = strpbrk(path, "*?[") ? path : NULL, .to = -1, .place = place};
    }
    return IDM_OK;
}

static idm_status open_files(const idm_draft_request *request, idm_config *given, idm_arena **arena,
                             idm_output *out, idm_error *error) {
    idm_data_config *data = &given->data;
    IDM_TRY(add_files(&data->splits[IDM_TRAIN], request->train_files, request->train_count, arena,
                      error));
    IDM_TRY(
        add_files(&data->splits[IDM_TEST], request->test_files, request->test_count, arena, error));
    IDM_TRY(idm_apply_reading_flags(request, given, arena, error));
    IDM_TRY(
        idm_output_open_sparing(out, "--out", request->out, &(idm_inputs){.data = data}, error));
    out->reader_may_leave = true;
    if (!out->target || request->overwrite || access(out->target, F_OK) != 0) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "%s exists; replace it with --overwrite", request->out);
}

static idm_status deliver(idm_output *out, const char *text, idm_error *error) {
    idm_config *config = NULL;
    IDM_TRY(idm_config_parse(text, "the config", NULL, 0, &config, error));
    idm_config_destroy(config);
    fputs(text, out->file);
    return idm_output_finish(out, error);
}

static idm_status run_stages(idm_draft *draft, idm_config *given, const char *path, idm_output *out,
                             idm_error *error) {
    IDM_TRY(idm_gather_column_stats(given, draft->stats, error));
    IDM_TRY(idm_draft_roles(draft, error));
    IDM_TRY(idm_draft_tables(draft, error));
    IDM_TRY(idm_draft_split(draft, error));
    idm_draft_recipe(draft);
    IDM_TRY(idm_anchor_paths(&given->data, out->target ? path : NULL, &draft->stats->arena, error));
    char *text = idm_draft_text(draft);
    const idm_status status =
        text ? deliver(out, text, error) : idm_out_of_memory(error, "the config");
    free(text);
    return status;
}

static idm_draft_summary summarize(const idm_draft *draft, void (*warn)(const char *)) {
    idm_draft_summary summary = {.samples = draft->stats->samples, .numeric = draft->numeric_count};
    for (int64_t i = 0; i < draft->stats->column_count; i++) {
        const idm_profile *column = &draft->stats->columns[i];
        const idm_column_use *use = &draft->uses[i];
        summary.categorical += use->role == IDM_ROLE_IDS;
        summary.left_out += use->role == IDM_ROLE_LEFT_OUT;
        if (!use->surprising) continue;
        idm_error line;
        idm_describe(&line, "column %lld (%.60s) is %s: %s%s%s", (long long)column->position + 1,
                     column->name, use->role == IDM_ROLE_IDS ? "taken as categorical" : "left out",
                     use->reason, use->detail ? ": " : "", use->detail ? use->detail : "");
        warn(line.message);
    }
    for (int64_t t = 0; t < draft->stats->task_count; t++) {
        if (draft->stats->tasks[t].loss != IDM_LOSS_MSE) continue;
        idm_error line;
        idm_describe(&line,
                     "the label '%.60s' is predicted as a number; to predict whether it passes a "
                     "threshold, follow it with --positive, such as --positive '>=4'",
                     draft->stats->tasks[t].label);
        warn(line.message);
    }
    return summary;
}

idm_status idm_write_draft(const idm_draft_request *request, idm_draft_summary *summary,
                           idm_error *error) {
    idm_config given = {0};
    idm_arena *arena = NULL;
    idm_output out = {0};
    idm_column_stats stats = {0};
    idm_draft draft = {.stats = &stats, .data = &given.data};
    idm_status status = open_files(request, &given, &arena, &out, error);
    if (status == IDM_OK) status = run_stages(&draft, &given, request->out, &out, error);
    if (status == IDM_OK) *summary = summarize(&draft, request->warn);
    idm_column_stats_release(&stats);
    idm_output_close(&out);
    idm_arena_destroy(arena);
    return status;
}
