/* Searches of sorted arrays in global memory. A round trip to memory costs far more than a probe,
 * so each round makes three. */
#ifndef IDM_KERNELS_CUDA_SEARCH_CUH
#define IDM_KERNELS_CUDA_SEARCH_CUH

#include "kernels/cuda/vector.cuh"

namespace idm {

/* The search for the first index that is past some point. It lies from `low` to `high`, and `high`
 * is never probed. In an array that is not sorted, the search still ends within those bounds. */
template <class Index>
struct Search {
    static constexpr int probes = 3;
    Index low, high;

    IDM_DEVICE bool is_open() const { return low < high; }

    IDM_DEVICE Index probe(int i) const {
        const Index length = high - low;
        return i == 0   ? low + (length >> 2)
               : i == 1 ? low + (length >> 1)
                        : high - 1 - (length >> 2);
    }

    IDM_DEVICE void learn(Index probed, bool is_past) {
        if (probed < low || probed >= high) return;
        if (is_past)
            high = probed;
        else
            low = probed + 1;
    }

    /* One round, with the probes that `place(i)` names. */
    template <class Place, class IsPast>
    IDM_DEVICE void narrow(Place place, IsPast is_past) {
        Index probed[probes];
        bool past[probes];
        IDM_UNROLL
        for (int i = 0; i < probes; i++) past[i] = is_past(probed[i] = place(i));
        IDM_UNROLL
        for (int i = 0; i < probes; i++) learn(probed[i], past[i]);
    }

    template <class IsPast>
    IDM_DEVICE Index finish(IsPast is_past) {
        IDM_KEEP_LOOP
        while (is_open()) narrow([&](int i) { return probe(i); }, is_past);
        return low;
    }
};

/* Finds the segment that holds an entry. The first guess is right when all segments have one
 * length. Otherwise it is near, as among samples with the same bags, so the second round looks 16,
 * 256 and 4096 segments away from it. */
struct OffsetSearch {
    int64_t count;
    double segments_per_entry;

    OffsetSearch(int64_t segments, int64_t entries)
        : count(segments), segments_per_entry(static_cast<double>(segments) /
                                              static_cast<double>(idm_max(entries, 1))) {}

    /* Returns the last segment whose `start_of` is at or before the entry. */
    template <class StartOf>
    IDM_DEVICE int64_t segment_of(int64_t entry, StartOf start_of) const {
        const int64_t guess =
            idm_min(static_cast<int64_t>((static_cast<double>(entry) + 0.5) * segments_per_entry),
                    count - 1);
        const int64_t begin = start_of(guess), end = start_of(guess + 1);
        if (begin <= entry && entry < end) return guess;
        const auto ends_after = [&](int64_t segment) { return start_of(segment + 1) > entry; };
        const bool is_earlier = begin > entry;
        Search<int64_t> search = {is_earlier ? 0 : guess, is_earlier ? guess : count - 1};
        search.narrow(
            [&](int i) {
                const int distance = 16 << 4 * i;
                return is_earlier ? idm_max(guess - distance, 0)
                                  : idm_min(guess + distance, count - 1);
            },
            ends_after);
        return search.finish(ends_after);
    }
};

} // namespace idm

#endif
