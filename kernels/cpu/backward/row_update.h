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
    if (optimizer == IDM_ROWWISE_ADAGRAD) idm_prefetch_line(shard->state[0] + row);
    if (optimizer == IDM_ADAGRAD || optimizer == IDM_ADAM)
        idm_prefetch_floats(shard->state[0] + at, shard->dim);
    if (optimizer == IDM_ADAM) idm_prefetch_floats(shard->state[1] + at, shard->dim);
}

/* Whether max_norm scales a row with this sum of squares. */
IDM_INLINE bool idm_is_scaled(const idm_shard *shard, float squares) {
    return idm_sqrt(squares) > shard->max_norm;
}

/* Takes the gradient of a row that was scaled back to the row itself. `squares` and `along` are
 * dot(x, x) and dot(x, gradient) over all of the table's columns. */
void IDM_ISA(idm_through_max_norm)(const idm_shard *shard, int64_t row, float squares, float along,
                                   float *gradient);

/* Adds the row's weight decay, which is not 0, to `gradient`. `out` may be the same. */
void IDM_ISA(idm_decay_row)(float decay, const idm_shard *shard, int64_t row, const float *gradient,
                            float *out);

/* The shrink and the optimizer alone. Row-wise Adagrad reads `squares`, which is dot(gradient,
 * gradient) over all of the table's columns. `spare` has room for the row in whole vectors. */
void IDM_ISA(idm_step_row)(const idm_update *given, const idm_shard *shard, int64_t row,
                           const float *gradient, float squares, float *spare);

/* Applies max_norm's gradient, weight decay and the optimizer to a row that needs no other shard's
 * columns. `gradient` is overwritten, and `spare` is an idm_padded_row. */
void IDM_ISA(idm_update_any_row)(const idm_update *update, const idm_shard *shard, int64_t row,
                                 float *gradient, float *spare);

/* Does what idm_update_any_row does, with the usual case inline. */
IDM_INLINE void idm_update_row(const idm_update *update, const idm_shard *shard, int64_t row,
                               float *gradient, float *spare) {
    if (shard->dtype != IDM_FP32 || shard->max_norm != 0.0f || idm_has_decay(update) ||
        update->optimizer == IDM_ROWWISE_ADAGRAD) {
        IDM_ISA(idm_update_any_row)(update, shard, row, gradient, spare);
        return;
    }
    float *const state[] = {shard->state[0], shard->state[1]};
    idm_update_span(update, gradient, shard->weights, state, row * shard->dim, shard->dim);
}

#endif
