/* The options that train, eval and predict share: --set, and those that decide only the speed. */
#ifndef IDM_CLI_TRAIN_OPTIONS_H
#define IDM_CLI_TRAIN_OPTIONS_H

#include <stdbool.h>

#include "cli/late_ranks.h"
#include "cli/options.h"
#include "idembed/trainer.h"

/* A command numbers its own from IDM_FIRST_OWN_OPTION. */
enum {
    IDM_OPTION_SET = IDM_FIRST_OPTION,
    IDM_OPTION_DEVICE,
    IDM_OPTION_THREADS,
    IDM_OPTION_ISA,
    IDM_OPTION_COMM,
    IDM_OPTION_SHARDING,
    IDM_OPTION_PLAN,
    IDM_FIRST_OWN_OPTION
};

/* clang-format off */
/* The end of a command's list of options. */
#define IDM_SHARED_OPTIONS                                          \
    {"set", required_argument, NULL, IDM_OPTION_SET},               \
    {"device", required_argument, NULL, IDM_OPTION_DEVICE},         \
    {"threads", required_argument, NULL, IDM_OPTION_THREADS},       \
    {"isa", required_argument, NULL, IDM_OPTION_ISA},               \
    {"comm", required_argument, NULL, IDM_OPTION_COMM},             \
    {"sharding", required_argument, NULL, IDM_OPTION_SHARDING},     \
    {"plan", required_argument, NULL, IDM_OPTION_PLAN},             \
    {"help", no_argument, NULL, IDM_HELP},                          \
    {NULL, 0, NULL, 0}
/* clang-format on */

#define IDM_SHARED_USAGE                                                                           \
    "  --set KEY=VALUE             override a config value, as in --set train.batch=256; "         \
    "repeatable\n"                                                                                 \
    "\n"                                                                                           \
    "These change the speed, and never the result:\n"                                              \
    "  --device auto|cpu|cuda      auto takes a GPU if there is one, by local rank\n"              \
    "  --threads N                 per rank; by default the rank's share of the cores\n"           \
    "  --isa portable|avx2|avx512|neon\n"                                                          \
    "                              by default the fastest that the CPU has\n"                      \
    "  --comm auto|mpi|nccl        auto takes NCCL if every rank has a GPU of its own\n"           \
    "  --sharding auto|table|column|row|replicated\n"                                              \
    "                              auto balances memory, lookups and traffic\n"                    \
    "  --plan FILE                 place the tables as a file from 'idembed plan' "                \
    "says\n" IDM_TIMEOUT_USAGE

typedef struct idm_shared_arguments {
    const char **overrides; /* for the caller to free; NULL if there was no memory */
    size_t override_count;
    idm_trainer_options trainer;
    bool help;
} idm_shared_arguments;

idm_shared_arguments idm_shared_arguments_start(int argc);

IDM_NODISCARD idm_status idm_take_shared_option(idm_shared_arguments *arguments, int option,
                                                const char *value, idm_error *error);

#endif
