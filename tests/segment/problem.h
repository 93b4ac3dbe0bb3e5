/* One call of the segment API with its inputs in host memory, and what it should write. */
#ifndef IDM_TESTS_SEGMENT_PROBLEM_H
#define IDM_TESTS_SEGMENT_PROBLEM_H

#include "tests/reference/segments.h"
#include "tests/segment/rig.h"

typedef enum segment_op {
    OP_REDUCE,
    OP_LOOKUP,
    OP_GRADIENT,
    OP_COMPACT_GRADIENT,
    OP_WEIGHT_GRADIENT,
    OP_ACTIVATE /* of the spec's rows * dim elements */
} segment_op;

typedef struct problem {
    int64_t seed;
    idm_segment_spec spec;
    idm_lookup_options lookup;
    const void *gradient;
    uint64_t misaligned; /* bit i: the engine's i-th array is aligned to its type only */
    segment_op op;
    bool deferred; /* with a verdict */
    bool nondeterministic;
    bool in_place;
    struct allocation *allocations;
} problem;

/* `count` and `unique` are those of a compact gradient. */
typedef struct answer {
    void *out, *unique;
    int64_t count;
} answer;

problem problem_of(segment_op op, int64_t seed);

/* Zeroed memory that lasts as long as the problem; NULL if `count` is 0. */
void *problem_array(problem *p, int64_t count, int64_t size);
void problem_release(problem *p);

/* The length of spec.segments. */
int64_t problem_given_count(const problem *p);
/* The room that `out` needs, in elements, and their size. */
int64_t problem_out_count(const problem *p);
int64_t problem_out_size(const problem *p);

/* Lasts until the next call. */
const char *problem_text(const problem *p);

answer reference_answer(const problem *p);
void answer_release(answer *a);

void expect_same_bytes(const engine *on, const problem *p, const answer *got, const answer *want);

#endif
