/* Whole tensors in one safetensors file, written and read by all ranks at once. The format is in
 * docs/reference/checkpoints.md. */
#ifndef IDM_CHECKPOINT_CHECKPOINT_H
#define IDM_CHECKPOINT_CHECKPOINT_H

#include <jansson.h>

#include "base/nondeterminism.h"
#include "checkpoint/reader.h"
#include "checkpoint/tensors.h"
#include "runtime/context.h"

/* The metadata that every checkpoint has, and the nondeterministic mode if it is on; NULL without
 * memory. */
json_t *idm_checkpoint_metadata(int64_t step, idm_nondeterminism nondeterminism);

/* Collective, with one status on all ranks: replaces `path` atomically, or leaves it alone.
 * `metadata` is an object of strings, read on rank 0 only. */
IDM_NODISCARD idm_status idm_checkpoint_save(const idm_context *context, const char *path,
                                             const idm_tensor *tensors, int64_t count,
                                             json_t *metadata, idm_error *error);

/* Local: fails as a save would if the header is too large to read back. */
IDM_NODISCARD idm_status idm_checkpoint_check_header(const idm_tensor *tensors, int64_t count,
                                                     json_t *metadata, idm_error *error);

/* Local: the digest of the values that `file` has under these tensors' names. It reads only those
 * that have no checksum. */
IDM_NODISCARD idm_status idm_checkpoint_digest(const idm_reader *file, const idm_tensor *tensors,
                                               int64_t count, uint64_t *digest, idm_error *error);

typedef struct idm_loaded {
    int64_t step;    /* 0 unless it was needed */
    uint64_t digest; /* on rank 0, as idm_checkpoint_digest would give it */
    bool touched;    /* the tensors may have changed, even though the call failed */
} idm_loaded;

/* A file whose header has passed the checks, and where each of the caller's tensors is in it. */
typedef struct idm_located {
    const char *path;
    int fd;
    int64_t step; /* 0 unless it is needed */
    const struct idm_stored *stored;
} idm_located;

typedef struct idm_load_options {
    bool needs_step;  /* the file's metadata must give the step */
    bool check_first; /* a first pass looks for damage, and touches nothing */
    /* If set, this comes just before the values move. It is collective, with one status on all
     * ranks, and sets `*touched` once it changes anything. */
    idm_status (*prepare)(void *context, const idm_located *file, bool *touched, idm_error *error);
    void *context;
} idm_load_options;

/* Collective, with one status on all ranks: reads the tensors from any safetensors file that has
 * them with these names and shapes, and verifies the checksums it has. */
IDM_NODISCARD idm_status idm_checkpoint_load(const idm_context *context, const char *path,
                                             const idm_tensor *tensors, int64_t count,
                                             idm_load_options options, idm_loaded *loaded,
                                             idm_error *error);

#endif
