/* What mean and sqrtn pooling divide by, for the forward and the backward pass. */
#ifndef IDM_KERNELS_CUDA_DIVISORS_CUH
#define IDM_KERNELS_CUDA_DIVISORS_CUH

#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/vector.cuh"

namespace idm {

struct Divisors {
    float *of_weighted_bags; /* NULL if there are no weights */

    Divisors(Scratch &scratch, int64_t bags) : of_weighted_bags(scratch.take<float>(bags)) {}

    void compute(Gpu &gpu, const idm_bags &bags);

    static IDM_DEVICE bool depends_on_weights(const idm_slot &slot) {
        return slot.weighted && idm_divides(slot.pooling);
    }

    IDM_DEVICE float of(int64_t bag, const idm_slot &slot, int64_t entries) const {
        if (of_weighted_bags && depends_on_weights(slot)) return read(of_weighted_bags + bag);
        return idm_bag_divisor(slot.pooling, nullptr, entries);
    }
};

} // namespace idm

#endif
