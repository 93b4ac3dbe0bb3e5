/* cmocka with the headers it wants first, and seeded random values. */
#ifndef IDM_TESTS_SUPPORT_TESTING_H
#define IDM_TESTS_SUPPORT_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "idembed/status.h"
#include "kernels/common/random.h"
#include "kernels/common/scalar.h"

/* Wants an `idm_error error` in scope. The abort tells analysers that a failure never returns. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != IDM_OK) {                                                                    \
            fail_msg("%s", error.message);                                                         \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part)) fail_msg("\"%s\" is not in \"%s\"", part, text);                  \
    } while (0)

typedef struct rng {
    uint64_t seed, drawn;
} rng;

static inline uint64_t random_bits(rng *r) { return idm_draw(r->seed, r->drawn++); }

/* From `low` to `high`, both included. */
static inline int64_t random_in(rng *r, int64_t low, int64_t high) {
    return low + (int64_t)(random_bits(r) % (uint64_t)(high - low + 1));
}

static inline bool one_in(rng *r, int64_t odds) { return random_in(r, 1, odds) == 1; }

/* Full mantissas over a dozen binades: any other order of summation gives other bits. */
static inline float random_float(rng *r) {
    const uint64_t bits = random_bits(r);
    return idm_symmetric_unit(bits) * idm_float_from_bits((uint32_t)(121 + bits % 12) << 23);
}

/* Zeros of both signs, subnormals, values whose products underflow, infinities and an odd NaN. */
static inline float random_special(rng *r, bool finite) {
    static const uint32_t bits[] = {0,          0x80000000, 1,          0x807fffff, 0x0d000000,
                                    0x8d000000, 0x7f800000, 0xff800000, 0xffc12345};
    return idm_float_from_bits(bits[random_in(r, 0, finite ? 5 : 8)]);
}

#endif
