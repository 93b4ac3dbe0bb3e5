#include "serving/keys.h"

#include "kernels/common/key_order.h"

enum { KEYS_PER_BIN = 4 };

static int64_t bin_count(const idm_served_keys *keys) { return (int64_t)1 << (64 - keys->shift); }

idm_served_keys idm_served_keys_create(int64_t count, idm_memory *memory) {
    idm_served_keys keys = {.count = count, .shift = 64 - idm_bits_for(count / KEYS_PER_BIN + 2)};
    keys.keys = idm_allocate_host(memory, count, sizeof *keys.keys);
    keys.starts = idm_allocate_host(memory, bin_count(&keys) + 1, sizeof *keys.starts);
    return keys;
}

void idm_served_keys_index(idm_served_keys *keys) {
    for (int64_t i = 0; i < keys->count; i++)
        keys->starts[(idm_key_order(keys->keys[i]) >> keys->shift) + 1]++;
    for (int64_t bin = 0; bin < bin_count(keys); bin++) keys->starts[bin + 1] += keys->starts[bin];
}

static int64_t row_of(const idm_served_keys *keys, int64_t key) {
    const uint64_t order = idm_key_order(key);
    const int64_t *bin = &keys->starts[order >> keys->shift];
    for (int64_t low = bin[0], high = bin[1]; low < high;) {
        const int64_t middle = (low + high) / 2;
        if (keys->keys[middle] == key) return middle + 1;
        if (idm_key_order(keys->keys[middle]) < order)
            low = middle + 1;
        else
            high = middle;
    }
    return 0;
}

void idm_keys_to_rows(const idm_served_keys *keys, int64_t *ids, int64_t count) {
    for (int64_t i = 0; i < count; i++) ids[i] = row_of(keys, ids[i]);
}
