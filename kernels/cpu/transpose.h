#ifndef IDM_KERNELS_CPU_TRANSPOSE_H
#define IDM_KERNELS_CPU_TRANSPOSE_H

#include "kernels/common/scalar.h"

typedef float idm_quad __attribute__((vector_size(16)));

/* to[c * to_stride + r] = from[r * from_stride + c], four by four where it can. */
IDM_INLINE void idm_transpose(const float *restrict from, int64_t from_stride, int64_t rows,
                              int64_t cols, float *restrict to, int64_t to_stride) {
    int64_t r = 0;
    for (; r + 4 <= rows; r += 4) {
        int64_t c = 0;
        for (; c + 4 <= cols; c += 4) {
            idm_quad q[4];
            for (int i = 0; i < 4; i++) memcpy(&q[i], from + (r + i) * from_stride + c, sizeof *q);
            /* Written as the two rounds of shuffles that compilers turn it into. */
            const idm_quad low01 = {q[0][0], q[1][0], q[0][1], q[1][1]};
            const idm_quad high01 = {q[0][2], q[1][2], q[0][3], q[1][3]};
            const idm_quad low23 = {q[2][0], q[3][0], q[2][1], q[3][1]};
            const idm_quad high23 = {q[2][2], q[3][2], q[2][3], q[3][3]};
            q[0] = (idm_quad){low01[0], low01[1], low23[0], low23[1]};
            q[1] = (idm_quad){low01[2], low01[3], low23[2], low23[3]};
            q[2] = (idm_quad){high01[0], high01[1], high23[0], high23[1]};
            q[3] = (idm_quad){high01[2], high01[3], high23[2], high23[3]};
            for (int i = 0; i < 4; i++) memcpy(to + (c + i) * to_stride + r, &q[i], sizeof *q);
        }
        for (; c < cols; c++)
            for (int i = 0; i < 4; i++) to[c * to_stride + r + i] = from[(r + i) * from_stride + c];
    }
    for (; r < rows; r++)
        for (int64_t c = 0; c < cols; c++) to[c * to_stride + r] = from[r * from_stride + c];
}

#endif
