/* The entries of the backend's table, and the scratch that each needs. */
#ifndef IDM_KERNELS_CUDA_OPS_CUH
#define IDM_KERNELS_CUDA_OPS_CUH

#include "kernels/cuda/gpu.cuh"

namespace idm {

void install_forward(idm_backend_ops &ops);
void install_backward(idm_backend_ops &ops);
void install_input(idm_input_ops &ops);
void install_dense(idm_dense_ops &ops);

void run_captured(idm_backend *backend, idm_captured_graph *captured, void (*queue)(void *),
                  void *context);
void release_captured(idm_backend *backend, idm_captured_graph *captured);

void fill(idm_backend *backend, const idm_fill_args *args);
void offsets(idm_backend *backend, const idm_offsets_args *args, void *scratch);
void requests(idm_backend *backend, const idm_requests_args *args);
void repack(idm_backend *backend, const idm_repack_args *args);
void largest_magnitude(idm_backend *backend, const float *values, int64_t count, uint32_t *bits);

void linear(idm_backend *backend, const idm_linear_args *args, void *scratch);
void input_gradient(idm_backend *backend, const idm_input_gradient_args *args, void *scratch);
void weight_gradient(idm_backend *backend, const idm_weight_gradient_args *args, void *scratch);
void interact(idm_backend *backend, const idm_interaction_args *args, void *scratch);
void interact_backward(idm_backend *backend, const idm_interaction_args *args, void *scratch);
void cross(idm_backend *backend, const idm_cross_args *args);
void cross_backward(idm_backend *backend, const idm_cross_backward_args *args);
void add_matrices(idm_backend *backend, const idm_add_args *args);
void loss(idm_backend *backend, const idm_loss_args *args);
void dense_update(idm_backend *backend, const idm_dense_update_args *args);
void digest(idm_backend *backend, const idm_digest_args *args);

int64_t offsets_scratch(Gpu &gpu, int64_t count);
int64_t weight_gradient_scratch(idm_backend *backend, int64_t rows, int64_t inputs,
                                int64_t outputs);

} // namespace idm

#endif
