/* The sort carries 32 bits with each row: the entry's segment or, with weights, its position, from
 * which the segment and the factor are found afterwards. A caller's int32 arrays go in as they
 * are. */
#include "kernels/cuda/backward/row_terms.cuh"

#include "kernels/cuda/backward/factors.cuh"
#include "kernels/cuda/primitives.cuh"

namespace idm {
namespace {

/* What has to be made for the sort; the rest is NULL. */
struct Pairs {
    void *keys;
    bool wide_keys;
    uint32_t *values;
    bool values_are_positions;
};

__global__ void __launch_bounds__(block_threads)
    make_pairs(idm_segment_gradient_args args, SegmentFinder finder, Pairs pairs) {
    if (has_fault(args.fault)) return;
    for (int64_t entry = thread_index(); entry < args.segments.entries; entry += thread_count()) {
        if (pairs.keys) {
            const auto row = static_cast<uint64_t>(read_integer(args.segments.indices, entry));
            if (pairs.wide_keys)
                store(static_cast<uint64_t *>(pairs.keys) + entry, row);
            else
                store(static_cast<uint32_t *>(pairs.keys) + entry, static_cast<uint32_t>(row));
        }
        if (pairs.values)
            store(pairs.values + entry,
                  static_cast<uint32_t>(pairs.values_are_positions ? entry : finder.of(entry)));
    }
}

/* With `positions`, which is `terms.segments`, each is first replaced by its segment. */
template <class Real>
__global__ void __launch_bounds__(block_threads)
    find_factors(const idm_fault *fault, Factors factors, RowTerms terms, uint32_t *positions,
                 Real *out) {
    if (has_fault(fault)) return;
    for (int64_t i = thread_index(); i < terms.rows.count; i += thread_count()) {
        const int64_t value = load(terms.segments + i);
        const int64_t segment = positions ? factors.finder.of(value) : value;
        if (positions) store(positions + i, static_cast<uint32_t>(segment));
        store(out + i, factors.of<Real>(positions ? value : i, segment));
    }
}

template <class Key>
int64_t sort_as(Gpu &gpu, const void *keys, const uint32_t *values, const idm_segments &segments,
                void *sorted_keys, uint32_t *sorted_values, const Scratch &scratch) {
    const auto key_bits = static_cast<int>(idm_min(idm_bits_for(segments.rows), 8 * sizeof(Key)));
    return sort_pairs(gpu, static_cast<const Key *>(keys), values, segments.entries, key_bits,
                      static_cast<Key *>(sorted_keys), sorted_values, scratch);
}

} // namespace

RowTerms sort_by_row(Gpu &gpu, const idm_segment_gradient_args &args, Scratch &scratch) {
    const idm_segments &segments = args.segments;
    const int64_t count = segments.entries;
    const Factors factors(gpu, args, scratch);
    const bool runs = scratch.take<char>(0) != nullptr, sorts = segments.indices.data != nullptr;
    const bool makes_keys = sorts && segments.indices.type != IDM_INT32;
    const bool wide = makes_keys && idm_bits_for(segments.rows) > 32;
    const bool by_position = sorts && segments.weights;
    const bool makes_values =
        by_position || segments.kind == IDM_OFFSETS || segments.given.type != IDM_INT32;
    const int64_t key_bytes = count * (wide ? 8 : 4);
    const Grid grid = striding_grid(gpu, runs ? count : 0);

    const Pairs pairs = {makes_keys ? scratch.take<char>(key_bytes) : nullptr, wide,
                         makes_values ? scratch.take<uint32_t>(count) : nullptr, by_position};
    if (makes_keys || makes_values)
        launch(gpu, "making terms", make_pairs, grid, args, factors.finder, pairs);
    RowTerms terms = {{nullptr, wide, count}, pairs.values, nullptr};
    if (!makes_values) terms.segments = static_cast<const uint32_t *>(segments.given.data);

    uint32_t *sorted_values = nullptr;
    if (sorts) {
        void *sorted_keys = scratch.take<char>(key_bytes);
        sorted_values = scratch.take<uint32_t>(count);
        const int64_t used =
            (wide ? sort_as<uint64_t>
                  : sort_as<uint32_t>)(gpu, makes_keys ? pairs.keys : segments.indices.data,
                                       terms.segments, segments, sorted_keys, sorted_values,
                                       scratch);
        scratch.take<char>(used - scratch.used());
        terms.rows.data = sorted_keys;
        terms.segments = sorted_values;
    }

    const auto add_factors = [&](auto real) {
        using Real = decltype(real);
        Real *out = scratch.take<Real>(count);
        launch(gpu, "finding factors", find_factors<Real>, grid, args.fault, factors, terms,
               by_position ? sorted_values : nullptr, out);
        terms.factors = out;
    };
    if (!factors.all_one()) args.rows.dtype == IDM_FP64 ? add_factors(0.0) : add_factors(0.0f);
    return terms;
}

} // namespace idm
