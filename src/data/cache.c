#include "data/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"

enum { WRITE_BYTES = 1 << 18 };

#define NAME_TEMPLATE "idembed-cache-XXXXXX"

typedef struct file_names {
    char of[IDM_CACHE_SECTIONS][sizeof NAME_TEMPLATE];
} file_names;

void idm_cache_init(idm_cache *cache) {
    *cache = (idm_cache){.writer = true};
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++) cache->sections[i].file = -1;
}

static void close_files(idm_cache *cache) {
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++) {
        if (cache->sections[i].file >= 0) close(cache->sections[i].file);
        cache->sections[i].file = -1;
    }
}

void idm_cache_release(idm_cache *cache) {
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++) {
        idm_section *section = &cache->sections[i];
        if (section->file >= 0 && section->bytes)
            munmap((void *)section->bytes, (size_t)section->size);
        idm_buffer_release(&section->tail);
    }
    close_files(cache);
}

static idm_status cannot(const idm_cache *cache, const char *verb, int failure, idm_error *error) {
    return idm_fail(error, IDM_ERR_IO, "cannot %s the cache of parsed data in %s: %s", verb,
                    cache->directory, strerror(failure));
}

/* Never through a mapping, where a full disk would be a SIGBUS. */
static idm_status flush(const idm_cache *cache, idm_section *section, idm_error *error) {
    idm_buffer *tail = &section->tail;
    const int failure =
        idm_write_at(section->file, tail->bytes, tail->size, section->size - tail->size);
    tail->size = 0;
    return failure ? cannot(cache, "write", failure, error) : IDM_OK;
}

idm_status idm_cache_append(idm_cache *cache, int section, const void *bytes, int64_t count,
                            idm_error *error) {
    idm_section *to = &cache->sections[section];
    IDM_TRY(idm_buffer_append(&to->tail, bytes, count, error));
    to->size += count;
    return to->file >= 0 && to->tail.size >= WRITE_BYTES ? flush(cache, to, error) : IDM_OK;
}

typedef struct file_path {
    char text[PATH_MAX + sizeof NAME_TEMPLATE + 1];
} file_path;

static file_path path_of(const idm_cache *cache, const char *name) {
    file_path path;
    snprintf(path.text, sizeof path.text, "%.*s/%s", PATH_MAX, cache->directory, name);
    return path;
}

static idm_status create_files(idm_cache *cache, file_names *names, idm_error *error) {
    const int failure = idm_make_directories(cache->directory);
    if (failure) return cannot(cache, "create", failure, error);
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++) {
        file_path path = path_of(cache, NAME_TEMPLATE);
        cache->sections[i].file = mkostemp(path.text, O_CLOEXEC);
        if (cache->sections[i].file < 0) return cannot(cache, "create", errno, error);
        memcpy(names->of[i], path.text + strlen(path.text) + 1 - sizeof NAME_TEMPLATE,
               sizeof NAME_TEMPLATE);
    }
    return IDM_OK;
}

static bool open_files(idm_cache *cache, const file_names *names) {
    bool opened = true;
    for (int i = 0; i < IDM_CACHE_SECTIONS && opened; i++) {
        cache->sections[i].file = open(path_of(cache, names->of[i]).text, O_RDONLY | O_CLOEXEC);
        opened = cache->sections[i].file >= 0;
    }
    if (!opened) close_files(cache);
    return opened;
}

/* `mine` gets the names of the files that this rank creates. */
static idm_status share_files(idm_cache *cache, idm_comm *comm, file_names *mine, file_names *all,
                              idm_error *error) {
    cache->writer = comm->rank == comm->host;
    idm_status status = all ? IDM_OK : idm_out_of_memory(error, "the data");
    if (status == IDM_OK && cache->writer) status = create_files(cache, mine, error);
    status = idm_comm_agree(comm, status, error);
    if (status != IDM_OK || !all) return status;
    IDM_TRY(idm_comm_all_gather(comm, mine, all, sizeof *mine, error));
    /* Ranks on one host may still see different directories, as in containers. */
    if (!cache->writer && !open_files(cache, &all[comm->host])) {
        cache->writer = true;
        status = create_files(cache, mine, error);
    }
    return idm_comm_agree(comm, status, error);
}

idm_status idm_cache_spill(idm_cache *cache, const char *directory, idm_comm *comm,
                           idm_error *error) {
    if (!directory) directory = getenv("TMPDIR");
    cache->directory = directory && *directory ? directory : "/tmp";
    file_names mine = {0}, *all = idm_calloc(comm->size, sizeof *all);
    idm_status status = share_files(cache, comm, &mine, all, error);
    free(all);
    /* The files are still empty, and from here on they vanish however the job ends. */
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++)
        if (*mine.of[i]) unlink(path_of(cache, mine.of[i]).text);
    IDM_TRY(status);
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++) {
        if (cache->writer && status == IDM_OK) status = flush(cache, &cache->sections[i], error);
        idm_buffer_release(&cache->sections[i].tail);
    }
    return idm_comm_agree(comm, status, error);
}

static idm_status finish_writing(idm_cache *cache, idm_error *error) {
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++) {
        IDM_TRY(flush(cache, &cache->sections[i], error));
        idm_buffer_release(&cache->sections[i].tail);
        /* NFS reports a failed write only at a close. */
        const int copy = fcntl(cache->sections[i].file, F_DUPFD_CLOEXEC, 0);
        if (copy < 0 || close(copy) != 0) return cannot(cache, "write", errno, error);
    }
    return IDM_OK;
}

static idm_status map_files(idm_cache *cache, const int64_t *sizes, idm_error *error) {
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++) {
        idm_section *section = &cache->sections[i];
        section->size = sizes[i];
        if (section->size == 0) continue;
        const char *bytes =
            mmap(NULL, (size_t)section->size, PROT_READ, MAP_SHARED, section->file, 0);
        if (bytes == MAP_FAILED) return cannot(cache, "map", errno, error);
        section->bytes = bytes;
    }
    return IDM_OK;
}

idm_status idm_cache_seal(idm_cache *cache, idm_comm *comm, idm_error *error) {
    int64_t sizes[IDM_CACHE_SECTIONS];
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++) {
        sizes[i] = cache->sections[i].size;
        if (!cache->directory) cache->sections[i].bytes = cache->sections[i].tail.bytes;
    }
    if (!cache->directory) return IDM_OK;
    IDM_TRY(idm_comm_agree(comm, cache->writer ? finish_writing(cache, error) : IDM_OK, error));
    IDM_TRY(idm_comm_broadcast(comm, sizes, sizeof sizes, 0, error));
    return idm_comm_agree(comm, map_files(cache, sizes, error), error);
}
