/* Streams run as late as they may: when the host waits for them, or a stream that it waits for,
 * or NCCL does. A call that blocks makes no MPI progress, and nothing ends it but its stream. */
#include <algorithm>
#include <map>
#include <memory>
#include <utility>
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
        Work work;                  /* or none */
        std::function<bool()> gate; /* or none */
        bool is_doomed = false;
    };

    int device = current_device();
    bool was_queried = false;
    std::vector<Step> queue;
    size_t last_gate = 0;            /* the steps up to and with it */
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

bool may_begin(const CUstream_st::Step &step);

/* Returns whether it got there, which only a gate can prevent. */
bool run_until(const Place &place) {
    cudaStream_t stream = place.stream;
    if (find(stream) == streams.end()) return true;
    auto &queue = stream->queue;
    while (stream->done < place.steps) {
        if (!may_begin(queue.front())) return false;
        const DeviceAccess access(stream->device);
        auto step = queue.begin();
        do {
            if (step->is_doomed) halt_gpu();
            if (step->work && !gpu_is_halted()) step->work();
            ++step;
        } while (++stream->done < place.steps && !step->after.stream && !step->gate);
        queue.erase(queue.begin(), step);
    }
    return true;
}

bool may_begin(const CUstream_st::Step &step) {
    return step.gate ? step.gate() : run_until(step.after);
}

Place end_of(cudaStream_t stream) { return {stream, stream->done + stream->queue.size()}; }

bool has_gates(cudaStream_t stream) { return stream->done < stream->last_gate; }

/* One turn of a wait. */
cudaError_t poll(cudaStream_t stream) {
    const auto lock = lock_runtime();
    stream = resolve(stream);
    if (find(stream) == streams.end()) return record(cudaErrorInvalidResourceHandle);
    if (const CapturedPlace *end = captured_end(stream)) return refuse_in_capture(*end);
    if (!run_until(end_of(stream))) return cudaErrorNotReady;
    if (gpu_is_halted()) stream->downloads.clear();
    stream->deliver_downloads();
    return end_wait();
}

cudaError_t wait_for(cudaStream_t stream) {
    for (;; nap())
        if (const cudaError_t result = poll(stream); result != cudaErrorNotReady) return result;
}

/* A copy to pageable memory returns only when it is done, and one from there may wait as well. */
bool blocks_copy(cudaStream_t stream, const void *host_side) {
    const auto lock = lock_runtime();
    stream = resolve(stream);
    return find(stream) != streams.end() && has_gates(stream) && !is_pinned(host_side) &&
           !run_until({stream, stream->last_gate});
}

} // namespace

cudaError_t enqueue(cudaStream_t stream, Work work) {
    const auto lock = lock_runtime();
    stream = resolve(stream);
    if (find(stream) == streams.end() || stream->device != current_device())
        return record(cudaErrorInvalidResourceHandle);
    if (CapturedPlace *end = captured_end(stream)) return add_node(*end, std::move(work));
    stream->queue.push_back({{}, std::move(work), {}});
    stream->was_queried = false;
    return cudaSuccess;
}

void enqueue_gate(cudaStream_t stream, std::function<bool()> passes) {
    const auto lock = lock_runtime();
    stream = resolve(stream);
    if (captured_end(stream)) fault("NCCL in a capture is not modelled");
    stream->queue.push_back({{}, {}, std::move(passes)});
    stream->last_gate = end_of(stream).steps;
}

bool run_through_gates() {
    const auto lock = lock_runtime();
    bool through = true;
    for (const auto &stream : streams) through &= run_until({stream.get(), stream->last_gate});
    return through;
}

/* The step just behind a gate is NCCL's own. */
void doom_work_behind_gates() {
    const auto lock = lock_runtime();
    for (const auto &stream : streams) {
        auto &queue = stream->queue;
        size_t at = 0;
        while (at < queue.size() && !queue[at].gate) at++;
        if (at + 2 < queue.size()) queue[at + 2].is_doomed = true;
    }
}

cudaError_t synchronize_device(int device) {
    for (;; nap()) {
        const auto lock = lock_runtime();
        bool idle = true;
        for (const auto &stream : streams)
            if (stream->device == device) idle &= poll(stream.get()) != cudaErrorNotReady;
        if (idle) return end_wait();
    }
}

} // namespace standin

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned /*flags*/) {
    IDM_STANDIN_CALL();
    const auto lock = lock_runtime();
    *stream = streams.emplace_back(std::make_unique<CUstream_st>()).get();
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    const cudaError_t refused = begin_call(__func__), waited = wait_for(stream);
    const auto lock = lock_runtime();
    if (waited == cudaSuccess || waited == cudaErrorIllegalAddress) streams.erase(find(stream));
    return refused ? refused : waited;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    IDM_STANDIN_CALL();
    return wait_for(stream);
}

/* New work is never ready at the first asking. */
cudaError_t cudaStreamQuery(cudaStream_t stream) {
    IDM_STANDIN_CALL();
    const auto lock = lock_runtime();
    stream = resolve(stream);
    const bool is_new = find(stream) != streams.end() && !captured_end(stream) &&
                        !std::exchange(stream->was_queried, true);
    return is_new ? cudaErrorNotReady : poll(stream);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned /*flags*/) {
    IDM_STANDIN_CALL();
    *event = new CUevent_st;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return begin_call(__func__);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    IDM_STANDIN_CALL();
    const auto lock = lock_runtime();
    stream = resolve(stream);
    if (find(stream) == streams.end()) return record(cudaErrorInvalidResourceHandle);
    const CapturedPlace *end = captured_end(stream);
    *event = {end_of(stream), end ? *end : CapturedPlace{}};
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
    IDM_STANDIN_CALL();
    const auto lock = lock_runtime();
    if (captured_end(stream) || event->captured.capture)
        return wait_in_capture(stream, event->captured);
    const cudaError_t result = enqueue(stream, {});
    if (result == cudaSuccess) resolve(stream)->queue.back().after = event->place;
    return result;
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t stream) {
    IDM_STANDIN_CALL();
    const auto lock = lock_runtime();
    if (!is_device_memory(current_device(), memory, bytes)) return record(cudaErrorInvalidValue);
    return enqueue(stream, [=] { memset(memory, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    IDM_STANDIN_CALL();
    while (kind != cudaMemcpyDeviceToDevice &&
           blocks_copy(stream, kind == cudaMemcpyDeviceToHost ? to : from))
        nap();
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
