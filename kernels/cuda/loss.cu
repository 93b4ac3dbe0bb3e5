/* The loss and its gradient. */
#include "kernels/common/loss.h"
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

using BlockLosses = float[IDM_BLOCK];

/* A thread block per block of samples. Its first thread adds the losses in order. */
__global__ void __launch_bounds__(IDM_BLOCK) loss_kernel(idm_loss_args args) {
    BlockLosses &losses = shared_as<BlockLosses>();
    const int64_t sample = thread_index();
    losses[threadIdx.x] = sample < args.samples ? idm_sample_loss(&args, sample) : 0.0f;
    __syncthreads();
    if (threadIdx.x != 0) return;
    float sum = 0.0f;
    for (const float term : losses) sum += term;
    store(args.block_losses + blockIdx.x, idm_end_sum(sum));
}

} // namespace

void loss(idm_backend *backend, const idm_loss_args *args) {
    launch(enter(backend), "computing the loss", loss_kernel,
           {idm_ceil_div(args->samples, IDM_BLOCK), IDM_BLOCK, sizeof(BlockLosses)}, *args);
}

} // namespace idm
