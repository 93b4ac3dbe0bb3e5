/* Checks segments, and turns sorted ids into offsets on the way. */
#include "kernels/cuda/forward/check.cuh"

#include "kernels/cuda/forward/forward.cuh"

namespace idm {
namespace {

constexpr int ids_in_flight = 4, check_blocks = 4;

/* Calls `use(entry, id, id before)` in whole warps. Past the end both ids are 0, and the first id
 * is its own predecessor. */
template <class Id, class Use>
IDM_DEVICE void visit(const Id *ids, int64_t entries, Use use) {
    const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
    for (int64_t first = (thread_index() - lane) * ids_in_flight; first < entries;
         first += thread_count() * ids_in_flight) {
        Id id[ids_in_flight], before[ids_in_flight];
        IDM_UNROLL
        for (int i = 0; i < ids_in_flight; i++) {
            const int64_t entry = first + int64_t{i} * warp_lanes + lane;
            id[i] = read_if(entry < entries, element_at<Id>(ids, entry));
            before[i] = read_if(entry < entries, element_at<Id>(ids, entry - (entry > 0)));
        }
        IDM_UNROLL
        for (int i = 0; i < ids_in_flight; i++)
            use(first + int64_t{i} * warp_lanes + lane, int64_t{id[i]}, int64_t{before[i]});
    }
}

/* An entry opens the segments above the id before it, up to its own. */
IDM_DEVICE void open_segments(const FaultSearch &search, int64_t *offsets, int64_t entry,
                              int64_t before, int64_t id) {
    search.fill_gap(before + 1, id + 1, entry,
                    [&](int64_t segment, int64_t begin) { store(offsets + segment, begin); });
}

/* The segments up to the first id and after the last, which may be most of them. */
template <class Id>
IDM_DEVICE void open_outer_segments(const idm_segments &segments, const Id *ids, int64_t *offsets) {
    const int64_t entries = segments.entries, count = segments.count;
    const int64_t first = entries > 0 ? idm_min(read(ids), count) : -1;
    const int64_t last = entries > 0 ? idm_max(idm_min(read(ids + entries - 1), count), -1) : -1;
    for (int64_t segment = thread_index(); segment <= first; segment += thread_count())
        store(offsets + segment, int64_t{0});
    for (int64_t segment = last + 1 + thread_index(); segment <= count; segment += thread_count())
        store(offsets + segment, entries);
}

template <class Id>
IDM_DEVICE void check_ids(const FaultSearch &search, int64_t *offsets) {
    const idm_segments &segments = search.segments;
    const Id *ids = static_cast<const Id *>(segments.given.data);
    const bool sorted = segments.kind == IDM_SORTED_IDS, opens = sorted && offsets;
    visit(ids, segments.entries, [&](int64_t entry, int64_t id, int64_t before) {
        const bool bad = id >= segments.count || (sorted && (id < 0 || id < before));
        if (bad && entry < segments.entries) search.note(entry);
        const bool skipped = bad || before < 0;
        if (opens) open_segments(search, offsets, entry, skipped ? 0 : before, skipped ? 0 : id);
    });
    if (opens) open_outer_segments(segments, ids, offsets);
}

__global__ void __launch_bounds__(block_threads, check_blocks)
    check_kernel(FaultSearch search, int64_t *offsets) {
    const idm_segments &segments = search.segments;
    if (segments.kind == IDM_OFFSETS) {
        search.search_offsets(thread_count());
        for (int64_t i = thread_index(); offsets && i <= segments.count; i += thread_count())
            store(offsets + i, read_integer(segments.given, i));
    } else if (segments.given.type == IDM_INT32) {
        check_ids<int32_t>(search, offsets);
    } else {
        check_ids<int64_t>(search, offsets);
    }
    search.search_indices(thread_count());
    search.finish(gridDim.x);
}

__global__ void __launch_bounds__(block_threads, check_blocks)
    key_offsets_kernel(FaultSearch search, const uint32_t *keys, int64_t *offsets) {
    visit(keys, search.segments.entries, [&](int64_t entry, int64_t key, int64_t before) {
        open_segments(search, offsets, entry, before, key);
    });
    open_outer_segments(search.segments, keys, offsets);
}

Grid grid_for(const Gpu &gpu, const idm_segments &segments) {
    const int64_t threads = idm_max(segments.entries / ids_in_flight, segments.count) + 1;
    return striding_grid(gpu, threads, check_blocks);
}

} // namespace

void check_segments(Gpu &gpu, const FaultSearch &search, int64_t *offsets) {
    launch(gpu, "checking segments", check_kernel, grid_for(gpu, search.segments), search, offsets);
}

void offsets_of_keys(Gpu &gpu, const FaultSearch &search, const uint32_t *keys, int64_t *offsets) {
    launch(gpu, "finding segments", key_offsets_kernel, grid_for(gpu, search.segments), search,
           keys, offsets);
}

int64_t check(idm_backend *backend, const idm_check_args *args, void *scratch) {
    Scratch memory(scratch);
    const FaultSearch search(memory, args->segments, args->fault);
    if (scratch) {
        Gpu &gpu = enter(backend);
        search.reset(gpu);
        check_segments(gpu, search, args->offsets);
    }
    return memory.used();
}

} // namespace idm
