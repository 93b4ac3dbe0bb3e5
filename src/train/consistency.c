#include "train/consistency.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/agree.h"
#include "base/alloc.h"
#include "base/files.h"
#include "config/settings.h"
#include "data/data.h"
#include "data/shares.h"
#include "idembed/version.h"

/* A rank reads about SAMPLE_BYTES of the data files in all, and at least a piece of each. */
enum { SAMPLE_BYTES = 16 << 20, PIECE_BYTES = 1 << 14, NO_FILE = -1 };

static idm_status differs(const idm_comm *comm, const char *how, idm_error *error) {
    char host[256] = "";
    (void)gethostname(host, sizeof host - 1);
    return idm_fail(error, IDM_ERR_INVALID, "rank %d on host %s differs from rank 0: %s",
                    idm_comm_rank(comm), host, how);
}

/* Collective: `first` receives rank 0's `bytes`, for the caller to free even after a failure. */
static idm_status copy_from_first(idm_comm *comm, const void *mine, int64_t *bytes, void **first,
                                  idm_error *error) {
    IDM_TRY(idm_comm_broadcast(comm, bytes, sizeof *bytes, 0, error));
    *first = idm_calloc(*bytes, 1);
    IDM_TRY(
        idm_agree(comm, mine && *first ? IDM_OK : idm_out_of_memory(error, "the settings"), error));
    if (idm_comm_rank(comm) == 0) memcpy(*first, mine, (size_t)*bytes);
    return idm_comm_broadcast(comm, *first, *bytes, 0, error);
}

static idm_status compare_settings(const idm_comm *comm, json_t *settings, const char *first,
                                   idm_error *error) {
    json_t *theirs = json_loads(first, 0, NULL);
    if (!theirs) return idm_out_of_memory(error, "the settings");
    idm_error how = {""};
    const bool found = idm_describe_differences(settings, theirs, "on rank 0", &how);
    json_decref(theirs);
    return found ? differs(comm, how.message, error) : IDM_OK;
}

idm_status idm_check_same_settings(idm_comm *comm, json_t *settings, idm_error *error) {
    char *text = json_dumps(settings, JSON_COMPACT);
    int64_t bytes = text ? (int64_t)strlen(text) + 1 : 0;
    void *first = NULL;
    idm_status status = copy_from_first(comm, text, &bytes, &first, error);
    if (status == IDM_OK)
        status = idm_agree(
            comm, strcmp(text, first) ? compare_settings(comm, settings, first, error) : IDM_OK,
            error);
    free(first);
    free(text);
    json_decref(settings);
    return status;
}

/* The entries of a split without their paths, which may differ if the files do not. */
static json_t *describe_entries(const idm_split_config *split) {
    json_t *entries = json_array();
    for (int64_t i = 0; i < split->file_count; i++) {
        const idm_file_config *file = &split->files[i];
        json_array_append_new(entries, file->to < 0
                                           ? json_object()
                                           : json_pack("{s[II]}", "rows", (json_int_t)file->from,
                                                       (json_int_t)file->to));
    }
    return entries;
}

static json_t *word_json(const char *word, const char *otherwise) {
    json_t *json = json_string(word ? word : otherwise);
    return json ? json : json_string("?"); /* not UTF-8, and refused where it is read */
}

static json_t *describe_training(const idm_config *config, const idm_trainer_options *options) {
    json_t *settings = json_pack(
        "{si ss so so so sb sb sI}", "numerics_version", IDM_NUMERICS_VERSION, "version",
        IDM_VERSION, "comm", word_json(options->comm, "auto"), "sharding",
        word_json(options->sharding, "auto"), "nondeterministic",
        word_json(options->nondeterministic, "off"), "plan", options->plan != NULL, "resume_from",
        options->resume_from != NULL, "table_memory", (json_int_t)options->table_memory);
    json_t *of_config = idm_config_to_json(config, false);
    int failures = json_object_set_new(json_object_get(of_config, "train"), "init_from",
                                       json_string(config->train.init_from ? "set" : "not set"));
    failures |= json_object_set_new(json_object_get(of_config, "train"), "continue_from",
                                    json_string(config->train.continue_from ? "set" : "not set"));
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++)
        if (config->data.splits[split].file_count > 0)
            failures |=
                json_object_set_new(json_object_get(of_config, "data"), idm_split_name(split),
                                    describe_entries(&config->data.splits[split]));
    failures |= json_object_update(settings, of_config);
    json_decref(of_config);
    if (!failures) return settings;
    json_decref(settings);
    return NULL;
}

/* What a rank sees of the files behind one path of the config. */
typedef struct fingerprint {
    uint64_t of_path, of_sample;
    int64_t bytes; /* or NO_FILE */
} fingerprint;

typedef struct named_path {
    char key[48];
    const char *path;
} named_path;

typedef struct inputs {
    named_path *paths;
    fingerprint *prints;
    int64_t count;
} inputs;

/* Hashes evenly spread pieces, which cover the whole of a small file. */
static int sample_file(int fd, int64_t size, int64_t budget, uint64_t *hash) {
    const int64_t bytes = idm_min(size, PIECE_BYTES),
                  pieces = idm_ceil_div(idm_min(size, budget), PIECE_BYTES);
    char piece[PIECE_BYTES];
    for (int64_t i = 0; i < pieces; i++) {
        const int64_t at = idm_part_start(size - bytes, idm_max(pieces - 1, 1), i);
        const int failure = idm_read_at(fd, piece, bytes, at);
        if (failure) return failure;
        *hash = XXH3_64bits_withSeed(piece, (size_t)bytes, *hash);
    }
    return 0;
}

static void add_file(fingerprint *print, const char *path, int64_t budget) {
    struct stat info;
    const bool exists = stat(path, &info) == 0;
    if (print->bytes == NO_FILE || (exists && !S_ISREG(info.st_mode))) return; /* leave a pipe */
    const int fd = exists ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    const bool read = fd >= 0 && sample_file(fd, info.st_size, budget, &print->of_sample) == 0;
    print->bytes = read ? print->bytes + info.st_size : NO_FILE;
    if (fd >= 0) close(fd);
}

static fingerprint *add_path(inputs *in, const char *key, const char *path) {
    snprintf(in->paths[in->count].key, sizeof in->paths->key, "%s", key);
    in->paths[in->count].path = path;
    in->prints[in->count] = (fingerprint){.of_path = XXH3_64bits(path, strlen(path))};
    return &in->prints[in->count++];
}

static void add_data(inputs *in, const idm_data_config *data) {
    idm_file_list files = {0};
    const bool listed = idm_list_files(data, &files, NULL) == IDM_OK;
    const int64_t budget = idm_max(SAMPLE_BYTES / idm_max(files.count, 1), PIECE_BYTES);
    int64_t next = 0;
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++) {
        for (int64_t i = 0; i < data->splits[split].file_count; i++) {
            const idm_file_config *entry = &data->splits[split].files[i];
            char key[sizeof in->paths->key];
            snprintf(key, sizeof key, "data.%s", idm_split_name(split));
            fingerprint *print = add_path(in, key, entry->path);
            if (!listed) print->bytes = NO_FILE;
            for (; next < files.count && files.items[next].entry == entry; next++)
                add_file(print, files.items[next].path, budget);
        }
    }
    idm_file_list_release(&files);
}

/* Binary data is compared as it is opened, and text that all ranks have in the very same files
 * needs no comparing. */
static idm_status must_compare_data(idm_comm *comm, const idm_data_config *data, bool *compares,
                                    idm_error *error) {
    if (idm_is_binary(data->format)) return IDM_OK;
    idm_file_list files = {0};
    const bool listed = idm_list_files(data, &files, NULL) == IDM_OK;
    bool shared = false;
    const idm_status status =
        idm_ranks_share_files(comm, listed ? &files : NULL, NULL, &shared, error);
    idm_file_list_release(&files);
    *compares = !shared;
    return status;
}

static void list_inputs(inputs *in, const idm_config *config, const idm_trainer_options *options,
                        bool with_data) {
    int64_t most = 2;
    for (int split = 0; split < IDM_SPLIT_COUNT; split++)
        most += config->data.splits[split].file_count;
    *in = (inputs){idm_calloc(most, sizeof *in->paths), idm_calloc(most, sizeof *in->prints), 0};
    if (!in->paths || !in->prints) return;
    if (with_data) add_data(in, &config->data);
    const bool continues = config->train.continue_from != NULL;
    const char *parent = continues ? config->train.continue_from : config->train.init_from;
    if (parent && !options->resume_from) {
        fingerprint *print =
            add_path(in, continues ? "train.continue_from" : "train.init_from", parent);
        char *checkpoint = idm_checkpoint_in(parent);
        add_file(print, checkpoint ? checkpoint : parent, SAMPLE_BYTES);
        free(checkpoint);
    }
    if (options->plan) add_file(add_path(in, "plan", options->plan), options->plan, SAMPLE_BYTES);
}

/* Rank 0 can read text and the plan alone, so the other hosts need no copy. A rank that needs a
 * file and lacks it says so later. */
static idm_status compare_inputs(const idm_comm *comm, const inputs *in, const fingerprint *first,
                                 idm_error *error) {
    for (int64_t i = 0; i < in->count; i++) {
        const fingerprint *ours = &in->prints[i], *theirs = &first[i];
        const char *key = in->paths[i].key, *path = in->paths[i].path;
        if (theirs->bytes == NO_FILE) continue;
        idm_error how = {""};
        if (ours->bytes == NO_FILE) {
            if (ours->of_path != theirs->of_path)
                idm_describe(&how, "%s is %s, but has another path on rank 0", key, path);
        } else if (ours->bytes != theirs->bytes) {
            idm_describe(&how, "%s (%s) has %" PRId64 " bytes, but %" PRId64 " on rank 0", key,
                         path, ours->bytes, theirs->bytes);
        } else if (ours->of_sample != theirs->of_sample) {
            idm_describe(&how, "%s (%s) has other contents than on rank 0", key, path);
        }
        if (*how.message) return differs(comm, how.message, error);
    }
    return IDM_OK;
}

idm_status idm_check_same_training(idm_comm *comm, const idm_config *config,
                                   const idm_trainer_options *options, idm_error *error) {
    if (idm_comm_size(comm) == 1) return IDM_OK;
    IDM_TRY(idm_check_same_settings(comm, describe_training(config, options), error));
    bool with_data = false;
    IDM_TRY(must_compare_data(comm, &config->data, &with_data, error));
    inputs in;
    list_inputs(&in, config, options, with_data);
    int64_t bytes = in.count * IDM_SIZE_OF(fingerprint);
    void *first = NULL;
    idm_status status = copy_from_first(comm, in.paths ? in.prints : NULL, &bytes, &first, error);
    if (status == IDM_OK) status = idm_agree(comm, compare_inputs(comm, &in, first, error), error);
    free(first);
    free(in.prints);
    free(in.paths);
    return status;
}
