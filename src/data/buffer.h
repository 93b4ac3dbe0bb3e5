/* Bytes that grow at the end. Start it zeroed. */
#ifndef IDM_DATA_BUFFER_H
#define IDM_DATA_BUFFER_H

#include <string.h>

#include "base/alloc.h"
#include "base/error.h"

typedef struct idm_buffer {
    char *bytes;
    int64_t size, capacity;
} idm_buffer;

/* Makes room for `more` bytes after those in use. */
IDM_NODISCARD static inline idm_status idm_buffer_reserve(idm_buffer *buffer, int64_t more,
                                                          idm_error *error) {
    if (buffer->bytes && more <= buffer->capacity - buffer->size) return IDM_OK;
    const int64_t capacity = idm_with_headroom(idm_size_add(buffer->size, more));
    char *bytes = realloc(buffer->bytes, (size_t)capacity);
    if (!bytes) return idm_out_of_memory(error, "the data");
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return IDM_OK;
}

IDM_NODISCARD static inline idm_status idm_buffer_append(idm_buffer *buffer, const void *bytes,
                                                         int64_t count, idm_error *error) {
    IDM_TRY(idm_buffer_reserve(buffer, count, error));
    if (count > 0) memcpy(buffer->bytes + buffer->size, bytes, (size_t)count);
    buffer->size += count;
    return IDM_OK;
}

static inline void idm_buffer_release(idm_buffer *buffer) {
    free(buffer->bytes);
    *buffer = (idm_buffer){0};
}

#endif
