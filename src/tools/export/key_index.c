#include "tools/export/key_index.h"

#include "base/alloc.h"
#include "base/error.h"
#include "kernels/common/key_order.h"

enum { BLOCK_KEYS = 256 };

static idm_status read_block(const idm_stored_table *table, int64_t block, int64_t *keys,
                             int64_t *count, idm_error *error) {
    *count = idm_min(BLOCK_KEYS, table->rows - block * BLOCK_KEYS);
    return idm_reader_read(table->file, table->of_keys[IDM_KEYS], block * BLOCK_KEYS, *count, keys,
                           error);
}

idm_status idm_key_index_build(idm_key_index *index, const idm_stored_table *table,
                               idm_error *error) {
    index->table = table;
    index->blocks = idm_ceil_div(table->rows, BLOCK_KEYS);
    index->firsts = idm_calloc(index->blocks, sizeof *index->firsts);
    if (!index->firsts) return idm_out_of_memory(error, "the index of the keys");
    for (int64_t block = 0; block < index->blocks; block++) {
        int64_t keys[BLOCK_KEYS], count = 0;
        IDM_TRY(read_block(table, block, keys, &count, error));
        index->firsts[block] = idm_key_order(keys[0]);
        for (int64_t i = 0; i < count; i++) index->has_large_key |= idm_could_be_hash(keys[i]);
    }
    return IDM_OK;
}

void idm_key_index_release(idm_key_index *index) { free(index->firsts); }

idm_status idm_key_index_find(const idm_key_index *index, int64_t key, int64_t *row,
                              idm_error *error) {
    const uint64_t order = idm_key_order(key);
    int64_t after = 0; /* the first block that begins after the key */
    for (int64_t high = index->blocks; after < high;) {
        const int64_t middle = (after + high) / 2;
        if (index->firsts[middle] <= order)
            after = middle + 1;
        else
            high = middle;
    }
    int64_t keys[BLOCK_KEYS], count = 0, at = 0;
    if (after > 0) IDM_TRY(read_block(index->table, after - 1, keys, &count, error));
    while (at < count && keys[at] != key) at++;
    *row = at < count ? (after - 1) * BLOCK_KEYS + at : -1;
    return IDM_OK;
}
