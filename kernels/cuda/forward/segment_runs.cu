/* The segment ops on the threads of run_tiles.cuh. */
#include "kernels/cuda/forward/run_tiles.cuh"
#include "kernels/cuda/forward/segments.cuh"
#include "kernels/cuda/search.cuh"

namespace idm {
namespace {

struct Source : AdjacentSegments {
    struct Segment {
        int64_t index, begin, count;
    };

    OffsetSearch finder;

    IDM_DEVICE int64_t dim_of(const Segment &) const { return output.dim; }
    IDM_DEVICE const EntryRows &rows_of(const Segment &) const { return rows; }

    IDM_DEVICE int64_t segment_of(int64_t entry) const {
        if (!ids.data)
            return finder.segment_of(entry, [&](int64_t i) { return read_integer(offsets, i); });
        const int64_t id = read_integer(ids, entry);
        return idm_min(id & (ids.type == IDM_INT32 ? int64_t{UINT32_MAX} : INT64_MAX), count - 1);
    }

    IDM_DEVICE Segment open(int64_t index) const {
        int64_t bounds[2];
        read_integers(offsets, index, 1, index + 2, bounds);
        const int64_t begin = idm_min(idm_max(bounds[0], 0), entries);
        const int64_t length = idm_min(idm_max(bounds[1], begin), entries) - begin;
        const bool by_default = length == 0 && has_default;
        return {index, by_default ? entries : begin, by_default ? 1 : length};
    }

    template <class Fold>
    IDM_DEVICE void write(const Segment &segment, int64_t column,
                          const typename Fold::Partial &partial) const {
        output.write<Fold>(segment.index, segment.index * output.dim + column, segment.count,
                           partial);
    }
};

template <class Fold>
__global__ void __launch_bounds__(run_block_threads, run_blocks<Fold>)
    runs_kernel(Source source, RunTiles tiles, FaultSearch search, int64_t searching_blocks) {
    const int64_t searching = searching_blocks * run_block_threads;
    if (thread_index() >= searching) {
        reduce_tile<Fold>(source, tiles, thread_index() - searching);
        return;
    }
    search.search_offsets(searching);
    search.search_indices(searching);
    search.finish(searching_blocks);
}

using Kernel = void (*)(Source, RunTiles, FaultSearch, int64_t);

template <class Real>
Kernel kernel_for(idm_reduction reduction, int64_t width) {
    constexpr int wide = full_width<Real>;
    switch (reduction) {
    case IDM_PROD:
        return runs_kernel<Product<Real>>;
    case IDM_ARGMAX:
    case IDM_ARGMIN:
        return runs_kernel<FirstMaximum<Real>>;
    case IDM_MAX:
    case IDM_MIN:
        return width == 1 ? runs_kernel<Maximum<Real, 1>> : runs_kernel<Maximum<Real, wide>>;
    default:
        if (width == full_width<Fp16>) return runs_kernel<Sum<float, full_width<Fp16>>>;
        return width == 1 ? runs_kernel<Sum<Real, 1>> : runs_kernel<Sum<Real, wide>>;
    }
}

} // namespace

void reduce_runs(Gpu &gpu, const AdjacentSegments &segments, const RunTree &tree,
                 const FaultSearch &search, bool beside) {
    const SegmentOutput &output = segments.output;
    const int64_t width = output.dim / tree.vectors;
    const int64_t indices = search.segments.indices.data ? segments.entries : 0;
    const int64_t searching =
        idm_max(segments.count / 4, indices / (int64_t{2} * FaultSearch::batch));
    const int64_t searching_blocks = beside ? searching / run_block_threads + 1 : 0;
    const RunTiles tiles(gpu, tree, segments.count, segments.entries);
    Grid grid = tiles.grid<Source>();
    grid.blocks += searching_blocks;
    launch(gpu, "reducing segments",
           output.dtype == IDM_FP64 ? kernel_for<double>(output.reduction, width)
                                    : kernel_for<float>(output.reduction, width),
           grid, Source{segments, {segments.count, segments.entries}}, tiles, search,
           searching_blocks);
}

} // namespace idm
