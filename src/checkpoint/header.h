/* The JSON header of a safetensors file. */
#ifndef IDM_CHECKPOINT_HEADER_H
#define IDM_CHECKPOINT_HEADER_H

#include "checkpoint/checkpoint.h"

/* Where a tensor's bytes are, and what they should add up to. */
typedef struct idm_stored {
    int64_t offset; /* from the start of the file */
    uint64_t checksum;
    int32_t has_checksum;
    idm_dtype dtype;
} idm_stored;

IDM_INLINE int64_t idm_tensor_bytes(const idm_tensor *tensor, idm_dtype dtype) {
    return tensor->rows * tensor->cols * idm_dtype_bytes(dtype);
}

/* As safetensors spells it. */
const char *idm_stored_type_name(idm_dtype dtype);

/* Everything before the first tensor's bytes, for the caller to free; NULL without memory. Its
 * length does not depend on the checksums. */
char *idm_header_encode(const idm_tensor *tensors, int64_t count, const uint64_t *checksums,
                        json_t *metadata, int64_t *bytes);

/* Finds each tensor in the file open as `fd`, and the step unless that is NULL. */
IDM_NODISCARD idm_status idm_header_locate(int fd, const char *path, const idm_tensor *tensors,
                                           int64_t count, idm_stored *stored, int64_t *step,
                                           idm_error *error);

#endif
