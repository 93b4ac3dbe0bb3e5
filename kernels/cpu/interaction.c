/* The dot interaction, a sample at a time, as small products on the dense kernel. */
#include "kernels/cpu/tile.h"
#include "kernels/cpu/transpose.h"
#include "kernels/cpu/vector_ops.h"

enum { TASK_SAMPLES = 32, SAMPLES_AHEAD = 2, BAND = 4 * IDM_TILE_COLS };

typedef struct interaction_job {
    const idm_interaction_args *args;
    int64_t count; /* vectors in a sample */
    float *scratch;
    int64_t worker_floats;
} interaction_job;

/* Room for the vectors, packed either way, and for a band of rows of their products. */
static int64_t worker_floats(int64_t vectors, int64_t dim) {
    const int64_t padded = idm_round_up(vectors, IDM_TILE_COLS) + IDM_LANES;
    return idm_round_up(padded * (idm_round_up(dim, IDM_TILE_COLS) + BAND) +
                            (int64_t)BAND * IDM_TILE_COLS,
                        IDM_LINE_FLOATS);
}

int64_t IDM_ISA(idm_interaction_scratch)(idm_backend *backend, int64_t vectors, int64_t dim) {
    return idm_cpu_of(backend)->workers * worker_floats(vectors, dim) * IDM_SIZE_OF(float);
}

/* Where the product of vectors i < j stands among the pairs, less j. */
IDM_INLINE int64_t pair_row(int64_t count, int64_t i) { return i * (2 * count - i - 3) / 2 - 1; }

IDM_INLINE void copy_floats(float *to, const float *from, int64_t count) {
    if (count < IDM_LANES) {
        for (int64_t at = 0; at < count; at++) to[at] = from[at];
        return;
    }
    for (int64_t at = 0; at < count - IDM_LANES; at += IDM_LANES)
        idm_vec_store(to + at, idm_vec_load(from + at));
    idm_vec_store(to + count - IDM_LANES, idm_vec_load(from + count - IDM_LANES));
}

IDM_INLINE void prefetch_row(const idm_matrix *matrix, int64_t row) {
    for (int64_t at = 0; at < matrix->cols; at += IDM_LINE_FLOATS)
        __builtin_prefetch(matrix->data + row * matrix->stride + at, 0, 2);
}

/* Column j of the panels is vector j + 1, since vector 0 is never the second of a pair. */
static void dot_sample(const interaction_job *job, const float *vectors, float *pairs,
                       float *scratch) {
    const int64_t count = job->count, dim = job->args->dim, seconds = count - 1;
    const int64_t stride = idm_round_up(seconds, IDM_LANES);
    float *panels = scratch, *products = scratch + stride * dim;
    for (int64_t col = 0; col < seconds; col += IDM_TILE_COLS)
        idm_transpose(vectors + (col + 1) * dim, dim, idm_min(seconds - col, IDM_TILE_COLS), dim,
                      panels + col * dim, idm_min(stride - col, IDM_TILE_COLS));
    for (int64_t band = 0; band < seconds; band += BAND) {
        const int64_t band_end = idm_min(band + BAND, seconds);
        for (int64_t col = band; col < seconds; col += IDM_TILE_COLS) {
            const int64_t width = idm_min(stride - col, IDM_TILE_COLS);
            const idm_tile tile = {.a = vectors + band * dim,
                                   .a_row = dim,
                                   .b = panels + col * dim,
                                   .rows = idm_min(band_end, col + width) - band,
                                   .depth = dim,
                                   .vectors = width / IDM_LANES,
                                   .ending = IDM_END_SUM,
                                   .out = products + col,
                                   .out_stride = stride,
                                   .cols = width};
            IDM_ISA(idm_dense_tile)(&tile);
        }
        for (int64_t i = band; i < band_end; i++)
            copy_floats(pairs + (pair_row(count, i) + i + 1), products + (i - band) * stride + i,
                        seconds - i);
    }
}

static void interact_samples(void *context, int64_t task, int worker) {
    const interaction_job *job = context;
    const idm_interaction_args *args = job->args;
    const int64_t passed = args->keeps_first ? args->dim : 0;
    float *scratch = job->scratch + worker * job->worker_floats;
    /* Stale values in the panels' padding would only be slow, but then very: subnormals. */
    memset(scratch, 0, (size_t)(idm_round_up(job->count, IDM_LANES) * args->dim) * sizeof *scratch);
    for (int64_t s = task * TASK_SAMPLES;
         s < idm_min(args->vectors.rows, (task + 1) * TASK_SAMPLES); s++) {
        const float *vectors = args->vectors.data + s * args->vectors.stride;
        float *out = args->output.data + s * args->output.stride;
        prefetch_row(&args->vectors, s + SAMPLES_AHEAD);
        copy_floats(out, vectors, passed);
        dot_sample(job, vectors, out + passed, scratch);
    }
}

/* Rows `first` to `end` of the symmetric matrix of the pairs' gradients. */
static void unfold_pairs(const float *restrict pairs, int64_t count, int64_t first, int64_t end,
                         float *restrict rows) {
    for (int64_t i = first; i < end; i++, rows += count) {
        for (int64_t j = 0, at = i - 1; j < i; at += count - 2 - j, j++) rows[j] = pairs[at];
        rows[i] = 0.0f;
        copy_floats(rows + i + 1, pairs + (pair_row(count, i) + i + 1), count - 1 - i);
    }
}

static void spread_sample(const interaction_job *job, int64_t s, float *scratch) {
    const idm_interaction_args *args = job->args;
    const int64_t count = job->count, dim = args->dim;
    const float *vectors = args->vectors.data + s * args->vectors.stride;
    const float *incoming = args->output.data + s * args->output.stride;
    float *out = args->gradient.data + s * args->gradient.stride;
    float *panels = scratch, *rows = panels + count * idm_round_up(dim, IDM_LANES);
    float *starts = rows + BAND * count;
    prefetch_row(&args->vectors, s + SAMPLES_AHEAD);
    for (int64_t col = 0; col < dim; col += IDM_TILE_COLS) IDM_ISA(idm_pack_rows)
    (vectors + col, dim, count, idm_min(dim - col, IDM_TILE_COLS), panels + col * count);
    for (int64_t band = 0; band < count; band += BAND) {
        const int64_t band_end = idm_min(band + BAND, count);
        const bool passes = args->keeps_first && band == 0;
        unfold_pairs(incoming + (args->keeps_first ? dim : 0), count, band, band_end, rows);
        if (band == 0) prefetch_row(&args->output, s + SAMPLES_AHEAD);
        for (int64_t col = 0; col < dim; col += IDM_TILE_COLS) {
            const int64_t cols = idm_min(dim - col, IDM_TILE_COLS);
            if (passes) IDM_ISA(idm_pack_rows)(incoming + col, 0, 1, cols, starts);
            const idm_tile tile = {.a = rows,
                                   .a_row = count,
                                   .b = panels + col * count,
                                   .rows = band_end - band,
                                   .depth = count,
                                   .vectors = idm_ceil_div(cols, IDM_LANES),
                                   .start = passes ? starts : NULL,
                                   .start_stride = IDM_TILE_COLS,
                                   .ending = IDM_END_SUM,
                                   .out = out + band * dim + col,
                                   .out_stride = dim,
                                   .cols = cols};
            IDM_ISA(idm_dense_tile)(&tile);
        }
    }
    const int64_t gated = args->relu_cols;
    for (int64_t col = 0; col < gated; col += IDM_LANES)
        idm_vec_store_first(out + col,
                            idm_vec_gate(idm_vec_load_first(out + col, gated - col),
                                         idm_vec_load_first(vectors + col, gated - col)),
                            gated - col);
}

static void spread_samples(void *context, int64_t task, int worker) {
    const interaction_job *job = context;
    float *scratch = job->scratch + worker * job->worker_floats;
    /* Every chain but vector 0's starts at zero. */
    float *starts = scratch + job->count * (idm_round_up(job->args->dim, IDM_LANES) + BAND);
    memset(starts, 0, sizeof *starts * BAND * IDM_TILE_COLS);
    for (int64_t s = task * TASK_SAMPLES;
         s < idm_min(job->args->vectors.rows, (task + 1) * TASK_SAMPLES); s++)
        spread_sample(job, s, scratch);
}

static void run(idm_backend *backend, const idm_interaction_args *args, void *scratch,
                idm_task_fn *task) {
    const int64_t count = args->vectors.cols / args->dim;
    interaction_job job = {args, count, scratch, worker_floats(count, args->dim)};
    idm_threads_run(idm_cpu_of(backend)->threads, idm_ceil_div(args->vectors.rows, TASK_SAMPLES),
                    task, &job);
}

void IDM_ISA(idm_interact)(idm_backend *backend, const idm_interaction_args *args, void *scratch) {
    run(backend, args, scratch, interact_samples);
}

void IDM_ISA(idm_interact_backward)(idm_backend *backend, const idm_interaction_args *args,
                                    void *scratch) {
    run(backend, args, scratch, spread_samples);
}
