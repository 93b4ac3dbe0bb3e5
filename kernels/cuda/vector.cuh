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

/* Adjacent floats of shared memory, as one vector. */
template <int Width>
IDM_DEVICE Floats<Width> &shared_vector(const float &first) {
    __builtin_assume(reinterpret_cast<uintptr_t>(&first) % sizeof(Floats<Width>) == 0);
    return reinterpret_cast<Floats<Width> &>(const_cast<float &>(first));
}

/* Global memory is reached through intrinsics, in the widest words that a type's alignment allows.
 * The compiler is free to split a plain access, and does. */
template <class T>
struct Words {
    using Narrow = std::conditional_t<alignof(T) == 4, uint32_t, uint16_t>;
    using Word = std::conditional_t<alignof(T) == 16, uint4,
                                    std::conditional_t<alignof(T) == 8, uint64_t, Narrow>>;
    static constexpr size_t word_bytes = sizeof(Word), count = sizeof(T) / word_bytes;
    static_assert(alignof(T) == word_bytes);
    Word at[count];
};

/* Loads through the read-only cache, so nothing in the kernel may write the place. */
template <class T>
IDM_DEVICE T read(const T *from) {
    Words<T> words;
    IDM_UNROLL
    for (size_t i = 0; i < words.count; i++)
        words.at[i] = __ldg(reinterpret_cast<const typename Words<T>::Word *>(from) + i);
    T value;
    memcpy(&value, &words, sizeof value);
    return value;
}

template <class T>
IDM_DEVICE void store(T *to, const T &value) {
    Words<T> words;
    memcpy(&words, &value, sizeof value);
    IDM_UNROLL
    for (size_t i = 0; i < words.count; i++)
        __stwb(reinterpret_cast<typename Words<T>::Word *>(to) + i, words.at[i]);
}

template <int Width, class T>
IDM_DEVICE Vector<T, Width> read_vector(const T *from) {
    return read(reinterpret_cast<const Vector<T, Width> *>(from));
}

/* For what the kernel also writes. Such values are used once, so they stay out of the L1 cache. */
template <class T>
IDM_DEVICE T load(const T *from) {
    Words<T> words;
    IDM_UNROLL
    for (size_t i = 0; i < words.count; i++)
        words.at[i] = __ldcg(reinterpret_cast<const typename Words<T>::Word *>(from) + i);
    T value;
    memcpy(&value, &words, sizeof value);
    return value;
}

template <int Width, class T>
IDM_DEVICE Vector<T, Width> load_vector(const T *from) {
    return load(reinterpret_cast<const Vector<T, Width> *>(from));
}

template <class T, int Width>
IDM_DEVICE void store_vector(T *to, const Vector<T, Width> &vector) {
    store(reinterpret_cast<Vector<T, Width> *>(to), vector);
}

} // namespace idm

#endif
