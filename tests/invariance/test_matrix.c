/* The invariance matrix: every way to run a config writes the same checkpoint, metrics and trace.
 *
 * One launch of seven ranks covers all cells of one build. The digests are pinned, so builds by
 * other compilers, with other flags and on other machines join the matrix by passing. On CUDA and
 * the AVX-512 stand-in the plans and the thread counts take turns. Slow builds set IDM_MATRIX_THIN;
 * then they do everywhere. An emulator can afford less: a smaller launch leaves out the cells with
 * more ranks, and an argument names tests to skip. A test that is left with no cell fails.
 * IDM_MATRIX_ONLY names the only tests to run. matrix.h says how to add one. */
#include <inttypes.h>
#include <unistd.h>
#include <xxhash.h>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/invariance/matrix.h"

enum { MAX_TESTS = 64, MAX_THREADS = 3 };

const char *const every_plan[] = {"table", "row", "column", "replicated", "mixed", NULL};

char directory[] = "/tmp/idembed-matrix-XXXXXX";
idm_trainer_options engines[MAX_ENGINES];
int cpu_engines, engine_count, gpus;
bool thin;

static struct CMUnitTest tests[MAX_TESTS];
static size_t test_count;

void add_test(const char *name, CMUnitTestFunction test) {
    if (test_count == MAX_TESTS) abort();
    tests[test_count++] = (struct CMUnitTest){.name = name, .test_func = test};
}

const char *path_of(const char *file, char path[PATH_SIZE]) {
    snprintf(path, PATH_SIZE, "%s/%s", directory, file);
    return path;
}

static uint64_t digest_of_rest(FILE *file) {
    static char bytes[1 << 16];
    XXH3_state_t *state = XXH3_createState();
    XXH3_64bits_reset(state);
    for (size_t got = 0; (got = fread(bytes, 1, sizeof bytes, file)) > 0;)
        XXH3_64bits_update(state, bytes, got);
    const uint64_t digest = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return digest;
}

/* Removes the file. Unless `tensors` is NULL, it gets the digest of what follows the header. */
static uint64_t digest_of(const char *name, uint64_t *tensors) {
    char path[PATH_SIZE];
    FILE *file = fopen(path_of(name, path), "rb");
    if (!file) return 0;
    const uint64_t digest = digest_of_rest(file);
    long header = 0;
    if (tensors && fseek(file, 0, SEEK_SET) == 0 && fread(&header, sizeof header, 1, file) == 1 &&
        fseek(file, header, SEEK_CUR) == 0)
        *tensors = digest_of_rest(file);
    fclose(file);
    unlink(path);
    return digest;
}

/* Three kinds of placement at once, and other ones at each turn. With fewer ranks than slices, a
 * rank holds several of one table. */
static void write_mixed_plan(const idm_config *config, int ranks, int turn, const char *path) {
    FILE *file = fopen(path, "w");
    fprintf(file, "{\"plan_format\": 1, \"ranks\": %d, \"tables\": {", ranks);
    for (int t = 0; t < config->table_count; t++) {
        const int rank = (turn + 2 * t) % ranks, kind = (turn + t) % 5;
        fprintf(file, "%s\"%s\": {\"sharding\": ", t ? ", " : "", config->tables[t].name);
        if (kind == 0 || kind == 3)
            fprintf(file, "\"column\", \"rank\": %d, \"slice_dim\": %d}", rank, kind ? 8 : 4);
        else if (kind == 4)
            fprintf(file, "\"table\", \"rank\": %d}", rank);
        else
            fprintf(file, "\"%s\"}", kind == 1 ? "replicated" : "row");
    }
    fprintf(file, "}}\n");
    fclose(file);
}

typedef struct cell {
    idm_trainer_options options;
    const char *plan;
    const char *first_plan; /* if set, the run takes one step on it, stops, and is resumed */
    int turn;
    adjustment *adjust; /* or NULL */
} cell;

static idm_status run_on_plan(const idm_config *config, idm_comm *comm, const cell *c,
                              const char *plan, const idm_run_options *run, idm_error *error) {
    char path[PATH_SIZE];
    idm_trainer_options options = c->options;
    if (strcmp(plan, "mixed") == 0)
        options.plan = path_of("plan.json", path);
    else
        options.sharding = plan;
    if (c->adjust) c->adjust(&options, c->turn + (int)options.threads + (run->resume != 0));
    if (options.plan && idm_comm_rank(comm) == 0)
        write_mixed_plan(config, idm_comm_size(comm), c->turn, options.plan);
    return idm_run(config, comm, &options, run, error);
}

/* Returns 1 on rank 0 if the cell fails. */
static int run_cell(const idm_config *config, const variant *v, idm_comm *comm, const cell *c) {
    const idm_run_options whole = {.size = sizeof whole, .directory = directory, .overwrite = 1};
    idm_run_options first = whole,
                    rest = {.size = sizeof rest, .directory = directory, .resume = 1};
    first.stop_after = config->train.continue_from ? PARENT_STEPS + 1 : 1;
    idm_error error = {""};
    idm_status status =
        c->first_plan ? run_on_plan(config, comm, c, c->first_plan, &first, &error) : IDM_OK;
    if (status == IDM_OK)
        status = run_on_plan(config, comm, c, c->plan, c->first_plan ? &rest : &whole, &error);
    if (idm_comm_rank(comm) != 0) return 0;
    uint64_t tensors = 0;
    const uint64_t checkpoint = digest_of("checkpoint.safetensors", &tensors),
                   metrics = digest_of("metrics.jsonl", NULL) ^ digest_of("best.safetensors", NULL),
                   trace = digest_of("trace.jsonl", NULL);
    if (status == IDM_OK && checkpoint == v->checkpoint && metrics == v->metrics &&
        trace == v->trace && tensors == v->tensors)
        return 0;
    printf("differs: %d ranks, %" PRId64
           " threads, %s plan after %s, turn %d, %s over %s: 0x%016" PRIx64 ", 0x%016" PRIx64
           ", 0x%016" PRIx64 ", 0x%016" PRIx64 " %s\n",
           idm_comm_size(comm), c->options.threads, c->plan, c->first_plan ? c->first_plan : "none",
           c->turn, c->options.isa ? c->options.isa : c->options.device, c->options.comm,
           checkpoint, metrics, trace, tensors, error.message);
    return 1;
}

/* Engines that cannot afford every plan take the next few each time, and so get to them all. */
static bool takes_plan(int engine, int plan, int plan_count, int turn) {
    const bool is_slow = !engines[engine].isa || strstr(engines[engine].isa, "standin");
    const int few = thin && is_slow ? 1 : 2;
    return !(thin || is_slow) || (plan + few * (turn + 2 * engine)) % plan_count < few;
}

static int plans_in(const cut *c) {
    int count = 0;
    while (c->plans[count]) count++;
    return count;
}

/* A lower bound on the cells of a cut on `ranks`, worked out apart from the loops that run them. */
static int fewest_cells(const cut *c, int ranks) {
    int cells = 0;
    for (int engine = c->first_engine; engine < c->end_engine; engine++) {
        const bool is_cuda = engine >= cpu_engines;
        const bool takes_turns = thin || is_cuda || strstr(engines[engine].isa, "standin");
#ifdef IDM_SANITIZE
        if (engine < cpu_engines - 1) continue;
#endif
        if (is_cuda && engine == engine_count - 1 && ranks > gpus) continue;
        cells +=
            takes_turns ? 1 : plans_in(c) + (c->every_thread_count ? 2 * (MAX_THREADS - 1) : 0);
    }
    return cells;
}

static int run_cells(const idm_config *config, const variant *v, const cut *c, adjustment *adjust,
                     idm_comm *comm, int turn, int *cells) {
    const int plan_count = plans_in(c);
    int faults = 0;
    for (int engine = c->first_engine; engine < c->end_engine; engine++) {
        cell next = {.options = engines[engine], .turn = turn + engine, .adjust = adjust};
        if (!strcmp(next.options.comm, "nccl") && idm_comm_size(comm) > gpus) continue;
#ifdef IDM_SANITIZE
        /* The ops' own tests take the other instruction sets through the sanitizers. */
        if (engine < cpu_engines - 1) continue;
#endif
        const bool is_fast = next.options.isa && !strstr(next.options.isa, "standin");
        for (int p = 0; p < plan_count; p++) {
            if (!takes_plan(engine, p, plan_count, turn)) continue;
            for (int threads = 1; threads <= MAX_THREADS; threads++) {
                if (!(is_fast && c->every_thread_count && p < 2) &&
                    (engine + p + idm_comm_size(comm)) % MAX_THREADS != threads - 1)
                    continue;
                next.options.threads = threads;
                next.plan = c->plans[p];
                next.first_plan =
                    threads == 2 && plan_count > 1 ? c->plans[(p + 1) % plan_count] : NULL;
                faults += run_cell(config, v, comm, &next);
                ++*cells;
            }
        }
    }
    return faults;
}

void expect_one_result_with(const variant *v, const cut *c, adjustment *adjust) {
    static int turn;
    idm_error error;
    idm_config *config = NULL;
    size_t count = 0;
    while (count < MAX_OVERRIDES && v->overrides[count]) count++;
    assert_ok(idm_config_load(WORKLOAD, v->overrides, count, &config, &error));
    int faults = 0, cells = 0, fewest = 0;
    const int launched = sum_over_ranks(1);
    for (const int *ranks = c->ranks; *ranks && *ranks <= launched; ranks++, turn++) {
        idm_comm *comm = first_ranks(*ranks);
        const int mine = comm ? run_cells(config, v, c, adjust, comm, turn, &cells) : 0;
        idm_comm_destroy(comm);
        faults += sum_over_ranks(mine);
        fewest += fewest_cells(c, *ranks);
    }
    cells = sum_over_ranks(world_rank() == 0 ? cells : 0);
    idm_config_destroy(config);
    print_message("%d of %d cells have the pinned bytes\n", cells - faults, cells);
    assert_int_equal(faults, 0);
    assert_true(fewest > 0);
    assert_in_range(cells, fewest, INT32_MAX);
}

static void list_engines(void) {
    const idm_trainer_options cpu = {.size = sizeof cpu, .device = "cpu", .comm = "mpi"};
    for (; idm_cpu_isa(engine_count); engine_count++) {
        engines[engine_count] = cpu;
        printf("engine: %s\n", engines[engine_count].isa = idm_cpu_isa(engine_count));
    }
    cpu_engines = engine_count;
    idm_error why_not = {""};
    gpus = idm_cuda_device_count(&why_not);
    printf("engine: CUDA on %d devices, over MPI and NCCL %s\n", gpus, why_not.message);
    if (gpus == 0) return;
    engines[engine_count++] =
        (idm_trainer_options){.size = sizeof cpu, .device = "cuda", .comm = "mpi"};
    engines[engine_count++] =
        (idm_trainer_options){.size = sizeof cpu, .device = "cuda", .comm = "nccl"};
}

int main(int argc, char **argv) {
    start_ranks();
    if (argc > 1) cmocka_set_skip_filter(argv[1]);
    cmocka_set_test_filter(getenv("IDM_MATRIX_ONLY"));
    share_new_directory(directory);
    thin = getenv("IDM_MATRIX_THIN") != NULL;
    list_engines();
    const int failed = _cmocka_run_group_tests("matrix", tests, test_count, NULL, NULL);
    remove_shared_directory(directory);
    MPI_Finalize();
    return failed;
}
