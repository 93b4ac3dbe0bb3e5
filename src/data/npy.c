/* The header is a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 13), } */
#include "data/npy.h"

#include "base/spelling.h"

static const char magic[] = "\x93NUMPY";

enum { MAGIC_BYTES = sizeof magic - 1, LENGTH_AT = MAGIC_BYTES + 2, MAX_DIMENSIONS = 2 };

typedef struct cursor {
    const char *at, *end;
} cursor;

typedef struct npy_header {
    idm_span type;
    bool has_order, by_columns, has_shape;
    int64_t dimensions, shape[MAX_DIMENSIONS];
} npy_header;

static void skip_spaces(cursor *c) {
    while (c->at < c->end && (*c->at == ' ' || *c->at == '\n')) c->at++;
}

static bool take(cursor *c, const char *word) {
    skip_spaces(c);
    const int64_t length = (int64_t)strlen(word);
    if (c->end - c->at < length || memcmp(c->at, word, (size_t)length) != 0) return false;
    c->at += length;
    return true;
}

static bool take_string(cursor *c, idm_span *text) {
    if (!take(c, "'") && !take(c, "\"")) return false;
    const char *closing = memchr(c->at, c->at[-1], (size_t)(c->end - c->at));
    if (!closing) return false;
    *text = (idm_span){c->at, closing - c->at};
    c->at = closing + 1;
    return true;
}

static bool take_shape(cursor *c, npy_header *header) {
    header->dimensions = 0;
    header->has_shape = take(c, "(");
    while (header->has_shape && !take(c, ")")) {
        if (c->at == c->end || !idm_is_digit(*c->at)) return false;
        int64_t length = 0;
        for (; c->at < c->end && idm_is_digit(*c->at); c->at++)
            length = idm_size_add(idm_size_mul(length, 10), *c->at - '0');
        if (header->dimensions < MAX_DIMENSIONS) header->shape[header->dimensions] = length;
        header->dimensions++;
        take(c, "L"); /* Python 2 */
        take(c, ",");
    }
    return header->has_shape;
}

static bool is(idm_span text, const char *word) {
    return text.length == (int64_t)strlen(word) && memcmp(text.text, word, strlen(word)) == 0;
}

static bool take_value(cursor *c, idm_span key, npy_header *header) {
    if (is(key, "descr")) return take_string(c, &header->type);
    if (is(key, "shape")) return take_shape(c, header);
    header->has_order = is(key, "fortran_order");
    header->by_columns = take(c, "True");
    return header->has_order && (header->by_columns || take(c, "False"));
}

static bool take_header(cursor *c, npy_header *header) {
    if (!take(c, "{")) return false;
    while (!take(c, "}")) {
        idm_span key;
        if (!take_string(c, &key) || !take(c, ":") || !take_value(c, key, header)) return false;
        take(c, ",");
    }
    return header->type.text && header->has_order && header->has_shape;
}

static bool read_type(idm_span type, idm_npy *array) {
    static const char *const known[] = {"<f4", "<f8", "<i2", "<i4", "<i8", "<u2",
                                        "<u4", "<u8", "|i1", "|u1", "|b1"};
    for (int64_t i = 0; i < IDM_COUNT_OF(known); i++) {
        if (!is(type, known[i])) continue;
        array->kind = (char)(type.text[1] == 'b' ? 'u' : type.text[1]);
        array->size = type.text[2] - '0';
        return true;
    }
    return false;
}

#define refuse(format, ...) idm_fail(error, IDM_ERR_DATA, "%s: " format, name, __VA_ARGS__)

static idm_status find_header(idm_span file, const char *name, cursor *text, idm_error *error) {
    if (file.length < LENGTH_AT + 4 || memcmp(file.text, magic, MAGIC_BYTES) != 0)
        return refuse("%s", "it is not a .npy file, or its start is damaged");
    const int version = (unsigned char)file.text[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return refuse("it has version %d of the .npy format; 1 to 3 can be read", version);
    const int length_bytes = version == 1 ? 2 : 4;
    uint32_t length = 0;
    memcpy(&length, file.text + LENGTH_AT, (size_t)length_bytes);
    if (length > file.length - LENGTH_AT - length_bytes)
        return refuse("%s", "the file is truncated inside its header");
    text->at = file.text + LENGTH_AT + length_bytes;
    text->end = text->at + length;
    return IDM_OK;
}

idm_status idm_npy_parse(idm_span file, const char *name, idm_npy *array, idm_error *error) {
    cursor text;
    IDM_TRY(find_header(file, name, &text, error));
    npy_header header = {.shape = {0, 1}};
    if (!take_header(&text, &header))
        return refuse("%s", "its header is damaged, or not that of an array of numbers");
    *array = (idm_npy){.data = text.end, .rows = header.shape[0], .columns = header.shape[1]};
    if (!read_type(header.type, array))
        return refuse("its dtype is '%.*s'; save it as little-endian integers, float32 or float64",
                      idm_shown_length(header.type.text, header.type.length), header.type.text);
    if (header.dimensions < 1 || header.dimensions > MAX_DIMENSIONS)
        return refuse("it has %lld dimensions, expected rows and columns",
                      (long long)header.dimensions);
    if (array->columns == 0) return refuse("%s", "it has no column");
    const int64_t bytes = idm_size_mul(idm_size_mul(array->rows, array->columns), array->size);
    const int64_t there = file.text + file.length - text.end;
    if (bytes != there)
        return refuse("its shape (%lld, %lld) takes %lld bytes, but %lld follow the header: the "
                      "file is %s",
                      (long long)array->rows, (long long)array->columns, (long long)bytes,
                      (long long)there, bytes > there ? "truncated" : "damaged");
    array->row_bytes = header.by_columns ? array->size : idm_size_mul(array->columns, array->size);
    array->column_bytes = header.by_columns ? array->rows * array->size : array->size;
    return IDM_OK;
}
