/* The orders of keys are spread evenly, so one pass deals the numbers into small bins. Only the
 * numbers are kept, which takes 4 bytes for each key. */
#include "tables/sorted_keys.h"

#include "base/alloc.h"
#include "base/error.h"

enum { KEYS_PER_BIN = 8, MOST_BIN_BITS = 21, MOST_INSERTED = 128 };

typedef struct entry {
    uint64_t order;
    uint32_t number;
} entry;

/* A key's bin is (order - least) >> shift. */
typedef struct bins {
    uint64_t least;
    int shift;
    int64_t count;
    uint32_t *ends;
} bins;

static const void *on_host(idm_memory *memory, const void *array, int64_t count, int64_t size) {
    idm_backend *backend = memory->backend;
    if (backend->is_host || !array) return array;
    void *copy = idm_allocate_host(memory, count, size);
    if (copy) backend->ops->download(backend, copy, array, count * size);
    return copy;
}

/* Also counts the keys. */
static bins choose_bins(idm_sorted_keys *s, int64_t capacity) {
    uint64_t least = UINT64_MAX, most = 0;
    for (int64_t number = 1; number < capacity; number++) {
        if (s->steps[number] <= 0) continue;
        const uint64_t order = idm_key_order(s->keys[number]);
        least = order < least ? order : least;
        most = order > most ? order : most;
        s->count++;
    }
    const int64_t bits = idm_min(idm_bits_for(s->count / KEYS_PER_BIN + 2), MOST_BIN_BITS);
    const int width = most > least ? idm_highest_bit(most - least) + 1 : 0;
    return (bins){least, (int)idm_max(width - bits, 0), (int64_t)1 << bits, NULL};
}

static uint32_t *bin_of(const bins *b, int64_t key) {
    return &b->ends[(idm_key_order(key) - b->least) >> b->shift];
}

/* Returns the size of the largest bin. */
static int64_t fill_bins(idm_sorted_keys *s, int64_t capacity, const bins *b) {
    for (int64_t number = 1; number < capacity; number++)
        if (s->steps[number] > 0) ++*bin_of(b, s->keys[number]);
    int64_t largest = 0;
    for (int64_t bin = 0, start = 0; bin < b->count; bin++) {
        const int64_t size = b->ends[bin];
        b->ends[bin] = (uint32_t)start;
        start += size;
        largest = idm_max(largest, size);
    }
    for (int64_t number = 1; number < capacity; number++)
        if (s->steps[number] > 0) s->numbers[(*bin_of(b, s->keys[number]))++] = (uint32_t)number;
    return largest;
}

static int by_order(const void *left, const void *right) {
    const uint64_t a = ((const entry *)left)->order, b = ((const entry *)right)->order;
    return (a > b) - (a < b);
}

static void sort_bin(const int64_t *keys, uint32_t *numbers, int64_t count, entry *entries) {
    for (int64_t i = 0; i < count; i++)
        entries[i] = (entry){idm_key_order(keys[numbers[i]]), numbers[i]};
    if (count > MOST_INSERTED) qsort(entries, (size_t)count, sizeof *entries, by_order);
    for (int64_t i = 1; i < count; i++) {
        const entry next = entries[i];
        int64_t at = i;
        for (; at > 0 && entries[at - 1].order > next.order; at--) entries[at] = entries[at - 1];
        entries[at] = next;
    }
    for (int64_t i = 0; i < count; i++) numbers[i] = entries[i].number;
}

static bool sort_numbers(idm_sorted_keys *s, int64_t capacity) {
    bins b = choose_bins(s, capacity);
    s->numbers = idm_calloc(s->count, sizeof *s->numbers);
    b.ends = s->numbers ? idm_calloc(b.count, sizeof *b.ends) : NULL;
    entry *entries = b.ends ? idm_calloc(fill_bins(s, capacity, &b), sizeof *entries) : NULL;
    const bool has_memory = entries != NULL;
    for (int64_t bin = 0, start = 0; has_memory && bin < b.count; start = b.ends[bin++])
        sort_bin(s->keys, s->numbers + start, b.ends[bin] - start, entries);
    free(entries);
    free(b.ends);
    return has_memory;
}

idm_status idm_sort_keys(idm_backend *backend, const idm_key_map *map, idm_sorted_keys *sorted,
                         idm_error *error) {
    idm_memory *memory = &sorted->memory;
    memory->backend = backend;
    sorted->keys = on_host(memory, map->keys, map->capacity, sizeof *map->keys);
    sorted->steps = on_host(memory, map->steps, map->capacity, sizeof *map->steps);
    sorted->counts = on_host(memory, map->counts, map->capacity, sizeof *map->counts);
    IDM_TRY(backend->ops->synchronize(backend, error));
    IDM_TRY(idm_memory_status(memory, "sorting a table's keys", error));
    return sort_numbers(sorted, map->capacity) ? IDM_OK
                                               : idm_out_of_memory(error, "sorting a table's keys");
}

void idm_sorted_keys_release(idm_sorted_keys *sorted) {
    free(sorted->numbers);
    if (sorted->memory.backend) idm_memory_release(&sorted->memory);
    *sorted = (idm_sorted_keys){0};
}
