/* The trainer against the scalar reference, and the promises of its public functions. */
#include <fenv.h>
#include <stdio.h>
#include <unistd.h>

#include "idembed/idembed.h"
#include "tables/tables.h"
#include "tests/reference/training.h"
#include "tests/support/testing.h"
#include "train/trainer.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

typedef struct session {
    idm_config *config;
    idm_comm *comm;
    idm_trainer *trainer;
} session;

static const idm_trainer_options on_cpu = {.size = sizeof on_cpu, .device = "cpu", .threads = 2};

/* The matrix's workload, changed by the overrides up to the first NULL. */
static idm_status try_open(session *s, const idm_trainer_options *options,
                           const char *const *overrides, idm_error *error) {
    size_t count = 0;
    while (overrides && overrides[count]) count++;
    *s = (session){0};
    if (idm_config_load(IDM_SOURCE_DIR "/tests/invariance/workload.yaml", overrides, count,
                        &s->config, error) != IDM_OK ||
        idm_comm_create_single(&s->comm, error) != IDM_OK)
        fail_msg("%s", error->message);
    return idm_trainer_create(s->config, s->comm, options, &s->trainer, error);
}

static session open_session(const char *const *overrides) {
    idm_error error;
    session s;
    assert_ok(try_open(&s, &on_cpu, overrides, &error));
    return s;
}

static void close_session(session *s) {
    idm_trainer_destroy(s->trainer);
    idm_comm_destroy(s->comm);
    idm_config_destroy(s->config);
}

static void expect_tensor(const ref_tensor *want, idm_optimizer optimizer, const float *weights,
                          float *const *state, int64_t at, int64_t stride) {
    const int64_t cols = want->weights.cols;
    for (int64_t row = 0; row < want->weights.rows; row++) {
        assert_memory_equal(weights + at + row * stride, want->weights.data + row * cols,
                            cols * sizeof(float));
        for (int k = 0; k < IDM_MAX_STATES; k++) {
            const int64_t width = idm_state_width(optimizer, k, cols);
            if (width == 0) continue;
            assert_memory_equal(state[k] + at + row * (width == cols ? stride : 1),
                                want->state[k] + row * width, width * sizeof(float));
        }
    }
}

static void expect_table(const ref_tensor *want, idm_optimizer optimizer, const idm_shard *shard) {
    float *weights = calloc(shard->rows * shard->dim, sizeof *weights);
    for (int64_t i = 0; i < shard->rows * shard->dim; i++)
        weights[i] = idm_widen(shard->weights, shard->dtype, i);
    expect_tensor(want, optimizer, weights, shard->state, 0, shard->dim);
    free(weights);
}

static void expect_reference_bits(const char *const *overrides) {
    idm_error error;
    session s = open_session(overrides);
    const idm_config *config = s.config;
    ref_model reference = ref_model_create(config);
    idm_batch batch = {0};
    const int64_t total = idm_data_samples(s.trainer->data, IDM_TRAIN);
    for (int64_t step = 0, epoch = 0, first = 0; step < config->train.steps; step++) {
        const int64_t count = idm_min(config->train.batch, total - first);
        assert_ok(idm_data_read(s.trainer->data, IDM_TRAIN, epoch, first, count, &batch, &error));
        const float want = ref_model_step(&reference, &batch);
        float got = NAN;
        assert_ok(idm_trainer_step(s.trainer, &got, &error));
        assert_memory_equal(&got, &want, sizeof want);
        if ((first += count) == total) first = 0, epoch++;
    }
    for (int64_t t = 0; t < config->table_count; t++) {
        const idm_shard *shard = idm_embedding_shard(s.trainer->tables->embedding, t, 0);
        assert_int_equal(shard->dtype, config->tables[t].dtype);
        expect_table(&reference.tables[t], idm_optimizer_of_table(config, t)->type, shard);
    }
    int64_t next = 0;
    for (int64_t i = 0; i < 2 * reference.layers; i++) {
        const ref_tensor *want = i % 2 ? &reference.biases[i / 2] : &reference.weights[i / 2];
        if (want->weights.rows == 0) continue;
        const idm_model_parameter got = idm_model_parameter_at(s.trainer->model, next++);
        expect_tensor(want, config->dense_optimizer.type, got.weights, got.state, 0, got.stride);
    }
    assert_int_equal(next, idm_model_parameter_count(s.trainer->model));
    idm_batch_release(&batch);
    ref_model_release(&reference);
    close_session(&s);
}

static void the_pinned_workload_has_the_bits_of_the_reference(void **state) {
    (void)state;
    expect_reference_bits(NULL);
}

static void so_has_every_optimizer_and_shape_of_model(void **state) {
    (void)state;
    const char *const short_bags = "features.2.bag=[0, 5]";
    expect_reference_bits((const char *[]){short_bags, "optimizer.tables.type=adam",
                                           "optimizer.dense.type=adagrad", "model.init=torch",
                                           NULL});
    expect_reference_bits((const char *[]){short_bags, "optimizer.tables.type=rowwise_adagrad",
                                           "optimizer.dense.type=sgd", "data.numeric=[]", NULL});
    expect_reference_bits((const char *[]){short_bags, "optimizer.tables.type=sgd",
                                           "model={bottom: [20], top: [1]}", "train.batch=100000",
                                           NULL});
}

static void so_have_rounded_products(void **state) {
    (void)state;
    const char *const short_bags = "features.2.bag=[0, 5]",
                      *const rounded = "numerics={products: rounded, group: 128}";
    expect_reference_bits((const char *[]){short_bags, rounded, NULL});
    expect_reference_bits((const char *[]){
        short_bags, rounded, "train.steps=3",
        "model={type: dcnv2, cross_layers: 2, cross_rank: 32, bottom: [20], top: [33, 1]}", NULL});
}

static void so_has_dcnv2(void **state) {
    (void)state;
    expect_reference_bits((const char *[]){
        "features.2.bag=[0, 5]",
        "model={type: dcnv2, cross_layers: 3, cross_rank: 7, bottom: [20], top: [9, 1]}", NULL});
    expect_reference_bits((const char *[]){
        "features.2.bag=[0, 5]", "data.numeric=[]",
        "tables={item: {rows: 40, dim: 5}, flag: {rows: 3, dim: 5}, tag: {rows: 1, dim: 5}}",
        "model={type: dcnv2, cross_layers: 1, cross_rank: 1, init: torch, top: [1]}", NULL});
    expect_reference_bits((const char *[]){"features.2.bag=[0, 5]",
                                           "model={type: dcnv2, cross_layers: 2, cross_rank: 7, "
                                           "init: torchrec, bottom: [20], top: [9, 1]}",
                                           NULL});
}

/* Rows start at a norm of about sqrt(dim / 3 / rows), so these limits catch some and not others.
 * Bags into the three-row table are full of ties. */
static void so_have_short_tables_max_norm_and_max_pooling(void **state) {
    (void)state;
    expect_reference_bits((const char *[]){"features.2.bag=[0, 5]", "tables.item.dtype=bf16",
                                           "tables.tag.dtype=fp16", "seeds.rounding=99", NULL});
    expect_reference_bits((const char *[]){"features.2.bag=[0, 5]", "tables.item.max_norm=0.08",
                                           "tables.flag.max_norm=1.5", "features.1.pooling=max",
                                           "optimizer.tables.type=adam", NULL});
    expect_reference_bits((const char *[]){"features.2.bag=[0, 70]", "features.2.pooling=max",
                                           "tables.item.dtype=fp16", "tables.item.max_norm=0.1",
                                           "tables.flag.dtype=bf16", "tables.tag.max_norm=0.36",
                                           "optimizer.tables.type=rowwise_adagrad", NULL});
}

/* The four steps warm up, run at the full rate, decay and pass the decay's end. */
static void so_have_schedules_and_weight_decay(void **state) {
    (void)state;
    expect_reference_bits((const char *[]){
        "features.2.bag=[0, 5]", "tables.item.dtype=bf16", "tables.item.max_norm=0.08",
        "model={type: dcnv2, cross_layers: 1, cross_rank: 3, init: torch, bottom: [20], top: [1]}",
        "optimizer.tables={type: rowwise_adagrad, lr: 0.1, weight_decay: 0.01, decay_steps: 3}",
        "optimizer.dense={type: adam, lr: 0.01, weight_decay: 0.1, warmup_steps: 2}",
        "optimizer.dense.decay_start=3", "optimizer.dense.decay_steps=7", NULL});
}

/* The first limit clips every step, and the second none. */
static void so_have_clipping_adamw_and_each_tables_own_optimizer(void **state) {
    (void)state;
    expect_reference_bits((const char *[]){
        "features.2.bag=[0, 5]", "train.clip_norm=0.01",
        "optimizer.dense={type: adamw, lr: 0.01, weight_decay: 0.3, betas: [0.8, 0.95]}",
        "optimizer.tables={type: adamw, lr: 0.02, weight_decay: 0.2, betas: [0.7, 0.9]}",
        "tables.flag.optimizer={type: rowwise_adagrad, lr: 0.1, warmup_steps: 3}",
        "tables.tag.optimizer={type: sgd, lr: 0.3, decay_steps: 5}", NULL});
    for (int i = 0; i < 2; i++)
        expect_reference_bits((const char *[]){
            "features.2.bag=[0, 5]", i ? "train.clip_norm=100" : "train.clip_norm=0.01",
            "optimizer.dense={type: sgd, lr: 0.1, weight_decay: 0.1}",
            "model={type: dcnv2, cross_layers: 1, cross_rank: 3, bottom: [20], top: [1]}", NULL});
}

static void the_callers_floating_point_mode_is_ignored_and_restored(void **state) {
    (void)state;
    idm_error error;
    float losses[2][3];
    for (int odd = 0; odd < 2; odd++) {
        fenv_t ordinary;
        fegetenv(&ordinary);
        if (odd) fesetround(FE_UPWARD);
#ifdef __x86_64__
        if (odd) _mm_setcsr(_mm_getcsr() | 0x8040); /* flush to zero, denormals are zero */
        const unsigned controls = _mm_getcsr() & ~0x3fu;
#endif
        session s = open_session(NULL);
        for (int step = 0; step < 3; step++)
            assert_ok(idm_trainer_step(s.trainer, &losses[odd][step], &error));
        assert_int_equal(fegetround(), odd ? FE_UPWARD : FE_TONEAREST);
#ifdef __x86_64__
        assert_int_equal(_mm_getcsr() & ~0x3fu, controls);
#endif
        close_session(&s);
        fesetenv(&ordinary);
    }
    assert_memory_equal(losses[0], losses[1], sizeof losses[0]);
}

static void evaluating_and_a_failed_save_change_nothing(void **state) {
    (void)state;
    idm_error error;
    session plain = open_session(NULL), busy = open_session(NULL);
    for (int step = 0; step < 4; step++) {
        idm_evaluation result = {.size = sizeof result};
        assert_ok(idm_trainer_evaluate(busy.trainer, step % 2 ? "train" : "test", &result, &error));
        assert_int_equal(result.samples, step % 2 ? 770 : 400);
        assert_int_equal(idm_trainer_evaluate(busy.trainer, "tests", &result, &error),
                         IDM_ERR_INVALID);
        assert_int_equal(idm_trainer_save(busy.trainer, "/dev/null/checkpoint", &error),
                         IDM_ERR_IO);
        assert_contains(error.message, "/dev/null/checkpoint");
        float want = 0.0f, got = NAN;
        assert_ok(idm_trainer_step(plain.trainer, &want, &error));
        assert_ok(idm_trainer_step(busy.trainer, &got, NULL));
        assert_memory_equal(&got, &want, sizeof want);
    }
    assert_int_equal(idm_trainer_steps_done(busy.trainer), idm_trainer_steps_planned(busy.trainer));
    close_session(&plain);
    close_session(&busy);
}

static void a_trainer_that_diverged_refuses_further_work(void **state) {
    (void)state;
    idm_error error;
    session s = open_session((const char *[]){"optimizer.dense={type: sgd, lr: 1e30}", NULL});
    assert_ok(idm_trainer_step(s.trainer, NULL, &error));
    assert_int_equal(idm_trainer_step(s.trainer, NULL, &error), IDM_ERR_NUMERIC);
    assert_contains(error.message, "step 2 ");
    assert_int_equal(idm_trainer_step(s.trainer, NULL, &error), IDM_ERR_INVALID);
    assert_int_equal(idm_trainer_save(s.trainer, "/dev/null/checkpoint", &error), IDM_ERR_INVALID);
    close_session(&s);
}

static void options_of_older_and_newer_programs_are_understood(void **state) {
    (void)state;
    idm_error error;
    session s;
    const idm_trainer_options older = {
        .size = offsetof(idm_trainer_options, isa), .device = "cpu", .isa = "not read"};
    assert_ok(try_open(&s, &older, NULL, &error));
    close_session(&s);
    struct {
        idm_trainer_options known;
        int64_t added;
    } newer = {{.size = sizeof newer, .device = "cpu"}, 0};
    assert_ok(try_open(&s, &newer.known, NULL, &error));
    close_session(&s);
    newer.added = 1;
    assert_int_equal(try_open(&s, &newer.known, NULL, &error), IDM_ERR_INVALID);
    close_session(&s);
    assert_int_equal(try_open(&s, &(idm_trainer_options){0}, NULL, &error), IDM_ERR_INVALID);
    assert_contains(error.message, "size");
    close_session(&s);
}

/* Whichever allocation is the first that the device refuses, it is an error and no crash. */
static void running_out_of_device_memory_anywhere_is_an_error(void **state) {
    (void)state;
    int refusals = 0;
    for (int bytes = 200000, trained = 0; !trained; bytes += bytes / 6) {
        char text[32];
        snprintf(text, sizeof text, "%d", bytes);
        setenv("IDM_STANDIN_MEMORY", text, 1);
        const idm_trainer_options options = {.size = sizeof options,
                                             .device = "cuda",
                                             .threads = 1,
                                             .comm = refusals % 3 ? "nccl" : "auto",
                                             .sharding = refusals % 2 ? "row" : "table"};
        idm_error error;
        session s;
        idm_status status = try_open(&s, &options, NULL, &error);
        if (status == IDM_OK) status = idm_trainer_step(s.trainer, NULL, &error);
        close_session(&s);
        trained = status == IDM_OK;
        refusals += !trained;
        if (!trained) assert_contains(error.message, "memory");
    }
    unsetenv("IDM_STANDIN_MEMORY");
    assert_true(refusals > 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_pinned_workload_has_the_bits_of_the_reference),
        cmocka_unit_test(so_has_every_optimizer_and_shape_of_model),
        cmocka_unit_test(so_has_dcnv2),
        cmocka_unit_test(so_have_rounded_products),
        cmocka_unit_test(so_have_short_tables_max_norm_and_max_pooling),
        cmocka_unit_test(so_have_schedules_and_weight_decay),
        cmocka_unit_test(so_have_clipping_adamw_and_each_tables_own_optimizer),
        cmocka_unit_test(the_callers_floating_point_mode_is_ignored_and_restored),
        cmocka_unit_test(evaluating_and_a_failed_save_change_nothing),
        cmocka_unit_test(a_trainer_that_diverged_refuses_further_work),
        cmocka_unit_test(options_of_older_and_newer_programs_are_understood),
        cmocka_unit_test(running_out_of_device_memory_anywhere_is_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
