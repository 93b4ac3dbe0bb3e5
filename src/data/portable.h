/* A portable sample serves keyed tables, and fixed ones of any rows. It is laid out as in packed.h,
 * but no bag is cut to max_length, and an id is a byte for its kind and then what that kind needs.
 * That is enough to find the row or key that the id's text would give. */
#ifndef IDM_DATA_PORTABLE_H
#define IDM_DATA_PORTABLE_H

#include "data/bare.h"

typedef enum idm_id_kind {
    IDM_ID_HEX,      /* u32: eight hexadecimal digits, with small letters */
    IDM_ID_SMALL,    /* u32: an integer */
    IDM_ID_LARGE,    /* u64: an integer */
    IDM_ID_NEGATIVE, /* u64: an integer's magnitude */
    IDM_ID_HASH,     /* u64: the hash of other text */
    IDM_ID_TEXT,     /* u32 bytes, and then the text */
    IDM_ID_KIND_BITS = 0x0f,
    /* Either of these may be added to a kind. */
    IDM_ID_BASE_16 = 0x10, /* `ids: index` and `mod` read the text as hexadecimal */
    IDM_ID_BINARY = 0x20   /* the integer never was text, so `ids: hash` is `mod` */
} idm_id_kind;

enum { IDM_LONGEST_PORTABLE_ID = 9 }; /* in bytes, without any text */

/* The functions that put an id return where it ends. They may write IDM_LONGEST_PORTABLE_ID bytes.
 */
IDM_INLINE char *idm_put_id_of_kind(char *at, int kind, uint64_t value) {
    *at = (char)kind;
    memcpy(at + 1, &value, sizeof value);
    return at + 1 + ((kind & IDM_ID_KIND_BITS) <= IDM_ID_SMALL ? sizeof(uint32_t) : sizeof value);
}

IDM_INLINE char *idm_put_integer_id(char *at, uint64_t bits, bool negative, int flags) {
    const int kind = negative ? IDM_ID_NEGATIVE : bits > UINT32_MAX ? IDM_ID_LARGE : IDM_ID_SMALL;
    return idm_put_id_of_kind(at, kind | flags, negative ? -bits : bits);
}

IDM_INLINE char *idm_put_id_text(char *at, idm_span id, const idm_id_rule *rule) {
    *at = (char)(IDM_ID_TEXT | (rule->hexadecimal ? IDM_ID_BASE_16 : 0));
    at = idm_store_u32(at + 1, (uint32_t)id.length);
    memcpy(at, id.text, (size_t)id.length);
    return at + id.length;
}

/* `id` is spelled as it would be hashed. Returns NULL for one that needs idm_put_id_text. */
IDM_INLINE char *idm_put_portable_id(char *at, idm_span id, const idm_id_rule *rule) {
    uint64_t value = 0;
    if (!rule->hexadecimal && idm_is_own_key(id, &value))
        return idm_put_integer_id(at, value, *id.text == '-', 0);
    if (id.length == 8 && idm_parse_hex_word(id.text, 0, &value))
        return idm_put_id_of_kind(at, IDM_ID_HEX | (rule->hexadecimal ? IDM_ID_BASE_16 : 0), value);
    if (rule->hexadecimal || rule->mapping != IDM_IDS_HASH) return NULL;
    return idm_put_id_of_kind(at, IDM_ID_HASH, XXH3_64bits(id.text, (size_t)id.length));
}

/* What fits portable samples to one config's tables. */
typedef struct idm_fitter {
    const idm_config *config;
    struct idm_fit_rule *rules; /* by feature */
} idm_fitter;

/* Release the fitter even if this fails. Any number of threads may share it. */
IDM_NODISCARD idm_status idm_fitter_init(idm_fitter *fitter, const idm_config *config,
                                         idm_error *error);
void idm_fitter_release(idm_fitter *fitter);

/* The room that fitting a sample of so many bytes needs. */
static inline int64_t idm_fitted_bytes(int64_t bytes) { return 2 * bytes + IDM_LONGEST_ENTRY; }

enum { IDM_FITS = -1, IDM_MALFORMED = -2 };

/* Writes the packed sample for a portable one, whose bytes may come from outside. Returns IDM_FITS,
 * IDM_MALFORMED, or the feature with an id that its table cannot take. */
int64_t idm_fit_sample(const idm_fitter *fitter, const char *portable, char *packed);

/* Appends the packed form of one bag that the parser has made for the fitter's config. `packed` has
 * room for it. Returns how many ids max_length has cut. */
int64_t idm_fit_bag(const idm_fitter *fitter, int64_t feature, idm_span bag, idm_buffer *packed);

#endif
