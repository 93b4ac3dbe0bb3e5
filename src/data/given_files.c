#include "data/given_files.h"

#include "base/alloc.h"
#include "base/error.h"
#include "data/file_list.h"
#include "data/parquet/file.h"

/* The reader reports a file that cannot be listed. Under a Parquet config the name counts too, so
 * that a damaged Parquet file is not read as text. */
static void follow_first_file(idm_data_config *data, const idm_file_config *entry) {
    idm_file_list list = {0};
    if (idm_list_entry(data->format, IDM_TRAIN, entry, &list, NULL) == IDM_OK && list.count > 0) {
        const char *path = list.items->path;
        const bool stays = data->format == IDM_FORMAT_PARQUET && idm_has_parquet_name(path);
        data->format = stays || idm_is_parquet(path) ? IDM_FORMAT_PARQUET : IDM_FORMAT_CSV;
    }
    idm_file_list_release(&list);
}

idm_status idm_use_given_files(idm_data_config *data, idm_split split, const char *const *paths,
                               size_t count, idm_file_config **entries, idm_error *error) {
    *entries = idm_calloc((int64_t)count, sizeof **entries);
    if (!*entries) return idm_out_of_memory(error, "the list of files");
    for (size_t i = 0; i < count; i++) {
        char *path = paths ? (char *)paths[i] : NULL;
        if (!path || !*path) return idm_fail(error, IDM_ERR_INVALID, "--data needs a file's name");
        (*entries)[i] = (idm_file_config){.path = path,
                                          .pattern = strpbrk(path, "*?[") ? path : NULL,
                                          .to = -1,
                                          .place = (char *)"--data"};
    }
    data->splits[split] = (idm_split_config){.files = *entries, .file_count = (int64_t)count};
    if (idm_is_csv_or_parquet(data->format)) follow_first_file(data, *entries);
    return IDM_OK;
}
