#include "tools/inspect/figures.h"

#include <float.h>
#include <math.h>

#include "base/error.h"

enum { BLOCK_VALUES = 1024 };

/* The sums are of the values over 2^exponent, since an fp64 value's square may not fit in fp64. */
typedef struct tally {
    const idm_stored_type *type;
    int64_t finite, not_finite;
    double min, max, sum, squares;
    int exponent;
} tally;

static void widen_scale(tally *t) {
    int exponent = 0;
    const double largest = fmax(-t->min, t->max);
    (void)frexp(largest, &exponent);
    if (largest == 0.0 || exponent <= t->exponent) return;
    t->sum = ldexp(t->sum, t->exponent - exponent);
    t->squares = ldexp(t->squares, 2 * (t->exponent - exponent));
    t->exponent = exponent;
}

static void add_block(tally *t, const void *values, int64_t first, int64_t count) {
    double finite[BLOCK_VALUES];
    int64_t kept = 0;
    for (int64_t i = first; i < first + count; i++) {
        const double value = idm_stored_value(t->type, values, i);
        if (!isfinite(value)) continue;
        finite[kept++] = value;
        if (value < t->min) t->min = value;
        if (value > t->max) t->max = value;
    }
    t->finite += kept;
    t->not_finite += count - kept;
    if (kept == 0) return;
    widen_scale(t);
    const double scale = ldexp(1.0, -t->exponent);
    double sum = 0.0, squares = 0.0;
    for (int64_t i = 0; i < kept; i++) {
        const double scaled = finite[i] * scale;
        sum += scaled;
        squares += scaled * scaled;
    }
    t->sum += sum;
    t->squares += squares;
}

static void add_piece(void *context, const void *values, int64_t count) {
    for (int64_t first = 0; first < count; first += BLOCK_VALUES)
        add_block(context, values, first, idm_min(BLOCK_VALUES, count - first));
}

idm_status idm_figures_of(const idm_reader *reader, const idm_file_tensor *tensor,
                          idm_figures *figures, idm_error *error) {
    tally t = {tensor->type, .min = HUGE_VAL, .max = -HUGE_VAL, .exponent = DBL_MIN_EXP};
    uint64_t checksum = 0;
    IDM_TRY(idm_reader_scan(reader, tensor, tensor->type->family == IDM_OPAQUE ? NULL : add_piece,
                            &t, &checksum, error));
    const double none = (double)NAN, count = (double)t.finite;
    *figures = (idm_figures){none, none, none, none, t.not_finite, checksum};
    if (t.finite == 0) return IDM_OK;
    figures->min = t.min;
    figures->max = t.max;
    figures->mean = ldexp(t.sum / count, t.exponent);
    figures->rms = ldexp(sqrt(t.squares / count), t.exponent);
    return IDM_OK;
}
