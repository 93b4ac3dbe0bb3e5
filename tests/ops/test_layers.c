/* The ops of kernels/layer_ops.h give the reference's bytes on every backend, and write nothing
 * else. All operands of a case lie in one array of random values, which is compared whole. */
#include "kernels/common/layers.h"
#include "tests/ops/rig.h"
#include "tests/reference/layers.h"

typedef struct shape {
    int64_t rows, dim, places, units;
} shape;

/* Even seeds have aligned rows, and so take the GPU's paths that move four values at a time. */
static const shape shapes[] = {{70, 16, 13, 32}, {1, 1, 1, 1},    {9, 68, 9, 12}, {200, 3, 4, 2},
                               {33, 8, 20, 36},  {17, 37, 7, 19}, {600, 4, 2, 4}, {5, 5, 70, 3},
                               {3, 132, 5, 8},   {66, 7, 3, 5}};

typedef struct layout {
    shape s;
    uint64_t seed;
    float *base;            /* NULL while the floats are only counted */
    int64_t used, compared; /* `compared` is 0 for all */
    const int32_t *lengths;
    const int64_t *steps; /* 0 and 7 */
    idm_backend *backend; /* NULL for the reference */
} layout;

static idm_matrix take_rows(layout *l, int64_t rows, int64_t cols) {
    const int64_t stride = l->seed % 2 ? cols + 1 : idm_round_up(cols + 1, 4);
    const idm_matrix m = {l->base ? l->base + l->used : NULL, rows, cols, stride};
    l->used += rows * stride;
    return m;
}

static idm_matrix take(layout *l, int64_t cols) { return take_rows(l, l->s.rows, cols); }

static const idm_layer_ops *ops(const layout *l) { return l->backend->ops->dense.layers; }

static void *scratch(const layout *l, int64_t bytes) { return rig_garbage(l->backend, bytes, 1); }

static void run_norm(layout *l) {
    const int64_t cols = l->s.dim * l->s.places;
    idm_norm_args forward = {.input = take(l, cols)};
    forward.normalized = take(l, cols);
    forward.scales = take(l, 1);
    forward.output = take(l, cols);
    forward.gain = take_rows(l, 1, cols).data;
    forward.bias = take_rows(l, 1, cols).data;
    idm_norm_args backward = forward;
    backward.input = take(l, cols);
    backward.output = take(l, cols);
    backward.gain_gradient = take_rows(l, 1, cols).data;
    backward.bias_gradient = take_rows(l, 1, cols).data;
    if (l->backend) {
        ops(l)->norm(l->backend, &forward);
        ops(l)->norm_backward(l->backend, &backward,
                              scratch(l, ops(l)->norm_scratch(l->backend, l->s.rows, cols)));
    } else if (l->base) {
        ref_norm(&forward);
        ref_norm_backward(&backward);
    }
}

/* Inference, training, and training in place. */
static void run_dropout(layout *l) {
    for (int i = 0; i < 3; i++) {
        idm_dropout_args args = {take(l, l->s.dim * l->s.places), .key = 99 + l->seed,
                                 .first_sample = 192, .threshold = 6000 * (int32_t)(l->seed + 1)};
        args.output = i == 2 ? args.input : take(l, args.input.cols);
        if (!l->base) continue;
        args.step = l->steps + (i > 0);
        if (l->backend)
            ops(l)->dropout(l->backend, &args);
        else
            ref_dropout(&args);
    }
}

static void run_pair_sum(layout *l) {
    idm_pair_sum_args forward = {take(l, l->s.dim * l->s.places), .dim = l->s.dim};
    forward.output = take(l, 1 + (int64_t)l->seed % 3);
    idm_pair_sum_args backward = forward;
    backward.output = take(l, forward.output.cols);
    backward.gradient = take(l, forward.vectors.cols);
    if (l->backend) {
        ops(l)->pair_sum(l->backend, &forward);
        ops(l)->pair_sum_backward(l->backend, &backward);
    } else if (l->base) {
        ref_pair_sum(&forward);
        ref_pair_sum_backward(&backward);
    }
}

static void run_mix(layout *l) {
    const int64_t heads = l->seed % 3 ? 1 + (int64_t)l->seed % 7 : 1;
    idm_mix_args forward = {take(l, heads * l->s.places), .dim = l->s.dim,
                            .lengths = l->seed % 3 ? NULL : l->lengths, .gates = l->seed % 4 < 2};
    forward.vectors = take(l, l->s.dim * l->s.places);
    forward.shares = take(l, forward.scores.cols);
    forward.output = take(l, heads * l->s.dim);
    idm_mix_args backward = forward;
    backward.scores = take(l, forward.scores.cols);
    backward.output = take(l, forward.output.cols);
    backward.gradient = take(l, forward.vectors.cols);
    if (l->backend) {
        ops(l)->mix(l->backend, &forward);
        ops(l)->mix_backward(l->backend, &backward);
    } else if (l->base) {
        ref_mix(&forward);
        ref_mix_backward(&backward);
    }
}

static void run_attention(layout *l) {
    const shape s = l->s;
    idm_attention_args forward = {take(l, s.dim), .lengths = l->lengths};
    forward.keys = take(l, s.places * s.dim);
    forward.starts = take(l, s.units);
    forward.scores = take(l, s.places);
    forward.weight = take_rows(l, s.units, 2 * s.dim);
    forward.score_weight = take_rows(l, 1, s.units).data;
    idm_attention_args backward = forward;
    backward.starts = take(l, s.units);
    backward.scores = take(l, s.places);
    backward.query_gradient = take(l, s.dim);
    backward.key_gradient = take(l, forward.keys.cols);
    backward.weight_gradient = take_rows(l, s.units, 2 * s.dim);
    backward.score_weight_gradient = take_rows(l, 1, s.units).data;
    l->compared = l->used; /* the backward op may overwrite the rest */
    forward.hidden = backward.hidden = take(l, s.places * s.units);
    if (l->backend) {
        const int64_t bytes =
            ops(l)->attention_scratch(l->backend, idm_attention_shape_of(&forward));
        ops(l)->attention(l->backend, &forward, scratch(l, bytes));
        ops(l)->attention_backward(l->backend, &backward, scratch(l, bytes));
    } else if (l->base) {
        ref_attention(&forward);
        ref_attention_backward(&backward);
    }
}

static void check(void (*run)(layout *), const char *what) {
    static const flavour flavours[] = {ORDINARY,       ORDINARY,      TINY_TOO,   ORDINARY,
                                       MOSTLY_ZERO,    ORDINARY,      FEW_VALUES, ORDINARY,
                                       NON_FINITE_TOO, NON_FINITE_TOO};
    static const int64_t steps[] = {0, 7};
    for (uint64_t seed = 0; seed < IDM_COUNT_OF(shapes); seed++) {
        rng r = {seed, 0};
        layout counted = {shapes[seed], .seed = seed};
        run(&counted);
        const int64_t floats = counted.used, rows = counted.s.rows;
        const float *before = rig_floats(&r, floats, flavours[seed]);
        int32_t *lengths = rig_host(rows, sizeof *lengths);
        for (int64_t i = 0; i < rows; i++)
            lengths[i] = (int32_t)(i ? random_in(&r, 0, counted.s.places) : counted.s.places);
        layout want = {counted.s, seed, rig_host(floats, sizeof(float)), .lengths = lengths,
                       .steps = steps};
        memcpy(want.base, before, floats * sizeof(float));
        run(&want);
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            int64_t *set = rig_garbage(b, 2, sizeof *set);
            for (int k = 0; k < 2; k++) b->ops->dense.layers->set_step(b, set + k, steps[k]);
            layout got = {counted.s,
                          seed,
                          rig_upload(b, before, floats, sizeof(float)),
                          .lengths = rig_upload(b, lengths, rows, sizeof *lengths),
                          .steps = set,
                          .backend = b};
            run(&got);
            rig_expect(b, &r, what, got.base, want.base, want.compared ? want.compared : floats,
                       sizeof(float));
            rig_release(b);
        }
        rig_end_case();
    }
}

static void layer_norm_takes_trees_over_columns_and_samples(void **state) {
    (void)state;
    check(run_norm, "layer norm");
}

static void dropout_depends_on_the_step_and_the_samples_place(void **state) {
    (void)state;
    check(run_dropout, "dropout");
}

static void the_sum_of_pairs_goes_down_the_vectors_in_order(void **state) {
    (void)state;
    check(run_pair_sum, "pair sum");
}

static void a_mixture_leaves_what_is_past_a_length_alone(void **state) {
    (void)state;
    check(run_mix, "mixture");
}

static void so_does_attention(void **state) {
    (void)state;
    check(run_attention, "attention");
}

static void the_exp_of_a_softmax_is_within_two_units_of_the_last_place(void **state) {
    (void)state;
    for (int i = 0; i <= 400000; i++) {
        const float x = (float)i * -1e-4f, got = idm_softmax_exp(x);
        assert_int_equal(idm_float_bits(got), idm_float_bits(ref_softmax_exp(x)));
        assert_true(fabs(got / exp((double)x) - 1.0) < 0x1p-23);
    }
    assert_int_equal(idm_float_bits(idm_softmax_exp(-40.001f)), 0);
    assert_int_equal(idm_float_bits(idm_softmax_exp(-INFINITY)), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layer_norm_takes_trees_over_columns_and_samples),
        cmocka_unit_test(dropout_depends_on_the_step_and_the_samples_place),
        cmocka_unit_test(the_sum_of_pairs_goes_down_the_vectors_in_order),
        cmocka_unit_test(a_mixture_leaves_what_is_past_a_length_alone),
        cmocka_unit_test(so_does_attention),
        cmocka_unit_test(the_exp_of_a_softmax_is_within_two_units_of_the_last_place)};
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
