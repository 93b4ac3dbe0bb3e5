/* From a piece of text or of typed rows to packed samples. */
#include <math.h>

#include "data/bags.h"
#include "data/bare.h"
#include "data/division.h"
#include "data/frame_reader.h"
#include "data/labels.h"
#include "data/portable.h"
#include "data/records.h"
#include "data/sides.h"
#include "data/single_ids.h"

/* How a column of data.split_by is read. */
typedef struct key_rule {
    int64_t position;
    const char *separator; /* of a feature that reads it */
    /* The fast path that a bare record tries. Each one takes gaps without a branch. */
    enum { AS_ID, AS_NUMBER, NO_FAST_PATH } way;
} key_rule;

typedef struct parser {
    const idm_config *config;
    const idm_piece *piece;
    key_rule *key_rules;
    idm_division division;
    int64_t bags_at; /* in each sample */
    idm_buffer *out;
    idm_parsed *result;

    idm_records records;
    int64_t ids; /* of the sample at hand */
    idm_key_scratch key_scratch;
    idm_bag_packer bags;
    idm_frame_reader frame_reader; /* for a piece of typed rows */
    idm_fitter fitter;
    idm_buffer fitted;   /* beside a portable sample: the one that it gives for the config */
    int64_t dropped_ids; /* that max_length has cut from that */
    idm_single_ids singles;
} parser;

#define refuse_line(p, ...) idm_refuse_record(&(p)->records, &(p)->result->error, __VA_ARGS__)

/* Passes on the status of a call that describes its failure in the packer's fault, whose input may
 * also be one of the piece's keys or kept columns. */
static idm_status report_fault(parser *p, idm_status status) {
    idm_cell_fault *fault = &p->bags.fault;
    if (status != IDM_ERR_DATA)
        return idm_fail(&p->result->error, status, "%s", fault->why.message);
    const int64_t key = fault->input - p->piece->inputs;
    const char *name = key < 0                ? idm_input_name(p->config, fault->input)
                       : key < p->piece->keys ? p->config->data.split_by.items[key]
                                              : "--keep";
    return refuse_line(p, "column %lld (%s): %s", (long long)p->piece->positions[fault->input] + 1,
                       name, idm_fault_sentence(fault));
}

static idm_status refuse_value(parser *p, int64_t input, idm_span value, const char *why) {
    return report_fault(p, idm_refuse_value(&p->bags.fault, input, value, why));
}

IDM_INLINE idm_span cell_of(const parser *p, int64_t input) {
    return idm_input_cell(&p->records, input);
}

static idm_status pack_bag(parser *p, int64_t feature) {
    const int64_t input = idm_ids_input(p->config, feature);
    idm_bag_packer *bags = &p->bags;
    const bool weighted = bags->rules[feature].weighted;
    idm_status status =
        idm_split_ids(bags, feature, cell_of(p, input), idm_piece_shows_lists(p->piece, input));
    if (status == IDM_OK && weighted)
        status = idm_split_weights(bags, feature, cell_of(p, input + 1),
                                   idm_piece_shows_lists(p->piece, input + 1));
    if (status == IDM_OK)
        status = idm_pack_bag(bags, feature,
                              weighted ? idm_input_notation(&p->records, input + 1) : NULL, p->out,
                              &p->ids);
    return status == IDM_OK ? IDM_OK : report_fault(p, status);
}

/* Gives a bce task's label as it is written: 1, 0 or -1. */
static idm_status read_label(parser *p, const idm_task_config *task, int64_t input, float *label) {
    const idm_span cell = cell_of(p, input);
    if (cell.length == 1 && (*cell.text | 1) == '1' && task->positive.values.count == 0) {
        *label = (float)(*cell.text - '0');
        return IDM_OK;
    }
    const char *fault = idm_read_target(cell, task, p->config->task_count > 1,
                                        idm_input_notation(&p->records, input), label);
    return fault ? refuse_value(p, input, cell, fault) : IDM_OK;
}

static idm_status read_key(parser *p, int64_t input, const char *separator, uint64_t *key) {
    const idm_span cell = cell_of(p, input);
    idm_error *why = &p->bags.fault.why;
    const idm_status status = idm_cell_key(cell, separator, idm_input_notation(&p->records, input),
                                           &p->key_scratch, key, why);
    if (status == IDM_ERR_DATA) return refuse_value(p, input, cell, why->message);
    return status == IDM_OK ? IDM_OK : report_fault(p, status);
}

static idm_status pack_labels(parser *p, char **at) {
    const idm_config *config = p->config;
    bool labelled = config->labels_unused;
    for (int64_t t = 0; t < config->task_count; t++) {
        float label = 0.0f;
        if (!config->labels_unused)
            IDM_TRY(read_label(p, &config->tasks[t], idm_label_input(config, t), &label));
        labelled |= !isnan(label);
        *at = idm_store_u32(*at, idm_float_bits(label));
    }
    return labelled
               ? IDM_OK
               : refuse_line(p, "%s",
                             "the label of every task is missing; a sample needs at least one");
}

/* Writes what packed.h has between the numbers and the bags. */
__attribute__((noinline)) static idm_status pack_targets(parser *p, char *at) {
    const idm_config *config = p->config;
    if (!idm_has_label_bit(config)) IDM_TRY(pack_labels(p, &at));
    if (config->data.weight) {
        const int64_t input = idm_weight_input(config);
        float weight = 1.0f;
        const char *fault =
            p->piece->positions[input] < 0
                ? NULL
                : idm_read_sample_weight(cell_of(p, input), idm_input_notation(&p->records, input),
                                         &weight);
        if (fault) return refuse_value(p, input, cell_of(p, input), fault);
        at = idm_store_u32(at, idm_float_bits(weight));
    }
    if (!config->data.group) return IDM_OK;
    uint64_t group = 0;
    if (!config->labels_unused) IDM_TRY(read_key(p, idm_group_input(config), NULL, &group));
    memcpy(at, &group, sizeof group);
    return IDM_OK;
}

static idm_status start_fitted(parser *p) {
    p->fitted.size = p->dropped_ids = 0;
    IDM_TRY(idm_buffer_reserve(
        &p->fitted, p->bags_at + p->config->feature_count * IDM_LONGEST_ENTRY, &p->result->error));
    p->fitted.size = p->bags_at;
    return IDM_OK;
}

static idm_status pack_and_fit_bag(parser *p, int64_t feature) {
    const int64_t start = p->out->size;
    IDM_TRY(pack_bag(p, feature));
    const idm_span bag = {p->out->bytes + start, p->out->size - start};
    IDM_TRY(idm_buffer_reserve(
        &p->fitted, idm_fitted_bytes(bag.length) + p->config->feature_count * IDM_LONGEST_ENTRY,
        &p->result->error));
    p->dropped_ids += idm_fit_bag(&p->fitter, feature, bag, &p->fitted);
    return IDM_OK;
}

/* Appends all that the model reads, with room after the numbers for the targets, and sets `ids`. */
static idm_status pack_model_inputs(parser *p) {
    const int64_t numbers = p->config->data.numeric_count, features = p->config->feature_count;
    char *at = p->out->bytes + p->out->size + IDM_PACKED_NUMBERS_AT;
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
    p->out->size += p->bags_at;

    p->ids = 0;
    const bool portable = p->result->portable;
    const idm_id_outputs outputs = {portable ? &p->fitted : p->out, portable ? p->out : NULL};
    if (portable) IDM_TRY(start_fitted(p));
    for (int64_t f = 0; f < features; f++) {
        f = idm_pack_single_ids(&p->singles, &p->records.cells, f, outputs, &p->ids);
        if (f < features) IDM_TRY(portable ? pack_and_fit_bag(p, f) : pack_bag(p, f));
        if (p->ids > IDM_MAX_SAMPLE_IDS)
            return refuse_line(p, "the sample has more than %d ids", IDM_MAX_SAMPLE_IDS);
    }
    return IDM_OK;
}

static idm_status pack_typed_inputs(parser *p) {
    const idm_typed_rows *rows = p->piece->typed;
    const int64_t row = rows->first + p->records.line - p->piece->first_line;
    const idm_status status =
        idm_frame_pack_inputs(&p->frame_reader, rows->frame, row, p->out, &p->ids);
    if (status == IDM_OK) return IDM_OK;
    p->bags.fault = p->frame_reader.bags.fault;
    return report_fault(p, status);
}

/* The data's digest is that of the samples which the config's tables get. */
static idm_status add_fitted_hash(parser *p, int64_t start) {
    const int64_t bytes = p->out->size - start;
    const char *sample = p->out->bytes + start;
    if (p->fitted.size > 0) { /* the bags were fitted as they were packed */
        memcpy(p->fitted.bytes, sample, (size_t)p->bags_at);
        idm_finish_sample(p->fitted.bytes, p->fitted.size, p->ids - p->dropped_ids,
                          idm_packed_label_bit(sample));
    } else {
        IDM_TRY(idm_buffer_reserve(&p->fitted, idm_fitted_bytes(bytes), &p->result->error));
        if (idm_fit_sample(&p->fitter, sample, p->fitted.bytes) != IDM_FITS)
            return refuse_line(p, "%s", "the sample's ids do not fit the tables");
    }
    const uint64_t hash = idm_packed_hash(p->fitted.bytes);
    return idm_buffer_append(p->out, &hash, sizeof hash, &p->result->error);
}

static idm_status pack_sample(parser *p) {
    const idm_config *config = p->config;
    const int64_t start = p->out->size, targets_at = idm_packed_targets_at(config);
    float label = 0.0f;
    if (idm_has_label_bit(config) && !config->labels_unused)
        IDM_TRY(read_label(p, config->tasks, IDM_LABEL_INPUT, &label));
    if (!p->result->zero_line && label == 0.0f) p->result->zero_line = p->records.line;
    if (!p->result->minus_line && label < 0.0f) p->result->minus_line = p->records.line;

    IDM_TRY(idm_buffer_reserve(p->out, p->bags_at + config->feature_count * IDM_LONGEST_ENTRY,
                               &p->result->error));
    if (p->bags_at > targets_at) IDM_TRY(pack_targets(p, p->out->bytes + start + targets_at));
    IDM_TRY(p->piece->typed ? pack_typed_inputs(p) : pack_model_inputs(p));
    idm_finish_sample(p->out->bytes + start, p->out->size - start, p->ids, label > 0.0f);
    return p->result->portable ? add_fitted_hash(p, start) : IDM_OK;
}

static idm_status add_kept_cells(parser *p) {
    const int64_t first = p->piece->inputs + p->piece->keys;
    for (int64_t input = first; input < first + p->piece->kept; input++) {
        const idm_span cell = p->records.cells.items[p->piece->positions[input]];
        if (!idm_is_utf8(cell)) return refuse_value(p, input, cell, idm_not_utf8);
        if (idm_span_has(cell, '\0'))
            return refuse_value(p, input, cell, "has a NUL byte, so it is not text");
        IDM_TRY(idm_buffer_append(p->out, cell.text, cell.length, &p->result->error));
        IDM_TRY(idm_buffer_append(p->out, "", 1, &p->result->error));
    }
    return IDM_OK;
}

__attribute__((noinline)) static idm_status find_key(parser *p, int64_t index, uint64_t *key) {
    const int64_t input = p->piece->inputs + index;
    if (index == p->piece->label_key) {
        float label = 0.0f;
        IDM_TRY(read_label(p, p->config->tasks, input, &label));
        *key = isnan(label) ? 0 : idm_label_key(label > 0.0f);
        return IDM_OK;
    }
    return read_key(p, input, p->key_rules[index].separator, key);
}

__attribute__((noinline)) static idm_status add_side(parser *p) {
    const idm_span *const cells = p->records.cells.items;
    const bool bare = p->records.cells.bare;
    uint64_t bits = p->division.key;
    for (const key_rule *rule = p->key_rules, *end = rule + p->piece->keys; rule < end; rule++) {
        const idm_span cell = cells[rule->position];
        uint64_t key = 0;
        if (__builtin_expect(!bare ||
                                 !((rule->way == AS_ID && idm_bare_id_key(cell, &key)) ||
                                   (rule->way != NO_FAST_PATH && idm_bare_number_key(cell, &key))),
                             0)) {
            uint64_t found = 0; /* so that `key` can stay in a register */
            IDM_TRY(find_key(p, rule - p->key_rules, &found));
            key = found;
        }
        bits = idm_draw(bits, key);
    }
    const char split = (char)idm_split_of_bits(&p->division, bits);
    return idm_buffer_append(p->out, &split, 1, &p->result->error);
}

static idm_status pack_records(parser *p) {
    for (bool found = false;; p->result->count++) {
        IDM_TRY(idm_records_next(&p->records, &found, &p->result->error));
        if (!found) return idm_buffer_reserve(p->out, sizeof(int64_t), &p->result->error);
        IDM_TRY(pack_sample(p));
        if (p->piece->kept > 0) IDM_TRY(add_kept_cells(p));
        if (p->piece->keys > 0) IDM_TRY(add_side(p));
    }
}

static key_rule key_rule_of(const parser *p, int64_t key) {
    const idm_config *config = p->config;
    const int64_t *positions = p->piece->positions;
    key_rule rule = {.position = positions[p->piece->inputs + key], .way = AS_ID};
    for (int64_t input = IDM_FIRST_NUMERIC_INPUT; input < idm_ids_input(config, 0); input++)
        if (positions[input] == rule.position) rule.way = AS_NUMBER;
    for (int64_t f = 0; f < config->feature_count && !rule.separator; f++) {
        const int64_t *own = positions + idm_ids_input(config, f);
        if (own[0] == rule.position || own[1] == rule.position)
            rule.separator = config->features[f].separator;
    }
    if (rule.separator || key == p->piece->label_key) rule.way = NO_FAST_PATH;
    return rule;
}

static idm_status choose_rules(parser *p) {
    IDM_TRY(idm_bag_packer_init(&p->bags, p->config, &p->result->error));
    IDM_TRY(idm_fitter_init(&p->fitter, p->config, &p->result->error));
    if (p->piece->typed)
        IDM_TRY(idm_frame_reader_init(&p->frame_reader, p->config, &p->result->error));
    p->key_rules = idm_calloc(p->piece->keys, sizeof *p->key_rules);
    if (!p->key_rules) return idm_out_of_memory(&p->result->error, "parsing");
    IDM_TRY(idm_single_ids_init(&p->singles, &p->bags, p->piece->positions, &p->result->error));
    for (int64_t key = 0; key < p->piece->keys; key++) p->key_rules[key] = key_rule_of(p, key);
    return IDM_OK;
}

static void release(parser *p) {
    idm_records_close(&p->records);
    idm_bag_packer_release(&p->bags);
    idm_frame_reader_release(&p->frame_reader);
    idm_key_scratch_release(&p->key_scratch);
    idm_fitter_release(&p->fitter);
    idm_buffer_release(&p->fitted);
    free(p->key_rules);
    idm_single_ids_release(&p->singles);
}

void idm_parse_piece(const idm_config *config, idm_piece *piece, idm_buffer *out) {
    idm_parsed result = {.split = piece->split,
                         .keyed = piece->keys > 0,
                         .portable = config->id_form != IDM_IDS_FOR_TABLES,
                         .kept = piece->kept};
    idm_buffer own = *out; /* the threads' buffers share cache lines */
    parser p = {.config = config,
                .piece = piece,
                .division = idm_division_of(&config->data),
                .bags_at = idm_packed_bags_at(config),
                .out = &own,
                .result = &result};
    own.size = sizeof result;
    result.status = idm_records_open(&p.records, piece, &result.error);
    if (result.status == IDM_OK) result.status = choose_rules(&p);
    if (result.status == IDM_OK) result.status = pack_records(&p);
    result.padded = p.records.padded;
    release(&p);
    if (result.status != IDM_OK) own.size = sizeof result;
    result.sample_bytes = own.size - IDM_SIZE_OF(result);
    result.bytes = idm_round_up(own.size, sizeof(int64_t));
    memset(own.bytes + own.size, 0, (size_t)(result.bytes - own.size));
    memcpy(own.bytes, &result, sizeof result);
    own.size = result.bytes;
    *out = own;
}
