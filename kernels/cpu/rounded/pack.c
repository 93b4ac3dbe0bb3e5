/* Rounds rows or columns to integers, and packs them in the same pass. */
#include "kernels/common/tree.h"
#include "kernels/cpu/rounded/rounded.h"

enum {
    STRETCH = 2 * IDM_PAIR_DISTANCE,
    STRIP_VECTORS = IDM_STRIP_COLS / IDM_LANES,
    RUN_LEVELS = 7, /* of the tree over a piece's runs */
    ROWS_AHEAD = 16
};

/* Zeros from `length` on. */
IDM_INLINE idm_vec load_at(const float *values, int64_t at, int64_t length) {
    return at < length ? idm_vec_load_first(values + at, length - at) : idm_vec_zero();
}

/* Rounds to an integer, and that to bf16's eight bits. The second sum is 2^16 times as large as
 * the integer's leading bit, so its last place is bf16's. */
IDM_INLINE idm_words integers(idm_vec values, idm_vec factors) {
    const idm_vec scaled = idm_vec_where(factors > idm_vec_zero(), values * factors);
    const idm_vec whole = (scaled + IDM_INTEGER_ROUNDER) - IDM_INTEGER_ROUNDER;
    const idm_vec rounder = (idm_vec)((idm_ivec)whole & 0x7f800000) * 0x1.8p16f;
    return (idm_words) __builtin_convertvector((whole + rounder) - rounder, idm_ivec);
}

IDM_INLINE idm_words paired(idm_vec low, idm_vec high, idm_vec factors) {
    return (integers(low, factors) & 0xffff) | integers(high, factors) << 16;
}

/* The contract's dot product of a piece with itself. */
static float sum_of_squares(const float *values, int64_t length) {
    idm_vec sums[IDM_ROUNDED_PIECE / IDM_LANES / 2 + 1];
    int64_t count = 0;
    do {
        const idm_vec a = load_at(values, 2 * count * IDM_LANES, length),
                      b = load_at(values, (2 * count + 1) * IDM_LANES, length);
        sums[count++] = idm_vec_pair_sums(a * a, b * b);
    } while (2 * count * IDM_LANES < length);
    for (; count > 1; count = (count + 1) / 2) {
        sums[count] = idm_vec_zero();
        for (int64_t i = 0; i < count; i += 2)
            sums[i / 2] = idm_vec_pair_sums(sums[i], sums[i + 1]);
    }
    for (int lanes = IDM_LANES; lanes > 1; lanes /= 2)
        sums[0] = idm_vec_pair_sums(sums[0], idm_vec_zero());
    return sums[0][0];
}

/* Sets the excess of one piece of the panel that begins with `vector`, in vectors of `length`
 * values. Of each four pairs, the tile kernel takes the first with the third, and the second with
 * the fourth. */
static void set_excess(const idm_packed *to, int64_t vector, int64_t piece, int64_t length) {
    const int64_t first = piece * to->piece / 2, half = 2 * to->width;
    const uint32_t *words = idm_packed_word(to, vector, first),
                   *end = words + idm_min(idm_pairs_in(length) - first, to->piece / 2) * to->width;
    uint32_t *excess = to->excess + piece * to->vectors + vector;
    memset(excess, 0, (size_t)to->width * sizeof *excess);
    for (int64_t at = 0; at < half; at += IDM_LANES) {
        idm_words sums = {0};
        for (const uint32_t *four = words + at; four < end; four += 2 * half)
            sums += idm_pair_products(idm_load_words(four), idm_load_words(four + half));
        for (int lane = 0; lane < IDM_LANES; lane++)
            excess[(at + lane) & (to->width - 1)] += sums[lane];
    }
}

/* It fetches the `next` row meanwhile, if there is one. */
static void round_row(const float *values, const float *next, int64_t length, const idm_packed *to,
                      int64_t vector) {
    const int64_t width = to->width;
    uint32_t *word = idm_packed_word(to, vector, 0);
    for (int64_t first = 0; first < length; first += IDM_ROUNDED_PIECE) {
        const int64_t end = idm_min(first + IDM_ROUNDED_PIECE, length);
        const idm_scaling scaling = idm_scaling_for(sum_of_squares(values + first, end - first));
        const idm_vec factors = idm_vec_splat(scaling.factor);
        to->scales[first / IDM_ROUNDED_PIECE * to->vectors + vector] = scaling.scale;
        for (int64_t stretch = first; stretch < end; stretch += STRETCH) {
            for (int64_t at = 0; next && at < STRETCH; at += IDM_LINE_FLOATS)
                __builtin_prefetch(next + stretch + at, 0, 2);
            IDM_UNROLL
            for (int64_t at = 0; at < IDM_PAIR_DISTANCE; at += IDM_LANES) {
                const idm_words words =
                    paired(load_at(values, stretch + at, end),
                           load_at(values, stretch + at + IDM_PAIR_DISTANCE, end), factors);
                IDM_UNROLL
                for (int lane = 0; lane < IDM_LANES; lane++, word += width) *word = words[lane];
            }
        }
    }
}

void IDM_ISA(idm_round_rows)(const idm_matrix *from, int64_t first, int64_t count,
                             const idm_packed *to, int64_t first_vector) {
    for (int64_t i = 0; i < count; i++) {
        const float *values = from->data + (first + i) * from->stride;
        round_row(values, i + 1 < count ? values + from->stride : NULL, from->cols, to,
                  first_vector + i);
        if (!IDM_WINOGRAD || (i + 1 < count && (i + 1) % to->width)) continue;
        for (int64_t piece = 0; piece * to->piece < from->cols; piece++)
            set_excess(to, first_vector + i - i % to->width, piece, from->cols);
    }
}

typedef struct strip_sums {
    idm_vec squares[STRIP_VECTORS], values[STRIP_VECTORS];
} strip_sums;

/* Folds each column of a piece of a strip, and its squares. */
IDM_SPECIALISED strip_sums fold_columns(const int64_t cols, const idm_matrix *strip) {
    strip_sums parked[RUN_LEVELS];
    uint64_t levels = 0;
    const int64_t runs = idm_ceil_div(strip->rows, IDM_RUN);
    for (int64_t run = 0;; run++) {
        strip_sums sums = {0};
        for (int64_t row = run * IDM_RUN; row < idm_min((run + 1) * IDM_RUN, strip->rows); row++) {
            const float *values = strip->data + row * strip->stride;
            if (row + ROWS_AHEAD < strip->rows)
                idm_prefetch_floats(values + ROWS_AHEAD * strip->stride, cols);
            for (int64_t i = 0; i * IDM_LANES < cols; i++) {
                const idm_vec x = load_at(values, i * IDM_LANES, cols);
                sums.squares[i] = idm_vec_fma(x, x, sums.squares[i]);
                sums.values[i] += x;
            }
        }
        const int level = idm_level_in_sequence(run, runs);
        for (uint64_t rest = idm_levels_to_absorb(&levels, level); rest; rest &= rest - 1) {
            for (int i = 0; i < STRIP_VECTORS; i++) {
                sums.squares[i] += parked[idm_lowest_bit(rest)].squares[i];
                sums.values[i] += parked[idm_lowest_bit(rest)].values[i];
            }
        }
        if (level == IDM_ROOT_LEVEL) return sums;
        parked[level] = sums;
    }
}

/* `first_word` is that of the piece in the strip's first panel. */
IDM_SPECIALISED void pack_columns(const int64_t cols, const int64_t width, const idm_matrix *strip,
                                  const float *factors, uint32_t *first_word, int64_t pairs) {
    static const float zeros[IDM_STRIP_COLS];
    const idm_matrix m = *strip;
    for (int64_t pair = 0; pair < idm_pairs_in(m.rows); pair++) {
        const int64_t low = pair / IDM_PAIR_DISTANCE * STRETCH + pair % IDM_PAIR_DISTANCE,
                      high = low + IDM_PAIR_DISTANCE;
        const float *lows = low < m.rows ? m.data + low * m.stride : zeros,
                    *highs = high < m.rows ? m.data + high * m.stride : zeros;
        if (high + STRETCH < m.rows) {
            idm_prefetch_floats(lows + STRETCH * m.stride, cols);
            idm_prefetch_floats(highs + STRETCH * m.stride, cols);
        }
        uint32_t line[IDM_STRIP_COLS];
        for (int64_t col = 0; col < IDM_STRIP_COLS; col += IDM_LANES) {
            const idm_words words = paired(load_at(lows, col, cols), load_at(highs, col, cols),
                                           idm_vec_load(factors + col));
            memcpy(line + col, &words, sizeof words);
        }
        for (int64_t col = 0; col < cols; col += width)
            memcpy(first_word + col * pairs + pair * width, line + col,
                   (size_t)width * sizeof *line);
    }
}

typedef struct columns_job {
    const idm_matrix *from;
    const idm_packed *to;
    float *sums;
    int64_t strips;
} columns_job;

static void round_strip(void *context, int64_t task, int worker) {
    (void)worker;
    const columns_job *job = context;
    const idm_packed *to = job->to;
    const int64_t piece = task / job->strips, row = piece * to->piece,
                  col = task % job->strips * IDM_STRIP_COLS;
    const idm_matrix strip = {job->from->data + row * job->from->stride + col,
                              idm_min(job->from->rows - row, to->piece),
                              idm_min(job->from->cols - col, IDM_STRIP_COLS), job->from->stride};
    const bool is_full = strip.cols == IDM_STRIP_COLS;
    const strip_sums sums =
        is_full ? fold_columns(IDM_STRIP_COLS, &strip) : fold_columns(strip.cols, &strip);
    float factors[IDM_STRIP_COLS] = {0};
    for (int64_t i = 0; i < strip.cols; i++) {
        const idm_scaling scaling = idm_scaling_for(sums.squares[i / IDM_LANES][i % IDM_LANES]);
        const int64_t at = piece * to->vectors + col + i;
        factors[i] = scaling.factor;
        to->scales[at] = scaling.scale;
        if (job->sums) job->sums[at] = sums.values[i / IDM_LANES][i % IDM_LANES];
    }
    uint32_t *word = idm_packed_word(to, col, row / 2);
    if (!is_full)
        pack_columns(strip.cols, to->width, &strip, factors, word, to->pairs);
    else if (to->width == IDM_PAIR_TILE_ROWS)
        pack_columns(IDM_STRIP_COLS, IDM_PAIR_TILE_ROWS, &strip, factors, word, to->pairs);
    else
        pack_columns(IDM_STRIP_COLS, IDM_PAIR_TILE_COLS, &strip, factors, word, to->pairs);
    for (int64_t i = 0; IDM_WINOGRAD && i < strip.cols; i += to->width)
        set_excess(to, col + i, piece, job->from->rows);
}

// NOLINTNEXTLINE(readability-non-const-parameter)
void IDM_ISA(idm_round_columns)(const idm_cpu *cpu, const idm_matrix *from, const idm_packed *to,
                                float *sums) {
    columns_job job = {from, to, sums, idm_ceil_div(from->cols, IDM_STRIP_COLS)};
    idm_threads_run(cpu->threads, job.strips * idm_ceil_div(from->rows, to->piece), round_strip,
                    &job);
}
