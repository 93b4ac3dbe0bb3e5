/* One instruction set's table of the layers' kernels. */
#include "kernels/cpu/layers/layers.h"

static void set_step(idm_backend *backend, int64_t *to, int64_t step) {
    (void)backend;
    *to = step;
}

const idm_layer_ops IDM_ISA(idm_layers) = {.norm_scratch = IDM_ISA(idm_norm_scratch),
                                           .norm = IDM_ISA(idm_norm),
                                           .norm_backward = IDM_ISA(idm_norm_backward),
                                           .set_step = set_step,
                                           .dropout = IDM_ISA(idm_dropout),
                                           .pair_sum = IDM_ISA(idm_pair_sum),
                                           .pair_sum_backward = IDM_ISA(idm_pair_sum_backward),
                                           .mix = IDM_ISA(idm_mix),
                                           .mix_backward = IDM_ISA(idm_mix_backward),
                                           .attention_scratch = IDM_ISA(idm_attention_scratch),
                                           .attention = IDM_ISA(idm_attention),
                                           .attention_backward = IDM_ISA(idm_attention_backward)};
