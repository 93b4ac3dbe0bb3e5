#include "data/file_list.h"

#include <errno.h>
#include <glob.h>
#include <unistd.h>

#include "config/spelling.h"
#include "data/buffer.h"

/* Byte by byte, except that runs of digits compare as numbers. No two different names tie, so the
 * order does not depend on how it is sorted. */
static int compare_numerically(const void *left, const void *right) {
    const char *const a_whole = *(char *const *)left, *const b_whole = *(char *const *)right;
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

static idm_status add_file(idm_buffer *files, idm_listed_file file, idm_error *error) {
    if (access(file.path, R_OK) != 0)
        return idm_fail(error, IDM_ERR_DATA, "%s: data.%s: cannot open %s: %s", file.entry->place,
                        idm_split_name(file.split), file.path, strerror(errno));
    IDM_TRY(idm_buffer_reserve(files, sizeof file, error));
    file.path = strdup(file.path);
    if (!file.path) return idm_out_of_memory(error, "the list of files");
    memcpy(files->bytes + files->size, &file, sizeof file);
    files->size += IDM_SIZE_OF(file);
    return IDM_OK;
}

static idm_status add_entry(idm_buffer *files, idm_split split, const idm_file_config *entry,
                            idm_error *error) {
    idm_listed_file file = {.path = entry->path, .split = split, .entry = entry};
    if (!entry->pattern || access(entry->path, F_OK) == 0) return add_file(files, file, error);

    glob_t matches = {0};
    const int result = glob(entry->pattern, GLOB_NOSORT, NULL, &matches);
    idm_status status = IDM_OK;
    if (result == GLOB_NOSPACE)
        status = idm_out_of_memory(error, "the list of files");
    else if (result != 0)
        status = idm_fail(error, IDM_ERR_DATA, "%s: data.%s: no file matches %s", entry->place,
                          idm_split_name(split), entry->path);
    else
        qsort(matches.gl_pathv, matches.gl_pathc, sizeof(char *), compare_numerically);
    for (size_t i = 0; i < matches.gl_pathc && status == IDM_OK; i++) {
        file.path = matches.gl_pathv[i];
        status = add_file(files, file, error);
    }
    globfree(&matches);
    return status;
}

idm_status idm_list_files(const idm_data_config *config, idm_file_list *list, idm_error *error) {
    idm_buffer files = {0};
    idm_status status = IDM_OK;
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++)
        for (int64_t i = 0; i < config->splits[split].file_count && status == IDM_OK; i++)
            status = add_entry(&files, split, &config->splits[split].files[i], error);
    *list = (idm_file_list){.items = (idm_listed_file *)files.bytes,
                            .count = files.size / IDM_SIZE_OF(idm_listed_file)};
    return status;
}

void idm_file_list_release(idm_file_list *list) {
    for (int64_t i = 0; i < list->count; i++) free(list->items[i].path);
    free(list->items);
    *list = (idm_file_list){0};
}
