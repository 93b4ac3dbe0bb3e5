#include "data/arrow.h"

#include "base/spelling.h"

#define LARGEST_SIZE ((int64_t)1 << 48) /* of a length or an offset, so that sums cannot wrap */

typedef struct plain_type {
    const char *format;
    idm_array_kind kind;
    int64_t width, buffers; /* the latter includes that of the valid bits */
} plain_type;

/* The members are as above, and as in idm_array. */
typedef struct arrow_type {
    idm_array_kind kind;
    int64_t width, buffers;
    int scale;
    idm_epoch epoch;
} arrow_type;

static const plain_type types[] = {
    {"u", IDM_ARRAY_STRINGS, 4, 3},       {"U", IDM_ARRAY_STRINGS, 8, 3},
    {"l", IDM_ARRAY_SIGNED, 8, 2},        {"i", IDM_ARRAY_SIGNED, 4, 2},
    {"g", IDM_ARRAY_REALS, 8, 2},         {"f", IDM_ARRAY_REALS, 4, 2},
    {"+l", IDM_ARRAY_LISTS, 4, 2},        {"+L", IDM_ARRAY_LISTS, 8, 2},
    {"vu", IDM_ARRAY_STRING_VIEWS, 0, 3}, {"vz", IDM_ARRAY_STRING_VIEWS, 0, 3},
    {"z", IDM_ARRAY_STRINGS, 4, 3},       {"Z", IDM_ARRAY_STRINGS, 8, 3},
    {"s", IDM_ARRAY_SIGNED, 2, 2},        {"c", IDM_ARRAY_SIGNED, 1, 2},
    {"L", IDM_ARRAY_UNSIGNED, 8, 2},      {"I", IDM_ARRAY_UNSIGNED, 4, 2},
    {"S", IDM_ARRAY_UNSIGNED, 2, 2},      {"C", IDM_ARRAY_UNSIGNED, 1, 2},
    {"+vl", IDM_ARRAY_LIST_VIEWS, 4, 3},  {"+vL", IDM_ARRAY_LIST_VIEWS, 8, 3},
    {"e", IDM_ARRAY_REALS, 2, 2},         {"b", IDM_ARRAY_BOOLEANS, 0, 2},
    {"tdD", IDM_ARRAY_DATES, 4, 2},       {"n", IDM_ARRAY_NULLS, 0, 0}};

/* Takes `mark` and a count after it off the text; -1 if they are not there. */
static int64_t take_count(const char **text, char mark) {
    if (**text != mark || !idm_is_digit((*text)[1])) return -1;
    int64_t count = 0;
    for (++*text; idm_is_digit(**text) && count <= INT32_MAX; ++*text)
        count = count * 10 + (**text - '0');
    return count;
}

/* The formats are "tsU:ZONE" for a timestamp and "ttU" for a time of day, where U is the unit. */
static bool find_time(const char *format, arrow_type *type) {
    static const char units[] = "mun";
    const bool dated = format[1] == 's';
    const char *unit = (dated || format[1] == 't') && format[2] ? strchr(units, format[2]) : NULL;
    if (!unit || format[3] != (dated ? ':' : '\0')) return false;
    *type = (arrow_type){.kind = IDM_ARRAY_TIMES,
                         .width = dated || *unit != 'm' ? 8 : 4,
                         .buffers = 2,
                         .scale = 3 * (int)(unit - units + 1),
                         .epoch = !dated      ? IDM_MIDNIGHT
                                  : format[4] ? IDM_UTC_1970
                                              : IDM_LOCAL_1970};
    return true;
}

/* The metadata is a count of pairs, and then each key and value after its length. */
static bool is_uuid(const struct ArrowSchema *schema) {
    const char *at = schema->metadata;
    int32_t pairs = 0, length = 0;
    if (at) memcpy(&pairs, at, sizeof pairs);
    for (int64_t i = 0, last = sizeof pairs; i < 2 * (int64_t)pairs; i++, last = length) {
        memcpy(&length, at + last, sizeof length);
        at += last + IDM_SIZE_OF(length);
        if (length == 10 && memcmp(at, "arrow.uuid", 10) == 0) return true;
    }
    return false;
}

/* The other formats with parameters are "+w:SIZE", "w:SIZE" and "d:PRECISION,SCALE[,BITS]". */
static bool find_type(const struct ArrowSchema *schema, arrow_type *type) {
    const char *format = schema->format;
    for (const plain_type *known = types; known < types + IDM_COUNT_OF(types); known++) {
        if (*format != *known->format || strcmp(format, known->format) != 0) continue;
        *type = (arrow_type){.kind = known->kind, .width = known->width, .buffers = known->buffers};
        return true;
    }
    if (*format == 't') return find_time(format, type);
    if (strncmp(format, "+w", 2) == 0) {
        format += 2;
        *type = (arrow_type){
            .kind = IDM_ARRAY_FIXED_LISTS, .width = take_count(&format, ':'), .buffers = 1};
        return type->width >= 0 && !*format;
    }
    if (*format == 'w') {
        format++;
        *type = (arrow_type){
            .kind = IDM_ARRAY_FIXED_STRINGS, .width = take_count(&format, ':'), .buffers = 2};
        if (type->width == 16 && is_uuid(schema)) type->kind = IDM_ARRAY_UUIDS;
        return type->width >= 0 && !*format;
    }
    if (*format++ != 'd' || take_count(&format, ':') < 0) return false;
    const int64_t digits = take_count(&format, ','),
                  bits = *format ? take_count(&format, ',') : 128;
    *type = (arrow_type){.kind = IDM_ARRAY_DECIMALS,
                         .width = bits / 8,
                         .buffers = 2,
                         .scale = (int)idm_min(digits, IDM_MAX_SCALE)};
    return !*format && digits >= 0 && digits <= IDM_MAX_SCALE &&
           (bits == 32 || bits == 64 || bits == 128);
}

const char *idm_unreadable_type(const struct ArrowSchema *schema) {
    const bool is_list =
        schema->format[0] == '+' && schema->n_children == 1 && !strchr("sm", schema->format[1]);
    if (is_list) schema = schema->children[0];
    arrow_type type;
    if (!strcmp(schema->format, "+s")) return "holds records";
    if (!strcmp(schema->format, "+m")) return "holds maps";
    if (*schema->format == '+') return "holds lists of lists";
    if (find_type(schema, &type)) return NULL;
    return *schema->format == 'd' ? "holds decimals of over 38 digits"
                                  : "has a type that idembed lacks";
}

static bool is_sound(const struct ArrowSchema *schema, const struct ArrowArray *array) {
    return schema && array && schema->format && array->length >= 0 &&
           array->length <= LARGEST_SIZE && array->offset >= 0 && array->offset <= LARGEST_SIZE &&
           (array->n_buffers == 0 || array->buffers) && array->n_children == schema->n_children &&
           (array->n_children == 0 || (schema->children && array->children));
}

static bool has_its_buffers(const arrow_type *type, const struct ArrowArray *array) {
    if (array->n_buffers < type->buffers) return false;
    if (array->length == 0 || type->buffers < 2) return true;
    return array->buffers[1] && (type->kind != IDM_ARRAY_LIST_VIEWS || array->buffers[2]);
}

static idm_status refuse_malformed(const char *column, idm_error *error) {
    return idm_fail(error, IDM_ERR_INVALID, "column '%s' is not a valid Arrow array", column);
}

/* Fills in `out`, and the arrays within it after it; there is room for `depth` in all. */
static idm_status describe(const char *column, const struct ArrowSchema *schema,
                           const struct ArrowArray *array, int depth, bool takes_times,
                           idm_array *out, idm_error *error) {
    if (depth == 0) return idm_fail(error, IDM_ERR_DATA, "column '%s' has lists of lists", column);
    if (!is_sound(schema, array)) return refuse_malformed(column, error);
    arrow_type type;
    /* Writers of CSV differ in how they spell a time, so a caller must say which the model knows.
     */
    if (!find_type(schema, &type) || (type.kind == IDM_ARRAY_TIMES && !takes_times))
        return idm_fail(error, IDM_ERR_DATA,
                        "column '%s' has the Arrow type '%.40s'%s; cast it to the text or the "
                        "numbers that the model was trained on",
                        column, schema->format, *schema->format == 't' ? ", a time" : "");
    if (!has_its_buffers(&type, array)) return refuse_malformed(column, error);
    const void *const *buffers = array->buffers;
    *out = (idm_array){.kind = type.kind,
                       .scale = type.scale,
                       .epoch = type.epoch,
                       .width = type.width,
                       .first = array->offset,
                       .count = array->length,
                       .valid = type.buffers > 0 && array->null_count != 0 ? buffers[0] : NULL,
                       .values = type.buffers > 1 ? buffers[1] : NULL,
                       /* String views end with the sizes of their buffers of text. */
                       .more = type.buffers > 2 ? buffers[array->n_buffers - 1] : NULL,
                       .texts = type.buffers > 2 ? buffers + 2 : NULL,
                       .text_count = array->n_buffers - 3};
    const bool is_list = *schema->format == '+';
    const bool is_integer = type.kind == IDM_ARRAY_SIGNED || type.kind == IDM_ARRAY_UNSIGNED;
    if (array->n_children != is_list || (schema->dictionary && !is_integer))
        return refuse_malformed(column, error);
    if (!is_list && !schema->dictionary) return IDM_OK;
    out->inner = out + 1;
    return describe(column, is_list ? schema->children[0] : schema->dictionary,
                    is_list ? array->children[0] : array->dictionary, depth - 1, takes_times,
                    out + 1, error);
}

idm_status idm_describe_arrow(const char *column, const struct ArrowSchema *schema,
                              const struct ArrowArray *array, idm_array *out, idm_error *error) {
    return describe(column, schema, array, IDM_ARRAY_DEPTH, true, out, error);
}

static bool has_missing_rows(const struct ArrowArray *batch) {
    const uint8_t *valid = batch->n_buffers > 0 && batch->null_count ? batch->buffers[0] : NULL;
    for (int64_t at = batch->offset; valid && at < batch->offset + batch->length; at++)
        if (!(valid[at / 8] >> at % 8 & 1)) return true;
    return false;
}

idm_status idm_frame_take_arrow(idm_frame *frame, const struct ArrowSchema *schema,
                                const struct ArrowArray *batch, int64_t first_row,
                                idm_error *error) {
    if (!is_sound(schema, batch) || !schema->release || !batch->release)
        return idm_fail(error, IDM_ERR_INVALID, "the Arrow array is not valid, or was released");
    if (strcmp(schema->format, "+s") != 0 || has_missing_rows(batch))
        return idm_fail(error, IDM_ERR_INVALID,
                        "the Arrow array is no table: it must be a struct with no missing row");
    idm_frame_begin(frame, batch->length, first_row);
    for (int64_t i = 0; i < schema->n_children; i++) {
        const struct ArrowSchema *field = schema->children[i];
        IDM_TRY(idm_frame_add_name(frame, field && field->name ? field->name : "", error));
    }
    IDM_TRY(idm_frame_match(frame, error));
    for (int64_t input = 0; input < idm_model_inputs_end(frame->config); input++) {
        const int64_t position = frame->positions[input];
        if (position < 0) continue;
        const char *column = idm_input_name(frame->config, input);
        idm_array *array = idm_frame_array(frame, input);
        IDM_TRY(describe(column, schema->children[position], batch->children[position],
                         IDM_ARRAY_DEPTH, false, array, error));
        if (array->count < batch->offset + batch->length) return refuse_malformed(column, error);
        array->first += batch->offset;
        array->count = batch->length;
    }
    return IDM_OK;
}
