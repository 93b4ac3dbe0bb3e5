/* Carries rows between host memory and the slots of a backend's arrays, a chunk at a time.
 *
 * The copies run on the routing stream. A GPU has several buffers, so that the host fills one while
 * the others travel. */
#ifndef IDM_STORE_STAGING_H
#define IDM_STORE_STAGING_H

#include "kernels/store_ops.h"
#include "runtime/context.h"
#include "runtime/memory.h"

enum { IDM_STAGING_BUFFERS = 4, IDM_MOST_CHUNK_ROWS = 16384 };

typedef struct idm_staging {
    const idm_context *device;
    idm_backend *routing;
    idm_memory memory;
    idm_device_buffer buffers[IDM_STAGING_BUFFERS]; /* mirrored: the slots, then the records */
    idm_marker *idle[IDM_STAGING_BUFFERS];
    int current;
    int64_t chunk_bytes;
} idm_staging;

/* The host's side of a buffer. The caller fills in the slots, where a negative one stands for none.
 */
typedef struct idm_chunk {
    int64_t count, stride;
    int64_t *slots;
    char *records;
} idm_chunk;

void idm_staging_init(idm_staging *staging, const idm_context *device);
/* Accepts a zeroed one. */
void idm_staging_release(idm_staging *staging);

/* The most records, `stride` apart, that a chunk should have. */
IDM_INLINE int64_t idm_chunk_rows(const idm_staging *staging, int64_t stride) {
    return idm_min(idm_ceil_div(staging->chunk_bytes, stride), IDM_MOST_CHUNK_ROWS);
}

/* Waits for the next buffer, and makes it a chunk of `count` records. The calls below take the
 * chunk that was begun last. */
IDM_NODISCARD idm_status idm_staging_begin(idm_staging *staging, int64_t count, int64_t stride,
                                           idm_chunk *chunk, idm_error *error);

/* Queues the copy of the records to their slots in the IDM_MAX_ROW_ARRAYS `arrays`. */
void idm_staging_scatter(idm_staging *staging, const idm_chunk *chunk, const idm_row_array *arrays);

/* Copies the slots to the records, and waits. Records with no slot may get any bytes. */
IDM_NODISCARD idm_status idm_staging_gather(idm_staging *staging, const idm_chunk *chunk,
                                            const idm_row_array *arrays, idm_error *error);

/* Makes the copies from now on wait for all that the backend's own stream has so far. */
void idm_staging_follow_backend(const idm_staging *staging);

/* Waits for all that both streams have so far. */
IDM_NODISCARD idm_status idm_staging_drain(const idm_staging *staging, idm_error *error);

#endif
