/* One rank's GPU fails at one CUDA or NCCL call after another of a step with uneven shares. Every
 * rank must get the failure from the same call. With IDM_EVERY_CALL set, no call is passed over. */
#include <stdatomic.h>

#include "tests/standin/standin.h"
#include "tests/support/ranks.h"
#include "tests/tables/caller.h"

enum { VICTIM = 1, CALLS_APART = 19 };

static atomic_int calls_left;
static idm_standin_fault fault;

/* The number of polls varies, so they do not count. */
static idm_standin_fault choose_fault(const char *name) {
    const bool polls = strstr(name, "Query") || !strcmp(name, "cudaSetDevice") ||
                       !strcmp(name, "ncclCommGetAsyncError");
    return !polls && calls_left-- == 0 ? fault : IDM_STANDIN_NO_FAULT;
}

#define COUNTED(call)                                                                              \
    do {                                                                                           \
        const idm_status status = (call);                                                          \
        if (status != IDM_OK) return status;                                                       \
        ++*passed;                                                                                 \
    } while (0)

static idm_status take_step(caller *c, idm_lookup *lookup, int *passed, idm_error *error) {
    const double lr = 0.1;
    const int64_t row = 0;
    COUNTED(idm_lookup_distribute(lookup, &c->input, error));
    COUNTED(idm_lookup_forward(lookup, c->at->out, IDM_ON_HOST, error));
    COUNTED(idm_lookup_want_weight_gradient(lookup, c->at->weight_gradient, IDM_ON_HOST, error));
    COUNTED(idm_lookup_backward(lookup, c->at->gradient, IDM_ON_HOST, error));
    COUNTED(idm_tables_update(c->tables, &lr, 1, error));
    COUNTED(idm_tables_read_rows(c->tables, 3, &row, 1, c->at->out, error));
    return IDM_OK;
}

/* Returns whether the fault has ended the step. */
static bool try_fault(const job *j, idm_comm *comm, const idm_tables_options *options, int call) {
    static const idm_share shares[] = {{0, 7}, {7, SHORT_BATCH - 7}};
    idm_error error;
    idm_tables *tables = NULL;
    idm_lookup *lookup = NULL;
    assert_ok(idm_tables_create(&j->config, comm, options, &tables, &error));
    assert_ok(idm_lookup_create(tables, 0, &lookup, &error));
    caller *c = caller_create(tables, j, &j->steps[1], &shares[world_rank()],
                              (caller_layout){LENGTHS32, true, IDM_ON_HOST, WIDTH});
    int passed = 0;
    calls_left = call;
    fault = call % 2 ? IDM_STANDIN_GPU_FAILS : IDM_STANDIN_GPU_FAILS_QUIETLY;
    if (world_rank() == VICTIM) idm_standin_choose_faults(choose_fault);
    const idm_status status = take_step(c, lookup, &passed, &error);
    const bool has_struck = sum_over_ranks(world_rank() == VICTIM && calls_left < 0);
    calls_left = -1;
    caller_destroy(c);
    idm_tables_destroy(tables);
    idm_standin_choose_faults(NULL);

    /* A fault after the last wait goes unseen. */
    const bool right = status == IDM_OK || (has_struck && status == IDM_ERR_DEVICE &&
                                            strstr(error.message, "an illegal memory access"));
    if (sum_over_ranks(!right) || sum_over_ranks(world_rank() ? passed : -passed))
        fail_msg("%s, %s, call %d: status %d after %d calls, %s", options->comm, options->sharding,
                 call, status, passed, status == IDM_OK ? "" : error.message);
    return status != IDM_OK;
}

static void a_gpus_failure_ends_the_same_call_on_all_ranks(void **state) {
    (void)state;
    const idm_tables_options ways[] = {
        {sizeof *ways, "cuda", .threads = 1, .comm = "mpi", .sharding = "column"},
        {sizeof *ways, "cuda", .threads = 1, .comm = "nccl", .sharding = "replicated"},
        {sizeof *ways, "cuda", .threads = 1, .comm = "nccl", .sharding = "row"},
        {sizeof *ways, "cuda", .threads = 1, .comm = "mpi", .sharding = "row"},
        {sizeof *ways, "cuda", .threads = 1, .comm = "mpi", .sharding = "table"}};
    const int apart = getenv("IDM_EVERY_CALL") ? 1 : CALLS_APART;
    job *j = job_create(IDM_ADAGRAD);
    idm_comm *comm = first_ranks(2);
    for (int i = 0; i < 5; i++) {
        /* From the third way on, two of the tables are keyed. */
        for (idm_table *t = j->tables; i == 2 && t < j->tables + TABLES; t += 2)
            t->keyed = true, t->rows = 0, t->admit_after = 2, t->max_rows = 9;
        int call = 0;
        while (try_fault(j, comm, &ways[i], call)) call += apart;
        print_message("%s: the faults up to call %d ended the step\n", ways[i].comm, call);
        assert_true(call > 100);
    }
    idm_comm_destroy(comm);
    free(j);
}

int main(void) {
    start_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gpus_failure_ends_the_same_call_on_all_ranks)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failed;
}
