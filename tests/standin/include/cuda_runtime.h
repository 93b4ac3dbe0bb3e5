/* A stand-in for the part of CUDA that the kernels use, so that they compile as host C++.
 *
 * It is stricter than a GPU wherever a GPU would only sometimes show a fault. What CUDA answers
 * with an error code gets that code; anything else ends the process with a message. */
#ifndef IDM_STANDIN_CUDA_RUNTIME_H
#define IDM_STANDIN_CUDA_RUNTIME_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>
#include <utility>

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
/* Only dynamic shared memory exists here. On a local array this attribute does not compile. */
#define __shared__ __attribute__((weak))

enum cudaError_t {
    cudaSuccess = 0,
    cudaErrorInvalidValue = 1,
    cudaErrorMemoryAllocation = 2,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorInsufficientDriver = 35,
    cudaErrorInvalidDeviceFunction = 98,
    cudaErrorNoDevice = 100,
    cudaErrorInvalidDevice = 101,
    cudaErrorNoKernelImageForDevice = 209,
    cudaErrorInvalidResourceHandle = 400,
    cudaErrorIllegalState = 401,
    cudaErrorNotReady = 600,
    cudaErrorIllegalAddress = 700,
    cudaErrorStreamCaptureUnsupported = 900,
    cudaErrorStreamCaptureInvalidated = 901,
    cudaErrorStreamCaptureUnmatched = 903,
    cudaErrorStreamCaptureUnjoined = 904,
    cudaErrorStreamCaptureIsolation = 905,
    cudaErrorUnknown = 999
};

enum cudaMemcpyKind {
    cudaMemcpyHostToDevice = 1,
    cudaMemcpyDeviceToHost,
    cudaMemcpyDeviceToDevice
};

enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal = 1 };

constexpr unsigned cudaStreamNonBlocking = 1, cudaEventDisableTiming = 2;

using cudaStream_t = struct CUstream_st *;
using cudaEvent_t = struct CUevent_st *;
using cudaGraph_t = struct CUgraph_st *;
using cudaGraphExec_t = struct CUgraphExec_st *;

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned nx = 1, unsigned ny = 1, unsigned nz = 1) : x(nx), y(ny), z(nz) {}
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
};

struct cudaDeviceProp {
    char name[256];
    struct {
        char bytes[16];
    } uuid;
    int major, minor, multiProcessorCount;
};

struct cudaFuncAttributes {};

cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDevice(int *device);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device);
cudaError_t cudaGetLastError();
const char *cudaGetErrorString(cudaError_t error);

cudaError_t cudaMalloc(void **memory, size_t bytes);
cudaError_t cudaFree(void *memory);
cudaError_t cudaMallocHost(void **memory, size_t bytes);
cudaError_t cudaFreeHost(void *memory);
cudaError_t cudaMemGetInfo(size_t *available_bytes, size_t *total);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *launchable, cudaGraph_t graph,
                                          unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t launchable, cudaStream_t stream);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t launchable);

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
unsigned __ballot_sync(unsigned mask, int predicate);

namespace standin {

[[noreturn]] void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Begins every call: the error that it is to return, be it injected or left by an earlier fault. */
cudaError_t begin_call(const char *call);

/* Whether the kernels were built for the current device. */
cudaError_t find_kernel();

/* Each thread calls `run` on a copy of the closure's bytes. */
cudaError_t launch(const cudaLaunchConfig_t &config, void (*run)(const void *), const void *closure,
                   size_t bytes);
uint64_t shuffle(unsigned mask, uint64_t value, unsigned source_lane);

/* For queued work: faults unless the bytes lie in one allocation of the stream's device. */
void require_device_memory(const void *memory, size_t bytes, const char *what);

/* The address range of the device whose stream is running. */
extern uintptr_t device_begin, device_bytes;

inline void assume(bool holds, const char *condition) {
    if (!holds) fault("a kernel assumes %s, which is false", condition);
}

template <class T>
T &in_global_memory(T *pointer) {
    /* Hidden from the compiler, which would take the alignment for granted. */
    auto address = reinterpret_cast<uintptr_t>(pointer);
    asm("" : "+r"(address));
    if (address - device_begin >= device_bytes)
        fault("a kernel used a pointer that does not lead to its device's memory");
    if (address % sizeof(T) != 0) fault("misaligned address in an access of %zu bytes", sizeof(T));
    return *pointer;
}

bool is_shared_memory(const void *pointer);

template <class T>
T &in_global_or_shared_memory(T *pointer) {
    return is_shared_memory(pointer) ? *pointer : in_global_memory(pointer);
}

} // namespace standin

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes * /*attributes*/, Kernel * /*kernel*/) {
    return standin::find_kernel();
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               const Arguments &...arguments) {
    const auto launch = [&](Parameters... copies) {
        const auto thread = [kernel, copies...] { kernel(copies...); };
        using Thread = decltype(thread);
        static_assert(std::is_trivially_copyable_v<Thread>);
        static_assert(sizeof thread <= 4096 + sizeof kernel, "a kernel takes at most 4 KiB");
        const auto run = [](const void *closure) { (*static_cast<Thread *>(closure))(); };
        return standin::launch(*config, run, &thread, sizeof thread);
    };
    return launch(arguments...);
}

#define __builtin_assume(condition) standin::assume(condition, #condition)

template <class T>
T __ldg(const T *pointer) {
    return standin::in_global_memory(pointer);
}

template <class T>
T __ldcg(const T *pointer) {
    return standin::in_global_memory(pointer);
}

template <class T>
void __stwb(T *pointer, T value) {
    standin::in_global_memory(pointer) = value;
}

template <class T>
T __ldcs(const T *pointer) {
    return standin::in_global_memory(pointer);
}

template <class T>
void __stcs(T *pointer, T value) {
    standin::in_global_memory(pointer) = value;
}

/* One thread runs at a time, so any change is atomic. */
template <class T>
T atomicExch(T *place, T value) {
    return std::exchange(standin::in_global_or_shared_memory(place), value);
}

template <class T>
T atomicAdd(T *place, T amount) {
    return atomicExch(place, standin::in_global_or_shared_memory(place) + amount);
}

template <class T>
T atomicCAS(T *place, T expected, T value) {
    static_assert(std::is_integral_v<T>);
    const T now = standin::in_global_or_shared_memory(place);
    return atomicExch(place, now == expected ? value : now);
}

template <class T>
T atomicMin(T *place, T value) {
    static_assert(std::is_integral_v<T>);
    const T now = standin::in_global_or_shared_memory(place);
    return atomicExch(place, value < now ? value : now);
}

template <class T>
T atomicMax(T *place, T value) {
    static_assert(std::is_integral_v<T>);
    const T now = standin::in_global_or_shared_memory(place);
    return atomicExch(place, value > now ? value : now);
}

inline void __threadfence() {}
inline void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    const auto low = static_cast<unsigned>(width) - 1;
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = standin::shuffle(mask, bits,
                            (threadIdx.x % 32 & ~low) | (static_cast<unsigned>(source) & low));
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
    return __shfl_sync(mask, value, static_cast<int>(threadIdx.x % 32) ^ distance);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
    const unsigned lane = threadIdx.x % 32;
    return __shfl_sync(mask, value, static_cast<int>(lane < distance ? lane : lane - distance));
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance) {
    const unsigned lane = threadIdx.x % 32;
    return __shfl_sync(mask, value,
                       static_cast<int>(lane + distance < 32 ? lane + distance : lane));
}

#endif
