/* Which samples of which prepared files a config means. docs/reference/binary-data.md has the
 * rules. */
#include "data/prepared_splits.h"

#include "base/text.h"
#include "data/prepared_file.h"
#include "data/prepared_reading.h"

typedef enum how_named {
    BY_PATH,       /* the entry names the file */
    BY_DEFAULT,    /* the split is the training files' own */
    BY_OLD_ENTRIES /* the same, and the config still names what it was made from */
} how_named;

typedef struct chooser {
    idm_joined *joined;
    idm_split split;
    how_named how;
    int64_t opened;             /* for this split */
    int64_t divided, undivided; /* training files, by whether they had fractions */
    /* The reading that all files must share, and the first file that had it. */
    json_t *reading;
    char *reading_path;
} chooser;

static void release_chooser(chooser *c) {
    json_decref(c->reading);
    free(c->reading_path);
}

static idm_status check_reading(chooser *c, const idm_prepared_file *file, idm_error *error) {
    const char *path = file->base.path;
    if (c->reading) {
        IDM_TRY(idm_check_same_reading(c->reading, c->reading_path, file->reading, path, error));
    } else if (!json_is_null(file->reading)) {
        c->reading = json_incref(file->reading);
        c->reading_path = strdup(path);
        if (!c->reading_path) return idm_out_of_memory(error, "the data");
    }
    return idm_check_reading(file->reading, c->joined->config, path, error);
}

static idm_split first_drawn(const idm_data_config *data) {
    return data->test_fraction > 0.0 ? IDM_TEST : IDM_VALIDATION;
}

static bool is_divided(const idm_prepared_file *file) {
    return file->fractions[IDM_VALIDATION] > 0.0 || file->fractions[IDM_TEST] > 0.0;
}

/* The cells that data.split_by names are not in the file, so only `prepare` can split by them. */
static idm_status check_split_by(const idm_data_config *data, const idm_prepared_file *file,
                                 idm_error *error) {
    if (!is_divided(file) && data->split_by.count > 0)
        return idm_fail(error, IDM_ERR_INVALID,
                        "data.split_by needs the text, but %s was prepared with no %s_fraction; "
                        "prepare the data again with both keys",
                        file->base.path, idm_split_name(first_drawn(data)));
    json_t *ours = idm_names_as_json(data->split_by);
    if (!ours) return idm_out_of_memory(error, "the config");
    const idm_status status = idm_check_prepared_value(
        "data.split_by", ours, json_object_get(file->description, "split_by"), file->base.path,
        error);
    json_decref(ours);
    return status;
}

static idm_status check_division(chooser *c, const idm_prepared_file *file, idm_error *error) {
    const idm_data_config *data = &c->joined->config->data;
    if (!idm_has_fractions(data)) return IDM_OK;
    const char *drawn = idm_split_name(first_drawn(data));
    ++*(is_divided(file) ? &c->divided : &c->undivided);
    if (c->divided > 0 && c->undivided > 0)
        return idm_fail(error, IDM_ERR_INVALID,
                        "data.%s_fraction: some files of data.train were prepared with it and "
                        "some without, as far as %s; prepare them alike",
                        drawn, file->base.path);
    for (idm_split split = IDM_TEST; is_divided(file) && split > IDM_TRAIN; split--)
        if (file->fractions[split] != idm_fraction_of(data, split))
            return idm_fail(
                error, IDM_ERR_INVALID,
                "data.%s_fraction is %s, but %s was prepared with %s; change it back, or "
                "prepare the data again",
                idm_split_name(split), idm_real_as_text(idm_fraction_of(data, split), 15).text,
                file->base.path, idm_real_as_text(file->fractions[split], 15).text);
    if (is_divided(file) && file->header.seed != data->seed)
        return idm_fail(error, IDM_ERR_INVALID,
                        "data.seed is %llu, but the %s split of %s was drawn with %llu; change it "
                        "back, or prepare the data again",
                        (unsigned long long)data->seed, drawn, file->base.path,
                        (unsigned long long)file->header.seed);
    return check_split_by(data, file, error);
}

static idm_status check_old_entries(const chooser *c, const idm_prepared_file *file,
                                    idm_error *error) {
    const idm_config *config = c->joined->config;
    if (idm_was_prepared_from(file->description, config, c->split)) return IDM_OK;
    const idm_file_config *entry = config->data.splits[c->split].files;
    return idm_fail(error, IDM_ERR_DATA,
                    "%s: data.%s: %s is neither a prepared file nor what %s has as its %s split; "
                    "prepare it too, or take that split with --set data.%s=%s, or set data.format "
                    "to read text",
                    entry->place, idm_split_name(c->split), entry->path, file->base.path,
                    idm_split_name(c->split), idm_split_name(c->split), file->base.path);
}

/* A file of training samples alone can serve as any split. */
static idm_status choose_named(const chooser *c, idm_prepared_file *file, idm_stretch *stretch,
                               idm_error *error) {
    const uint64_t *samples = file->header.samples;
    const bool has_held_out = samples[IDM_VALIDATION] > 0 || samples[IDM_TEST] > 0;
    *stretch = idm_prepared_stretch(file, has_held_out ? c->split : IDM_TRAIN);
    if (stretch->count > 0 || !has_held_out) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA,
                    "data.%s: %s has no %s split; prepare it with one, or leave the key out",
                    idm_split_name(c->split), file->base.path, idm_split_name(c->split));
}

static idm_status open_stretch(void *context, const char *path, idm_stretch *stretch,
                               idm_error *error) {
    chooser *c = context;
    idm_prepared_file *file = NULL;
    const idm_status status = idm_prepared_open(path, c->joined->config, &file, error);
    if (!file) return status;
    stretch->file = &file->base;
    IDM_TRY(status);
    IDM_TRY(check_reading(c, file, error));
    if (c->split == IDM_TRAIN) IDM_TRY(check_division(c, file, error));
    if (file->header.overlaps && c->split != IDM_TRAIN)
        idm_source_warn_of_overlap(
            &c->joined->base, "the data was prepared with rows that overlap between data.train "
                              "and a held-out split, so the evaluation will look too good");
    if (c->how == BY_PATH) return choose_named(c, file, stretch, error);
    if (c->how == BY_OLD_ENTRIES && c->opened++ > 0)
        return IDM_OK; /* the first file has them all */
    if (c->how == BY_OLD_ENTRIES) IDM_TRY(check_old_entries(c, file, error));
    *stretch = idm_prepared_stretch(file, c->split);
    return IDM_OK;
}

static idm_status join_split(chooser *c, idm_split split, how_named how, idm_error *error) {
    const idm_split_config *named =
        &c->joined->config->data.splits[how == BY_PATH ? split : IDM_TRAIN];
    c->split = split;
    c->how = how;
    c->opened = 0;
    for (int64_t i = 0; i < named->file_count; i++) {
        idm_file_config entry = named->files[i];
        if (how != BY_PATH)
            entry = (idm_file_config){entry.path, entry.pattern, 0, -1, entry.place};
        IDM_TRY(idm_join_entry(c->joined, split, &entry, open_stretch, c, error));
    }
    return IDM_OK;
}

static bool names_prepared_files(const idm_data_config *data, idm_split split) {
    idm_file_list files;
    const bool prepared =
        idm_list_entry(data->format, split, data->splits[split].files, &files, NULL) == IDM_OK &&
        idm_is_prepared_file(files.items[0].path);
    idm_file_list_release(&files);
    return prepared;
}

static bool names_held_out(const idm_data_config *data) {
    return idm_has_fractions(data) || data->splits[IDM_VALIDATION].file_count > 0 ||
           data->splits[IDM_TEST].file_count > 0;
}

bool idm_prepared_implies_split(const idm_config *config, idm_split split) {
    if (names_held_out(&config->data)) return false;
    chooser c = {.joined = idm_joined_create(config)};
    if (!c.joined) return true;
    const bool implied = join_split(&c, split, BY_DEFAULT, NULL) != IDM_OK || c.joined->rows > 0;
    c.joined->base.ops->destroy(&c.joined->base);
    release_chooser(&c);
    return implied;
}

static idm_status join_splits(chooser *c, const idm_data_options *options, idm_error *error) {
    idm_joined *joined = c->joined;
    const idm_data_config *data = &joined->config->data;
    if (idm_config_to_read(joined->config, options).data.splits[IDM_TRAIN].file_count > 0)
        IDM_TRY(join_split(c, IDM_TRAIN, BY_PATH, error));
    joined->divided = c->undivided > 0;
    for (idm_split split = IDM_VALIDATION; split < IDM_SPLIT_COUNT; split++) {
        if (options->skipped[split]) continue;
        if (data->splits[split].file_count > 0)
            IDM_TRY(join_split(
                c, split, names_prepared_files(data, split) ? BY_PATH : BY_OLD_ENTRIES, error));
        else if (!names_held_out(data) || (idm_fraction_of(data, split) > 0.0 && c->divided > 0))
            IDM_TRY(join_split(c, split, BY_DEFAULT, error));
    }
    return IDM_OK;
}

idm_status idm_join_prepared(idm_joined *joined, const idm_data_options *options,
                             idm_error *error) {
    chooser c = {.joined = joined};
    const idm_status status = join_splits(&c, options, error);
    release_chooser(&c);
    return status;
}

/* A held-out split that names no prepared file comes from the training files. */
static idm_split first_split_named(const idm_data_config *data, const bool *skipped) {
    for (idm_split split = IDM_TRAIN; skipped && split < IDM_SPLIT_COUNT; split++)
        if (!skipped[split] && data->splits[split].file_count > 0 &&
            names_prepared_files(data, split))
            return split;
    return IDM_TRAIN;
}

json_t *idm_prepared_reading(const idm_config *config, const bool *skipped) {
    const idm_data_config *data = &config->data;
    if (data->format != IDM_FORMAT_PREPARED) return NULL;
    const idm_split split = first_split_named(data, skipped);
    idm_file_list files = {0};
    idm_prepared_file *file = NULL;
    json_t *reading = NULL;
    if (data->splits[split].file_count > 0 &&
        idm_list_entry(data->format, split, data->splits[split].files, &files, NULL) == IDM_OK &&
        idm_prepared_open(files.items[0].path, config, &file, NULL) == IDM_OK)
        reading = json_incref(file->reading);
    if (file) file->base.ops->close(&file->base);
    idm_file_list_release(&files);
    return reading;
}

idm_status idm_prepared_lend_reading(idm_config *config, const bool *skipped, idm_arena **arena,
                                     idm_error *error) {
    json_t *reading = idm_prepared_reading(config, skipped);
    const idm_status status = reading ? idm_lend_reading(reading, config, arena, error) : IDM_OK;
    json_decref(reading);
    return status;
}
