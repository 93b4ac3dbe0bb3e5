/* Sorts the finished runs into groups of replicates, and measures how much each group varies. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "tools/report/settings.h"

typedef struct grouping {
    idm_report *report;
    const char *const *group_by;
    int64_t group_by_count;
    idm_group **end; /* of the report's list */
    double *values;  /* room for one from each run */
} grouping;

static bool is_seed(const char *key) { return idm_key_is_within(key, "seeds"); }

static bool belong_together(const grouping *g, const idm_report_run *a, const idm_report_run *b) {
    for (int64_t k = 0; k < g->report->key_count; k++) {
        const char *key = g->report->keys[k];
        if (g->group_by_count == 0 && !is_seed(key) && idm_setting_differs(a, b, key)) return false;
        for (int64_t i = 0; i < g->group_by_count; i++)
            if (idm_key_is_within(key, g->group_by[i]) && !idm_setting_is_equal(a, b, key))
                return false;
    }
    return true;
}

/* `free_key` may be NULL. */
static bool agree_but_for(const idm_report *report, const idm_report_run *a,
                          const idm_report_run *b, const char *free_key) {
    for (int64_t k = 0; k < report->key_count; k++)
        if (report->keys[k] != free_key && idm_setting_differs(a, b, report->keys[k])) return false;
    return true;
}

/* Sums distances from the first value, so that equal values have exactly their mean and 0. */
idm_spread idm_spread_of(const double *values, int64_t count) {
    idm_spread spread = {0, NAN, NAN};
    double origin = 0.0, sum = 0.0, squares = 0.0;
    for (int64_t i = 0; i < count; i++) {
        if (isnan(values[i])) continue;
        if (spread.count++ == 0) origin = values[i];
        sum += values[i] - origin;
    }
    if (spread.count > 0) spread.mean = origin + sum / (double)spread.count;
    for (int64_t i = 0; i < count; i++) {
        const double apart = values[i] - spread.mean;
        if (!isnan(apart)) squares += apart * apart;
    }
    if (spread.count > 1) spread.deviation = sqrt(squares / (double)(spread.count - 1));
    return spread;
}

/* Copies of one result would understate what a seed does, so they count only in a group of nothing
 * but repeats, where their deviation of 0 is the finding. */
static idm_status add_group(grouping *g, const idm_group *candidates, const char *name,
                            idm_error *error) {
    idm_group *group = idm_arena_alloc(&g->report->arena, 1, sizeof *group);
    const idm_report_run **runs =
        idm_arena_alloc(&g->report->arena, candidates->count, sizeof(void *));
    IDM_TRY(idm_report_built(group && runs && name, error));
    *group = (idm_group){.name = name, .is_part = candidates->is_part, .runs = runs};
    bool only_repeats = true;
    for (int64_t k = 0; k < g->report->key_count; k++)
        only_repeats &= !idm_group_varies(candidates, g->report->keys[k]);
    for (int64_t i = 0; i < candidates->count; i++) {
        const idm_report_run *run = candidates->runs[i];
        bool is_new = true;
        for (int64_t j = 0; j < i; j++) is_new &= candidates->runs[j]->original != run->original;
        group->distinct += is_new;
        if (is_new || only_repeats) runs[group->count++] = run;
    }
    group->copies = candidates->count - group->count;
    for (idm_metric metric = IDM_LOSS; metric < g->report->metric_count; metric++) {
        for (int64_t i = 0; i < group->count; i++)
            g->values[i] = idm_report_final(g->report, runs[i], metric);
        group->spreads[metric] = idm_spread_of(g->values, group->count);
    }
    *g->end = group;
    g->end = &group->next;
    return IDM_OK;
}

/* Adds the parts of `whole` in which `seed` alone varies, or, if that is NULL, nothing does. */
static idm_status add_parts(grouping *g, const idm_group *whole, const char *seed, idm_group *part,
                            int64_t *parts, idm_error *error) {
    for (int64_t first = 0; first < whole->count; first++) {
        part->count = 0;
        for (int64_t i = 0; i < whole->count; i++) {
            if (!agree_but_for(g->report, whole->runs[first], whole->runs[i], seed)) continue;
            if (i < first) break; /* that run has had this part */
            part->runs[part->count++] = whole->runs[i];
        }
        if (part->count < 2 || part->count == whole->count ||
            (seed && !idm_group_varies(part, seed)))
            continue;
        const char *name =
            idm_arena_format(&g->report->arena, "%s.%" PRId64, whole->name, ++*parts);
        IDM_TRY(add_group(g, part, name, error));
    }
    return IDM_OK;
}

idm_status idm_report_group(idm_report *report, const char *const *group_by, int64_t count,
                            idm_error *error) {
    grouping g = {report, group_by, count, &report->groups,
                  idm_arena_alloc(&report->arena, report->run_count, sizeof(double))};
    idm_group whole = {.runs = idm_arena_alloc(&report->arena, report->run_count, sizeof(void *))};
    idm_group part = {.runs = idm_arena_alloc(&report->arena, report->run_count, sizeof(void *)),
                      .is_part = true};
    IDM_TRY(idm_report_built(g.values && whole.runs && part.runs, error));
    idm_report_run *const end = report->runs + report->run_count;
    int64_t number = 0;
    for (idm_report_run *first = report->runs; first < end; first++) {
        if (!first->finished || first->group) continue;
        whole.name = idm_arena_format(&report->arena, "G%" PRId64, ++number);
        whole.count = 0;
        for (idm_report_run *run = first; run < end; run++) {
            if (!run->finished || run->group || !belong_together(&g, first, run)) continue;
            run->group = number;
            whole.runs[whole.count++] = run;
        }
        IDM_TRY(add_group(&g, &whole, whole.name, error));
        if (count > 0) continue;
        int64_t parts = 0;
        for (int64_t k = 0; k < report->key_count; k++)
            if (is_seed(report->keys[k]))
                IDM_TRY(add_parts(&g, &whole, report->keys[k], &part, &parts, error));
        IDM_TRY(add_parts(&g, &whole, NULL, &part, &parts, error));
    }
    return IDM_OK;
}
