#include "tools/draft/profile.h"

#include <math.h>
#include <string.h>

#include "data/canonical.h"
#include "data/ids.h"
#include "kernels/common/random.h"

enum {
    LONGEST_COUNT = 9, /* in digits */
    EXACT_DIGITS = 15, /* that fp64 holds */
    AMPLE_WORDS = 1000
};

static void describe_fault(idm_error *out, const idm_profile *column, idm_span value,
                           const char *fault, const idm_cell_place *at) {
    const int shown = idm_shown_length(value.text, value.length);
    idm_describe(out, "%s:%lld: column %lld (%s): '%.*s%s' %s", at->path, (long long)at->line,
                 (long long)at->position + 1, column->name, shown, value.text,
                 shown < value.length ? "..." : "", fault);
}

/* Counts a fault, and keeps the words for the first of its kind. */
static idm_status note(idm_profile *column, idm_cell_faults *kept, idm_span value,
                       const char *fault, const idm_cell_place *at, idm_error *error) {
    if (kept->count++ > 0) return IDM_OK;
    idm_error whole;
    describe_fault(&whole, column, value, fault, at);
    const char *slash = strrchr(at->path, '/');
    const int shown = idm_shown_length(value.text, value.length);
    kept->message = idm_arena_format(&column->arena, "%s", whole.message);
    kept->remark = idm_arena_format(&column->arena, "%s:%lld: '%.*s%s' %s",
                                    slash ? slash + 1 : at->path, (long long)at->line, shown,
                                    value.text, shown < value.length ? "..." : "", fault);
    return kept->message && kept->remark ? IDM_OK : idm_out_of_memory(error, "the columns");
}

/* Passes on a failure that is not the data's. */
static idm_status note_failure(idm_profile *column, idm_cell_faults *kept, idm_span value,
                               idm_status status, const idm_error *fault, const idm_cell_place *at,
                               idm_error *error) {
    if (status == IDM_ERR_DATA) return note(column, kept, value, fault->message, at, error);
    return status == IDM_OK ? IDM_OK : idm_fail(error, status, "%s", fault->message);
}

static void add_number(idm_profile *column, double x) {
    column->fractions += x != floor(x);
    column->negatives += x < 0.0 && x != -1.0; /* -1 often stands for "unknown" */
    if (column->numbers++ == 0) {
        column->least = column->most = x;
    } else {
        column->rises += x > column->last;
        column->ties += x == column->last;
    }
    column->last = x;
    if (x < column->least) column->least = x;
    if (x > column->most) column->most = x;
    column->power_sums[0] += x;
    column->power_sums[1] += x * x;
    column->power_sums[2] += x * x * x;
}

/* A negative number may only have an unusual sign, which says nothing. */
static bool is_amount(idm_span text, float number) {
    if (number < 0.0f) return false;
    for (const char *c = text.text; c < text.text + text.length; c++)
        if (*c == ',' ? number >= 1000.0f : !idm_is_digit(*c) && !strchr("+-.eE", *c)) return true;
    return false;
}

/* A number is tallied by its value, so that 1.5 and 1.50 are one, unless it is a code like 007. */
static idm_value_facts facts_of(idm_span value, float number) {
    idm_value_facts facts = {.number = (double)number};
    int64_t digits = 0, integer = 0;
    for (; !isnan(number) && digits < value.length && idm_is_digit(value.text[digits]); digits++)
        if (digits < EXACT_DIGITS) integer = 10 * integer + (value.text[digits] - '0');
    const bool plain = digits == value.length;
    const bool code = plain && (digits > LONGEST_COUNT || (digits > 1 && *value.text == '0'));
    if (plain && digits <= EXACT_DIGITS) facts.number = (double)integer;
    memcpy(&facts.hash, &facts.number, sizeof facts.hash);
    facts.hash = isnan(number) || code ? XXH3_64bits(value.text, (size_t)value.length)
                                       : idm_draw(0, facts.hash);
    if (isnan(number)) {
        for (int64_t i = 0; i < value.length; i++) facts.spaces += value.text[i] == ' ';
    } else {
        facts.digit_code = plain ? code : idm_is_rounded_id(value);
        facts.amount = !plain && is_amount(value, number);
    }
    return facts;
}

static idm_status add_value(idm_profile *column, const idm_value_facts *facts,
                            const idm_cell_place *at, idm_error *error) {
    if (!at->training) return IDM_OK;
    if (!isnan(facts->number)) add_number(column, facts->number);
    column->spaces += facts->spaces;
    column->digit_codes += facts->digit_code;
    column->amounts += facts->amount;
    column->values++;
    const idm_tallied tallied = {
        .hash = facts->hash, .count = 1, .positives = at->label, .number = facts->number};
    return idm_tally_add(&column->tally, tallied, error);
}

/* In a column that is plainly of words, a value with a letter is not tried as an amount, which is
 * slow. */
static bool is_known_word(const idm_profile *column, idm_span value) {
    if (column->values < AMPLE_WORDS + 2 * column->numbers || column->not_a_number.count == 0)
        return false;
    for (int64_t i = 0; i < value.length; i++)
        if (idm_lower(value.text[i]) >= 'a' && idm_lower(value.text[i]) <= 'z') return true;
    return false;
}

/* Respells an id as training does; a missing one becomes empty. */
static idm_status spell_id(idm_profile *column, idm_span *id, const idm_cell_place *at,
                           idm_profile_scratch *scratch, idm_error *error) {
    if (column->exact) return IDM_OK;
    idm_error fault;
    const idm_status status = idm_canonical_id(id, &scratch->canonical, &fault);
    return note_failure(column, &column->rounded, *id, status, &fault, at, error);
}

/* Adds the values of a cell that may be a list. A cell that is a number counts as that. */
static idm_status add_values(idm_profile *column, idm_span cell, const idm_cell_place *at,
                             idm_profile_scratch *scratch, idm_cell_facts *facts,
                             idm_error *error) {
    idm_values *values = &scratch->values;
    idm_error fault;
    const idm_status split =
        idm_split_values(cell, column->separator, column->exact, values, &fault);
    IDM_TRY(note_failure(column, &column->uncut, cell, split, &fault, at, error));
    if (split == IDM_OK && idm_has_list_separator(column) && !values->listed &&
        idm_span_has(cell, '|'))
        IDM_TRY(note(column, &column->uncut, cell,
                     "is a list between bars, unlike others of its column; write them all one way",
                     at, error));
    const bool whole = split != IDM_OK || !values->listed ||
                       (!isnan(facts->number) && !idm_has_list_separator(column));
    for (int64_t i = 0; i < (whole ? 1 : values->count); i++) {
        idm_span value = whole ? cell : values->items[i];
        float number = facts->number;
        if (!whole &&
            (is_known_word(column, value) || idm_parse_number(value, &at->notation, &number)))
            number = NAN;
        IDM_TRY(spell_id(column, &value, at, scratch, error));
        if (value.length == 0) continue;
        if (++facts->count > IDM_MAX_BAG)
            return note(column, &column->uncut, cell, "has more ids than a bag may", at, error);
        facts->last = facts_of(value, number);
        IDM_TRY(add_value(column, &facts->last, at, error));
    }
    return IDM_OK;
}

static idm_status add_new_cell(idm_profile *column, idm_span cell, const idm_cell_place *at,
                               idm_profile_scratch *scratch, idm_cell_facts *facts,
                               idm_error *error) {
    /* Words between spaces are one id to training, but the column as a whole may show a list. */
    const bool plain = idm_is_plain_id(cell) && !idm_span_has(cell, ' ');
    if (!plain && !idm_is_utf8(cell)) {
        describe_fault(error, column, cell, idm_not_utf8, at);
        return IDM_ERR_DATA;
    }
    const char *fault = plain && is_known_word(column, cell)
                            ? "is not a number"
                            : idm_parse_number(cell, &at->notation, &facts->number);
    if (fault) {
        facts->number = NAN;
        facts->ambiguous = !plain && idm_span_has(cell, ',') + idm_span_has(cell, '.') == 1 &&
                           idm_possible_marks(cell) == IDM_MARK_EITHER;
        column->ambiguous += facts->ambiguous;
        IDM_TRY(note(column, &column->not_a_number, cell, fault, at, error));
    } else if (isnan(facts->number)) {
        return IDM_OK;
    }
    facts->form = plain ? IDM_FORM_PLAIN : idm_form_of(cell);
    IDM_TRY(idm_list_evidence_add(&column->list_evidence, cell, facts->form, error));
    if (!plain) return add_values(column, cell, at, scratch, facts, error);
    facts->count = 1;
    facts->last = facts_of(cell, facts->number);
    return add_value(column, &facts->last, at, error);
}

static idm_status add_cell(idm_profile *column, idm_span cell, const idm_cell_place *at,
                           idm_profile_scratch *scratch, idm_cell_facts *facts, idm_error *error) {
    const uint64_t hash = XXH3_64bits(cell.text, (size_t)cell.length);
    idm_cell_facts *recent = &scratch->recent[hash % IDM_RECENT_CELLS];
    if (recent->hash == hash && recent->turn == scratch->turn &&
        recent->mark == at->notation.mark) {
        *facts = *recent;
        column->not_a_number.count += isnan(facts->number) != 0;
        column->ambiguous += facts->ambiguous;
        IDM_TRY(idm_list_evidence_add(&column->list_evidence, cell, facts->form, error));
        return add_value(column, &facts->last, at, error);
    }
    const int64_t faults = column->uncut.count + column->rounded.count;
    *facts = (idm_cell_facts){.hash = hash, .turn = scratch->turn, .mark = at->notation.mark};
    IDM_TRY(add_new_cell(column, cell, at, scratch, facts, error));
    if (facts->count == 1 && faults == column->uncut.count + column->rounded.count)
        *recent = *facts;
    return IDM_OK;
}

idm_status idm_profile_cell(idm_profile *column, idm_span cell, const idm_cell_place *at,
                            idm_profile_scratch *scratch, idm_error *error) {
    idm_cell_facts facts = {.number = NAN};
    if (cell.length > 0) IDM_TRY(add_cell(column, cell, at, scratch, &facts, error));
    if (!at->training) return IDM_OK;
    column->filled[at->label] += facts.count > 0;
    column->bags += facts.count > 1;
    if (at->slot < 0) return IDM_OK;
    idm_drawn_cell *drawn = &column->drawn[at->label][at->slot];
    *drawn =
        (idm_drawn_cell){.number = facts.count > 1 ? NAN : facts.number, .filled = facts.count > 0};
    return idm_cell_key(cell, column->separator, &at->notation, &scratch->key, &drawn->key, error);
}

static idm_span value_at(const idm_values *values, int64_t index) {
    return index < values->count ? values->items[index] : (idm_span){"", 0};
}

static bool is_paired(const idm_profile *column, idm_span id, idm_span weight,
                      const idm_notation *notation) {
    if (id.length == 0) return idm_is_missing(weight);
    if (!column->exact && idm_is_missing(id)) return true;
    float number = 0.0f;
    return !idm_parse_number(weight, notation, &number) && !isnan(number);
}

idm_status idm_profile_weights(idm_profile *column, idm_span ids, idm_span weights,
                               const idm_cell_place *at, idm_profile_scratch *scratch,
                               idm_error *error) {
    if (column->unpaired.count > 0) return IDM_OK;
    idm_values *of_ids = &scratch->values, *of_weights = &scratch->weights;
    idm_error fault;
    idm_status status = idm_split_values(ids, column->separator, column->exact, of_ids, &fault);
    if (status == IDM_OK)
        status = idm_split_values(weights, of_ids->separator, column->exact, of_weights, &fault);
    if (status != IDM_OK)
        return note_failure(column, &column->unpaired, weights, status, &fault, at, error);
    for (int64_t i = 0; i < idm_max(of_ids->count, of_weights->count); i++) {
        const idm_span weight = value_at(of_weights, i);
        if (!is_paired(column, value_at(of_ids, i), weight, &at->notation))
            return note(column, &column->unpaired, weights, "is not one number for each id", at,
                        error);
        column->signed_weights |= at->training && weight.length > 1 && *weight.text == '-';
    }
    return IDM_OK;
}

void idm_profile_scratch_release(idm_profile_scratch *scratch) {
    idm_values_release(&scratch->values);
    idm_values_release(&scratch->weights);
    idm_buffer_release(&scratch->canonical);
    idm_key_scratch_release(&scratch->key);
}
