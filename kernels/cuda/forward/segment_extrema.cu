/* Min and max without a sort: the maximum of integer keys is the same in any order. */
#include "kernels/cuda/forward/scatter.cuh"

namespace idm {
namespace {

struct AddKey {
    IDM_DEVICE void operator()(Vector<uint32_t, 1> *to, const Vector<uint32_t, 1> &key) const {
        atomicMax(to->at, key.at[0]);
    }

    IDM_DEVICE void operator()(Vector<uint64_t, 1> *to, const Vector<uint64_t, 1> &key) const {
        using Word = unsigned long long;
        atomicMax(reinterpret_cast<Word *>(to), Word{key.at[0]});
    }
};

/* Up to here the keys lie in scratch, which saves a memset. More take the output's place in the
 * cache if they fit it. */
constexpr int64_t max_keys_apart = int64_t{1} << 20;

/* An atomic moves one key, so adjacent lanes take adjacent columns. */
template <class Real>
void scatter_keys(Gpu &gpu, const idm_segment_reduce_args &args, Scratch &scratch, bool runs) {
    using Fold = Maximum<Real, 1>;
    const int64_t values = args.segments.count * args.rows.dim;
    const bool in_place =
        values > max_keys_apart && idm_dtype_bytes(args.rows.dtype) == IDM_SIZE_OF(Real);
    const FaultSearch search(scratch, args.segments, args.fault);
    void *keys = in_place ? args.out : scratch.take<Real>(values);
    if (!runs) return;
    const size_t bytes = static_cast<size_t>(values) * sizeof(Real);
    search.reset(gpu, keys, in_place ? 0 : bytes);
    if (in_place) clear(gpu, keys, bytes);
    scatter_as<Fold, AddKey>(gpu, {search, true, rows_of(args), args.rows.dim, keys});
    launch(gpu, "writing extrema", write_totals<Fold>, striding_grid(gpu, values),
           SegmentOutput::of(args), keys, nullptr, values);
}

} // namespace

void scatter_extrema(Gpu &gpu, const idm_segment_reduce_args &args, Scratch &scratch, bool runs) {
    (args.rows.dtype == IDM_FP64 ? scatter_keys<double> : scatter_keys<float>)(gpu, args, scratch,
                                                                               runs);
}

} // namespace idm
