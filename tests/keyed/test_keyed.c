/* Random keyed tables give the scalar model's vectors, digests and counts, on any ranks and
 * backend, while other lookups run ahead, evaluate, or are never trained. */
#include "idembed/lookup.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/keyed/model.h"
#include "tests/support/ranks.h"

enum { MOST_RANKS = 3, TRAINED = 3, AHEAD = TRAINED, STRAY, EVALUATED, HANDLES };
enum { FIRST_ATOMICS_SEED = 3000 };

static idm_error error;

/* Collective calls fail on all ranks alike. */
#define MUST(call)                                                                                 \
    do {                                                                                           \
        if ((call) != IDM_OK) fail_msg("%s", error.message);                                       \
    } while (0)

/* A lookup, and its global batch or each rank's own. */
typedef struct handle {
    idm_lookup *lookup;
    model_batch batches[MOST_RANKS];
    int64_t first_float, floats; /* this rank's part of the vectors */
} handle;

typedef struct trial {
    rng r;
    int ranks;
    bool atomics; /* the nondeterministic mode, whose vectors are only close */
    int64_t most_samples;
    idm_table tables[TABLES];
    idm_table_optimizer optimizers[TABLES];
    idm_feature features[FEATURES];
    idm_placement placements[TABLES];
    idm_tables_config config;
    idm_tables *built;
    model model;
    handle storage[HANDLES], *handles[HANDLES];
    int faults;
} trial;

static void draw_table(trial *x, int64_t t) {
    static const char *const names[] = {"a", "b", "c", "d"};
    static const idm_dtype dtypes[] = {IDM_FP32, IDM_FP16, IDM_BF16};
    rng *r = &x->r;
    idm_table *table = &x->tables[t];
    x->optimizers[t] = (idm_table_optimizer){sizeof x->optimizers[t], random_in(r, 0, IDM_ADAM),
                                             .weight_decay = one_in(r, 3) ? 0.125 : 0.0};
    *table = (idm_table){sizeof *table, names[t], .optimizer = &x->optimizers[t]};
    table->dim = t > 0 && x->config.row_per_id ? x->tables[0].dim
                 : one_in(r, 2)                ? 4 * random_in(r, 1, 3)
                                               : random_in(r, 1, MOST_DIM);
    table->dtype = dtypes[random_in(r, 0, 2)];
    table->max_norm = one_in(r, 3) ? 0.05 : 0.0;
    table->has_init_range = one_in(r, 3);
    if (table->has_init_range) table->init_low = -0.1, table->init_high = 0.3;
    if (x->atomics) table->dtype = IDM_FP32, x->optimizers[t].type = IDM_SGD;
    table->keyed = t != 1 || one_in(r, 2);
    const idm_sharding sharding = random_in(r, 0, 1) ? IDM_SHARD_TABLE : IDM_SHARD_ROW;
    x->placements[t] = (idm_placement){sharding, .owner = (int)random_in(r, 0, x->ranks - 1)};
    if (!table->keyed) {
        table->rows = 37;
        if (one_in(r, 3)) x->placements[t].sharding = IDM_SHARD_REPLICATED;
        return;
    }
    table->admit_after = one_in(r, 2) ? random_in(r, 0, 1) : random_in(r, 2, 5);
    table->evict_after = one_in(r, 2) ? 0 : random_in(r, 1, 1 + 200 / x->most_samples);
    table->max_rows = one_in(r, 3) ? 0 : one_in(r, 4) ? random_in(r, 1, 5) : random_in(r, 6, 400);
}

static void draw_config(trial *x) {
    rng *r = &x->r;
    x->config = (idm_tables_config){sizeof x->config, x->tables, TABLES,
                                    x->features,      FEATURES,  .max_batch = MOST_SAMPLES};
    x->config.seed = random_bits(r);
    x->config.row_per_id = one_in(r, 3) && !x->atomics;
    x->config.own_batches = one_in(r, 3);
    for (int64_t t = 0; t < TABLES; t++) draw_table(x, t);
    for (int64_t f = 0; f < FEATURES; f++) {
        x->features[f] = (idm_feature){sizeof x->features[f], .table = f % TABLES};
        if (x->config.row_per_id) continue;
        x->features[f].pooling = (idm_reduction)random_in(r, 0, x->atomics ? IDM_SQRTN : IDM_MAX);
        x->features[f].weighted = one_in(r, 3);
    }
    x->model.config = &x->config;
}

/* The keys are the extremes, and those that differ only in their high or their low bits. */
static int64_t key_number(int64_t n) {
    static const int64_t extremes[] = {0, -1, INT64_MAX, INT64_MIN};
    if (n < 4) return extremes[n];
    return (int64_t)(n % 2 ? (uint64_t)n << 52 : (uint64_t)1 << 62 | (uint64_t)n);
}

static void draw_batch(trial *x, int64_t samples, model_batch *batch) {
    rng *r = &x->r;
    batch->samples = samples;
    int64_t used = 0;
    for (int64_t bag = 0; bag < samples * FEATURES; bag++) {
        const idm_table *table = &x->tables[x->features[bag % FEATURES].table];
        for (int64_t left = one_in(r, 500) ? LONGEST : random_in(r, 0, 2); left > 0; left--) {
            const int64_t n = random_in(r, 0, one_in(r, 3) ? 9 : MOST_KEYS - 1);
            batch->ids[used] = table->keyed ? key_number(n) : n % table->rows;
            batch->weights[used++] = 0.25f * (float)random_in(r, 1, 7);
        }
        batch->offsets[bag + 1] = used;
    }
    for (int64_t i = 0; i < idm_max(used, samples * FEATURES) * MOST_DIM; i++)
        batch->gradient[i] = random_float(r) / 64;
}

static int batches_in(const trial *x) { return x->config.own_batches ? x->ranks : 1; }

static model_batch *own_batch(const trial *x, handle *h) {
    return &h->batches[x->config.own_batches ? world_rank() : 0];
}

static idm_tables_input draw_input(trial *x, handle *h, int64_t number, bool inference_only) {
    static int64_t offsets[MOST_SAMPLES * FEATURES + 1];
    for (int b = 0; b < batches_in(x); b++) {
        const int64_t most = idm_max(x->most_samples / batches_in(x) >> random_in(&x->r, 0, 3), 1);
        draw_batch(x, random_in(&x->r, b == 0, most), &h->batches[b]);
        h->batches[b].part = b;
        h->batches[b].number = number;
    }
    const model_batch *batch = own_batch(x, h);
    int64_t first = 0, count = batch->samples;
    if (!x->config.own_batches)
        MUST(idm_tables_share(x->built, batch->samples, &first, &count, &error));
    const int64_t start = batch->offsets[first * FEATURES], width = idm_tables_width(x->built);
    for (int64_t bag = 0; bag <= count * FEATURES; bag++)
        offsets[bag] = batch->offsets[first * FEATURES + bag] - start;
    h->first_float = (x->config.row_per_id ? start : first) * width;
    h->floats = (x->config.row_per_id ? offsets[count * FEATURES] : count) * width;
    return (idm_tables_input){.size = sizeof(idm_tables_input),
                              .batch = batch->samples,
                              .offsets = offsets,
                              .id_count = offsets[count * FEATURES],
                              .ids = batch->ids + start,
                              .weights = batch->weights + start,
                              .inference_only = inference_only,
                              .part = batch->part,
                              .number = number};
}

static void expect(trial *x, const void *got, const void *want, size_t bytes, const char *what) {
    if (memcmp(got, want, bytes) != 0 && x->faults++ == 0)
        fprintf(stderr, "seed %d, rank %d, after %d updates: other %s\n", (int)x->r.seed,
                world_rank(), (int)x->model.steps, what);
}

/* Without an input, the handle has its batch already. */
static void forward(trial *x, handle *h, const idm_tables_input *input) {
    static float out[MOST_IDS * MOST_DIM];
    MUST(input ? idm_lookup_distribute_and_forward(h->lookup, input, out, IDM_ON_HOST, &error)
               : idm_lookup_forward(h->lookup, out, IDM_ON_HOST, &error));
    for (int b = 0; b < batches_in(x); b++)
        model_forward(&x->model, &h->batches[b], input && input->inference_only);
    const float *want = own_batch(x, h)->out + h->first_float;
    for (int64_t i = 0; x->atomics && i < h->floats; i++)
        if (want[i] != 0.0f && fabsf(out[i] - want[i]) < 1e-4f) out[i] = want[i];
    expect(x, out, want, h->floats * sizeof(float), "vectors");
}

static void look_up(trial *x, int which, int64_t number) {
    const idm_tables_input input = draw_input(x, x->handles[which], number, which == EVALUATED);
    forward(x, x->handles[which], &input);
}

static void compare_counts(trial *x) {
    idm_key_counts counts[TABLES];
    MUST(idm_tables_key_counts(x->built, counts, &error));
    expect(x, counts, x->model.counts, sizeof counts, "counts");
}

static void distribute_ahead(trial *x) {
    const idm_tables_input input = draw_input(x, x->handles[AHEAD], 0, false);
    MUST(idm_lookup_distribute(x->handles[AHEAD]->lookup, &input, &error));
}

static void take_step(trial *x) {
    rng *r = &x->r;
    handle *first = x->handles[AHEAD];
    x->handles[AHEAD] = x->handles[0];
    x->handles[0] = first;
    const bool runs_ahead = one_in(r, 2);
    if (runs_ahead) distribute_ahead(x);
    if (one_in(r, 4)) look_up(x, STRAY, 0);
    forward(x, first, NULL);
    const int lookups = one_in(r, 2) ? 1 : (int)random_in(r, 2, TRAINED);
    for (int i = 1; i < lookups; i++) look_up(x, i, i + 1);
    if (one_in(r, 4)) look_up(x, STRAY, 0);
    if (one_in(r, 3)) look_up(x, EVALUATED, 0);
    if (one_in(r, 3)) compare_counts(x);

    model_batch *trained[TRAINED * MOST_RANKS];
    int count = 0;
    for (int i = lookups - 1; i >= 0; i--) {
        handle *h = x->handles[i];
        MUST(idm_lookup_backward(h->lookup, own_batch(x, h)->gradient + h->first_float, IDM_ON_HOST,
                                 &error));
        for (int b = 0; b < batches_in(x); b++) trained[count++] = &h->batches[b];
    }
    const double lr = 0.05;
    uint64_t digest = 0;
    MUST(idm_tables_update(x->built, &lr, 1, &error));
    if (!runs_ahead) distribute_ahead(x);
    MUST(idm_tables_digest(x->built, &digest, &error));
    const uint64_t expected = model_update(&x->model, trained, count, lr);
    if (!x->atomics) expect(x, &digest, &expected, sizeof digest, "updated rows");
    compare_counts(x);
}

/* Engine 0 is the CPU, 1 CUDA over MPI, and 2 CUDA over NCCL, as far as there are GPUs. */
static void run_trial(uint64_t seed, int ranks, int engine, int64_t steps, int64_t most_samples) {
    idm_comm *comm = first_ranks(ranks);
    trial *x = calloc(1, sizeof *x);
    if (!x) abort();
    x->r.seed = seed;
    x->ranks = ranks;
    x->atomics = seed >= FIRST_ATOMICS_SEED;
    x->most_samples = most_samples;
    draw_config(x);
    const int gpus = idm_cuda_device_count(NULL);
    /* Some trials have a cache, which on a GPU is in front of host memory or of a file. */
    const int64_t caps[] = {0, 1, 0, 3000, 0, 20000, 0};
    const idm_tables_options options = {sizeof options,
                                        engine > 0 && gpus > 0 ? "cuda" : "cpu",
                                        .threads = 1 + (int64_t)seed % 2,
                                        .comm = engine == 2 && ranks <= gpus ? "nccl" : NULL,
                                        .nondeterministic = x->atomics ? "atomics" : NULL,
                                        .placements = x->placements,
                                        .table_memory = caps[seed % 7],
                                        .table_dir = seed % 3 ? NULL : "/tmp"};
    if (comm) {
        MUST(idm_tables_create(&x->config, comm, &options, &x->built, &error));
        MUST(idm_tables_trace(x->built, NULL, &error));
        for (int i = 0; i < HANDLES; i++) {
            x->handles[i] = &x->storage[i];
            MUST(idm_lookup_create(x->built, 0, &x->handles[i]->lookup, &error));
        }
        distribute_ahead(x);
        for (int64_t step = 0; step < steps; step++) take_step(x);
        look_up(x, EVALUATED, 0);
    }
    idm_tables_destroy(x->built);
    idm_comm_destroy(comm);
    const int faults = x->faults;
    free(x);
    assert_int_equal(sum_over_ranks(faults), 0);
}

static void the_cpu_matches_the_model(void **state) {
    (void)state;
    const char *more = getenv("IDM_KEYED_TRIALS");
    for (int seed = 0; seed < (more ? strtol(more, NULL, 10) : 24); seed++)
        run_trial(seed, 1 + seed % MOST_RANKS, 0, 8, MOST_SAMPLES);
}

static void cuda_matches_the_model(void **state) {
    (void)state;
    for (int seed = 0; seed < 6; seed++)
        run_trial(1000 + seed, 1 + seed % MOST_RANKS, 1 + seed % 2, 5, MOST_SAMPLES / 2);
}

/* Steps pass a byte, pages grow old, and vacated buckets fill the maps. */
static void long_runs_match_the_model(void **state) {
    (void)state;
    for (int seed = 0; seed < 4; seed++) run_trial(2000 + seed, 1 + seed % 2, 0, 300, 2 << seed);
}

static void the_nondeterministic_mode_admits_and_evicts_alike(void **state) {
    (void)state;
    for (int i = 0; i < 9; i++)
        run_trial(FIRST_ATOMICS_SEED + i, 1 + i % MOST_RANKS, i / 7, 5, MOST_SAMPLES / 2);
}

int main(void) {
    start_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cpu_matches_the_model), cmocka_unit_test(cuda_matches_the_model),
        cmocka_unit_test(long_runs_match_the_model),
        cmocka_unit_test(the_nondeterministic_mode_admits_and_evicts_alike)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failed;
}
