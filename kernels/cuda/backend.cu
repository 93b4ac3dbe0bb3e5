/* The CUDA backend's devices, memory and streams. */
#include "kernels/cuda/cuda_backend.h"

#include <stdio.h>
#include <stdlib.h>

#include <new>

#include "base/error.h"
#include "kernels/callers_memory.h"
#include "kernels/cuda/cuda_stream.h"
#include "kernels/cuda/growing.cuh"
#include "kernels/cuda/keys.cuh"
#include "kernels/cuda/ops.cuh"
#include "kernels/store_ops.h"

struct idm_marker {
    cudaEvent_t event;
    cudaError_t failure; /* of its stream, when it was recorded */
    const char *failed_step;
};

namespace idm {
namespace {

/* Never launched: it tells whether this build has code for a GPU. */
__global__ void probe_kernel() {}

/* The backend itself, as opposed to a side stream or a view. */
struct Owner : Gpu {
    Gpu own_side_streams[IDM_SIDE_STREAM_COUNT];
    const idm_cuda_transport *transport;
    bool is_stuck; /* its stream may never end */
    bool borrows_stream;
    cudaEvent_t awaited; /* set while the host waits for a marker */

    Gpu &stream_at(int i) { return i == 0 ? *this : own_side_streams[i - 1]; }
};

Owner *as_owner(Gpu &gpu) { return gpu.side_streams ? static_cast<Owner *>(&gpu) : nullptr; }

/* Waits for the event, or without one for the whole stream. Returns whether it got there. */
bool drain(Gpu &gpu, cudaEvent_t event = nullptr) {
    Owner *owner = as_owner(gpu);
    if (owner && owner->transport && !owner->is_stuck) {
        owner->awaited = event;
        owner->is_stuck = !owner->transport->await(owner->transport->context);
        owner->awaited = nullptr;
    }
    if (owner && owner->is_stuck) {
        gpu.check(cudaErrorNotReady, "waiting for other ranks");
        return false;
    }
    gpu.check(event ? cudaEventSynchronize(event) : cudaStreamSynchronize(gpu.queue()),
              "running queued work");
    return true;
}

/* Work that failed half way may have left a side stream that nothing waits for. */
bool drain_all(Gpu &gpu) {
    if (!drain(gpu)) return false;
    for (int i = 0; gpu.side_streams && i < IDM_SIDE_STREAM_COUNT; i++) drain(gpu.side_streams[i]);
    return true;
}

void close_streams(Owner &owner) {
    for (int i = 0; i <= IDM_SIDE_STREAM_COUNT; i++) {
        const Gpu &gpu = owner.stream_at(i);
        if (gpu.mark) succeeded(cudaEventDestroy(gpu.mark));
        if (gpu.stream && (i > 0 || !owner.borrows_stream))
            succeeded(cudaStreamDestroy(gpu.queue()));
    }
}

void destroy(idm_backend *backend) {
    auto *owner = static_cast<Owner *>(&enter(backend));
    if (drain_all(*owner)) close_streams(*owner);
    free(owner);
}

/* A size that is too large leaves the backend sound. Any other error is the GPU's, and must not
 * pass for a lack of memory. */
bool is_granted(Gpu &gpu, cudaError_t result) {
    if (result != cudaErrorMemoryAllocation && result != cudaErrorInvalidValue)
        gpu.check(result, "allocating memory");
    return succeeded(result);
}

void *take(Gpu &gpu, idm_memory_kind kind, int64_t bytes) {
    if (gpu.allocator) return idm_take_callers_memory(&gpu, kind, bytes);
    const auto size = static_cast<size_t>(idm_max(bytes, 1));
    void *memory = nullptr;
    const cudaError_t result =
        kind == IDM_PINNED_MEMORY ? cudaMallocHost(&memory, size) : cudaMalloc(&memory, size);
    return is_granted(gpu, result) ? memory : nullptr;
}

void *allocate(idm_backend *backend, int64_t bytes) {
    Gpu &gpu = enter(backend);
    void *memory = take(gpu, IDM_DEVICE_MEMORY, bytes);
    if (memory) clear(gpu, memory, static_cast<size_t>(idm_max(bytes, 1)));
    return memory;
}

void *allocate_pinned(idm_backend *backend, int64_t bytes) {
    void *memory = take(enter(backend), IDM_PINNED_MEMORY, bytes);
    return memory ? memset(memory, 0, static_cast<size_t>(idm_max(bytes, 1))) : nullptr;
}

template <idm_memory_kind Kind>
void release(idm_backend *backend, void *memory) {
    if (!memory) return;
    Gpu &gpu = enter(backend);
    if (!drain_all(gpu)) return;
    if (gpu.allocator)
        gpu.allocator->release(gpu.allocator->state, Kind, memory);
    else if (Kind == IDM_PINNED_MEMORY)
        gpu.check(cudaFreeHost(memory), "releasing pinned memory");
    else
        gpu.check(cudaFree(memory), "releasing memory");
}

int64_t available_bytes(idm_backend *backend) {
    Gpu &gpu = enter(backend);
    if (gpu.allocator && gpu.allocator->available_bytes)
        return gpu.allocator->available_bytes(gpu.allocator->state);
    size_t available = 0, total = 0;
    gpu.check(cudaMemGetInfo(&available, &total), "measuring free memory");
    return static_cast<int64_t>(available);
}

template <cudaMemcpyKind Kind>
void transfer(idm_backend *backend, void *to, const void *from, int64_t bytes) {
    Gpu &gpu = enter(backend);
    if (bytes == 0 || to == from || gpu.failed()) return;
    gpu.check(cudaMemcpyAsync(to, from, static_cast<size_t>(bytes), Kind, gpu.queue()), "a copy");
}

idm_status describe_failure(const Gpu &gpu, idm_error *error) {
    if (!gpu.failed()) return idm_check_callers_memory(&gpu, error);
    return idm_fail(error, IDM_ERR_DEVICE, "CUDA device %d (%s) failed in %s: %s", gpu.ordinal,
                    gpu.description, gpu.failed_step, cudaGetErrorString(gpu.failure));
}

idm_status status_of(const Gpu &gpu, idm_error *error) {
    succeeded(gpu.failure);
    return describe_failure(gpu, error);
}

idm_status status_after_wait(Gpu &gpu, idm_error *error) {
    const idm_status status = status_of(gpu, error);
    const Owner *owner = as_owner(gpu);
    if (!owner || !owner->transport || owner->transport->status == IDM_OK) return status;
    if (error) *error = owner->transport->error;
    return owner->transport->status;
}

idm_status synchronize(idm_backend *backend, idm_error *error) {
    Gpu &gpu = enter(backend);
    drain(gpu);
    return status_after_wait(gpu, error);
}

idm_backend *open_view(idm_backend *backend, void *stream, idm_view *storage) {
    static_assert(sizeof(Gpu) <= sizeof(idm_view) && alignof(idm_view) % alignof(Gpu) == 0);
    Gpu &view = *new (storage) Gpu(*static_cast<const Gpu *>(backend));
    view.stream = stream;
    view.failure = cudaSuccess;
    view.side_streams = nullptr;
    view.check(cudaGetDevice(&view.callers_ordinal), "asking for the current device");
    return &view;
}

idm_status close_view(idm_backend *view, idm_error *error) {
    Gpu &gpu = *static_cast<Gpu *>(view);
    /* Selecting a device would also start it, so the caller's is restored only if it differs. */
    if (gpu.callers_ordinal != gpu.ordinal)
        gpu.check(cudaSetDevice(gpu.callers_ordinal), "restoring the current device");
    return status_of(gpu, error);
}

idm_backend *side_stream(idm_backend *backend, idm_side_stream which) {
    return &static_cast<Gpu *>(backend)->side_streams[which];
}

void stream_wait(idm_backend *later, idm_backend *earlier) {
    Gpu &gpu = enter(later);
    const Gpu &leader = *static_cast<const Gpu *>(earlier);
    gpu.check(leader.failure, leader.failed_step);
    /* A mark that was not set may still belong to a capture that has ended. */
    const cudaError_t marked = cudaEventRecord(leader.mark, leader.queue());
    gpu.check(marked, "marking a stream");
    if (marked == cudaSuccess)
        gpu.check(cudaStreamWaitEvent(gpu.queue(), leader.mark, 0), "waiting for a stream");
}

idm_marker *create_marker(idm_backend *backend) {
    Gpu &gpu = enter(backend);
    auto *marker = static_cast<idm_marker *>(calloc(1, sizeof(idm_marker)));
    if (!marker) return nullptr;
    const cudaError_t result = cudaEventCreateWithFlags(&marker->event, cudaEventDisableTiming);
    gpu.check(result, "creating an event");
    if (succeeded(result)) return marker;
    free(marker);
    return nullptr;
}

void destroy_marker(idm_backend *backend, idm_marker *marker) {
    if (!marker) return;
    enter(backend);
    succeeded(cudaEventDestroy(marker->event));
    free(marker);
}

void record_marker(idm_backend *stream, idm_marker *marker) {
    if (!marker) return;
    Gpu &gpu = enter(stream);
    gpu.check(cudaEventRecord(marker->event, gpu.queue()), "marking a stream");
    marker->failure = gpu.failure;
    marker->failed_step = gpu.failed_step;
}

void wait_marker(idm_backend *stream, idm_marker *marker) {
    if (!marker) return;
    Gpu &gpu = enter(stream);
    gpu.check(marker->failure, marker->failed_step);
    gpu.check(cudaStreamWaitEvent(gpu.queue(), marker->event, 0), "waiting for a stream");
}

/* After a failure the whole stream is drained, so that the caller may release what it queued. */
idm_status synchronize_marker(idm_backend *backend, idm_marker *marker, idm_error *error) {
    Gpu &gpu = enter(backend);
    if (marker) {
        gpu.check(marker->failure, marker->failed_step);
        drain(gpu, marker->event);
    }
    return status_after_wait(gpu, nullptr) == IDM_OK ? IDM_OK : synchronize(backend, error);
}

idm_backend_ops make_ops() {
    idm_backend_ops ops = {};
    ops.destroy = destroy;
    ops.allocate = allocate;
    ops.release = release<IDM_DEVICE_MEMORY>;
    ops.allocate_pinned = allocate_pinned;
    ops.release_pinned = release<IDM_PINNED_MEMORY>;
    ops.available_bytes = available_bytes;
    ops.extend = extend;
    ops.release_growing = release_growing;
    ops.upload = transfer<cudaMemcpyHostToDevice>;
    ops.download = transfer<cudaMemcpyDeviceToHost>;
    ops.copy = transfer<cudaMemcpyDeviceToDevice>;
    ops.synchronize = synchronize;
    ops.open_view = open_view;
    ops.close_view = close_view;
    ops.side_stream = side_stream;
    ops.stream_wait = stream_wait;
    ops.run_captured = run_captured;
    ops.release_captured = release_captured;
    ops.create_marker = create_marker;
    ops.destroy_marker = destroy_marker;
    ops.record_marker = record_marker;
    ops.wait_marker = wait_marker;
    ops.synchronize_marker = synchronize_marker;
    install_forward(ops);
    install_backward(ops);
    install_input(ops.input);
    ops.keys = key_ops();
    install_dense(ops.dense);
    ops.store = &idm_cuda_store_ops;
    ops.fill = fill;
    ops.repack = repack;
    ops.digest = digest;
    return ops;
}

cudaError_t open_streams(Owner &owner, void *callers_stream) {
    for (Gpu &side : owner.own_side_streams) side = owner;
    owner.side_streams = owner.own_side_streams;
    owner.borrows_stream = callers_stream != nullptr;
    cudaError_t result = cudaSuccess;
    for (int i = 0; i <= IDM_SIDE_STREAM_COUNT && result == cudaSuccess; i++) {
        Gpu &gpu = owner.stream_at(i);
        auto stream = static_cast<cudaStream_t>(i == 0 ? callers_stream : nullptr);
        if (!stream) result = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
        gpu.stream = stream;
        if (result == cudaSuccess)
            result = cudaEventCreateWithFlags(&gpu.mark, cudaEventDisableTiming);
    }
    return result;
}

idm_status check_start(const Gpu &gpu, cudaError_t result, idm_error *error) {
    if (succeeded(result)) return IDM_OK;
    return idm_fail(error, IDM_ERR_DEVICE, "cannot start CUDA device %d: %s", gpu.ordinal,
                    cudaGetErrorString(result));
}

idm_status find_code(const Gpu &gpu, const cudaDeviceProp &properties, idm_error *error) {
    cudaFuncAttributes attributes = {};
    const cudaError_t result = cudaFuncGetAttributes(&attributes, probe_kernel);
    if (result != cudaErrorNoKernelImageForDevice && result != cudaErrorInvalidDeviceFunction)
        return check_start(gpu, result, error);
    succeeded(result);
    return idm_fail(error, IDM_ERR_INVALID,
                    "this build has no code for CUDA device %d (%s, sm_%d%d); the GPU is too old, "
                    "or missing from CMAKE_CUDA_ARCHITECTURES",
                    gpu.ordinal, gpu.description, properties.major, properties.minor);
}

idm_status start(Owner &gpu, void *stream, idm_error *error) {
    cudaDeviceProp properties = {};
    IDM_TRY(check_start(gpu, cudaSetDevice(gpu.ordinal), error));
    IDM_TRY(check_start(gpu, cudaGetDeviceProperties(&properties, gpu.ordinal), error));
    gpu.multiprocessors = properties.multiProcessorCount;
    snprintf(gpu.description, sizeof gpu.description, "%.*s",
             static_cast<int>(sizeof gpu.description) - 1, properties.name);
    for (size_t i = 0; i < sizeof properties.uuid.bytes; i++)
        snprintf(gpu.identity + 2 * i, 3, "%02x",
                 static_cast<unsigned char>(properties.uuid.bytes[i]));
    IDM_TRY(find_code(gpu, properties, error));
    IDM_TRY(check_start(gpu, open_streams(gpu, stream), error));
    if (!stream) return IDM_OK;
    /* CUDA refuses to record an event on another device's stream. */
    const cudaError_t recorded = cudaEventRecord(gpu.mark, gpu.queue());
    if (succeeded(recorded) || recorded != cudaErrorInvalidResourceHandle)
        return check_start(gpu, recorded, error);
    return idm_fail(error, IDM_ERR_INVALID, "stream is not a stream of CUDA device %d",
                    gpu.ordinal);
}

} // namespace
} // namespace idm

bool idm_cuda_drain(idm_backend *backend) { return idm::drain_all(idm::enter(backend)); }

int idm_cuda_device_count(idm_error *why_not) {
    int count = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    if (result == cudaSuccess && count == 0) result = cudaErrorNoDevice;
    if (idm::succeeded(result)) return count;
    /* The runtime's own words for a missing driver speak only of its version. */
    idm_describe(why_not, "no usable CUDA device: %s",
                 result == cudaErrorInsufficientDriver
                     ? "the NVIDIA driver is missing, or older than this build's CUDA"
                     : cudaGetErrorString(result));
    return 0;
}

idm_status idm_cuda_backend_create_on(int device, void *stream, idm_backend **out,
                                      idm_error *error) {
    *out = nullptr;
    const int count = idm_cuda_device_count(error);
    if (count == 0) return IDM_ERR_INVALID;
    if (device < 0 || device >= count)
        return idm_fail(error, IDM_ERR_INVALID, "there is no CUDA device %d: this host has %d",
                        device, count);
    auto *gpu = static_cast<idm::Owner *>(calloc(1, sizeof(idm::Owner)));
    if (!gpu) return idm_out_of_memory(error, "the CUDA backend");
    static const idm_backend_ops ops = idm::make_ops();
    gpu->ops = &ops;
    gpu->device = "cuda";
    gpu->ordinal = device;
    const idm_status status = idm::start(*gpu, stream, error);
    if (status != IDM_OK) {
        idm::close_streams(*gpu);
        free(gpu);
        return status;
    }
    *out = gpu;
    return IDM_OK;
}

void idm_cuda_make_current(idm_backend *backend) { idm::enter(backend); }

bool idm_cuda_is_busy(idm_backend *backend) {
    idm::Gpu &gpu = idm::enter(backend);
    cudaEvent_t awaited = static_cast<idm::Owner &>(gpu).awaited;
    const cudaError_t result = awaited ? cudaEventQuery(awaited) : cudaStreamQuery(gpu.queue());
    if (!idm::succeeded(result) && result == cudaErrorNotReady) return true;
    gpu.check(result, "running queued work");
    return false;
}

void idm_cuda_set_transport(idm_backend *backend, const idm_cuda_transport *transport) {
    static_cast<idm::Owner *>(backend)->transport = transport;
}

idm_status idm_cuda_failure(const idm_backend *backend, idm_error *error) {
    const auto &owner = *static_cast<const idm::Owner *>(backend);
    IDM_TRY(idm::describe_failure(owner, error));
    for (const idm::Gpu &side : owner.own_side_streams) IDM_TRY(idm::describe_failure(side, error));
    return IDM_OK;
}

void idm_cuda_stop(idm_backend *backend) {
    for (int i = 0; i <= IDM_SIDE_STREAM_COUNT; i++)
        static_cast<idm::Owner *>(backend)->stream_at(i).check(cudaErrorUnknown,
                                                               "an exchange with other ranks");
}
