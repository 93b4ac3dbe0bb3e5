/* The engines that the tests of the segment API run on: every instruction set with 1, 2, 3 and 7
 * threads, named like "avx2/3", and "cuda", which is the host stand-in or a real GPU.
 *
 *   PROGRAM 'PATTERN'   runs the tests whose names match; * and ? are wildcards
 *   IDM_ENGINE=WORD     uses only the engines whose names contain WORD
 *   IDM_SEEDS=N         draws N times as many random problems
 *   IDM_SEED=N          runs only that seed of each test, on every engine
 *   IDM_VERBOSE=1       prints each problem before it runs, to find one that crashes
 *   IDM_MATRIX_THIN=1   runs a fifth of the problems, for slow builds
 *
 * A failure prints the engine, the seed, the whole spec and the first element that differs. */
#ifndef IDM_TESTS_SEGMENT_RIG_H
#define IDM_TESTS_SEGMENT_RIG_H

#include "idembed/segment.h"
#include "tests/support/testing.h"

/* As fail_msg, but analysers know that it does not return. */
#define rig_fail(...)                                                                              \
    do {                                                                                           \
        fail_msg(__VA_ARGS__);                                                                     \
        abort();                                                                                   \
    } while (0)

typedef struct engine {
    idm_engine *handle;
    char name[32];
    bool cuda;
    bool standin;          /* for CUDA or AVX-512: too slow for many large problems */
    int variant, variants; /* among the thread counts of its instruction set */
} engine;

/* cmocka's group fixtures. Opening prints the engines' names. */
int rig_open(void **state);
int rig_close(void **state);

void rig_filter_tests(int argc, char **argv);

/* The engines end with one that has no handle. */
const engine *rig_engines(void);

/* The thread counts of an instruction set take turns; "cuda" has every turn. */
bool rig_has_turn(const engine *on, int64_t turn);

/* Whether a slow build leaves out this turn of a loop over random problems. */
bool rig_thins_out(int64_t turn);

/* An integer from the environment. */
int64_t rig_setting(const char *variable, int64_t fallback);

#endif
