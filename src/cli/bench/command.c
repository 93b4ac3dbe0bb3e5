/* idembed bench */
#include <inttypes.h>
#include <stdio.h>

#include "base/choice.h"
#include "base/error.h"
#include "base/integers.h"
#include "cli/bench/op_timer.h"
#include "cli/commands.h"
#include "cli/options.h"

static const char usage[] =
    "usage: idembed bench [OPTIONS]\n"
    "\n"
    "Times the segment ops beside their nondeterministic mode and a plain copy. GB/s counts each "
    "input and\n"
    "output once; a ratio above 1 means that the deterministic op is the faster.\n"
    "\n"
    "  --op NAME                   sorted_sum, unsorted_sum, unsorted_max, sparse_sum,\n"
    "                              sparse_sum_gradient, sorted_mean, sorted_prod, sorted_max,\n"
    "                              sorted_argmax, unsorted_mean, lookup, max_gradient,\n"
    "                              compact_gradient or weight_gradient; by default all\n"
    "  --inner N                   values in a row; by default 1, 16 and 128\n"
    "  --length 4|256|skewed       the mean segment length, or one segment with half of the\n"
    "                              entries; by default all three. These three are repeatable\n"
    "  --dtype fp32|fp16|bf16|fp64\n"
    "  --values N                  in the data; by default 2^24\n"
    "  --runs N                    of which the median is taken; by default 5\n"
    "  --device cpu|cuda           --threads N           --isa portable|avx2|avx512|neon\n"
    "  --csv                       print CSV, with seconds and their range\n";

enum { OP = IDM_FIRST_OPTION, INNER, LENGTH, DTYPE, VALUES, RUNS, DEVICE, THREADS, ISA, CSV };
enum { MAX_INNERS = 16 };

static const struct option known_options[] = {
    {"op", required_argument, NULL, OP},         {"inner", required_argument, NULL, INNER},
    {"length", required_argument, NULL, LENGTH}, {"dtype", required_argument, NULL, DTYPE},
    {"values", required_argument, NULL, VALUES}, {"runs", required_argument, NULL, RUNS},
    {"device", required_argument, NULL, DEVICE}, {"threads", required_argument, NULL, THREADS},
    {"isa", required_argument, NULL, ISA},       {"csv", no_argument, NULL, CSV},
    {"help", no_argument, NULL, IDM_HELP},       {NULL, 0, NULL, 0}};

static const char *const dtypes[] = {"fp32", "fp16", "bf16", "fp64", NULL};

typedef struct arguments {
    idm_engine_options engine;
    uint32_t ops, lengths; /* a bit for each that was named */
    int64_t inners[MAX_INNERS];
    int inner_count, dtype;
    int64_t values, runs;
    bool csv, help;
} arguments;

static idm_status add_choice(const char *option, const char *word, const char *const *choices,
                             uint32_t *chosen, idm_error *error) {
    int index = 0;
    IDM_TRY(idm_choose(option, word, choices, &index, error));
    *chosen |= 1u << index;
    return IDM_OK;
}

static bool is_chosen(uint32_t chosen, int index) { return chosen == 0 || chosen >> index & 1; }

static idm_status take_option(void *context, int option, const char *value, idm_error *error) {
    arguments *a = context;
    switch (option) {
    case OP:
        return add_choice("--op", value, idm_timed_ops, &a->ops, error);
    case LENGTH:
        return add_choice("--length", value, idm_timed_lengths, &a->lengths, error);
    case INNER:
        if (a->inner_count == MAX_INNERS)
            return idm_fail(error, IDM_ERR_INVALID, "--inner is given over %d times", MAX_INNERS);
        return idm_read_positive("--inner", value, &a->inners[a->inner_count++], error);
    case DTYPE:
        return idm_choose("--dtype", value, dtypes, &a->dtype, error);
    case VALUES:
        return idm_read_positive("--values", value, &a->values, error);
    case RUNS:
        return idm_read_positive("--runs", value, &a->runs, error);
    case THREADS:
        return idm_read_positive("--threads", value, &a->engine.threads, error);
    case DEVICE:
        a->engine.device = value;
        break;
    case ISA:
        a->engine.isa = value;
        break;
    case CSV:
        a->csv = true;
        break;
    case IDM_HELP:
        a->help = true;
        break;
    default:
        return idm_fail(error, IDM_ERR_INVALID, "bench takes no operand, but got '%s'", value);
    }
    return IDM_OK;
}

static idm_status complete(arguments *a, idm_error *error) {
    static const int64_t usual[] = {1, 16, 128};
    if (a->inner_count == 0)
        for (; a->inner_count < IDM_COUNT_OF(usual); a->inner_count++)
            a->inners[a->inner_count] = usual[a->inner_count];
    if (a->values > INT32_MAX)
        return idm_fail(error, IDM_ERR_INVALID, "--values is %" PRId64 ", must be below 2^31",
                        a->values);
    for (int i = 0; i < a->inner_count; i++)
        if (a->inners[i] > a->values)
            return idm_fail(error, IDM_ERR_INVALID,
                            "--inner is %" PRId64 ", more than the %" PRId64 " values",
                            a->inners[i], a->values);
    return IDM_OK;
}

static void print_header(const arguments *a, const idm_engine *engine, double copy) {
    if (a->csv) {
        puts("op,inner,length,bytes,copy_bytes_per_second,seconds,least,most,control_seconds,"
             "control_least,control_most");
        return;
    }
    printf("%s, %" PRId64 " %s values, median of %" PRId64 " runs; a copy moves %.1f GB/s\n\n",
           idm_engine_description(engine), a->values, dtypes[a->dtype], a->runs, copy / 1e9);
    printf("%-20s %6s %7s %10s %9s %9s %6s\n", "op", "inner", "length", "ms", "GB/s", "control",
           "ratio");
}

static void print_row(const arguments *a, const char *op, int64_t inner, const char *length,
                      double copy, const idm_op_timing *t) {
    const idm_timing *own = &t->deterministic, *control = &t->control;
    const double gigabytes = (double)t->bytes / 1e9;
    if (a->csv) {
        printf("%s,%" PRId64 ",%s,%" PRId64 ",%.0f,%g,%g,%g,", op, inner, length, t->bytes, copy,
               own->seconds, own->least, own->most);
        if (t->has_control) printf("%g,%g,%g", control->seconds, control->least, control->most);
        puts(t->has_control ? "" : ",,");
    } else {
        printf("%-20s %6" PRId64 " %7s %10.3f %9.1f", op, inner, length, own->seconds * 1e3,
               gigabytes / own->seconds);
        if (t->has_control)
            printf(" %9.1f %6.2f", gigabytes / control->seconds, control->seconds / own->seconds);
        puts("");
    }
    fflush(stdout);
}

static idm_status time_grid(const arguments *a, const idm_engine *engine, idm_op_timer *timer,
                            idm_error *error) {
    double copy = 0.0;
    IDM_TRY(idm_op_timer_copy(timer, &copy, error));
    print_header(a, engine, copy);
    for (int i = 0; i < a->inner_count; i++) {
        for (int length = 0; idm_timed_lengths[length]; length++) {
            if (!is_chosen(a->lengths, length)) continue;
            IDM_TRY(idm_op_timer_shape(timer, a->inners[i], length, error));
            for (int op = 0; idm_timed_ops[op]; op++) {
                if (!is_chosen(a->ops, op)) continue;
                idm_op_timing timing;
                IDM_TRY(idm_op_timer_run(timer, op, &timing, error));
                print_row(a, idm_timed_ops[op], a->inners[i], idm_timed_lengths[length], copy,
                          &timing);
            }
        }
    }
    return IDM_OK;
}

idm_status idm_bench_command(int argc, char **argv, idm_comm *world, int *exit_status,
                             idm_error *error) {
    *exit_status = IDM_EXIT_DONE;
    arguments a = {.engine.size = sizeof a.engine, .values = 1 << 24, .runs = 5};
    IDM_TRY(idm_read_options(argc, argv, known_options, take_option, &a, error));
    if (a.help) {
        if (idm_comm_rank(world) == 0) fputs(usage, stdout);
        return IDM_OK;
    }
    if (idm_comm_size(world) > 1)
        return idm_fail(error, IDM_ERR_INVALID, "bench times one process; run it without mpirun");
    IDM_TRY(complete(&a, error));
    idm_engine *engine = NULL;
    idm_op_timer *timer = NULL;
    idm_status status = idm_engine_create(&a.engine, &engine, error);
    if (status == IDM_OK)
        status = idm_op_timer_create(engine, (idm_dtype)a.dtype, a.values, a.runs, &timer, error);
    if (status == IDM_OK) status = time_grid(&a, engine, timer, error);
    idm_op_timer_destroy(timer);
    idm_engine_destroy(engine);
    return status;
}
