/* The JSON header of a safetensors file. */
#ifndef IDM_CHECKPOINT_HEADER_H
#define IDM_CHECKPOINT_HEADER_H

#include "checkpoint/checkpoint.h"
#include "checkpoint/reader.h"

/* Where a tensor's bytes are, and their checksum. */
typedef struct idm_stored {
    int64_t offset; /* from the start of the file */
    int64_t rows;
    uint64_t checksum;
    int32_t has_checksum;
    idm_dtype dtype;
} idm_stored;

static inline int64_t idm_tensor_bytes(const idm_tensor *tensor, idm_dtype dtype) {
    return tensor->rows * tensor->cols * idm_element_bytes(tensor, dtype);
}

/* Gives everything before the first tensor's bytes, for the caller to free. Its length does not
 * depend on the checksums. A header that is too large to read back is IDM_ERR_INVALID. */
IDM_NODISCARD idm_status idm_header_encode(const idm_tensor *tensors, int64_t count,
                                           const uint64_t *checksums, json_t *metadata,
                                           char **header, int64_t *bytes, idm_error *error);

/* Fails for a checkpoint of a format that we do not know. A file that names no format passes. */
IDM_NODISCARD idm_status idm_header_check_version(const idm_reader *reader, idm_error *error);

/* The whole number that the metadata has under `key`, or -1. */
int64_t idm_header_number(const idm_reader *reader, const char *key);

IDM_NODISCARD idm_status idm_header_step(const idm_reader *reader, int64_t *step, idm_error *error);

/* Finds each tensor in the file, and the step unless that is NULL. */
IDM_NODISCARD idm_status idm_header_locate(const char *path, const idm_tensor *tensors,
                                           int64_t count, idm_stored *stored, int64_t *step,
                                           idm_error *error);

#endif
