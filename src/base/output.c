#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/files.h"
#include "base/integers.h"

enum { BUFFER_BYTES = 1 << 18, MAX_LINKS = 40 };

static bool is_standard_output(const char *path) {
    return !path || !strcmp(path, "-") || !strcmp(path, "/dev/stdout");
}

/* The length of the part of `path` that names its directory, with the last slash. */
static int directory_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static char *sibling_of(const char *path, const char *name) {
    return idm_format("%.*s%s", directory_length(path), path, name);
}

static bool starts_as_log(const char *path) {
    static const char start[] = "{\"step\":";
    char bytes[sizeof start - 1];
    return idm_read_start(path, bytes, sizeof bytes) == 0 && !memcmp(bytes, start, sizeof bytes);
}

/* A name such as run.json is free in a directory that shows no other sign of a run. */
static bool belongs_to_run(const char *path) {
    static const char *const names[] = {"checkpoint.safetensors",
                                        "checkpoint.safetensors.partial",
                                        IDM_BEST_FILE,
                                        IDM_PREDICTIONS_NAME,
                                        "metrics.jsonl",
                                        "trace.jsonl",
                                        "run.json",
                                        ".lock"};
    bool is_named = false, has_others = false;
    for (int64_t i = 0; i < IDM_COUNT_OF(names); i++) {
        char *other = sibling_of(path, names[i]);
        struct stat info;
        if (other && !strcmp(other, path))
            is_named = true;
        else
            has_others |= !other || lstat(other, &info) == 0;
        free(other);
    }
    return is_named && (has_others || starts_as_log(path));
}

/* No command writes this format as its output, so replacing such a file is always a mistake. */
static bool is_checkpoint(const char *path) {
    char bytes[IDM_SAFETENSORS_START];
    return idm_read_start(path, bytes, sizeof bytes) == 0 && idm_starts_as_safetensors(bytes);
}

typedef struct destination {
    char *path;     /* absolute, and not a link; NULL if the output is written in place */
    bool is_of_run; /* the file, or a link on the way to it */
} destination;

/* Replaces `*path` by `next`, which is NULL without memory. Like all int functions below, it
 * returns 0 or an errno. */
static int move_to(char **path, char *next) {
    free(*path);
    *path = next;
    return next ? 0 : ENOMEM;
}

static int resolve_directory(char **path) {
    char *directory = sibling_of(*path, "."), real[PATH_MAX];
    const int failure = !directory ? ENOMEM : realpath(directory, real) ? 0 : errno;
    free(directory);
    if (failure) return failure;
    return move_to(
        path, idm_format("%s/%s", strcmp(real, "/") ? real : "", *path + directory_length(*path)));
}

/* A link in /proc, which is where /dev/fd/3 leads, stands for an open file and not for a name. */
static bool is_descriptor(const char *link) {
    char *directory = sibling_of(link, ".");
    struct statfs info;
    const bool found =
        directory && statfs(directory, &info) == 0 && info.f_type == PROC_SUPER_MAGIC;
    free(directory);
    return found;
}

/* Follows links one at a time, since realpath() fails on one whose target does not exist yet. The
 * caller frees the destination's path either way. */
static int find_destination(const char *path, destination *to) {
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode)) return 0;
    int failure = *path ? move_to(&to->path, strdup(path)) : ENOENT;
    for (int links = 0; !failure && links < MAX_LINKS; links++) {
        failure = resolve_directory(&to->path);
        if (failure) break;
        to->is_of_run |= belongs_to_run(to->path);
        char next[PATH_MAX] = "";
        if (readlink(to->path, next, sizeof next - 1) < 0)
            return errno == EINVAL || errno == ENOENT ? 0 : errno;
        if (is_descriptor(to->path)) {
            (void)move_to(&to->path, NULL);
            return 0;
        }
        failure = move_to(&to->path, *next == '/' ? strdup(next) : sibling_of(to->path, next));
    }
    return failure ? failure : ELOOP;
}

char *idm_output_target(const char *path) {
    destination to = {0};
    if (is_standard_output(path) || find_destination(path, &to) == 0) return to.path;
    free(to.path);
    return NULL;
}

static char *temporary_name(const char *target) {
    enum { LONGEST_STEM = 200 };
    const int length = directory_length(target);
    return idm_format("%.*s.%.*s.idembed-partial", length, target, LONGEST_STEM, target + length);
}

/* A nameless file vanishes however the job ends. Naming it later takes /proc, and some file
 * systems, NFS among them, have no such files. Returns a descriptor or -1. */
static int open_nameless(const char *target) {
    char *directory = access("/proc/self/fd", X_OK) == 0 ? sibling_of(target, ".") : NULL;
    const int fd = directory ? open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666) : -1;
    free(directory);
    return fd;
}

/* The temporary name is fixed, so that the next command takes over what a killed one left. The lock
 * keeps two living ones apart. */
static int open_named(idm_output *output, int *fd) {
    char *name = temporary_name(output->target);
    if (!name) return ENOMEM;
    *fd = open(name, O_CREAT | O_RDWR | O_NOFOLLOW | O_CLOEXEC, 0666);
    struct stat opened, named;
    int failure = *fd < 0 ? errno : 0;
    if (!failure &&
        ((flock(*fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || fstat(*fd, &opened) != 0 ||
         stat(name, &named) != 0 || opened.st_ino != named.st_ino))
        failure = EWOULDBLOCK;
    if (failure) {
        free(name);
        return failure;
    }
    output->temporary = name;
    return ftruncate(*fd, 0) == 0 ? 0 : errno;
}

/* Takes over `fd`, also when an earlier step has ended in `failure`. */
static int open_stream(idm_output *output, int fd, int failure) {
    if (!failure) output->buffer = malloc(BUFFER_BYTES);
    if (output->buffer) output->file = fdopen(fd, "w");
    if (output->file) return setvbuf(output->file, output->buffer, _IOFBF, BUFFER_BYTES) ? EIO : 0;
    if (fd >= 0) close(fd);
    return failure ? failure : ENOMEM;
}

static int open_replacement(idm_output *output) {
    struct stat old;
    const bool replaces = stat(output->target, &old) == 0;
    /* A rename would get past the protection of a read-only file. */
    if (replaces && access(output->target, W_OK) != 0) return errno;
    int fd = open_nameless(output->target);
    const int failure = fd >= 0 ? 0 : open_named(output, &fd);
    if (!failure && replaces) {
        /* Only root may give a file away, and some file systems have no permissions. */
        if (fchown(fd, old.st_uid, old.st_gid) != 0) (void)!fchown(fd, (uid_t)-1, old.st_gid);
        (void)fchmod(fd, old.st_mode & ACCESSPERMS);
    }
    return open_stream(output, fd, failure);
}

static int open_file(idm_output *output) {
    if (output->target) return open_replacement(output);
    const int fd = open(output->name, O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC);
    return open_stream(output, fd, fd < 0 ? errno : 0);
}

idm_status idm_output_open(idm_output *output, const char *option, const char *path,
                           idm_error *error) {
    if (is_standard_output(path)) {
        setvbuf(stdout, NULL, _IOFBF, BUFSIZ); /* mpirun's terminal would take a write per line */
        *output = (idm_output){.file = stdout, .name = "standard output"};
        return IDM_OK;
    }
    if (!*path) return idm_fail(error, IDM_ERR_INVALID, "%s needs a file's name", option);
    destination to = {0};
    int failure = find_destination(path, &to);
    *output = (idm_output){.name = path, .target = to.path};
    if (is_checkpoint(path))
        return idm_fail(error, IDM_ERR_INVALID,
                        "%s %s would replace a checkpoint; choose another name", option, path);
    if (to.is_of_run)
        return idm_fail(error, IDM_ERR_INVALID,
                        "%s %s is one of a run's own files; choose another name", option, path);
    if (!failure) failure = open_file(output);
    if (!failure) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "%s %s: cannot write: %s", option, path,
                    failure == EWOULDBLOCK ? "another command is writing it" : strerror(failure));
}

idm_status idm_output_open_own(idm_output *output, const char *path, idm_error *error) {
    destination to = {0};
    const int failure = find_destination(path, &to);
    *output = (idm_output){.name = path, .target = to.path};
    return idm_written(failure ? failure : open_file(output), path, error);
}

idm_status idm_output_open_scratch(idm_output *output, const idm_output *other, idm_error *error) {
    *output = (idm_output){.name = other->name};
    int fd = open_nameless(other->target), failure = 0;
    if (fd < 0) {
        char *name = sibling_of(other->target, ".idembed-XXXXXX");
        fd = name ? mkostemp(name, O_CLOEXEC) : -1;
        if (fd < 0) failure = errno;
        if (name && fd >= 0) unlink(name);
        free(name);
    }
    return idm_written(open_stream(output, fd, failure), output->name, error);
}

idm_status idm_output_flush(idm_output *output, idm_error *error) {
    if (fflush(output->file) == 0 && !ferror(output->file)) return IDM_OK;
    if (errno == EPIPE && output->reader_may_leave) return IDM_OK;
    return idm_written(errno ? errno : EIO, output->name, error);
}

/* A link cannot replace a file, so a nameless file has a name of its own for a moment. */
static int give_name(idm_output *output, int fd) {
    struct stat info;
    if (fstat(fd, &info) != 0) return errno;
    char nameless[48], name[48];
    snprintf(nameless, sizeof nameless, "/proc/self/fd/%d", fd);
    snprintf(name, sizeof name, ".idembed-%llx", (unsigned long long)info.st_ino);
    output->temporary = sibling_of(output->target, name);
    if (!output->temporary) return ENOMEM;
    return linkat(AT_FDCWD, nameless, AT_FDCWD, output->temporary, AT_SYMLINK_FOLLOW) ? errno : 0;
}

idm_status idm_output_finish(idm_output *output, idm_error *error) {
    IDM_TRY(idm_output_flush(output, error));
    if (!output->target) return IDM_OK;
    const int fd = fileno(output->file);
    int failure = fsync(fd) == 0 ? 0 : errno;
    if (!failure && !output->temporary) failure = give_name(output, fd);
    if (!failure) failure = idm_replace_file(output->temporary, output->target);
    if (!failure) (void)move_to(&output->temporary, NULL);
    return idm_written(failure, output->name, error);
}

void idm_output_close(idm_output *output) {
    if (output->temporary) unlink(output->temporary);
    if (output->file && output->file != stdout) fclose(output->file);
    free(output->buffer);
    free(output->temporary);
    free(output->target);
    *output = (idm_output){0};
}
