#include "data/packed.h"

#include <math.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kernels/common/scalar.h"

enum { EXPONENT_BITS = 0x7f800000 };

uint64_t idm_packed_hash(const char *sample) { return XXH3_64bits(sample, idm_load_u32(sample)); }

static const idm_table_config *table_of(const idm_config *config, int64_t feature) {
    return &config->tables[config->features[feature].table];
}

/* Returns where the next sample's ids go. */
static int64_t unpack_bags(const idm_config *config, const char *at, int64_t next,
                           int64_t *restrict ends, int64_t *restrict ids, float *restrict weights) {
    for (int64_t f = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        const bool wide = idm_rows_are_wide(table_of(config, f));
        int64_t count = (unsigned char)*at++;
        if (count == IDM_LONG_BAG) {
            count = idm_load_u32(at);
            at += sizeof(uint32_t);
        }
        for (ends[f] = next + count; next < ends[f]; next++) {
            ids[next] = wide ? (int64_t)idm_load_u64(at) : (int64_t)idm_load_u32(at);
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
    const int64_t columns = config->data.numeric_count, tasks = config->task_count;
    idm_unpack_numbers(sample, 0, columns, batch->numeric + row * columns);
    const char *at = sample + idm_packed_targets_at(config);
    if (idm_has_label_bit(config)) {
        batch->labels[row] = idm_packed_label_bit(sample);
    } else {
        memcpy(batch->labels + row * tasks, at, (size_t)tasks * sizeof(float));
        at += tasks * IDM_SIZE_OF(float);
    }
    if (config->data.weight) {
        batch->sample_weights[row] = idm_float_from_bits(idm_load_u32(at));
        at += sizeof(float);
    }
    if (config->data.group) {
        batch->groups[row] = (int64_t)idm_load_u64(at);
        at += sizeof(uint64_t);
    }
    return unpack_bags(config, at, first_id, batch->offsets + row * config->feature_count + 1,
                       batch->ids, batch->weights);
}

/* Returns where the bag ends, or NULL. */
static const char *check_bag(const idm_config *config, int64_t feature, const char *at,
                             const char *end, int64_t *ids) {
    const idm_table_config *table = table_of(config, feature);
    const bool wide = idm_rows_are_wide(table);
    const bool weighted = config->features[feature].weights != NULL;
    const int64_t entry_bytes = IDM_SIZE_OF(uint32_t) * (1 + wide + weighted);
    const int64_t longest = config->features[feature].max_length;
    int64_t count = 0;
    at = idm_take_count(at, end, &count);
    if (!at || end - at < count * entry_bytes || (longest > 0 && count > longest)) return NULL;
    for (*ids += count; count > 0; count--) {
        if (!table->keyed && (wide ? idm_load_u64(at) : idm_load_u32(at)) >= (uint64_t)table->rows)
            return NULL;
        at += entry_bytes;
        if (weighted && !idm_is_finite_at(at - sizeof(float))) return NULL;
    }
    return at;
}

static bool labels_are_valid(const idm_config *config, const char *sample) {
    int64_t present = 0;
    for (int64_t t = 0; t < config->task_count; t++) {
        const float label = idm_packed_label(config, sample, t);
        if (isnan(label)) continue;
        if (config->tasks[t].loss == IDM_LOSS_BCE ? label != 0.0f && label != 1.0f : isinf(label))
            return false;
        present++;
    }
    return present > 0;
}

bool idm_packed_head_is_valid(const idm_config *config, const char *sample) {
    const int64_t bags_at = idm_packed_bags_at(config);
    if (idm_load_u32(sample) < bags_at) return false;
    const char *at = sample + IDM_PACKED_NUMBERS_AT;
    bool infinite = false;
    for (int64_t c = 0; c < config->data.numeric_count; c++, at += sizeof(float))
        infinite |= (idm_load_u32(at) & INT32_MAX) == EXPONENT_BITS;
    if (config->data.weight) {
        at += idm_has_label_bit(config) ? 0 : config->task_count * IDM_SIZE_OF(float);
        if (idm_load_u32(at) >= EXPONENT_BITS) return false; /* negative, or not finite */
    }
    return !infinite && (idm_has_label_bit(config) || labels_are_valid(config, sample)) &&
           idm_packed_ids(sample) <= IDM_MAX_SAMPLE_IDS;
}

bool idm_packed_is_valid(const idm_config *config, const char *sample) {
    if (!idm_packed_head_is_valid(config, sample)) return false;
    const char *at = sample + idm_packed_bags_at(config), *end = sample + idm_load_u32(sample);
    int64_t ids = 0;
    for (int64_t f = 0; f < config->feature_count && at; f++)
        at = check_bag(config, f, at, end, &ids);
    return at == end && ids == idm_packed_ids(sample);
}
