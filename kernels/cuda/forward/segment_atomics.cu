/* The nondeterministic mode's sum, mean and sqrtn: float atomics, in whatever order they land. */
#include "kernels/cuda/forward/scatter.cuh"

namespace idm {
namespace {

struct AddValues {
    template <class T, int Width>
    IDM_DEVICE void operator()(Vector<T, Width> *to, const Vector<T, Width> &values) const {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
        if constexpr (Width == 4) {
            atomicAdd(reinterpret_cast<float4 *>(to),
                      float4{values.at[0], values.at[1], values.at[2], values.at[3]});
        } else
#endif
        {
            IDM_UNROLL
            for (int i = 0; i < Width; i++) atomicAdd(to->at + i, values.at[i]);
        }
    }
};

template <class Real>
void scatter_reals(Gpu &gpu, const idm_segment_reduce_args &args, Scratch &scratch, bool runs) {
    const idm_segments &segments = args.segments;
    const int64_t values = segments.count * args.rows.dim;
    const bool divides = idm_divides(args.reduction);
    const bool in_place = idm_dtype_bytes(args.rows.dtype) == IDM_SIZE_OF(Real);
    const FaultSearch search(scratch, segments, args.fault);
    const int64_t zeroed_from = scratch.used();
    auto *tallies = scratch.take<unsigned long long>(divides ? segments.count : 0);
    void *sums = in_place ? args.out : scratch.take<Real>(values);
    if (!runs) return;
    search.reset(gpu, tallies, static_cast<size_t>(scratch.used() - zeroed_from));
    if (in_place) clear(gpu, sums, static_cast<size_t>(values) * sizeof(Real));

    const Scattering job = {search, true, rows_of(args), args.rows.dim, sums};
    if (std::is_same_v<Real, float> && width_for(args, full_width<float>) > 1)
        scatter_as<Sum<float, full_width<float>>, AddValues>(gpu, job);
    else
        scatter_as<Sum<Real, 1>, AddValues>(gpu, job);

    /* With weights, their sums take the place of the tallies. */
    SegmentOutput output = SegmentOutput::of(args);
    if (divides && segments.weights) {
        const EntryRows weights =
            weights_as_rows(segments.weights, args.rows.dtype, args.reduction);
        scatter_as<Sum<Real, 1>, AddValues>(gpu, {search, false, weights, 1, tallies});
        output.weight_sums = tallies;
    } else if (divides) {
        scatter_as<Tally, AddValues>(gpu, {search, false, {}, 1, tallies});
    }
    if (divides || !in_place)
        launch(gpu, "writing sums", write_totals<Sum<Real, 1>>, striding_grid(gpu, values), output,
               sums, divides && !segments.weights ? tallies : nullptr, values);
}

} // namespace

void scatter_sums(Gpu &gpu, const idm_segment_reduce_args &args, Scratch &scratch, bool runs) {
    (args.rows.dtype == IDM_FP64 ? scatter_reals<double> : scatter_reals<float>)(gpu, args, scratch,
                                                                                 runs);
}

} // namespace idm
