/* The factor by which docs/reference/numerics.md clips gradients. */
#ifndef IDM_TESTS_REFERENCE_CLIP_H
#define IDM_TESTS_REFERENCE_CLIP_H

#include <math.h>
#include <stdint.h>

/* Start it zeroed. A long double holds a band's sum exactly. */
typedef struct ref_squares {
    long double bands[32];
} ref_squares;

static inline void ref_add_squares(ref_squares *sum, const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const float square = values[i] * values[i];
        if (!isfinite(square))
            sum->bands[31] += 0x1p128L;
        else
            sum->bands[square < 0x1p-126f ? 0 : (ilogbf(square) + 127) / 8] += (long double)square;
    }
}

static inline float ref_clip_factor(const ref_squares *sum, double limit) {
    double total = 0.0;
    for (int band = 0; band < 32; band++) total += (double)sum->bands[band];
    return (float)fmin(limit / (sqrt(total) + 1e-6), 1.0);
}

#endif
