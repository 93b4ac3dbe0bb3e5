/* Chooses the dense or the sparse kernel for a product A B, and packs B's columns into panels. */
#include "kernels/cpu/tile.h"

/* A core that starts two fmas and two loads per cycle, where an fma takes four. */
#define FMA_LATENCY 4.0
#define CYCLES_PER_OP 0.5
#define DENSE_EFFICIENCY 0.9
#define SPARSE_ROW_CYCLES 30.0 /* the mispredicted loop end, and the row's loads and stores */

static double step_cycles(int64_t operations) {
    const double cycles = (double)operations * CYCLES_PER_OP;
    return cycles > FMA_LATENCY ? cycles : FMA_LATENCY;
}

idm_panels IDM_ISA(idm_plan_panels)(const idm_cpu *cpu, int64_t depth, int64_t cols,
                                    double density) {
    const int64_t vectors = idm_ceil_div(cols, IDM_LANES);
    /* Every fma of the sparse kernel loads from the panel, which has to stay in the L1 cache. */
    const int64_t fitting = cpu->l1_bytes * 3 / 4 / (IDM_SPARSE_DEPTH * IDM_SIZE_OF(idm_vec));
    const int64_t count = idm_ceil_div(vectors, idm_max(idm_min(fitting, IDM_SPARSE_VECTORS), 1));
    const double steps = (double)idm_min(depth, IDM_SPARSE_DEPTH);
    const double sparse =
        (double)count *
        (steps * density * step_cycles(idm_ceil_div(vectors, count) + 1) + SPARSE_ROW_CYCLES);
    const double dense = steps * (double)vectors * CYCLES_PER_OP / DENSE_EFFICIENCY;
    if (sparse < dense && vectors / count >= IDM_NARROWEST_SPARSE)
        return (idm_panels){cols, vectors, count, true};
    return (idm_panels){cols, vectors, idm_ceil_div(vectors, IDM_TILE_VECTORS), false};
}

/* Times zero, a finite value gives a zero, and any other a NaN, which has exponent bits. */
IDM_INLINE idm_ivec marks_of(idm_vec values) { return (idm_ivec)(values * idm_vec_zero()); }

IDM_INLINE bool are_unmarked(idm_ivec marks) { return idm_vec_nonzero_lanes((idm_vec)marks) == 0; }

bool IDM_ISA(idm_pack_rows)(const float *from, int64_t stride, int64_t rows, int64_t cols,
                            float *to) {
    idm_ivec marks = {0};
    for (int64_t row = 0; row < rows; row++, from += stride) {
        for (int64_t col = 0; col < cols; col += IDM_LANES, to += IDM_LANES) {
            const idm_vec values = idm_vec_load_first(from + col, cols - col);
            marks |= marks_of(values);
            idm_vec_store(to, values);
        }
    }
    return are_unmarked(marks);
}

bool IDM_ISA(idm_all_finite)(const float *values, int64_t count) {
    idm_ivec marks = {0};
    for (int64_t at = 0; at < count; at += IDM_LANES) marks |= marks_of(idm_vec_load(values + at));
    return are_unmarked(marks);
}
