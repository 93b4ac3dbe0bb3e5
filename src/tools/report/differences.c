/* Compares each group with the first, run by run, and gives a confidence interval for the mean
 * difference. Pairing by seeds takes out what the seeds do to both sides alike. */
#include <math.h>

#include "tools/report/settings.h"

#define CONFIDENCE 0.95

static bool is_grouped_by(const idm_report_request *request, const char *key) {
    for (int64_t i = 0; i < request->group_by_count; i++)
        if (idm_key_is_within(key, request->group_by[i])) return true;
    return false;
}

/* `matched` says, by key of the report, whether partners must agree in it. */
static bool are_partners(const idm_report *report, const bool *matched, const idm_report_run *a,
                         const idm_report_run *b) {
    for (int64_t k = 0; k < report->key_count; k++)
        if (matched[k] && idm_setting_differs(a, b, report->keys[k])) return false;
    return true;
}

/* Without `pairs` it only counts them. A match has the number of its first run in the group. */
static int64_t list_pairs(const idm_report *report, const idm_group *group, const bool *matched,
                          idm_run_pair *pairs) {
    const idm_group *baseline = report->groups;
    int64_t count = 0;
    for (int64_t first = 0; first < group->count; first++) {
        for (int64_t i = 0; i < group->count; i++) {
            if (!are_partners(report, matched, group->runs[first], group->runs[i])) continue;
            if (i < first) break; /* that run has had this match */
            for (int64_t j = 0; j < baseline->count; j++) {
                if (!are_partners(report, matched, group->runs[i], baseline->runs[j])) continue;
                if (pairs) pairs[count] = (idm_run_pair){group->runs[i], baseline->runs[j], first};
                count++;
            }
        }
    }
    return count;
}

/* Under --group-by, a group may pool settings too, and partners then agree in those as well. */
idm_status idm_pair_with_baseline(idm_report *report, const idm_group *group, idm_run_pair **pairs,
                                  int64_t *count, idm_error *error) {
    bool *matched = idm_arena_alloc(&report->arena, report->key_count + 1, sizeof *matched);
    IDM_TRY(idm_report_built(matched != NULL, error));
    for (int64_t k = 0; k < report->key_count; k++) {
        const char *key = report->keys[k];
        matched[k] = (idm_key_is_within(key, "seeds") && !is_grouped_by(report->request, key)) ||
                     idm_group_varies(group, key) || idm_group_varies(report->groups, key);
    }
    *count = list_pairs(report, group, matched, NULL);
    *pairs = idm_arena_alloc(&report->arena, *count + 1, sizeof **pairs);
    IDM_TRY(idm_report_built(*pairs != NULL, error));
    list_pairs(report, group, matched, *pairs);
    return IDM_OK;
}

/* The probability that |T| is below sqrt(freedom) * tan(angle) under Student's distribution, by the
 * finite series for whole degrees of freedom. */
static double probability_within(double angle, int64_t freedom) {
    const double cosine = cos(angle);
    const bool is_odd = freedom % 2;
    double term = is_odd ? cosine : 1.0, sum = 0.0;
    for (int64_t power = is_odd; power < freedom - 1; power += 2) {
        sum += term;
        term *= cosine * cosine * (double)(power + 1) / (double)(power + 2);
    }
    return is_odd ? (angle + sin(angle) * sum) / M_PI_2 : sin(angle) * sum;
}

static double critical_t(int64_t freedom) {
    double low = 0.0, high = M_PI_2;
    for (int i = 0; i < 60; i++) {
        const double middle = (low + high) / 2.0;
        *(probability_within(middle, freedom) < CONFIDENCE ? &low : &high) = middle;
    }
    return sqrt((double)freedom) * tan(low);
}

/* Repeats of one draw of the seeds are no independent evidence, so a match gives one value. */
static idm_spread spread_of_matches(const idm_report *report, const idm_run_pair *pairs,
                                    int64_t count, idm_metric metric, double *values) {
    int64_t matches = 0;
    for (int64_t first = 0, end = 0; first < count; first = end) {
        for (; end < count && pairs[end].match == pairs[first].match; end++)
            values[end] = idm_report_final(report, pairs[end].run, metric) -
                          idm_report_final(report, pairs[end].other, metric);
        values[matches++] = idm_spread_of(values + first, end - first).mean;
    }
    return idm_spread_of(values, matches);
}

static idm_status add_differences(idm_report *report, const idm_group *group, idm_difference ***end,
                                  idm_error *error) {
    idm_run_pair *pairs = NULL;
    int64_t count = 0;
    IDM_TRY(idm_pair_with_baseline(report, group, &pairs, &count, error));
    double *values = idm_arena_alloc(&report->arena, count + 1, sizeof *values);
    for (idm_metric metric = IDM_FIRST_FIGURE; metric < report->metric_count; metric++) {
        if (!group->spreads[metric].count || !report->groups->spreads[metric].count) continue;
        idm_difference *difference = idm_arena_alloc(&report->arena, 1, sizeof *difference);
        IDM_TRY(idm_report_built(values && difference, error));
        const idm_spread spread = spread_of_matches(report, pairs, count, metric, values);
        const double margin = spread.count < 2 ? (double)NAN
                                               : critical_t(spread.count - 1) * spread.deviation /
                                                     sqrt((double)spread.count);
        *difference = (idm_difference){
            group, metric, spread, spread.mean - margin, spread.mean + margin, NULL};
        **end = difference;
        *end = &difference->next;
    }
    return IDM_OK;
}

idm_status idm_report_find_differences(idm_report *report, idm_error *error) {
    idm_difference **end = &report->differences;
    for (const idm_group *group = report->groups; group; group = group->next)
        if (group != report->groups && !group->is_part)
            IDM_TRY(add_differences(report, group, &end, error));
    return IDM_OK;
}
