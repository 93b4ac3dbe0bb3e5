/* Finishes the sum of the dense gradients over the ranks' subtrees, and applies the optimizer. */
#include "kernels/cuda/fold.cuh"
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/parameters.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

using Fold = SumFold<float, 4>;

/* A thread per four weights. */
__global__ void __launch_bounds__(block_threads) dense_update_kernel(idm_dense_update_args args) {
    for (int64_t index = 4 * thread_index(); index < args.size; index += 4 * thread_count()) {
        Parameters<4> parameters = {};
        if (args.weights) parameters.load(args.update.optimizer, args, index);
        Fold::Partial parked[IDM_ROOT_LEVEL], leaf = load_vector<4>(args.partials + index);
        Tree<Fold> tree(parked);
        for (int64_t p = 1; p < args.partial_count; p++) {
            const Fold::Partial next = read_vector<4>(args.partials + p * args.stride + index);
            tree.park(leaf, idm_meeting_level(read(args.blocks + p - 1), read(args.blocks + p)));
            leaf = next;
        }
        Fold::Partial gradient = Fold::end(tree.close(leaf));
        if (args.divisor != 0.0f) {
            IDM_UNROLL
            for (int i = 0; i < 4; i++)
                gradient.at[i] = idm_canonical(gradient.at[i] / args.divisor);
        }
        if (args.gradient) store_vector(args.gradient + index, gradient);
        if (!args.weights) continue;
        if (args.factor) {
            const float factor = read(args.factor);
            IDM_UNROLL
            for (int i = 0; i < 4; i++) gradient.at[i] *= factor;
        }
        gradient = with_decay(args.update, parameters.weights, gradient);
        IDM_UNROLL
        for (int i = 0; i < 4; i++)
            parameters.weights.at[i] = idm_shrunk(&args.update, parameters.weights.at[i]);
        parameters.apply(args.update, gradient, args, index);
    }
}

} // namespace

void dense_update(idm_backend *backend, const idm_dense_update_args *args) {
    Gpu &gpu = enter(backend);
    launch(gpu, "updating dense weights", dense_update_kernel, striding_grid(gpu, args->size / 4),
           *args);
}

} // namespace idm
