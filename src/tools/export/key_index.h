/* Finds a key's row in a stored table, with one read of the file and little memory. */
#ifndef IDM_TOOLS_EXPORT_KEY_INDEX_H
#define IDM_TOOLS_EXPORT_KEY_INDEX_H

#include "checkpoint/stored_table.h"

/* Start it zeroed, and release it even if building it fails. */
typedef struct idm_key_index {
    const idm_stored_table *table;
    uint64_t *firsts; /* the order of each block's first key */
    int64_t blocks;
    bool has_large_key; /* some key may be the hash of a text */
} idm_key_index;

/* The table is keyed, and its keys are in order. */
IDM_NODISCARD idm_status idm_key_index_build(idm_key_index *index, const idm_stored_table *table,
                                             idm_error *error);
void idm_key_index_release(idm_key_index *index);

/* `*row` is -1 if the table lacks the key. */
IDM_NODISCARD idm_status idm_key_index_find(const idm_key_index *index, int64_t key, int64_t *row,
                                            idm_error *error);

/* A hash is this small once in 2^31 times. */
static inline bool idm_could_be_hash(int64_t key) {
    return key > UINT32_MAX || key < -(int64_t)UINT32_MAX;
}

#endif
