/* Ops that are queued again and again become a CUDA graph, which costs the host one launch. */
#include "kernels/cuda/ops.cuh"

namespace idm {
namespace {

/* The side streams before the routing stream. */
constexpr int captured_streams = IDM_ROUTING_STREAM;

/* A capture must also bring every stream that it spreads to back to its first. */
void queue_on_side_streams(Gpu *side_streams, void (*queue)(void *), void *context) {
    Gpu *first = &side_streams[IDM_LAYER_STREAM], *end = side_streams + captured_streams;
    for (Gpu *side = side_streams; side < end; side++)
        if (side != first) first->ops->stream_wait(side, first);
    queue(context);
    for (Gpu *side = side_streams; side < end; side++)
        if (side != first) first->ops->stream_wait(first, side);
}

/* Runs nothing, so a failure leaves no mark but the null result. One that has another cause than
 * the capture comes again when the ops are queued one by one. */
cudaGraphExec_t record_graph(Gpu *side_streams, void (*queue)(void *), void *context) {
    Gpu &first = side_streams[IDM_LAYER_STREAM];
    /* In this mode the caller's other threads, and NCCL's, may go on using CUDA. */
    if (!succeeded(cudaStreamBeginCapture(first.queue(), cudaStreamCaptureModeThreadLocal)))
        return nullptr;
    queue_on_side_streams(side_streams, queue, context);
    cudaGraph_t graph = nullptr;
    first.check(cudaStreamEndCapture(first.queue(), &graph), "recording a graph");
    cudaGraphExec_t launchable = nullptr;
    if (!first.failed() && !succeeded(cudaGraphInstantiateWithFlags(&launchable, graph, 0)))
        launchable = nullptr;
    if (graph) succeeded(cudaGraphDestroy(graph));
    succeeded(first.failure);
    for (int i = 0; i < captured_streams; i++) side_streams[i].failure = cudaSuccess;
    return launchable;
}

bool any_failed(const Gpu *side_streams) {
    for (int i = 0; i < captured_streams; i++)
        if (side_streams[i].failed()) return true;
    return false;
}

} // namespace

/* The first run is not recorded: it loads the kernels, and may be the only one. */
void run_captured(idm_backend *backend, idm_captured_graph *captured, void (*queue)(void *),
                  void *context) {
    Gpu *side_streams = enter(backend).side_streams, &first = side_streams[IDM_LAYER_STREAM];
    const bool sound = !any_failed(side_streams);
    if (++captured->runs == 2 && sound)
        captured->recording = record_graph(side_streams, queue, context);
    if (captured->recording && sound)
        first.check(
            cudaGraphLaunch(static_cast<cudaGraphExec_t>(captured->recording), first.queue()),
            "launching a graph");
    else
        queue_on_side_streams(side_streams, queue, context);
}

/* CUDA lets a launch that is under way finish. */
void release_captured(idm_backend *backend, idm_captured_graph *captured) {
    enter(backend);
    if (captured->recording)
        succeeded(cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(captured->recording)));
    *captured = {};
}

} // namespace idm
