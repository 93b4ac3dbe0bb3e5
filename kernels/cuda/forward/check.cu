#include "kernels/cuda/forward/check.cuh"

#include "kernels/cuda/forward/forward.cuh"

namespace idm {
namespace {

constexpr int values_in_flight = 8;
constexpr int64_t max_gap_of_thread = 8;

/* Calls `use(i, value, value before)` for each integer, in whole warps: past the end, i is -1. */
template <class Integer, class Use>
IDM_DEVICE void visit_as(const Integer *values, int64_t count, Use use) {
    const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
    for (int64_t first = (thread_index() - lane) * values_in_flight; first < count;
         first += thread_count() * values_in_flight) {
        Integer value[values_in_flight];
        IDM_UNROLL
        for (int k = 0; k < values_in_flight; k++)
            value[k] = read(values + idm_min(first + k * warp_lanes + lane, count - 1));
        IDM_UNROLL
        for (int k = 0; k < values_in_flight; k++) {
            if (first + k * warp_lanes >= count) break;
            const int64_t i = first + k * warp_lanes + lane;
            use(i < count ? i : -1, value[k], i > 0 && i < count ? read(values + i - 1) : 0);
        }
    }
}

template <class Use>
IDM_DEVICE void visit(const idm_integers &array, int64_t count, Use use) {
    if (array.type == IDM_INT32)
        visit_as(static_cast<const int32_t *>(array.data), count, use);
    else
        visit_as(static_cast<const int64_t *>(array.data), count, use);
}

/* Entry i opens the segments above `before`, up to `id`. The warp shares a long gap, but not after
 * a fault: ids that keep falling could ask for entries * segments stores. */
IDM_DEVICE void open_segments(int64_t *offsets, const FaultSearch &search, int64_t i,
                              int64_t before, int64_t id) {
    const bool is_long = id - before > max_gap_of_thread;
    if (!is_long)
        for (int64_t segment = before; segment < id; segment++) store(offsets + segment + 1, i);
    const Team warp(idm_bits_for(warp_lanes));
    for (unsigned rest = __ballot_sync(~0u, is_long); rest; rest &= rest - 1) {
        if (__any_sync(~0u, search.found())) return;
        const int owner = idm_lowest_bit(rest);
        const int64_t entry = warp.from_lane(owner, i), last = warp.from_lane(owner, id);
        for (int64_t segment = warp.from_lane(owner, before) + 1 + warp.lane; segment <= last;
             segment += warp_lanes)
            store(offsets + segment, entry);
    }
}

/* The segments up to the first id and after the last, which may be most of them. */
IDM_DEVICE void open_outer_segments(const idm_segments &segments, int64_t *offsets) {
    const int64_t entries = segments.entries;
    const int64_t first = entries > 0 ? read_integer(segments.given, 0) : -1;
    const int64_t last = entries > 0 ? read_integer(segments.given, entries - 1) : -1;
    if (first >= segments.count || last >= segments.count || last < -1) return;
    for (int64_t segment = thread_index(); segment <= first; segment += thread_count())
        store(offsets + segment, int64_t{0});
    for (int64_t segment = last + 1 + thread_index(); segment <= segments.count;
         segment += thread_count())
        store(offsets + segment, entries);
}

__global__ void __launch_bounds__(block_threads, 4)
    check_kernel(idm_check_args args, FaultSearch *search) {
    const idm_segments &segments = args.segments;
    const int64_t given = idm_given_count(&segments), count = segments.count;
    if (segments.kind == IDM_OFFSETS) {
        for (int64_t i = thread_index(); i < given; i += thread_count()) {
            if (idm_fault_in_given(&segments, i).kind != IDM_NO_FAULT) search->note(i);
            if (args.offsets) store(args.offsets + i, read_integer(segments.given, i));
        }
    } else {
        const bool sorted = segments.kind == IDM_SORTED_IDS, opens = sorted && args.offsets;
        visit(segments.given, given, [&](int64_t i, int64_t id, int64_t before) {
            const bool bad = id >= count || (sorted && (id < 0 || id < before));
            if (i >= 0 && bad) search->note(i);
            const bool inner = i > 0 && !bad && before >= 0;
            if (opens) open_segments(args.offsets, *search, i, inner ? before : 0, inner ? id : 0);
        });
        if (opens) open_outer_segments(segments, args.offsets);
    }
    if (segments.indices.data)
        visit(segments.indices, segments.entries, [&](int64_t i, int64_t index, int64_t) {
            if (i >= 0 && (index >= segments.rows || (index < 0 && !segments.safe)))
                search->note(given + i);
        });
    search->finish(segments, args.fault);
}

} // namespace

void check_segments(Gpu &gpu, const idm_check_args &args, FaultSearch *search) {
    const int64_t threads =
        idm_max(args.segments.entries / values_in_flight, args.segments.count) + 1;
    launch(gpu, "checking segments", check_kernel, striding_grid(gpu, threads, 4), args, search);
}

int64_t check(idm_backend *backend, const idm_check_args *args, void *scratch) {
    Scratch memory(scratch);
    FaultSearch *search = memory.take<FaultSearch>(1);
    if (scratch) {
        Gpu &gpu = enter(backend);
        clear(gpu, search, sizeof *search);
        check_segments(gpu, *args, search);
    }
    return memory.used();
}

} // namespace idm
