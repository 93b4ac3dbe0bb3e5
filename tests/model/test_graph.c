/* Graphs that are no model of the product train to the bits of a scalar reference, on one rank and
 * on three, on the CPU and on CUDA. */
#include "kernels/cuda/cuda_backend.h"
#include "tests/model/tape.h"
#include "tests/support/ranks.h"

/* Two of the three ranks have several subtrees, and the short batch leaves one without samples. */
enum {
    NUMERIC = 3,
    DIM = 5,
    WIDTH = 2 * DIM,
    BATCH = 520,
    SHORT_BATCH = 270,
    MOST_FLOATS = 1 << 16
};

static const char config_text[] =
    "data: {format: synthetic, train: 1000, numeric: [x, y, z]}\n"
    "tables: {a: {rows: 5, dim: 5}}\n"
    "features: [{table: a}, {table: a}]\n"
    "model: {bottom: [5], top: [1], init: torch}\n"
    "optimizer: {tables: {type: sgd, lr: 0.1}, dense: {type: adagrad, lr: 0.1}}\n"
    "train: {batch: 520}\n";

static idm_config *config, *fp32_config, *rounded_config;
static tape *t;
static rng shapes;
static int faults;

static int numeric(void) { return tape_add(t, (tape_op){.kind = TAPE_NUMERIC}); }

static int embeddings(void) { return tape_add(t, (tape_op){.kind = TAPE_EMBEDDINGS}); }

static int linear(int x, int64_t cols, bool relu) {
    return tape_add(
        t, (tape_op){TAPE_LINEAR, {x}, .relu = relu, .no_bias = cols % 4 == 3, .cols = cols});
}

static int concat(int a, int b) { return tape_add(t, (tape_op){TAPE_CONCAT, .inputs = {a, b}}); }

static int dot(int x, bool keeps_first) {
    return tape_add(t, (tape_op){TAPE_DOT, {x}, DIM, .keeps_first = keeps_first});
}

static int cross(int base, int product, int x) {
    return tape_add(t, (tape_op){TAPE_CROSS, .inputs = {base, product, x}});
}

static int norm(int x) { return tape_add(t, (tape_op){TAPE_NORM, {x}, .relu = true}); }

static int dropout(int x) { return tape_add(t, (tape_op){TAPE_DROPOUT, .inputs = {x}}); }

/* A full-rank cross layer, an MLP and the dot products side by side, and a wide part. */
static idm_value wide_and_deep(idm_graph *graph, const idm_config *unused) {
    (void)unused;
    t->graph = graph;
    const int raw = numeric(), bottom = linear(raw, DIM, true), x0 = concat(bottom, embeddings());
    const int crossed = cross(x0, linear(x0, DIM + WIDTH, false), x0);
    const int deep = linear(dropout(norm(linear(x0, 19, false))), 8, true), pairs = dot(x0, false);
    const int twice = concat(deep, deep), wide = concat(raw, bottom);
    const int left = concat(twice, crossed), right = concat(pairs, wide);
    return t->ops[linear(concat(left, right), 1, false)].in_graph;
}

static int any_of_width(int64_t cols) {
    for (;;) {
        const int index = (int)random_in(&shapes, 1, t->count);
        if (t->ops[index].cols == cols) return index;
    }
}

static void add_random_layer(int a, int64_t kind) {
    const int64_t cols = t->ops[a].cols, count = cols % DIM ? 0 : cols / DIM;
    if (kind == 0 && cols > DIM && !t->ops[a].sliced) {
        tape_add(t, (tape_op){TAPE_SLICE, {a}, .cols = DIM});
        tape_add(t, (tape_op){TAPE_SLICE, {a}, .cols = cols - DIM});
    } else if (kind == 1) {
        tape_add(t, (tape_op){TAPE_SUM, .inputs = {a, any_of_width(cols)}});
    } else if (kind == 2 && count > 0) {
        tape_add(t, (tape_op){TAPE_PAIR_SUM, {a}, DIM, .cols = 2});
    } else if (kind == 3 && count > 0) {
        const int scores = linear((int)random_in(&shapes, 1, t->count), 2 * count, false);
        tape_add(t, (tape_op){TAPE_MIXTURE, {a, scores}, .dim = DIM});
    } else if (kind == 4) {
        norm(a);
    } else {
        dropout(a);
    }
}

/* The few widths give cross ops their operands, and let many buffers share memory. */
static void add_random_op(void) {
    const int a = (int)random_in(&shapes, 1, t->count), b = (int)random_in(&shapes, 1, t->count);
    const int64_t cols = t->ops[a].cols, kind = random_in(&shapes, 0, 11);
    if (kind >= 6) {
        add_random_layer(a, kind - 6);
    } else if (kind == 0 && a != b && cols + t->ops[b].cols < 40) {
        concat(a, b);
    } else if (kind == 1 && cols % DIM == 0 && cols > DIM) {
        dot(a, one_in(&shapes, 2));
    } else if (kind == 2 || kind == 3) {
        const int product = any_of_width(cols);
        cross(a, product, any_of_width(cols));
    } else {
        const int64_t outputs = DIM * random_in(&shapes, 1, 3);
        linear(a, outputs, !one_in(&shapes, 3));
    }
}

/* Most layers are wide enough to be rounded. Half of the cross ops read the latest layer, so that
 * they can be fused with it. */
static idm_value random_wide_graph(idm_graph *graph, const idm_config *unused) {
    (void)unused;
    t->graph = graph;
    const int bottom = linear(linear(numeric(), 33, true), 35, one_in(&shapes, 2));
    const int pooled = embeddings();
    if (one_in(&shapes, 2)) cross(any_of_width(35), bottom, bottom);
    linear(concat(bottom, pooled), 35, one_in(&shapes, 2));
    for (int64_t i = random_in(&shapes, 3, 7); i > 0; i--) {
        const int x = one_in(&shapes, 3) ? any_of_width(35) : t->count, base = any_of_width(35);
        if (one_in(&shapes, 2))
            linear(one_in(&shapes, 2) ? linear(x, 32, false) : x, 35, one_in(&shapes, 3));
        if (one_in(&shapes, 5)) dropout(one_in(&shapes, 2) ? norm(x) : x);
        const int product = one_in(&shapes, 4) ? any_of_width(35) : t->count;
        if (!one_in(&shapes, 4)) cross(base, product, x);
    }
    int all = t->count;
    for (int i = t->count - 1; i >= 1; i--)
        if (!t->ops[i].is_read) all = concat(i, all);
    return t->ops[linear(linear(all, 32, true), 1, false)].in_graph;
}

static idm_value random_graph(idm_graph *graph, const idm_config *unused) {
    (void)unused;
    t->graph = graph;
    if (!one_in(&shapes, 4)) numeric();
    for (int64_t i = random_in(&shapes, 0, 3); i > 0 && t->count > 0; i--) add_random_op();
    embeddings();
    for (int64_t i = random_in(&shapes, 0, 16); i > 0; i--) add_random_op();
    int all = t->count;
    for (int i = t->count - 1; i >= 1; i--)
        if (!t->ops[i].is_read) all = concat(i, all);
    return t->ops[linear(all, 1, false)].in_graph;
}

static void expect_floats(const float *got, const float *want, int64_t count, const char *what) {
    if (memcmp(got, want, count * sizeof *got) == 0) return;
    if (faults++ < 5)
        fprintf(stderr, "rank %d, graph %d: other %s\n", world_rank(), (int)shapes.seed, what);
}

/* The result lasts until the next call. */
static float *downloaded(const idm_context *context, const float *from, int64_t rows, int64_t cols,
                         int64_t stride) {
    static float values[MOST_FLOATS];
    idm_error error;
    assert_true(rows * cols <= MOST_FLOATS);
    for (int64_t r = 0; r < rows; r++)
        idm_context_download(context, values + r * cols, from + r * stride,
                             cols * IDM_SIZE_OF(float));
    assert_ok(idm_context_sync_and_agree(context, IDM_OK, &error));
    return values;
}

/* Compares the weights and their state with the tape's, or else gives the tape the weights. */
static void visit_parameters(const idm_context *context, const idm_model *model, bool compare) {
    int64_t next = 0;
    for (int i = 2; i < 2 * (t->count + 1); i++) {
        const tape_op *op = &t->ops[i / 2];
        if (!op->weight || (i % 2 && op->no_bias)) continue;
        const idm_model_parameter p = idm_model_parameter_at(model, next++);
        const int64_t count = p.rows * p.cols;
        float *ours = i % 2 ? op->bias : op->weight;
        const float *theirs = downloaded(context, p.weights, p.rows, p.cols, p.stride);
        if (!compare) memcpy(ours, theirs, count * sizeof *ours);
        expect_floats(theirs, ours, count, p.name);
        expect_floats(downloaded(context, p.state[0], p.rows, p.cols, p.stride), ours + count,
                      count, "state");
    }
    assert_int_equal(next, idm_model_parameter_count(model));
}

static tape_batch random_batch(rng *r, int64_t samples) {
    static float numbers[BATCH * NUMERIC], pooled[BATCH * WIDTH], labels[BATCH];
    for (int i = 0; i < BATCH * NUMERIC; i++) numbers[i] = idm_symmetric_unit(random_bits(r));
    for (int i = 0; i < BATCH * WIDTH; i++) pooled[i] = idm_symmetric_unit(random_bits(r));
    for (int i = 0; i < BATCH; i++) labels[i] = (float)one_in(r, 3);
    return (tape_batch){
        {numbers, samples, NUMERIC, NUMERIC}, {pooled, samples, WIDTH, WIDTH}, labels};
}

static void check_step(const idm_context *context, idm_model *model, int64_t step,
                       int64_t samples) {
    idm_error error;
    const idm_comm *comm = idm_context_comm(context);
    const idm_extent mine = idm_context_share(context, BATCH, samples, idm_comm_rank(comm));
    const tape_batch batch = random_batch(&(rng){step, 0}, samples);
    const idm_update update = ref_update_at(IDM_ADAGRAD, 0.01, config->dense_optimizer.eps, step);
    const tape_results want = tape_step(t, &batch, &update);

    const idm_model_embeddings pooled = idm_model_embeddings_of(model);
    float logits[BATCH], losses[BATCH];
    const idm_batch share = {.numeric = batch.numeric.data + mine.first * NUMERIC,
                             .labels = (float *)batch.labels + mine.first};
    idm_model_take_batch(model, samples, &share, step);
    idm_model_forward_bottom(model);
    for (int64_t r = 0; r < mine.count; r++)
        idm_context_upload(context, pooled.values + r * pooled.stride,
                           batch.embeddings.data + (mine.first + r) * WIDTH,
                           WIDTH * IDM_SIZE_OF(float));
    idm_model_forward_top(model);
    idm_model_copy_logits(model, logits);
    const int64_t sent = idm_comm_counts_of(comm).sent_bytes;
    assert_ok(idm_model_backward_top(model, &error));
    assert_ok(idm_model_backward_bottom(model, &error));
    /* Gradients leave under the backward pass. A few graphs have too few weights for that. */
    if (shapes.seed == 0 && idm_comm_size(comm) > 1 && mine.count > 0)
        faults += idm_comm_counts_of(comm).sent_bytes == sent;
    assert_ok(idm_model_begin_update(model, &error));
    idm_model_copy_block_losses(model, losses);
    assert_ok(idm_model_apply(model, 0.01, step, &error));
    assert_ok(idm_model_end_update(model, &error));

    float *gradients = downloaded(context, pooled.gradients, mine.count, WIDTH, pooled.stride);
    for (int64_t i = 0; i < mine.count * WIDTH; i++)
        gradients[i] += 0.0f; /* as the tables' sum will */
    expect_floats(gradients, want.embedding_gradients.data + mine.first * WIDTH, mine.count * WIDTH,
                  "gradients");
    expect_floats(logits, want.logits.data + mine.first, mine.count, "logits");
    expect_floats(losses, want.block_losses.data + mine.first / 64, (mine.count + 63) / 64,
                  "losses");
}

/* CUDA captures the second full batch, and replays it for the third. */
static void check_graph(const idm_context *context, uint64_t seed) {
    idm_error error;
    idm_model *model = NULL;
    t = calloc(1, sizeof *t);
    shapes = (rng){seed, 0};
    t->dropout_seed = config->dropout_seed;
    t->group = config->numerics.group;
    idm_recipe *fp32_recipe = seed ? random_graph : wide_and_deep;
    assert_ok(idm_model_create_from(t->group ? random_wide_graph : fp32_recipe, config, context,
                                    BATCH, false, &model, &error));
    idm_model_initialise(model);
    visit_parameters(context, model, false);
    check_step(context, model, 1, BATCH);
    check_step(context, model, 2, SHORT_BATCH);
    for (int step = 3; seed == 0 && step <= 4; step++) check_step(context, model, step, BATCH);
    assert_ok(idm_model_gather_state(model, &error));
    visit_parameters(context, model, true);
    idm_model_destroy(model);
    tape_destroy(t);
}

static idm_context *open_context(idm_comm *comm, const char *device) {
    const idm_context_options options = {.size = sizeof options,
                                         .device = device,
                                         .threads = 1,
                                         .share_unit = config->numerics.group};
    idm_error error;
    idm_context *context = NULL;
    assert_ok(idm_context_create(comm, &options, &context, &error));
    return context;
}

/* The ranks take the first `graphs` together, and then each takes its turn of the next alone. */
static void check_graphs(const char *device, int graphs) {
    idm_comm *comm = first_ranks(3);
    idm_context *together = open_context(comm, device), *alone = open_context(NULL, device);
    faults = 0;
    for (int i = 0; i < graphs; i++) check_graph(together, i);
    for (int i = 0; i < graphs; i++)
        check_graph(alone, i || world_rank() ? graphs + 3 * i + world_rank() : 0);
    idm_context_destroy(alone);
    idm_context_destroy(together);
    idm_comm_destroy(comm);
    assert_int_equal(sum_over_ranks(faults), 0);
}

static void any_graph_trains_to_the_bits_of_the_reference(void **state) {
    (void)state;
    check_graphs("cpu", 20);
}

static void so_it_does_on_cuda(void **state) {
    (void)state;
    if (idm_cuda_device_count(NULL) == 0) skip();
    check_graphs("cuda", 2);
}

static void so_it_does_with_rounded_products(void **state) {
    (void)state;
    config = rounded_config;
    check_graphs("cpu", 5);
    if (idm_cuda_device_count(NULL) > 0) check_graphs("cuda", 1);
    config = fp32_config;
}

static int mistake;

static idm_value mistaken(idm_graph *graph, const idm_config *unused) {
    (void)unused;
    const idm_value raw = idm_graph_numeric(graph);
    idm_value x = mistake == 0 ? raw : idm_graph_concat(graph, raw, idm_graph_embeddings(graph));
    if (mistake == 1) idm_graph_embeddings(graph);
    if (mistake == 2) idm_graph_linear(graph, x, (idm_linear_spec){"unread", .outputs = 2});
    if (mistake == 3) x = idm_graph_dot_interaction(graph, x, DIM, false);
    if (mistake == 4) x = idm_graph_cross(graph, x, raw, x);
    if (mistake == 5) x = idm_graph_linear(graph, x, (idm_linear_spec){"top", .outputs = 2});
    if (mistake == 8) x = idm_graph_next_slice(graph, x, 2);
    if (mistake == 9) x = idm_graph_mixture(graph, x, DIM, raw);
    if (mistake == 10) x = idm_graph_sum(graph, x, raw);
    for (int i = 0; mistake == 6 && i < 3000; i++) x = idm_graph_cross(graph, x, x, x);
    return idm_graph_linear(graph, x, (idm_linear_spec){"top", .outputs = mistake == 7 ? 2 : 1});
}

static void a_mistake_in_a_recipe_is_named(void **state) {
    (void)state;
    const char *const messages[] = {"does not read the embeddings",
                                    "twice",
                                    "no op reads",
                                    "whole vectors",
                                    "one width",
                                    "one name",
                                    "too many ops",
                                    "one output",
                                    "only a part",
                                    "a score for each",
                                    "two values of one width"};
    idm_context *context = open_context(NULL, "cpu");
    for (mistake = 0; mistake < IDM_COUNT_OF(messages); mistake++) {
        idm_error error;
        idm_model *model = NULL;
        assert_int_equal(
            idm_model_create_from(mistaken, config, context, BATCH, false, &model, &error),
            IDM_ERR_INVALID);
        assert_contains(error.message, messages[mistake]);
        assert_null(model);
    }
    idm_context_destroy(context);
}

static void a_cross_layer_keeps_its_activations_and_shares_its_gradients(void **state) {
    (void)state;
    idm_error error;
    idm_config dcn = *config;
    idm_model_size sizes[2];
    dcn.model.type = IDM_MODEL_DCNV2;
    dcn.model.cross_rank = 32;
    for (int i = 0; i < 2; i++) {
        dcn.model.cross_layers = 4 + i;
        assert_ok(idm_model_size_of(&dcn, false, &sizes[i], &error));
    }
    /* These are x, V x and W V x + b, where a row of 15 floats takes 16. */
    assert_int_equal(sizes[1].sample_floats - sizes[0].sample_floats, 16 + 32 + 16);
}

int main(void) {
    start_ranks();
    const char *rounding = "numerics={products: rounded, group: 128}";
    if (idm_config_parse(config_text, "config.yaml", NULL, 0, &fp32_config, NULL) != IDM_OK ||
        idm_config_parse(config_text, "config.yaml", &rounding, 1, &rounded_config, NULL) != IDM_OK)
        abort();
    config = fp32_config;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_graph_trains_to_the_bits_of_the_reference),
        cmocka_unit_test(so_it_does_on_cuda), cmocka_unit_test(so_it_does_with_rounded_products),
        cmocka_unit_test(a_mistake_in_a_recipe_is_named),
        cmocka_unit_test(a_cross_layer_keeps_its_activations_and_shares_its_gradients)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    idm_config_destroy(rounded_config);
    idm_config_destroy(fp32_config);
    MPI_Finalize();
    return failed;
}
