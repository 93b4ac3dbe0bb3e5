/* Whole reads and writes, directories and paths. Functions that return int give 0 or an errno. */
#ifndef IDM_BASE_FILES_H
#define IDM_BASE_FILES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/error.h"

/* The status of a write to `path` that ended with the errno `failure`, or with 0. */
static inline idm_status idm_written(int failure, const char *path, idm_error *error) {
    if (!failure) return IDM_OK;
    return idm_fail(error, IDM_ERR_IO, "%s: cannot write: %s", path, strerror(failure));
}

/* These read or write all of `bytes`. The read gives ENODATA if the file ends first. */
int idm_read_at(int fd, void *data, int64_t bytes, int64_t offset);
int idm_write_at(int fd, const void *data, int64_t bytes, int64_t offset);

/* Reads the first bytes of a regular file. It does not open a pipe or a device. */
int idm_read_start(const char *path, void *data, int64_t bytes);

enum { IDM_SAFETENSORS_START = 10 };

/* Whether a file's first bytes are a header's 64-bit length, below 4 GiB, and a JSON object. */
static inline bool idm_starts_as_safetensors(const void *bytes) {
    return memcmp((const char *)bytes + 4, "\0\0\0\0{\"", IDM_SAFETENSORS_START - 4) == 0;
}

/* Identifies a file, under whichever of its names it was found. */
typedef struct idm_file_identity {
    uint64_t device, inode;
} idm_file_identity;

/* Returns false unless `path` is a regular file. */
bool idm_identify_file(const char *path, idm_file_identity *identity);

static inline bool idm_same_file(idm_file_identity a, idm_file_identity b) {
    return a.device == b.device && a.inode == b.inode;
}

/* Makes a directory and its missing parents, as mkdir -p does. */
int idm_make_directories(const char *path);

/* Renames a finished, synced `temporary` over `path`, and makes the rename durable. */
int idm_replace_file(const char *temporary, const char *path);

/* Formats a new string for the caller to free. Returns NULL without memory. */
char *idm_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define IDM_PREDICTIONS_NAME "predictions.safetensors"
#define IDM_BEST_FILE "best.safetensors"

/* If `path` is a run's directory, returns the path of its model: the best one where it kept that,
 * else its checkpoint. Otherwise it returns a copy of `path`. The caller frees it. Returns NULL
 * without memory. */
char *idm_checkpoint_in(const char *path);

#endif
