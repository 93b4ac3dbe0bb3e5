/* The gradient of a segment min or max. */
#include "kernels/cuda/backward/backward.cuh"
#include "kernels/cuda/backward/ties.cuh"

namespace idm {
namespace {

template <class StoredType, int Width>
struct SegmentJob {
    using Stored = StoredType;
    static constexpr int width = Width;

    const idm_fault *fault;
    SegmentFinder finder;
    int64_t entries, stride;
    const Stored *data, *extrema, *gradient;
    Stored *out;

    explicit SegmentJob(const idm_segment_gradient_args &args)
        : fault(args.fault), finder(args), entries(args.segments.entries), stride(args.rows.dim),
          data(static_cast<const Stored *>(args.rows.data)),
          extrema(static_cast<const Stored *>(args.extrema)),
          gradient(static_cast<const Stored *>(args.gradient)),
          out(static_cast<Stored *>(args.out)) {}

    IDM_DEVICE int64_t entry_count() const { return has_fault(fault) ? 0 : entries; }
    IDM_DEVICE int64_t dim_of(int64_t /*segment*/) const { return stride; }
    IDM_DEVICE const Stored *gradient_of(int64_t segment) const {
        return gradient + segment * stride;
    }

    IDM_DEVICE auto extremum_of(int64_t segment, int64_t column) const {
        return order_keys(read_widened<Width>(extrema + segment * stride + column));
    }
};

} // namespace

int64_t extremum_gradient(idm_backend *backend, const idm_segment_gradient_args *args,
                          void *scratch) {
    Scratch memory(scratch);
    const int64_t entries = args->segments.entries;
    const TieCounts counts(memory, entries, args->segments.count * args->rows.dim);
    if (!scratch || entries == 0) return memory.used();
    Gpu &gpu = enter(backend);
    if (counts.bytes > 0) clear(gpu, counts.counts, static_cast<size_t>(counts.bytes));
    with_gradient_type(*args, {args->rows.data, args->extrema, args->out}, [&](auto type) {
        using Job = SegmentJob<typename decltype(type)::Stored, decltype(type)::width>;
        share_among_ties(gpu, Job(*args), entries, counts);
    });
    return memory.used();
}

} // namespace idm
