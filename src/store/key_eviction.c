/* The order of an eviction's passes, which kernels/common/key_eviction.h explains. The device takes
 * every decision, so the host queues the same passes whatever the tables hold. */
#include "base/error.h"
#include "store/key_maps.h"

enum { DIGIT_BITS = 8 };

_Static_assert(IDM_KEY_BINS == 1 << DIGIT_BITS, "a digit picks a bin");

static int64_t bin_bytes(const idm_key_store *store) {
    return store->eviction.map_count * IDM_KEY_BINS * IDM_SIZE_OF(uint32_t);
}

static bool evicts(const idm_mapped_table *table) { return table->evict_after || table->max_rows; }

void idm_prepare_eviction(idm_key_store *store, idm_memory *memory) {
    const idm_context *device = store->spec.device;
    idm_eviction_args *args = &store->eviction;
    uint32_t *maps = idm_allocate_host(memory, 2 * store->spec.shard_count, sizeof *maps);
    for (uint32_t shard = 0; maps && shard < store->spec.shard_count; shard++) {
        const idm_mapped_table *table = &store->tables[shard];
        if (!evicts(table)) continue;
        maps[args->map_count++] = 2 * shard;
        if (table->admit_after > 1) maps[args->map_count++] = 2 * shard + 1;
        store->has_max_rows |= table->max_rows > 0;
    }
    if (args->map_count == 0) return;
    args->tables = store->tables_on_backend;
    args->maps = idm_allocate_copy(memory, maps, args->map_count, sizeof *maps);
    args->cutoffs = idm_allocate(memory, args->map_count, sizeof *args->cutoffs);
    args->all_bins = args->bins = idm_allocate(memory, bin_bytes(store), 1);
    args->ranks = 1;
    if (!store->spec.is_row_wise || !store->has_max_rows || device->comm->size == 1) return;

    args->rank = device->comm->rank;
    args->ranks = device->comm->size;
    args->all_bins = idm_allocate(memory, args->ranks, bin_bytes(store));
    store->sends = idm_allocate_host(memory, args->ranks, sizeof(idm_extent));
    store->receives = idm_allocate_host(memory, args->ranks, sizeof(idm_extent));
    if (!store->receives) return;
    for (int rank = 0; rank < args->ranks; rank++) {
        store->sends[rank] = (idm_extent){0, 1};
        store->receives[rank] = (idm_extent){rank, 1};
    }
    const int64_t bytes = (args->ranks + 1) * bin_bytes(store);
    if (device->channel->ops->reserve(device->channel, bytes, NULL) != IDM_OK)
        memory->refused_bytes = bytes;
}

static void run(idm_key_store *store, idm_eviction_pass pass, int shift) {
    store->eviction.pass = pass;
    store->eviction.shift = shift;
    store->backend->ops->keys->evict(store->backend, &store->eviction);
}

static idm_status gather_bins(const idm_key_store *store, idm_error *error) {
    idm_channel *channel = store->spec.device->channel;
    const idm_transfer bins = {store->eviction.bins, store->sends, (void *)store->eviction.all_bins,
                               store->receives, bin_bytes(store)};
    return store->eviction.ranks > 1 ? channel->ops->exchange(channel, &bins, 1, error) : IDM_OK;
}

static idm_status evict_oldest(idm_key_store *store, idm_error *error) {
    run(store, IDM_EVICT_TELL_SIZE, 0);
    IDM_TRY(gather_bins(store, error));
    run(store, IDM_EVICT_FIND_EXCESS, 0);
    run(store, IDM_EVICT_COUNT_PAGES, 0);
    for (int shift = idm_bits_for(IDM_KEY_PAGE); shift >= 0; shift -= 2) {
        run(store, IDM_EVICT_FIND_BOUND, shift);
        run(store, IDM_EVICT_LIST_CANDIDATES, 0);
    }
    const int top = idm_highest_bit((uint64_t)store->eviction.step) / DIGIT_BITS * DIGIT_BITS;
    for (int shift = top; shift >= 0; shift -= DIGIT_BITS) {
        run(store, IDM_EVICT_COUNT_STEPS, shift);
        IDM_TRY(gather_bins(store, error));
        run(store, IDM_EVICT_PICK_STEP, shift);
    }
    for (int shift = 64 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        run(store, IDM_EVICT_COUNT_ORDERS, shift);
        run(store, IDM_EVICT_PICK_ORDER, shift);
    }
    run(store, IDM_EVICT_SWEEP, 0);
    return IDM_OK;
}

idm_status idm_key_store_evict(idm_key_store *store, int32_t step, idm_error *error) {
    idm_eviction_args *args = &store->eviction;
    if (args->map_count == 0) return IDM_OK;
    args->step = step;
    for (const idm_mapped_table *t = store->tables; t < store->tables + store->spec.shard_count;
         t++)
        if (evicts(t))
            args->largest_capacity =
                idm_max(args->largest_capacity, idm_max(t->rows.capacity, t->waiting.capacity));
    /* This also finds the oldest step of each page that the update has touched. */
    run(store, IDM_EVICT_SET_IDLE, 0);
    run(store, IDM_EVICT_SWEEP, 0);
    return store->has_max_rows ? evict_oldest(store, error) : IDM_OK;
}
