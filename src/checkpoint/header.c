#include "checkpoint/header.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "checkpoint/header_checksum.h"
#include "checkpoint/stored_table.h"
#include "idembed/version.h"

/* The data starts on a page, so that no two ranks write into one. */
enum { PAGE = 4096, LENGTH_BYTES = 8, MAX_DIGITS = 18 };

json_t *idm_checkpoint_metadata(int64_t step, idm_nondeterminism nondeterminism) {
    return json_pack("{ss so so ss*}", IDM_FORMAT_KEY, IDM_CHECKPOINT_VERSION, "numerics_version",
                     json_sprintf("%d", IDM_NUMERICS_VERSION), "step",
                     json_sprintf("%" PRId64, step), "nondeterministic",
                     idm_nondeterminism_word(nondeterminism));
}

static json_t *shape_of(const idm_tensor *tensor) {
    json_t *shape = json_array();
    for (int64_t axis = 0; axis < idm_tensor_axes(tensor); axis++) {
        if (json_array_append_new(shape, json_integer(idm_tensor_extent(tensor, axis))) == 0)
            continue;
        json_decref(shape);
        return NULL;
    }
    return shape;
}

/* The header is written as text, with sorted keys and no spaces: a tree of JSON values for tens of
 * thousands of tensors costs more than their bytes do. */
typedef struct encoder {
    FILE *out;
    const char *separator; /* before the next key */
    bool failed;
    uint64_t checksum; /* of the header */
} encoder;

/* A key, and its tensor if it has one. */
typedef struct member {
    const char *key;
    const idm_tensor *tensor;
    int64_t offset;
    uint64_t checksum;
} member;

static int by_key(const void *left, const void *right) {
    return strcmp(((const member *)left)->key, ((const member *)right)->key);
}

static void put_value(encoder *e, const json_t *value) {
    e->failed |= json_dumpf(value, e->out, JSON_ENCODE_ANY) != 0;
}

static void put_key(encoder *e, const char *prefix, const char *name) {
    json_t *key = json_sprintf("%s%s", prefix, name);
    fputs(e->separator, e->out);
    put_value(e, key);
    fputc(':', e->out);
    json_decref(key);
    e->separator = ",";
}

static void put_tensor(encoder *e, const member *m) {
    const idm_tensor *t = m->tensor;
    put_key(e, "", t->name);
    fprintf(e->out, "{\"data_offsets\":[%" PRId64 ",%" PRId64 "],\"dtype\":\"%s\",", m->offset,
            m->offset + idm_tensor_bytes(t, t->dtype), idm_tensor_type(t, t->dtype)->name);
    fputs("\"shape\":[", e->out);
    for (int64_t axis = 0; axis < idm_tensor_axes(t); axis++)
        fprintf(e->out, "%s%" PRId64, axis ? "," : "", idm_tensor_extent(t, axis));
    fputs("]}", e->out);
}

static uint64_t sum_terms(encoder *e, json_t *metadata, const member *members, int64_t count) {
    uint64_t sum = 0;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(metadata, key, value) sum += idm_entry_term(key, json_string_value(value));
    for (const member *m = members; m < members + count; m++) {
        const idm_tensor *t = m->tensor;
        uint64_t term = idm_entry_term(t->name, idm_tensor_type(t, t->dtype)->name);
        for (int64_t axis = 0; axis < idm_tensor_axes(t); axis++)
            term = idm_with_extent(term, idm_tensor_extent(t, axis));
        sum += term;
        char *checksum_key = idm_format(IDM_CHECKSUM_PREFIX "%s", t->name);
        e->failed |= !checksum_key;
        if (checksum_key) sum += idm_entry_term(checksum_key, idm_digest_as_text(m->checksum).text);
        free(checksum_key);
    }
    return sum;
}

static void put_checksums(encoder *e, const member *members, int64_t count) {
    for (const member *m = members; m < members + count; m++) {
        if (!m->tensor) continue;
        put_key(e, IDM_CHECKSUM_PREFIX, m->key);
        fprintf(e->out, "\"%016" PRIx64 "\"", m->checksum);
    }
}

/* The checksums' keys are adjacent, so their prefix sorts for them all. */
static void put_metadata(encoder *e, json_t *metadata, const member *members, int64_t count) {
    member *keys = idm_calloc((int64_t)json_object_size(metadata) + 2, sizeof *keys);
    e->failed |= !keys;
    if (!keys) return;
    size_t key_count = 0;
    keys[key_count++].key = IDM_CHECKSUM_PREFIX;
    keys[key_count++].key = IDM_HEADER_CHECKSUM_KEY;
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at))
        keys[key_count++].key = json_object_iter_key(at);
    qsort(keys, key_count, sizeof *keys, by_key);
    put_key(e, "", IDM_METADATA_KEY);
    fputc('{', e->out);
    e->separator = "";
    for (size_t i = 0; i < key_count; i++) {
        const json_t *value = json_object_get(metadata, keys[i].key);
        if (value) {
            put_key(e, "", keys[i].key);
            put_value(e, value);
        } else if (!strcmp(keys[i].key, IDM_HEADER_CHECKSUM_KEY)) {
            put_key(e, "", keys[i].key);
            fprintf(e->out, "\"%016" PRIx64 "\"", e->checksum);
        } else {
            put_checksums(e, members, count);
        }
    }
    fputc('}', e->out);
    e->separator = ",";
    free(keys);
}

static void put_header(encoder *e, member *members, int64_t count, json_t *metadata) {
    qsort(members, (size_t)count, sizeof *members, by_key);
    fprintf(e->out, "%*s{", LENGTH_BYTES, "");
    for (const member *m = members; m < members + count; m++) {
        if (m->tensor)
            put_tensor(e, m);
        else
            put_metadata(e, metadata, members, count);
    }
    fputc('}', e->out);
    const int64_t length = ftello(e->out);
    fprintf(e->out, "%*s", (int)(idm_round_up(length, PAGE) - length), "");
}

static char *encode(const idm_tensor *tensors, int64_t count, const uint64_t *checksums,
                    json_t *metadata, int64_t *bytes) {
    char *text = NULL;
    size_t length = 0;
    member *members = metadata ? idm_calloc(count + 1, sizeof *members) : NULL;
    encoder e = {members ? open_memstream(&text, &length) : NULL, "", false, 0};
    if (e.out) {
        for (int64_t i = 0, offset = 0; i < count; i++) {
            members[i] = (member){tensors[i].name, &tensors[i], offset, checksums[i]};
            offset += idm_tensor_bytes(&tensors[i], tensors[i].dtype);
        }
        e.checksum = sum_terms(&e, metadata, members, count);
        members[count].key = IDM_METADATA_KEY;
        put_header(&e, members, count + 1, metadata);
        e.failed |= ferror(e.out) != 0;
        e.failed |= fclose(e.out) != 0;
    }
    free(members);
    if (e.failed || !text) {
        free(text);
        return NULL;
    }
    const uint64_t padded = length - LENGTH_BYTES;
    memcpy(text, &padded, LENGTH_BYTES);
    *bytes = (int64_t)length;
    return text;
}

idm_status idm_header_encode(const idm_tensor *tensors, int64_t count, const uint64_t *checksums,
                             json_t *metadata, char **header, int64_t *bytes, idm_error *error) {
    *header = encode(tensors, count, checksums, metadata, bytes);
    if (!*header) return idm_out_of_memory(error, "a checkpoint's header");
    if (*bytes - LENGTH_BYTES <= IDM_MAX_HEADER_BYTES) return IDM_OK;
    free(*header);
    *header = NULL;
    return idm_fail(error, IDM_ERR_INVALID,
                    "a checkpoint of these %" PRId64 " tensors needs a header of %" PRId64
                    " bytes, but safetensors reads at most %d; use fewer tables or shorter names",
                    count, *bytes, IDM_MAX_HEADER_BYTES);
}

static idm_status check_shape(const char *path, const idm_tensor *tensor, const json_t *found,
                              idm_error *error) {
    json_t *wanted = shape_of(tensor);
    const bool same = json_equal(wanted, found);
    char shapes[2][64] = {"", ""};
    if (!same) {
        json_dumpb(found, shapes[0], sizeof shapes[0] - 1, JSON_ENCODE_ANY);
        json_dumpb(wanted, shapes[1], sizeof shapes[1] - 1, 0);
    }
    json_decref(wanted);
    if (same) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: tensor '%s' has shape %s, but %s %s", path,
                    tensor->name, shapes[0],
                    tensor->rows_of ? "its keys and the config need" : "the config needs",
                    shapes[1]);
}

static idm_status check_type(const char *path, const idm_tensor *tensor,
                             const idm_stored_type *found, idm_error *error) {
    const idm_stored_type *own = idm_tensor_type(tensor, tensor->dtype);
    if (tensor->convertible ? found->family == IDM_REAL && found->dtype != IDM_FP64 : found == own)
        return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: tensor '%s' is %s, must be %s", path, tensor->name,
                    found->name, tensor->convertible ? "F32, F16 or BF16" : own->name);
}

static idm_status check_fixed(const idm_reader *reader, const char *weights, idm_error *error) {
    char *keys = idm_key_tensor_name(weights, IDM_KEYS);
    if (!keys) return idm_out_of_memory(error, "the tensors' names");
    const bool is_keyed = json_object_get(reader->parsed, keys) != NULL;
    free(keys);
    if (!is_keyed) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA,
                    "%s: tensor '%s' is of a keyed table, but the config gives the table rows",
                    reader->path, weights);
}

static idm_status locate(const idm_reader *reader, const idm_tensor *tensor, idm_stored *stored,
                         idm_error *error) {
    idm_file_tensor found;
    IDM_TRY(idm_reader_require(reader, tensor->name, &found, error));
    IDM_TRY(check_type(reader->path, tensor, found.type, error));
    if (tensor->is_fixed_table) IDM_TRY(check_fixed(reader, tensor->name, error));
    idm_tensor wanted = *tensor;
    if (tensor->rows_of) {
        idm_file_tensor keys;
        IDM_TRY(idm_reader_require(reader, tensor->rows_of, &keys, error));
        wanted.rows = keys.count;
    }
    IDM_TRY(check_shape(reader->path, &wanted, found.shape, error));
    *stored = (idm_stored){found.offset, wanted.rows, found.checksum, found.has_checksum,
                           tensor->convertible ? found.type->dtype : tensor->dtype};
    return IDM_OK;
}

idm_status idm_header_check_version(const idm_reader *reader, idm_error *error) {
    const char *version = idm_reader_text(reader, IDM_FORMAT_KEY);
    if (!version || idm_reader_is_format_1(reader) || !strcmp(version, IDM_CHECKPOINT_VERSION))
        return IDM_OK;
    return idm_fail(
        error, IDM_ERR_DATA,
        "%s: has checkpoint format '%s'; this idembed reads formats 1 and " IDM_CHECKPOINT_VERSION,
        reader->path, version);
}

int64_t idm_header_number(const idm_reader *reader, const char *key) {
    const char *text = idm_reader_text(reader, key);
    const size_t digits = text ? strspn(text, "0123456789") : 0;
    return digits == 0 || digits > MAX_DIGITS || text[digits] ? -1 : strtoll(text, NULL, 10);
}

idm_status idm_header_step(const idm_reader *reader, int64_t *step, idm_error *error) {
    *step = idm_header_number(reader, "step");
    if (*step >= 0) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: its metadata gives no step to continue from",
                    reader->path);
}

idm_status idm_header_locate(const char *path, const idm_tensor *tensors, int64_t count,
                             idm_stored *stored, int64_t *step, idm_error *error) {
    idm_reader *reader = NULL;
    IDM_TRY(idm_reader_open_leniently(path, &reader, error));
    idm_status status = idm_header_check_version(reader, error);
    if (status == IDM_OK && step) status = idm_header_step(reader, step, error);
    for (int64_t i = 0; i < count && status == IDM_OK; i++)
        status = locate(reader, &tensors[i], &stored[i], error);
    idm_reader_close(reader);
    return status;
}
