/* Functions that return JSON give NULL without memory, which jansson passes on as its failure. */
#include "tools/inspect.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/header.h"
#include "checkpoint/header_checksum.h"
#include "checkpoint/stored_table.h"
#include "config/config.h"
#include "tools/inspect/figures.h"

/* The report covers each of these in a field of its own. */
static const char *const own_keys[] = {"idembed_checkpoint",
                                       "numerics_version",
                                       "step",
                                       "nondeterministic",
                                       "data_digest",
                                       "config",
                                       "parent",
                                       "parent_step",
                                       "splits",
                                       IDM_HEADER_CHECKSUM_KEY};

typedef struct inspection {
    const idm_reader *reader;
    bool is_ours;
    json_t *damage, *tensors;
    bool incomplete; /* for a lack of memory */
} inspection;

/* Takes `sentence`. */
static void note_damage(inspection *in, json_t *sentence) {
    in->incomplete |= json_array_append_new(in->damage, sentence) != 0;
}

static json_t *figure_json(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

static idm_status add_tensor(inspection *in, const idm_file_tensor *tensor, idm_error *error) {
    idm_figures f;
    IDM_TRY(idm_figures_of(in->reader, tensor, &f, error));
    const bool bad = tensor->has_checksum && f.checksum != tensor->checksum;
    if (bad) note_damage(in, json_sprintf("tensor '%s' does not match its checksum", tensor->name));
    if (in->is_ours && !tensor->has_checksum)
        note_damage(in, json_sprintf("tensor '%s' has no checksum", tensor->name));
    const char *verdict = bad ? "bad" : tensor->has_checksum ? "ok" : "none";
    json_t *entry = json_pack(
        "{ss ss sO sI so so so so sI ss}", "name", tensor->name, "dtype", tensor->type->name,
        "shape", tensor->shape, "bytes", (json_int_t)tensor->bytes, "min", figure_json(f.min),
        "max", figure_json(f.max), "mean", figure_json(f.mean), "rms", figure_json(f.rms),
        "not_finite", (json_int_t)f.not_finite, "checksum", verdict);
    in->incomplete |= json_array_append_new(in->tensors, entry) != 0;
    return IDM_OK;
}

/* Lists the keyed tables, and notes keys that are out of order or do not fit their rows. */
static json_t *keyed_tables(inspection *in) {
    const idm_reader *file = in->reader;
    json_t *list = json_array();
    for (const idm_file_tensor *t = file->tensors; t < file->tensors + file->count; t++) {
        if (!idm_could_be_table(t)) continue;
        idm_stored_table table;
        idm_error why;
        idm_status status = idm_stored_table_find(file, t, &table, &why);
        if (status == IDM_OK) status = idm_stored_table_check(&table, &why);
        in->incomplete |= status == IDM_ERR_NOMEM;
        if (status == IDM_ERR_DATA) {
            const size_t prefix = strlen(file->path) + strlen(": ");
            note_damage(in, idm_path_as_json(why.message + strnlen(why.message, prefix)));
        }
        if (status != IDM_OK || !table.of_keys[IDM_KEYS]) continue;
        const idm_file_tensor *waiting = table.of_keys[IDM_WAITING_KEYS];
        json_t *entry = json_pack("{ss sI sI}", "name", t->name, "rows", (json_int_t)table.rows,
                                  "waiting", (json_int_t)(waiting ? waiting->count : 0));
        in->incomplete |= json_array_append_new(list, entry) != 0;
    }
    return list;
}

static bool is_own_key(const char *key) {
    for (int64_t i = 0; i < IDM_COUNT_OF(own_keys); i++)
        if (!strcmp(key, own_keys[i])) return true;
    return false;
}

/* What the report's other fields do not cover. */
static json_t *other_metadata(inspection *in) {
    const size_t prefix = strlen(IDM_CHECKSUM_PREFIX);
    json_t *others = json_object(), *value = NULL;
    const char *key = NULL;
    json_object_foreach(in->reader->metadata, key, value) {
        const bool is_checksum = !strncmp(key, IDM_CHECKSUM_PREFIX, prefix);
        if (is_checksum && idm_reader_find(in->reader, key + prefix)) continue;
        if (in->is_ours && is_checksum)
            note_damage(in, json_sprintf("tensor '%s' is missing", key + prefix));
        else if (!in->is_ours || !is_own_key(key))
            in->incomplete |= json_object_set(others, key, value) != 0;
    }
    return others;
}

/* Another program may mean something else by the same key. */
static const char *own_text(const inspection *in, const char *key) {
    return in->is_ours ? idm_reader_text(in->reader, key) : NULL;
}

static json_t *number_json(inspection *in, const char *key) {
    if (!in->is_ours) return json_null();
    const int64_t number = idm_header_number(in->reader, key);
    if (number >= 0) return json_integer(number);
    note_damage(in, json_sprintf("the metadata's '%s' is missing or no number", key));
    return json_null();
}

static json_t *object_json(inspection *in, const char *key) {
    const char *text = own_text(in, key);
    if (!text) return json_null();
    json_t *object = json_loads(text, 0, NULL);
    if (json_is_object(object)) return object;
    json_decref(object);
    note_damage(in, json_sprintf("the metadata's '%s' is not a JSON object", key));
    return json_null();
}

static idm_status describe(const idm_reader *reader, json_t **out, idm_error *error) {
    IDM_TRY(idm_header_check_version(reader, error));
    inspection in = {reader, idm_reader_text(reader, "idembed_checkpoint") != NULL, json_array(),
                     json_array(), false};
    idm_status status = IDM_OK;
    for (int64_t i = 0; i < reader->count && status == IDM_OK; i++)
        status = add_tensor(&in, &reader->tensors[i], error);
    json_t *keyed = keyed_tables(&in);
    /* In turn, so that any compiler lists the damage in one order. */
    json_t *numerics = number_json(&in, "numerics_version"), *step = number_json(&in, "step"),
           *config = object_json(&in, "config"), *splits = object_json(&in, "splits"),
           *parent_step =
               own_text(&in, "parent_step") ? number_json(&in, "parent_step") : json_null(),
           *others = other_metadata(&in);
    if (!idm_reader_header_is_sound(reader))
        note_damage(&in, json_string("the header does not match its checksum"));
    json_t *report =
        json_pack("{so sI so so so ss? ss? so ss? so so so so so so}", "path",
                  idm_path_as_json(reader->path), "bytes", (json_int_t)reader->file_bytes,
                  "format_version", number_json(&in, "idembed_checkpoint"), "numerics_version",
                  numerics, "step", step, "nondeterministic", own_text(&in, "nondeterministic"),
                  "data_digest", own_text(&in, "data_digest"), "splits", splits, "parent",
                  own_text(&in, "parent"), "parent_step", parent_step, "config", config, "metadata",
                  others, "tensors", in.tensors, "keyed_tables", keyed, "damage", in.damage);
    if (status == IDM_OK && (!report || in.incomplete))
        status = idm_out_of_memory(error, "the report");
    if (status == IDM_OK)
        *out = report;
    else
        json_decref(report);
    return status;
}

idm_status idm_inspect(const char *path, json_t **report, idm_error *error) {
    *report = NULL;
    idm_reader *reader = NULL;
    char *file = idm_checkpoint_in(path);
    idm_status status = file ? idm_reader_open_unverified(file, &reader, error)
                             : idm_out_of_memory(error, "a path");
    if (status == IDM_OK) status = describe(reader, report, error);
    idm_reader_close(reader);
    free(file);
    return status;
}
