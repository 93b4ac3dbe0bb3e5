/* Whole reads and writes, directories and paths. Functions that return int give 0 or an errno. */
#ifndef IDM_BASE_FILES_H
#define IDM_BASE_FILES_H

#include <stdint.h>
#include <string.h>

#include "base/error.h"

/* The status of a write to `path` that ended with the errno `failure`, or with 0. */
static inline idm_status idm_written(int failure, const char *path, idm_error *error) {
    if (!failure) return IDM_OK;
    return idm_fail(error, IDM_ERR_IO, "%s: cannot write: %s", path, strerror(failure));
}

/* ENODATA if the file ends first. */
int idm_read_at(int fd, void *data, int64_t bytes, int64_t offset);
int idm_write_at(int fd, const void *data, int64_t bytes, int64_t offset);

/* As mkdir -p. */
int idm_make_directories(const char *path);

/* Renames a finished, synced `temporary` over `path`, and makes the rename durable. */
int idm_replace_file(const char *temporary, const char *path);

/* A new string for the caller to free, or NULL without memory. */
char *idm_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
