/* The scores of a history's keys. A sample's query is first folded into the weights, which leaves
 * one small product over the keys that the sample really has, and two for the backward pass. A task
 * takes a block of samples. */
#include "kernels/cpu/layers/layers.h"
#include "kernels/cpu/transpose.h"
#include "kernels/cpu/vector_ops.h"

/* The rows of the arrays in scratch memory are padded with zeros to `dims` or `units` values. */
typedef struct attention_job {
    idm_attention_args args;
    int64_t dims, units;
    /* The two halves of the weight, one after the other. Forward they are [column][unit], and
     * backward [unit][column]. */
    float *halves;
    int64_t half_floats;
    float *workers; /* for each: the folded weights, their gradient, and the gated rows */
    int64_t worker_floats;
    float *block_sums; /* for each block: the gradients of the halves, then of the score's weight */
    int64_t block_floats;
} attention_job;

static int64_t lay_out_scratch(attention_job *job, idm_backend *backend, idm_attention_shape shape,
                               void *scratch) {
    idm_scratch_allocator allocator = {scratch, 0};
    job->dims = idm_round_up(shape.dim, IDM_LANES);
    job->units = idm_round_up(shape.units, IDM_LANES);
    job->half_floats = job->dims * job->units;
    job->worker_floats =
        idm_round_up(2 * job->half_floats + shape.max_length * job->units, IDM_LINE_FLOATS);
    job->block_floats = idm_round_up(2 * job->half_floats + job->units, IDM_LINE_FLOATS);
    job->halves = idm_scratch_take(&allocator, 2 * job->half_floats, sizeof(float));
    job->workers = idm_scratch_take(&allocator, idm_cpu_of(backend)->workers * job->worker_floats,
                                    sizeof(float));
    job->block_sums = idm_scratch_take(
        &allocator, idm_ceil_div(shape.rows, IDM_BLOCK) * job->block_floats, sizeof(float));
    return allocator.used;
}

int64_t IDM_ISA(idm_attention_scratch)(idm_backend *backend, idm_attention_shape shape) {
    attention_job job;
    return lay_out_scratch(&job, backend, shape, NULL);
}

static void score_block(void *context, int64_t block, int worker) {
    const attention_job job = *(const attention_job *)context;
    const idm_attention_args *a = &job.args;
    const int64_t dim = a->queries.cols, units = a->weight.rows;
    float *folded = job.workers + worker * job.worker_floats;
    for (int64_t r = block * IDM_BLOCK; r < idm_block_end(block, a->keys.rows); r++) {
        if (a->lengths[r] == 0) continue;
        for (int64_t c = 0, at = 0; c < dim; c++) {
            const idm_vec q = idm_vec_splat(idm_row_of(&a->queries, r)[c]);
            for (const int64_t end = at + job.units; at < end; at += IDM_LANES)
                idm_vec_store(folded + at,
                              idm_vec_fma(q, idm_vec_load(job.halves + job.half_floats + at),
                                          idm_vec_load(job.halves + at)));
        }
        const idm_matrix hidden = {idm_row_of(&a->hidden, r), a->lengths[r], units, units};
        IDM_ISA(idm_multiply_small)
        (&(idm_small_product){.a = idm_row_of(&a->keys, r),
                              .a_row = dim,
                              .a_step = 1,
                              .b = folded,
                              .b_stride = job.units,
                              .depth = dim,
                              .out = hidden,
                              .start = idm_row_of(&a->starts, r),
                              .ending = IDM_END_RELU,
                              .ahead = {idm_next_vectors(&a->keys, r, a->lengths, dim),
                                        idm_next_vectors(&a->hidden, r, a->lengths, units)}});
        IDM_ISA(idm_row_dots)(hidden, a->score_weight, 0, idm_row_of(&a->scores, r));
    }
}

void IDM_ISA(idm_attention)(idm_backend *backend, const idm_attention_args *args, void *scratch) {
    const idm_attention_shape shape = idm_attention_shape_of(args);
    attention_job job = {.args = *args};
    lay_out_scratch(&job, backend, shape, scratch);
    memset(job.halves, 0, (size_t)(2 * job.half_floats) * sizeof(float));
    for (int64_t half = 0; half < 2; half++)
        idm_transpose(args->weight.data + half * shape.dim, args->weight.stride, shape.units,
                      shape.dim, job.halves + half * job.half_floats, job.units);
    idm_run_blocks(backend, shape.rows, score_block, &job);
}

/* Takes the scores' gradient back through the ReLU to `gated`, and sums it over the keys. */
static void gate_hidden(const attention_job *job, int64_t r, float *gated, float *of_score_weight) {
    const idm_attention_args *a = &job->args;
    const int64_t units = a->weight.rows, length = a->lengths[r], padded = job->units;
    const float *of_scores = idm_row_of(&a->scores, r), *hidden = idm_row_of(&a->hidden, r);
    for (int64_t h = 0; h < units; h += IDM_LANES) {
        const idm_vec weight = idm_vec_load_first(a->score_weight + h, units - h);
        idm_vec of_start = idm_vec_zero(), of_weight = idm_vec_zero();
        for (int64_t j = 0; j < length; j++) {
            const idm_vec g = idm_vec_splat(of_scores[j]),
                          y = idm_vec_load_first(hidden + j * units + h, units - h),
                          e = idm_vec_gate(g * weight, y);
            of_weight = idm_vec_fma(g, y, of_weight);
            of_start += e;
            idm_vec_store(gated + j * padded + h, e);
        }
        idm_vec_store_first(idm_row_of(&a->starts, r) + h, idm_vec_end_sum(of_start), units - h);
        idm_vec_store(of_score_weight + h, idm_vec_load(of_score_weight + h) + of_weight);
    }
}

/* In one pass over the weights: folds the query into them, and takes the gradient of the folded
 * weights back to the query and to the block's sums. */
static void fold_backward(const attention_job *job, int64_t r, float *restrict folded,
                          const float *restrict of_folded, float *restrict sums) {
    const idm_attention_args *a = &job->args;
    const int64_t dim = a->queries.cols, half = job->half_floats, dims = job->dims,
                  end = a->weight.rows * dims;
    const float *halves = job->halves;
    for (int64_t c = 0; c < dim; c += IDM_LANES) {
        const idm_vec q = idm_vec_load_first(idm_row_of(&a->queries, r) + c, dim - c);
        idm_vec of_query = idm_vec_zero();
        for (int64_t at = c; at < end; at += dims) {
            const idm_vec t = idm_vec_load(of_folded + at), w = idm_vec_load(halves + half + at);
            idm_vec_store(folded + at, idm_vec_fma(q, w, idm_vec_load(halves + at)));
            of_query = idm_vec_fma(t, w, of_query);
            idm_vec_store(sums + at, idm_vec_load(sums + at) + t);
            idm_vec_store(sums + half + at, idm_vec_fma(t, q, idm_vec_load(sums + half + at)));
        }
        idm_vec_store_first(idm_row_of(&a->query_gradient, r) + c, idm_vec_end_sum(of_query),
                            dim - c);
    }
}

static void backward_block(void *context, int64_t block, int worker) {
    const attention_job *job = context;
    const idm_attention_args *a = &job->args;
    const int64_t dim = a->queries.cols, units = a->weight.rows;
    float *folded = job->workers + worker * job->worker_floats,
          *of_folded = folded + job->half_floats, *gated = of_folded + job->half_floats,
          *sums = job->block_sums + block * job->block_floats;
    memset(of_folded, 0, (size_t)job->half_floats * sizeof *of_folded);
    memset(sums, 0, (size_t)job->block_floats * sizeof *sums);
    for (int64_t r = block * IDM_BLOCK; r < idm_block_end(block, a->keys.rows); r++) {
        const int64_t length = a->lengths[r];
        float *of_keys = idm_row_of(&a->key_gradient, r);
        gate_hidden(job, r, gated, sums + 2 * job->half_floats);
        IDM_ISA(idm_multiply_small)
        (&(idm_small_product){.a = gated,
                              .a_row = 1,
                              .a_step = job->units,
                              .b = idm_row_of(&a->keys, r),
                              .b_stride = dim,
                              .depth = length,
                              .out = {of_folded, units, dim, job->dims},
                              .ending = IDM_END_NOT_YET,
                              .ahead = {idm_next_vectors(&a->hidden, r, a->lengths, units),
                                        idm_next_vectors(&a->keys, r, a->lengths, dim)}});
        fold_backward(job, r, folded, of_folded, sums);
        IDM_ISA(idm_multiply_small)
        (&(idm_small_product){.a = gated,
                              .a_row = job->units,
                              .a_step = 1,
                              .b = folded,
                              .b_stride = job->dims,
                              .depth = units,
                              .out = {of_keys, length, dim, dim},
                              .start = of_keys,
                              .start_stride = dim,
                              .ending = IDM_END_SUM,
                              .ahead = {idm_next_vectors(&a->key_gradient, r, a->lengths, dim)}});
    }
}

void IDM_ISA(idm_attention_backward)(idm_backend *backend, const idm_attention_args *args,
                                     void *scratch) {
    const idm_attention_shape shape = idm_attention_shape_of(args);
    attention_job job = {.args = *args};
    lay_out_scratch(&job, backend, shape, scratch);
    for (int64_t half = 0; half < 2; half++) IDM_ISA(idm_pack_rows)
    (args->weight.data + half * shape.dim, args->weight.stride, shape.units, shape.dim,
     job.halves + half * job.half_floats);
    idm_run_blocks(backend, shape.rows, backward_block, &job);

    const int64_t blocks = idm_ceil_div(shape.rows, IDM_BLOCK);
    for (int64_t half = 0; half < 2; half++)
        for (int64_t h = 0; h < shape.units; h++) IDM_ISA(idm_finish_tree)
    (job.block_sums + half * job.half_floats + h * job.dims, job.block_floats, blocks, shape.dim,
     idm_row_of(&args->weight_gradient, h) + half * shape.dim);
    IDM_ISA(idm_finish_tree)
    (job.block_sums + 2 * job.half_floats, job.block_floats, blocks, shape.units,
     args->score_weight_gradient);
}
