#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int idm_read_at(int fd, void *data, int64_t bytes, int64_t offset) {
    for (int64_t done = 0; done < bytes;) {
        const ssize_t got = pread(fd, (char *)data + done, (size_t)(bytes - done), offset + done);
        if (got == 0) return ENODATA;
        if (got < 0 && errno != EINTR) return errno;
        if (got > 0) done += got;
    }
    return 0;
}

int idm_write_at(int fd, const void *data, int64_t bytes, int64_t offset) {
    for (int64_t done = 0; done < bytes;) {
        const ssize_t put =
            pwrite(fd, (const char *)data + done, (size_t)(bytes - done), offset + done);
        if (put == 0) return ENOSPC;
        if (put < 0 && errno != EINTR) return errno;
        if (put > 0) done += put;
    }
    return 0;
}

bool idm_identify_file(const char *path, idm_file_identity *identity) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode)) return false;
    *identity = (idm_file_identity){info.st_dev, info.st_ino};
    return true;
}

int idm_read_start(const char *path, void *data, int64_t bytes) {
    idm_file_identity unused;
    if (!idm_identify_file(path, &unused)) return EINVAL;
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return errno;
    const int failure = idm_read_at(fd, data, bytes, 0);
    close(fd);
    return failure;
}

static int make_directory(const char *path) {
    if (mkdir(path, 0777) == 0) return 0;
    const int failure = errno;
    struct stat info;
    if (stat(path, &info) != 0) return failure;
    return S_ISDIR(info.st_mode) ? 0 : ENOTDIR;
}

int idm_make_directories(const char *path) {
    if (!*path) return ENOENT;
    char *prefix = strdup(path);
    if (!prefix) return ENOMEM;
    int failure = 0;
    for (char *slash = strchr(prefix + 1, '/'); slash && !failure; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        failure = make_directory(prefix);
        *slash = '/';
    }
    free(prefix);
    return failure ? failure : make_directory(path);
}

int idm_replace_file(const char *temporary, const char *path) {
    if (rename(temporary, path) != 0) {
        /* NFS can report failure after a rename that worked. */
        const int failure = errno;
        if (failure != ENOENT || access(path, F_OK) != 0) return failure;
    }
    char *copy = strdup(path);
    if (!copy) return ENOMEM;
    const int directory = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(copy);
    if (directory >= 0) {
        (void)fsync(directory); /* some file systems cannot; the file itself is safe by now */
        close(directory);
    }
    return 0;
}

char *idm_format(const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}

char *idm_checkpoint_in(const char *path) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISDIR(info.st_mode)) return strdup(path);
    const char *slash = path[strlen(path) - 1] == '/' ? "" : "/";
    char *best = idm_format("%s%s" IDM_BEST_FILE, path, slash);
    if (!best || lstat(best, &info) == 0) return best;
    free(best);
    return idm_format("%s%scheckpoint.safetensors", path, slash);
}
