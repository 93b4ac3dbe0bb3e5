/* Each tile of the CUDA matrix products, each way of splitting a weight gradient or a digest, and
 * ops that are replayed as a graph. */
#include "tests/cuda/trial.h"
#include "tests/support/testing.h"

typedef struct shape {
    int64_t rows, inputs, outputs;
    bool aligned;
} shape;

/* With a gap after each row but the last, which ends with its allocation. */
static idm_matrix make_matrix(trial *t, int64_t rows, int64_t cols, bool aligned) {
    const int64_t stride = idm_round_up(cols, 4) + (aligned ? 4 : 1), skip = aligned ? 0 : 1;
    float *data = trial_floats(t, skip + (rows - 1) * stride + cols, false);
    return (idm_matrix){data + skip, rows, cols, stride};
}

static void run_layer(trial *t, const void *spec) {
    const shape *s = spec;
    const idm_backend_ops *ops = t->backend->ops;
    void *scratch =
        trial_scratch(t, ops->dense.linear_scratch(t->backend, s->rows, s->inputs, s->outputs));
    const idm_matrix input = make_matrix(t, s->rows, s->inputs, s->aligned);
    const idm_matrix weight = make_matrix(t, s->outputs, s->inputs, s->aligned);
    const idm_matrix output = make_matrix(t, s->rows, s->outputs, s->aligned);
    const idm_matrix input_gradient = make_matrix(t, s->rows, s->inputs, s->aligned);
    const idm_matrix weight_gradient = make_matrix(t, s->outputs, s->inputs, s->aligned);
    const float *bias = make_matrix(t, 1, s->outputs, s->aligned).data;
    float *bias_gradient = make_matrix(t, 1, s->outputs, s->aligned).data;

    ops->dense.linear(t->backend, &(idm_linear_args){input, weight, output, bias, s->aligned},
                      scratch);
    const idm_matrix gate = s->aligned ? input : (idm_matrix){0};
    ops->dense.input_gradient(
        t->backend, &(idm_input_gradient_args){output, weight, gate, input_gradient}, scratch);
    ops->dense.weight_gradient(
        t->backend, &(idm_weight_gradient_args){output, input, weight_gradient, bias_gradient},
        scratch);
}

static void check_layers(const shape *shapes, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        shape s = shapes[i];
        expect_same_as_cpu(run_layer, &s);
        s.aligned = true;
        expect_same_as_cpu(run_layer, &s);
    }
}

#define SHAPE(m, k, n)                                                                             \
    { .rows = (m), .inputs = (k), .outputs = (n) }

static void every_tile_matches_at_ragged_edges(void **state) {
    (void)state;
    const shape shapes[] = {SHAPE(1, 1, 1),    SHAPE(33, 8, 9),     SHAPE(70, 9, 8),
                            SHAPE(64, 32, 32), SHAPE(65, 33, 63),   SHAPE(131, 67, 130),
                            SHAPE(40, 257, 1), SHAPE(128, 128, 128)};
    check_layers(shapes, IDM_COUNT_OF(shapes));
}

#ifndef IDM_STANDIN /* which, as a small GPU, takes these tiles for the shapes above */
static void the_largest_tiles_match_on_a_full_size_gpu(void **state) {
    (void)state;
    const shape shapes[] = {SHAPE(8501, 3, 129), SHAPE(8501, 129, 3),  SHAPE(3201, 3, 65),
                            SHAPE(3201, 65, 3),  SHAPE(1601, 65, 129), SHAPE(1601, 65, 33),
                            SHAPE(3201, 65, 33)};
    check_layers(shapes, IDM_COUNT_OF(shapes));
}
#endif

static void weight_gradients_match_for_every_length_of_split(void **state) {
    (void)state;
    const shape shapes[] = {SHAPE(64, 5, 3),    SHAPE(129, 5, 3),   SHAPE(577, 5, 3),
                            SHAPE(4096, 9, 33), SHAPE(4097, 9, 33), SHAPE(8300, 2, 2)};
    check_layers(shapes, IDM_COUNT_OF(shapes));
}

typedef struct interaction {
    int64_t samples, vectors, dim;
    bool keeps_first, aligned;
} interaction;

static void run_interaction(trial *t, const void *spec) {
    const interaction *s = spec;
    const idm_backend_ops *ops = t->backend->ops;
    const int64_t outputs = s->vectors * (s->vectors - 1) / 2 + (s->keeps_first ? s->dim : 0);
    void *scratch =
        trial_scratch(t, ops->dense.interaction_scratch(t->backend, s->vectors, s->dim));
    idm_interaction_args args = {.dim = s->dim, .keeps_first = s->keeps_first};
    args.relu_cols = s->aligned ? s->dim * s->keeps_first : s->vectors * s->dim - 1;
    args.vectors = make_matrix(t, s->samples, s->vectors * s->dim, s->aligned);
    args.output = make_matrix(t, s->samples, outputs, s->aligned);
    ops->dense.interact(t->backend, &args, scratch);
    args.output = make_matrix(t, s->samples, outputs, s->aligned);
    args.gradient = make_matrix(t, s->samples, s->vectors * s->dim, s->aligned);
    ops->dense.interact_backward(t->backend, &args, scratch);
}

static void interactions_match_on_every_tile(void **state) {
    (void)state;
    const int64_t vectors[] = {2, 16, 17, 32, 33, 70}, dims[] = {1, 16, 17, 36};
    for (int i = 0; i < IDM_COUNT_OF(vectors); i++)
        for (int j = 0; j < IDM_COUNT_OF(dims); j++)
            for (int form = 0; form < 4; form++)
                expect_same_as_cpu(run_interaction,
                                   &(interaction){2, vectors[i], dims[j], form & 1, form & 2});
}

static void interactions_match_when_many_or_wide(void **state) {
    (void)state;
    expect_same_as_cpu(run_interaction, &(interaction){150, 27, 16, true, true});
    expect_same_as_cpu(run_interaction, &(interaction){1, 600, 2, true, true});
    expect_same_as_cpu(run_interaction, &(interaction){2, 3, IDM_MAX_DIM, true, true});
}

typedef struct pieces {
    int64_t count, most_rows, cols;
    int64_t unit; /* divides every stride and every start */
} pieces;

/* Overlapping parts of one array. The first is the largest, and ends with the allocation. */
static void run_digest(trial *t, const void *spec) {
    enum { DIGESTS = 3 };
    const pieces *p = spec;
    const int64_t stride = p->cols + p->unit;
    float *data = trial_floats(t, p->most_rows * stride - p->unit, false);
    idm_digest_piece *items = test_calloc((size_t)p->count, sizeof *items);
    idm_digest_args args = {.piece_count = p->count, .digests = trial_digests(t, DIGESTS)};
    for (int64_t i = 0; i < p->count; i++) {
        const int64_t rows = i ? 1 + trial_below(t, idm_min(p->most_rows, 5)) : p->most_rows;
        const int64_t skip = i ? trial_below(t, p->cols / p->unit) * p->unit : 0;
        items[i] = (idm_digest_piece){.matrix = {data + skip, rows, p->cols - skip, stride},
                                      .first_row = i << 30,
                                      .first_column = skip,
                                      .key = (uint64_t)i,
                                      .digest = trial_below(t, DIGESTS),
                                      .start = args.values};
        args.values += rows * (p->cols - skip);
    }
    idm_digest_piece *copy = trial_scratch(t, p->count * IDM_SIZE_OF(*items));
    t->backend->ops->upload(t->backend, copy, items, p->count * IDM_SIZE_OF(*items));
    args.pieces = copy;
    t->backend->ops->digest(t->backend, &args);
    assert_int_equal(t->backend->ops->synchronize(t->backend, NULL), IDM_OK);
    test_free(items);
}

static void digests_match_wherever_warps_cut_the_pieces(void **state) {
    (void)state;
    /* Rows below, at and above the 32 or 128 values that a warp loads at once. */
    const int64_t cols[] = {1, 3, 4, 31, 32, 33, 36, 124, 128, 132, 513, 2052};
    for (int i = 0; i < IDM_COUNT_OF(cols); i++)
        for (int64_t count = 1; count <= 40; count += 39)
            expect_same_as_cpu(
                run_digest, &(pieces){count, 20000 / cols[i], cols[i], cols[i] % 4 == 0 ? 4 : 1});
    expect_same_as_cpu(run_digest, &(pieces){1000, 3, 12, 1});
}

/* Two layers on two streams, where each run starts from the last one's result. */
typedef struct cycle {
    idm_backend *streams[IDM_SIDE_STREAM_COUNT];
    idm_linear_args layers[IDM_SIDE_STREAM_COUNT];
    void *scratch;
    bool waits; /* which no capture allows */
    int calls;
} cycle;

static void queue_cycle(void *context) {
    cycle *c = context;
    idm_backend *first = c->streams[IDM_LAYER_STREAM], *second = c->streams[IDM_WEIGHT_STREAM];
    c->calls++;
    first->ops->dense.linear(first, &c->layers[0], c->scratch);
    if (c->waits) (void)first->ops->synchronize(first, NULL);
    second->ops->stream_wait(second, first);
    second->ops->dense.linear(second, &c->layers[1], c->scratch);
}

static void run_cycle(trial *t, const void *spec) {
    enum { RUNS = 5, ROWS = 40, COLS = 9 };
    idm_backend *backend = t->backend;
    const idm_backend_ops *ops = backend->ops;
    const idm_matrix ends[] = {make_matrix(t, ROWS, COLS, true), make_matrix(t, ROWS, COLS, true)};
    cycle c = {.scratch = trial_scratch(t, ops->dense.linear_scratch(backend, ROWS, COLS, COLS)),
               .waits = *(const bool *)spec};
    for (int i = 0; i <= IDM_WEIGHT_STREAM; i++) {
        const idm_matrix weight = make_matrix(t, COLS, COLS, true);
        c.streams[i] = ops->side_stream(backend, (idm_side_stream)i);
        c.layers[i] = (idm_linear_args){ends[i], weight, ends[1 - i], weight.data, false};
    }
    idm_captured_graph captured = {0};
    ops->stream_wait(c.streams[IDM_LAYER_STREAM], backend);
    for (int run = 0; run < RUNS; run++) ops->run_captured(backend, &captured, queue_cycle, &c);
    ops->release_captured(backend, &captured);
    ops->stream_wait(backend, c.streams[IDM_LAYER_STREAM]);
    const int on_a_gpu = c.waits ? RUNS + 1 : 2;
    assert_int_equal(c.calls, backend->is_host ? RUNS : on_a_gpu);
}

static void repeated_ops_are_recorded_once_and_replayed(void **state) {
    (void)state;
    expect_same_as_cpu(run_cycle, &(bool){false});
}

static void ops_that_cannot_be_recorded_are_queued_each_time(void **state) {
    (void)state;
    expect_same_as_cpu(run_cycle, &(bool){true});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tile_matches_at_ragged_edges),
#ifndef IDM_STANDIN
        cmocka_unit_test(the_largest_tiles_match_on_a_full_size_gpu),
#endif
        cmocka_unit_test(weight_gradients_match_for_every_length_of_split),
        cmocka_unit_test(interactions_match_on_every_tile),
        cmocka_unit_test(interactions_match_when_many_or_wide),
        cmocka_unit_test(repeated_ops_are_recorded_once_and_replayed),
        cmocka_unit_test(ops_that_cannot_be_recorded_are_queued_each_time),
        cmocka_unit_test(digests_match_wherever_warps_cut_the_pieces)};
    return has_cuda_device() ? cmocka_run_group_tests(tests, NULL, NULL) : EXIT_SKIPPED;
}
