/* One instruction set's entries in the backend table. */
#include "kernels/clip_ops.h"
#include "kernels/cpu/layers/layers.h"
#include "kernels/cpu/rounded/rounded.h"
#include "kernels/cpu/vector_ops.h"

static int64_t linear_scratch(idm_backend *backend, int64_t rows, int64_t inputs, int64_t outputs) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    return idm_max(idm_max(IDM_ISA(idm_product_scratch)(cpu, inputs, outputs),
                           IDM_ISA(idm_product_scratch)(cpu, outputs, inputs)),
                   IDM_ISA(idm_weight_gradient_scratch)(cpu, rows, outputs));
}

void IDM_ISA(idm_install)(idm_backend_ops *ops) {
    IDM_ISA(idm_install_forward)(ops);
    IDM_ISA(idm_install_backward)(ops);
    ops->dense.linear_scratch = linear_scratch;
    ops->dense.linear = IDM_ISA(idm_linear);
    ops->dense.input_gradient = IDM_ISA(idm_input_gradient);
    ops->dense.weight_gradient = IDM_ISA(idm_weight_gradient);
    ops->dense.interaction_scratch = IDM_ISA(idm_interaction_scratch);
    ops->dense.interact = IDM_ISA(idm_interact);
    ops->dense.interact_backward = IDM_ISA(idm_interact_backward);
    ops->dense.cross = IDM_ISA(idm_cross);
    ops->dense.cross_backward = IDM_ISA(idm_cross_backward);
    ops->dense.add = IDM_ISA(idm_add);
    ops->dense.layers = &IDM_ISA(idm_layers);
    ops->dense.loss = idm_cpu_loss;
    ops->dense.update = IDM_ISA(idm_dense_update);
    ops->dense.rounded = &IDM_ISA(idm_rounded);
    ops->dense.clip = &idm_cpu_clip_ops;
    ops->digest = IDM_ISA(idm_digest);
    ops->largest_magnitude = IDM_ISA(idm_largest_magnitude);
}
