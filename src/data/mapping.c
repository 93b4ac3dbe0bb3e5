#include "data/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* NULL, or why not. */
static const char *map_open_file(int fd, idm_mapping *mapping) {
    idm_file_stamp stamp;
    const int failure = idm_stamp_file(fd, NULL, true, &stamp);
    if (failure) return strerror(failure);
    if (!stamp.is_regular) return "binary data must be a regular file";
    if (stamp.size == 0) return "the file is empty";
    char *bytes = mmap(NULL, (size_t)stamp.size, PROT_READ, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED) return strerror(errno);
    idm_mapping_guard *guard = idm_guard_mapping(bytes, (size_t)stamp.size);
    if (!guard) return strerror(ENOMEM);
    *mapping =
        (idm_mapping){.bytes = bytes, .size = stamp.size, .stamp = stamp, .guard = guard, .fd = fd};
    return NULL;
}

/* Thousands of parts must leave descriptors for the rest of the process. */
static bool can_spare(int fd) {
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 || (rlim_t)fd < limit.rlim_cur / 4;
}

idm_status idm_map_file(const char *path, idm_mapping *mapping, idm_error *error) {
    *mapping = (idm_mapping){0};
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not make it wait */
    const char *fault = fd < 0 ? strerror(errno) : map_open_file(fd, mapping);
    if (mapping->bytes && !can_spare(fd)) mapping->watched_path = realpath(path, NULL);
    if (fd >= 0 && (!mapping->bytes || mapping->watched_path)) close(fd);
    return mapping->bytes ? IDM_OK
                          : idm_fail(error, IDM_ERR_DATA, "cannot open %s: %s", path, fault);
}

void idm_unmap_file(idm_mapping *mapping) {
    if (mapping->guard && !mapping->watched_path) close(mapping->fd);
    idm_mapping_guard_release(mapping->guard);
    free(mapping->watched_path);
    *mapping = (idm_mapping){0};
}

idm_status idm_mapping_check_unchanged(const idm_mapping *mapping, const char *path,
                                       idm_error *error) {
    if (!mapping->bytes) return IDM_OK;
    idm_file_stamp now;
    idm_error cause;
    if (idm_stamp_file(mapping->fd, mapping->watched_path, true, &now) == 0 &&
        idm_same_file(now.identity, mapping->stamp.identity) &&
        idm_compare_stamps(&mapping->stamp, &now, &cause) != IDM_OK)
        return idm_fail(error, IDM_ERR_DATA, "%s: %s", path, cause.message);
    if (!idm_mapping_has_faulted(mapping->guard)) return IDM_OK;
    return idm_fail(
        error, IDM_ERR_DATA,
        "%s: the file can no longer be read: it was cut, or removed from a network file "
        "system, or its disk failed",
        path);
}
