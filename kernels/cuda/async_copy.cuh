/* Copies from global to shared memory that pass through no register, and run while a thread works.
 * On the host stand-in they happen at once. */
#ifndef IDM_KERNELS_CUDA_ASYNC_COPY_CUH
#define IDM_KERNELS_CUDA_ASYNC_COPY_CUH

#include "kernels/cuda/vector.cuh"

namespace idm {

/* Reads `count` floats, from 0 to 4, and fills the vector up with zeros. Both ends are aligned. */
IDM_DEVICE void start_copy(float &to, const float *from, int count) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                     static_cast<unsigned>(__cvta_generic_to_shared(&to))),
                 "l"(from), "r"(count * 4)
                 : "memory");
#else
    Floats<4> values = {};
    if (count == 4) values = read_vector<4>(from);
    IDM_UNROLL
    for (int i = 0; i < 3; i++)
        if (i < count % 4) values.at[i] = read(from + i);
    shared_vector<4>(to) = values;
#endif
}

/* Makes one batch of the copies that this thread has started since the last. */
IDM_DEVICE void end_copy_batch() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits for all of this thread's batches but the latest `Pending`. */
template <int Pending>
IDM_DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

} // namespace idm

#endif
