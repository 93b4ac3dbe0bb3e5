/* Finds the rates of the real kernels. Each rank trains a few tiny models alone, each of which
 * spends some phases on little but one kind of work. A rate is then the one at which the cost model
 * predicts the time that those phases took. */
#include <math.h>
#include <stdio.h>

#include "base/agree.h"
#include "base/error.h"
#include "idembed/trace.h"
#include "tools/plan_preview.h"
#include "tools/rate_probes/probes.h"
#include "train/trainer.h"

#define CROSS_NETWORK                                                                              \
    "data: {format: synthetic, train: 1000000}\n"                                                  \
    "tables: {t: {rows: 1000, dim: 256}}\n"                                                        \
    "features: [{table: t}, {table: t}, {table: t}, {table: t}]\n"                                 \
    "model: {type: dcnv2, cross_layers: 2, cross_rank: 512, top: [1]}\n"

#define ONE_TABLE(ids, shape, bag)                                                                 \
    "data: {format: synthetic, train: 1000000, distribution: " ids "}\n"                           \
    "tables: {t: " shape "}\n"                                                                     \
    "features: [{table: t, bag: " bag "}, {table: t, bag: " bag "}]\n"                             \
    "model: {top: [1]}\n"

enum { CROSS, ROUNDED_CROSS, MLP, NARROW_ROWS, WIDE_ROWS, RARE_ROWS, PROBE_COUNT };

/* The tables of the last three are larger than a processor's caches, as real ones are. */
static const char *const probes[PROBE_COUNT] = {
    [CROSS] = CROSS_NETWORK,
    [ROUNDED_CROSS] = CROSS_NETWORK "numerics: {products: rounded}\n",
    [MLP] = "data: {format: synthetic, train: 1000000, numeric: [a, b, c, d, e, f, g, h]}\n"
            "tables: {t: {rows: 1000, dim: 32}}\n"
            "features: [{table: t}]\n"
            "model: {bottom: [512, 512, 512, 512, 32], top: [1]}\n",
    [NARROW_ROWS] = ONE_TABLE("zipf", "{rows: 8388608, dim: 4}", "128"),
    [WIDE_ROWS] = ONE_TABLE("zipf", "{rows: 262144, dim: 128}", "128"),
    [RARE_ROWS] = ONE_TABLE("uniform", "{rows: 1048576, dim: 32}", "64")};

/* The tiny learning rate keeps half of what a ReLU gives at zero, as the cost model assumes. */
static const char *const for_all_probes = "optimizer: {tables: {type: adagrad, lr: 1.0e-6}, "
                                          "dense: {type: adagrad, lr: 1.0e-6}}\n";

/* A slow device gets a smaller batch, with which a step of the first probe takes at most this. */
#define LONGEST_STEP 0.6

enum { LEAST_BATCH = 64, CPU_BATCH = 1024, GPU_BATCH = 16384, WARM_UP_STEPS = 2, SWEEPS = 8 };

enum {
    DENSE = 1 << IDM_PHASE_DENSE_FORWARD | 1 << IDM_PHASE_DENSE_BACKWARD,
    TABLES = 1 << IDM_PHASE_EMBEDDING_FORWARD | 1 << IDM_PHASE_EMBEDDING_BACKWARD,
    DATA = 1 << IDM_PHASE_DATA,
    ALL_BUT_DATA = ((1 << IDM_PHASE_COUNT) - 1) & ~DATA
};

/* The phases of a GPU only queue its work, so there a rate must decide the whole step's time. The
 * tables' rates do not, since making the ids takes the host longer. */
static const struct equation {
    idm_rate rate;
    int probe;
    int phases_on_cpu, phases_on_gpu; /* a bit for each; none if the rate cannot be found */
} equations[] = {{IDM_RATE_PRODUCTS, CROSS, DENSE, ALL_BUT_DATA},
                 {IDM_RATE_ROUNDED_PRODUCTS, ROUNDED_CROSS, DENSE, ALL_BUT_DATA},
                 {IDM_RATE_RELU_PRODUCTS, MLP, DENSE, ALL_BUT_DATA},
                 {IDM_RATE_DIGEST, CROSS, 1 << IDM_PHASE_TRACE, 0},
                 {IDM_RATE_DATA, NARROW_ROWS, DATA, DATA},
                 {IDM_RATE_IDS, NARROW_ROWS, TABLES, 0},
                 {IDM_RATE_GATHER, WIDE_ROWS, TABLES, 0},
                 {IDM_RATE_ROWS, RARE_ROWS, TABLES, 0}};

/* The rate in question is taken to explain at least this much of the time, so that noise in the
 * other rates cannot make it infinite. */
#define LEAST_SHARE 0.1

typedef struct timed_probe {
    idm_config *config;
    double phases[IDM_PHASE_COUNT];
} timed_probe;

static int phases_of(const struct equation *equation, bool on_gpu) {
    return on_gpu ? equation->phases_on_gpu : equation->phases_on_cpu;
}

static double sum_of(const double *seconds, int phases) {
    double sum = 0.0;
    for (int phase = 0; phase < IDM_PHASE_COUNT; phase++)
        if (phases >> phase & 1) sum += seconds[phase];
    return sum;
}

static idm_status time_steps(idm_trainer *trainer, double *medians, idm_error *error) {
    double seconds[IDM_PHASE_COUNT][IDM_PROBE_RUNS];
    for (int run = -WARM_UP_STEPS; run < IDM_PROBE_RUNS; run++) {
        const idm_timings before = trainer->timings;
        IDM_TRY(idm_trainer_step(trainer, NULL, error));
        for (int phase = 0; run >= 0 && phase < IDM_PHASE_COUNT; phase++)
            seconds[phase][run] = trainer->timings.phases[phase] - before.phases[phase];
    }
    for (int phase = 0; phase < IDM_PHASE_COUNT; phase++)
        medians[phase] = idm_median_run(seconds[phase]);
    return IDM_OK;
}

/* Collective, so that the ranks take their steps at the same time. */
static idm_status time_probe(idm_comm *world, const idm_trainer_options *options, const char *probe,
                             int batch, timed_probe *timed, idm_error *error) {
    char text[1024];
    snprintf(text, sizeof text, "%s%strain: {batch: %d, steps: %d}\n", probe, for_all_probes, batch,
             WARM_UP_STEPS + IDM_PROBE_RUNS);
    idm_comm *alone = NULL;
    idm_trainer *trainer = NULL;
    idm_status status = idm_config_parse(text, "a probe", NULL, 0, &timed->config, error);
    if (status == IDM_OK) status = idm_comm_create_single(&alone, error);
    if (status == IDM_OK)
        status = idm_trainer_create(timed->config, alone, options, &trainer, error);
    if (status == IDM_OK) status = idm_trainer_trace(trainer, error);
    status = idm_agree(world, status, error);
    if (status == IDM_OK)
        status = idm_agree(world, time_steps(trainer, timed->phases, error), error);
    idm_trainer_destroy(trainer);
    idm_comm_destroy(alone);
    return status;
}

static idm_status choose_batch(idm_comm *world, const idm_trainer_options *options, bool on_gpu,
                               int *batch, idm_error *error) {
    timed_probe timed = {0};
    const idm_status status = time_probe(world, options, probes[CROSS], LEAST_BATCH, &timed, error);
    idm_config_destroy(timed.config);
    const double each = sum_of(timed.phases, ALL_BUT_DATA | DATA) / LEAST_BATCH;
    *batch = on_gpu ? GPU_BATCH : CPU_BATCH;
    while (*batch > LEAST_BATCH && *batch * each > LONGEST_STEP) *batch /= 2;
    return status;
}

static idm_status predict(const idm_config *config, const idm_hardware *hardware, int phases,
                          double *seconds, idm_error *error) {
    const idm_plan_request request = {.ranks = 1, .hardware = *hardware};
    idm_plan_preview preview;
    const idm_status status = idm_preview_plan(&request, config, &preview, error);
    *seconds = sum_of(preview.step.phases, phases);
    idm_plan_preview_release(&preview);
    return status;
}

/* The predicted time is linear in the rate's inverse, so two predictions give the solution. */
static idm_status solve(const struct equation *equation, const timed_probe *timed, bool on_gpu,
                        idm_rates *rates, idm_error *error) {
    const int phases = phases_of(equation, on_gpu);
    /* A GPU's prediction hides the making of batches, and a GPU works while its host makes one. */
    idm_hardware hardware = {
        .on_gpus = on_gpu && phases != DATA, .rank_bytes = INT64_MAX, .rates = *rates};
    const double measured = sum_of(timed->phases, hardware.on_gpus ? phases | DATA : phases),
                 guess = idm_rates_or_defaults(rates, on_gpu).of[equation->rate];
    double at_guess = 0.0, at_half = 0.0;
    hardware.rates.of[equation->rate] = guess;
    IDM_TRY(predict(timed->config, &hardware, phases, &at_guess, error));
    hardware.rates.of[equation->rate] = guess / 2.0;
    IDM_TRY(predict(timed->config, &hardware, phases, &at_half, error));
    const double own = at_half - at_guess, others = at_guess - own;
    if (measured > 0.0)
        rates->of[equation->rate] = guess * own / fmax(measured - others, LEAST_SHARE * measured);
    return IDM_OK;
}

/* The equations share some terms, so they are solved in turns. */
static idm_status solve_all(const timed_probe *timed, bool on_gpu, idm_rates *rates,
                            idm_error *error) {
    for (int sweep = 0; sweep < SWEEPS; sweep++)
        for (const struct equation *e = equations; e < equations + IDM_COUNT_OF(equations); e++)
            if (phases_of(e, on_gpu)) IDM_TRY(solve(e, &timed[e->probe], on_gpu, rates, error));
    return IDM_OK;
}

idm_status idm_probe_trainings(const idm_context *context, const char *isa, idm_rates *rates,
                               idm_error *error) {
    idm_comm *world = idm_context_comm(context);
    const idm_rank_info *me = idm_context_rank_info(context, idm_comm_rank(world));
    const bool on_gpu = me->gpu >= 0;
    char device[24] = "cpu";
    if (on_gpu) snprintf(device, sizeof device, "cuda:%d", me->gpu);
    const idm_trainer_options options = {
        .size = sizeof options, .device = device, .isa = isa, .threads = me->threads};
    timed_probe timed[PROBE_COUNT] = {0};
    int batch = 0;
    idm_status status = choose_batch(world, &options, on_gpu, &batch, error);
    for (int i = 0; status == IDM_OK && i < PROBE_COUNT; i++)
        status = time_probe(world, &options, probes[i], batch, &timed[i], error);
    if (status == IDM_OK) status = idm_agree(world, solve_all(timed, on_gpu, rates, error), error);
    for (int i = 0; i < PROBE_COUNT; i++) idm_config_destroy(timed[i].config);
    return status;
}
