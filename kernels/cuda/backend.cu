/* The CUDA backend's devices, memory and streams. */
#include "kernels/cuda/cuda_backend.h"

#include <stdio.h>
#include <stdlib.h>

#include <new>

#include "base/error.h"
#include "kernels/cuda/cuda_stream.h"
#include "kernels/cuda/ops.cuh"

namespace idm {
namespace {

/* Never launched: it tells whether this build has code for a GPU. */
__global__ void probe_kernel() {}

Gpu &drain(idm_backend *backend) {
    Gpu &gpu = enter(backend);
    gpu.check(cudaStreamSynchronize(gpu.queue()), "running queued work");
    return gpu;
}

/* Work that failed half way may have left a lane that nothing follows. */
Gpu &drain_with_lanes(idm_backend *backend) {
    Gpu &gpu = drain(backend);
    for (int i = 0; gpu.lanes && i < IDM_LANE_COUNT; i++) drain(&gpu.lanes[i]);
    return gpu;
}

/* The backend is followed in memory by its lanes. */
void close_streams(Gpu *all) {
    for (Gpu *gpu = all; gpu <= all + IDM_LANE_COUNT; gpu++) {
        if (gpu->mark) succeeded(cudaEventDestroy(gpu->mark));
        if (gpu->stream) succeeded(cudaStreamDestroy(gpu->queue()));
    }
    free(all);
}

void destroy(idm_backend *backend) { close_streams(&drain_with_lanes(backend)); }

void *allocate(idm_backend *backend, int64_t bytes) {
    Gpu &gpu = enter(backend);
    const auto size = static_cast<size_t>(idm_max(bytes, 1));
    void *memory = nullptr;
    if (!succeeded(cudaMalloc(&memory, size))) return nullptr;
    clear(gpu, memory, size);
    return memory;
}

void release(idm_backend *backend, void *memory) {
    if (!memory) return;
    Gpu &gpu = drain_with_lanes(backend);
    gpu.check(cudaFree(memory), "releasing memory");
}

void *allocate_pinned(idm_backend *backend, int64_t bytes) {
    enter(backend);
    const auto size = static_cast<size_t>(idm_max(bytes, 1));
    void *memory = nullptr;
    return succeeded(cudaMallocHost(&memory, size)) ? memset(memory, 0, size) : nullptr;
}

void release_pinned(idm_backend *backend, void *memory) {
    if (!memory) return;
    Gpu &gpu = drain_with_lanes(backend);
    gpu.check(cudaFreeHost(memory), "releasing pinned memory");
}

int64_t available_bytes(idm_backend *backend) {
    Gpu &gpu = enter(backend);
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

idm_status status_of(const Gpu &gpu, idm_error *error) {
    if (!gpu.failed()) return IDM_OK;
    (void)cudaGetLastError();
    return idm_fail(error, IDM_ERR_DEVICE, "CUDA device %d (%s) failed in %s: %s", gpu.ordinal,
                    gpu.description, gpu.failed_step, cudaGetErrorString(gpu.failure));
}

idm_status synchronize(idm_backend *backend, idm_error *error) {
    return status_of(drain(backend), error);
}

idm_backend *open_view(idm_backend *backend, void *stream, idm_view *storage) {
    static_assert(sizeof(Gpu) <= sizeof(idm_view) && alignof(idm_view) % alignof(Gpu) == 0);
    Gpu &view = *new (storage) Gpu(*static_cast<const Gpu *>(backend));
    view.stream = stream;
    view.failure = cudaSuccess;
    view.lanes = nullptr;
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

idm_backend *lane(idm_backend *backend, idm_lane which) {
    return &static_cast<Gpu *>(backend)->lanes[which];
}

void follow(idm_backend *later, idm_backend *earlier) {
    Gpu &gpu = enter(later);
    const Gpu &leader = *static_cast<const Gpu *>(earlier);
    gpu.check(leader.failure, leader.failed_step);
    gpu.check(cudaEventRecord(leader.mark, leader.queue()), "marking a stream");
    gpu.check(cudaStreamWaitEvent(gpu.queue(), leader.mark, 0), "waiting for a stream");
}

int64_t interaction_scratch(idm_backend * /*backend*/, int64_t /*vectors*/, int64_t /*dim*/) {
    return 0;
}

idm_backend_ops make_ops() {
    idm_backend_ops ops = {};
    ops.destroy = destroy;
    ops.allocate = allocate;
    ops.release = release;
    ops.allocate_pinned = allocate_pinned;
    ops.release_pinned = release_pinned;
    ops.available_bytes = available_bytes;
    ops.upload = transfer<cudaMemcpyHostToDevice>;
    ops.download = transfer<cudaMemcpyDeviceToHost>;
    ops.copy = transfer<cudaMemcpyDeviceToDevice>;
    ops.synchronize = synchronize;
    ops.open_view = open_view;
    ops.close_view = close_view;
    ops.lane = lane;
    ops.follow = follow;
    ops.repeat = repeat;
    ops.forget = forget;
    install_forward(ops);
    install_backward(ops);
    ops.fill = fill;
    ops.offsets = offsets;
    ops.requests = requests;
    ops.repack = repack;
    ops.linear_scratch = weight_gradient_scratch;
    ops.linear = linear;
    ops.input_gradient = input_gradient;
    ops.weight_gradient = weight_gradient;
    ops.interaction_scratch = interaction_scratch;
    ops.interact = interact;
    ops.interact_backward = interact_backward;
    ops.loss = loss;
    ops.cross = cross;
    ops.cross_backward = cross_backward;
    ops.dense_update = dense_update;
    ops.digest = digest;
    return ops;
}

cudaError_t open_streams(Gpu *all) {
    for (int i = 1; i <= IDM_LANE_COUNT; i++) all[i] = all[0];
    all->lanes = all + 1;
    cudaError_t result = cudaSuccess;
    for (Gpu *gpu = all; gpu <= all + IDM_LANE_COUNT && result == cudaSuccess; gpu++) {
        cudaStream_t stream = nullptr;
        result = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
        gpu->stream = stream;
        if (result == cudaSuccess)
            result = cudaEventCreateWithFlags(&gpu->mark, cudaEventDisableTiming);
    }
    return result;
}

cudaError_t start(Gpu &gpu) {
    cudaDeviceProp properties = {};
    cudaFuncAttributes attributes = {};
    cudaError_t result = cudaSetDevice(gpu.ordinal);
    if (result == cudaSuccess) result = cudaGetDeviceProperties(&properties, gpu.ordinal);
    if (result == cudaSuccess) result = cudaFuncGetAttributes(&attributes, probe_kernel);
    if (result != cudaSuccess) return result;

    gpu.multiprocessors = properties.multiProcessorCount;
    snprintf(gpu.description, sizeof gpu.description, "%.*s",
             static_cast<int>(sizeof gpu.description) - 1, properties.name);
    for (size_t i = 0; i < sizeof properties.uuid.bytes; i++)
        snprintf(gpu.identity + 2 * i, 3, "%02x",
                 static_cast<unsigned char>(properties.uuid.bytes[i]));
    return open_streams(&gpu);
}

} // namespace
} // namespace idm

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

idm_status idm_cuda_backend_create(int device, idm_backend **out, idm_error *error) {
    *out = nullptr;
    const int count = idm_cuda_device_count(error);
    if (count == 0) return IDM_ERR_INVALID;
    if (device < 0 || device >= count)
        return idm_fail(error, IDM_ERR_INVALID, "there is no CUDA device %d: this host has %d",
                        device, count);
    auto *gpu = static_cast<idm::Gpu *>(calloc(1 + IDM_LANE_COUNT, sizeof(idm::Gpu)));
    if (!gpu) return idm_out_of_memory(error, "the CUDA backend");
    static const idm_backend_ops ops = idm::make_ops();
    gpu->ops = &ops;
    gpu->device = "cuda";
    gpu->ordinal = device;
    const cudaError_t result = idm::start(*gpu);
    if (!idm::succeeded(result)) {
        idm::close_streams(gpu);
        return idm_fail(error, IDM_ERR_DEVICE, "cannot start CUDA device %d: %s", device,
                        cudaGetErrorString(result));
    }
    *out = gpu;
    return IDM_OK;
}

void idm_cuda_make_current(idm_backend *backend) { idm::enter(backend); }

bool idm_cuda_is_busy(idm_backend *backend) {
    idm::Gpu &gpu = idm::enter(backend);
    const cudaError_t result = cudaStreamQuery(gpu.queue());
    if (!idm::succeeded(result) && result == cudaErrorNotReady) return true;
    gpu.check(result, "running queued work");
    return false;
}
