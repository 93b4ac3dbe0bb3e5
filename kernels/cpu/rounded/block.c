#include "kernels/cpu/rounded/block.h"

#include "kernels/common/tree.h"

/* A stretch of this many pairs of a right panel takes 16 KiB of the first cache. */
enum { CHUNK_PAIRS = 4096 / IDM_PAIR_TILE_COLS };

static void fetch_tile(const idm_block *block, int64_t row, int64_t col) {
    const int64_t end = block->row + idm_min(row + IDM_PAIR_TILE_ROWS, block->rows);
    for (int i = 0; i < IDM_MOST_FETCHED; i++) {
        const idm_matrix *m = block->fetched[i];
        for (int64_t r = block->row + row; m && m->data && r < end; r++)
            for (int64_t c = 0; c < IDM_PAIR_TILE_COLS; c += IDM_LINE_FLOATS)
                __builtin_prefetch(m->data + r * m->stride + block->col + col + c, 0, 2);
    }
}

/* Writes the integer sums over some pairs. */
static void multiply_piece(const idm_block *block, int64_t first, int64_t pairs, bool fetches,
                           uint32_t *sums) {
    const int64_t chunk =
        idm_round_up(idm_ceil_div(pairs, idm_ceil_div(pairs, CHUNK_PAIRS)), IDM_PAIR_DISTANCE);
    for (int64_t done = 0; done < pairs; done += chunk) {
        idm_pair_tile tile = {.pairs = idm_min(pairs - done, chunk),
                              .stride = IDM_BLOCK_STRIDE,
                              .accumulates = done > 0};
        const uint32_t *left = idm_packed_word(block->left, block->first_left, first + done);
        for (int64_t col = 0; col < block->cols; col += IDM_PAIR_TILE_COLS) {
            tile.right = idm_packed_word(block->right, block->col + col, first + done);
            for (int64_t row = 0; row < block->rows; row += IDM_PAIR_TILE_ROWS) {
                if (fetches && done + chunk >= pairs) fetch_tile(block, row, col);
                tile.left = left + row * block->left->pairs;
                tile.rows = block->rows - row;
                tile.sums = sums + row * IDM_BLOCK_STRIDE + col;
                IDM_ISA(idm_multiply_pairs)(&tile);
            }
        }
    }
}

/* Scales one row of a piece's integer sums into `to`, which may be the same memory. */
static void scale_row(const idm_block *block, int64_t piece, int64_t row, const uint32_t *sums,
                      const float *bias, float *to) {
    const idm_packed *left = block->left, *right = block->right;
    const int64_t of_left = piece * left->vectors + block->first_left + row,
                  of_right = piece * right->vectors + block->col, cols = block->cols;
    const idm_vec scale = idm_vec_splat(left->scales[of_left]);
    const float *scales = right->scales + of_right;
    const uint32_t left_excess = IDM_WINOGRAD ? left->excess[of_left] : 0;
    const uint32_t *excess = IDM_WINOGRAD ? right->excess + of_right : NULL;
    for (int64_t col = 0; col < cols; col += IDM_LANES) {
        idm_words whole = idm_load_words(sums + col);
        if (excess) whole -= idm_load_words(excess + col) + left_excess;
        const idm_vec sum = __builtin_convertvector((idm_ivec)whole, idm_vec),
                      both = scale * idm_vec_load(scales + col);
        idm_vec_store(to + col,
                      bias ? idm_vec_fma(sum, both, idm_vec_load_first(bias + col, cols - col))
                           : sum * both);
    }
}

static void add_row(float *restrict sum, const float *restrict term, int64_t cols) {
    for (int64_t col = 0; col < cols; col += IDM_LANES)
        idm_vec_store(sum + col, idm_vec_load(term + col) + idm_vec_load(sum + col));
}

/* The workspace holds the integer sums, and then the tree's waiting sums, level by level. */
void IDM_ISA(idm_multiply_block)(const idm_block *block, float *workspace) {
    const int64_t size = block->right->piece, pieces = idm_ceil_div(block->length, size);
    float *parked = workspace + IDM_BLOCK_FLOATS;
    uint64_t levels = 0;
    for (int64_t i = 0; i < pieces; i++) {
        const int64_t first = block->first_value + i * size;
        const int level = idm_level_in_sequence(i, pieces);
        const bool is_last = level == IDM_ROOT_LEVEL;
        const uint64_t absorbed = idm_levels_to_absorb(&levels, level);
        const float *bias = block->bias && i == 0 ? block->bias + block->col : NULL;
        multiply_piece(block, first / 2, idm_pairs_in(idm_min(block->length - i * size, size)),
                       is_last, (uint32_t *)workspace);
        for (int64_t row = 0; row < block->rows; row++) {
            const int64_t at = row * IDM_BLOCK_STRIDE;
            float *sums = (is_last ? workspace : parked + (int64_t)level * IDM_BLOCK_FLOATS) + at;
            scale_row(block, first / size, row, (const uint32_t *)workspace + at, bias, sums);
            for (uint64_t rest = absorbed; rest; rest &= rest - 1)
                add_row(sums, parked + (int64_t)idm_lowest_bit(rest) * IDM_BLOCK_FLOATS + at,
                        block->cols);
            if (is_last) block->finish_row(block, block->row + row, sums);
        }
    }
}
