/* Terms are dealt, with their values, into buckets of rows whose sums fit in the cache. There each
 * is added as it comes, and linked to its row's previous one. That is already the tree's result for
 * one or two terms, so only the few rows with more go back over their links. */
#include "kernels/cpu/backward/scalar_gradient.h"
#include "kernels/cpu/backward/fold.h"

enum {
    BUCKET_TERMS = 16384,
    MAX_BUCKET_TERMS = UINT16_MAX,
    USUAL_ROW_BITS = 14,
    MAX_ROW_BITS = 16
};
enum { TERMS_AHEAD = 16 };

typedef struct idm_scalar_term {
    uint32_t tag; /* its block, and below that its row within the bucket */
    idm_real value;
} scalar_term;

/* A bucket's terms are numbered from 1. */
typedef struct tally {
    idm_real sum;
    uint16_t count, last;
} tally;

/* One worker's memory. */
typedef struct bench {
    tally *tallies;    /* by row */
    uint16_t *links;   /* by term: the previous one of its row */
    uint16_t *crowded; /* the rows that need the tree */
    idm_term *terms;   /* one such row's, for the fold */
    idm_real *values, *wide_factors;
    uint32_t *blocks;
} bench;

typedef struct bucket {
    const scalar_term *terms;
    const idm_real *factors;
    int64_t count;
    int row_bits;
} bucket;

static bench carve_bench(const idm_scalar_job *job, idm_carver *carver) {
    const int64_t terms = idm_min(job->entries->args->segments.entries, MAX_BUCKET_TERMS) + 1;
    bench b;
    b.tallies = idm_carve(carver, (int64_t)1 << job->buckets.shift, sizeof(tally));
    b.links = idm_carve(carver, terms, sizeof(uint16_t));
    b.crowded = idm_carve(carver, terms, sizeof(uint16_t));
    b.terms = idm_carve(carver, terms, sizeof(idm_term));
    b.values = idm_carve(carver, terms, sizeof(idm_real));
    b.wide_factors = idm_carve(carver, IDM_REAL == IDM_FP64 ? terms : 0, sizeof(idm_real));
    b.blocks = idm_carve(carver, terms, sizeof(uint32_t));
    return b;
}

IDM_INLINE void deal_window(idm_dtype dtype, idm_index_type index_type, const idm_scalar_job *job,
                            int64_t part, const idm_entry_window *w, idm_real *restrict factors) {
    const idm_integers indices = {job->entries->args->segments.indices.data, index_type};
    const void *gradient = job->entries->args->gradient;
    const idm_dealer dealer = idm_dealer_of(&job->buckets, part);
    const uint32_t row_mask = (1u << dealer.shift) - 1;
    const int64_t first = w->first, count = w->count;
    scalar_term *restrict terms = job->terms;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t row = (uint32_t)idm_integer_at(indices, first + i), segment = w->segments[i];
        const int64_t at = dealer.cursors[row >> dealer.shift]++;
        __builtin_prefetch(terms + at + TERMS_AHEAD, 1);
        terms[at] = (scalar_term){segment / IDM_BLOCK << dealer.shift | (row & row_mask),
                                  idm_real_read(dtype, gradient, segment)};
        if (!factors) continue;
        __builtin_prefetch(factors + at + TERMS_AHEAD, 1);
        factors[at] = w->factors[i];
    }
}

static void deal_scalars(const idm_grouping *buckets, int64_t part, bool place) {
    const idm_scalar_job *job = buckets->input;
    const idm_segment_gradient_args *args = job->entries->args;
    const idm_integers indices = args->segments.indices;
    if (!place) {
        idm_count_indices(buckets, part, indices, args->segments.entries);
        return;
    }
    idm_entry_window w;
    for (idm_start_part(&w, job->entries, buckets->parts, part);
         IDM_ISA(idm_next_window)(&w, job->entries);) {
        if (job->factors) IDM_ISA(idm_list_factors)(&w, job->entries);
        if (job->factors || args->rows.dtype != IDM_REAL)
            deal_window(args->rows.dtype, indices.type, job, part, &w, job->factors);
        else if (indices.type == IDM_INT32)
            deal_window(IDM_REAL, IDM_INT32, job, part, &w, NULL);
        else
            deal_window(IDM_REAL, IDM_INT64, job, part, &w, NULL);
    }
}

/* Returns how many rows are crowded. With factors two terms are a crowd, since only those of one
 * block are fused. */
IDM_INLINE int64_t tally_terms(bench b, bucket in, bool has_factors) {
    const uint32_t row_mask = (1u << in.row_bits) - 1;
    int64_t crowded = 0;
    for (int64_t i = 0; i < in.count; i++) {
        const uint32_t row = in.terms[i].tag & row_mask;
        const tally old = b.tallies[row];
        const idm_real value = in.terms[i].value;
        b.tallies[row] = (tally){old.sum + (has_factors ? in.factors[i] * value : value),
                                 (uint16_t)(old.count + 1), (uint16_t)(i + 1)};
        b.links[i + 1] = old.last;
        b.crowded[crowded] = (uint16_t)row;
        crowded += old.count == (has_factors ? 1 : 2);
    }
    return crowded;
}

/* The last two meet first if their blocks part lower in the tree than those of the first two. */
IDM_INLINE idm_real sum_of_three(bench b, bucket in, int64_t last) {
    const int64_t middle = b.links[last], first = b.links[middle];
    const scalar_term x = in.terms[first - 1], y = in.terms[middle - 1], z = in.terms[last - 1];
    const idm_real sums[] = {(x.value + y.value) + z.value, x.value + (y.value + z.value)};
    return sums[(y.tag ^ z.tag) < (x.tag ^ y.tag)];
}

static void fold_row(const bench *b, const bucket *in, tally *row) {
    const idm_fold_input input = {
        .terms = b->terms,
        .term_count = row->count,
        .sources = {.data = (const void *)b->values, .unit = 1, .blocks = b->blocks},
        .dtype = IDM_REAL,
        .wide_factors = b->wide_factors};
    for (int64_t i = row->count - 1, at = row->last; i >= 0; i--, at = b->links[at]) {
        b->terms[i] = idm_term_of(&input, (uint32_t)i, in->factors ? in->factors[at - 1] : 1, i);
        b->values[i] = in->terms[at - 1].value;
        b->blocks[i] = in->terms[at - 1].tag >> in->row_bits;
    }
    IDM_ISA(idm_fold_terms)(&input, 0, row->count, 1, IDM_REAL, &row->sum);
}

/* Takes every crowded row for one of three terms, and keeps in the list those that are not. */
static int64_t settle_threes(bench b, bucket in, int64_t crowded) {
    int64_t left = 0;
    for (int64_t i = 0; i < crowded; i++) {
        tally *row = &b.tallies[b.crowded[i]];
        row->sum = sum_of_three(b, in, row->last);
        b.crowded[left] = b.crowded[i];
        left += row->count > 3;
    }
    return left;
}

IDM_INLINE void write_sums(idm_dtype dtype, const tally *restrict tallies, int64_t count,
                           void *restrict out) {
    for (int64_t i = 0; i < count; i++)
        idm_real_write(dtype, out, i, idm_real_end_sum(tallies[i].sum));
}

static void sum_bucket(void *context, int64_t index, int worker) {
    const idm_scalar_job *job = context;
    const idm_segment_gradient_args *args = job->entries->args;
    const int64_t start = job->buckets.bucket_starts[index];
    const bucket in = {job->terms + start, job->factors ? job->factors + start : NULL,
                       job->buckets.bucket_starts[index + 1] - start, job->buckets.shift};
    const int64_t first_row = index << in.row_bits;
    const int64_t rows = idm_min(args->segments.rows - first_row, (int64_t)1 << in.row_bits);
    idm_carver carver = {job->benches + worker * job->bench_bytes, 0};
    const bench b = carve_bench(job, &carver);

    memset(b.tallies, 0, (size_t)rows * sizeof(tally));
    const int64_t crowded =
        in.factors ? tally_terms(b, in, true) : settle_threes(b, in, tally_terms(b, in, false));
    for (int64_t i = 0; i < crowded; i++) fold_row(&b, &in, &b.tallies[b.crowded[i]]);
    IDM_WITH_DTYPE(args->rows.dtype, write_sums, b.tallies, rows,
                   (char *)args->out + first_row * idm_dtype_bytes(args->rows.dtype));
}

bool IDM_ISA(idm_carve_scalars)(idm_scalar_job *job, const idm_cpu *cpu, const idm_entries *entries,
                                idm_carver *carver) {
    const idm_segment_gradient_args *args = entries->args;
    const int64_t terms = args->segments.entries, rows = args->segments.rows;
    if (args->rows.dim > 1 || args->unique_count || !args->segments.indices.data || terms == 0 ||
        rows == 0)
        return false;
    const int all_bits = idm_bits_for(rows);
    const int64_t wanted =
        idm_min(all_bits - idm_bits_for(idm_ceil_div(terms, BUCKET_TERMS)), USUAL_ROW_BITS);
    const int row_bits = (int)idm_max(wanted, idm_max(all_bits - IDM_MAX_BUCKET_BITS, 0));
    if (row_bits > MAX_ROW_BITS ||
        row_bits + idm_bits_for(idm_ceil_div(args->segments.count, IDM_BLOCK)) > 32)
        return false;
    *job = (idm_scalar_job){.entries = entries,
                            .buckets = {.deal = deal_scalars,
                                        .input = job,
                                        .buckets = ((rows - 1) >> row_bits) + 1,
                                        .shift = row_bits}};
    idm_carve_buckets(&job->buckets, cpu, carver);
    job->terms = idm_carve(carver, terms, sizeof(scalar_term));
    if (idm_has_factors(args)) job->factors = idm_carve(carver, terms, sizeof(idm_real));
    idm_carver one_bench = {NULL, 0};
    carve_bench(job, &one_bench);
    job->bench_bytes = one_bench.used;
    job->benches = idm_carve(carver, cpu->workers, job->bench_bytes);
    return true;
}

bool IDM_ISA(idm_sum_scalars)(idm_scalar_job *job, const idm_cpu *cpu) {
    if (idm_count_terms(&job->buckets, cpu, job->entries->args->segments.entries) >
        MAX_BUCKET_TERMS)
        return false;
    idm_place_terms(&job->buckets, cpu);
    idm_threads_run(cpu->threads, job->buckets.buckets, sum_bucket, job);
    return true;
}
