/* What a variant of the invariance matrix is written with.
 *
 * Every file here whose name begins with "variants" is part of test_matrix. To add a variant, write
 * a MATRIX_TEST with digests of 0, run it with IDM_MATRIX_ONLY set to its name, and pin the four
 * that its cells print, if they all print the same. */
#ifndef IDM_TESTS_INVARIANCE_MATRIX_H
#define IDM_TESTS_INVARIANCE_MATRIX_H

#include "config/config.h"
#include "idembed/idembed.h"
#include "tests/support/ranks.h"

#define WORKLOAD IDM_SOURCE_DIR "/tests/invariance/workload.yaml"

enum { MAX_OVERRIDES = 16, MAX_ENGINES = 8, PATH_SIZE = 96, PARENT_STEPS = 2 };

typedef struct variant {
    const char *overrides[MAX_OVERRIDES]; /* of the workload */
    /* XXH3 of the files. That of any best.safetensors is XORed into `metrics`. */
    uint64_t checkpoint, metrics, trace;
    uint64_t tensors; /* of the checkpoint after its header, which no new format may change */
} variant;

/* Which cells to run. */
typedef struct cut {
    int ranks[6];             /* ended by 0 */
    const char *const *plans; /* ended by NULL */
    bool every_thread_count;  /* for the first two plans; else they take turns */
    int first_engine, end_engine;
} cut;

/* Sets further options of one job, differently as `turn` goes on. */
typedef void adjustment(idm_trainer_options *options, int turn);

extern const char *const every_plan[];
extern char directory[];                         /* that all ranks share */
extern idm_trainer_options engines[MAX_ENGINES]; /* the CPU's, fastest last, and then CUDA's */
extern int cpu_engines, engine_count, gpus;
extern bool thin;

const char *path_of(const char *file, char path[PATH_SIZE]);

/* Collective. A cell with two threads stops after its first step, and resumes on another plan. */
void expect_one_result_with(const variant *v, const cut *c, adjustment *adjust);

static inline void expect_one_result(const variant *v, const cut *c) {
    expect_one_result_with(v, c, NULL);
}

void add_test(const char *name, CMUnitTestFunction test);

/* Defines a test, and adds it to the program. */
#define MATRIX_TEST(name)                                                                          \
    static void name(void **state);                                                                \
    __attribute__((constructor)) static void add_##name(void) { add_test(#name, name); }           \
    static void name(__attribute__((unused)) void **state)

#endif
