#include "train/metadata.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/settings.h"
#include "train/saved_run.h"

static void keep_only(json_t *object, const char *const *keys) {
    const char *key = NULL;
    json_t *value = NULL;
    void *next = NULL;
    json_object_foreach_safe(object, next, key, value) {
        const char *const *kept = keys;
        while (*kept && strcmp(*kept, key) != 0) kept++;
        if (!*kept) json_object_del(object, key);
    }
}

json_t *idm_deciding_settings(const idm_config *config) {
    static const char *const of_data[] = {"numeric", "numeric_transform", "shuffle", "spelling",
                                          NULL};
    static const char *const of_train[] = {"batch", "clip_norm", NULL};
    json_t *json = idm_config_to_json(config, false);
    if (!json) return NULL;
    keep_only(json_object_get(json, "data"), of_data);
    keep_only(json_object_get(json, "train"), of_train);
    if (idm_reals_to_strings(json)) return json;
    json_decref(json);
    return NULL;
}

json_t *idm_describe_splits(const idm_trainer *trainer) {
    const bool generated = trainer->config->data.format == IDM_FORMAT_SYNTHETIC;
    json_t *splits = json_object();
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++) {
        const json_int_t samples = idm_data_samples(trainer->data, split);
        if (samples == 0) continue;
        const idm_digest_digits digest =
            idm_digest_as_text(idm_data_split_digest(trainer->data, split));
        json_t *entry =
            json_pack("{sI ss*}", "samples", samples, "digest", generated ? NULL : digest.text);
        if (json_object_set_new(splits, idm_split_name(split), entry) == 0) continue;
        json_decref(splits);
        return NULL;
    }
    return splits;
}

/* Metadata holds only strings. This uses up `json`. */
static json_t *as_string(json_t *json) {
    char *text = json_dumps(json, JSON_COMPACT);
    json_t *string = json_string(text);
    free(text);
    json_decref(json);
    return string;
}

json_t *idm_trainer_metadata(const idm_trainer *trainer) {
    const idm_lineage *lineage = &trainer->lineage;
    json_t *metadata = json_pack("{ss so so ss*}", IDM_DATA_DIGEST_KEY,
                                 idm_digest_as_text(idm_data_digest(trainer->data)).text,
                                 IDM_CONFIG_KEY, as_string(idm_deciding_settings(trainer->config)),
                                 IDM_SPLITS_KEY, as_string(idm_describe_splits(trainer)),
                                 IDM_PARENT_KEY, *lineage->parent ? lineage->parent : NULL);
    if (!lineage->continued ||
        json_object_set_new(metadata, IDM_PARENT_STEP_KEY,
                            json_sprintf("%" PRId64, lineage->first_step)) == 0)
        return metadata;
    json_decref(metadata);
    return NULL;
}
