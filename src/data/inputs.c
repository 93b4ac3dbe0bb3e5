#include "data/inputs.h"

#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/files.h"
#include "data/file_list.h"

/* The output that is being checked. */
typedef struct candidate {
    const char *option, *path;
    char *target;                   /* see idm_output_target; the two below need it */
    const char *name;               /* the target's last component */
    idm_file_identity folder, file; /* `file` is set if the output exists */
    bool exists;
    idm_error *error;
} candidate;

static bool is_its_folder(const candidate *c, const char *path) {
    struct stat info;
    return c->target && stat(path, &info) == 0 &&
           idm_same_file(c->folder, (idm_file_identity){info.st_dev, info.st_ino});
}

static idm_status spare_file(const candidate *c, const char *path, const char *role) {
    if (!path) return IDM_OK;
    idm_file_identity identity;
    bool same = false;
    if (idm_identify_file(path, &identity)) {
        same = c->exists && idm_same_file(identity, c->file);
    } else if (c->target && !c->exists) {
        char *missing = idm_output_target(path);
        same = missing && !strcmp(missing, c->target);
        free(missing);
    }
    if (!same) return IDM_OK;
    return idm_fail(c->error, IDM_ERR_INVALID,
                    "%s %s would replace an input, %s %s; choose another name", c->option, c->path,
                    role, path);
}

static idm_status spare_day(const candidate *c, const char *dense) {
    static const char *const suffixes[] = {IDM_LABELS_SUFFIX, IDM_SPARSE_SUFFIX,
                                           IDM_MULTI_HOT_SUFFIX};
    const int length = (int)strlen(dense) - (int)strlen(IDM_DENSE_SUFFIX);
    if (length < 0 || strcmp(dense + length, IDM_DENSE_SUFFIX) != 0) return IDM_OK;
    for (int64_t i = 0; i < IDM_COUNT_OF(suffixes); i++) {
        char *path = idm_format("%.*s%s", length, dense, suffixes[i]);
        const idm_status status =
            path ? spare_file(c, path, "the data") : idm_out_of_memory(c->error, "paths");
        free(path);
        IDM_TRY(status);
    }
    return IDM_OK;
}

static idm_status refuse_as_future_data(const candidate *c, const idm_file_config *entry) {
    return idm_fail(c->error, IDM_ERR_INVALID,
                    "%s %s would become part of an input, the data %s; choose another place",
                    c->option, c->path, entry->path);
}

/* Only the pattern's folders can be matched against the disk, since the output need not exist. */
static idm_status spare_glob(const candidate *c, idm_data_format format,
                             const idm_file_config *entry) {
    const char *slash = strrchr(entry->pattern, '/'), *last = slash ? slash + 1 : entry->pattern;
    char *folders = idm_format("%.*s.", (int)(last - entry->pattern), entry->pattern);
    char *names = idm_format("%s%s", last, idm_implied_suffix(format, entry->path));
    idm_status status = folders && names ? IDM_OK : idm_out_of_memory(c->error, "paths");
    glob_t matches = {0};
    if (status == IDM_OK && fnmatch(names, c->name, FNM_PERIOD) == 0 &&
        glob(folders, GLOB_NOSORT, NULL, &matches) == 0)
        for (size_t i = 0; i < matches.gl_pathc; i++)
            if (is_its_folder(c, matches.gl_pathv[i])) status = refuse_as_future_data(c, entry);
    globfree(&matches);
    free(folders);
    free(names);
    return status;
}

static idm_status spare_entry(const candidate *c, idm_data_format format,
                              const idm_file_config *entry) {
    idm_file_list named;
    idm_status status = idm_list_named(format, entry, &named, c->error);
    bool joins_folder = false;
    for (int64_t i = 0; i < named.count && status == IDM_OK; i++) {
        const char *path = named.items[i].path;
        joins_folder |= is_its_folder(c, path) && idm_is_part(format, c->name);
        status = spare_file(c, path, "the data");
        if (status == IDM_OK && format == IDM_FORMAT_TORCHREC) status = spare_day(c, path);
    }
    idm_file_list_release(&named);
    IDM_TRY(status);
    if (joins_folder) return refuse_as_future_data(c, entry);
    return entry->pattern && c->target ? spare_glob(c, format, entry) : IDM_OK;
}

static idm_status spare_all(const candidate *c, const idm_inputs *inputs) {
    IDM_TRY(spare_file(c, inputs->config_path, "the config"));
    IDM_TRY(spare_file(c, inputs->plan, "the plan"));
    IDM_TRY(spare_file(c, inputs->checkpoint, "the checkpoint"));
    const idm_data_config *data = inputs->config ? &inputs->config->data : inputs->data;
    if (inputs->config) {
        IDM_TRY(spare_file(c, inputs->config->train.init_from, "train.init_from"));
        IDM_TRY(spare_file(c, inputs->config->train.continue_from, "train.continue_from"));
    }
    const idm_data_format format = data ? data->format : IDM_FORMAT_CSV;
    for (size_t i = 0; i < inputs->file_count; i++) {
        char *path = (char *)inputs->files[i];
        const idm_file_config entry = {.path = path, .pattern = strpbrk(path, "*?[") ? path : NULL};
        IDM_TRY(spare_entry(c, format, &entry));
    }
    for (int split = 0; data && split < IDM_SPLIT_COUNT; split++)
        for (int64_t i = 0; i < data->splits[split].file_count; i++)
            IDM_TRY(spare_entry(c, format, &data->splits[split].files[i]));
    return IDM_OK;
}

idm_status idm_spare_inputs(const char *option, const char *path, const idm_inputs *inputs,
                            idm_error *error) {
    if (!path || !strcmp(path, "-")) return IDM_OK;
    candidate c = {
        .option = option, .path = path, .target = idm_output_target(path), .error = error};
    c.exists = idm_identify_file(path, &c.file);
    if (c.target) {
        char *slash = strrchr(c.target, '/');
        struct stat info = {0};
        *slash = '\0';
        (void)stat(*c.target ? c.target : "/", &info);
        *slash = '/';
        c.folder = (idm_file_identity){info.st_dev, info.st_ino};
        c.name = slash + 1;
    }
    const idm_status status = c.exists || c.target ? spare_all(&c, inputs) : IDM_OK;
    free(c.target);
    return status;
}

idm_status idm_output_open_sparing(idm_output *output, const char *option, const char *path,
                                   const idm_inputs *inputs, idm_error *error) {
    IDM_TRY(idm_spare_inputs(option, path, inputs, error));
    return idm_output_open(output, option, path, error);
}
