/* How a command of the program declares its arguments, and what it receives when it runs.
 *
 * A process runs one command once, so each command keeps its flags in static variables, and its
 * table of options points to them. */
#ifndef IDM_CLI_COMMAND_H
#define IDM_CLI_COMMAND_H

#include <stdbool.h>

#include "base/error.h"
#include "idembed/idembed.h"

enum {
    IDM_EXIT_DONE = 0,
    IDM_EXIT_DIFFERENT = 1,
    IDM_EXIT_BAD_INPUT = 2,
    IDM_EXIT_RUN_FAILED = 3,
    IDM_EXIT_UNFINISHED = 4
};

typedef struct idm_texts {
    const char **items;
    size_t count;
} idm_texts;

/* An option sets exactly one of the members from `flag` to `take`. */
typedef struct idm_option {
    const char *name;  /* with its dashes; NULL ends a table */
    bool *flag;        /* the option has no value */
    const char **text; /* the last value counts */
    idm_texts *texts;  /* the option is repeatable */
    int64_t *number;   /* a whole number from 1 */
    int *choice;       /* an index into `choices` */
    idm_status (*take)(const struct idm_option *option, const char *value, idm_error *error);

    void *target;               /* for `take` to use */
    const char *const *choices; /* the allowed words, and then NULL */
    int64_t most;               /* the largest allowed number; 0 for no limit */
    const char *implied;        /* if set, a value must follow '=', and this is the default */
    const char *required; /* if set, a text or number must be given; this is its placeholder */
} idm_option;

/* The parsed command line, apart from the command's own options. */
typedef struct idm_invocation {
    int argc;
    char **argv; /* argv[0] is the command's name */
    idm_comm *world;
    bool is_rank_0;
    idm_texts operands, overrides;
    idm_trainer_options trainer;
    const char *timeout;
    bool help;
    idm_config *config; /* set by idm_load_config */
    int exit_status;    /* a command that returns IDM_OK may have changed it from IDM_EXIT_DONE */
} idm_invocation;

typedef struct idm_command {
    const char *name, *synopsis, *purpose; /* for the list of commands */
    const char *usage;                     /* for the command's own --help */
    const idm_option *options;
    size_t least_operands, most_operands;
    const char *needs, *takes; /* complete "NAME needs ..." and "NAME takes ..." in errors */
    bool has_set;              /* it accepts --set */
    bool has_trainer_options;  /* it accepts --device, --threads and the like */
    bool on_rank_0;            /* the other ranks only wait for the result */
    void (*before_launch)(void);
    /* Unless `on_rank_0`, this is collective, and returns one status on all ranks. */
    idm_status (*run)(idm_invocation *call, idm_error *error);
} idm_command;

#define IDM_TAKES_ONE_CONFIG                                                                       \
    .least_operands = 1, .most_operands = 1, .needs = "a CONFIG", .takes = "one CONFIG",           \
    .has_set = true

extern const idm_command idm_init_command, idm_prepare_command, idm_train_command, idm_eval_command,
    idm_predict_command, idm_report_command, idm_plan_command, idm_diff_command, idm_verify_command,
    idm_inspect_command, idm_export_command, idm_selftest_command, idm_bench_command;

/* clang-format off */
#define IDM_TRAINER_USAGE \
    "  --set KEY=VALUE             override a config value, as in --set train.batch=256; repeatable\n" \
    "\n" \
    "These change the speed, and never the result:\n" \
    "  --device auto|cpu|cuda      auto takes a GPU if there is one, by local rank\n" \
    "  --threads N                 per rank; by default the rank's share of the cores\n" \
    "  --isa portable|avx2|avx512|neon\n" \
    "                              by default the fastest that the CPU has\n" \
    "  --comm auto|mpi|nccl        auto takes NCCL if every rank has a GPU of its own\n" \
    "  --sharding auto|table|column|row|replicated\n" \
    "                              auto balances memory, lookups and traffic\n" \
    "  --plan FILE                 place the tables as a file from 'idembed plan' says\n" \
    "  --table-memory SIZE         of rows and their state on a rank's device, as 8GB or 512MiB; the\n" \
    "                              largest tables go behind a cache, as they do if they do not fit\n" \
    "  --table-dir DIR             for the other rows; by default host memory beside a GPU, and\n" \
    "                              otherwise $TMPDIR or /var/tmp\n" \
    "  --timeout SECONDS           end the job when a rank is this late; 1800 by default, 0 for never\n"
/* clang-format on */

/* Reads `call->argv` into the command's variables and into `call`. Release them either way. */
IDM_NODISCARD idm_status idm_read_arguments(const idm_command *command, idm_invocation *call,
                                            idm_error *error);
void idm_release_arguments(const idm_command *command, idm_invocation *call);

/* Stores `value` as if the option had been given with it. */
IDM_NODISCARD idm_status idm_take_option(const idm_option *option, const char *value,
                                         idm_error *error);

/* These two are an option's `take`. They add the items of a list with commas, each once, to the
 * idm_words or the idm_numbers that are its target. */
IDM_NODISCARD idm_status idm_take_words(const idm_option *option, const char *list,
                                        idm_error *error);
IDM_NODISCARD idm_status idm_take_numbers(const idm_option *option, const char *list,
                                          idm_error *error);

/* A `take` for a number of bytes with a unit, whose target is an int64_t. */
IDM_NODISCARD idm_status idm_take_size(const idm_option *option, const char *text,
                                       idm_error *error);

/* Fails with "COMMAND needs WHAT", and points to the command's help. */
IDM_NODISCARD idm_status idm_missing_argument(const idm_invocation *call, const char *what,
                                              idm_error *error);

/* Local: loads the file into `call->config`, with the overrides of --set. */
IDM_NODISCARD idm_status idm_load_config(idm_invocation *call, const char *path, idm_error *error);

#endif
