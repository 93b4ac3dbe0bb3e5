#include "data/bags.h"

#include <stdio.h>

#include "data/portable.h"
#include "kernels/common/scalar.h"

idm_status idm_refuse_value(idm_cell_fault *fault, int64_t input, idm_span value, const char *why) {
    fault->input = input;
    fault->value = value;
    return idm_fail(&fault->why, IDM_ERR_DATA, "%s", why);
}

const char *idm_fault_sentence(idm_cell_fault *fault) {
    const idm_span value = fault->value;
    const int shown = idm_shown_length(value.text, value.length);
    idm_describe(&fault->why, "'%.*s%s' %s", shown, value.text, shown < value.length ? "..." : "",
                 idm_is_utf8(value) ? fault->why.message : idm_not_utf8);
    return fault->why.message;
}

idm_status idm_bag_packer_init(idm_bag_packer *packer, const idm_config *config, idm_error *error) {
    *packer = (idm_bag_packer){.config = config,
                               .rules = idm_calloc(config->feature_count, sizeof *packer->rules)};
    if (!packer->rules) return idm_out_of_memory(error, "parsing");
    for (int64_t f = config->feature_count - 1, simple_end = f + 1; f >= 0; f--) {
        const idm_feature_config *feature = &config->features[f];
        const bool portable = config->id_form != IDM_IDS_FOR_TABLES;
        if (feature->weights || feature->separator || portable) simple_end = f;
        packer->rules[f] = (idm_bag_rule){
            .ids = idm_id_rule_of(config, f),
            .row_bytes = idm_rows_are_wide(&config->tables[feature->table]) ? sizeof(uint64_t)
                                                                            : sizeof(uint32_t),
            .max_length = feature->max_length > 0 && !portable ? feature->max_length : IDM_MAX_BAG,
            .weighted = feature->weights != NULL,
            .exact = feature->spelling == IDM_SPELLING_EXACT,
            .separator = feature->separator,
            .simple_end = simple_end};
    }
    return IDM_OK;
}

void idm_bag_packer_release(idm_bag_packer *packer) {
    idm_values_release(&packer->ids.values);
    idm_values_release(&packer->weights.values);
    idm_buffer_release(&packer->spelling);
    free(packer->rules);
    packer->rules = NULL;
}

/* Passes on the status of a call that describes its failure in the fault's `why`. */
IDM_INLINE idm_status check_value(idm_bag_packer *p, int64_t input, idm_span value,
                                  idm_status status) {
    if (status != IDM_ERR_DATA) return status;
    return idm_refuse_value(&p->fault, input, value, p->fault.why.message);
}

static idm_status split(idm_bag_packer *p, int64_t input, const char *separator, bool exact,
                        idm_bag_cell *cell) {
    return check_value(
        p, input, cell->text,
        idm_split_values(cell->text, separator, exact, &cell->values, &p->fault.why));
}

idm_status idm_split_ids(idm_bag_packer *packer, int64_t feature, idm_span cell, bool form_known) {
    const idm_bag_rule *rule = &packer->rules[feature];
    packer->ids.text = cell;
    packer->ids.values.form_known = form_known;
    return split(packer, idm_ids_input(packer->config, feature), rule->separator, rule->exact,
                 &packer->ids);
}

idm_status idm_split_weights(idm_bag_packer *packer, int64_t feature, idm_span cell,
                             bool form_known) {
    packer->weights.text = cell;
    packer->weights.values.form_known = form_known;
    packer->known_weights = NULL;
    return split(packer, idm_ids_input(packer->config, feature) + 1, packer->ids.values.separator,
                 packer->rules[feature].exact, &packer->weights);
}

/* Leaves the id empty if it is missing. */
static idm_status spell_id(idm_bag_packer *p, const idm_bag_rule *rule, int64_t input,
                           idm_span *id) {
    const idm_span written = *id;
    if (!rule->exact)
        return check_value(p, input, written, idm_canonical_id(id, &p->spelling, &p->fault.why));
    if (rule->ids.mapping != IDM_IDS_HASH && idm_is_missing(written)) id->length = 0;
    /* The same word in two encodings would land on two rows. */
    return idm_is_utf8(written) ? IDM_OK
                                : idm_refuse_value(&p->fault, input, written, idm_not_utf8);
}

static idm_status refuse_range(idm_bag_packer *p, int64_t feature, idm_span value) {
    const idm_table_config *table = &p->config->tables[p->config->features[feature].table];
    char range[IDM_MESSAGE_SIZE];
    snprintf(range, sizeof range, "is out of range: table '%s' (%s) has rows 0 to %lld",
             table->name, table->place, (long long)table->rows - 1);
    return idm_refuse_value(&p->fault, idm_ids_input(p->config, feature), value, range);
}

static idm_status find_row(idm_bag_packer *p, int64_t feature, idm_span value, uint64_t *row) {
    const idm_id_rule *rule = &p->rules[feature].ids;
    const char *fault = idm_parse_id(value, rule, row);
    if (fault) return idm_refuse_value(&p->fault, idm_ids_input(p->config, feature), value, fault);
    return idm_is_in_range(*row, rule) ? IDM_OK : refuse_range(p, feature, value);
}

IDM_INLINE char *put_row(char *at, const idm_bag_rule *rule, uint64_t row) {
    memcpy(at, &row, sizeof row);
    return at + rule->row_bytes;
}

/* The place in a sample's buffer where a bag is being written. */
typedef struct bag_writer {
    idm_buffer *out;
    char *at;
    int64_t spare; /* the room that the rest of the sample needs, without any ids' text */
} bag_writer;

static idm_status put_portable_id(idm_bag_packer *p, const idm_bag_rule *rule, idm_span id,
                                  bag_writer *w) {
    id = idm_without_zero_decimals(id);
    char *end =
        p->config->id_form == IDM_IDS_AS_TEXT ? NULL : idm_put_portable_id(w->at, id, &rule->ids);
    if (!end) {
        const int64_t offset = w->at - w->out->bytes;
        IDM_TRY(idm_buffer_reserve(w->out, offset - w->out->size + id.length + w->spare,
                                   &p->fault.why));
        end = idm_put_id_text(w->out->bytes + offset, id, &rule->ids);
    }
    w->at = end;
    return IDM_OK;
}

static idm_status pack_weight(idm_bag_packer *p, int64_t input, int64_t index,
                              const idm_notation *notation, char **at) {
    const idm_span value = p->weights.values.items[index];
    float weight = p->known_weights ? p->known_weights[index] : NAN;
    const char *fault = isnan(weight) ? idm_parse_number(value, notation, &weight) : NULL;
    if (!fault && isnan(weight)) fault = "is not a finite weight";
    if (fault) return idm_refuse_value(&p->fault, input, value, fault);
    *at = idm_store_u32(*at, idm_float_bits(weight));
    return IDM_OK;
}

static idm_status refuse_unpaired(idm_bag_packer *p, int64_t input) {
    const idm_span ids = p->ids.text;
    char fault[IDM_MESSAGE_SIZE];
    snprintf(fault, sizeof fault, "does not have one weight for each id of %s, '%.*s'",
             idm_input_name(p->config, input), idm_shown_length(ids.text, ids.length), ids.text);
    return idm_refuse_value(&p->fault, input + 1, p->weights.text, fault);
}

static idm_span value_at(const idm_values *values, int64_t index) {
    return index < values->count ? values->items[index] : (idm_span){"", 0};
}

/* A shortcut for bags of plain integers, with weights that are such too or are known. It packs the
 * values up to the first that is none, and returns their count. */
IDM_INLINE int64_t pack_integers(const idm_bag_packer *p, const idm_bag_rule *given, bool portable,
                                 char **end) {
    idm_bag_rule rule = *given; /* copies, which no store below can change */
    /* A portable id is the integer itself, as a key or an index is. */
    if (portable && (rule.ids.mapping != IDM_IDS_INDEX)) rule.ids.keyed = true;
    const idm_span *const ids = p->ids.values.items, *const weights = p->weights.values.items;
    const float *const known = p->known_weights;
    const int64_t most = idm_min(rule.weighted ? p->weights.values.count : INT64_MAX,
                                 idm_min(p->ids.values.count, IDM_MAX_BAG));
    char *at = *end;
    int64_t i = 0;
    for (uint64_t row = 0, digits = 0; i < most; i++) {
        if (!idm_parse_digits_id(ids[i], &rule.ids, &row)) break;
        if (portable && *ids[i].text == '0' && ids[i].length > 1) break;
        float weight = 1.0f;
        if (rule.weighted && known)
            weight = known[i];
        else if (rule.weighted)
            weight = idm_parse_digits(weights[i], &digits) ? (float)(int64_t)digits : NAN;
        if (isnan(weight)) break;
        at = portable ? idm_put_integer_id(at, row, false, 0) : put_row(at, &rule, row);
        if (rule.weighted) at = idm_store_u32(at, idm_float_bits(weight));
    }
    *end = at;
    return i;
}

static idm_status pack_values(idm_bag_packer *p, int64_t feature, const idm_notation *notation,
                              bag_writer *w, int64_t *count) {
    const idm_bag_rule *rule = &p->rules[feature];
    const int64_t input = idm_ids_input(p->config, feature);
    const idm_values *ids = &p->ids.values, *weights = &p->weights.values;
    if (!rule->weighted) p->weights.values.count = 0;
    const idm_id_form form = p->config->id_form;
    *count = form == IDM_IDS_FOR_TABLES ? pack_integers(p, rule, false, &w->at)
             : form == IDM_IDS_PORTABLE ? pack_integers(p, rule, true, &w->at)
                                        : 0;
    for (int64_t i = *count; i < idm_max(ids->count, weights->count); i++) {
        idm_span id = value_at(ids, i);
        const idm_span weight = value_at(weights, i);
        const bool written = id.length > 0;
        IDM_TRY(spell_id(p, rule, input, &id));
        if (id.length == 0) {
            /* A word such as NA holds an id's place, so its weight goes with it. */
            if ((written && !rule->exact) || idm_is_missing(weight)) continue;
            return refuse_unpaired(p, input);
        }
        if (++*count > IDM_MAX_BAG)
            return idm_refuse_value(&p->fault, input, p->ids.text, "has more than 1048576 ids");
        uint64_t row = 0;
        if (form == IDM_IDS_FOR_TABLES || rule->ids.mapping != IDM_IDS_HASH)
            IDM_TRY(find_row(p, feature, id, &row));
        if (form == IDM_IDS_FOR_TABLES)
            w->at = put_row(w->at, rule, row);
        else
            IDM_TRY(put_portable_id(p, rule, id, w));
        if (!rule->weighted) continue;
        if (weight.length == 0) return refuse_unpaired(p, input);
        IDM_TRY(pack_weight(p, input + 1, i, notation, &w->at));
    }
    return IDM_OK;
}

idm_status idm_pack_bag(idm_bag_packer *packer, int64_t feature, const idm_notation *notation,
                        idm_buffer *out, int64_t *ids) {
    const int64_t entries = packer->ids.values.count + packer->config->feature_count - feature;
    bag_writer w = {.out = out, .spare = IDM_LONGEST_COUNT + entries * IDM_LONGEST_ENTRY};
    IDM_TRY(idm_buffer_reserve(out, w.spare, &packer->fault.why));
    w.at = out->bytes + out->size + 1;
    int64_t count = 0;
    IDM_TRY(pack_values(packer, feature, notation, &w, &count));
    char *start = out->bytes + out->size, *at = w.at;
    const idm_bag_rule *rule = &packer->rules[feature];
    if (count > rule->max_length) {
        count = rule->max_length;
        const int64_t bytes = count * (rule->row_bytes + (rule->weighted ? IDM_SIZE_OF(float) : 0));
        memmove(start + 1, at - bytes, (size_t)bytes);
        at = start + 1 + bytes;
    }
    *start = (char)idm_min(count, IDM_LONG_BAG);
    if (count >= IDM_LONG_BAG) {
        memmove(start + IDM_LONGEST_COUNT, start + 1, (size_t)(at - start - 1));
        idm_store_u32(start + 1, (uint32_t)count);
        at += IDM_LONGEST_COUNT - 1;
    }
    out->size += at - start;
    *ids += count;
    return IDM_OK;
}

idm_found_row idm_row_of_plain_id(idm_span cell, const idm_id_rule *rule) {
    uint64_t row = 0;
    cell = idm_without_zero_decimals(cell);
    const bool found =
        idm_is_plain_id(cell) && !idm_parse_id(cell, rule, &row) && idm_is_in_range(row, rule);
    return (idm_found_row){row, found};
}
