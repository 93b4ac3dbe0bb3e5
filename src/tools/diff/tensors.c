/* Two safetensors files, compared bit for bit, a piece at a time. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/diff/sections.h"

/* A piece is whole bytes of any type. One word more lets bits_at load whole words. */
enum { PIECE_VALUES = 1 << 16, PIECE_WORDS = PIECE_VALUES + 1 };

typedef struct tally {
    int64_t differing, nans, signed_zeros;
    int64_t first;
    double first_values[2];
    uint64_t max_ulps;
    double ulps, max_abs; /* all three leave out the NaNs */
    bool damaged[2];
} tally;

static uint64_t bits_at(const void *values, int64_t bits, int64_t index) {
    uint64_t word = 0;
    memcpy(&word, (const char *)values + index * bits / 8, sizeof word);
    return word >> index * bits % 8 & UINT64_MAX >> (64 - bits);
}

/* Counts up through the type's values; both zeros have one place. */
static uint64_t place_of(const idm_stored_type *type, uint64_t bits) {
    const uint64_t sign = (uint64_t)1 << (type->bits - 1);
    if (type->family == IDM_UNSIGNED) return bits;
    if (type->family == IDM_SIGNED) return bits ^ sign;
    return bits & sign ? sign - (bits ^ sign) : sign + bits;
}

static void tally_piece(tally *found, const idm_stored_type *type, uint64_t *const pieces[2],
                        int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const uint64_t a_bits = bits_at(pieces[0], type->bits, i),
                       b_bits = bits_at(pieces[1], type->bits, i);
        if (a_bits == b_bits) continue;
        if (found->differing++ == 0) found->first = first + i;
        if (type->family == IDM_OPAQUE) continue;
        const double a = idm_stored_value(type, pieces[0], i),
                     b = idm_stored_value(type, pieces[1], i);
        if (found->differing == 1) {
            found->first_values[0] = a;
            found->first_values[1] = b;
        }
        if (isnan(a) || isnan(b)) {
            found->nans++;
            continue;
        }
        const uint64_t from = place_of(type, a_bits), to = place_of(type, b_bits);
        const uint64_t ulps = from < to ? to - from : from - to;
        found->signed_zeros += ulps == 0;
        found->ulps += (double)ulps;
        if (ulps > found->max_ulps) found->max_ulps = ulps;
        /* A double cannot hold every 64-bit integer. */
        const double apart = type->family == IDM_REAL ? fabs(a - b) : (double)ulps;
        if (apart > found->max_abs) found->max_abs = apart;
    }
}

/* The tensors have one type and shape. */
static idm_status tally_tensor(tally *found, idm_reader *const files[2],
                               const idm_file_tensor *const tensors[2], uint64_t *const pieces[2],
                               idm_error *error) {
    const idm_stored_type *type = tensors[0]->type;
    uint64_t checksums[2] = {0, 0};
    for (int64_t first = 0; first < tensors[0]->count; first += PIECE_VALUES) {
        const int64_t count = idm_min(PIECE_VALUES, tensors[0]->count - first);
        const int64_t offset = first * type->bits / 8, bytes = count * type->bits / 8;
        for (int side = 0; side < 2; side++)
            IDM_TRY(idm_reader_read(files[side], tensors[side], first, count, pieces[side], error));
        const bool same = memcmp(pieces[0], pieces[1], (size_t)bytes) == 0;
        const uint64_t part = idm_checksum_part(type, pieces[0], offset, bytes);
        checksums[0] += part;
        checksums[1] += same ? part : idm_checksum_part(type, pieces[1], offset, bytes);
        if (!same) tally_piece(found, type, pieces, first, count);
    }
    /* Damage that makes values differ is reported with them, since its place is worth knowing. */
    for (int side = 0; side < 2; side++) {
        found->damaged[side] =
            tensors[side]->has_checksum && tensors[side]->checksum != checksums[side];
        if (found->damaged[side] && found->differing == 0)
            return idm_checksum_mismatch(files[side]->path, tensors[side]->name, error);
    }
    return IDM_OK;
}

static json_t *number(double value) {
    if (isfinite(value)) return json_real(value);
    return json_string(isnan(value) ? "nan" : value > 0.0 ? "inf" : "-inf");
}

static json_t *index_in(const json_t *shape, int64_t position) {
    json_t *index = json_array();
    for (size_t axis = json_array_size(shape); index && axis-- > 0;) {
        const int64_t extent = json_integer_value(json_array_get(shape, axis));
        if (json_array_insert_new(index, 0, json_integer(position % extent)) != 0) {
            json_decref(index);
            index = NULL;
        }
        position /= extent;
    }
    return index;
}

static json_t *describe_values(const idm_file_tensor *tensor, const tally *found) {
    const bool has_values = tensor->type->family != IDM_OPAQUE;
    const int64_t measured = has_values ? found->differing - found->nans : 0;
    json_t *first = json_pack("{so so so}", "index", index_in(tensor->shape, found->first), "a",
                              has_values ? number(found->first_values[0]) : json_null(), "b",
                              has_values ? number(found->first_values[1]) : json_null());
    json_t *max_ulps = !measured                     ? json_null()
                       : found->max_ulps > INT64_MAX ? json_real((double)found->max_ulps)
                                                     : json_integer((json_int_t)found->max_ulps);
    return json_pack("{ss ss sI sI so so so sI sI so s{sb sb}}", "name", tensor->name, "dtype",
                     tensor->type->name, "values", (json_int_t)tensor->count, "differing",
                     (json_int_t)found->differing, "max_ulps", max_ulps, "mean_ulps",
                     measured ? json_real(found->ulps / (double)measured) : json_null(), "max_abs",
                     measured ? number(found->max_abs) : json_null(), "nans",
                     (json_int_t)found->nans, "signed_zeros", (json_int_t)found->signed_zeros,
                     "first", first, "damaged", "a", found->damaged[0], "b", found->damaged[1]);
}

static json_t *describe_form(const idm_file_tensor *tensor) {
    if (!tensor) return json_null();
    return json_pack("{ss sO}", "dtype", tensor->type->name, "shape", tensor->shape);
}

/* Adds the tensor of this name to the section, if it differs. */
static idm_status compare(json_t *section, idm_reader *const files[2], const char *name,
                          uint64_t *const pieces[2], idm_error *error) {
    const idm_file_tensor *const tensors[2] = {idm_reader_find(files[0], name),
                                               idm_reader_find(files[1], name)};
    const bool alike = tensors[0] && tensors[1] && tensors[0]->type == tensors[1]->type &&
                       json_equal(tensors[0]->shape, tensors[1]->shape);
    tally found = {0};
    if (alike) IDM_TRY(tally_tensor(&found, files, tensors, pieces, error));
    if (alike && found.differing == 0) return IDM_OK;
    json_t *entry = alike ? describe_values(tensors[0], &found)
                          : json_pack("{ss so so}", "name", name, "a", describe_form(tensors[0]),
                                      "b", describe_form(tensors[1]));
    json_t *list = json_object_get(section, alike ? "tensors" : "unmatched");
    return idm_diff_built(json_array_append_new(list, entry) == 0, error);
}

static idm_status compare_all(json_t *section, idm_reader *const files[2], idm_error *error) {
    uint64_t *buffer = calloc(PIECE_WORDS, 2 * sizeof *buffer);
    if (!buffer) return idm_diff_built(false, error);
    uint64_t *const pieces[2] = {buffer, buffer + PIECE_WORDS};
    idm_status status = IDM_OK;
    for (int side = 0; side < 2; side++)
        for (int64_t i = 0; i < files[side]->count && status == IDM_OK; i++) {
            const char *name = files[side]->tensors[i].name;
            if (side == 0 || !idm_reader_find(files[0], name))
                status = compare(section, files, name, pieces, error);
        }
    free(buffer);
    return status;
}

static json_t *describe_file(const idm_reader *file) {
    return file ? json_pack("{sI}", "tensors", (json_int_t)file->count) : json_null();
}

idm_status idm_diff_tensors(idm_reader *const files[2], json_t **section, idm_error *error) {
    *section = json_pack("{so so s[] s[] s[]}", "a", describe_file(files[0]), "b",
                         describe_file(files[1]), "tensors", "unmatched", "keyed_tables");
    IDM_TRY(idm_diff_built(*section != NULL, error));
    if (!files[0] || !files[1]) return IDM_OK;
    IDM_TRY(compare_all(*section, files, error));
    if (json_array_size(json_object_get(*section, "tensors")) == 0 &&
        json_array_size(json_object_get(*section, "unmatched")) == 0)
        return IDM_OK;
    return idm_diff_keys(files, json_object_get(*section, "keyed_tables"), error);
}
