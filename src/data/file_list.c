#include "data/file_list.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/spelling.h"
#include "data/buffer.h"

/* Byte by byte, except that runs of digits compare as numbers. No two different names tie, so the
 * order does not depend on how it is sorted. */
static int compare_numerically(const char *a_whole, const char *b_whole) {
    const char *a = a_whole, *b = b_whole;
    while (*a || *b) {
        size_t length = 1;
        if (idm_is_digit(*a) && idm_is_digit(*b)) {
            a += strspn(a, "0");
            b += strspn(b, "0");
            length = strspn(a, "0123456789");
            const size_t other = strspn(b, "0123456789");
            if (length != other) return length < other ? -1 : 1;
        }
        const int order = memcmp(a, b, length);
        if (order != 0) return order;
        a += length;
        b += length;
    }
    return strcmp(a_whole, b_whole);
}

static int compare_paths(const void *a, const void *b) {
    return compare_numerically(*(char *const *)a, *(char *const *)b);
}

static int compare_names(const struct dirent **a, const struct dirent **b) {
    return compare_numerically((*a)->d_name, (*b)->d_name);
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* As in Spark, a name with '=' is a partition even if its column begins with '_'. */
static bool is_marker(const char *name) {
    return *name == '.' || (*name == '_' && !strchr(name, '=')) || ends_with(name, ".crc") ||
           ends_with(name, "~") || !strncmp(name, "~$", 2);
}

bool idm_is_part(idm_data_format format, const char *name) {
    return !is_marker(name) && (format != IDM_FORMAT_TORCHREC || ends_with(name, IDM_DENSE_SUFFIX));
}

typedef struct lister {
    idm_buffer files;
    idm_data_format format;
    idm_split split;
    const idm_file_config *entry;
    bool tolerant; /* see idm_list_named */
    idm_error *error;
} lister;

static idm_file_list list_of(const lister *l) {
    return (idm_file_list){.items = (idm_listed_file *)l->files.bytes,
                           .count = l->files.size / IDM_SIZE_OF(idm_listed_file)};
}

/* Names the entry before a fault that the lister's error describes. */
static idm_status refuse(const lister *l) {
    if (l->tolerant) return IDM_OK;
    if (!l->error) return IDM_ERR_DATA;
    return idm_fail(l->error, IDM_ERR_DATA, "%s: data.%s: %s", l->entry->place,
                    idm_split_name(l->split), l->error->message);
}

#define REFUSE(l, ...) (idm_describe((l)->error, __VA_ARGS__), refuse(l))

static idm_status add_file(lister *l, const char *path) {
    if (!l->tolerant && access(path, R_OK) != 0)
        return REFUSE(l, "cannot open %s: %s", path, strerror(errno));
    IDM_TRY(idm_buffer_reserve(&l->files, sizeof(idm_listed_file), l->error));
    const idm_listed_file file = {.path = strdup(path), .split = l->split, .entry = l->entry};
    if (!file.path) return idm_out_of_memory(l->error, "the list of files");
    memcpy(l->files.bytes + l->files.size, &file, sizeof file);
    l->files.size += IDM_SIZE_OF(file);
    return IDM_OK;
}

/* A folder that is being listed, and those that it lies in. */
typedef struct folder {
    const char *path;
    idm_file_identity identity;
    const struct folder *parent;
} folder;

static idm_status add_folder(lister *l, const folder *self);

/* `gzip -k` and `zstd` leave the same samples under two names. */
static idm_status check_has_no_copy(const lister *l, const char *path) {
    if (!ends_with(path, ".gz") && !ends_with(path, ".zst")) return IDM_OK;
    char *plain = strndup(path, (size_t)(strrchr(path, '.') - path));
    if (!plain) return idm_out_of_memory(l->error, "the list of files");
    idm_status status = IDM_OK;
    if (access(plain, F_OK) == 0)
        status = REFUSE(l, "%s and %s would give their samples twice; remove one, or use a glob",
                        plain, path);
    free(plain);
    return status;
}

static idm_status add_member(lister *l, const folder *parent, const char *path, const char *name) {
    struct stat info;
    if (stat(path, &info) != 0) return add_file(l, path);
    if (S_ISDIR(info.st_mode))
        return add_folder(l, &(folder){path, {info.st_dev, info.st_ino}, parent});
    if (!idm_is_part(l->format, name) || (S_ISREG(info.st_mode) && info.st_size == 0))
        return IDM_OK;
    if (!S_ISREG(info.st_mode))
        return REFUSE(l, "%s is not a regular file; move it away, or use a glob", path);
    IDM_TRY(check_has_no_copy(l, path));
    return add_file(l, path);
}

static idm_status add_folder(lister *l, const folder *self) {
    for (const folder *above = self->parent; above; above = above->parent)
        if (idm_same_file(above->identity, self->identity))
            return REFUSE(l, "%s is a link back to %s; remove it, or use a glob", self->path,
                          above->path);
    if (l->tolerant) IDM_TRY(add_file(l, self->path));
    struct dirent **members = NULL;
    const int count = scandir(self->path, &members, NULL, compare_names);
    if (count < 0) return REFUSE(l, "cannot open %s: %s", self->path, strerror(errno));
    idm_status status = IDM_OK;
    for (int i = 0; i < count; i++) {
        const char *name = members[i]->d_name;
        if (status == IDM_OK && !is_marker(name)) {
            char *path =
                idm_format("%s%s%s", self->path, ends_with(self->path, "/") ? "" : "/", name);
            status = path ? add_member(l, self, path, name)
                          : idm_out_of_memory(l->error, "the list of files");
            free(path);
        }
        free(members[i]);
    }
    free(members);
    return status;
}

typedef struct identified {
    idm_file_identity identity;
    int64_t index;
} identified;

static int compare_identities(const void *a, const void *b) {
    return memcmp(a, b, sizeof(identified));
}

/* A link such as `latest` would give the samples of its target twice. Hard links are left alone,
 * since tools that save space make them of equal files. */
static idm_status check_distinct(const lister *l, int64_t first) {
    const idm_file_list list = list_of(l);
    identified *files = idm_calloc(list.count - first, sizeof *files);
    if (!files) return idm_out_of_memory(l->error, "the list of files");
    int64_t count = 0;
    for (int64_t i = first; i < list.count; i++) {
        files[count].index = i;
        count += idm_identify_file(list.items[i].path, &files[count].identity);
    }
    qsort(files, (size_t)count, sizeof *files, compare_identities);
    idm_status status = IDM_OK;
    for (int64_t i = 1; i < count && status == IDM_OK; i++) {
        if (!idm_same_file(files[i - 1].identity, files[i].identity)) continue;
        const char *one = list.items[files[i - 1].index].path;
        const char *other = list.items[files[i].index].path;
        char *one_real = realpath(one, NULL), *other_real = realpath(other, NULL);
        if (one_real && other_real && !strcmp(one_real, other_real))
            status =
                REFUSE(l, "%s and %s are one file; remove the link, or use a glob", one, other);
        free(one_real);
        free(other_real);
    }
    free(files);
    return status;
}

static idm_status add_file_or_folder(lister *l, const char *path) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISDIR(info.st_mode)) return add_file(l, path);
    const int64_t first = list_of(l).count;
    IDM_TRY(add_folder(l, &(folder){path, {info.st_dev, info.st_ino}, NULL}));
    return l->tolerant ? IDM_OK : check_distinct(l, first);
}

/* A glob takes a file of any name, unless it is an empty marker such as _SUCCESS. */
static bool is_matched_marker(const char *path) {
    const char *slash = strrchr(path, '/');
    struct stat info;
    return is_marker(slash ? slash + 1 : path) && stat(path, &info) == 0 &&
           (S_ISDIR(info.st_mode) || (S_ISREG(info.st_mode) && info.st_size == 0));
}

static idm_status add_matches(lister *l, const char *path, const char *pattern) {
    glob_t matches = {0};
    const int result = glob(pattern, GLOB_NOSORT, NULL, &matches);
    idm_status status = IDM_OK;
    if (result == GLOB_NOSPACE)
        status = idm_out_of_memory(l->error, "the list of files");
    else if (result != 0)
        status = REFUSE(l, "no file matches %s", path);
    else
        qsort(matches.gl_pathv, matches.gl_pathc, sizeof(char *), compare_paths);
    for (size_t i = 0; i < matches.gl_pathc && status == IDM_OK; i++)
        if (!is_matched_marker(matches.gl_pathv[i]))
            status = add_file_or_folder(l, matches.gl_pathv[i]);
    globfree(&matches);
    return status;
}

const char *idm_implied_suffix(idm_data_format format, const char *path) {
    if (format != IDM_FORMAT_TORCHREC || ends_with(path, IDM_DENSE_SUFFIX)) return "";
    struct stat info;
    char *dense = idm_format("%s" IDM_DENSE_SUFFIX, path);
    const bool is_folder =
        dense && access(dense, F_OK) != 0 && stat(path, &info) == 0 && S_ISDIR(info.st_mode);
    free(dense);
    return is_folder ? "" : IDM_DENSE_SUFFIX;
}

static idm_status add_entry(lister *l) {
    const idm_file_config *entry = l->entry;
    const char *suffix = idm_implied_suffix(l->format, entry->path);
    char *path = idm_format("%s%s", entry->path, suffix);
    char *pattern = idm_format("%s%s", entry->pattern ? entry->pattern : "", suffix);
    const int64_t before = l->files.size;
    idm_status status = IDM_OK;
    if (!path || !pattern)
        status = idm_out_of_memory(l->error, "the list of files");
    else if (!entry->pattern || access(path, F_OK) == 0)
        status = add_file_or_folder(l, path);
    else
        status = add_matches(l, path, pattern);
    free(path);
    free(pattern);
    if (status != IDM_OK || l->files.size > before) return status;
    if (l->format == IDM_FORMAT_TORCHREC)
        return REFUSE(l, "%s holds no file whose name ends in " IDM_DENSE_SUFFIX, entry->path);
    return REFUSE(l, "%s holds no data; empty files, and names that begin with . or _, are skipped",
                  entry->path);
}

idm_status idm_list_files(const idm_data_config *config, idm_file_list *list, idm_error *error) {
    lister l = {.format = config->format, .error = error};
    idm_status status = IDM_OK;
    for (l.split = IDM_TRAIN; l.split < IDM_SPLIT_COUNT; l.split++) {
        for (int64_t i = 0; i < config->splits[l.split].file_count && status == IDM_OK; i++) {
            l.entry = &config->splits[l.split].files[i];
            status = add_entry(&l);
        }
    }
    *list = list_of(&l);
    return status;
}

idm_status idm_list_entry(idm_data_format format, idm_split split, const idm_file_config *entry,
                          idm_file_list *list, idm_error *error) {
    lister l = {.format = format, .split = split, .entry = entry, .error = error};
    const idm_status status = add_entry(&l);
    *list = list_of(&l);
    return status;
}

idm_status idm_list_named(idm_data_format format, const idm_file_config *entry, idm_file_list *list,
                          idm_error *error) {
    lister l = {.format = format, .entry = entry, .tolerant = true};
    const idm_status status = add_entry(&l);
    *list = list_of(&l);
    return status == IDM_OK ? IDM_OK : idm_out_of_memory(error, "the list of files");
}

void idm_file_list_release(idm_file_list *list) {
    for (int64_t i = 0; i < list->count; i++) free(list->items[i].path);
    free(list->items);
    *list = (idm_file_list){0};
}
