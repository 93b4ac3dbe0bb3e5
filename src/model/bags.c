#include "model/bags.h"

/* The offsets only move to later places, so the work goes from the last bag to the first. */
void idm_split_histories(idm_batch *batch, const idm_config *config) {
    const int64_t histories = idm_history_count(config), samples = batch->samples;
    if (histories == 0) return;
    const int64_t *from = batch->offsets + samples * config->feature_count;
    int64_t *to = batch->offsets + samples * idm_bags_per_sample(config);
    int64_t end = *to = *from;
    for (int64_t s = samples - 1; s >= 0; s--) {
        for (int64_t f = config->feature_count - 1, history = histories; f >= 0; f--) {
            const idm_feature_config *feature = &config->features[f];
            const int64_t first = *--from, bags = idm_bags_of_feature(feature);
            if (feature->attention)
                batch->lengths[--history * samples + s] = (int32_t)(end - first);
            to -= bags;
            for (int64_t i = 0; i < bags; i++) to[i] = idm_min(first + i, end);
            end = first;
        }
    }
}
