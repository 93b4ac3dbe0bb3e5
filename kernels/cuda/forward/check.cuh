/* The search for a call's first fault, which also turns sorted ids into offsets. */
#ifndef IDM_KERNELS_CUDA_FORWARD_CHECK_CUH
#define IDM_KERNELS_CUDA_FORWARD_CHECK_CUH

#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {

/* In scratch, and zeroed before the search. Places count the ids or offsets, then the indices. */
struct FaultSearch {
    unsigned long long first; /* the complement of the first bad place, or 0 */
    unsigned long long blocks_done;

    IDM_DEVICE void note(int64_t place) {
        const unsigned long long mark = ~static_cast<unsigned long long>(place);
        if (mark > load(&first)) atomicMax(&first, mark);
    }

    IDM_DEVICE bool found() const { return load(&first) != 0; }

    /* By one thread, when the search is over. */
    IDM_DEVICE void report(const idm_segments &segments, idm_fault *fault) const {
        const auto place = static_cast<int64_t>(~load(&first));
        const int64_t given = idm_given_count(&segments);
        store(fault, place < 0       ? idm_fault{}
                     : place < given ? idm_fault_in_given(&segments, place)
                                     : idm_fault_in_indices(&segments, place - given));
    }

    /* By every thread of the grid, at its end: the block that comes last reports. */
    IDM_DEVICE void finish(const idm_segments &segments, idm_fault *fault) {
        __syncthreads();
        if (threadIdx.x != 0) return;
        __threadfence();
        if (atomicAdd(&blocks_done, 1ull) + 1 < gridDim.x) return;
        __threadfence();
        report(segments, fault);
    }
};

/* The `check` op with a search that is already zeroed. `offsets` may be NULL. */
void check_segments(Gpu &gpu, const idm_check_args &args, FaultSearch *search);

} // namespace idm

#endif
