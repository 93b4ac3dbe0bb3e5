/* A parsed sample as bytes: little-endian, unaligned, and the same wherever it lies.
 *
 *   u32  its size in bytes
 *   u32  its count of ids * 2, + its label if the config has just one task, of bce
 *   f32  each numeric column before the transform, NaN if missing
 *   f32  with other tasks than that, each one's label, NaN if missing
 *   f32  with data.weight, its weight
 *   u64  with data.group, its group's key
 *   then for each feature
 *     u8   the count of ids, or IDM_LONG_BAG and then the count as u32
 *     for each id: its row as u32, or u64 in a table that needs it, or its key as u64; then its
 * weight as f32, if the feature has weights */
#ifndef IDM_DATA_PACKED_H
#define IDM_DATA_PACKED_H

#include "data/batch.h"
#include "data/buffer.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "samples are packed in the host's order");

enum {
    IDM_PACKED_IDS_AT = 4,
    IDM_PACKED_NUMBERS_AT = 8,
    IDM_LONG_BAG = 255,
    IDM_LONGEST_COUNT = 5,  /* in bytes */
    IDM_LONGEST_ENTRY = 13, /* a portable id and its weight */
    IDM_MAX_SAMPLE_IDS = 1 << 24
};

static inline bool idm_rows_are_wide(const idm_table_config *table) {
    return table->keyed || table->rows > (int64_t)1 << 32;
}

static inline bool idm_has_label_bit(const idm_config *config) {
    return config->task_count == 1 && config->tasks->loss == IDM_LOSS_BCE;
}

/* Where a sample's labels, weight and group begin, and where its bags do. */
static inline int64_t idm_packed_targets_at(const idm_config *config) {
    return IDM_PACKED_NUMBERS_AT + config->data.numeric_count * IDM_SIZE_OF(float);
}

static inline int64_t idm_packed_bags_at(const idm_config *config) {
    const int64_t floats =
        (idm_has_label_bit(config) ? 0 : config->task_count) + !!config->data.weight;
    return idm_packed_targets_at(config) + floats * IDM_SIZE_OF(float) +
           (config->data.group ? IDM_SIZE_OF(uint64_t) : 0);
}

static inline uint32_t idm_load_u32(const char *at) {
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline uint64_t idm_load_u64(const char *at) {
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline char *idm_store_u32(char *at, uint32_t value) {
    memcpy(at, &value, sizeof value);
    return at + sizeof value;
}

static inline int64_t idm_packed_ids(const char *sample) {
    return idm_load_u32(sample + IDM_PACKED_IDS_AT) / 2;
}

static inline bool idm_packed_label_bit(const char *sample) {
    return idm_load_u32(sample + IDM_PACKED_IDS_AT) % 2;
}

static inline float idm_packed_label(const idm_config *config, const char *sample, int64_t task) {
    if (idm_has_label_bit(config)) return idm_packed_label_bit(sample);
    float label;
    memcpy(&label, sample + idm_packed_targets_at(config) + task * IDM_SIZE_OF(float),
           sizeof label);
    return label;
}

static inline char *idm_put_count(char *at, int64_t count) {
    *at++ = (char)idm_min(count, IDM_LONG_BAG);
    return count < IDM_LONG_BAG ? at : idm_store_u32(at, (uint32_t)count);
}

/* Reads a bag's count from bytes that nobody vouches for. Returns where its ids begin, or NULL. */
static inline const char *idm_take_count(const char *at, const char *end, int64_t *count) {
    if (at == end) return NULL;
    *count = (unsigned char)*at++;
    if (*count < IDM_LONG_BAG) return at;
    if (end - at < IDM_SIZE_OF(uint32_t) || idm_load_u32(at) > IDM_MAX_BAG) return NULL;
    *count = idm_load_u32(at);
    return at + sizeof(uint32_t);
}

static inline bool idm_is_finite_at(const char *at) {
    return (idm_load_u32(at) & INT32_MAX) < 0x7f800000;
}

/* Writes the two words with which a sample begins. */
static inline void idm_finish_sample(char *sample, int64_t bytes, int64_t ids, bool label) {
    idm_store_u32(idm_store_u32(sample, (uint32_t)bytes), (uint32_t)(ids * 2 + label));
}

static inline void idm_unpack_numbers(const char *sample, int64_t first, int64_t count,
                                      float *out) {
    memcpy(out, sample + IDM_PACKED_NUMBERS_AT + first * IDM_SIZE_OF(float),
           (size_t)count * sizeof(float));
}

uint64_t idm_packed_hash(const char *sample);

/* Unpacks a sample into `row` of the batch, with its ids from `first_id` on. Returns where they
 * end. */
int64_t idm_unpack_sample(const idm_config *config, const char *sample, int64_t row,
                          int64_t first_id, const idm_batch *batch);

/* Whether bytes from outside, as many as they say, are a sample for this config. */
bool idm_packed_is_valid(const idm_config *config, const char *sample);
/* The same for all that comes before the bags. */
bool idm_packed_head_is_valid(const idm_config *config, const char *sample);

#endif
