/* A linear layer's weight and bias gradients. A task owns a patch of the weights and walks the
 * blocks, a chain for each, parking the tree's sums in its cache. Where there are too few patches
 * for the threads, the blocks are cut into subtrees as well. */
#include "kernels/common/tree.h"
#include "kernels/cpu/block_tile.h"
#include "kernels/cpu/strip.h"
#include "kernels/cpu/vector_ops.h"

enum {
    PATCH_ROWS = IDM_LANES > 8 ? 288 : 144,
    PATCH_FLOATS = PATCH_ROWS * IDM_SPARSE_COLS,
    TASKS_PER_WORKER = 4,
    ROWS_AHEAD = 8
};

_Static_assert(PATCH_ROWS % IDM_LINE_FLOATS == 0 && PATCH_ROWS % IDM_TILE_ROWS == 0,
               "rounded up to either, the rows still fit");
_Static_assert(IDM_BLOCK == 64, "a block's zeros are the bits of a uint64_t");

typedef struct gradient_job {
    const idm_weight_gradient_args *args;
    int64_t blocks, padded_outputs, levels;
    uint64_t *masks;     /* [block][output]: the samples whose gradient is not zero */
    float *block_biases; /* [block][output] */
    int64_t *nonzeros;   /* [block] */

    idm_panels panels;
    int64_t panels_per_patch, patch_rows, row_patches, patches;
    int64_t subtree_blocks, subtrees;
    float *packed, *parked; /* per worker */
    float *subtree_sums;    /* [patch][subtree], with more than one subtree */
} gradient_job;

/* Its sums lie panel after panel. */
typedef struct patch {
    int64_t row, rows, first_panel, end_panel, col, width;
} patch;

static int64_t lay_out_scratch(gradient_job *job, const idm_cpu *cpu, int64_t rows, int64_t outputs,
                               void *scratch) {
    idm_scratch_allocator allocator = {scratch, 0};
    job->blocks = idm_ceil_div(rows, IDM_BLOCK);
    job->padded_outputs = idm_round_up(outputs, IDM_LANES);
    job->levels = idm_bits_for(job->blocks) + 1;
    job->masks = idm_scratch_take(&allocator, job->blocks * job->padded_outputs, sizeof(uint64_t));
    job->block_biases =
        idm_scratch_take(&allocator, job->blocks * job->padded_outputs, sizeof(float));
    job->nonzeros = idm_scratch_take(&allocator, job->blocks, sizeof(int64_t));
    job->packed =
        idm_scratch_take(&allocator, cpu->workers * IDM_BLOCK * IDM_SPARSE_COLS, sizeof(float));
    job->parked =
        idm_scratch_take(&allocator, cpu->workers * job->levels * PATCH_FLOATS, sizeof(float));
    job->subtree_sums = idm_scratch_take(
        &allocator, 2 * cpu->workers * TASKS_PER_WORKER * PATCH_FLOATS, sizeof(float));
    return allocator.used;
}

int64_t IDM_ISA(idm_weight_gradient_scratch)(const idm_cpu *cpu, int64_t rows, int64_t outputs) {
    gradient_job job;
    return lay_out_scratch(&job, cpu, rows, outputs, NULL);
}

IDM_INLINE void survey_strip(int n, const gradient_job *job, int64_t block, int64_t col) {
    const idm_matrix *gradient = &job->args->output_gradient;
    const int64_t samples = idm_min(gradient->rows - block * IDM_BLOCK, IDM_BLOCK);
    const float *row = gradient->data + block * IDM_BLOCK * gradient->stride + col;
    const idm_mask tail = idm_strip_tail(n, gradient->cols - col);
    idm_vec sum[IDM_STRIP_VECTORS];
    idm_ivec halves[2][IDM_STRIP_VECTORS];
    idm_strip_clear(n, sum);
    for (int64_t half = 0; half < 2; half++) {
        idm_ivec seen[IDM_STRIP_VECTORS] = {{0}};
        for (int64_t s = half * 32; s < idm_min(samples, half * 32 + 32);
             s++, row += gradient->stride) {
            const int32_t bit = (int32_t)(1u << s % 32);
            IDM_UNROLL
            for (int v = 0; v < n; v++) {
                const idm_vec values = idm_strip_load(n, v, row, tail);
                __builtin_prefetch(row + ROWS_AHEAD * gradient->stride + (int64_t)v * IDM_LANES, 0,
                                   2);
                sum[v] += values;
                seen[v] |= (values != idm_vec_zero()) & bit;
            }
        }
        memcpy(halves[half], seen, sizeof seen);
    }
    const int64_t at = block * job->padded_outputs + col;
    idm_strip_store(n, job->block_biases + at, sum, IDM_STRIP);
    for (int64_t v = 0; v < n; v++)
        for (int lane = 0; lane < IDM_LANES; lane++)
            job->masks[at + v * IDM_LANES + lane] =
                (uint64_t)(uint32_t)halves[1][v][lane] << 32 | (uint32_t)halves[0][v][lane];
}

/* One pass over a block of the output gradient: its share of the bias gradient, and its zeros. */
static void survey_block(void *context, int64_t block, int worker) {
    (void)worker;
    const gradient_job *job = context;
    const int64_t outputs = job->args->output_gradient.cols;
    for (int64_t col = 0; col < outputs; col += IDM_STRIP)
        IDM_WITH_CONSTANT(idm_strip_vectors(outputs - col), survey_strip, job, block, col);
    int64_t count = 0;
    for (int64_t o = 0; o < outputs; o++)
        count += __builtin_popcountll(job->masks[block * job->padded_outputs + o]);
    job->nonzeros[block] = count;
}

void IDM_ISA(idm_finish_tree)(const float *rows, int64_t stride, int64_t count, int64_t cols,
                              float *out) {
    for (int64_t col = 0; col < cols; col += IDM_LANES) {
        idm_vec sum = idm_vec_load(rows + col);
        idm_strip_tree tree;
        tree.parked = 0;
        for (int64_t i = 0; i < count && count > 1; i++) {
            sum = idm_vec_load(rows + i * stride + col);
            idm_strip_tree_add(1, &tree, &sum, idm_level_in_sequence(i, count));
        }
        idm_vec_store_first(out + col, idm_vec_end_sum(sum), cols - col);
    }
}

static patch patch_at(const gradient_job *job, int64_t index) {
    const idm_matrix *out = &job->args->weight_gradient;
    patch p = {.row = index % job->row_patches * job->patch_rows,
               .first_panel = index / job->row_patches * job->panels_per_patch};
    p.rows = idm_min(out->rows - p.row, job->patch_rows);
    p.end_panel = idm_min(p.first_panel + job->panels_per_patch, job->panels.count);
    p.col = idm_panel_col(&job->panels, p.first_panel);
    p.width = idm_panel_col(&job->panels, p.end_panel) - p.col;
    return p;
}

static void write_patch(const gradient_job *job, const patch *p, const float *sums) {
    const idm_matrix *out = &job->args->weight_gradient;
    for (int64_t panel = p->first_panel; panel < p->end_panel; panel++) {
        const int64_t col = idm_panel_col(&job->panels, panel);
        const int64_t width = idm_panel_col(&job->panels, panel + 1) - col;
        const int64_t cols = idm_min(width, out->cols - col);
        float *to = out->data + p->row * out->stride + col;
        for (int64_t row = 0; row < p->rows; row++, to += out->stride, sums += width) {
            idm_prefetch_floats(to + ROWS_AHEAD * out->stride, cols);
            IDM_ISA(idm_finish_tree)(sums, PATCH_FLOATS, job->subtrees, cols, to);
        }
    }
}

/* A block's chains in pieces of the sparse kernel's depth. Between pieces they wait in `out`. */
static void add_sparsely(const gradient_job *job, idm_block_tile tile, const float *inputs,
                         int64_t cols, const uint64_t *masks, float *packed) {
    const int64_t stride = job->args->input.stride, samples = tile.depth;
    const uint64_t absorb = tile.absorb;
    tile.ahead_step = stride;
    for (int64_t s = 0; s < samples; s += tile.depth, inputs = tile.ahead) {
        tile.depth = idm_min(samples - s, IDM_SPARSE_DEPTH);
        tile.absorb = s + tile.depth == samples ? absorb : 0;
        tile.ahead = inputs + tile.depth * stride;
        const bool finite = IDM_ISA(idm_pack_rows)(inputs, stride, tile.depth, cols, packed);
        IDM_ISA(idm_sparse_block)(&tile, (idm_visits){masks, s, finite ? 0 : UINT64_MAX});
        tile.a += tile.depth * tile.a_step;
    }
}

/* One block's chains for the patch. They absorb the parked sums in `absorb`, and go to `out`, which
 * is none of those. */
static void add_block(const gradient_job *job, const patch *p, int64_t block, uint64_t absorb,
                      const float *parked, float *packed, float *out) {
    const idm_matrix *gradient = &job->args->output_gradient, *input = &job->args->input;
    const int64_t first = block * IDM_BLOCK, samples = idm_min(input->rows - first, IDM_BLOCK);
    for (int64_t panel = p->first_panel; panel < p->end_panel; panel++) {
        const int64_t col = idm_panel_col(&job->panels, panel);
        const int64_t width = idm_panel_col(&job->panels, panel + 1) - col;
        const int64_t cols = idm_min(width, input->cols - col);
        const float *inputs = input->data + first * input->stride + col;
        idm_block_tile tile = {.a = gradient->data + first * gradient->stride + p->row,
                               .a_step = gradient->stride,
                               .b = packed,
                               .rows = p->rows,
                               .depth = samples,
                               .vectors = width / IDM_LANES,
                               .out = out + (col - p->col) * p->rows,
                               .absorb = absorb,
                               .parked = parked + (col - p->col) * p->rows,
                               .level_floats = PATCH_FLOATS};
        if (job->panels.sparse) {
            add_sparsely(job, tile, inputs, cols, job->masks + block * job->padded_outputs + p->row,
                         packed);
            continue;
        }
        /* The first panel fetches the next block's gradients, and the others its inputs. */
        const bool leads = panel == p->first_panel;
        const idm_matrix *next = leads ? gradient : input;
        tile.ahead = next->data + (first + samples) * next->stride + (leads ? p->row : p->col);
        tile.ahead_row = leads ? 1 : idm_ceil_div(p->width, p->rows);
        tile.ahead_step = next->stride;
        IDM_ISA(idm_pack_rows)(inputs, input->stride, samples, cols, packed);
        IDM_ISA(idm_dense_block)(&tile);
    }
}

static void sum_subtree(void *context, int64_t task, int worker) {
    const gradient_job *job = context;
    const patch p = patch_at(job, task / job->subtrees);
    const int64_t first = task % job->subtrees * job->subtree_blocks;
    const int64_t count = idm_min(job->blocks - first, job->subtree_blocks);
    float *packed = job->packed + (int64_t)worker * IDM_BLOCK * IDM_SPARSE_COLS;
    float *parked = job->parked + worker * job->levels * PATCH_FLOATS;
    float *root = job->subtrees > 1 ? job->subtree_sums + task * PATCH_FLOATS
                                    : parked + (job->levels - 1) * PATCH_FLOATS;
    uint64_t in_use = 0;
    for (int64_t i = 0; i < count; i++) {
        const int level = idm_level_in_sequence(i, count);
        add_block(job, &p, first + i, idm_levels_to_absorb(&in_use, level), parked, packed,
                  level == IDM_ROOT_LEVEL ? root : parked + (int64_t)level * PATCH_FLOATS);
    }
    if (job->subtrees == 1) write_patch(job, &p, root);
}

static void join_subtrees(void *context, int64_t index, int worker) {
    (void)worker;
    const gradient_job *job = context;
    const patch p = patch_at(job, index);
    write_patch(job, &p, job->subtree_sums + index * job->subtrees * PATCH_FLOATS);
}

static void plan_tasks(gradient_job *job, const idm_cpu *cpu) {
    const idm_matrix *gradient = &job->args->output_gradient;
    int64_t nonzeros = 0;
    for (int64_t block = 0; block < job->blocks; block++) nonzeros += job->nonzeros[block];
    job->panels =
        IDM_ISA(idm_plan_panels)(cpu, gradient->rows, job->args->input.cols,
                                 (double)nonzeros / (double)(gradient->rows * gradient->cols));
    job->panels_per_patch = job->panels.sparse ? 1 : IDM_SPARSE_VECTORS / IDM_TILE_VECTORS;
    job->patch_rows =
        idm_round_up(idm_ceil_div(gradient->cols, idm_ceil_div(gradient->cols, PATCH_ROWS)),
                     job->panels.sparse ? IDM_LINE_FLOATS : IDM_TILE_ROWS);
    job->row_patches = idm_ceil_div(gradient->cols, job->patch_rows);
    job->patches = job->row_patches * idm_ceil_div(job->panels.count, job->panels_per_patch);

    const int64_t wanted = cpu->workers > 1 ? cpu->workers * TASKS_PER_WORKER : 1;
    job->subtree_blocks = (int64_t)1 << idm_bits_for(job->blocks);
    job->subtrees = 1;
    while (job->patches * job->subtrees < wanted && job->subtree_blocks > 1) {
        job->subtree_blocks /= 2;
        job->subtrees = idm_ceil_div(job->blocks, job->subtree_blocks);
    }
}

void IDM_ISA(idm_weight_gradient)(idm_backend *backend, const idm_weight_gradient_args *args,
                                  void *scratch) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    const int64_t outputs = args->output_gradient.cols;
    gradient_job job = {.args = args};
    lay_out_scratch(&job, cpu, args->input.rows, outputs, scratch);
    idm_threads_run(cpu->threads, job.blocks, survey_block, &job);
    IDM_ISA(idm_finish_tree)
    (job.block_biases, job.padded_outputs, job.blocks, outputs, args->bias_gradient);
    plan_tasks(&job, cpu);
    idm_threads_run(cpu->threads, job.patches * job.subtrees, sum_subtree, &job);
    if (job.subtrees > 1) idm_threads_run(cpu->threads, job.patches, join_subtrees, &job);
}
