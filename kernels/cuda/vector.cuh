/* Memory access for kernels: a few adjacent values in one instruction. */
#ifndef IDM_KERNELS_CUDA_VECTOR_CUH
#define IDM_KERNELS_CUDA_VECTOR_CUH

#include <cuda_runtime.h>

#include <type_traits>

#include "kernels/common/scalar.h"

#define IDM_DEVICE __device__ __forceinline__

#ifdef __CUDACC__
#define IDM_UNROLL _Pragma("unroll")
#else
#define IDM_UNROLL
#endif

/* All shared memory is dynamic, so that a launch states its size. */
extern __shared__ uint4 idm_shared_memory[];

namespace idm {

constexpr int vector_bytes = 16;

template <class T, int Width>
struct alignas(sizeof(T) * Width < vector_bytes ? sizeof(T) * Width : vector_bytes) Vector {
    T at[Width];
};

template <int Width>
using Floats = Vector<float, Width>;

/* Whether rows that start at `data` and lie multiples of `step` apart can move in whole vectors. */
template <class T>
__host__ IDM_DEVICE bool allows_vectors(const T *data, int64_t step) {
    return (reinterpret_cast<uintptr_t>(data) | static_cast<uintptr_t>(step) * sizeof(T)) %
               vector_bytes ==
           0;
}

template <class T>
IDM_DEVICE T &shared_as() {
    return *reinterpret_cast<T *>(idm_shared_memory);
}

/* The compiler cannot see where a pointer leads that it got from memory. */
template <class T>
IDM_DEVICE T *global(T *pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

/* Loads through the read-only cache, so nothing in the kernel may write the place. */
template <class T>
IDM_DEVICE T read(const T *from) {
    using Word = std::conditional_t<alignof(T) == 16, uint4,
                                    std::conditional_t<alignof(T) == 8, uint64_t, uint32_t>>;
    static_assert(alignof(T) == sizeof(Word));
    constexpr size_t count = sizeof(T) / sizeof(Word);
    Word words[count];
    IDM_UNROLL
    for (size_t i = 0; i < count; i++) words[i] = __ldg(reinterpret_cast<const Word *>(from) + i);
    T value;
    memcpy(&value, words, sizeof value);
    return value;
}

template <int Width, class T>
IDM_DEVICE Vector<T, Width> read_vector(const T *from) {
    return read(reinterpret_cast<const Vector<T, Width> *>(from));
}

template <int Width, class T>
IDM_DEVICE Vector<T, Width> load_vector(const T *from) {
    return *reinterpret_cast<const Vector<T, Width> *>(global(from));
}

template <class T, int Width>
IDM_DEVICE void store_vector(T *to, const Vector<T, Width> &vector) {
    *reinterpret_cast<Vector<T, Width> *>(global(to)) = vector;
}

} // namespace idm

#endif
