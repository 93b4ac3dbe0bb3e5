#include "data/packed.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kernels/common/scalar.h"

enum { EXPONENT_BITS = 0x7f800000 };

uint64_t idm_packed_hash(const char *sample) { return XXH3_64bits(sample, idm_load_u32(sample)); }

static int64_t rows_of(const idm_config *config, int64_t feature) {
    return config->tables[config->features[feature].table].rows;
}

/* Returns where the next sample's ids go. */
static int64_t unpack_bags(const idm_config *config, const char *at, int64_t next,
                           int64_t *restrict ends, int64_t *restrict ids, float *restrict weights) {
    for (int64_t f = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        const bool wide = idm_rows_are_wide(rows_of(config, f));
        int64_t count = (unsigned char)*at++;
        if (count == IDM_LONG_BAG) {
            count = idm_load_u32(at);
            at += sizeof(uint32_t);
        }
        for (ends[f] = next + count; next < ends[f]; next++) {
            ids[next] = idm_load_u32(at);
            if (wide) ids[next] |= (int64_t)idm_load_u32(at + sizeof(uint32_t)) << 32;
            at += wide ? sizeof(uint64_t) : sizeof(uint32_t);
            if (!weights) continue;
            weights[next] = feature->weights ? idm_float_from_bits(idm_load_u32(at)) : 1.0f;
            if (feature->weights) at += sizeof(float);
        }
    }
    return next;
}

int64_t idm_unpack_sample(const idm_config *config, const char *sample, int64_t row,
                          int64_t first_id, const idm_batch *batch) {
    const int64_t columns = config->data.numeric_count;
    batch->labels[row] = idm_packed_label(sample);
    idm_unpack_numbers(sample, 0, columns, batch->numeric + row * columns);
    return unpack_bags(config, sample + IDM_PACKED_NUMBERS_AT + columns * IDM_SIZE_OF(float),
                       first_id, batch->offsets + row * config->feature_count + 1, batch->ids,
                       batch->weights);
}

idm_status idm_pack_sample(const idm_config *config, const idm_batch *batch, int64_t row,
                           idm_buffer *out, idm_error *error) {
    const int64_t features = config->feature_count, *ends = batch->offsets + row * features + 1;
    const int64_t ids = ends[features - 1] - ends[-1];
    const int64_t number_bytes = config->data.numeric_count * IDM_SIZE_OF(float);
    out->size = 0;
    IDM_TRY(idm_buffer_reserve(out,
                               IDM_PACKED_NUMBERS_AT + number_bytes + features * IDM_LONGEST_COUNT +
                                   ids * IDM_LONGEST_ENTRY,
                               error));
    char *at = idm_store_u32(out->bytes + IDM_PACKED_IDS_AT,
                             (uint32_t)(2 * ids + (batch->labels[row] > 0.0f)));
    memcpy(at, batch->numeric + row * config->data.numeric_count, (size_t)number_bytes);
    at += number_bytes;
    for (int64_t f = 0; f < features; f++) {
        const int64_t count = ends[f] - ends[f - 1];
        const bool wide = idm_rows_are_wide(rows_of(config, f));
        *at++ = (char)idm_min(count, IDM_LONG_BAG);
        if (count >= IDM_LONG_BAG) at = idm_store_u32(at, (uint32_t)count);
        for (int64_t i = ends[f - 1]; i < ends[f]; i++) {
            at = idm_store_u32(at, (uint32_t)batch->ids[i]);
            if (wide) at = idm_store_u32(at, (uint32_t)(batch->ids[i] >> 32));
            if (config->features[f].weights)
                at = idm_store_u32(at, idm_float_bits(batch->weights[i]));
        }
    }
    out->size = at - out->bytes;
    idm_store_u32(out->bytes, (uint32_t)out->size);
    return IDM_OK;
}

/* Returns where the bag ends, or NULL. */
static const char *check_bag(const idm_config *config, int64_t feature, const char *at,
                             const char *end, int64_t *ids) {
    const uint64_t rows = (uint64_t)rows_of(config, feature);
    const bool wide = idm_rows_are_wide((int64_t)rows);
    const bool weighted = config->features[feature].weights != NULL;
    const int64_t entry_bytes = IDM_SIZE_OF(uint32_t) * (1 + wide + weighted);
    if (at == end) return NULL;
    int64_t count = (unsigned char)*at++;
    if (count == IDM_LONG_BAG) {
        if (end - at < IDM_SIZE_OF(uint32_t) || idm_load_u32(at) > IDM_MAX_BAG) return NULL;
        count = idm_load_u32(at);
        at += sizeof(uint32_t);
    }
    if (end - at < count * entry_bytes) return NULL;
    for (*ids += count; count > 0; count--) {
        if ((wide ? idm_load_u64(at) : idm_load_u32(at)) >= rows) return NULL;
        at += entry_bytes;
        if (weighted && (idm_load_u32(at - sizeof(float)) & EXPONENT_BITS) == EXPONENT_BITS)
            return NULL;
    }
    return at;
}

bool idm_packed_is_valid(const idm_config *config, const char *sample) {
    const int64_t size = idm_load_u32(sample), columns = config->data.numeric_count;
    if (size < IDM_PACKED_NUMBERS_AT + columns * IDM_SIZE_OF(float)) return false;
    const char *at = sample + IDM_PACKED_NUMBERS_AT, *end = sample + size;
    bool infinite = false;
    for (int64_t c = 0; c < columns; c++, at += sizeof(float))
        infinite |= (idm_load_u32(at) & INT32_MAX) == EXPONENT_BITS;
    int64_t ids = 0;
    for (int64_t f = 0; f < config->feature_count && at; f++)
        at = check_bag(config, f, at, end, &ids);
    return !infinite && at == end && ids == idm_packed_ids(sample) && ids <= IDM_MAX_SAMPLE_IDS;
}
