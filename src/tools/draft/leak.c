/* Each test is a simple rule that guesses the label from the column. A column leaks if some rule is
 * almost never wrong. The rules are tried on the drawn samples. */
#include "tools/draft/leak.h"

#include <math.h>

#include "base/alloc.h"

enum {
    EVIDENCE = 20,   /* samples of a kind, below which a pattern may be chance */
    FEW_VALUES = 16, /* that a rule may list without learning the samples by heart */
    MANY_REPEATS = 5
};

/* The most that the share of negatives and the share of positives that a rule gets wrong may add
 * up to. A normally distributed score gets there at an AUC of 0.996. */
static const double most_error = 0.06;

/* The drawn samples that have one value. */
typedef struct group {
    idm_drawn_cell cell;
    double share[2]; /* of all samples with each label */
} group;

static int compare_keys(const void *left, const void *right) {
    const group *a = left, *b = right;
    return (a->cell.key > b->cell.key) - (a->cell.key < b->cell.key);
}

/* Cells that are no number come first. */
static int compare_numbers(const void *left, const void *right) {
    const float a = ((const group *)left)->cell.number, b = ((const group *)right)->cell.number;
    if (isnan(a) != isnan(b)) return isnan(a) ? -1 : 1;
    return a < b ? -1 : a > b ? 1 : compare_keys(left, right);
}

static int64_t form_groups(const idm_column_stats *s, const idm_profile *c, group *groups) {
    int64_t cells = 0, count = 0;
    for (int label = 0; label < 2; label++)
        for (int64_t i = 0; i < idm_drawn_samples(s, label); i++)
            groups[cells++] = (group){.cell = c->drawn[label][i], .share = {!label, label}};
    qsort(groups, (size_t)cells, sizeof *groups, compare_numbers);
    for (int64_t i = 0; i < cells; i++) {
        if (count == 0 || groups[i].cell.key != groups[count - 1].cell.key) {
            groups[count++] = groups[i];
            continue;
        }
        for (int label = 0; label < 2; label++)
            groups[count - 1].share[label] += groups[i].share[label];
    }
    for (int64_t i = 0; i < count; i++)
        for (int label = 0; label < 2; label++)
            groups[i].share[label] /= (double)idm_drawn_samples(s, label);
    return count;
}

/* With a rare label, a small share of the other is still many samples, so both are bounded. */
static bool is_nearly_right(const idm_column_stats *s, double wrong_negatives,
                            double wrong_positives) {
    const double wrong =
        wrong_negatives * (double)s->labelled[0] + wrong_positives * (double)s->labelled[1];
    return wrong_negatives + wrong_positives <= most_error &&
           2.0 * wrong <= (double)idm_min(s->labelled[0], s->labelled[1]);
}

/* Whether a set that holds these shares of the negatives and positives is nearly one label's. */
static bool separates(const idm_column_stats *s, double negatives, double positives) {
    return is_nearly_right(s, negatives, 1.0 - positives) ||
           is_nearly_right(s, 1.0 - negatives, positives);
}

/* Whether a set has hardly any negatives, though many positives may be outside it. The fewer it
 * covers, the more samples it needs to rule out chance. */
static bool follows_positives(const idm_column_stats *s, double negatives, double positives) {
    const double wrong = negatives * (double)s->labelled[0];
    const double right = positives * (double)s->labelled[1];
    const double doubt = positives >= 0.5 ? 0.0 : 3.0;
    return positives >= 0.1 && right >= EVIDENCE && wrong + doubt <= 0.02 * right &&
           negatives <= 0.05 * positives;
}

static bool tells_by_being_filled(const idm_column_stats *s, const idm_profile *c) {
    const double negatives = (double)c->filled[0] / (double)s->labelled[0];
    const double positives = (double)c->filled[1] / (double)s->labelled[1];
    return separates(s, negatives, positives) || follows_positives(s, negatives, positives);
}

static bool tells_by_being_zero(const idm_column_stats *s, const group *groups, int64_t count) {
    double others[2] = {0.0, 0.0};
    for (const group *g = groups; g < groups + count; g++)
        for (int label = 0; label < 2 && g->cell.filled && g->cell.number != 0.0f; label++)
            others[label] += g->share[label];
    return follows_positives(s, others[0], others[1]);
}

/* The cells that are no number may count as below the threshold, or as above it. */
static bool tells_by_threshold(const idm_column_stats *s, const group *groups, int64_t count) {
    double below[2] = {0.0, 0.0}, others[2] = {0.0, 0.0};
    for (const group *g = groups; g < groups + count; g++) {
        double *sums = isnan(g->cell.number) ? others : below;
        sums[0] += g->share[0];
        sums[1] += g->share[1];
        if (sums == below && (separates(s, below[0], below[1]) ||
                              separates(s, below[0] + others[0], below[1] + others[1])))
            return true;
    }
    return false;
}

/* The rule names one value, or says for each of a few which label it goes with. */
static bool tells_by_value(const idm_column_stats *s, const group *groups, int64_t count) {
    double wrong[2] = {0.0, 0.0};
    for (const group *g = groups; g < groups + count; g++) {
        if (separates(s, g->share[0], g->share[1])) return true;
        const int outvoted = g->share[1] < g->share[0];
        wrong[outvoted] += g->share[outvoted];
    }
    return count <= idm_min(FEW_VALUES, s->samples / MANY_REPEATS) &&
           is_nearly_right(s, wrong[0], wrong[1]);
}

idm_status idm_find_leak(const idm_column_stats *s, const idm_profile *c, const char **how,
                         idm_error *error) {
    *how = NULL;
    if (idm_min(s->labelled[0], s->labelled[1]) < EVIDENCE) return IDM_OK;
    group *groups = idm_calloc(idm_drawn_samples(s, 0) + idm_drawn_samples(s, 1), sizeof *groups);
    if (!groups) return idm_out_of_memory(error, "a column's values");
    const int64_t count = form_groups(s, c, groups);
    if (tells_by_being_filled(s, c))
        *how = "whether it is filled tells the label";
    else if (tells_by_threshold(s, groups, count))
        *how = "a threshold on it tells the label";
    else if (tells_by_value(s, groups, count))
        *how = "its value tells the label";
    else if (tells_by_being_zero(s, groups, count))
        *how = "only positive samples have a value other than 0";
    free(groups);
    return IDM_OK;
}
