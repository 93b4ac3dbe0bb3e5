/* The loss and its gradient, a block to a thread. */
#include "kernels/common/loss.h"
#include "kernels/cpu/cpu.h"

static void block_loss(void *context, int64_t block, int worker) {
    (void)worker;
    const idm_loss_args *args = context;
    const int64_t end = idm_min(args->samples, (block + 1) * IDM_BLOCK);
    float sum = 0.0f;
    for (int64_t s = block * IDM_BLOCK; s < end; s++) sum += idm_sample_loss(args, s);
    args->block_losses[block] = idm_end_sum(sum);
}

void idm_cpu_loss(idm_backend *backend, const idm_loss_args *args) {
    idm_loss_args job = *args;
    idm_threads_run(idm_cpu_of(backend)->threads, idm_ceil_div(args->samples, IDM_BLOCK),
                    block_loss, &job);
}
