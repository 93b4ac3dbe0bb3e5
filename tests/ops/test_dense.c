/* The dense ops give the reference's bytes on every backend, and write nothing else. */
#include "kernels/clip_ops.h"
#include "tests/ops/rig.h"
#include "tests/reference/clip.h"

typedef struct layer_case {
    int64_t rows, inputs, outputs;
    flavour left, right; /* of the operand that may be skipped, and of the other */
} layer_case;

static const layer_case layer_cases[] = {
    {1, 1, 1, ORDINARY, ORDINARY},          {7, 13, 70, ORDINARY, ORDINARY},
    {64, 16, 16, TINY_TOO, TINY_TOO},       {65, 3, 1, ORDINARY, ORDINARY},
    {333, 40, 1, MOSTLY_ZERO, ORDINARY},    {700, 9, 17, ORDINARY, NON_FINITE_TOO},
    {70, 401, 35, ORDINARY, ORDINARY},      {40, 35, 401, NON_FINITE_TOO, ORDINARY},
    {140, 130, 150, MOSTLY_ZERO, ORDINARY}, {130, 64, 64, MOSTLY_ZERO, NON_FINITE_TOO},
    {66, 96, 88, MOSTLY_ZERO, TINY_TOO},    {67, 200, 131, MOSTLY_ZERO, NON_FINITE_TOO},
    {128, 128, 128, ORDINARY, ORDINARY},    {450, 77, 20, MOSTLY_ZERO, ORDINARY},
    {13, 531, 19, ORDINARY, ORDINARY},      {9, 18, 523, ORDINARY, ORDINARY}};

enum { RANDOM_LAYERS = 14 };

static layer_case layer_for(rng *r) {
    if ((int64_t)r->seed < IDM_COUNT_OF(layer_cases)) return layer_cases[r->seed];
    return (layer_case){random_in(r, 1, 150), random_in(r, 1, 100), random_in(r, 1, 100),
                        (flavour)random_in(r, 0, 1), ORDINARY};
}

static int64_t floats_in(const idm_matrix *m) { return m->rows * m->stride; }

/* Rows are aligned and not, in turn; the padding holds values that must neither count
 * nor change. */
static idm_matrix random_matrix(rng *r, int64_t rows, int64_t cols, flavour kind) {
    const int64_t stride = r->seed % 2 ? cols + random_in(r, 0, 3) : idm_round_up(cols, 4);
    idm_matrix m = {rig_floats(r, rows * stride, kind), rows, cols, stride};
    for (int64_t row = 0; row < rows; row++)
        for (int64_t col = cols; col < stride; col++) m.data[row * stride + col] = NAN;
    return m;
}

static idm_matrix uploaded(idm_backend *backend, idm_matrix m) {
    m.data = rig_upload(backend, m.data, floats_in(&m), sizeof(float));
    return m;
}

static idm_matrix copied(idm_matrix m) {
    m.data = memcpy(rig_host(floats_in(&m), sizeof(float)), m.data, floats_in(&m) * sizeof(float));
    return m;
}

static void expect_matrix(idm_backend *backend, const rng *r, const char *what, idm_matrix got,
                          idm_matrix want) {
    rig_expect(backend, r, what, got.data, want.data, floats_in(&want), sizeof(float));
}

static void *layer_scratch(idm_backend *backend, layer_case c) {
    return rig_garbage(backend,
                       backend->ops->dense.linear_scratch(backend, c.rows, c.inputs, c.outputs), 1);
}

static void cross_layers_and_sums_go_value_by_value(void **state) {
    (void)state;
    enum { BASE, PRODUCT, ADDEND, GRADIENT, OF_PRODUCT, OF_BASE, OUTPUT, SUM, COUNT };
    for (int64_t seed = 0; seed < 24; seed++) {
        rng r = {seed, 0};
        const int64_t rows = random_in(&r, 1, 300),
                      cols = random_in(&r, 1, 40) * (seed % 4 ? 1 : 4);
        const int64_t gated = random_in(&r, 0, cols);
        idm_matrix before[COUNT], want[COUNT], got[COUNT];
        for (int m = 0; m < COUNT; m++) {
            before[m] = random_matrix(&r, rows, cols, (flavour)random_in(&r, 0, NON_FINITE_TOO));
            want[m] = copied(before[m]);
        }
        idm_backend *b = NULL;
        /* First the reference. */
        for (int i = -1; i < 0 || (b = rig_backend(i)); i++) {
            for (int m = 0; m < COUNT; m++) got[m] = b ? uploaded(b, before[m]) : want[m];
            const idm_cross_args forward = {got[BASE], got[PRODUCT], got[ADDEND], got[OUTPUT]};
            const idm_matrix none = {0};
            const idm_cross_backward_args backward = {
                got[BASE],     got[PRODUCT],    seed % 3 == 0 ? none : got[ADDEND],
                got[GRADIENT], got[OF_PRODUCT], got[OF_BASE],
                seed % 5 < 3};
            const idm_add_args add = {{got[SUM], got[ADDEND], got[PRODUCT]},
                                      (int)(1 + seed % 3),
                                      got[SUM],
                                      got[BASE],
                                      gated};
            if (!b) {
                ref_cross(&forward);
                ref_cross_backward(&backward);
                ref_add(&add);
                continue;
            }
            b->ops->dense.cross(b, &forward);
            b->ops->dense.cross_backward(b, &backward);
            b->ops->dense.add(b, &add);
            for (int m = 0; m < COUNT; m++) expect_matrix(b, &r, "a cross layer", got[m], want[m]);
            rig_release(b);
        }
        rig_end_case();
    }
}

static void linear_is_one_chain_from_the_bias(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < IDM_COUNT_OF(layer_cases) + RANDOM_LAYERS; seed++) {
        rng r = {seed, 0};
        const layer_case c = layer_for(&r);
        const idm_matrix before = random_matrix(&r, c.rows, c.outputs, ORDINARY);
        idm_linear_args want = {.output = copied(before), .relu = seed % 3 != 2};
        want.input = random_matrix(&r, c.rows, c.inputs, c.left);
        want.weight = random_matrix(&r, c.outputs, c.inputs, c.right);
        want.bias = rig_floats(&r, c.outputs, c.right);
        ref_linear(&want);
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            const idm_linear_args got = {
                uploaded(b, want.input), uploaded(b, want.weight), uploaded(b, before),
                rig_upload(b, want.bias, c.outputs, sizeof(float)), want.relu};
            b->ops->dense.linear(b, &got, layer_scratch(b, c));
            expect_matrix(b, &r, "output", got.output, want.output);
            rig_release(b);
        }
        rig_end_case();
    }
}

static void input_gradient_is_one_gated_chain(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < IDM_COUNT_OF(layer_cases) + RANDOM_LAYERS; seed++) {
        rng r = {seed, 0};
        const layer_case c = layer_for(&r);
        const idm_matrix before = random_matrix(&r, c.rows, c.inputs, ORDINARY);
        idm_input_gradient_args want = {.input_gradient = copied(before)};
        want.output_gradient = random_matrix(&r, c.rows, c.outputs, c.left);
        want.weight = random_matrix(&r, c.outputs, c.inputs, c.right);
        if (seed % 3 != 2) want.gate = random_matrix(&r, c.rows, c.inputs, NON_FINITE_TOO);
        ref_input_gradient(&want);
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            const idm_input_gradient_args got = {uploaded(b, want.output_gradient),
                                                 uploaded(b, want.weight), uploaded(b, want.gate),
                                                 uploaded(b, before)};
            b->ops->dense.input_gradient(b, &got, layer_scratch(b, c));
            expect_matrix(b, &r, "input gradient", got.input_gradient, want.input_gradient);
            rig_release(b);
        }
        rig_end_case();
    }
}

static void weight_gradient_is_a_tree_over_blocks(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < IDM_COUNT_OF(layer_cases) + RANDOM_LAYERS; seed++) {
        rng r = {seed, 0};
        const layer_case c = layer_for(&r);
        const idm_matrix before = random_matrix(&r, c.outputs, c.inputs, ORDINARY);
        idm_weight_gradient_args want = {.weight_gradient = copied(before)};
        want.output_gradient = random_matrix(&r, c.rows, c.outputs, c.left);
        want.input = random_matrix(&r, c.rows, c.inputs, c.right);
        want.bias_gradient = rig_host(c.outputs, sizeof(float));
        ref_weight_gradient(&want);
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            const idm_weight_gradient_args got = {uploaded(b, want.output_gradient),
                                                  uploaded(b, want.input), uploaded(b, before),
                                                  rig_garbage(b, c.outputs, sizeof(float))};
            b->ops->dense.weight_gradient(b, &got, layer_scratch(b, c));
            expect_matrix(b, &r, "weight gradient", got.weight_gradient, want.weight_gradient);
            rig_expect(b, &r, "bias gradient", got.bias_gradient, want.bias_gradient, c.outputs,
                       sizeof(float));
            rig_release(b);
        }
        rig_end_case();
    }
}

static void interaction_is_one_chain_each_way(void **state) {
    (void)state;
    const int64_t shapes[][3] = {{1, 2, 1},   {70, 27, 16}, {33, 9, 64}, {5, 6, 20},  {3, 70, 3},
                                 {2, 300, 5}, {9, 3, 130},  {40, 17, 8}, {4, 18, 33}, {6, 2, 12}};
    for (int64_t seed = 0; seed < 2 * IDM_COUNT_OF(shapes); seed++) {
        rng r = {seed, 0};
        const int64_t rows = shapes[seed / 2][0], count = shapes[seed / 2][1],
                      dim = shapes[seed / 2][2];
        idm_interaction_args forward = {.dim = dim, .keeps_first = seed % 3 != 1};
        const int64_t outputs = (forward.keeps_first ? dim : 0) + count * (count - 1) / 2;
        const flavour kind = (flavour)(seed / 2 % 4);
        forward.relu_cols = seed % 4 < 2 ? dim * (seed % 4) : random_in(&r, 0, count * dim);
        forward.vectors = random_matrix(&r, rows, count * dim, kind);
        const idm_matrix incoming = random_matrix(&r, rows, outputs, kind);
        const idm_matrix before = random_matrix(&r, rows, count * dim, ORDINARY);
        idm_interaction_args backward = forward;
        forward.output = copied(incoming);
        backward.output = incoming;
        backward.gradient = copied(before);
        ref_interact(&forward);
        ref_interact_backward(&backward);
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            const idm_interaction_args got = {uploaded(b, forward.vectors), uploaded(b, incoming),
                                              uploaded(b, before),          dim,
                                              forward.keeps_first,          forward.relu_cols};
            void *scratch = rig_garbage(b, b->ops->dense.interaction_scratch(b, count, dim), 1);
            b->ops->dense.interact_backward(b, &got, scratch);
            expect_matrix(b, &r, "interaction gradient", got.gradient, backward.gradient);
            b->ops->dense.interact(b, &got, scratch);
            expect_matrix(b, &r, "interaction", got.output, forward.output);
            rig_release(b);
        }
        rig_end_case();
    }
}

static void loss_adds_each_block_in_order(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < 8; seed++) {
        rng r = {seed, 0};
        const int64_t samples = seed ? random_in(&r, 2, 700) : 1,
                      blocks = idm_ceil_div(samples, 64);
        const idm_loss_task tasks[] = {{1.0f, false}, {0.3f, true}, {1.7f, false}};
        const float means[] = {0.0f, 23.1f, 0.0f}, deviations[] = {1.0f, 7.3f, 1.0f};
        const int64_t count = 1 + seed % 3, values = samples * count;
        float *labels = rig_host(values, sizeof(float));
        float *weights = seed % 2 ? rig_host(samples, sizeof(float)) : NULL;
        for (int64_t i = 0; i < values; i++)
            labels[i] = one_in(&r, 9) ? NAN : (float)random_in(&r, 0, i % count == 1 ? 52 : 1);
        for (int64_t s = 0; s < samples && weights; s++)
            weights[s] = (float)random_in(&r, 0, 9) / 7;
        const idm_loss_args want = {rig_floats(&r, values, (flavour)(seed % 4)),
                                    labels,
                                    samples,
                                    777.0f,
                                    rig_host(values, sizeof(float)),
                                    rig_host(blocks, sizeof(float)),
                                    tasks,
                                    count,
                                    means,
                                    deviations,
                                    weights};
        ref_loss(&want);
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            const idm_loss_args got = {rig_upload(b, want.logits, values, sizeof(float)),
                                       rig_upload(b, labels, values, sizeof(float)),
                                       samples,
                                       want.batch,
                                       rig_garbage(b, values, sizeof(float)),
                                       rig_garbage(b, blocks, sizeof(float)),
                                       rig_upload(b, tasks, count, sizeof *tasks),
                                       count,
                                       rig_upload(b, means, count, sizeof(float)),
                                       rig_upload(b, deviations, count, sizeof(float)),
                                       rig_upload(b, weights, samples, sizeof(float))};
            b->ops->dense.loss(b, &got);
            rig_expect(b, &r, "logit gradients", got.gradients, want.gradients, values,
                       sizeof(float));
            rig_expect(b, &r, "block losses", got.block_losses, want.block_losses, blocks,
                       sizeof(float));
            rig_release(b);
        }
        rig_end_case();
    }
}

static void dense_update_finishes_the_tree_for_every_optimizer(void **state) {
    (void)state;
    const idm_optimizer optimizers[] = {IDM_SGD, IDM_ADAGRAD, IDM_ADAM};
    const uint32_t blocks[] = {0, 4, 5, 6, 8, 12, 13, 14, 16};
    for (int64_t seed = 0; seed < 24; seed++) {
        rng r = {seed, 0};
        const flavour kind = (flavour)(seed % 4);
        const int64_t size = 4 * random_in(&r, 1, seed == 0 ? 20000 : 300),
                      stride = size + 4 * (seed % 2);
        const int64_t count = random_in(&r, 1, IDM_COUNT_OF(blocks));
        idm_update update = ref_update_at(optimizers[seed % 3], 0.05, 1e-8, seed + 1);
        update.weight_decay = seed < 12 ? 0.0f : 0.3f;
        update.shrink = seed % 7 < 2 ? 0.01f : 0.0f;
        const float divisor = seed % 5 < 2 ? 6.0f : 0.0f, factor = seed % 7 % 2 ? 0.3f : 1.0f;
        const float *partials = rig_floats(&r, count * stride, kind);
        float *before = rig_floats(&r, 3 * size, kind), *after = rig_host(3 * size, sizeof(float));
        for (int64_t i = size; i < 3 * size; i++) before[i] = fabsf(before[i]);
        memcpy(after, before, 3 * size * sizeof(float));
        float *gradients = rig_unwritten(size + 1, sizeof *gradients);
        for (int64_t i = 0; i < size; i++) {
            ref_term terms[IDM_COUNT_OF(blocks)];
            for (int64_t p = 0; p < count; p++)
                terms[p] = (ref_term){blocks[p], 1.0f, partials[p * stride + i]};
            gradients[i] = ref_sum_over_samples(terms, count);
            if (divisor > 0.0f && !isnan(gradients[i])) gradients[i] /= divisor;
            ref_update_row(&update, &(float){gradients[i] * factor}, i, 1, after,
                           (float *[]){after + size, after + 2 * size});
        }
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            float *all = rig_upload(b, before, 3 * size, sizeof(float));
            idm_dense_update_args got = {rig_upload(b, partials, count * stride, sizeof(float)),
                                         rig_upload(b, blocks, count, sizeof *blocks),
                                         count,
                                         stride,
                                         size,
                                         all,
                                         {all + size, all + 2 * size},
                                         update,
                                         seed % 5 == 3 ? NULL
                                                       : rig_garbage(b, size + 1, sizeof(float)),
                                         divisor,
                                         NULL};
            if (factor != 1.0f) got.factor = rig_upload(b, &factor, 1, sizeof factor);
            got.weights = NULL;
            b->ops->dense.update(b, &got);
            if (got.gradient)
                rig_expect(b, &r, "gradients alone", got.gradient, gradients, size + 1,
                           sizeof(float));
            got.weights = all;
            b->ops->dense.update(b, &got);
            if (got.gradient)
                rig_expect(b, &r, "gradients", got.gradient, gradients, size + 1, sizeof(float));
            rig_expect(b, &r, "weights and state", all, after, 3 * size, sizeof(float));
            rig_release(b);
        }
        rig_end_case();
    }
}

/* The values span one band or all of them, and are cut into parts as ranks would cut them. */
static void the_clipping_factor_is_the_same_however_the_gradient_is_cut(void **state) {
    (void)state;
    enum { PARTS = 3 };
    for (int64_t seed = 0; seed < 16; seed++) {
        rng r = {seed, 0};
        const int64_t fours = random_in(&r, 1, seed < 2 ? 30000 : 300);
        float *values = rig_floats(&r, 4 * fours, (flavour)(seed % 4));
        for (int64_t i = 0; i < 4 * fours && seed >= 8; i++)
            values[i] = ldexpf(values[i], (int)random_in(&r, -80, seed < 12 ? -60 : 20));
        const double limit = seed >= 8 ? 1e-9 : 0.5;
        ref_squares squares = {0};
        ref_add_squares(&squares, values, 4 * fours);
        const float want = ref_clip_factor(&squares, limit);
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            const float *theirs = rig_upload(b, values, 4 * fours, sizeof(float));
            idm_squares *parts = rig_garbage(b, PARTS, sizeof *parts);
            float *got = rig_garbage(b, 1, sizeof *got);
            for (int64_t part = 0, first = 0; part < PARTS; part++) {
                const int64_t end = part + 1 < PARTS ? random_in(&r, first, fours) : fours;
                b->ops->dense.clip->sum_squares(b, theirs + 4 * first, 4 * (end - first),
                                                &parts[part]);
                first = end;
            }
            b->ops->dense.clip->factor(b, parts, PARTS, limit, got);
            rig_expect(b, &r, "the factor", got, &want, 1, sizeof want);
            rig_release(b);
        }
        rig_end_case();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(linear_is_one_chain_from_the_bias),
        cmocka_unit_test(cross_layers_and_sums_go_value_by_value),
        cmocka_unit_test(input_gradient_is_one_gated_chain),
        cmocka_unit_test(weight_gradient_is_a_tree_over_blocks),
        cmocka_unit_test(interaction_is_one_chain_each_way),
        cmocka_unit_test(loss_adds_each_block_in_order),
        cmocka_unit_test(the_clipping_factor_is_the_same_however_the_gradient_is_cut),
        cmocka_unit_test(dense_update_finishes_the_tree_for_every_optimizer)};
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
