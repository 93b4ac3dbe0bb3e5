#include "data/portable.h"

#include "base/alloc.h"

enum { LONGEST_DECIMAL = 24 };

typedef struct idm_fit_rule {
    idm_id_rule ids;
    int64_t row_bytes, max_length;
    bool weighted;
    bool hashes_to_rows; /* and has no weights, which is the commonest case */
} fit_rule;

idm_status idm_fitter_init(idm_fitter *fitter, const idm_config *config, idm_error *error) {
    *fitter = (idm_fitter){config, idm_calloc(config->feature_count, sizeof(fit_rule))};
    if (!fitter->rules) return idm_out_of_memory(error, "the features");
    for (int64_t f = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        const idm_id_rule ids = idm_id_rule_of(config, f);
        fitter->rules[f] = (fit_rule){
            .ids = ids,
            .row_bytes = idm_rows_are_wide(&config->tables[feature->table]) ? sizeof(uint64_t)
                                                                            : sizeof(uint32_t),
            .max_length = feature->max_length > 0 ? feature->max_length : IDM_MAX_BAG,
            .weighted = feature->weights != NULL,
            .hashes_to_rows = ids.mapping == IDM_IDS_HASH && !ids.keyed && !feature->weights};
    }
    return IDM_OK;
}

void idm_fitter_release(idm_fitter *fitter) {
    free(fitter->rules);
    fitter->rules = NULL;
}

/* The eight characters of a hexadecimal id, in memory order. */
IDM_INLINE uint64_t spell_hex(uint32_t value) {
    uint64_t word = value;
    word = (word | word << 16) & 0x0000ffff0000ffffu;
    word = (word | word << 8) & 0x00ff00ff00ff00ffu;
    word = (word | word << 4) & IDM_EACH_BYTE(0x0f);
    const uint64_t letters = (word + IDM_EACH_BYTE(6)) >> 4 & IDM_EACH_BYTE(1);
    return __builtin_bswap64(word + IDM_EACH_BYTE('0') + letters * ('a' - '0' - 10));
}

static bool fit_text(idm_span text, int kind, idm_id_rule rule, uint64_t *row) {
    rule.hexadecimal = kind & IDM_ID_BASE_16;
    return !idm_parse_id(text, &rule, row) && idm_is_in_range(*row, &rule);
}

IDM_INLINE bool fit_hex(uint32_t value, int kind, const idm_id_rule *rule, uint64_t *row) {
    if (rule->mapping == IDM_IDS_MOD && kind & IDM_ID_BASE_16) {
        *row = rule->keyed ? value : idm_wrap_to_row(value, rule);
        return true;
    }
    const uint64_t word = spell_hex(value);
    const idm_span text = {(const char *)&word, sizeof word};
    if (rule->mapping == IDM_IDS_HASH) return idm_parse_bare_id(text, rule, row);
    return fit_text(text, kind, *rule, row);
}

IDM_INLINE bool fit_integer(uint64_t magnitude, int kind, const idm_id_rule *rule, uint64_t *row) {
    const bool negative = (kind & IDM_ID_KIND_BITS) == IDM_ID_NEGATIVE;
    *row = negative ? -magnitude : magnitude;
    if (rule->keyed) return true;
    if (rule->mapping == IDM_IDS_INDEX) return !negative && magnitude < rule->rows;
    if (rule->mapping == IDM_IDS_MOD || kind & IDM_ID_BINARY) {
        const uint64_t rest = idm_wrap_to_row(magnitude, rule);
        *row = negative && rest > 0 ? rule->rows - rest : rest;
        return true;
    }
    char room[LONGEST_DECIMAL], *const end = room + sizeof room, *at = end;
    do *--at = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    if (negative) *--at = '-';
    *row = idm_hash_to_row((idm_span){at, end - at}, rule);
    return true;
}

/* Returns where the id ends, or NULL if it is malformed. */
IDM_INLINE const char *fit_id(const char *at, const char *end, const idm_id_rule *rule,
                              uint64_t *row, bool *fits) {
    if (end - at < 1 + IDM_SIZE_OF(uint32_t)) return NULL;
    const int kind = (unsigned char)*at++, form = kind & IDM_ID_KIND_BITS;
    if (form > IDM_ID_TEXT) return NULL;
    const bool wide = form > IDM_ID_SMALL && form < IDM_ID_TEXT;
    if (wide && end - at < IDM_SIZE_OF(uint64_t)) return NULL;
    const uint64_t value = wide ? idm_load_u64(at) : idm_load_u32(at);
    at += wide ? sizeof(uint64_t) : sizeof(uint32_t);
    if (form == IDM_ID_HEX) {
        *fits = fit_hex((uint32_t)value, kind, rule, row);
    } else if (form == IDM_ID_HASH) {
        *fits = rule->mapping == IDM_IDS_HASH;
        *row = rule->keyed ? value : idm_wrap_to_row(value, rule);
    } else if (form == IDM_ID_TEXT) {
        if (value == 0 || value > (uint64_t)(end - at)) return NULL;
        *fits = fit_text((idm_span){at, (int64_t)value}, kind, *rule, row);
        at += value;
    } else {
        *fits = fit_integer(value, kind, rule, row);
    }
    return at;
}

/* Where the reading and the writing of a sample have come to. */
typedef struct cursor {
    const char *at, *end;
    char *out;
    int64_t read_ids, written_ids;
} cursor;

/* Leaves `at` NULL if the bag is malformed. */
__attribute__((noinline)) static bool fit_bag(cursor *c, const fit_rule *rule) {
    int64_t count = 0;
    const char *at = c->at = idm_take_count(c->at, c->end, &count), *const end = c->end;
    if (!at) return false;
    const int64_t kept = idm_min(count, rule->max_length);
    char *out = idm_put_count(c->out, kept);
    for (int64_t left = count; left > 0; left--) {
        uint64_t row = 0;
        bool fits = false;
        at = fit_id(at, end, &rule->ids, &row, &fits);
        if (at && rule->weighted)
            at = end - at >= IDM_SIZE_OF(float) && idm_is_finite_at(at) ? at + sizeof(float) : NULL;
        if (!at) c->at = NULL;
        if (!at || !fits) return false;
        if (left > kept) continue;
        memcpy(out, &row, sizeof row);
        out += rule->row_bytes;
        if (rule->weighted) out = idm_store_u32(out, idm_load_u32(at - sizeof(float)));
    }
    *c = (cursor){at, end, out, c->read_ids + count, c->written_ids + kept};
    return true;
}

/* A fast path for the bags that click logs are made of, with no id or one of eight hexadecimal
 * digits. It does not branch on which, and returns the first rule that it leaves. */
static const fit_rule *fit_hex_ids(cursor *c, const fit_rule *rule, const fit_rule *rules_end) {
    enum { BAG_BYTES = 2 + sizeof(uint32_t) };
    const char *at = c->at, *const end = c->end;
    char *out = c->out;
    int64_t ids = 0;
    for (; rule < rules_end && rule->hashes_to_rows && end - at >= BAG_BYTES; rule++) {
        const int64_t count = (unsigned char)at[0];
        if ((count > 1) | (count * (at[1] & IDM_ID_KIND_BITS) != IDM_ID_HEX)) break;
        const uint64_t word = spell_hex(idm_load_u32(at + 2));
        const uint64_t row = idm_wrap_to_row(XXH3_64bits(&word, sizeof word), &rule->ids);
        *out = (char)count;
        memcpy(out + 1, &row, sizeof row);
        out += 1 + count * rule->row_bytes;
        at += 1 + count * (BAG_BYTES - 1);
        ids += count;
    }
    *c = (cursor){at, end, out, c->read_ids + ids, c->written_ids + ids};
    return rule;
}

int64_t idm_fit_sample(const idm_fitter *fitter, const char *portable, char *packed) {
    const int64_t bags_at = idm_packed_bags_at(fitter->config), bytes = idm_load_u32(portable);
    if (bytes < bags_at) return IDM_MALFORMED;
    memcpy(packed, portable, (size_t)bags_at);
    cursor c = {.at = portable + bags_at, .end = portable + bytes, .out = packed + bags_at};
    const fit_rule *const end = fitter->rules + fitter->config->feature_count;
    for (const fit_rule *rule = fitter->rules; rule < end; rule++) {
        rule = fit_hex_ids(&c, rule, end);
        if (rule == end) break;
        if (!fit_bag(&c, rule)) return c.at ? rule - fitter->rules : IDM_MALFORMED;
    }
    if (c.at != c.end || c.read_ids != idm_packed_ids(portable)) return IDM_MALFORMED;
    idm_finish_sample(packed, c.out - packed, c.written_ids, idm_packed_label_bit(portable));
    return IDM_FITS;
}

int64_t idm_fit_bag(const idm_fitter *fitter, int64_t feature, idm_span bag, idm_buffer *packed) {
    cursor c = {.at = bag.text, .end = bag.text + bag.length, .out = packed->bytes + packed->size};
    (void)fit_bag(&c, &fitter->rules[feature]);
    packed->size = c.out - packed->bytes;
    return c.read_ids - c.written_ids;
}
