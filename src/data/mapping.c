#include "data/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* NULL, or why not. */
static const char *map_open_file(int fd, idm_mapping *mapping) {
    struct stat info;
    if (fstat(fd, &info) != 0) return strerror(errno);
    if (!S_ISREG(info.st_mode)) return "binary data must be a regular file";
    if (info.st_size == 0) return "the file is empty";
    const char *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED) return strerror(errno);
    *mapping = (idm_mapping){bytes, info.st_size, {info.st_dev, info.st_ino}};
    return NULL;
}

idm_status idm_map_file(const char *path, idm_mapping *mapping, idm_error *error) {
    *mapping = (idm_mapping){0};
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not make it wait */
    const char *fault = fd < 0 ? strerror(errno) : map_open_file(fd, mapping);
    if (fd >= 0) close(fd);
    return mapping->bytes ? IDM_OK
                          : idm_fail(error, IDM_ERR_DATA, "cannot open %s: %s", path, fault);
}

void idm_unmap_file(idm_mapping *mapping) {
    if (mapping->bytes) munmap((void *)mapping->bytes, (size_t)mapping->size);
    *mapping = (idm_mapping){0};
}
