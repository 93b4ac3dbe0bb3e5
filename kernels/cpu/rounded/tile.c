/* The innermost kernel of a rounded product, which keeps a tile of integer sums in registers. */
#include "kernels/cpu/rounded/rounded.h"

/* The tests also build the sixteen lanes as plain C. */
#if defined(IDM_BUILD_AVX2) || (defined(IDM_BUILD_AVX512) && defined(__AVX512F__))
#define X86_ASSEMBLY
#endif

/* If GCC knows that the sums start out equal, it copies each of them in every round. */
IDM_INLINE idm_words zero_sums(void) {
    idm_words sums = {0};
#ifdef X86_ASSEMBLY
    __asm__ volatile("" : "+v"(sums));
#endif
    return sums;
}

#if IDM_WINOGRAD
enum { STEP_PAIRS = 4 };

/* Adds the products of pair 0 and pair 2 to the tile, and their excess with them. This is assembly,
 * because GCC turns the intrinsics into a loop full of loads and copies. */
IDM_SPECIALISED void multiply_add(const bool vnni, const int rows, idm_words sums[][2],
                                  const uint32_t *left, const uint32_t *right) {
    (void)vnni;
    const uint32_t *second = right + 2 * (int64_t)IDM_PAIR_TILE_COLS;
    const idm_words low1 = idm_load_words(right), high1 = idm_load_words(right + IDM_LANES),
                    low2 = idm_load_words(second), high2 = idm_load_words(second + IDM_LANES);
    IDM_UNROLL
    for (int row = 0; row < rows; row++) {
        idm_words a1 = (idm_words){0} + left[row],
                  a2 = (idm_words){0} + left[2 * IDM_PAIR_TILE_ROWS + row], x, y;
        __asm__ volatile("vpaddw %8, %2, %4; vpaddw %6, %3, %5; vpaddw %9, %2, %2;"
                         "vpaddw %7, %3, %3; vpmaddwd %4, %5, %4; vpmaddwd %2, %3, %2;"
                         "vpaddd %4, %0, %0; vpaddd %2, %1, %1"
                         : "+v"(sums[row][0]), "+v"(sums[row][1]), "+&v"(a1), "+&v"(a2), "=&v"(x),
                           "=&v"(y)
                         : "v"(low1), "v"(high1), "v"(low2), "v"(high2));
    }
}
#else
enum { STEP_PAIRS = 2 };

/* Adds the products of one pair to the tile. On x86 this is assembly, because GCC turns the
 * intrinsics into a loop full of loads and copies. */
IDM_SPECIALISED void multiply_add(const bool vnni, const int rows, idm_words sums[][2],
                                  const uint32_t *left, const uint32_t *right) {
    const idm_words low = idm_load_words(right), high = idm_load_words(right + IDM_LANES);
    IDM_UNROLL
    for (int row = 0; row < rows; row++) {
        idm_words word = (idm_words){0} + left[row];
#ifdef X86_ASSEMBLY
        idm_words products;
        if (vnni)
            __asm__ volatile("vpdpwssd %3, %2, %0; vpdpwssd %4, %2, %1"
                             : "+&v"(sums[row][0]), "+&v"(sums[row][1])
                             : "v"(word), "v"(low), "v"(high));
        else
            __asm__ volatile(
                "vpmaddwd %4, %2, %3; vpmaddwd %5, %2, %2; vpaddd %3, %0, %0; vpaddd %2, %1, %1"
                : "+v"(sums[row][0]), "+v"(sums[row][1]), "+&v"(word), "=&v"(products)
                : "v"(low), "v"(high));
#else
        (void)vnni;
        sums[row][0] += idm_pair_products(word, low);
        sums[row][1] += idm_pair_products(word, high);
#endif
    }
}
#endif

IDM_SPECIALISED void multiply_rows(const bool vnni, const int rows, const idm_pair_tile *tile) {
    idm_words sums[IDM_PAIR_TILE_ROWS][2];
    IDM_UNROLL
    for (int row = 0; row < rows; row++) sums[row][0] = zero_sums(), sums[row][1] = zero_sums();
    const uint32_t *left = tile->left, *right = tile->right;
    const uint32_t *end = right + tile->pairs * IDM_PAIR_TILE_COLS;
    do {
        multiply_add(vnni, rows, sums, left, right);
        multiply_add(vnni, rows, sums, left + IDM_PAIR_TILE_ROWS, right + IDM_PAIR_TILE_COLS);
        left += (int64_t)STEP_PAIRS * IDM_PAIR_TILE_ROWS;
        right += (int64_t)STEP_PAIRS * IDM_PAIR_TILE_COLS;
    } while (right < end);

    const idm_pair_tile t = *tile;
    IDM_UNROLL
    for (int row = 0; row < rows; row++) {
        IDM_UNROLL
        for (int64_t half = 0; half < 2; half++) {
            uint32_t *to = t.sums + row * t.stride + half * IDM_LANES;
            idm_words before = {0};
            if (t.accumulates) memcpy(&before, to, sizeof before);
            before += sums[row][half];
            memcpy(to, &before, sizeof before);
        }
    }
}

/* A scorer often brings one row, which should not pay for a whole tile. */
IDM_INLINE void multiply_tile(const bool vnni, const idm_pair_tile *tile) {
    if (tile->rows > IDM_PAIR_TILE_ROWS / 2)
        multiply_rows(vnni, IDM_PAIR_TILE_ROWS, tile);
    else if (tile->rows > 1)
        multiply_rows(vnni, IDM_PAIR_TILE_ROWS / 2, tile);
    else
        multiply_rows(vnni, 1, tile);
}

void IDM_ISA(idm_multiply_pairs)(const idm_pair_tile *tile) {
#if defined(IDM_BUILD_AVX512) && defined(X86_ASSEMBLY)
    if (__builtin_cpu_supports("avx512vnni")) {
        multiply_tile(true, tile);
        return;
    }
#endif
    multiply_tile(false, tile);
}
