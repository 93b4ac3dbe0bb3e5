/* From a piece of text to packed samples. */
#include <stdio.h>

#include "data/bare.h"
#include "data/canonical.h"
#include "data/division.h"
#include "data/labels.h"
#include "data/packed.h"
#include "data/records.h"
#include "data/sides.h"

typedef struct feature_rule {
    idm_id_rule ids;
    int64_t row_bytes;
    bool weighted, exact;
    const char *separator;
    int64_t simple_end; /* the next feature, from this one on, with weights or a separator */
} feature_rule;

typedef struct parser {
    const idm_config *config;
    const idm_piece *piece;
    feature_rule *rules;
    const char **key_separators; /* of the features that read the columns of data.split_by */
    idm_division division;
    idm_buffer *out;
    idm_parsed *result;

    idm_records records;
    int64_t ids; /* of the sample at hand */
    idm_values values, weights;
    idm_buffer spelling;
    idm_key_scratch key_scratch;
    idm_error fault;
} parser;

#define refuse_line(p, ...) idm_refuse_record(&(p)->records, &(p)->result->error, __VA_ARGS__)

/* `input` may also be one of the piece's keys or kept columns. */
static idm_status refuse_value(const parser *p, int64_t input, idm_span value, const char *fault) {
    const int64_t key = input - p->piece->inputs;
    const char *name = key < 0                ? idm_input_name(p->config, input)
                       : key < p->piece->keys ? p->config->data.split_by.items[key]
                                              : "--keep";
    const int shown = idm_shown_length(value.text, value.length);
    return refuse_line(
        p, "column %lld (%s): '%.*s%s' %s", (long long)p->piece->positions[input] + 1, name, shown,
        value.text, shown < value.length ? "..." : "", idm_is_utf8(value) ? fault : idm_not_utf8);
}

/* Passes on the status of a call that describes its failure in p->fault. */
static idm_status check_value(const parser *p, int64_t input, idm_span value, idm_status status) {
    if (status == IDM_OK) return IDM_OK;
    if (status == IDM_ERR_DATA) return refuse_value(p, input, value, p->fault.message);
    return idm_fail(&p->result->error, status, "%s", p->fault.message);
}

IDM_INLINE idm_span cell_of(const parser *p, int64_t input) {
    return idm_input_cell(&p->records, input);
}

/* Leaves the id empty if it is missing. */
static idm_status spell_id(parser *p, const feature_rule *rule, int64_t input, idm_span *id) {
    const idm_span written = *id;
    if (!rule->exact)
        return check_value(p, input, written, idm_canonical_id(id, &p->spelling, &p->fault));
    if (rule->ids.mapping != IDM_IDS_HASH && idm_is_missing(written)) id->length = 0;
    /* The same word in two encodings would land on two rows. */
    return idm_is_utf8(written) ? IDM_OK : refuse_value(p, input, written, idm_not_utf8);
}

static idm_status pack_id(const parser *p, int64_t feature, idm_span value, char **at) {
    const feature_rule *rule = &p->rules[feature];
    const int64_t input = idm_ids_input(p->config, feature);
    uint64_t row = 0;
    const char *fault = idm_parse_id(value, &rule->ids, &row);
    if (fault) return refuse_value(p, input, value, fault);
    if (row >= rule->ids.rows) {
        const idm_table_config *table = &p->config->tables[p->config->features[feature].table];
        char range[IDM_MESSAGE_SIZE];
        snprintf(range, sizeof range, "is out of range: table '%s' (%s) has rows 0 to %lld",
                 table->name, table->place, (long long)table->rows - 1);
        return refuse_value(p, input, value, range);
    }
    *at = idm_store_u32(*at, (uint32_t)row);
    if (rule->row_bytes > IDM_SIZE_OF(uint32_t)) *at = idm_store_u32(*at, (uint32_t)(row >> 32));
    return IDM_OK;
}

static idm_status pack_weight(parser *p, int64_t input, idm_span value, char **at) {
    float weight = 0.0f;
    const char *fault = idm_parse_number(value, idm_input_notation(&p->records, input), &weight);
    if (!fault && isnan(weight)) fault = "is not a finite weight";
    if (fault) return refuse_value(p, input, value, fault);
    *at = idm_store_u32(*at, idm_float_bits(weight));
    return IDM_OK;
}

static idm_status refuse_unpaired(const parser *p, int64_t input) {
    const idm_span ids = cell_of(p, input);
    char fault[IDM_MESSAGE_SIZE];
    snprintf(fault, sizeof fault, "does not have one weight for each id of %s, '%.*s'",
             idm_input_name(p->config, input), idm_shown_length(ids.text, ids.length), ids.text);
    return refuse_value(p, input + 1, cell_of(p, input + 1), fault);
}

static idm_status split_cell(parser *p, int64_t input, const char *separator, bool exact,
                             idm_values *values) {
    const idm_span cell = cell_of(p, input);
    values->form_known = idm_piece_shows_lists(p->piece, input);
    return check_value(p, input, cell, idm_split_values(cell, separator, exact, values, &p->fault));
}

static idm_span value_at(const idm_values *values, int64_t index) {
    return index < values->count ? values->items[index] : (idm_span){"", 0};
}

static idm_status pack_values(parser *p, int64_t feature, char **at, int64_t *count) {
    const feature_rule *rule = &p->rules[feature];
    const int64_t input = idm_ids_input(p->config, feature);
    p->weights.count = 0;
    if (rule->weighted)
        IDM_TRY(split_cell(p, input + 1, p->values.separator, rule->exact, &p->weights));
    for (int64_t i = 0; i < idm_max(p->values.count, p->weights.count); i++) {
        idm_span id = value_at(&p->values, i);
        const idm_span weight = value_at(&p->weights, i);
        const bool written = id.length > 0;
        IDM_TRY(spell_id(p, rule, input, &id));
        if (id.length == 0) {
            /* A word such as NA holds an id's place, so its weight goes with it. */
            if ((written && !rule->exact) || idm_is_missing(weight)) continue;
            return refuse_unpaired(p, input);
        }
        if (++*count > IDM_MAX_BAG)
            return refuse_value(p, input, cell_of(p, input), "has more than 1048576 ids");
        IDM_TRY(pack_id(p, feature, id, at));
        if (!rule->weighted) continue;
        if (weight.length == 0) return refuse_unpaired(p, input);
        IDM_TRY(pack_weight(p, input + 1, weight, at));
    }
    return IDM_OK;
}

static idm_status pack_bag(parser *p, int64_t feature) {
    const feature_rule *rule = &p->rules[feature];
    IDM_TRY(
        split_cell(p, idm_ids_input(p->config, feature), rule->separator, rule->exact, &p->values));
    /* This leaves room for one id of each later feature. */
    const int64_t entries = p->values.count + p->config->feature_count - feature;
    IDM_TRY(idm_buffer_reserve(p->out, IDM_LONGEST_COUNT + entries * IDM_LONGEST_ENTRY,
                               &p->result->error));
    char *start = p->out->bytes + p->out->size, *at = start + 1;
    int64_t count = 0;
    IDM_TRY(pack_values(p, feature, &at, &count));
    *start = (char)idm_min(count, IDM_LONG_BAG);
    if (count >= IDM_LONG_BAG) {
        memmove(start + IDM_LONGEST_COUNT, start + 1, (size_t)(at - start - 1));
        idm_store_u32(start + 1, (uint32_t)count);
        at += IDM_LONGEST_COUNT - 1;
    }
    p->out->size += at - start;
    p->ids += count;
    return IDM_OK;
}

/* Gaps are too common to branch on. Returns where the next bag goes. */
IDM_INLINE char *put_single_id(char *at, const feature_rule *rule, int64_t count, uint64_t row) {
    *at = (char)count;
    memcpy(at + 1, &row, sizeof row);
    return at + 1 + count * rule->row_bytes;
}

/* The next two functions pack cells that are one id in its canonical spelling, from feature `first`
 * on, with room for one id of each. They return the first feature that they leave. This one is for
 * a bare record; inlined, or with a call in its loop, it would run out of registers. */
__attribute__((noinline)) static int64_t pack_bare_ids(parser *p, int64_t first) {
    const int64_t *position = p->piece->positions + idm_ids_input(p->config, first);
    const idm_span *const cells = p->records.cells.items;
    const feature_rule *rule = p->rules + first, *const end = p->rules + rule->simple_end;
    char *at = p->out->bytes + p->out->size;
    int64_t ids = 0;
    for (; rule < end; rule++, position += 2) {
        const idm_span cell = cells[*position];
        const int64_t count = cell.length >> 3; /* its length is 0 or 8 */
        uint64_t row = 0;
        if (!idm_parse_bare_id(cell, &rule->ids, &row)) break;
        at = put_single_id(at, rule, count, row);
        ids += count;
    }
    p->out->size = at - p->out->bytes;
    p->ids += ids;
    return rule - p->rules;
}

static int64_t pack_single_ids(parser *p, int64_t first) {
    int64_t f = p->records.cells.bare ? pack_bare_ids(p, first) : first;
    for (; f < p->rules[first].simple_end; f++) {
        const feature_rule *rule = &p->rules[f];
        idm_span cell = cell_of(p, idm_ids_input(p->config, f));
        uint64_t row = 0;
        if (cell.length > 0) {
            cell = idm_without_zero_decimals(cell);
            if (!idm_is_plain_id(cell) || idm_parse_id(cell, &rule->ids, &row) ||
                row >= rule->ids.rows)
                break;
        }
        char *start = p->out->bytes + p->out->size;
        p->out->size += put_single_id(start, rule, cell.length > 0, row) - start;
        p->ids += cell.length > 0;
    }
    return f;
}

static idm_status read_label(parser *p, int64_t input, int *label) {
    const idm_span cell = cell_of(p, input);
    if (cell.length == 1 && (*cell.text | 1) == '1' && p->config->data.positive.values.count == 0) {
        *label = *cell.text - '0';
        return IDM_OK;
    }
    const char *fault = idm_read_label(cell, &p->config->data.positive,
                                       idm_input_notation(&p->records, input), label);
    return fault ? refuse_value(p, input, cell, fault) : IDM_OK;
}

static idm_status pack_sample(parser *p) {
    const int64_t start = p->out->size, numbers = p->config->data.numeric_count;
    const int64_t features = p->config->feature_count;
    int label = 0;
    if (p->config->data.label) IDM_TRY(read_label(p, IDM_LABEL_INPUT, &label));
    if (!p->result->zero_line && label == 0) p->result->zero_line = p->records.line;
    if (!p->result->minus_line && label < 0) p->result->minus_line = p->records.line;

    const int64_t fixed = IDM_PACKED_NUMBERS_AT + numbers * IDM_SIZE_OF(float);
    IDM_TRY(idm_buffer_reserve(p->out, fixed + features * IDM_LONGEST_ENTRY, &p->result->error));
    char *at = p->out->bytes + start + IDM_PACKED_NUMBERS_AT;
    const idm_span *const cells = p->records.cells.items;
    const int64_t *const positions = p->piece->positions;
    for (int64_t input = IDM_FIRST_NUMERIC_INPUT; input <= numbers; input++) {
        uint32_t bits = 0;
        if (!idm_parse_short_integer(cells[positions[input]], &bits)) {
            float number = 0.0f;
            const char *fault = idm_parse_number(cell_of(p, input),
                                                 idm_input_notation(&p->records, input), &number);
            if (fault) return refuse_value(p, input, cell_of(p, input), fault);
            bits = idm_float_bits(number);
        }
        at = idm_store_u32(at, bits);
    }
    p->out->size += fixed;

    p->ids = 0;
    for (int64_t f = 0; f < features; f++) {
        f = pack_single_ids(p, f);
        if (f < features) IDM_TRY(pack_bag(p, f));
        if (p->ids > IDM_MAX_SAMPLE_IDS)
            return refuse_line(p, "the sample has more than %d ids", IDM_MAX_SAMPLE_IDS);
    }
    at = idm_store_u32(p->out->bytes + start, (uint32_t)(p->out->size - start));
    idm_store_u32(at, (uint32_t)(p->ids * 2 + (label > 0)));
    return IDM_OK;
}

static idm_status add_kept_cells(parser *p) {
    const int64_t first = p->piece->inputs + p->piece->keys;
    for (int64_t input = first; input < first + p->piece->kept; input++) {
        const idm_span cell = p->records.cells.items[p->piece->positions[input]];
        if (!idm_is_utf8(cell)) return refuse_value(p, input, cell, idm_not_utf8);
        IDM_TRY(idm_buffer_append(p->out, cell.text, cell.length, &p->result->error));
        IDM_TRY(idm_buffer_append(p->out, "", 1, &p->result->error));
    }
    return IDM_OK;
}

static idm_status find_key(parser *p, int64_t index, uint64_t *key) {
    const int64_t input = p->piece->inputs + index;
    if (index == p->piece->label_key) {
        int label = 0;
        IDM_TRY(read_label(p, input, &label));
        *key = idm_label_key(label > 0);
        return IDM_OK;
    }
    const idm_span cell = cell_of(p, input);
    return check_value(p, input, cell,
                       idm_cell_key(cell, p->key_separators[index],
                                    idm_input_notation(&p->records, input), &p->key_scratch, key,
                                    &p->fault));
}

__attribute__((noinline)) static idm_status add_side(parser *p) {
    const idm_piece *piece = p->piece;
    const int64_t *positions = piece->positions + piece->inputs;
    const idm_cells cells = p->records.cells;
    uint64_t bits = p->division.key;
    for (int64_t k = 0; k < piece->keys; k++) {
        uint64_t key = 0;
        if (!cells.bare || k == piece->label_key || p->key_separators[k] ||
            !idm_bare_cell_key(cells.items[positions[k]], &key)) {
            uint64_t found = 0; /* so that `key` can stay in a register */
            IDM_TRY(find_key(p, k, &found));
            key = found;
        }
        bits = idm_draw(bits, key);
    }
    const char held = (char)idm_key_is_held(&p->division, bits);
    return idm_buffer_append(p->out, &held, 1, &p->result->error);
}

static idm_status pack_records(parser *p) {
    for (bool found = false;;) {
        IDM_TRY(idm_records_next(&p->records, &found, &p->result->error));
        if (!found) return idm_buffer_reserve(p->out, sizeof(int64_t), &p->result->error);
        IDM_TRY(pack_sample(p));
        if (p->piece->kept > 0) IDM_TRY(add_kept_cells(p));
        if (p->piece->keys > 0) IDM_TRY(add_side(p));
    }
}

static idm_status choose_rules(parser *p) {
    const idm_config *config = p->config;
    p->rules = idm_calloc(config->feature_count, sizeof *p->rules);
    p->key_separators = idm_calloc(p->piece->keys, sizeof *p->key_separators);
    if (!p->rules || !p->key_separators) return idm_out_of_memory(&p->result->error, "parsing");
    const int64_t *positions = p->piece->positions;
    for (int64_t f = config->feature_count - 1, simple_end = f + 1; f >= 0; f--) {
        const idm_feature_config *feature = &config->features[f];
        const int64_t rows = config->tables[feature->table].rows, input = idm_ids_input(config, f);
        const bool hexadecimal = config->data.format == IDM_FORMAT_CRITEO &&
                                 idm_criteo_column(feature->column) >= IDM_CRITEO_FIRST_ID;
        if (feature->weights || feature->separator) simple_end = f;
        p->rules[f] = (feature_rule){.ids = {.mapping = feature->ids,
                                             .hexadecimal = hexadecimal,
                                             .rows = (uint64_t)rows,
                                             .reciprocal = UINT64_MAX / (uint64_t)rows},
                                     .row_bytes = idm_rows_are_wide(rows) ? sizeof(uint64_t)
                                                                          : sizeof(uint32_t),
                                     .weighted = feature->weights != NULL,
                                     .exact = feature->spelling == IDM_SPELLING_EXACT,
                                     .separator = feature->separator,
                                     .simple_end = simple_end};
        for (int64_t k = 0; feature->separator && k < p->piece->keys; k++) {
            const int64_t position = positions[p->piece->inputs + k];
            if (position == positions[input] || position == positions[input + 1])
                p->key_separators[k] = feature->separator;
        }
    }
    return IDM_OK;
}

static void release(parser *p) {
    idm_records_close(&p->records);
    idm_values_release(&p->values);
    idm_values_release(&p->weights);
    idm_buffer_release(&p->spelling);
    idm_key_scratch_release(&p->key_scratch);
    free(p->key_separators);
    free(p->rules);
}

void idm_parse_piece(const idm_config *config, idm_piece *piece, idm_buffer *out) {
    idm_parsed result = {.split = piece->split, .keyed = piece->keys > 0, .kept = piece->kept};
    idm_buffer own = *out; /* the threads' buffers share cache lines */
    parser p = {.config = config,
                .piece = piece,
                .division = idm_division_of(&config->data),
                .out = &own,
                .result = &result};
    own.size = sizeof result;
    result.status = idm_records_open(&p.records, piece, &result.error);
    if (result.status == IDM_OK) result.status = choose_rules(&p);
    if (result.status == IDM_OK) result.status = pack_records(&p);
    release(&p);
    if (result.status != IDM_OK) own.size = sizeof result;
    result.sample_bytes = own.size - IDM_SIZE_OF(result);
    result.bytes = idm_round_up(own.size, sizeof(int64_t));
    memset(own.bytes + own.size, 0, (size_t)(result.bytes - own.size));
    memcpy(own.bytes, &result, sizeof result);
    own.size = result.bytes;
    *out = own;
}
