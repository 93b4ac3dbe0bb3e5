#include "data/sides.h"

#include <math.h>

#include "data/canonical.h"
#include "data/ids.h"
#include "kernels/common/random.h"

static uint64_t with_number(uint64_t key, double number) {
    uint64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return idm_draw(key, bits);
}

/* Beyond 2^53, fp64 would give neighbouring ids one key. */
static bool is_number(idm_span value, const idm_notation *notation, double *number) {
    return !idm_parse_wide_number(value, notation, number) && fabs(*number) < 0x1p53;
}

static idm_status add_value(idm_span value, const idm_notation *notation, idm_buffer *scratch,
                            uint64_t *key, idm_error *fault) {
    double number = 0.0;
    if (is_number(value, notation, &number)) {
        *key = with_number(*key, number);
        return IDM_OK;
    }
    if (!idm_is_rounded_id(value)) IDM_TRY(idm_canonical_id(&value, scratch, fault));
    if (value.length > 0) *key = idm_draw(*key, XXH3_64bits(value.text, (size_t)value.length));
    return IDM_OK;
}

idm_status idm_cell_key(idm_span cell, const char *separator, const idm_notation *notation,
                        idm_key_scratch *scratch, uint64_t *key, idm_error *fault) {
    idm_notation canonical = *notation;
    canonical.exact = false;
    double number = 0.0;
    *key = 0;
    /* 4,2 is a number only in a column that has decimal commas. */
    const bool listed = separator || (idm_span_has(cell, ',') && notation->mark != IDM_MARK_COMMA &&
                                      idm_possible_marks(cell) == IDM_MARK_COMMA);
    if (!listed && (idm_is_plain_id(cell) || is_number(cell, &canonical, &number)))
        return add_value(cell, &canonical, &scratch->id, key, fault);
    if (!separator) separator = idm_list_separator(cell);
    idm_values *values = &scratch->values;
    /* What no feature could read as a list is text. */
    idm_status status = idm_split_values(cell, separator, false, values, fault);
    if (status == IDM_ERR_DATA) status = idm_split_values(cell, NULL, true, values, fault);
    for (int64_t i = 0; i < values->count && status == IDM_OK; i++)
        status = add_value(values->items[i], &canonical, &scratch->id, key, fault);
    return status;
}

uint64_t idm_label_key(bool positive) { return with_number(0, positive); }

void idm_key_scratch_release(idm_key_scratch *scratch) {
    idm_values_release(&scratch->values);
    idm_buffer_release(&scratch->id);
}
