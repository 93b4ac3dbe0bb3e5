/* Chooses the stages of a segment reduction, and sorts unsorted ids. */
#include "kernels/cuda/forward/forward.cuh"
#include "kernels/cuda/forward/segments.cuh"
#include "kernels/cuda/primitives.cuh"

namespace idm {
namespace {

constexpr int keys_in_flight = 4;

/* A dropped entry gets the key that follows all segments. `numbers` may be NULL. */
__global__ void __launch_bounds__(block_threads)
    keys_kernel(FaultSearch search, uint32_t *keys, uint32_t *numbers) {
    const idm_segments &segments = search.segments;
    for (int64_t first = thread_index(); first < segments.entries;
         first += keys_in_flight * thread_count()) {
        int64_t id[keys_in_flight];
        read_integers(segments.given, first, thread_count(), segments.entries, id);
        IDM_UNROLL
        for (int i = 0; i < keys_in_flight; i++) {
            const int64_t entry = first + i * thread_count();
            if (entry >= segments.entries) break;
            if (id[i] >= segments.count) search.note(entry);
            store(keys + entry, static_cast<uint32_t>(id[i] < 0 ? segments.count
                                                                : idm_min(id[i], segments.count)));
            if (numbers) store(numbers + entry, static_cast<uint32_t>(entry));
        }
    }
    search.finish(gridDim.x);
}

/* The stable sort of unsorted ids. It carries the entries' numbers, or rows of one float
 * as such. */
struct Sort {
    uint32_t *keys = nullptr, *sorted_keys = nullptr, *numbers = nullptr, *carried = nullptr;
    void *memory = nullptr;

    Sort(Gpu &gpu, Scratch &scratch, const idm_segments &segments, bool carries_rows) {
        if (segments.kind != IDM_UNSORTED_IDS || segments.entries == 0) return;
        keys = scratch.take<uint32_t>(segments.entries);
        sorted_keys = scratch.take<uint32_t>(segments.entries);
        carried = scratch.take<uint32_t>(segments.entries);
        if (!carries_rows) numbers = scratch.take<uint32_t>(segments.entries);
        memory = scratch.take<char>(sort(gpu, segments, nullptr, Scratch()));
    }

    int64_t sort(Gpu &gpu, const idm_segments &segments, const uint32_t *values,
                 Scratch scratch) const {
        return sort_pairs(gpu, keys, values, segments.entries, idm_bits_for(segments.count + 1),
                          sorted_keys, carried, scratch);
    }

    void run(Gpu &gpu, const FaultSearch &search, const void *rows) const {
        const idm_segments &segments = search.segments;
        launch(gpu, "sorting ids", keys_kernel,
               striding_grid(gpu, segments.entries / keys_in_flight + 1, 8), search, keys, numbers);
        if (segments.entries > 0)
            sort(gpu, segments, numbers ? numbers : static_cast<const uint32_t *>(rows),
                 Scratch(memory));
    }
};

bool finds_position(idm_reduction reduction) {
    return reduction == IDM_ARGMAX || reduction == IDM_ARGMIN;
}

class Reduction {
  public:
    Reduction(Gpu &gpu, const idm_segment_reduce_args &args, Scratch &scratch)
        : gpu_(gpu), args_(args), scalars_(suits_scalars(args)),
          uses_given_offsets_(args.segments.kind == IDM_OFFSETS && !Lookup::is_needed(args)),
          search_(scratch, args.segments, args.fault),
          tree_(scratch, args.segments.entries, args.rows.dim,
                finds_position(args.reduction) ? IDM_SIZE_OF(FirstMaximum<float>::Partial)
                                               : real_bytes()),
          offsets_(
              scratch.take<int64_t>(scalars_ || uses_given_offsets_ ? 0 : args.segments.count + 1)),
          weight_sums_(scratch.take<char>(sums_weights() ? args.segments.count * real_bytes() : 0)),
          sort_(gpu, scratch, args.segments, scalars_), lookup_(gpu, scratch, args) {}

    void run() {
        const idm_segments &given = args_.segments;
        tree_.vectors = args_.rows.dim / width();
        search_.reset(gpu_, tree_.arrivals, tree_.arrival_bytes());
        AdjacentSegments segments = {given.count, given.entries,  {offsets_, IDM_INT64},   {},
                                     false,       rows_of(args_), SegmentOutput::of(args_)};
        if (given.kind != IDM_OFFSETS) segments.ids = given.given;
        if (given.kind == IDM_UNSORTED_IDS) sort(segments);
        if (scalars_) {
            reduce_scalars(gpu_, segments.ids, segments.rows, segments.output, tree_, search_);
            return;
        }
        if (uses_given_offsets_)
            segments.offsets = given.given;
        else if (given.kind == IDM_UNSORTED_IDS)
            offsets_of_keys(gpu_, search_, sort_.sorted_keys, offsets_);
        else
            check_segments(gpu_, search_, offsets_);
        const void *weights = given.weights;
        if (Lookup::is_needed(args_)) weights = lookup_.resolve(gpu_, args_, offsets_, segments);
        if (sums_weights()) sum_weights(segments, weights);
        reduce_runs(gpu_, segments, tree_, search_, uses_given_offsets_);
    }

  private:
    int64_t real_bytes() const { return idm_dtype_bytes(idm_arithmetic_of(args_.rows.dtype)); }
    bool sums_weights() const { return args_.segments.weights && idm_divides(args_.reduction); }

    int width() const {
        if (args_.reduction == IDM_PROD || finds_position(args_.reduction)) return 1;
        const bool adds = args_.reduction == IDM_SUM || idm_divides(args_.reduction);
        return width_for(args_, adds ? full_width<Fp16> : full_width<float>);
    }

    void sort(AdjacentSegments &segments) const {
        sort_.run(gpu_, search_, args_.rows.data);
        segments.ids = {sort_.sorted_keys, IDM_INT32};
        if (scalars_) {
            segments.rows.first_row = reinterpret_cast<uintptr_t>(sort_.carried);
            return;
        }
        segments.rows.indirect = true;
        segments.rows.indices = {sort_.carried, IDM_INT32};
        segments.rows.last_row = UINT32_MAX;
        segments.output.order = sort_.carried;
    }

    void sum_weights(AdjacentSegments &segments, const void *weights) const {
        AdjacentSegments of_weights = segments;
        of_weights.rows = weights_as_rows(weights, args_.rows.dtype, args_.reduction);
        of_weights.output = {weight_sums_, of_weights.rows.dtype, 1, IDM_SUM};
        RunTree tree = tree_;
        tree.vectors = 1;
        reduce_runs(gpu_, of_weights, tree, search_, false);
        segments.output.weight_sums = weight_sums_;
    }

    Gpu &gpu_;
    const idm_segment_reduce_args &args_;
    const bool scalars_, uses_given_offsets_;
    const FaultSearch search_;
    RunTree tree_; /* next in the scratch, so that one memset serves both */
    int64_t *const offsets_;
    void *const weight_sums_;
    const Sort sort_;
    const Lookup lookup_;
};

} // namespace

int64_t segment_reduce(idm_backend *backend, const idm_segment_reduce_args *args, void *scratch) {
    const idm_segments &segments = args->segments;
    /* With no segment there is nothing to write, and with no row every index is a fault. */
    if (segments.count == 0 || (segments.rows == 0 && segments.entries > 0 && !segments.safe)) {
        const idm_check_args only = {segments, nullptr, args->fault};
        return check(backend, &only, scratch);
    }
    Gpu &gpu = enter(backend);
    Scratch memory(scratch);
    /* Offsets tell each segment's thread where to start, so atomics would gain nothing. */
    const bool atomics =
        args->atomics && segments.kind != IDM_OFFSETS && segments.count <= UINT32_MAX;
    const bool extremum = args->reduction == IDM_MAX || args->reduction == IDM_MIN;
    if (extremum && (atomics || segments.kind == IDM_UNSORTED_IDS)) {
        scatter_extrema(gpu, *args, memory, scratch != nullptr);
    } else if (atomics) {
        scatter_sums(gpu, *args, memory, scratch != nullptr);
    } else {
        Reduction reduction(gpu, *args, memory);
        if (scratch) reduction.run();
    }
    return memory.used();
}

} // namespace idm
