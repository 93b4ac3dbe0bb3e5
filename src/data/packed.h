/* A parsed sample as bytes: little-endian, unaligned, and the same wherever it lies.
 *
 *   u32  its size in bytes
 *   u32  its count of ids * 2 + its label
 *   f32  each numeric column before the transform, NaN if missing
 *   then for each feature
 *     u8   the count of ids, or IDM_LONG_BAG and then the count as u32
 *     for each id: its row as u32, or u64 in a table that needs it; then its weight as f32, if the
 *     feature has weights */
#ifndef IDM_DATA_PACKED_H
#define IDM_DATA_PACKED_H

#include "config/config.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "samples are packed in the host's order");

enum {
    IDM_PACKED_IDS_AT = 4,
    IDM_PACKED_NUMBERS_AT = 8,
    IDM_LONG_BAG = 255,
    IDM_MAX_SAMPLE_IDS = 1 << 24
};

static inline bool idm_rows_are_wide(int64_t rows) { return rows > (int64_t)1 << 32; }

static inline uint32_t idm_load_u32(const char *at) {
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline char *idm_store_u32(char *at, uint32_t value) {
    memcpy(at, &value, sizeof value);
    return at + sizeof value;
}

#endif
