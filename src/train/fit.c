#include "train/fit.h"

#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "config/settings.h"
#include "idembed/version.h"
#include "train/metadata.h"

#define IN_CHECKPOINT "in the checkpoint"

static json_t *member(const json_t *object, const char *section, const char *key) {
    return json_object_get(json_object_get(object, section), key);
}

/* Gives each feature its own spelling, if there is text to spell. A separator belongs to the file
 * and not to the model, and the size of a synthetic bag to the data. */
static bool reduce_features(json_t *settings, idm_use use, bool has_text) {
    json_t *features = json_object_get(settings, "features");
    bool done = true;
    for (size_t i = 0; i < json_array_size(features); i++) {
        json_t *feature = json_array_get(features, i);
        const bool exact = idm_spelling_in(settings, feature) == IDM_SPELLING_EXACT;
        json_object_del(feature, "separator");
        json_object_del(feature, "spelling");
        if (use != IDM_USE_RESUMING) json_object_del(feature, "bag");
        if (has_text && json_is_object(feature))
            done &= !json_object_set_new(feature, "spelling",
                                         json_string(exact ? "exact" : "canonical"));
    }
    json_object_del(json_object_get(settings, "data"), "spelling");
    return done;
}

/* Takes out the settings that only steer training, and that a stored model therefore leaves open. A
 * continued run needs each table's type of optimizer, for its state, and each task's target. */
static bool forget_training(json_t *settings, bool trains) {
    const json_t *usual = json_object_get(member(settings, "optimizer", "tables"), "type");
    const char *name = NULL;
    json_t *table = NULL, *tasks = json_object_get(settings, "tasks");
    bool done = true;
    json_object_foreach(json_object_get(settings, "tables"), name, table) {
        json_object_del(table, "max_rows");
        json_object_del(table, "admit_after");
        json_object_del(table, "evict_after");
        json_t *type = member(table, "optimizer", "type");
        if (trains && type && !json_equal(type, usual))
            done &= !json_object_set_new(table, "optimizer", json_pack("{sO}", "type", type));
        else
            json_object_del(table, "optimizer");
    }
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        json_object_del(json_array_get(tasks, i), "weight");
        if (!trains) json_object_del(json_array_get(tasks, i), "positive");
    }
    json_object_del(json_object_get(settings, "model"), "init");
    json_object_del(json_object_get(settings, "model"), "dropout");
    return done;
}

/* Picks what must match from a run's settings and its checkpoint's metadata. It changes `settings`,
 * and gives NULL without memory. */
static json_t *essentials(json_t *settings, const json_t *metadata, idm_use use, bool has_text) {
    if (!settings || !metadata || !reduce_features(settings, use, has_text)) return NULL;
    json_t *version = json_object_get(metadata, "numerics_version");
    json_t *picked = NULL;
    int failures = 0;
    if (use == IDM_USE_RESUMING) {
        picked = json_pack("{sO* sO*}", "numerics_version", version, "nondeterministic",
                           json_object_get(metadata, "nondeterministic"));
        failures |= json_object_update(picked, settings);
    } else {
        const bool whole = use >= IDM_USE_PREDICTION, trains = use == IDM_USE_CONTINUING;
        failures |= !forget_training(settings, trains);
        const json_t *optimizers = trains ? json_object_get(settings, "optimizer") : NULL;
        picked = json_pack("{sO* s{sO* sO*} sO* sO* sO* s{s{sO*} s{sO*}}}", "numerics_version",
                           whole ? version : NULL, "data", "numeric",
                           member(settings, "data", "numeric"), "numeric_transform",
                           member(settings, "data", "numeric_transform"), "tables",
                           whole ? json_object_get(settings, "tables") : NULL, "features",
                           json_object_get(settings, "features"), "model",
                           whole ? json_object_get(settings, "model") : NULL, "optimizer", "tables",
                           "type", member(optimizers, "tables", "type"), "dense", "type",
                           member(optimizers, "dense", "type"));
        json_t *tasks = whole ? json_object_get(settings, "tasks") : NULL;
        if (tasks) failures |= json_object_set(picked, "tasks", tasks);
    }
    /* Other products would give other scores, but a new run may train with them. */
    if (use == IDM_USE_PREDICTION || use == IDM_USE_RESUMING) {
        json_t *numerics = json_object_get(settings, "numerics");
        numerics = numerics ? json_copy(numerics) : json_pack("{ss}", "products", "fp32");
        if (use == IDM_USE_PREDICTION) json_object_del(numerics, "group");
        failures |= json_object_set_new(picked, "numerics", numerics);
    }
    if (!failures) return picked;
    json_decref(picked);
    return NULL;
}

/* Adds the differences to `why`, and uses up both objects. */
static idm_status compare(json_t *ours, json_t *theirs, const char *where, idm_error *why,
                          idm_error *error) {
    const bool built = ours && theirs;
    if (built) idm_describe_differences(ours, theirs, where, why);
    json_decref(ours);
    json_decref(theirs);
    return built ? IDM_OK : idm_out_of_memory(error, "the config");
}

static idm_status compare_settings(const idm_saved_run *run, idm_use use, const idm_config *config,
                                   idm_nondeterminism nondeterminism, idm_error *why,
                                   idm_error *error) {
    const bool has_text = idm_comes_from_text(config->data.format);
    const char *mode = idm_nondeterminism_word(nondeterminism);
    json_t *ours = idm_deciding_settings(config), *theirs = json_deep_copy(run->settings);
    json_t *our_arithmetic =
        json_pack("{so ss*}", "numerics_version", json_sprintf("%d", IDM_NUMERICS_VERSION),
                  "nondeterministic", mode);
    json_t *their_arithmetic = json_pack(
        "{ss* ss*}", "numerics_version", idm_checkpoint_text(run->checkpoint, "numerics_version"),
        "nondeterministic", idm_checkpoint_text(run->checkpoint, "nondeterministic"));
    const idm_status status =
        compare(essentials(ours, our_arithmetic, use, has_text),
                essentials(theirs, their_arithmetic, use, has_text), IN_CHECKPOINT, why, error);
    json_decref(their_arithmetic);
    json_decref(our_arithmetic);
    json_decref(theirs);
    json_decref(ours);
    return status;
}

bool idm_train_alike(const idm_config *a, const idm_config *b) {
    json_t *settings[] = {idm_deciding_settings(a), idm_deciding_settings(b)};
    for (int i = 0; i < 2; i++) idm_forget_reading(settings[i]);
    const bool alike = json_equal(settings[0], settings[1]);
    json_decref(settings[0]);
    json_decref(settings[1]);
    return alike;
}

/* The config's data section with no file names; NULL without memory. */
static json_t *data_section(const idm_config *config) {
    json_t *settings = idm_config_to_json(config, false);
    json_t *data = json_pack("{sO}", "data", json_object_get(settings, "data"));
    json_decref(settings);
    return data;
}

static json_t *target_of(const idm_config *config) {
    json_t *data = data_section(config);
    json_t *target = json_pack("{s{sO* sO*}}", "data", "label", member(data, "data", "label"),
                               "positive", member(data, "data", "positive"));
    json_decref(data);
    return target;
}

/* Only run.json names the label, since a checkpoint is the same for every form of its data. */
static idm_status compare_targets(const idm_saved_run *run, const idm_config *config,
                                  idm_error *why, idm_error *error) {
    if (!run->config || !idm_is_csv_or_parquet(run->config->data.format) ||
        !idm_is_csv_or_parquet(config->data.format))
        return IDM_OK;
    return compare(target_of(config), target_of(run->config), "in that run", why, error);
}

static idm_status refuse(const idm_saved_run *run, idm_use use, const char *why, idm_error *error) {
    const char *path = idm_checkpoint_path(run->checkpoint);
    switch (use) {
    case IDM_USE_WEIGHTS:
        return idm_fail(error, IDM_ERR_INVALID,
                        "train.init_from: the weights of %s are for other inputs: %s", path, why);
    case IDM_USE_PREDICTION:
        return idm_fail(error, IDM_ERR_INVALID, "%s is of another model: %s", path, why);
    case IDM_USE_CONTINUING:
        return idm_fail(error, IDM_ERR_INVALID, "train.continue_from: cannot continue %s: %s", path,
                        why);
    default:
        return idm_fail(error, IDM_ERR_INVALID, "cannot resume %s: %s", path, why);
    }
}

idm_status idm_check_config_fits(const idm_saved_run *run, idm_use use, const idm_config *config,
                                 idm_nondeterminism nondeterminism, idm_error *error) {
    if (!run->settings && use == IDM_USE_WEIGHTS) return IDM_OK;
    if (!run->settings || !idm_checkpoint_text(run->checkpoint, IDM_DATA_DIGEST_KEY))
        return idm_fail(error, IDM_ERR_DATA,
                        "%s: its metadata lacks the config or the data_digest, so it is damaged or "
                        "no trainer wrote it; train.init_from takes weights alone, and with "
                        "train.steps=0 makes a checkpoint of them",
                        idm_checkpoint_path(run->checkpoint));
    idm_error why = {""};
    IDM_TRY(compare_settings(run, use, config, nondeterminism, &why, error));
    if (use == IDM_USE_CONTINUING) IDM_TRY(compare_targets(run, config, &why, error));
    return *why.message ? refuse(run, use, why.message, error) : IDM_OK;
}

static void name_changed_splits(const idm_saved_run *run, const json_t *splits, idm_error *why) {
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++) {
        const char *name = idm_split_name(split);
        const long long now = json_integer_value(member(splits, name, "samples")),
                        before = json_integer_value(member(run->splits, name, "samples"));
        if (now != before)
            idm_describe(why, "%s; data.%s is %lld samples, but %lld samples before", why->message,
                         name, now, before);
        else if (now > 0 &&
                 !json_equal(json_object_get(splits, name), json_object_get(run->splits, name)))
            idm_describe(why, "%s; data.%s has other samples, or another order", why->message,
                         name);
    }
}

idm_status idm_check_data_fits(const idm_saved_run *run, const idm_trainer *trainer,
                               idm_error *error) {
    const char *theirs = idm_checkpoint_text(run->checkpoint, IDM_DATA_DIGEST_KEY);
    const idm_digest_digits ours = idm_digest_as_text(idm_data_digest(trainer->data));
    if (!strcmp(ours.text, theirs)) return IDM_OK;
    idm_error why;
    idm_describe(&why, "the data has changed: data_digest is %s, but %s " IN_CHECKPOINT, ours.text,
                 theirs);
    json_t *splits = idm_describe_splits(trainer);
    if (splits && run->splits)
        name_changed_splits(run, splits, &why);
    else
        idm_describe(&why, "%s; it covers the samples of data.train, data.validation and data.test",
                     why.message);
    json_decref(splits);
    if (run->config)
        IDM_TRY(compare(data_section(trainer->config), data_section(run->config), "before", &why,
                        error));
    idm_describe(&why, "%s; to train on with new data, start a run with train.continue_from",
                 why.message);
    return refuse(run, IDM_USE_RESUMING, why.message, error);
}
