/* Dropout. The noise of a stretch of columns is drawn first, and then applied a vector at a time.
 */
#include "kernels/cpu/layers/layers.h"

enum { STRETCH = 256 };

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a draw's lowest bits come first");

static void drop_row(const idm_dropout_args *a, int64_t step, int64_t row) {
    const uint64_t key = idm_dropout_row_key(a, step, row);
    const idm_vec scale = idm_vec_splat(idm_dropout_scale(a->threshold));
    const float *input = idm_row_of(&a->input, row);
    float *output = idm_row_of(&a->output, row);
    for (int64_t first = 0; first < a->input.cols; first += STRETCH) {
        const int64_t count = idm_min(a->input.cols - first, STRETCH);
        uint64_t noise[STRETCH / 4];
        for (int64_t i = 0; i < idm_round_up(count, IDM_LANES) / 4; i++)
            noise[i] = idm_dropout_noise(key, first / 4 + i);
        for (int64_t c = 0; c < count; c += IDM_LANES) {
            idm_halves levels;
            memcpy(&levels, noise + c / 4, sizeof levels);
            const idm_ivec kept = __builtin_convertvector(levels, idm_ivec) >= a->threshold;
            const idm_vec scaled = idm_vec_load_first(input + first + c, count - c) * scale;
            idm_vec_store_first(output + first + c, idm_vec_where(kept, idm_vec_canonical(scaled)),
                                count - c);
        }
    }
}

static void drop_block(void *context, int64_t block, int worker) {
    (void)worker;
    const idm_dropout_args a = *(const idm_dropout_args *)context;
    for (int64_t r = block * IDM_BLOCK; r < idm_block_end(block, a.input.rows); r++) {
        if (*a.step)
            drop_row(&a, *a.step, r);
        else
            memmove(idm_row_of(&a.output, r), idm_row_of(&a.input, r),
                    (size_t)a.input.cols * sizeof(float));
    }
}

void IDM_ISA(idm_dropout)(idm_backend *backend, const idm_dropout_args *args) {
    idm_run_blocks(backend, args->input.rows, drop_block, args);
}
