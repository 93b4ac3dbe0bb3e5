/* Sorted ids over rows of one float. Adjacent threads of run_tiles.cuh would read values a run
 * apart, and the ids weigh as much as the data. So a thread block reads a tile of both, once and
 * coalesced, checks the ids, and folds from shared memory every run that begins in the tile. */
#include "kernels/cuda/forward/segments.cuh"

namespace idm {
namespace {

constexpr int tile_threads = 128, tile_warps = tile_threads / warp_lanes, per_thread = 16;
/* A block reads a window, which holds its tile and the ends of the tile's runs. */
constexpr int window = tile_threads * per_thread, tile_entries = window - IDM_RUN;
static_assert(window == warp_lanes * IDM_RUN, "one warp takes the later runs");

/* Threads that read 16 or 64 places apart meet different banks. */
__host__ IDM_DEVICE constexpr int padded(int place) { return place + (place >> 5); }

struct Tile {
    int64_t first_begin, last_end; /* of the segments that reach out of the window */
    float values[padded(window)];
    uint32_t ids[padded(window)], id_before;
    int heads_of_warp[tile_warps];
    uint16_t heads[window];                   /* the places where a segment begins */
    uint16_t heads_through[window / IDM_RUN]; /* their count, up to each stretch's first place */
};

struct Scalars {
    idm_integers ids;
    EntryRows rows;
    SegmentOutput output;
    RunTree tree;
    FaultSearch search;
    bool searches;
};

/* Anything that 32 unsigned bits do not hold is out of range, like the highest that they do. */
IDM_DEVICE uint32_t saturated(uint64_t value) {
    return value >> 32 ? UINT32_MAX : static_cast<uint32_t>(value);
}

IDM_DEVICE uint32_t id_at(const idm_integers &ids, int64_t entry) {
    return ids.type == IDM_INT32 ? read(static_cast<const uint32_t *>(ids.data) + entry)
                                 : saturated(read(static_cast<const uint64_t *>(ids.data) + entry));
}

IDM_DEVICE int place_of(int i) { return i * tile_threads + static_cast<int>(threadIdx.x); }

template <class T>
IDM_DEVICE T read_place(const void *array, int64_t origin, int size, int i) {
    const T *first = element_at<T>(array, origin + threadIdx.x);
    return read_if(place_of(i) < size, element_at<T>(first, i * tile_threads));
}

IDM_DEVICE void read_window(const idm_integers &array, int64_t origin, int size,
                            uint32_t (&values)[per_thread]) {
    if (array.type == IDM_INT32) {
        IDM_UNROLL
        for (int i = 0; i < per_thread; i++)
            values[i] = read_place<uint32_t>(array.data, origin, size, i);
    } else {
        IDM_UNROLL
        for (int i = 0; i < per_thread; i++)
            values[i] = saturated(read_place<uint64_t>(array.data, origin, size, i));
    }
}

IDM_DEVICE void read_values(const Scalars &job, int64_t origin, int size,
                            float (&values)[per_thread]) {
    const auto *data = pointer_to<float>(job.rows.first_row);
    if (!job.rows.indirect) {
        IDM_UNROLL
        for (int i = 0; i < per_thread; i++) values[i] = read_place<float>(data, origin, size, i);
        return;
    }
    uint32_t index[per_thread];
    read_window(job.rows.indices, origin, size, index);
    const auto last = static_cast<uint32_t>(job.rows.last_row);
    int bad = -1;
    IDM_UNROLL
    for (int i = per_thread - 1; i >= 0; i--) {
        if (index[i] > last) bad = i;
        values[i] = read(data + (index[i] < last ? index[i] : last));
    }
    if (bad >= 0) job.search.note_index(origin + place_of(bad));
}

/* By a warp: where the segment of entry `edge` ends, or where it begins. Three probes tell if that
 * is near. If not, the search covers all ids, so that every block makes the same first probes. */
IDM_DEVICE int64_t bound_of_segment(const idm_integers &ids, int64_t entries, int64_t edge,
                                    bool forward) {
    const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
    const auto away = [&](int probe) {
        return edge + (forward ? 1 : -1) * (int64_t{1} << 5 * probe);
    };
    const auto inside = [&](int64_t entry) { return idm_min(idm_max(entry, 0), entries - 1); };
    const int64_t probed = away(lane < 2 ? lane : 2);
    const uint32_t id = id_at(ids, edge), other = id_at(ids, inside(probed));
    const unsigned differ = __ballot_sync(~0u, other != id || inside(probed) != probed);
    int64_t low = 0, high = entries;
    if (differ) {
        const int64_t limit = away(idm_lowest_bit(differ));
        low = forward ? edge + 1 : idm_max(limit + 1, 0);
        high = forward ? idm_min(limit, entries) : edge;
    }
    while (low < high) {
        const int64_t step = (high - low + warp_lanes - 1) >> 5, at = low + (lane + 1) * step - 1;
        const uint32_t found = id_at(ids, idm_min(at, high - 1));
        const bool is_past = at >= high || (forward ? found > id : found >= id);
        const int before = idm_lowest_bit(uint64_t{1} << warp_lanes | __ballot_sync(~0u, is_past));
        high = idm_min(high, low + (before + 1) * step - 1);
        low = idm_min(low + before * step, high);
    }
    return forward ? idm_max(low, edge + 1) : idm_min(low, edge);
}

/* The searches for the outer bounds run while the window is on its way. */
IDM_DEVICE void stage(const Scalars &job, Tile &tile, int64_t origin, int size) {
    uint32_t ids[per_thread];
    float values[per_thread];
    read_window(job.ids, origin, size, ids);
    read_values(job, origin, size, values);
    const int warp = static_cast<int>(threadIdx.x) / warp_lanes;
    if (warp < 2) {
        const int64_t bound = bound_of_segment(job.ids, job.search.segments.entries,
                                               warp ? origin + size - 1 : origin, warp != 0);
        if (threadIdx.x % warp_lanes == 0) (warp ? tile.last_end : tile.first_begin) = bound;
    } else if (threadIdx.x == tile_threads - 1) {
        tile.id_before = id_at(job.ids, idm_max(origin - 1, 0));
    }
    const int first = padded(place_of(0));
    IDM_UNROLL
    for (int i = 0; i < per_thread; i++) {
        tile.ids[first + padded(i * tile_threads)] = ids[i];
        tile.values[first + padded(i * tile_threads)] = values[i];
    }
    __syncthreads();
}

/* Each thread checks 16 adjacent ids. Returns how many segments begin in the window. */
IDM_DEVICE int list_heads(const Scalars &job, Tile &tile, int64_t origin, int size) {
    const int thread = static_cast<int>(threadIdx.x), first = thread * per_thread;
    const auto count = static_cast<uint32_t>(job.search.segments.count);
    uint32_t before = first > 0 ? tile.ids[padded(first - 1)] : tile.id_before;
    unsigned heads = origin + first == 0, bad = 0;
    IDM_UNROLL
    for (int i = 0; i < per_thread; i++) {
        const uint32_t id = tile.ids[padded(first) + i];
        if (id != before) heads |= 1u << i;
        if (id < before || id >= count) bad |= 1u << i;
        before = id;
    }
    const unsigned present = (1u << idm_min(idm_max(size - first, 0), per_thread)) - 1;
    heads &= present;
    if (job.searches && (bad & present)) job.search.note(origin + first + idm_lowest_bit(bad));

    int through = __popc(heads);
    IDM_UNROLL
    for (int distance = 1; distance < warp_lanes; distance *= 2) {
        const int lower = __shfl_up_sync(~0u, through, static_cast<unsigned>(distance));
        if (thread % warp_lanes >= distance) through += lower;
    }
    if (thread % warp_lanes == warp_lanes - 1) tile.heads_of_warp[thread / warp_lanes] = through;
    __syncthreads();
    int next = through - __popc(heads), total = 0;
    IDM_UNROLL
    for (int warp = 0; warp < tile_warps; warp++) {
        if (warp < thread / warp_lanes) next += tile.heads_of_warp[warp];
        total += tile.heads_of_warp[warp];
    }
    if (first % IDM_RUN == 0)
        tile.heads_through[first / IDM_RUN] =
            static_cast<uint16_t>(next + static_cast<int>(heads & 1));
    for (; heads; heads &= heads - 1)
        tile.heads[next++] = static_cast<uint16_t>(first + __ffs(static_cast<int>(heads)) - 1);
    __syncthreads();
    return total;
}

template <class Fold>
__global__ void __launch_bounds__(tile_threads, 8) scalars_kernel(Scalars job) {
    Tile &tile = shared_as<Tile>();
    const int64_t entries = job.search.segments.entries, segments = job.search.segments.count;
    const int64_t origin = int64_t{blockIdx.x} * tile_entries;
    const auto size = static_cast<int>(idm_min(entries - origin, window));
    const int64_t first_id = id_at(job.ids, 0), last_id = id_at(job.ids, entries - 1);
    const auto write_empty = [&](int64_t segment, int64_t) {
        store(static_cast<float *>(job.output.out) + segment, static_cast<float>(job.output.empty));
    };
    stage(job, tile, origin, size);
    const int heads = list_heads(job, tile, origin, size);
    if (job.searches && threadIdx.x == tile_threads - 1) job.search.leave(gridDim.x);

    /* The first warp starts with the stretches. All other items are the heads, in whole warps. */
    const float factor = Fold::kind == IDM_MAX && job.rows.negated ? -1.0f : 1.0f;
    const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
    for (int item = static_cast<int>(threadIdx.x) - warp_lanes; item - lane < heads;
         item += tile_threads) {
        const bool later = item < 0;
        const int head = later ? tile.heads_through[lane] - 1 : item;
        const int start = head >= 0 && head < heads ? tile.heads[head] : 0;
        const int64_t id = tile.ids[padded(start)];
        const int place = later ? lane * IDM_RUN : start;
        const bool is_mine = head < heads && place < size && place < tile_entries;
        const int64_t before = start > 0 ? tile.ids[padded(start - 1)] : tile.id_before;
        job.search.fill_gap(before + 1, is_mine && !later ? idm_min(id, segments) : 0, 0,
                            write_empty);

        const int64_t begin = head >= 0 ? origin + start : tile.first_begin;
        const int64_t end = head + 1 < heads ? origin + tile.heads[head + 1] : tile.last_end;
        const int64_t run = later ? ((origin + place) >> run_bits) - (begin >> run_bits) : 0;
        const int64_t left = end - begin - run * IDM_RUN;
        if (!is_mine || id >= segments || (later && (run < 1 || left < 1))) continue;
        const auto from = static_cast<int>(end - left - origin);
        const int to = from + static_cast<int>(idm_min(left, IDM_RUN));
        typename Fold::Partial partial = Fold::identity();
        IDM_UNROLL_BY_4
        for (int at = from; at < to; at++)
            partial = Fold::step(partial, factor, {{tile.values[padded(at)]}}, 0);
        if (job.tree.climb<Fold>(begin, end - begin, run, 0, partial))
            store(static_cast<float *>(job.output.out) + id,
                  job.output.result_of<Fold>(id, end - begin, partial).at[0]);
    }

    for (int64_t segment = thread_index(); segment < idm_min(first_id, segments);
         segment += thread_count())
        write_empty(segment, 0);
    for (int64_t segment = last_id + 1 + thread_index(); segment < segments;
         segment += thread_count())
        write_empty(segment, 0);
}

bool is_extremum(idm_reduction reduction) { return reduction == IDM_MAX || reduction == IDM_MIN; }

} // namespace

bool suits_scalars(const idm_segment_reduce_args &args) {
    const idm_segments &segments = args.segments;
    const bool has_fold =
        args.reduction == IDM_SUM || idm_divides(args.reduction) || is_extremum(args.reduction);
    return has_fold && args.rows.dim == 1 && args.rows.dtype == IDM_FP32 && !segments.weights &&
           !Lookup::is_needed(args) && segments.kind != IDM_OFFSETS && segments.entries > 0 &&
           segments.count <= INT32_MAX && (!segments.indices.data || segments.rows <= INT32_MAX);
}

void reduce_scalars(Gpu &gpu, const idm_integers &ids, const EntryRows &rows,
                    const SegmentOutput &output, const RunTree &tree, const FaultSearch &search) {
    launch(gpu, "reducing segments",
           is_extremum(output.reduction) ? scalars_kernel<Maximum<float, 1>>
                                         : scalars_kernel<Sum<float, 1>>,
           {idm_ceil_div(search.segments.entries, tile_entries), tile_threads, sizeof(Tile)},
           Scalars{ids, rows, output, tree, search, search.segments.kind == IDM_SORTED_IDS});
}

} // namespace idm
