/* Streams run as late as they may: when the host waits for them, or a stream that it waits for. */
#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "tests/standin/graphs.hpp"

using namespace standin;

namespace {

struct Download {
    char *to;
    std::vector<char> bytes;
};

/* In a stream. */
struct Place {
    cudaStream_t stream = nullptr;
    size_t steps = 0;
};

} // namespace

struct CUevent_st {
    Place place;
    CapturedPlace captured;
};

struct CUstream_st {
    struct Step {
        Place after;
        Work work; /* or none */
    };

    int device = current_device();
    bool held = false, was_queried = false;
    std::vector<Step> queue;
    size_t done = 0;                 /* the steps that have left the queue */
    std::vector<Download> downloads; /* have run, but the host may not know yet */

    void deliver_downloads() {
        for (const Download &download : downloads)
            std::copy(download.bytes.begin(), download.bytes.end(), download.to);
        downloads.clear();
    }

    bool will_deliver_into(const char *memory, size_t bytes) const {
        return std::any_of(downloads.begin(), downloads.end(), [&](const Download &download) {
            return download.to < memory + bytes && memory < download.to + download.bytes.size();
        });
    }
};

namespace standin {
namespace {

std::vector<std::unique_ptr<CUstream_st>> streams;

/* NULL stands for the current device's default stream. */
cudaStream_t resolve(cudaStream_t stream) {
    static std::map<int, cudaStream_t> defaults;
    if (stream) return stream;
    cudaStream_t &own = defaults[current_device()];
    if (!own) own = streams.emplace_back(std::make_unique<CUstream_st>()).get();
    return own;
}

auto find(cudaStream_t stream) {
    return std::find_if(streams.begin(), streams.end(),
                        [&](const auto &known) { return known.get() == stream; });
}

void run_until(const Place &place) {
    cudaStream_t stream = place.stream;
    if (find(stream) == streams.end()) return;
    if (stream->held) fault("waiting for a stream that a failed NCCL call holds up for ever");
    auto &queue = stream->queue;
    while (stream->done < place.steps) {
        const Place awaited = queue.front().after;
        run_until(awaited);
        const DeviceAccess access(stream->device);
        auto step = queue.begin();
        do {
            if (step->work) step->work();
            ++step;
        } while (++stream->done < place.steps && !step->after.stream);
        queue.erase(queue.begin(), step);
    }
}

Place end_of(cudaStream_t stream) { return {stream, stream->done + stream->queue.size()}; }

} // namespace

cudaError_t enqueue(cudaStream_t stream, Work work) {
    const auto lock = lock_runtime();
    stream = resolve(stream);
    if (find(stream) == streams.end() || stream->device != current_device())
        return record(cudaErrorInvalidResourceHandle);
    if (CapturedPlace *end = captured_end(stream)) return add_node(*end, std::move(work));
    stream->queue.push_back({{}, std::move(work)});
    stream->was_queried = false;
    return cudaSuccess;
}

void run_queued(cudaStream_t stream) { run_until(end_of(stream)); }

void synchronize_device(int device) {
    for (const auto &stream : streams)
        if (stream->device == device) cudaStreamSynchronize(stream.get());
}

void hold(cudaStream_t stream, bool held) { stream->held = held; }

} // namespace standin

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned /*flags*/) {
    const auto lock = lock_runtime();
    *stream = streams.emplace_back(std::make_unique<CUstream_st>()).get();
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    const auto lock = lock_runtime();
    const cudaError_t result = cudaStreamSynchronize(stream);
    if (result == cudaSuccess) streams.erase(find(stream));
    return result;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    const auto lock = lock_runtime();
    stream = resolve(stream);
    if (find(stream) == streams.end()) return record(cudaErrorInvalidResourceHandle);
    if (const CapturedPlace *end = captured_end(stream)) return refuse_in_capture(*end);
    run_queued(stream);
    stream->deliver_downloads();
    return cudaSuccess;
}

/* New work is never ready at the first asking. */
cudaError_t cudaStreamQuery(cudaStream_t stream) {
    const auto lock = lock_runtime();
    stream = resolve(stream);
    if (find(stream) == streams.end()) return record(cudaErrorInvalidResourceHandle);
    if (const CapturedPlace *end = captured_end(stream)) return refuse_in_capture(*end);
    if (stream->was_queried && !stream->held) return cudaStreamSynchronize(stream);
    stream->was_queried = true;
    return cudaErrorNotReady;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned /*flags*/) {
    *event = new CUevent_st;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    const auto lock = lock_runtime();
    stream = resolve(stream);
    if (find(stream) == streams.end()) return record(cudaErrorInvalidResourceHandle);
    const CapturedPlace *end = captured_end(stream);
    *event = {end_of(stream), end ? *end : CapturedPlace{}};
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
    const auto lock = lock_runtime();
    if (captured_end(stream) || event->captured.capture)
        return wait_in_capture(stream, event->captured);
    const cudaError_t result = enqueue(stream, {});
    if (result == cudaSuccess) resolve(stream)->queue.back().after = event->place;
    return result;
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t stream) {
    const auto lock = lock_runtime();
    if (!is_device_memory(current_device(), memory, bytes)) return record(cudaErrorInvalidValue);
    return enqueue(stream, [=] { memset(memory, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    const auto lock = lock_runtime();
    if (is_device_memory(current_device(), to, bytes) != (kind != cudaMemcpyDeviceToHost) ||
        is_device_memory(current_device(), from, bytes) != (kind != cudaMemcpyHostToDevice))
        return record(cudaErrorInvalidValue);
    stream = resolve(stream);
    return enqueue(stream, [=] {
        const auto *source = static_cast<const char *>(from);
        auto *target = static_cast<char *>(to);
        if (kind == cudaMemcpyDeviceToHost) {
            stream->downloads.push_back({target, {source, source + bytes}});
            return;
        }
        if (target < source + bytes && source < target + bytes) fault("a copy overlaps itself");
        if (stream->will_deliver_into(source, bytes)) stream->deliver_downloads();
        memcpy(to, from, bytes);
    });
}
