#include "data/single_ids.h"

/* A feature stops using the cache once it has missed this much more often than it has hit. */
enum { MOST_EXCESS_MISSES = 128 };

idm_status idm_single_ids_init(idm_single_ids *singles, const idm_bag_packer *packer,
                               const int64_t *positions, idm_error *error) {
    const idm_config *config = packer->config;
    *singles = (idm_single_ids){.rules = idm_calloc(config->feature_count, sizeof *singles->rules),
                                .feature_count = config->feature_count,
                                .recent = calloc(1, sizeof *singles->recent)};
    if (!singles->rules || !singles->recent) return idm_out_of_memory(error, "parsing");
    for (int64_t f = config->feature_count - 1, end = f + 1; f >= 0; f--) {
        const idm_bag_rule *bag = &packer->rules[f];
        if (bag->weighted || bag->separator || config->id_form == IDM_IDS_AS_TEXT) end = f;
        const bool is_hashed = bag->ids.mapping == IDM_IDS_HASH && !bag->ids.keyed &&
                               (f + 1 >= end || singles->rules[f + 1].is_hashed);
        singles->rules[f] =
            (idm_single_rule){*bag, positions[idm_ids_input(config, f)], end, is_hashed, 0};
    }
    return IDM_OK;
}

void idm_single_ids_release(idm_single_ids *singles) {
    free(singles->rules);
    free(singles->recent);
}

/* With a call in its loop, this would run out of registers. */
IDM_INLINE int64_t pack_bare(const idm_single_ids *s, const idm_span *cells, int64_t first,
                             idm_id_outputs out, bool portable, bool hashed, int64_t *all_ids) {
    const idm_single_rule *rule = s->rules + first, *const end = s->rules + rule->end;
    char *at = out.packed->bytes + out.packed->size;
    char *kept = portable ? out.portable->bytes + out.portable->size : NULL;
    int64_t ids = 0;
    for (; rule < end; rule++) {
        const idm_span cell = cells[rule->position];
        const int64_t count = cell.length >> 3; /* its length is 0 or 8 */
        uint64_t row = 0, value = 0;
        if (hashed ? cell.length & ~(int64_t)8 : !idm_parse_bare_id(cell, &rule->bag.ids, &row))
            break;
        if (hashed) row = idm_wrap_to_row(XXH3_64bits(cell.text, 8), &rule->bag.ids);
        if (portable) {
            /* Elsewhere, eight digits are stored as an integer. */
            const bool is_hex =
                rule->bag.ids.hexadecimal & idm_parse_hex_word(cell.text, 0, &value);
            if (!(is_hex | (count == 0))) break;
            const uint64_t bag = (uint64_t)count | (IDM_ID_HEX | IDM_ID_BASE_16) << 8 | value << 16;
            memcpy(kept, &bag, sizeof bag);
            kept += 1 + count * (1 + IDM_SIZE_OF(uint32_t));
        }
        at = idm_put_single_id(at, &rule->bag, count, row);
        ids += count;
    }
    out.packed->size = at - out.packed->bytes;
    if (portable) out.portable->size = kept - out.portable->bytes;
    *all_ids += ids;
    return rule - s->rules;
}

IDM_INLINE bool read_cell(idm_span cell, const idm_bag_rule *rule, bool portable,
                          idm_recent_bag *bag) {
    if (!idm_parse_single_id(cell, rule, &bag->row)) return false;
    bag->count = cell.length > 0;
    if (!portable) return true;
    *bag->portable = (char)bag->count;
    const char *end = bag->count ? idm_put_portable_id(bag->portable + 1,
                                                       idm_without_zero_decimals(cell), &rule->ids)
                                 : bag->portable + 1;
    if (end) bag->portable_bytes = (uint8_t)(end - bag->portable);
    return end != NULL;
}

IDM_INLINE int64_t pack_any(const idm_single_ids *s, const idm_span *cells, int64_t first,
                            idm_id_outputs out, bool portable, int64_t *all_ids) {
    idm_single_rule *rule = s->rules + first;
    idm_recent_ids *const recent = s->recent;
    char *at = out.packed->bytes + out.packed->size;
    char *kept = portable ? out.portable->bytes + out.portable->size : NULL;
    int64_t f = first, ids = 0;
    for (const int64_t end = rule->end; f < end; f++, rule++) {
        const idm_span written = cells[rule->position];
        idm_recent_key key;
        idm_recent_id *entry = NULL;
        bool hit = false;
        if (written.length <= IDM_RECENT_BYTES && rule->excess_misses < MOST_EXCESS_MISSES) {
            key = idm_recent_key_of(written, f);
            entry = idm_recent_entry(recent, &key);
            hit = idm_recent_has(entry, &key);
            rule->excess_misses += hit ? -1 : 1;
        }
        idm_recent_bag found = {0};
        if (!hit && !read_cell(idm_trim(written), &rule->bag, portable, &found)) break;
        if (!hit && entry) *entry = (idm_recent_id){key, found};
        const idm_recent_bag *bag = hit ? &entry->bag : &found;
        ids += bag->count;
        at = idm_put_single_id(at, &rule->bag, bag->count, bag->row);
        if (!portable) continue;
        memcpy(kept, bag->portable, sizeof bag->portable);
        kept += bag->portable_bytes;
    }
    out.packed->size = at - out.packed->bytes;
    if (portable) out.portable->size = kept - out.portable->bytes;
    *all_ids += ids;
    return f;
}

/* Apart, the loops of these two keep their values in registers. */
__attribute__((noinline)) static int64_t pack_bare_ids(const idm_single_ids *s,
                                                       const idm_span *cells, int64_t first,
                                                       idm_id_outputs out, int64_t *ids) {
    if (s->rules[first].is_hashed)
        return out.portable ? pack_bare(s, cells, first, out, true, true, ids)
                            : pack_bare(s, cells, first, out, false, true, ids);
    return out.portable ? pack_bare(s, cells, first, out, true, false, ids)
                        : pack_bare(s, cells, first, out, false, false, ids);
}

__attribute__((noinline)) static int64_t pack_any_ids(const idm_single_ids *s,
                                                      const idm_span *cells, int64_t first,
                                                      idm_id_outputs out, int64_t *ids) {
    return out.portable ? pack_any(s, cells, first, out, true, ids)
                        : pack_any(s, cells, first, out, false, ids);
}

int64_t idm_pack_single_ids(idm_single_ids *singles, const idm_cells *cells, int64_t first,
                            idm_id_outputs out, int64_t *ids) {
    if (cells->bare) first = pack_bare_ids(singles, cells->items, first, out, ids);
    if (first == singles->feature_count || first == singles->rules[first].end) return first;
    return pack_any_ids(singles, cells->items, first, out, ids);
}
