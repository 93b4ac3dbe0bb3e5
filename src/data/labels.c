#include "data/labels.h"

#include <math.h>

#include "base/spelling.h"
#include "data/nfc.h"
#include "kernels/common/scalar.h"

static bool passes(double number, const idm_positive_config *positive) {
    switch (positive->comparison) {
    case IDM_AT_LEAST:
        return number >= positive->threshold;
    case IDM_AT_MOST:
        return number <= positive->threshold;
    case IDM_ABOVE:
        return number > positive->threshold;
    default:
        return number < positive->threshold;
    }
}

static bool same_letters(idm_span a, idm_span b) {
    int64_t same = 0;
    while (same < idm_min(a.length, b.length) && idm_lower(a.text[same]) == idm_lower(b.text[same]))
        same++;
    return same == a.length && same == b.length;
}

/* Numbers compare by value, true is yes and 1, and ASCII letter case does not count. */
static bool same_label(idm_span value, const idm_notation *notation, idm_span wanted) {
    if (same_letters(value, wanted)) return true;
    const idm_notation typed = {.c_locale = notation->c_locale};
    double a = 0.0, b = 0.0;
    if (!idm_parse_wide_number(wanted, &typed, &a) && !idm_parse_wide_number(value, notation, &b))
        return a == b;
    int x = 0, y = 0;
    return !idm_parse_label(wanted, &typed, &x) && !idm_parse_label(value, notation, &y) && x == y;
}

static const char *find_among(idm_span value, const idm_names *values, const idm_notation *notation,
                              int *out) {
    idm_buffer scratch[2] = {{0}};
    idm_status status = idm_normalize(&value, &scratch[0], NULL);
    *out = 0;
    for (int64_t i = 0; i < values->count && !*out && status == IDM_OK; i++) {
        idm_span wanted = idm_trim(idm_span_of(values->items[i]));
        if (idm_is_utf8(wanted)) status = idm_normalize(&wanted, &scratch[1], NULL);
        *out = same_label(value, notation, wanted);
    }
    idm_buffer_release(&scratch[0]);
    idm_buffer_release(&scratch[1]);
    return status == IDM_OK ? NULL : "cannot be compared with data.positive: out of memory";
}

const char *idm_read_label(idm_span value, const idm_positive_config *positive,
                           const idm_notation *notation, int *out) {
    if (positive->values.count == 0) return idm_parse_label(value, notation, out);
    if (idm_is_missing(value)) return idm_missing_label;
    if (!idm_is_utf8(value)) return idm_not_utf8;
    if (positive->comparison == IDM_NO_COMPARISON)
        return find_among(value, &positive->values, notation, out);
    double number = 0.0;
    const char *fault = idm_parse_wide_number(value, notation, &number);
    *out = passes(number, positive);
    return fault;
}

const char *idm_read_target(idm_span value, const idm_task_config *task, bool among_several,
                            const idm_notation *notation, float *out) {
    const char *fault = NULL;
    if (task->loss == IDM_LOSS_MSE) {
        fault = idm_parse_number(value, notation, out);
        if (!fault && isnan(*out)) fault = idm_missing_label;
    } else {
        int label = 0;
        fault = idm_read_label(value, &task->positive, notation, &label);
        *out = (float)label;
        if (!fault && label < 0 && among_several)
            return "is not a label among several tasks; leave a missing label empty, or give the "
                   "task positive: 1 (for init, --positive 1)";
    }
    if (fault != idm_missing_label || !among_several) return fault;
    *out = idm_float_from_bits(IDM_NAN_BITS);
    return NULL;
}

const char *idm_read_sample_weight(idm_span value, const idm_notation *notation, float *out) {
    const char *fault = idm_parse_number(value, notation, out);
    return fault || *out >= 0.0f ? fault : "is not a sample's weight, which is a number from 0 up";
}
