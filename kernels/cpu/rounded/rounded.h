/* What the CPU's rounded products share. Their operands are packed as pairs of 16-bit integers.
 * Integer sums are exact, so unlike elsewhere a lane may add its terms in any order. */
#ifndef IDM_KERNELS_CPU_ROUNDED_ROUNDED_H
#define IDM_KERNELS_CPU_ROUNDED_ROUNDED_H

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/simd.h"
#include "kernels/rounded_ops.h"

/* AVX2 has too few multipliers to keep its adders busy, so it takes Winograd's inner product, with
 * half the multiplications: a1 b1 + a2 b2 = (a1 + b2)(a2 + b1) - a1 a2 - b1 b2. The last two terms
 * belong to one vector each, and their sum over a piece is that vector's excess. */
#ifdef IDM_BUILD_AVX2
#define IDM_WINOGRAD 1
#else
#define IDM_WINOGRAD 0
#endif

enum {
    /* One call of the tile kernel computes this many rows and columns of a product. */
    IDM_PAIR_TILE_ROWS = IDM_WINOGRAD    ? 4
                         : IDM_LANES > 8 ? 12
                                         : 6,
    IDM_PAIR_TILE_COLS = 2 * IDM_LANES,
    /* In each stretch of twice this many values, value i is paired with value i + this. */
    IDM_PAIR_DISTANCE = 16,
    /* Columns are packed this many at a time, which is whole panels of either width. */
    IDM_STRIP_COLS = IDM_LANES > 8 ? 96 : 48
};

typedef uint32_t idm_words __attribute__((vector_size(sizeof(idm_vec))));

/* Each lane gets the products of its two signed halves in `a` and `b`, added up. */
IDM_INLINE idm_words idm_pair_products(idm_words a, idm_words b) {
#if defined(IDM_BUILD_AVX2)
    return (idm_words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(IDM_BUILD_NEON)
    const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    const int32x4_t low = vmull_s16(vget_low_s16(x), vget_low_s16(y));
    return (idm_words)vpaddq_s32(low, vmull_high_s16(x, y));
#else
    return (idm_words)(((idm_ivec)(a << 16) >> 16) * ((idm_ivec)(b << 16) >> 16) +
                       ((idm_ivec)a >> 16) * ((idm_ivec)b >> 16));
#endif
}

IDM_INLINE idm_words idm_load_words(const uint32_t *from) {
    idm_words words;
    memcpy(&words, from, sizeof words);
    return words;
}

/* Rounded vectors, in panels of `width`. A panel holds the first pair of each of its vectors, then
 * the second, and so on. The vectors that only fill the last panel hold anything. */
typedef struct idm_packed {
    uint32_t *words;
    float *scales;    /* [piece][vector] */
    uint32_t *excess; /* likewise; only with IDM_WINOGRAD */
    int64_t vectors, width;
    int64_t pairs; /* in each vector */
    int64_t piece; /* the values that share a scale */
} idm_packed;

IDM_INLINE int64_t idm_pairs_in(int64_t length) {
    return idm_ceil_div(length, 2 * (int64_t)IDM_PAIR_DISTANCE) * IDM_PAIR_DISTANCE;
}

IDM_INLINE idm_packed idm_take_packed(idm_scratch_allocator *allocator, int64_t vectors,
                                      int64_t length, int64_t piece, int64_t width) {
    idm_packed packed = {.vectors = idm_round_up(vectors, width),
                         .width = width,
                         .pairs = idm_pairs_in(length),
                         .piece = piece};
    packed.words = idm_scratch_take(allocator, packed.vectors * packed.pairs, sizeof(uint32_t));
    const int64_t scales = packed.vectors * idm_ceil_div(length, piece);
    packed.scales = idm_scratch_take(allocator, scales, sizeof(float));
    if (IDM_WINOGRAD) packed.excess = idm_scratch_take(allocator, scales, sizeof(uint32_t));
    return packed;
}

IDM_INLINE uint32_t *idm_packed_word(const idm_packed *packed, int64_t vector, int64_t pair) {
    const int64_t place = vector % packed->width;
    return packed->words + (vector - place) * packed->pairs + pair * packed->width + place;
}

/* Rounds `count` rows from `first` on into the vectors from `first_vector` on, which begins a
 * panel. */
void IDM_ISA(idm_round_rows)(const idm_matrix *from, int64_t first, int64_t count,
                             const idm_packed *to, int64_t first_vector);

/* Rounds every column, on all threads. If `sums` is set, sums[piece * to->vectors + column] gets
 * the fold of that piece of the column. */
void IDM_ISA(idm_round_columns)(const idm_cpu *cpu, const idm_matrix *from, const idm_packed *to,
                                float *sums);

/* Multiplies a stretch of one left panel by that of one right panel. */
typedef struct idm_pair_tile {
    const uint32_t *left, *right;
    int64_t pairs; /* a multiple of IDM_PAIR_DISTANCE */
    int64_t rows;  /* at least these are computed */
    uint32_t *sums;
    int64_t stride;
    bool accumulates; /* it adds to `sums` */
} idm_pair_tile;

void IDM_ISA(idm_multiply_pairs)(const idm_pair_tile *tile);

extern const idm_rounded_ops IDM_ISA(idm_rounded);

#endif
