#include "tools/draft/paths.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "data/cells.h"

/* What glob() does not take literally. */
static const char special[] = "*?[\\";

/* The real path, ending in a slash, of the directory that the first `literal` bytes of `path`
 * reach.
 * `*rest` is the path from there. */
static idm_status resolve_directory(const char *path, size_t literal, idm_arena **arena, char **out,
                                    const char **rest, idm_error *error) {
    while (literal > 0 && path[literal - 1] != '/') literal--;
    *rest = path + literal;
    const char *given = idm_arena_format(arena, "%.*s.", (int)literal, path);
    char real[PATH_MAX];
    if (given && !realpath(given, real))
        return idm_fail(error, IDM_ERR_INVALID, "%s: cannot find its directory: %s", path,
                        strerror(errno));
    *out = given ? idm_arena_format(arena, "%s%s", real, real[1] ? "/" : "") : NULL;
    return *out ? IDM_OK : idm_out_of_memory(error, "a path");
}

static idm_status anchor(idm_file_config *file, const char *base, idm_arena **arena,
                         idm_error *error) {
    const bool glob = file->pattern && access(file->path, F_OK) != 0;
    char *directory = NULL;
    const char *rest = NULL;
    IDM_TRY(resolve_directory(file->path, strcspn(file->path, glob ? special : ""), arena,
                              &directory, &rest, error));
    if (!strcmp(directory, "/dev/") || !strncmp(directory, "/proc/", strlen("/proc/")))
        return idm_fail(error, IDM_ERR_INVALID, "%s: training could not open this; name the file",
                        file->path);
    if (base && !strncmp(directory, base, strlen(base))) directory += strlen(base);
    char *path = idm_arena_alloc(arena, (int64_t)(2 * strlen(directory) + strlen(rest) + 1), 1);
    if (!path) return idm_out_of_memory(error, "a path");
    char *to = path;
    for (; *directory; directory++) {
        if (glob && strchr(special, *directory)) *to++ = '\\';
        *to++ = *directory;
    }
    memcpy(to, rest, strlen(rest) + 1);
    const int64_t length = (int64_t)strlen(path);
    if (idm_utf8_length(path, length) < length)
        return idm_fail(error, IDM_ERR_INVALID, "%s: a config cannot hold a path that is not UTF-8",
                        path);
    file->path = path;
    return IDM_OK;
}

idm_status idm_anchor_paths(idm_data_config *data, const char *config_path, idm_arena **arena,
                            idm_error *error) {
    char *base = NULL;
    const char *name = NULL;
    if (config_path)
        IDM_TRY(resolve_directory(config_path, strlen(config_path), arena, &base, &name, error));
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++)
        for (int64_t i = 0; i < data->splits[split].file_count; i++)
            IDM_TRY(anchor(&data->splits[split].files[i], base, arena, error));
    return IDM_OK;
}
