/* The key ops. A thread takes one item at a time, and the many threads hide the latency of its
 * probes. Counts that only the device knows bound the loops, so the host waits for none. A block
 * tallies in shared memory, and adds to the totals once. */
#include "kernels/cuda/keys.cuh"

#include "kernels/common/key_batch.h"
#include "kernels/common/key_eviction.h"
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

constexpr int resident_blocks = 8;

enum class Items { ids, distinct, fresh, groups, shards };

__host__ IDM_DEVICE int64_t most_items(const idm_key_args &args, Items items) {
    return items == Items::shards ? args.ids.shard_count : args.ids.count;
}

IDM_DEVICE int64_t item_count(const idm_key_args &args, Items items) {
    return items == Items::distinct ? args.ids.tallies[IDM_TALLY_DISTINCT]
           : items == Items::fresh  ? args.ids.tallies[IDM_TALLY_FRESH]
           : items == Items::groups ? *args.groups.count
                                    : most_items(args, items);
}

/* All of a block's threads call it. */
template <class Work>
IDM_DEVICE void with_tally(uint32_t *totals, int64_t count, Work work) {
    uint32_t *near = &shared_as<uint32_t>();
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) near[i] = 0;
    __syncthreads();
    work(idm_tally{near, totals});
    __syncthreads();
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x)
        if (near[i] != 0) atomicAdd(totals + i, near[i]);
}

using ItemWork = void(const idm_key_args *, int64_t, idm_tally);

template <ItemWork *Work, Items Which, bool Tallies>
__global__ void __launch_bounds__(block_threads) items_kernel(idm_key_args args) {
    const int64_t count = item_count(args, Which);
    if (int64_t{blockIdx.x} * block_threads >= count) return;
    const auto work = [&](idm_tally tally) {
        for (int64_t item = thread_index(); item < count; item += thread_count())
            Work(&args, item, tally);
    };
    if (Tallies)
        with_tally(args.ids.tallies,
                   idm_min(idm_tally_of(args.ids.shard_count, 0), IDM_NEAR_TALLIES), work);
    else
        work(idm_tally{});
}

template <ItemWork *Work, Items Which, bool Tallies = false>
void run(Gpu &gpu, const char *step, const idm_key_args &args) {
    Grid grid = striding_grid(gpu, most_items(args, Which), resident_blocks);
    grid.shared_bytes = Tallies ? IDM_NEAR_TALLIES * sizeof(uint32_t) : 0;
    launch(gpu, step, items_kernel<Work, Which, Tallies>, grid, args);
}

/* A team per bag. */
__global__ void __launch_bounds__(block_threads) name_ids_kernel(idm_key_args args, int lane_bits) {
    const Team team(lane_bits);
    const int64_t slots = args.bags.slot_count;
    for (int64_t bag = team.index; bag < args.bags.samples * slots; bag += team.count)
        idm_name_ids_of_bag(&args, bag, bag % slots, team.lane, team.lanes);
}

void name_ids(idm_backend *backend, const idm_key_args *args) {
    Gpu &gpu = enter(backend);
    const int64_t bags = args->bags.samples * args->bags.slot_count;
    const int lane_bits = lane_bits_for(args->ids.count / idm_max(bags, 1), 1);
    launch(gpu, "naming ids", name_ids_kernel, striding_grid(gpu, bags << lane_bits), *args,
           lane_bits);
}

void clear_words(Gpu &gpu, uint32_t *words, int64_t count) {
    clear(gpu, words, static_cast<size_t>(count) * sizeof *words);
}

void make_sort_ids(idm_backend *backend, const idm_key_args *args) {
    Gpu &gpu = enter(backend);
    clear_words(gpu, args->ids.set, idm_id_set_size(args->ids.count));
    run<idm_make_sort_id, Items::ids>(gpu, "numbering keys", *args);
}

void name_requests(idm_backend *backend, const idm_key_args *args) {
    run<idm_name_request, Items::groups>(enter(backend), "naming requests", *args);
}

/* The compiler joins a warp's additions to the one counter. */
IDM_INLINE void list_if_first(const idm_key_args *args, int64_t i, idm_tally tally) {
    const idm_distinct_ids *ids = &args->ids;
    if ((ids->firsts[i] = idm_first_equal(ids, i)) == i)
        idm_list_id(ids, i, idm_atomic_add32(ids->tallies + IDM_TALLY_DISTINCT, 1), tally);
}

void list_distinct(idm_backend *backend, const idm_key_args *args) {
    Gpu &gpu = enter(backend);
    clear_words(gpu, args->ids.tallies, idm_tally_of(args->ids.shard_count, 0));
    clear_words(gpu, args->ids.set, idm_id_set_size(args->ids.count));
    run<list_if_first, Items::ids, true>(gpu, "listing distinct keys", *args);
}

void insert_fresh(Gpu &gpu, const idm_key_args &args) {
    run<idm_insert_fresh, Items::fresh>(gpu, "inserting keys", args);
}

void find_rows(idm_backend *backend, const idm_key_args *args) {
    Gpu &gpu = enter(backend);
    run<idm_find_row, Items::distinct>(gpu, "finding keys", *args);
    if (args->trains || args->step > 0) insert_fresh(gpu, *args);
}

/* A team per row. */
__global__ void __launch_bounds__(block_threads)
    start_rows_kernel(idm_key_args args, int lane_bits) {
    const Team team(lane_bits);
    const int64_t count = item_count(args, Items::fresh);
    for (int64_t fresh = team.index; fresh < count; fresh += team.count)
        idm_start_row(&args, fresh, team.lane, team.lanes);
}

void start_rows(idm_backend *backend, const idm_key_args *args) {
    Gpu &gpu = enter(backend);
    const int lane_bits = lane_bits_for(args->shards.max_dim, 1);
    launch(gpu, "starting rows", start_rows_kernel,
           striding_grid(gpu, args->ids.count << lane_bits, resident_blocks), *args, lane_bits);
}

void add_tallies(Gpu &gpu, const idm_key_args &args) {
    run<idm_add_tallies, Items::shards>(gpu, "counting ids", args);
}

void write_slots(idm_backend *backend, const idm_key_args *args) {
    Gpu &gpu = enter(backend);
    run<idm_write_slot, Items::ids, true>(gpu, "writing slots", *args);
    if (!args->trains) add_tallies(gpu, *args);
}

void rewrite_slots(idm_backend *backend, const idm_key_args *args) {
    run<idm_rewrite_slot, Items::ids>(enter(backend), "writing slots", *args);
}

void commit(idm_backend *backend, const idm_key_args *args) {
    Gpu &gpu = enter(backend);
    clear_words(gpu, args->ids.tallies + IDM_TALLY_FRESH, 1);
    run<idm_commit_id, Items::distinct, true>(gpu, "recording keys", *args);
    insert_fresh(gpu, *args);
    add_tallies(gpu, *args);
}

void release(idm_backend *backend, const idm_key_args *args) {
    run<idm_release_id, Items::distinct>(enter(backend), "releasing rows", *args);
}

__global__ void __launch_bounds__(block_threads) rebuild_kernel(idm_key_map map) {
    for (int64_t number = thread_index(); number < map.capacity; number += thread_count())
        idm_reenter_key(&map, number);
}

void rebuild(idm_backend *backend, const idm_key_map *map) {
    Gpu &gpu = enter(backend);
    clear_words(gpu, map->buckets, map->bucket_count);
    launch(gpu, "rebuilding a key map", rebuild_kernel, striding_grid(gpu, map->capacity), *map);
}

/* A thread per map. */
__global__ void __launch_bounds__(block_threads) decide_kernel(idm_eviction_args args) {
    for (int64_t m = thread_index(); m < args.map_count; m += thread_count())
        idm_decide_for_map(&args, m);
}

/* Each map has `blocks` blocks, whose threads stride over its items. */
__global__ void __launch_bounds__(block_threads)
    visit_kernel(idm_eviction_args args, uint32_t blocks) {
    const int64_t m = blockIdx.x / blocks, first = int64_t{blockIdx.x % blocks} * block_threads;
    const int64_t count = idm_items_to_visit(&args, m);
    if (first >= count) return;
    const idm_key_map map = *idm_evicting_map(&args, m);
    const idm_key_cutoff point = args.cutoffs[m];
    with_tally(args.bins + m * IDM_KEY_BINS, IDM_KEY_BINS, [&](idm_tally tally) {
        for (int64_t item = first + threadIdx.x; item < count;
             item += int64_t{blocks} * block_threads)
            idm_visit_item(args.pass, args.shift, &map, &point, args.cutoffs + m, item, tally);
    });
}

void evict(idm_backend *backend, const idm_eviction_args *args) {
    Gpu &gpu = enter(backend);
    if (args->pass < IDM_EVICT_SWEEP) {
        launch(gpu, "choosing keys to evict", decide_kernel, striding_grid(gpu, args->map_count),
               *args);
        return;
    }
    const int64_t blocks = striding_grid(gpu, args->largest_capacity / IDM_KEY_PAGE, 2).blocks;
    launch(gpu, "evicting keys", visit_kernel,
           Grid{blocks * args->map_count, block_threads, IDM_KEY_BINS * sizeof(uint32_t)}, *args,
           static_cast<uint32_t>(blocks));
}

} // namespace

const idm_key_ops *key_ops() {
    static const idm_key_ops ops = {name_ids,  make_sort_ids, name_requests, list_distinct,
                                    find_rows, start_rows,    write_slots,   rewrite_slots,
                                    commit,    release,       rebuild,       evict};
    return &ops;
}

} // namespace idm
