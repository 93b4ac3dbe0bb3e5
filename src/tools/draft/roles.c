/* Which columns are numbers, which are ids, and which are better left out. */
#include <math.h>

#include "tools/draft/leak.h"
#include "tools/draft/meaning.h"
#include "tools/draft/stages.h"

enum {
    MANY_REPEATS = 5,  /* of the average value, for a table to learn from */
    EVIDENCE = 20,     /* samples of a kind, below which a pattern may be chance */
    AMPLE = 1000,      /* samples, from which a few repeats do not make a column useful */
    PROSE_SPACES = 3,  /* in the average value */
    LONG_TAIL_SKEW = 2 /* that of an exponential distribution */
};

static bool has_weights(const idm_profile *c) {
    return c->bags > 0 && c->weights && !c->weights->unreadable && c->unpaired.count == 0;
}

static bool is_constant(const idm_column_stats *s, const idm_profile *c) {
    if (idm_filled_cells(c) < s->samples || has_weights(c)) return false;
    for (int64_t i = 0; i < c->tally.capacity; i++)
        if (c->tally.slots[i].count > 0 && c->tally.slots[i].count != s->samples) return false;
    return true;
}

static bool recurs(const idm_profile *c) {
    return c->values >= MANY_REPEATS * idm_tally_distinct(&c->tally);
}

static bool hardly_repeats(const idm_profile *c, idm_hint hint) {
    if (c->values < EVIDENCE && hint != IDM_HINT_ROW && hint != IDM_HINT_KEY) return false;
    return c->values - idm_tally_distinct(&c->tally) <= (c->values >= AMPLE ? c->values / 20 : 0);
}

static idm_column_use left_out(const char *reason) {
    return (idm_column_use){.role = IDM_ROLE_LEFT_OUT, .reason = reason};
}

static idm_column_use despite(idm_role role, const char *reason, const char *detail) {
    return (idm_column_use){.role = role, .reason = reason, .detail = detail, .surprising = true};
}

static idm_column_use identifying(const char *reason) {
    return (idm_column_use){.role = IDM_ROLE_LEFT_OUT, .reason = reason, .identifies = true};
}

static idm_column_use use_of_quantities(const idm_profile *c) {
    if (c->not_a_number.count == 0) return (idm_column_use){.role = IDM_ROLE_NUMERIC};
    return despite(recurs(c) ? IDM_ROLE_IDS : IDM_ROLE_LEFT_OUT, "cannot be numeric",
                   c->not_a_number.remark);
}

static idm_column_use use_of_ids(const idm_profile *c, idm_hint hint) {
    if (c->spaces >= PROSE_SPACES * c->values && 2 * idm_tally_distinct(&c->tally) > c->values)
        return identifying("is free text");
    if (c->bags > 0 && 2 * c->numbers > c->values && c->fractions > 0)
        return left_out("holds lists of numbers, not of ids");
    if (c->uncut.count > c->bags && !idm_has_list_separator(c))
        return despite(IDM_ROLE_LEFT_OUT, "cannot be read as lists", c->uncut.remark);
    /* A rounded id only seems to recur or not, so it is refused later whatever its counts. */
    if (c->rounded.count > 0) return (idm_column_use){.role = IDM_ROLE_IDS};
    if (hardly_repeats(c, hint)) return identifying("is like a row id: its values do not recur");
    if (hint == IDM_HINT_TIME && c->values >= AMPLE && !recurs(c))
        return identifying("is a point in time, which will not come again");
    return (idm_column_use){.role = IDM_ROLE_IDS};
}

static idm_column_use plain_use(const idm_column_stats *s, const idm_profile *c) {
    if (c->is_label) return (idm_column_use){.role = IDM_ROLE_LABEL};
    if (c->unreadable) return despite(IDM_ROLE_LEFT_OUT, c->unreadable, NULL);
    if (s->format == IDM_FORMAT_CRITEO)
        return c->position < IDM_CRITEO_FIRST_ID ? use_of_quantities(c)
                                                 : (idm_column_use){.role = IDM_ROLE_IDS};
    if (c->values == 0) return left_out("is empty");
    return left_out(is_constant(s, c) ? "is constant" : NULL);
}

static idm_status choose_use(const idm_column_stats *s, const idm_profile *c, idm_column_use *use,
                             idm_error *error) {
    *use = plain_use(s, c);
    if (use->role != IDM_ROLE_LEFT_OUT || use->reason) return IDM_OK;
    const idm_hint hint = idm_hint_of(c->name);
    idm_meaning meaning = IDM_MEANS_IDS;
    const char *leak = NULL;
    IDM_TRY(idm_find_meaning(s, c, hint, &meaning, error));
    IDM_TRY(idm_find_leak(s, c, &leak, error));
    *use = meaning == IDM_MEANS_ROW_INDEX ? left_out("is a row index")
           : leak                         ? despite(IDM_ROLE_LEFT_OUT, "gives the label away", leak)
           : meaning == IDM_MEANS_QUANTITY ? use_of_quantities(c)
                                           : use_of_ids(c, hint);
    return IDM_OK;
}

static void place_weights(idm_draft *d, const idm_profile *c) {
    if (c->bags == 0 || !c->weights || c->weights->unreadable) return;
    idm_column_use *use = &d->uses[c->weights->position];
    if (use->role == IDM_ROLE_WEIGHTS) return;
    if (d->uses[c->position].role != IDM_ROLE_IDS)
        *use = left_out("weighs a column that is left out");
    else if (c->unpaired.count > 0)
        *use = despite(IDM_ROLE_LEFT_OUT, "cannot serve as weights", c->unpaired.remark);
    else
        *use = (idm_column_use){.role = IDM_ROLE_WEIGHTS};
}

/* A useful column is not given up or misread for a fault that the user can cure. */
static const idm_cell_faults *fatal_fault(const idm_profile *c, const idm_column_use *use) {
    if (c->ambiguous > 0 && c->ambiguous == c->not_a_number.count && !idm_has_list_separator(c) &&
        use->role != IDM_ROLE_WEIGHTS && idm_hint_of(c->name) != IDM_HINT_ID)
        return &c->not_a_number;
    if (use->role != IDM_ROLE_IDS) return NULL;
    return c->rounded.count > 0 ? &c->rounded : c->uncut.count > 0 ? &c->uncut : NULL;
}

static bool has_long_tail(const idm_profile *c) {
    const double n = (double)c->numbers, mean = c->power_sums[0] / n;
    const double variance = c->power_sums[1] / n - mean * mean;
    const double third = c->power_sums[2] / n - 3.0 * mean * variance - mean * mean * mean;
    /* Far from zero the logarithm flattens a column, whatever its shape. */
    return variance > mean * mean / 4.0 && third > LONG_TAIL_SKEW * variance * sqrt(variance);
}

/* One transform serves all columns, and log1p loses negative numbers. */
static idm_transform choose_transform(const idm_draft *d) {
    const idm_column_stats *s = d->stats;
    if (s->format == IDM_FORMAT_CRITEO) return IDM_TRANSFORM_LOG1P;
    int64_t long_tails = 0;
    for (int64_t i = 0; i < s->column_count; i++) {
        if (d->uses[i].role != IDM_ROLE_NUMERIC) continue;
        if (s->columns[i].negatives > s->columns[i].numbers / 50) return IDM_TRANSFORM_STANDARDIZE;
        long_tails += has_long_tail(&s->columns[i]);
    }
    return 2 * long_tails > d->numeric_count ? IDM_TRANSFORM_LOG1P : IDM_TRANSFORM_STANDARDIZE;
}

idm_status idm_draft_roles(idm_draft *d, idm_error *error) {
    idm_column_stats *s = d->stats;
    d->uses = idm_arena_alloc(&s->arena, s->column_count, sizeof *d->uses);
    if (!d->uses) return idm_out_of_memory(error, "the columns");
    for (int64_t i = 0; i < s->column_count; i++)
        IDM_TRY(choose_use(s, &s->columns[i], &d->uses[i], error));
    for (int64_t i = 0; i < s->column_count; i++) place_weights(d, &s->columns[i]);
    for (int64_t i = 0; i < s->column_count; i++) {
        const idm_cell_faults *fault = fatal_fault(&s->columns[i], &d->uses[i]);
        if (fault) return idm_fail(error, IDM_ERR_DATA, "%s", fault->message);
        d->numeric_count += d->uses[i].role == IDM_ROLE_NUMERIC;
    }
    d->transform = choose_transform(d);
    return IDM_OK;
}
