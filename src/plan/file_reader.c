/* From JSON to a checked plan. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/spelling.h"
#include "plan/file.h"
#include "plan/plan.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A JSON object, and how messages name it. */
typedef struct section {
    json_t *json;
    const char *path;
    const char *table; /* NULL for the whole file */
    idm_error *error;
} section;

/* Puts the section's name before the message. */
static void locate(const section *s) {
    if (!s->error) return;
    if (s->table)
        idm_describe(s->error, "%s: table '%s': %s", s->path, s->table, s->error->message);
    else
        idm_describe(s->error, "%s: %s", s->path, s->error->message);
}

#define refuse(s, ...) (idm_describe((s)->error, __VA_ARGS__), locate(s), IDM_ERR_INVALID)

static idm_status refuse_value(const section *s, const char *key, const char *expected) {
    const json_t *value = json_object_get(s->json, key);
    if (!value) return refuse(s, "the key '%s' is missing; it must be %s", key, expected);
    char *text = json_dumps(value, JSON_ENCODE_ANY);
    const idm_status status =
        refuse(s, "%s is %.100s, must be %s", key, text ? text : "wrong", expected);
    free(text);
    return status;
}

static int index_of(const char *word, const char *const *words) {
    for (int i = 0; word && words[i]; i++)
        if (strcmp(word, words[i]) == 0) return i;
    return -1;
}

/* The first key that is not among `known`, or NULL. */
static const char *stray_key(const section *s, const char *const *known) {
    for (void *at = json_object_iter(s->json); at; at = json_object_iter_next(s->json, at))
        if (index_of(json_object_iter_key(at), known) < 0) return json_object_iter_key(at);
    return NULL;
}

static idm_status check_keys(const section *s, const char *const *known) {
    const char *key = stray_key(s, known);
    if (!key) return IDM_OK;
    return refuse(s, "unknown key '%.100s'; the nearest known key is '%s'", key,
                  idm_nearest(key, known));
}

/* The value of `key` if it is a whole number from 0, such as 2 or 2.0; else -1. */
static int64_t count_at(const section *s, const char *key) {
    const json_t *value = json_object_get(s->json, key);
    const double number = json_is_number(value) ? json_number_value(value) : -1.0;
    if (!(number >= 0.0 && number <= INT32_MAX)) return -1;
    return (double)(int64_t)number == number ? (int64_t)number : -1;
}

static idm_status read_owner(const section *s, int ranks, idm_placement *placement) {
    const int64_t rank = count_at(s, "rank");
    placement->owner = (int)rank;
    if (rank >= 0 && rank < ranks) return IDM_OK;
    char expected[64];
    snprintf(expected, sizeof expected, "a whole number from 0 to %d", ranks - 1);
    return refuse_value(s, "rank", expected);
}

static idm_status read_slice_dim(const section *s, int64_t dim, idm_placement *placement) {
    const int64_t width = placement->slice_dim = count_at(s, "slice_dim");
    if (width >= IDM_LEAST_SLICE && width <= idm_widest_slice(dim) && (width & (width - 1)) == 0)
        return IDM_OK;
    char expected[96];
    snprintf(expected, sizeof expected,
             "a power of two from %d to %" PRId64 ", for a dim of %" PRId64, IDM_LEAST_SLICE,
             idm_widest_slice(dim), dim);
    return refuse_value(s, "slice_dim", expected);
}

static idm_status read_placement(const section *s, int64_t dim, int ranks,
                                 idm_placement *placement) {
    if (!json_is_object(s->json))
        return refuse(s, "expected an object such as {\"sharding\": \"row\"}");
    IDM_TRY(check_keys(s, WORDS("sharding", "rank", "slice_dim")));
    const int sharding =
        index_of(json_string_value(json_object_get(s->json, "sharding")), idm_sharding_names);
    if (sharding <= IDM_SHARD_AUTO)
        return refuse_value(s, "sharding", "\"table\", \"column\", \"row\" or \"replicated\"");
    *placement = (idm_placement){.sharding = (idm_sharding)sharding};
    if (sharding == IDM_SHARD_COLUMN) {
        IDM_TRY(read_owner(s, ranks, placement));
        return read_slice_dim(s, dim, placement);
    }
    const bool whole = sharding == IDM_SHARD_TABLE;
    const char *key = stray_key(s, WORDS("sharding", whole ? "rank" : NULL));
    if (key)
        return refuse(s, "sharding \"%s\" takes no '%s'; remove it", idm_sharding_names[sharding],
                      key);
    return whole ? read_owner(s, ranks, placement) : IDM_OK;
}

static idm_status check_names(const section *file, json_t *tables, const idm_embedding_spec *spec) {
    const char **names = idm_calloc(spec->table_count + 1, sizeof *names);
    json_t *unknown = json_copy(tables);
    idm_status status = names && unknown ? IDM_OK : idm_out_of_memory(file->error, "the plan");
    int64_t missing = 0;
    for (int64_t t = 0; status == IDM_OK && t < spec->table_count; t++)
        if (json_object_del(unknown, spec->tables[t].name) != 0)
            names[missing++] = spec->tables[t].name;
    const char *name = json_object_iter_key(json_object_iter(unknown));
    if (status == IDM_OK && name && missing)
        status = refuse(file, "the config has no table '%.255s', and its table '%s' is missing",
                        name, idm_nearest(name, names));
    else if (status == IDM_OK && name)
        status = refuse(file, "the config has no table '%.255s'", name);
    else if (missing)
        status = refuse(file, "the config's table '%s' is missing", names[0]);
    json_decref(unknown);
    free(names);
    return status;
}

static idm_status read_plan(const section *file, const idm_embedding_spec *spec, int ranks,
                            idm_placement *plan) {
    if (!json_object_get(file->json, "plan_format"))
        return refuse(file,
                      "not a plan, for it has no 'plan_format'; write one with "
                      "'idembed plan CONFIG --ranks %d --out FILE'",
                      ranks);
    if (count_at(file, "plan_format") != IDM_PLAN_FORMAT)
        return refuse_value(file, "plan_format", "1, the format that this version reads");
    IDM_TRY(check_keys(file, WORDS("plan_format", "ranks", "tables")));
    const int64_t planned = count_at(file, "ranks");
    if (planned < 1) return refuse_value(file, "ranks", "a whole number from 1");
    if (planned != ranks)
        return refuse(file,
                      "the plan is for %" PRId64 " rank%s, but this run has %d; write another with "
                      "'idembed plan CONFIG --ranks %d --out FILE', or leave --plan out",
                      planned, planned == 1 ? "" : "s", ranks, ranks);
    json_t *tables = json_object_get(file->json, "tables");
    if (!json_is_object(tables))
        return refuse_value(file, "tables", "an object with a key for each table");
    IDM_TRY(check_names(file, tables, spec));
    for (int64_t t = 0; t < spec->table_count; t++) {
        const idm_table_spec *table = &spec->tables[t];
        const section entry = {json_object_get(tables, table->name), file->path, table->name,
                               file->error};
        IDM_TRY(read_placement(&entry, table->dim, ranks, &plan[t]));
    }
    idm_plan_settle(spec, ranks, plan);
    return IDM_OK;
}

/* Without seeking, so that the file may be a pipe. False if it begins as no UTF-8 JSON does. */
static bool skip_byte_order_mark(FILE *stream) {
    const int first = getc(stream);
    if (first == 0xef) {
        const int second = getc(stream);
        return second == 0xbb && getc(stream) == 0xbf;
    }
    return first == EOF || (first < 0x80 && ungetc(first, stream) != EOF);
}

static idm_status parse(FILE *stream, section *file) {
    if (!skip_byte_order_mark(stream)) return refuse(file, "a plan is JSON text in UTF-8");
    json_error_t fault;
    file->json = json_loadf(stream, JSON_REJECT_DUPLICATES, &fault);
    if (file->json) return IDM_OK;
    if (ferror(stream)) return refuse(file, "cannot read the plan: %s", strerror(errno));
    return idm_fail(file->error, IDM_ERR_INVALID, "%s:%d: %s: %s", file->path, fault.line,
                    json_error_code(&fault) == json_error_duplicate_key
                        ? "a table or a key is given twice"
                        : "not valid JSON",
                    fault.text);
}

idm_status idm_plan_read(const char *path, const idm_embedding_spec *spec, int ranks,
                         idm_placement *plan, idm_error *error) {
    section file = {.path = path, .error = error};
    FILE *stream = fopen(path, "rbe");
    if (!stream) return refuse(&file, "cannot read the plan: %s", strerror(errno));
    idm_status status = parse(stream, &file);
    fclose(stream);
    if (status == IDM_OK) status = read_plan(&file, spec, ranks, plan);
    json_decref(file.json);
    return status;
}
