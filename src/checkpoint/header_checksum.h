/* The checksum of a checkpoint's header: a wrapping sum, with one term for each entry of the
 * metadata and one for each tensor. It covers what the header says and not how that is written, so
 * it survives a copy made with the safetensors library. */
#ifndef IDM_CHECKPOINT_HEADER_CHECKSUM_H
#define IDM_CHECKPOINT_HEADER_CHECKSUM_H

#include <string.h>
#include <xxhash.h>

#include "kernels/common/random.h"

/* The metadata holds the sum under this key, which has no term itself. */
#define IDM_HEADER_CHECKSUM_KEY "header_checksum"

/* A user who edits a header puts this in place of the sum. */
#define IDM_NO_HEADER_CHECKSUM "none"

static inline uint64_t idm_entry_term(const char *key, const char *value) {
    return XXH3_64bits_withSeed(value, strlen(value), XXH3_64bits(key, strlen(key)));
}

/* A tensor's term starts as that of its name and type, and takes each extent in turn. */
static inline uint64_t idm_with_extent(uint64_t term, int64_t extent) {
    return idm_draw(term, (uint64_t)extent);
}

#endif
