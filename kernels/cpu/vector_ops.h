/* The ops that are compiled once per instruction set. */
#ifndef IDM_KERNELS_CPU_VECTOR_OPS_H
#define IDM_KERNELS_CPU_VECTOR_OPS_H

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/simd.h"

void IDM_ISA(idm_install)(idm_backend_ops *ops);
void IDM_ISA(idm_install_forward)(idm_backend_ops *ops);
void IDM_ISA(idm_install_backward)(idm_backend_ops *ops);

int64_t IDM_ISA(idm_product_scratch)(const idm_cpu *cpu, int64_t depth, int64_t cols);
void IDM_ISA(idm_linear)(idm_backend *backend, const idm_linear_args *args, void *scratch);
void IDM_ISA(idm_input_gradient)(idm_backend *backend, const idm_input_gradient_args *args,
                                 void *scratch);

int64_t IDM_ISA(idm_weight_gradient_scratch)(const idm_cpu *cpu, int64_t rows, int64_t outputs);
void IDM_ISA(idm_weight_gradient)(idm_backend *backend, const idm_weight_gradient_args *args,
                                  void *scratch);
/* out[c] is the ended tree over `count` rows of whole vectors, `stride` apart. */
void IDM_ISA(idm_finish_tree)(const float *rows, int64_t stride, int64_t count, int64_t cols,
                              float *out);

int64_t IDM_ISA(idm_interaction_scratch)(idm_backend *backend, int64_t vectors, int64_t dim);
void IDM_ISA(idm_interact)(idm_backend *backend, const idm_interaction_args *args, void *scratch);
void IDM_ISA(idm_interact_backward)(idm_backend *backend, const idm_interaction_args *args,
                                    void *scratch);

void IDM_ISA(idm_cross)(idm_backend *backend, const idm_cross_args *args);
void IDM_ISA(idm_cross_backward)(idm_backend *backend, const idm_cross_backward_args *args);
void IDM_ISA(idm_add)(idm_backend *backend, const idm_add_args *args);

void IDM_ISA(idm_dense_update)(idm_backend *backend, const idm_dense_update_args *args);
void IDM_ISA(idm_digest)(idm_backend *backend, const idm_digest_args *args);
void IDM_ISA(idm_largest_magnitude)(idm_backend *backend, const float *values, int64_t count,
                                    uint32_t *bits);

#endif
