/* Fast paths for the cells that click logs are made of: short integers, ids of eight characters,
 * and empty cells, called gaps. They read eight bytes whatever the cell's length, and branch on
 * neither length nor gap. Each gives what the general parser would, or false to leave the cell to
 * that. */
#ifndef IDM_DATA_BARE_H
#define IDM_DATA_BARE_H

#include "data/ids.h"
#include "data/packed.h"
#include "data/traits.h"
#include "kernels/common/scalar.h"

#define IDM_EACH_BYTE(byte) (0x0101010101010101u * (uint64_t)(byte))

/* The fp32 bits of a gap, or of up to seven characters: perhaps a minus, and then digits. */
IDM_INLINE bool idm_parse_short_integer(idm_span cell, uint32_t *bits) {
    if (cell.length > 7) return false;
    uint64_t word = idm_load_u64(cell.text);
    const uint64_t negative = ((word & 0xff) == '-') & (cell.length > 1);
    word = (word + negative * ('0' - '-')) ^ IDM_EACH_BYTE('0');
    word = word << 8 << (56 - 8 * cell.length); /* with leading zeros, and none of the next cell */
    if ((word | (word + IDM_EACH_BYTE(6))) & IDM_EACH_BYTE(0xf0)) return false;
    word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ffu;
    word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffffu;
    const int64_t digits = (int64_t)((word * 10000 + (word >> 32)) & UINT32_MAX);
    *bits = idm_float_bits((float)(digits * (1 - 2 * (int64_t)negative))) |
            (IDM_NAN_BITS & -(uint32_t)(cell.length == 0));
    return true;
}

/* Bit 7 of each ASCII byte that lies from `low` to `high`. */
IDM_INLINE uint64_t idm_bytes_between(uint64_t word, int low, int high) {
    return (word + IDM_EACH_BYTE(0x80 - low)) & ~(word + IDM_EACH_BYTE(0x7f - high)) &
           IDM_EACH_BYTE(0x80);
}

/* Whether eight bytes are hexadecimal digits, and if so their value. `any_case` is 0x20 to allow
 * capitals, or else 0. */
IDM_INLINE bool idm_parse_hex_word(const char *text, int any_case, uint64_t *value) {
    typedef uint16_t pairs8 __attribute__((vector_size(16)));
    typedef unsigned char bytes8 __attribute__((vector_size(8)));
    /* In vector registers, the constants leave the others to the hash that runs beside this. */
    const idm_bytes16 b = (idm_bytes16)(idm_words2){idm_load_u64(text), 0};
    const idm_bytes16 letters = (idm_bytes16)((b | (unsigned char)any_case) - 'a' <= 5);
    const pairs8 digits = (pairs8)((b & 15) + (letters & 9));
    const bytes8 joined = __builtin_convertvector(digits << 4 | digits >> 8, bytes8);
    *value = __builtin_bswap32((uint32_t)(uint64_t)joined);
    return ((idm_words2)(letters | (idm_bytes16)(b - '0' <= 9)))[0] == UINT64_MAX;
}

/* Finds an id's row. The cell must come from a bare record, which is ASCII with no padding, point
 * or mark of a list. An empty cell gives any row. */
IDM_INLINE bool idm_parse_bare_id(idm_span cell, const idm_id_rule *rule, uint64_t *row) {
    if (cell.length & ~(int64_t)8) return false;
    const idm_span word = {cell.text, 8};
    if (rule->mapping == IDM_IDS_HASH) {
        /* Few of these ids end in seven digits, as an integer does. */
        const bool digits = rule->keyed && (idm_bytes_between(idm_load_u64(cell.text), '0', '9') |
                                            0x80) == IDM_EACH_BYTE(0x80);
        if (__builtin_expect(digits, 0) && idm_is_own_key(word, row)) return true;
        *row = idm_hash_to_row(word, rule);
        return true;
    }
    if (rule->mapping != IDM_IDS_MOD || !rule->hexadecimal) return false;
    const bool valid = idm_parse_hex_word(cell.text, 0x20, row);
    if (!(valid | (cell.length == 0))) return false;
    if (!rule->keyed) *row = idm_wrap_to_row(*row, rule);
    return true;
}

#endif
