/* Finds the bag or segment that an id belongs to, and the term that the id adds to its row's
 * gradient. */
#ifndef IDM_KERNELS_CUDA_BACKWARD_ENTRIES_CUH
#define IDM_KERNELS_CUDA_BACKWARD_ENTRIES_CUH

#include "kernels/cuda/divisors.cuh"
#include "kernels/cuda/search.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {

/* Finds an entry's segment: in the ids if there are any, else by a search of the offsets. */
struct SegmentFinder {
    idm_integers ids;
    const int64_t *offsets;
    OffsetSearch search;

    SegmentFinder(const int64_t *starts, int64_t segments, int64_t entries)
        : ids{}, offsets(starts), search(segments, entries) {}

    explicit SegmentFinder(const idm_bags &bags)
        : SegmentFinder(bags.offsets, bags.samples * bags.slot_count, bags.id_count) {}

    explicit SegmentFinder(const idm_segment_gradient_args &args)
        : SegmentFinder(args.offsets, args.segments.count, args.segments.entries) {
        if (args.segments.kind != IDM_OFFSETS) ids = args.segments.given;
    }

    IDM_DEVICE int64_t of(int64_t entry) const {
        if (ids.data) return read_integer(ids, entry);
        return search.segment_of(entry, [&](int64_t segment) { return start(segment); });
    }

    /* Finds it faster, given the segment of an earlier entry, or -1. */
    IDM_DEVICE int64_t of(int64_t entry, int64_t earlier) const {
        return !ids.data && earlier >= 0 && start(earlier + 1) > entry ? earlier : of(entry);
    }

    IDM_DEVICE int64_t start(int64_t segment) const { return read(offsets + segment); }
    IDM_DEVICE int64_t length(int64_t segment) const { return start(segment + 1) - start(segment); }
};

struct BagEntry {
    int64_t entry, bag, sample, id;
    idm_slot slot;
    float weight;

    IDM_DEVICE BagEntry(const idm_bags &bags, const SegmentFinder &finder, int64_t position)
        : entry(position), bag(finder.of(entry)), sample(bag / bags.slot_count),
          id(read(bags.ids + entry)), slot(read(bags.slots + (bag - sample * bags.slot_count))),
          weight(slot.weighted ? read(bags.weights + entry) : 1.0f) {}

    /* `unit` and `per_sample` are as in idm_sources. */
    IDM_DEVICE idm_term term(const idm_bags &bags, const Divisors &divisors, int64_t unit,
                             int64_t per_sample) const {
        if (bags.per_id) {
            const int64_t first = read(bags.offsets + bag);
            return {
                static_cast<uint32_t>(idm_bag_vector(&bags, &slot, sample, first) + entry - first),
                1.0f};
        }
        const int64_t source = bags.any_max
                                   ? idm_spread_source(&bags, slot.pooling == IDM_MAX, bag, entry)
                                   : sample * per_sample + slot.column / unit;
        const int64_t length = read(bags.offsets + bag + 1) - read(bags.offsets + bag);
        const float divisor = idm_divides(slot.pooling) ? divisors.of(bag, slot, length) : 1.0f;
        return {static_cast<uint32_t>(source), idm_bag_divide(weight, divisor)};
    }
};

/* The row that an entry of a segment op reads. */
IDM_DEVICE int64_t row_of(const idm_segments &segments, int64_t entry) {
    return segments.indices.data ? read_integer(segments.indices, entry) : entry;
}

IDM_DEVICE bool has_fault(const idm_fault *fault) { return read(&fault->kind) != IDM_NO_FAULT; }

} // namespace idm

#endif
