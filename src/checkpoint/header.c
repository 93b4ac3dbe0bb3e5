#include "checkpoint/header.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/files.h"
#include "idembed/version.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors files are little-endian");

/* The data starts on a page, so that no two ranks write into one. */
enum { PAGE = 4096, LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000, MAX_STEP_DIGITS = 18 };

#define CHECKSUM_PREFIX "checksum."

const char *idm_stored_type_name(idm_dtype dtype) {
    static const char *const names[] = {
        [IDM_FP32] = "F32", [IDM_FP16] = "F16", [IDM_BF16] = "BF16", [IDM_FP64] = "F64"};
    return names[dtype];
}

static const char *control_word(idm_control control) {
    if (control.atomics) return control.allreduce ? "all" : "atomics";
    return control.allreduce ? "allreduce" : NULL;
}

json_t *idm_checkpoint_metadata(int64_t step, idm_control control) {
    return json_pack("{ss so so ss*}", "idembed_checkpoint", IDM_CHECKPOINT_VERSION,
                     "numerics_version", json_sprintf("%d", IDM_NUMERICS_VERSION), "step",
                     json_sprintf("%" PRId64, step), "nondeterministic", control_word(control));
}

static json_t *shape_of(const idm_tensor *tensor) {
    const json_int_t rows = tensor->rows, cols = tensor->cols;
    return tensor->is_vector ? json_pack("[I]", rows * cols) : json_pack("[II]", rows, cols);
}

static bool add_tensor(json_t *header, json_t *metadata, const idm_tensor *tensor, int64_t offset,
                       uint64_t checksum) {
    json_t *entry = json_pack("{ss so s[II]}", "dtype", idm_stored_type_name(tensor->dtype),
                              "shape", shape_of(tensor), "data_offsets", (json_int_t)offset,
                              (json_int_t)offset + idm_tensor_bytes(tensor, tensor->dtype));
    char *key = idm_format(CHECKSUM_PREFIX "%s", tensor->name);
    const bool added =
        json_object_set_new(header, tensor->name, entry) == 0 && key &&
        json_object_set_new(metadata, key, json_sprintf("%016" PRIx64, checksum)) == 0;
    free(key);
    return added;
}

char *idm_header_encode(const idm_tensor *tensors, int64_t count, const uint64_t *checksums,
                        json_t *metadata, int64_t *bytes) {
    json_t *header = json_pack("{so}", "__metadata__", json_copy(metadata));
    bool whole = header != NULL;
    for (int64_t i = 0, offset = 0; i < count && whole; i++) {
        whole = add_tensor(header, json_object_get(header, "__metadata__"), &tensors[i], offset,
                           checksums[i]);
        offset += idm_tensor_bytes(&tensors[i], tensors[i].dtype);
    }
    const size_t flags = JSON_COMPACT | JSON_SORT_KEYS,
                 length = whole ? json_dumpb(header, NULL, 0, flags) : 0;
    *bytes = idm_round_up(LENGTH_BYTES + (int64_t)length, PAGE);
    char *encoded = length ? malloc((size_t)*bytes) : NULL;
    if (encoded) {
        const uint64_t padded = (uint64_t)*bytes - LENGTH_BYTES;
        memcpy(encoded, &padded, LENGTH_BYTES);
        memset(encoded + LENGTH_BYTES, ' ', padded);
        if (json_dumpb(header, encoded + LENGTH_BYTES, length, flags) != length) {
            free(encoded);
            encoded = NULL;
        }
    }
    json_decref(header);
    return encoded;
}

/* `data` receives the part of the file that follows the header. */
static idm_status read_header(int fd, const char *path, json_t **header, idm_extent *data,
                              idm_error *error) {
    struct stat info;
    uint64_t length = 0;
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode))
        return idm_fail(error, IDM_ERR_DATA, "%s: not a regular file", path);
    if (idm_read_at(fd, &length, LENGTH_BYTES, 0) != 0 || length < 2 || length > MAX_HEADER_BYTES)
        return idm_fail(error, IDM_ERR_DATA, "%s: not a safetensors file", path);
    *data =
        (idm_extent){LENGTH_BYTES + (int64_t)length, info.st_size - LENGTH_BYTES - (int64_t)length};
    if (data->count < 0)
        return idm_fail(error, IDM_ERR_DATA, "%s: truncated within its header", path);
    char *text = malloc(length);
    if (!text) return idm_out_of_memory(error, "a checkpoint's header");
    const int failure = idm_read_at(fd, text, (int64_t)length, LENGTH_BYTES);
    json_error_t problem = {0};
    *header = failure ? NULL : json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem);
    free(text);
    if (failure)
        return idm_fail(error, IDM_ERR_DATA, "%s: cannot read: %s", path, strerror(failure));
    if (json_is_object(*header)) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: the header is not a JSON object: %s", path,
                    problem.text);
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
    return idm_fail(error, IDM_ERR_DATA, "%s: tensor '%s' has shape %s, but the config needs %s",
                    path, tensor->name, shapes[0], shapes[1]);
}

static idm_status read_type(const char *path, const idm_tensor *tensor, const char *found,
                            idm_dtype *dtype, idm_error *error) {
    for (*dtype = IDM_FP32; *dtype <= IDM_FP64; ++*dtype)
        if (!strcmp(found, idm_stored_type_name(*dtype)) &&
            (tensor->convertible ? *dtype != IDM_FP64 : *dtype == tensor->dtype))
            return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: tensor '%s' is %s, must be %s", path, tensor->name,
                    found,
                    tensor->convertible ? "F32, F16 or BF16" : idm_stored_type_name(tensor->dtype));
}

static idm_status locate(const char *path, json_t *header, idm_extent data,
                         const idm_tensor *tensor, idm_stored *stored, idm_error *error) {
    json_t *entry = json_object_get(header, tensor->name), *shape = NULL;
    const char *dtype = "";
    json_int_t begin = 0, end = 0;
    if (!entry) return idm_fail(error, IDM_ERR_DATA, "%s: has no tensor '%s'", path, tensor->name);
    if (json_unpack(entry, "{ss so s[II!]}", "dtype", &dtype, "shape", &shape, "data_offsets",
                    &begin, &end) != 0)
        return idm_fail(error, IDM_ERR_DATA, "%s: the entry of tensor '%s' is malformed", path,
                        tensor->name);
    IDM_TRY(read_type(path, tensor, dtype, &stored->dtype, error));
    IDM_TRY(check_shape(path, tensor, shape, error));
    if (begin < 0 || end < begin || end - begin != idm_tensor_bytes(tensor, stored->dtype))
        return idm_fail(error, IDM_ERR_DATA, "%s: the offsets of tensor '%s' do not fit its shape",
                        path, tensor->name);
    if (end > data.count)
        return idm_fail(error, IDM_ERR_DATA, "%s: truncated before the end of tensor '%s'", path,
                        tensor->name);

    char *key = idm_format(CHECKSUM_PREFIX "%s", tensor->name);
    if (!key) return idm_out_of_memory(error, "a checkpoint's header");
    const json_t *metadata = json_object_get(header, "__metadata__");
    const char *checksum = json_string_value(json_object_get(metadata, key));
    free(key);
    stored->offset = data.first + begin;
    stored->checksum = checksum ? strtoull(checksum, NULL, 16) : 0;
    stored->has_checksum = checksum != NULL;
    return IDM_OK;
}

static idm_status check_version(const char *path, const json_t *header, idm_error *error) {
    const json_t *metadata = json_object_get(header, "__metadata__");
    const char *version = json_string_value(json_object_get(metadata, "idembed_checkpoint"));
    if (!version || !strcmp(version, IDM_CHECKPOINT_VERSION)) return IDM_OK;
    return idm_fail(
        error, IDM_ERR_DATA,
        "%s: has checkpoint format '%s'; this idembed reads format " IDM_CHECKPOINT_VERSION, path,
        version);
}

static idm_status read_step(const char *path, const json_t *header, int64_t *step,
                            idm_error *error) {
    const json_t *metadata = json_object_get(header, "__metadata__");
    const char *text = json_string_value(json_object_get(metadata, "step"));
    const size_t digits = text ? strspn(text, "0123456789") : 0;
    if (digits == 0 || digits > MAX_STEP_DIGITS || text[digits])
        return idm_fail(error, IDM_ERR_DATA, "%s: its metadata gives no step to continue from",
                        path);
    *step = strtoll(text, NULL, 10);
    return IDM_OK;
}

idm_status idm_header_locate(int fd, const char *path, const idm_tensor *tensors, int64_t count,
                             idm_stored *stored, int64_t *step, idm_error *error) {
    json_t *header = NULL;
    idm_extent data = {0, 0};
    idm_status status = read_header(fd, path, &header, &data, error);
    if (status == IDM_OK) status = check_version(path, header, error);
    if (status == IDM_OK && step) status = read_step(path, header, step, error);
    for (int64_t i = 0; i < count && status == IDM_OK; i++)
        status = locate(path, header, data, &tensors[i], &stored[i], error);
    json_decref(header);
    return status;
}
