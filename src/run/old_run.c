#include "run/old_run.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/integers.h"
#include "run/best.h"
#include "run/predictions.h"

#define REPLACED ".replaced"

/* Runs that wrote checkpoints of format 1 kept this file beside them. */
#define FORMAT_1_RECORD ".checkpoint-record"

/* The checkpoint is the first to leave and the last to return. */
static const char *const names[] = {
    "checkpoint.safetensors", IDM_BEST_FILE, IDM_EARLIER_BEST_FILE, "run.json",
    "metrics.jsonl",          "trace.jsonl", IDM_PREDICTIONS_NAME,  IDM_EARLIER_PREDICTIONS_NAME,
    FORMAT_1_RECORD};

/* Each is a descriptor, or -1. */
typedef struct folders {
    int run, replaced;
} folders;

/* DIR/.replaced is not followed if it is a link, since files in it get removed. */
static folders open_folders(const char *directory, bool create) {
    const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC, run = open(directory, flags);
    const bool usable =
        run >= 0 && (!create || mkdirat(run, REPLACED, 0777) == 0 || errno == EEXIST);
    return (folders){run, usable ? openat(run, REPLACED, flags | O_NOFOLLOW) : -1};
}

/* This also removes DIR/.replaced if it is empty. */
static void close_folders(folders f) {
    if (f.replaced >= 0) {
        close(f.replaced);
        unlinkat(f.run, REPLACED, AT_REMOVEDIR);
        (void)fsync(f.run); /* some file systems cannot */
    }
    if (f.run >= 0) close(f.run);
}

static void remove_files(int folder) {
    for (int64_t i = 0; folder >= 0 && i < IDM_COUNT_OF(names); i++) unlinkat(folder, names[i], 0);
}

static int move_file(int from, int to, const char *name) {
    return renameat(from, name, to, name) == 0 || errno == ENOENT ? 0 : errno;
}

int idm_old_run_set_aside(const char *directory) {
    const folders f = open_folders(directory, true);
    int failure = f.replaced < 0 ? errno : 0;
    remove_files(f.replaced);
    for (int64_t i = 0; i < IDM_COUNT_OF(names) && !failure; i++)
        failure = move_file(f.run, f.replaced, names[i]);
    close_folders(f);
    return failure;
}

void idm_old_run_put_back(const char *directory) {
    const folders f = open_folders(directory, false);
    struct stat info;
    if (f.replaced >= 0 && fstatat(f.run, names[0], &info, AT_SYMLINK_NOFOLLOW) != 0) {
        remove_files(f.run);
        for (int64_t i = IDM_COUNT_OF(names) - 1; i >= 0; i--)
            if (move_file(f.replaced, f.run, names[i]) != 0) break;
    }
    close_folders(f);
}

void idm_old_run_discard(const char *directory) {
    const folders f = open_folders(directory, false);
    remove_files(f.replaced);
    if (f.run >= 0) unlinkat(f.run, FORMAT_1_RECORD, 0);
    close_folders(f);
}

bool idm_old_run_is_half_replaced(const char *directory) {
    char *path = idm_format("%s/" FORMAT_1_RECORD, directory);
    json_t *record = path ? json_load_file(path, 0, NULL) : NULL;
    const bool marked = json_object_get(record, "overwriting") != NULL;
    json_decref(record);
    free(path);
    return marked;
}
