/* Ops that are queued again and again become a CUDA graph, which costs the host one launch. */
#include "kernels/cuda/ops.cuh"

namespace idm {
namespace {

/* A capture must also bring every stream that it spreads to back to its first. */
void queue_on_lanes(Gpu *lanes, void (*queue)(void *), void *context) {
    Gpu *first = &lanes[IDM_LAYER_LANE], *end = lanes + IDM_LANE_COUNT;
    for (Gpu *lane = lanes; lane < end; lane++)
        if (lane != first) first->ops->follow(lane, first);
    queue(context);
    for (Gpu *lane = lanes; lane < end; lane++)
        if (lane != first) first->ops->follow(first, lane);
}

/* Runs nothing, so a failure leaves no mark but the null result. One that has another cause than
 * the capture comes again when the ops are queued one by one. */
cudaGraphExec_t record_graph(Gpu *lanes, void (*queue)(void *), void *context) {
    Gpu &first = lanes[IDM_LAYER_LANE];
    /* In this mode the caller's other threads, and NCCL's, may go on using CUDA. */
    if (!succeeded(cudaStreamBeginCapture(first.queue(), cudaStreamCaptureModeThreadLocal)))
        return nullptr;
    queue_on_lanes(lanes, queue, context);
    cudaGraph_t graph = nullptr;
    first.check(cudaStreamEndCapture(first.queue(), &graph), "recording a graph");
    cudaGraphExec_t launchable = nullptr;
    if (!first.failed() && !succeeded(cudaGraphInstantiateWithFlags(&launchable, graph, 0)))
        launchable = nullptr;
    if (graph) succeeded(cudaGraphDestroy(graph));
    succeeded(first.failure);
    for (int i = 0; i < IDM_LANE_COUNT; i++) lanes[i].failure = cudaSuccess;
    return launchable;
}

bool any_failed(const Gpu *lanes) {
    for (int i = 0; i < IDM_LANE_COUNT; i++)
        if (lanes[i].failed()) return true;
    return false;
}

} // namespace

/* The first run is not recorded: it loads the kernels, and may be the only one. */
void repeat(idm_backend *backend, idm_routine *routine, void (*queue)(void *), void *context) {
    Gpu *lanes = enter(backend).lanes, &first = lanes[IDM_LAYER_LANE];
    const bool sound = !any_failed(lanes);
    if (++routine->runs == 2 && sound) routine->recording = record_graph(lanes, queue, context);
    if (routine->recording && sound)
        first.check(
            cudaGraphLaunch(static_cast<cudaGraphExec_t>(routine->recording), first.queue()),
            "launching a graph");
    else
        queue_on_lanes(lanes, queue, context);
}

/* CUDA lets a launch that is under way finish. */
void forget(idm_backend *backend, idm_routine *routine) {
    enter(backend);
    if (routine->recording)
        succeeded(cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(routine->recording)));
    *routine = {};
}

} // namespace idm
