/* One optimizer step on one row of a table. */
#ifndef IDM_KERNELS_CPU_BACKWARD_ROW_UPDATE_H
#define IDM_KERNELS_CPU_BACKWARD_ROW_UPDATE_H

#include "kernels/cpu/backward/prefetch.h"
#include "kernels/cpu/update.h"

/* The floats in a buffer for one row. Whole vectors fit, and threads share no line. */
IDM_INLINE int64_t idm_padded_row(int64_t dim) {
    return idm_round_up(dim, IDM_LINE_FLOATS) + IDM_LINE_FLOATS;
}

IDM_INLINE void idm_prefetch_for_update(idm_optimizer optimizer, const idm_shard *shard,
                                        int64_t row) {
    const int64_t at = row * shard->dim;
    if (shard->dtype == IDM_FP32)
        idm_prefetch_floats((const float *)shard->weights + at, shard->dim);
    else
        idm_prefetch_start((const uint16_t *)shard->weights + at, 2 * shard->dim);
    if (optimizer == IDM_ROWWISE_ADAGRAD) __builtin_prefetch(shard->state[0] + row);
    if (optimizer == IDM_ADAGRAD || optimizer == IDM_ADAM)
        idm_prefetch_floats(shard->state[0] + at, shard->dim);
    if (optimizer == IDM_ADAM) idm_prefetch_floats(shard->state[1] + at, shard->dim);
}

/* For any row. `gradient` is overwritten, and `spare` is an idm_padded_row. */
void IDM_ISA(idm_update_any_row)(idm_update update, const idm_shard *shard, int64_t row,
                                 float *gradient, float *spare);

/* The same, with the usual case inline. */
IDM_INLINE void idm_update_row(const idm_update *update, const idm_shard *shard, int64_t row,
                               float *gradient, float *spare) {
    const idm_update step = *update;
    if (shard->dtype != IDM_FP32 || shard->max_norm != 0.0f ||
        step.optimizer == IDM_ROWWISE_ADAGRAD) {
        IDM_ISA(idm_update_any_row)(step, shard, row, gradient, spare);
        return;
    }
    float *const state[] = {shard->state[0], shard->state[1]};
    idm_update_span(&step, gradient, shard->weights, state, row * shard->dim, shard->dim);
}

#endif
