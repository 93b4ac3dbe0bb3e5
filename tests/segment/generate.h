/* Seeded random problems, all of them valid. */
#ifndef IDM_TESTS_SEGMENT_GENERATE_H
#define IDM_TESTS_SEGMENT_GENERATE_H

#include "tests/segment/problem.h"

typedef enum family {
    SUMS,      /* sum, mean and sqrtn over sorted ids or offsets */
    EXTREMES,  /* likewise max, min, prod and the positions */
    UNSORTED,  /* every reduction */
    ACTIVATED, /* every activation with every reduction */
    LOOKUPS,
    DENSE_GRADIENTS,
    COMPACT_GRADIENTS,
    WEIGHT_GRADIENTS,
    EXTREME_GRADIENTS,
    ACTIVATIONS,
    FAMILY_COUNT
} family;

typedef enum scale {
    NOTHING, /* no entries, no segments or no columns */
    SMALL,   /* up to a few thousand entries */
    BROAD,   /* hundreds or thousands of columns */
    SCALARS, /* tens to hundreds of thousands of entries, fp32 of inner size 1 */
    LARGE,   /* hundreds of thousands of elements, of any type and inner size */
    MILLION, /* one segment of a million entries */
    SCALE_COUNT
} scale;

/* Consecutive seeds go through the family's reductions, types and activations; the rest
 * is drawn. */
problem random_problem(family kind, scale size, int64_t seed);

/* Replaces the values by small integers, so that sums are exact in any order. */
void make_exact(problem *p);

#endif
