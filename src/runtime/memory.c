#include "runtime/memory.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/host.h"

/* Linux grants more than it has and kills the process later, so large requests ask first. */
#define CHECKED_BYTES ((int64_t)256 << 20)

enum { SPARE_BYTES = 1024 };

typedef enum place { ON_BACKEND, PINNED, ON_HOST } place;

typedef struct idm_allocation {
    struct idm_allocation *next;
    void *data;
    place where;
} idm_allocation;

static bool has_room(idm_backend *backend, place where, int64_t bytes) {
    if (bytes < CHECKED_BYTES) return true;
    return bytes <= (where == ON_BACKEND ? backend->ops->available_bytes(backend)
                                         : idm_host_available_bytes());
}

void *idm_allocate_alone(idm_backend *backend, idm_memory_kind kind, int64_t bytes) {
    const bool pinned = kind == IDM_PINNED_MEMORY;
    if (!has_room(backend, pinned ? PINNED : ON_BACKEND, bytes)) return NULL;
    return (pinned ? backend->ops->allocate_pinned : backend->ops->allocate)(backend, bytes);
}

static void *take(idm_memory *memory, place where, int64_t bytes) {
    idm_backend *backend = memory->backend;
    if (memory->refused_bytes) return NULL;
    idm_allocation *entry = malloc(sizeof *entry);
    void *data = NULL;
    if (entry && where != ON_HOST)
        data = idm_allocate_alone(backend, where == PINNED ? IDM_PINNED_MEMORY : IDM_DEVICE_MEMORY,
                                  bytes);
    else if (entry && has_room(backend, where, bytes))
        data = idm_calloc(bytes, 1);
    if (!data) {
        free(entry);
        memory->refused_bytes = idm_max(bytes, 1);
        return NULL;
    }
    *entry = (idm_allocation){memory->allocations, data, where};
    memory->allocations = entry;
    return data;
}

static void release_entry(idm_memory *memory, idm_allocation **link) {
    idm_allocation *entry = *link;
    idm_backend *backend = memory->backend;
    if (entry->where == ON_HOST)
        free(entry->data);
    else if (entry->where == PINNED)
        backend->ops->release_pinned(backend, entry->data);
    else
        backend->ops->release(backend, entry->data);
    *link = entry->next;
    free(entry);
}

static void give_back(idm_memory *memory, const void *data) {
    idm_allocation **link = &memory->allocations;
    while (*link && (*link)->data != data) link = &(*link)->next;
    if (*link) release_entry(memory, link);
}

void *idm_allocate(idm_memory *memory, int64_t count, int64_t size) {
    return take(memory, ON_BACKEND, idm_size_mul(count, size));
}

void *idm_allocate_host(idm_memory *memory, int64_t count, int64_t size) {
    return take(memory, ON_HOST, idm_size_mul(count, size));
}

void *idm_allocate_copy(idm_memory *memory, const void *items, int64_t count, int64_t size) {
    void *copy = idm_allocate(memory, count, size);
    if (copy) memory->backend->ops->upload(memory->backend, copy, items, count * size);
    return copy;
}

static void reserve(idm_memory *memory, idm_device_buffer *buffer, int64_t bytes, bool mirrored) {
    if (buffer->data && bytes <= buffer->capacity) return;
    /* Batches differ a little, and a size that has outgrown that will change again. */
    const int64_t capacity =
        buffer->data ? idm_with_headroom(bytes) : idm_size_add(bytes, bytes / 8 + SPARE_BYTES);
    if (buffer->host != buffer->data) give_back(memory, buffer->host);
    give_back(memory, buffer->data);
    *buffer = (idm_device_buffer){take(memory, ON_BACKEND, capacity), NULL, capacity};
    if (mirrored)
        buffer->host = memory->backend->is_host ? buffer->data : take(memory, PINNED, capacity);
}

void idm_reserve(idm_memory *memory, idm_device_buffer *buffer, int64_t count, int64_t size) {
    reserve(memory, buffer, idm_size_mul(count, size), false);
}

void idm_reserve_mirrored(idm_memory *memory, idm_device_buffer *buffer, int64_t count,
                          int64_t size) {
    reserve(memory, buffer, idm_size_mul(count, size), true);
}

void idm_mirror_upload(idm_backend *backend, const idm_device_buffer *buffer, int64_t bytes) {
    if (!backend->is_host) backend->ops->upload(backend, buffer->data, buffer->host, bytes);
}

void idm_mirror_download(idm_backend *backend, const idm_device_buffer *buffer, int64_t bytes) {
    if (!backend->is_host) backend->ops->download(backend, buffer->host, buffer->data, bytes);
}

idm_status idm_memory_status(const idm_memory *memory, const char *purpose, idm_error *error) {
    if (!memory->refused_bytes) return IDM_OK;
    /* A GPU that has failed refuses memory too. */
    IDM_TRY(memory->backend->ops->synchronize(memory->backend, error));
    return idm_fail(error, IDM_ERR_NOMEM,
                    "out of memory on device '%s': no room for another %s for %s",
                    memory->backend->device, idm_size_as_text(memory->refused_bytes).text, purpose);
}

void idm_memory_release(idm_memory *memory) {
    while (memory->allocations) release_entry(memory, &memory->allocations);
}

idm_size_text idm_size_as_text(int64_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    const int unit = bytes > 0 ? idm_highest_bit((uint64_t)bytes) / 10 : 0;
    const int64_t tenths = unit ? (bytes >> (10 * unit - 10)) * 10 / 1024 : bytes * 10;
    idm_size_text size;
    snprintf(size.text, sizeof size.text, "%" PRId64 ".%d %s", tenths / 10, (int)(tenths % 10),
             units[unit]);
    if (unit == 0) snprintf(size.text, sizeof size.text, "%" PRId64 " bytes", bytes);
    return size;
}
