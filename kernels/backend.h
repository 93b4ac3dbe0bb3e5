/* The table of functions through which the rest of the library reaches a CPU or a GPU.
 *
 * Copies and ops are queued on one stream, in order, and may run at any time up to the next
 * `synchronize`, which also reports the first failure among them. Argument structs are read before
 * the call returns. Ops allocate nothing: `scratch` is memory from `allocate` with any contents, at
 * least as large as the op's size query said. A query's answer also covers smaller problems. */
#ifndef IDM_KERNELS_BACKEND_H
#define IDM_KERNELS_BACKEND_H

#include "idembed/allocator.h"
#include "kernels/dense_ops.h"
#include "kernels/embedding_table.h"
#include "kernels/input_ops.h"
#include "kernels/segment_ops.h"

IDM_BEGIN_C

typedef struct idm_marker idm_marker;
typedef struct idm_view idm_view;

typedef enum idm_side_stream {
    IDM_LAYER_STREAM,
    IDM_WEIGHT_STREAM,
    IDM_ROUTING_STREAM, /* prepares a later batch, and is no part of a captured graph */
    IDM_SIDE_STREAM_COUNT
} idm_side_stream;

/* A CUDA graph of ops that are queued again and again. Start it zeroed. */
typedef struct idm_captured_graph {
    int64_t runs;
    void *recording;
} idm_captured_graph;

/* An array in backend memory that keeps its contents as it grows. Start it zeroed. */
typedef struct idm_growing {
    void *data;
    int64_t bytes;
    void *own; /* the backend's, or NULL if `data` came from `allocate` */
} idm_growing;

typedef struct idm_backend_ops {
    void (*destroy)(idm_backend *backend);

    /* Returns zeroed memory that is aligned to 256 bytes, or NULL. The backend stays usable after
     * NULL, unless the device has failed. Releasing waits for queued work, and accepts NULL. */
    void *(*allocate)(idm_backend *backend, int64_t bytes);
    void (*release)(idm_backend *backend, void *memory);
    /* These do the same for pinned host memory, which copies reach without blocking. */
    void *(*allocate_pinned)(idm_backend *backend, int64_t bytes);
    void (*release_pinned)(idm_backend *backend, void *memory);
    int64_t (*available_bytes)(idm_backend *backend);
    /* Adds zeros to an array until it has at least `bytes`, or returns false and changes nothing.
     * The array may move, and queued work is then waited for. */
    bool (*extend)(idm_backend *backend, idm_growing *array, int64_t bytes);
    void (*release_growing)(idm_backend *backend, idm_growing *array);

    /* The host side must stay as it is until the next `synchronize`. `bytes` may be 0. */
    void (*upload)(idm_backend *backend, void *to, const void *from, int64_t bytes);
    void (*download)(idm_backend *backend, void *to, const void *from, int64_t bytes);
    void (*copy)(idm_backend *backend, void *to, const void *from, int64_t bytes);
    idm_status (*synchronize)(idm_backend *backend, idm_error *error);

    /* A view is a copy of the backend that queues on the caller's stream and keeps its own failure,
     * so that several threads can use one backend. Closing it does not wait, and reports what could
     * not be queued. */
    idm_backend *(*open_view)(idm_backend *backend, void *stream, idm_view *storage);
    idm_status (*close_view)(idm_backend *view, idm_error *error);

    /* A side stream takes ops and copies as the backend does, and runs them beside the backend's
     * own. `stream_wait` makes what `later` gets from now on wait for what `earlier` has so far,
     * and passes a failure on. On the host, the side streams are the backend itself. */
    idm_backend *(*side_stream)(idm_backend *backend, idm_side_stream side);
    void (*stream_wait)(idm_backend *later, idm_backend *earlier);
    /* Queues what `queue` would, from a captured graph once there is one. That function must queue
     * the very same ops each time, on the layer and weight streams alone, and do nothing else that
     * matters. The weight stream waits for the layer stream before, and the reverse after. */
    void (*run_captured)(idm_backend *backend, idm_captured_graph *captured,
                         void (*queue)(void *context), void *context);
    void (*release_captured)(idm_backend *backend, idm_captured_graph *captured);

    /* A marker is a place in a stream, as a CUDA event is; one that was never recorded has been
     * reached. Creating gives NULL on failure, and the other calls accept NULL. `wait_marker` makes
     * a stream wait and `synchronize_marker` the host; both pass on the marked stream's failure. */
    idm_marker *(*create_marker)(idm_backend *backend);
    void (*destroy_marker)(idm_backend *backend, idm_marker *marker);
    void (*record_marker)(idm_backend *stream, idm_marker *marker);
    void (*wait_marker)(idm_backend *stream, idm_marker *marker);
    idm_status (*synchronize_marker)(idm_backend *backend, idm_marker *marker, idm_error *error);

    /* These ops belong to no one family. */
    void (*fill)(idm_backend *backend, const idm_fill_args *args);
    void (*repack)(idm_backend *backend, const idm_repack_args *args);
    /* Writes the bits of the largest |value|, or 0 if there is none. A NaN is above infinity. */
    void (*largest_magnitude)(idm_backend *backend, const float *values, int64_t count,
                              uint32_t *bits);
    void (*digest)(idm_backend *backend, const idm_digest_args *args);

    idm_embedding_ops embedding;
    idm_input_ops input;
    idm_segment_ops segment;
    idm_dense_ops dense;
    const struct idm_key_ops *keys;
    const struct idm_store_ops *store;
} idm_backend_ops;

/* A backend's own struct begins with this one. */
struct idm_backend {
    const idm_backend_ops *ops;
    const char *device;    /* "cpu" or "cuda" */
    char description[128]; /* the instruction set, or the GPU's name */
    char identity[40];     /* equal for backends that draw on the same memory of one host */
    bool is_host;          /* its memory is the host's, and its ops finish before they return */
    void *stream;          /* for a transport that queues its work on it; NULL on the host */
    /* The caller's, or NULL. It is set before the first allocation, and outlives the backend. */
    const idm_allocator *allocator;
    bool got_misaligned_memory; /* from that allocator; `synchronize` reports it */
};

/* Storage that is large enough for any backend's view. */
struct idm_view {
    idm_backend base;
    void *own[16];
};

/* Returns the bytes of scratch that are enough for every embedding op but `scatter`. */
static inline int64_t idm_embedding_scratch(idm_backend *backend, const idm_bags *bags,
                                            const idm_shards *shards) {
    return idm_max(backend->ops->embedding.forward_scratch(backend, bags, shards),
                   backend->ops->embedding.backward_scratch(backend, bags, shards));
}

IDM_END_C

#endif
