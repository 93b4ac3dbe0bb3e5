#include "cli/init/profile.h"

#include <math.h>
#include <string.h>

#include "cli/init/lists.h"
#include "data/canonical.h"
#include "data/ids.h"
#include "kernels/common/random.h"

enum {
    LONGEST_COUNT = 9, /* in digits */
    EXACT_DIGITS = 15  /* that fp64 holds */
};

static void describe_fault(idm_error *out, const idm_profile *column, idm_span value,
                           const char *fault, const idm_sighting *at) {
    const int shown = idm_shown_length(value.text, value.length);
    idm_describe(out, "%s:%lld: column %lld (%s): '%.*s%s' %s", at->path, (long long)at->line,
                 (long long)at->position + 1, column->name, shown, value.text,
                 shown < value.length ? "..." : "", fault);
}

/* Counts a fault, and keeps the words for the first of its kind. */
static idm_status note(idm_profile *column, idm_cell_faults *kept, idm_span value,
                       const char *fault, const idm_sighting *at, idm_error *error) {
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
                               idm_status status, const idm_error *fault, const idm_sighting *at,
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

static bool is_amount(idm_span text, float number) {
    for (const char *c = text.text; c < text.text + text.length; c++)
        if (*c == ',' ? fabsf(number) >= 1000.0f : !idm_is_digit(*c) && !strchr("+-.eE", *c))
            return true;
    return false;
}

/* A number is tallied by its value, so that 1.5 and 1.50 are one, unless it is a code like 007. */
static idm_status add_value(idm_profile *column, idm_span value, float number,
                            const idm_sighting *at, idm_error *error) {
    idm_tallied tallied = {.count = 1, .positives = at->label, .number = (double)number};
    int64_t digits = 0, integer = 0;
    for (; digits < value.length && idm_is_digit(value.text[digits]); digits++)
        if (digits < EXACT_DIGITS) integer = 10 * integer + (value.text[digits] - '0');
    const bool plain = digits == value.length && !isnan(number);
    const bool code = plain && (digits > LONGEST_COUNT || (digits > 1 && *value.text == '0'));
    if (plain && digits <= EXACT_DIGITS) tallied.number = (double)integer;
    if (isnan(number) || code) {
        tallied.hash = XXH3_64bits(value.text, (size_t)value.length);
    } else {
        memcpy(&tallied.hash, &tallied.number, sizeof tallied.hash);
        tallied.hash = idm_draw(0, tallied.hash);
    }
    if (isnan(number)) {
        for (int64_t i = 0; i < value.length; i++) column->spaces += value.text[i] == ' ';
    } else {
        add_number(column, tallied.number);
        column->digit_codes += code || (!plain && idm_is_rounded_id(value));
        column->amounts += !plain && is_amount(value, number);
    }
    column->values++;
    return idm_tally_add(&column->tally, tallied, error);
}

/* Respells an id as training does; a missing one becomes empty. */
static idm_status spell_id(idm_profile *column, idm_span *id, const idm_sighting *at,
                           idm_profile_scratch *scratch, idm_error *error) {
    if (column->exact) return IDM_OK;
    idm_error fault;
    const idm_status status = idm_canonical_id(id, &scratch->canonical, &fault);
    return note_failure(column, &column->rounded, *id, status, &fault, at, error);
}

/* Adds the values of a cell that may be a list. A cell that is a `number` counts as that. */
static idm_status add_values(idm_profile *column, idm_span cell, float number,
                             const idm_sighting *at, idm_profile_scratch *scratch, int64_t *count,
                             idm_error *error) {
    idm_values *values = &scratch->values;
    idm_error fault;
    const idm_status split =
        idm_split_values(cell, column->separator, column->exact, values, &fault);
    IDM_TRY(note_failure(column, &column->uncut, cell, split, &fault, at, error));
    const bool whole = split != IDM_OK || (!isnan(number) && !idm_has_list_separator(column));
    for (int64_t i = 0; i < (whole ? 1 : values->count); i++) {
        idm_span value = whole ? cell : values->items[i];
        if (!whole && idm_parse_number(value, &at->notation, &number)) number = NAN;
        IDM_TRY(spell_id(column, &value, at, scratch, error));
        if (value.length == 0) continue;
        if (++*count > IDM_MAX_BAG)
            return note(column, &column->uncut, cell, "has more ids than a bag may", at, error);
        if (at->training) IDM_TRY(add_value(column, value, number, at, error));
    }
    return IDM_OK;
}

/* `*number` is NaN unless the cell is one. */
static idm_status add_cell(idm_profile *column, idm_span cell, const idm_sighting *at,
                           idm_profile_scratch *scratch, float *number, int64_t *count,
                           idm_error *error) {
    const bool plain = idm_is_plain_id(cell);
    if (!plain && !idm_is_utf8(cell)) {
        describe_fault(error, column, cell, idm_not_utf8, at);
        return IDM_ERR_DATA;
    }
    const char *fault = idm_parse_number(cell, &at->notation, number);
    if (fault) {
        *number = NAN;
        IDM_TRY(note(column, &column->not_a_number, cell, fault, at, error));
        column->ambiguous += !plain && idm_possible_marks(cell) == IDM_MARK_EITHER;
    } else if (isnan(*number)) {
        return IDM_OK;
    }
    IDM_TRY(idm_list_evidence_add(&column->list_evidence, cell, plain, error));
    if (!plain || column->separator)
        return add_values(column, cell, *number, at, scratch, count, error);
    *count = 1;
    return at->training ? add_value(column, cell, *number, at, error) : IDM_OK;
}

idm_status idm_profile_cell(idm_profile *column, idm_span cell, const idm_sighting *at,
                            idm_profile_scratch *scratch, idm_error *error) {
    float number = NAN;
    int64_t count = 0;
    if (cell.length > 0) IDM_TRY(add_cell(column, cell, at, scratch, &number, &count, error));
    if (!at->training) return IDM_OK;
    column->filled[at->label] += count > 0;
    column->bags += count > 1;
    if (at->slot < 0) return IDM_OK;
    idm_drawn_cell *drawn = &column->drawn[at->label][at->slot];
    *drawn = (idm_drawn_cell){.number = count > 1 ? NAN : number, .filled = count > 0};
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
                               const idm_sighting *at, idm_profile_scratch *scratch,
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
