#include "train/held_out.h"

#include "base/alloc.h"
#include "base/text.h"
#include "data/file_list.h"
#include "data/overlap.h"

static bool is_text(const idm_config *config) { return idm_has_cells(config->data.format); }

json_t *idm_list_training_files(const idm_config *config) {
    if (!is_text(config)) return NULL;
    idm_file_list files = {0};
    json_t *paths = idm_list_files(&config->data, &files, NULL) == IDM_OK ? json_array() : NULL;
    for (int64_t i = 0; paths && i < files.count; i++)
        if (files.items[i].split == IDM_TRAIN)
            json_array_append_new(paths, idm_absolute_path_as_json(files.items[i].path));
    idm_file_list_release(&files);
    return paths;
}

static bool can_be_listed(idm_data_format format, const idm_file_config *entry) {
    idm_file_list files = {0};
    const bool listed = idm_list_entry(format, IDM_TRAIN, entry, &files, NULL) == IDM_OK;
    idm_file_list_release(&files);
    return listed;
}

/* Fills `entries` with those of the run's training entries that are still there, and counts them.
 * Where run.json lists the files and no entry picks rows, each file is an entry. */
static int64_t list_trained(const idm_saved_run *run, const json_t *paths,
                            idm_file_config *entries) {
    const idm_data_config *data = &run->config->data;
    const idm_split_config *train = &data->splits[IDM_TRAIN];
    bool by_file = json_array_size(paths) > 0;
    for (int64_t i = 0; i < train->file_count; i++) by_file &= train->files[i].to < 0;
    int64_t count = 0;
    for (int64_t i = 0; i < (by_file ? (int64_t)json_array_size(paths) : train->file_count); i++) {
        const char *path = by_file ? json_string_value(json_array_get(paths, (size_t)i)) : NULL;
        entries[count] = by_file ? (idm_file_config){.path = (char *)(path ? path : ""),
                                                     .to = -1,
                                                     .place = train->files->place}
                                 : train->files[i];
        count += can_be_listed(data->format, &entries[count]);
    }
    return count;
}

static bool shares_rows(const idm_saved_run *run, const idm_config *config, idm_split source) {
    if (!run->config || !is_text(run->config) || !is_text(config)) return false;
    const json_t *paths = json_object_get(run->summary, IDM_TRAINING_FILES_KEY);
    const int64_t most =
        (int64_t)json_array_size(paths) + run->config->data.splits[IDM_TRAIN].file_count;
    idm_file_config *entries = idm_calloc(most, sizeof *entries);
    if (!entries) return false;
    idm_data_config both = {.format = config->data.format};
    both.splits[IDM_TRAIN].files = entries;
    both.splits[IDM_TRAIN].file_count = list_trained(run, paths, entries);
    both.splits[IDM_TEST] = config->data.splits[source];
    idm_error overlap = {""};
    idm_warn_of_text_overlap(&both, &overlap);
    free(entries);
    return *overlap.message != 0;
}

static bool same_names(idm_names a, idm_names b) {
    for (int64_t i = 0; i < a.count && a.count == b.count; i++)
        if (strcmp(a.items[i], b.items[i]) != 0) return false;
    return a.count == b.count;
}

/* A smaller fraction draws some of the samples that a larger one does. The validation split
 * is drawn from what the test split leaves. */
static bool draws_within(const idm_config *config, const idm_config *run, idm_split split) {
    const idm_data_config *ours = &config->data, *theirs = &run->data;
    if (split == IDM_VALIDATION && ours->test_fraction != theirs->test_fraction) return false;
    return ours->split_by.count > 0 && same_names(ours->split_by, theirs->split_by) &&
           ours->seed == theirs->seed &&
           idm_fraction_of(ours, split) <= idm_fraction_of(theirs, split) &&
           same_names(config->tasks->positive.values, run->tasks->positive.values);
}

idm_provenance idm_provenance_of(const idm_saved_run *run, const idm_config *config,
                                 const idm_data *data, idm_split split) {
    /* A generator's splits never share a sample. */
    if (config->data.format == IDM_FORMAT_SYNTHETIC) return (idm_provenance){.follows_rule = true};
    const uint64_t digest = idm_data_split_digest(data, split);
    const char *whole = idm_checkpoint_text(run->checkpoint, IDM_DATA_DIGEST_KEY);
    const json_t *count =
        json_object_get(json_object_get(run->summary, "samples"), idm_split_name(split));
    const bool drawn = idm_is_drawn(config, split);
    idm_provenance found = {0};
    found.is_same = idm_saved_split_is(run, split, digest) ||
                    (whole && !strcmp(whole, idm_digest_as_text(idm_data_digest(data)).text));
    found.is_other =
        !found.is_same &&
        (run->splits || (count && json_integer_value(count) != idm_data_samples(data, split)));
    found.follows_rule = drawn && run->config && draws_within(config, run->config, split);
    if (drawn && (found.is_same || found.follows_rule)) return found;
    found.in_training = idm_saved_split_is(run, IDM_TRAIN, digest) ||
                        shares_rows(run, config, drawn ? IDM_TRAIN : split);
    return found;
}
