/* Random arrays of any type. */
#ifndef IDM_TESTS_SEGMENT_VALUES_H
#define IDM_TESTS_SEGMENT_VALUES_H

#include "tests/segment/problem.h"

typedef enum flavour {
    ORDINARY,   /* full mantissas over a dozen binades: another order gives other bits */
    CANCELLING, /* large pairs that cancel, so that the order shows in the short types too */
    POSITIVE,
    NEGATIVE,
    TIED,     /* a few values, both zeros among them */
    ZEROS,    /* of both signs */
    TINY,     /* subnormals, and values whose products underflow */
    WIDE,     /* from where tanh(x) is x to where exp overflows */
    ANY_BITS, /* NaNs too */
    NEAR_ONE, /* in size, so that a product of `rows` of them stays finite */
    SMALL_INTEGERS
} flavour;

void *random_values(problem *p, rng *r, idm_dtype dtype, flavour kind, int64_t rows, int64_t dim);

/* Overwrites `how_many` elements with infinities, NaNs of odd bits, zeros and the extremes. */
void sprinkle_specials(rng *r, void *values, idm_dtype dtype, int64_t count, int64_t how_many);

#endif
