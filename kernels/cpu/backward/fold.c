#include "kernels/cpu/backward/fold.h"
#include "kernels/cpu/strip.h"

/* Tells the sources of one block without a division for each. */
typedef struct block_range {
    int64_t block;
    int64_t limit; /* the first source past it; 0 where blocks are listed */
} block_range;

/* The columns from `col` of some terms. */
typedef struct strip {
    const idm_fold_input *in;
    int64_t begin, end, col, dim;
    idm_dtype out_type;
    void *out;
} strip;

IDM_INLINE block_range range_of(const idm_sources *sources, uint32_t source) {
    const int64_t block = idm_source_block(sources, source);
    if (sources->blocks) return (block_range){block, 0};
    return (block_range){block,
                         (block - sources->first_block + 1) * sources->per_sample * IDM_BLOCK};
}

IDM_INLINE bool in_block(const idm_sources *sources, block_range range, uint32_t source) {
    return source < range.limit || (sources->blocks && sources->blocks[source] == range.block);
}

/* Adds up to one run of the block's terms; returns where it stopped. */
IDM_INLINE int64_t add_run(int n, bool is_short, const strip *s, int64_t i, block_range range,
                           idm_mask tail, idm_vec *sum) {
    const idm_fold_input *in = s->in;
    const int64_t size = is_short ? 2 : IDM_SIZE_OF(idm_real), stride = in->sources.unit * size;
    const char *data = (const char *)in->sources.data + s->col * size;
    const int64_t stop = idm_min(s->end, i + IDM_RUN);
    idm_strip_clear(n, sum);
    do {
        const uint32_t ahead = in->terms[idm_min(i + IDM_TERMS_AHEAD, in->term_count - 1)].source;
        const char *later = data + ahead * stride;
        if (in->sources.blocks) __builtin_prefetch(in->sources.blocks + ahead);
        IDM_UNROLL
        for (int64_t at = 0; at < size * n * IDM_LANES; at += IDM_LINE)
            idm_prefetch_line(later + at);
        const void *vector = data + in->terms[i].source * stride;
        const idm_real factor = idm_factor_of(in, in->terms[i]);
        if (!is_short) {
            idm_strip_fma(n, sum, factor, vector, tail);
            continue;
        }
        IDM_UNROLL
        for (int64_t v = 0; v < n; v++) {
            const int64_t count = v < n - 1 ? IDM_LANES : s->dim - s->col - v * IDM_LANES;
            const idm_dtype dtype = in->dtype == IDM_FP16 ? IDM_FP16 : IDM_BF16;
            sum[v] = idm_vec_fma(idm_vec_splat(factor),
                                 idm_vec_read(dtype, vector, v * IDM_LANES, count), sum[v]);
        }
    } while (++i < stop && in_block(&in->sources, range, in->terms[i].source));
    return i;
}

IDM_INLINE void sum_strip(int n, bool is_short, const strip *s) {
    const idm_term *terms = s->in->terms;
    const idm_sources *sources = &s->in->sources;
    const idm_mask tail = idm_strip_tail(n, s->dim - s->col);
    idm_vec sum[IDM_STRIP_VECTORS];
    idm_strip_tree runs, blocks;
    blocks.parked = 0;
    int64_t i = s->begin;
    block_range range = range_of(sources, terms[i].source);
    for (;;) {
        runs.parked = 0;
        for (uint64_t run = 1;; run++) {
            i = add_run(n, is_short, s, i, range, tail, sum);
            if (i == s->end || !in_block(sources, range, terms[i].source)) break;
            idm_strip_tree_add(n, &runs, sum, idm_lowest_bit(run));
        }
        idm_strip_tree_add(n, &runs, sum, IDM_ROOT_LEVEL);
        if (i == s->end) break;
        const uint64_t leaf = (uint64_t)idm_leaf_of_block(sources, range.block);
        range = range_of(sources, terms[i].source);
        const uint64_t next_leaf = (uint64_t)idm_leaf_of_block(sources, range.block);
        idm_strip_tree_add(n, &blocks, sum, idm_meeting_level(leaf, next_leaf));
    }
    idm_strip_tree_add(n, &blocks, sum, IDM_ROOT_LEVEL);
    idm_strip_end_sum(n, sum);
    if (!is_short) {
        idm_strip_store(n, (idm_real *)s->out + s->col, sum, s->dim - s->col);
        return;
    }
    idm_real wide[IDM_STRIP];
    idm_strip_store(n, wide, sum, IDM_STRIP);
    IDM_ISA(idm_row_narrow)
    (s->out_type, wide, (char *)s->out + s->col * idm_dtype_bytes(s->out_type),
     idm_min(s->dim - s->col, (int64_t)n * IDM_LANES));
}

/* Short types come in fewer widths, to keep the code small. */
static __attribute__((noinline)) void fold_short(strip s) {
    while (s.col < s.dim) {
        const int64_t left = idm_strip_vectors(s.dim - s.col);
        const int64_t n = left == IDM_STRIP_VECTORS ? left : idm_min(left, 2);
        n == 1   ? sum_strip(1, true, &s)
        : n == 2 ? sum_strip(2, true, &s)
                 : sum_strip(IDM_STRIP_VECTORS, true, &s);
        s.col += n * IDM_LANES;
    }
}

void IDM_ISA(idm_fold_terms)(const idm_fold_input *in, int64_t begin, int64_t end, int64_t dim,
                             idm_dtype out_type, void *out) {
    if (!IDM_REAL_IS_WIDE && in->dtype != IDM_FP32) {
        fold_short((strip){in, begin, end, 0, dim, out_type, out});
        return;
    }
    for (strip s = {in, begin, end, 0, dim, out_type, out}; s.col < dim; s.col += IDM_STRIP)
        IDM_WITH_CONSTANT(idm_strip_vectors(dim - s.col), sum_strip, false, &s);
}

void IDM_ISA(idm_join_pieces)(const idm_term_share *pieces, const idm_real *sums, int64_t stride,
                              int64_t dim, idm_dtype out_type, void *out) {
    for (int64_t col = 0; col < dim; col += IDM_LANES) {
        idm_strip_tree tree;
        tree.parked = 0;
        idm_vec sum;
        int64_t p = 0;
        do {
            sum = idm_vec_load_first(sums + p * stride + col, dim - col);
            idm_strip_tree_add(1, &tree, &sum, pieces[p].level);
        } while (pieces[p++].level != IDM_ROOT_LEVEL);
        idm_vec_write(out_type, out, col, idm_vec_end_sum(sum), dim - col);
    }
}
