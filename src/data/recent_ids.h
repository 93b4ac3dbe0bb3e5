/* A cache of the rows of short cells. Most columns of text have few values, and finding a cell here
 * is quicker than checking its spelling and hashing it, which both branch on its length. */
#ifndef IDM_DATA_RECENT_IDS_H
#define IDM_DATA_RECENT_IDS_H

#include "data/cells.h"
#include "data/portable.h"

enum { IDM_RECENT_WORDS = 4, IDM_RECENT_BYTES = 8 * IDM_RECENT_WORDS, IDM_RECENT_BITS = 10 };

typedef struct idm_recent_key {
    uint64_t text[IDM_RECENT_WORDS]; /* padded with zeros */
    uint64_t feature_and_length;     /* never 0 */
} idm_recent_key;

typedef struct idm_recent_bag {
    uint64_t row;
    uint8_t count; /* 0 for a gap, else 1 */
    uint8_t portable_bytes;
    char portable[1 + IDM_LONGEST_PORTABLE_ID]; /* the bag in that form, if it is asked for */
} idm_recent_bag;

typedef struct idm_recent_id {
    idm_recent_key key;
    idm_recent_bag bag;
} idm_recent_id;

/* Start it zeroed. */
typedef struct idm_recent_ids {
    idm_recent_id entries[1 << IDM_RECENT_BITS];
} idm_recent_ids;

/* The cell has at most IDM_RECENT_BYTES, and that many may be read. */
IDM_INLINE idm_recent_key idm_recent_key_of(idm_span cell, int64_t feature) {
    static const uint64_t ones_then_zeros[2 * IDM_RECENT_WORDS] = {UINT64_MAX, UINT64_MAX,
                                                                   UINT64_MAX, UINT64_MAX};
    const char *mask = (const char *)ones_then_zeros + IDM_RECENT_BYTES - cell.length;
    idm_recent_key key = {.feature_and_length = (uint64_t)((feature + 1) << 8 | cell.length)};
    for (int64_t i = 0; i < IDM_RECENT_WORDS; i++)
        key.text[i] = idm_load_u64(cell.text + 8 * i) & idm_load_u64(mask + 8 * i);
    return key;
}

/* The one entry that may have this key. */
IDM_INLINE idm_recent_id *idm_recent_entry(idm_recent_ids *recent, const idm_recent_key *key) {
    const uint64_t odd = 0x9e3779b97f4a7c15u;
    uint64_t hash = key->feature_and_length * odd;
    for (int i = 0; i < IDM_RECENT_WORDS; i++) hash += key->text[i] * (uint64_t)(2 * i + 1);
    return &recent->entries[(hash ^ hash >> 32) * odd >> (64 - IDM_RECENT_BITS)];
}

IDM_INLINE bool idm_recent_has(const idm_recent_id *entry, const idm_recent_key *key) {
    uint64_t differences = entry->key.feature_and_length ^ key->feature_and_length;
    for (int i = 0; i < IDM_RECENT_WORDS; i++) differences |= entry->key.text[i] ^ key->text[i];
    return differences == 0;
}

#endif
