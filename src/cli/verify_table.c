#include "cli/verify_table.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/integers.h"
#include "comm/launch.h"
#include "idembed/run.h"
#include "tools/diff.h"
#include "tools/run_files.h"
#include "tools/scratch.h"

#define QUIET_SECONDS 10.0

enum { MAX_PLACEMENT_WIDTH = 40 };

typedef struct table {
    const idm_verify_job *job;
    const idm_verify_cells *cells;
    int placement_width, engine_width;
    uint64_t first_digests[IDM_RESULT_FILE_COUNT];
    int64_t cell, different, skipped;
    double spoke_at;
} table;

static const char *placement_of(const idm_verify_cell *cell) {
    return cell->plan ? cell->plan : cell->sharding;
}

static const char *directory_of(const table *t, int64_t cell, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/%" PRId64, t->job->directory, cell + 1);
    return path;
}

static void print_heading(table *t) {
    t->placement_width = (int)strlen("sharding");
    t->engine_width = (int)strlen("engine");
    for (const idm_verify_cell *c = t->cells->items; c < t->cells->items + t->cells->count; c++) {
        const int64_t width = idm_min((int64_t)strlen(placement_of(c)), MAX_PLACEMENT_WIDTH);
        t->placement_width = (int)idm_max(t->placement_width, width);
        t->engine_width = (int)idm_max(t->engine_width, (int64_t)strlen(c->engine->name));
    }
    printf("cell  ranks  threads  %-*s  %-*s  %-16s  %-16s  %-16s  result\n", t->placement_width,
           "sharding", t->engine_width, "engine", "checkpoint", "metrics", "trace");
}

/* `digests` is NULL for a cell that did not finish. */
static void print_row(table *t, const uint64_t *digests, const idm_error *result) {
    const idm_verify_cell *cell = &t->cells->items[t->cell];
    idm_error placement;
    idm_describe(&placement, "%s", placement_of(cell));
    if (t->cell == 0) print_heading(t);
    printf("%4" PRId64 "  %5" PRId64 "  %7" PRId64 "  %-*s  %-*s", t->cell + 1, cell->ranks,
           cell->threads, t->placement_width, placement.message, t->engine_width,
           cell->engine->name);
    for (int file = 0; file < IDM_RESULT_FILE_COUNT; file++)
        if (digests)
            printf("  %016" PRIx64, digests[file]);
        else
            printf("  %-16s", "-");
    printf("  %s\n", result->message);
    fflush(stdout);
    t->spoke_at = idm_now();
}

static void print_verdict(const table *t) {
    const int64_t ran = t->cells->count - t->skipped;
    if (t->different > 0)
        printf("\n%" PRId64 " of %" PRId64 " cells %s from the first", t->different, ran,
               t->different == 1 ? "differs" : "differ");
    else if (ran > 1)
        printf("\nAll %" PRId64 " cells wrote the same bytes", ran);
    else
        printf("\nOne cell ran, with none to compare it with");
    if (t->skipped > 0) printf("; %" PRId64 " more could not run", t->skipped);
    if (t->job->nondeterministic) printf(" (nondeterministic: %s)", t->job->nondeterministic);
    puts(".");
}

static void show_progress(const idm_event *event, void *context) {
    table *t = context;
    if (event->kind != IDM_EVENT_STEP || idm_now() - t->spoke_at < QUIET_SECONDS) return;
    fprintf(stderr, "cell %" PRId64 "/%" PRId64 ", step %" PRId64 "/%" PRId64 "%s\n", t->cell + 1,
            t->cells->count, event->step, event->steps_planned,
            t->cell == 0 ? "; --steps N shortens the runs" : "");
    t->spoke_at = idm_now();
}

static idm_status train_cell(table *t, idm_error *error) {
    const idm_verify_cell *cell = &t->cells->items[t->cell];
    const char *gpu_comm = cell->engine->gpu_comm;
    const idm_trainer_options options = {.size = sizeof options,
                                         .device = gpu_comm ? "cuda" : "cpu",
                                         .isa = gpu_comm ? NULL : cell->engine->name,
                                         .comm = gpu_comm,
                                         .sharding = cell->sharding,
                                         .plan = cell->plan,
                                         .threads = cell->threads,
                                         .nondeterministic = t->job->nondeterministic};
    char path[PATH_MAX];
    const idm_run_options run = {.size = sizeof run,
                                 .directory = directory_of(t, t->cell, path),
                                 .on_event = show_progress,
                                 .context = t};
    idm_comm *group = NULL;
    IDM_TRY(idm_launch_group((int)cell->ranks, &group, error));
    if (!group) return IDM_OK;
    const idm_status status = idm_run(t->job->config, group, &options, &run, error);
    if (status != IDM_ERR_COMM) idm_comm_destroy(group);
    return status;
}

static idm_status locate_difference(const table *t, const char *directory, idm_error *result,
                                    idm_error *error) {
    char first[PATH_MAX];
    json_t *report = NULL;
    IDM_TRY(idm_diff_runs(directory_of(t, 0, first), directory, &report, error));
    idm_describe(result, "DIFFERS: %s",
                 idm_diff_is_equal(report) ? "in the files' form" : idm_diff_summary(report));
    json_decref(report);
    return IDM_OK;
}

static idm_status report_finished(table *t, const char *directory, idm_error *error) {
    uint64_t digests[IDM_RESULT_FILE_COUNT];
    for (int file = 0; file < IDM_RESULT_FILE_COUNT; file++)
        IDM_TRY(idm_digest_run_file(directory, (idm_run_file)file, &digests[file], error));
    if (t->cell == 0) memcpy(t->first_digests, digests, sizeof digests);
    idm_error result;
    idm_describe(&result, "%s", t->cell == 0 ? "reference" : "same");
    if (memcmp(digests, t->first_digests, sizeof digests) != 0) {
        t->different++;
        IDM_TRY(locate_difference(t, directory, &result, error));
    }
    print_row(t, digests, &result);
    return IDM_OK;
}

/* A loss that is finite in the first cell and not in this one is a difference like any other. */
static idm_status report_failed(table *t, idm_status status, idm_error *error) {
    const idm_verify_cell *cell = &t->cells->items[t->cell];
    const bool skips = status == IDM_ERR_INVALID && cell->is_optional;
    if (t->cell == 0) return status;
    if (!skips && status != IDM_ERR_NUMERIC)
        return idm_fail(error, status, "cell %" PRId64 " (%" PRId64 " rank%s, %s, %s): %s",
                        t->cell + 1, cell->ranks, cell->ranks == 1 ? "" : "s", placement_of(cell),
                        cell->engine->name, error->message);
    ++*(skips ? &t->skipped : &t->different);
    idm_describe(error, "%s: %s", skips ? "skipped" : "DIFFERS", error->message);
    print_row(t, NULL, error);
    return IDM_OK;
}

/* Rank 0 is in every cell, so its status is the cell's. */
static idm_status run_cell(table *t, idm_comm *world, idm_error *error) {
    idm_status status = train_cell(t, error);
    if (status == IDM_ERR_COMM) return status;
    if (world->rank == 0) {
        char path[PATH_MAX];
        directory_of(t, t->cell, path);
        status =
            status == IDM_OK ? report_finished(t, path, error) : report_failed(t, status, error);
        if (t->cell > 0 && !t->job->keep) idm_remove_tree(path);
    }
    IDM_TRY(idm_launch_rest(error));
    return idm_agree(world, world->rank == 0 ? status : IDM_OK, error);
}

idm_status idm_verify_run_cells(const idm_verify_job *job, const idm_verify_cells *cells,
                                idm_comm *world, bool *differ, idm_error *error) {
    table t = {.job = job, .cells = cells, .spoke_at = idm_now()};
    for (; t.cell < cells->count; t.cell++) IDM_TRY(run_cell(&t, world, error));
    if (world->rank == 0) print_verdict(&t);
    *differ = t.different > 0;
    return idm_comm_broadcast(world, differ, sizeof *differ, 0, error);
}
