/* Fills in the table of dense ops. */
#include "kernels/clip_ops.h"
#include "kernels/cuda/layers/layers.cuh"
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/rounded/product.cuh"

namespace idm {
namespace {

int64_t interaction_scratch(idm_backend * /*backend*/, int64_t /*vectors*/, int64_t /*dim*/) {
    return 0;
}

} // namespace

void install_dense(idm_dense_ops &ops) {
    ops.linear_scratch = weight_gradient_scratch;
    ops.linear = linear;
    ops.input_gradient = input_gradient;
    ops.weight_gradient = weight_gradient;
    ops.interaction_scratch = interaction_scratch;
    ops.interact = interact;
    ops.interact_backward = interact_backward;
    ops.layers = layer_ops();
    ops.loss = loss;
    ops.cross = cross;
    ops.cross_backward = cross_backward;
    ops.add = add_matrices;
    ops.update = dense_update;
    ops.clip = &idm_cuda_clip_ops;
    ops.rounded = rounded_ops();
}

} // namespace idm
