/* A problem in one engine's memory. Inputs end where their allocation does, for the sanitizers.
 * Outputs and the workspace, which is no larger than measured, hold garbage between guard bytes. */
#ifndef IDM_TESTS_SEGMENT_TRIAL_H
#define IDM_TESTS_SEGMENT_TRIAL_H

#include "tests/segment/problem.h"

/* The arguments of the call are open to change before trial_call. */
typedef struct trial {
    const engine *on;
    const problem *p;
    idm_segment_spec spec;
    idm_lookup_options lookup;
    const void *gradient;
    void *out, *unique;
    int64_t *count;
    idm_call call;
    idm_error error;

    const void **parts;
    struct placed *arrays;
    int array_count;
} trial;

trial trial_open(const engine *on, const problem *p);

/* The op's own status. These two use nothing of cmocka, so any thread may call them. */
idm_status trial_call(trial *t);
/* The same, or the verdict if the call has one. */
idm_status trial_run(trial *t);

answer trial_answer(const trial *t);

/* Fails if a guard or an input has changed. */
void trial_close(trial *t);

/* All of the above, for a problem that must succeed. */
answer solve(const engine *on, const problem *p);
void expect_answer(const engine *on, const problem *p, const answer *want);

#endif
