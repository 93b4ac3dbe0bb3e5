/* Whole tensors in one safetensors file, written and read by all ranks at once. The format is in
 * docs/running.md. */
#ifndef IDM_CHECKPOINT_CHECKPOINT_H
#define IDM_CHECKPOINT_CHECKPOINT_H

#include <jansson.h>

#include "device/device.h"

#define IDM_CHECKPOINT_VERSION "1"

typedef enum idm_tensor_kind {
    IDM_WEIGHTS,   /* fp32 in backend memory, and finite */
    IDM_STATE,     /* fp32 in backend memory */
    IDM_STATISTICS /* fp64 in host memory */
} idm_tensor_kind;

/* A vector is a matrix of one row, or of one column if it is spread. */
typedef struct idm_tensor {
    char *name;
    idm_tensor_kind kind;
    bool is_vector;
    int64_t rows, cols;
    int owner;   /* the rank of row 0 */
    bool spread; /* row r is on rank (owner + r) % ranks; otherwise all are on the owner */
    void *data;  /* this rank's rows, `stride` elements apart */
    int64_t stride;
} idm_tensor;

/* Collective, with one status on all ranks: replaces `path` atomically, or leaves it alone.
 * `metadata` is an object of strings, read on rank 0 only. */
IDM_NODISCARD idm_status idm_checkpoint_save(const idm_device *device, const char *path,
                                             const idm_tensor *tensors, int64_t count,
                                             json_t *metadata, idm_error *error);

/* Collective, with one status on all ranks: reads the tensors from any safetensors file that has
 * them with these names and shapes, and verifies the checksums it has. */
IDM_NODISCARD idm_status idm_checkpoint_load(const idm_device *device, const char *path,
                                             const idm_tensor *tensors, int64_t count,
                                             idm_error *error);

#endif
