/* idembed selftest */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/choice.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/scratch.h"
#include "cli/selftest/selftest.h"
#include "comm/launch.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "plan/plan.h"

static const char usage[] =
    "usage: [mpirun -np N] idembed selftest [OPTIONS]\n"
    "\n"
    "Checks this build on this machine against pinned digests of small segment ops and trainings.\n"
    "Each rank runs them alone on every instruction set and on its share of the host's GPUs; then\n"
    "the ranks train together with each sharding. It names the host and the rank that disagree.\n"
    "\n"
    "  --device cpu|cuda  only this device; a rank without a GPU then fails\n"
    "  --isa NAME         only this instruction set; implies the CPU\n"
    "  --scratch DIR      for a few small files, shared by all ranks; by default $TMPDIR or /tmp,\n"
    "                     but for ranks together on several hosts the working directory\n"
    "\n"
    "Exit status: 0 all agree, 1 something disagrees, 2 bad usage, 3 a failure while running.\n";

enum { DEVICE = IDM_FIRST_OPTION, ISA, SCRATCH };
enum { ANY_DEVICE, ONLY_CPU, ONLY_CUDA };
enum { MANY_THREADS = 3, NAMES_SIZE = 512 };

static const struct option known_options[] = {{"device", required_argument, NULL, DEVICE},
                                              {"isa", required_argument, NULL, ISA},
                                              {"scratch", required_argument, NULL, SCRATCH},
                                              {"help", no_argument, NULL, IDM_HELP},
                                              {NULL, 0, NULL, 0}};

typedef struct arguments {
    int device;
    const char *isa, *scratch_parent;
    bool help;
} arguments;

/* Of one engine or one sharding. */
typedef struct tally {
    int checks, faults;
    idm_error first_fault;
} tally;

/* Of one rank alone. The lists are names with commas. */
typedef struct finding {
    char host[72], good[NAMES_SIZE], bad[NAMES_SIZE];
    idm_error first_fault;
} finding;

static idm_status take_option(void *context, int option, const char *value, idm_error *error) {
    static const char *const devices[] = {"auto", "cpu", "cuda", NULL};
    arguments *a = context;
    if (option == IDM_OPERAND)
        return idm_fail(error, IDM_ERR_INVALID, "selftest takes no operand, but got '%s'", value);
    if (option == DEVICE) return idm_choose("--device", value, devices, &a->device, error);
    if (option == ISA) a->isa = value;
    if (option == SCRATCH) a->scratch_parent = value;
    if (option == IDM_HELP) a->help = true;
    return IDM_OK;
}

static idm_status read_arguments(int argc, char **argv, arguments *a, idm_error *error) {
    IDM_TRY(idm_read_options(argc, argv, known_options, take_option, a, error));
    if (!a->isa) return IDM_OK;
    if (a->device == ONLY_CUDA)
        return idm_fail(error, IDM_ERR_INVALID, "--isa is for the CPU, but --device is cuda");
    a->device = ONLY_CPU;
    return IDM_OK;
}

/* A loss that is not finite, or a GPU that fails, is a finding; other failures end the test. */
static idm_status count_check(tally *t, idm_status status, const idm_check *check,
                              const idm_error *error) {
    if (status != IDM_OK && status != IDM_ERR_NUMERIC && status != IDM_ERR_DEVICE) return status;
    t->checks++;
    if ((status == IDM_OK && check->found == check->pinned) || t->faults++ > 0) return IDM_OK;
    if (status == IDM_OK)
        idm_describe(&t->first_fault, "'%s' gives %016" PRIx64 ", not %016" PRIx64, check->name,
                     check->found, check->pinned);
    else
        idm_describe(&t->first_fault, "'%s' fails: %s", check->name, error->message);
    return IDM_OK;
}

static idm_status check_ops(idm_engine_options options, tally *t, idm_error *error) {
    idm_engine *engine = NULL;
    idm_check check = {.name = "starting"};
    options.threads = MANY_THREADS;
    idm_status status = idm_engine_create(&options, &engine, error);
    if (status != IDM_OK) return count_check(t, status, &check, error);
    for (int i = 0; i < idm_selftest_op_count() && status == IDM_OK; i++)
        status = count_check(t, idm_selftest_op(i, engine, &check, error), &check, error);
    idm_engine_destroy(engine);
    return status;
}

static idm_status check_trainings(idm_comm *comm, idm_trainer_options options,
                                  const char *directory, tally *t, idm_error *error) {
    for (int i = 0; i < idm_selftest_training_count(); i++) {
        idm_check check;
        options.threads = i % 2 == 0 && comm->size == 1 ? MANY_THREADS : 1;
        const idm_status status =
            idm_selftest_training(i, comm, &options, directory, &check, error);
        IDM_TRY(count_check(t, status, &check, error));
    }
    return IDM_OK;
}

static void add_name(char list[NAMES_SIZE], const char *name) {
    const size_t used = strlen(list);
    snprintf(list + used, NAMES_SIZE - used, "%s%s", used ? ", " : "", name);
}

static void record(finding *f, const char *engine, const tally *t) {
    if (t->faults > 0 && !*f->bad)
        idm_describe(&f->first_fault, "%s misses %d of %d checks; first, %s", engine, t->faults,
                     t->checks, t->first_fault.message);
    add_name(t->faults > 0 ? f->bad : f->good, engine);
}

/* On the instruction set `isa`, or if that is NULL on the GPU numbered `gpu`. */
static idm_status check_engine(idm_comm *alone, const char *isa, int gpu, const char *directory,
                               finding *f, idm_error *error) {
    const char *device = isa ? "cpu" : "cuda";
    const idm_engine_options engine = {sizeof engine, device, isa, .gpu = gpu};
    const idm_trainer_options trainer = {.size = sizeof trainer, .device = device, .isa = isa};
    alone->local_rank = gpu; /* by which a trainer picks its GPU */
    tally t = {.checks = 0};
    IDM_TRY(check_ops(engine, &t, error));
    IDM_TRY(check_trainings(alone, trainer, directory, &t, error));
    char gpu_name[24];
    snprintf(gpu_name, sizeof gpu_name, "cuda:%d", gpu);
    record(f, isa ? isa : gpu_name, &t);
    return IDM_OK;
}

/* The ranks of a host take its GPUs in turn, until each has had one and each GPU has been had. */
static idm_status check_gpus(const arguments *a, const idm_comm *world, idm_comm *alone,
                             const char *directory, finding *f, idm_error *error) {
    idm_error why_not = {""};
    const int gpus = idm_cuda_device_count(&why_not);
    for (int turn = world->local_rank; gpus > 0 && turn < idm_max(gpus, world->local_size);
         turn += world->local_size)
        IDM_TRY(check_engine(alone, NULL, turn % gpus, directory, f, error));
    if (gpus == 0 && a->device == ONLY_CUDA) {
        add_name(f->bad, "cuda");
        idm_describe(&f->first_fault, "there is no GPU: %s", why_not.message);
    } else if (gpus == 0 && world->rank == 0) {
        fprintf(stderr, "idembed: note: CUDA cannot run on rank 0: %s\n", why_not.message);
    }
    return IDM_OK;
}

static idm_status check_engines(const arguments *a, const idm_comm *world, idm_comm *alone,
                                const char *directory, finding *f, idm_error *error) {
    if (a->isa) return check_engine(alone, a->isa, 0, directory, f, error);
    for (int i = 0; a->device != ONLY_CUDA && idm_cpu_isa(i); i++)
        IDM_TRY(check_engine(alone, idm_cpu_isa(i), 0, directory, f, error));
    return a->device == ONLY_CPU ? IDM_OK : check_gpus(a, world, alone, directory, f, error);
}

/* Local, so that a fault stays with the rank that has it. */
static idm_status check_alone(const arguments *a, const idm_comm *world, finding *f,
                              idm_error *error) {
    idm_error host = {""};
    (void)gethostname(host.message, sizeof f->host - 1);
    idm_describe(&host, "%s", host.message);
    memcpy(f->host, host.message, sizeof f->host - 1);
    idm_comm *alone = NULL;
    idm_scratch scratch = {.is_mine = false};
    idm_status status = idm_comm_create_single(&alone, error);
    if (status == IDM_OK)
        status = idm_scratch_create(alone, a->scratch_parent, false, &scratch, error);
    if (status == IDM_OK) status = check_engines(a, world, alone, scratch.path, f, error);
    idm_scratch_remove(&scratch);
    idm_comm_destroy(alone);
    if (status == IDM_OK || world->size == 1) return status;
    return idm_fail(error, status, "rank %d on %s: %s", world->rank, f->host, error->message);
}

/* Neighbours with the same finding share a line. */
static void print_findings(const finding *all, int ranks) {
    for (int first = 0, end = 1; first < ranks; first = end++) {
        const finding *f = &all[first];
        while (end < ranks && !*f->bad && !*all[end].bad && !strcmp(all[end].host, f->host) &&
               !strcmp(all[end].good, f->good))
            end++;
        printf("%-8s  ", *f->bad ? "DIFFERS" : "ok");
        if (end - first > 1)
            printf("ranks %d-%d on %s: ", first, end - 1, f->host);
        else
            printf("rank %d on %s: ", first, f->host);
        if (*f->bad)
            printf("%s%s%s%s\n          %s\n", f->bad, *f->good ? " (but not " : "", f->good,
                   *f->good ? ")" : "", f->first_fault.message);
        else
            printf("%s\n", f->good);
    }
    fflush(stdout);
}

static idm_status check_each_rank(const arguments *a, idm_comm *world, int *bad_ranks,
                                  idm_error *error) {
    finding mine = {.host = ""}, *all = idm_calloc(world->size, sizeof *all);
    idm_status status =
        all ? check_alone(a, world, &mine, error) : idm_out_of_memory(error, "the findings");
    const idm_status rested = idm_launch_rest(error);
    status = idm_agree(world, rested == IDM_OK ? status : rested, error);
    if (status == IDM_OK) status = world->ops->all_gather(world, &mine, all, sizeof mine, error);
    for (int rank = 0; status == IDM_OK && rank < world->size; rank++)
        *bad_ranks += *all[rank].bad != '\0';
    if (status == IDM_OK && world->rank == 0) print_findings(all, world->size);
    free(all);
    return status;
}

/* Each rank on the engine that `idembed train` would give it. */
static idm_status check_together(const arguments *a, idm_comm *world, int *bad_shardings,
                                 idm_error *error) {
    idm_scratch scratch;
    idm_status status = idm_scratch_create(world, a->scratch_parent, false, &scratch, error);
    for (int s = IDM_SHARD_TABLE; status == IDM_OK && idm_sharding_names[s]; s++) {
        const idm_trainer_options options = {.size = sizeof options,
                                             .device = a->device == ONLY_CPU ? "cpu" : NULL,
                                             .isa = a->isa,
                                             .sharding = idm_sharding_names[s]};
        tally t = {.checks = 0};
        status = check_trainings(world, options, scratch.path, &t, error);
        *bad_shardings += t.faults > 0;
        if (status != IDM_OK || world->rank != 0) continue;
        printf("%-8s  %d ranks together: %s sharding\n", t.faults > 0 ? "DIFFERS" : "ok",
               world->size, options.sharding);
        if (t.faults > 0) printf("          %s\n", t.first_fault.message);
        fflush(stdout);
    }
    idm_scratch_remove(&scratch);
    return status;
}

static void print_verdict(int ranks, int bad_ranks, int bad_shardings) {
    if (bad_ranks > 0)
        printf("\n%d of %d rank%s cannot reproduce", bad_ranks, ranks, ranks == 1 ? "" : "s");
    else if (bad_shardings > 0)
        printf("\nEach rank is right alone, but together they cannot reproduce");
    else
        printf("\nAll agree with");
    printf(" the pinned digests of numerics version %d.\n", idm_numerics_version());
}

idm_status idm_selftest_command(int argc, char **argv, idm_comm *world, int *exit_status,
                                idm_error *error) {
    *exit_status = IDM_EXIT_DONE;
    arguments a = {.device = ANY_DEVICE};
    IDM_TRY(idm_agree(world, read_arguments(argc, argv, &a, error), error));
    if (a.help) {
        if (world->rank == 0) fputs(usage, stdout);
        return IDM_OK;
    }
    int bad_ranks = 0, bad_shardings = 0;
    IDM_TRY(check_each_rank(&a, world, &bad_ranks, error));
    /* With a faulty rank among them, the ranks together have nothing more to tell. */
    if (world->size > 1 && bad_ranks == 0)
        IDM_TRY(check_together(&a, world, &bad_shardings, error));
    if (world->rank == 0) print_verdict(world->size, bad_ranks, bad_shardings);
    if (bad_ranks > 0 || bad_shardings > 0) *exit_status = IDM_EXIT_DIFFERENT;
    return IDM_OK;
}
