/* Outputs of TensorFlow, from vectors/ops in IDM_SHARED_DIR, by default ../shared. They check the
 * mathematics, of the engines and of the scalar reference. A problem's seed is its case's name. */
#include <jansson.h>
#include <stdio.h>

#include "tests/segment/trial.h"

enum { CASES = 324 };

typedef struct archive {
    json_t *header;
    char *bytes;
} archive;

typedef struct vector {
    const archive *tensors;
    const json_t *line;
    problem p;
} vector;

typedef struct tensor {
    void *data;
    int64_t rows, dim;
    idm_index_type index_type;
} tensor;

static FILE *open_vectors(const char *name) {
    const char *shared = getenv("IDM_SHARED_DIR");
    char path[4096];
    snprintf(path, sizeof path, "%s/vectors/ops/%s", shared ? shared : IDM_SOURCE_DIR "/../shared",
             name);
    FILE *file = fopen(path, "rb");
    if (!file) print_message("cannot open %s\n", path);
    return file;
}

static archive read_archive(void) {
    FILE *file = open_vectors("tensors.safetensors");
    uint64_t header_bytes;
    if (!file || fread(&header_bytes, sizeof header_bytes, 1, file) != 1) rig_fail("no tensors");
    fseek(file, 0, SEEK_END);
    const size_t size = ftell(file) - sizeof header_bytes;
    fseek(file, sizeof header_bytes, SEEK_SET);
    archive a = {.bytes = malloc(size)};
    assert_int_equal(fread(a.bytes, 1, size, file), size);
    fclose(file);
    a.header = json_loadb(a.bytes, header_bytes, 0, NULL);
    assert_non_null(a.header);
    memmove(a.bytes, a.bytes + header_bytes, size - header_bytes);
    return a;
}

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static int64_t integer_in(const json_t *object, const char *key, size_t index) {
    return json_integer_value(json_array_get(json_object_get(object, key), index));
}

static bool read_integer(const vector *v, const char *key, int64_t *value) {
    const json_t *found = json_object_get(v->line, key);
    if (found) *value = json_integer_value(found);
    return found != NULL;
}

/* An aligned copy; no data if the case has no such tensor. */
static tensor tensor_of(vector *v, const char *name) {
    char key[64];
    snprintf(key, sizeof key, "%s.%s", text_of(v->line, "name"), name);
    const json_t *entry = json_object_get(v->tensors->header, key);
    const int64_t begin = integer_in(entry, "data_offsets", 0);
    const int64_t bytes = integer_in(entry, "data_offsets", 1) - begin;
    const tensor t = {problem_array(&v->p, bytes, 1), integer_in(entry, "shape", 0),
                      integer_in(entry, "shape", 1),
                      strcmp(text_of(entry, "dtype"), "I32") ? IDM_INT64 : IDM_INT32};
    if (t.data) memcpy(t.data, v->tensors->bytes + begin, bytes);
    return t;
}

/* The first of `words` that is part of `text`. */
static int word_in(const char *text, const char *const *words) {
    for (int i = 0; words[i]; i++)
        if (strstr(text, words[i])) return i;
    rig_fail("'%s' is not known", text);
}

static void read_lookup(vector *v) {
    enum { MOST_PARTS = 8 };
    idm_segment_spec *s = &v->p.spec;
    idm_lookup_options *l = &v->p.lookup;
    const void **parts = problem_array(&v->p, MOST_PARTS, sizeof *parts);
    for (; l->part_count < MOST_PARTS; l->part_count++) {
        const tensor part =
            tensor_of(v, (char[]){'p', 'a', 'r', 't', (char)('0' + l->part_count), 0});
        if (!part.data) break;
        parts[l->part_count] = part.data;
        s->rows += part.rows;
    }
    l->parts = parts;
    l->partitioning =
        word_in(text_of(v->line, "partition_strategy"), (const char *[]){"mod", "div", NULL});
    l->safe = strstr(text_of(v->line, "op"), "safe") != NULL;
    l->has_default_id = read_integer(v, "default_id", &l->default_id);
    l->max_norm = json_number_value(json_object_get(v->line, "max_norm"));

    const tensor weights = tensor_of(v, "weights");
    const idm_dtype arithmetic = ref_arithmetic(s->dtype);
    void *widened = problem_array(&v->p, weights.rows, ref_dtype_bytes(arithmetic));
    for (int64_t e = 0; e < weights.rows; e++)
        ref_set_element(widened, arithmetic, e, ref_element(weights.data, s->dtype, e));
    s->weights = widened;
}

static void read_problem(vector *v) {
    static const char *const reductions[] = {"sum", "mean", "sqrt", "max", "min", "prod", NULL};
    static const char *const dtypes[] = {"fp32", "fp16", "bf16", "fp64", NULL};
    const char *op = text_of(v->line, "op");
    const bool lookup = strstr(op, "lookup") != NULL;
    v->p = problem_of(lookup                  ? OP_LOOKUP
                      : strstr(op, "compact") ? OP_COMPACT_GRADIENT
                      : strstr(op, "grad")    ? OP_GRADIENT
                                              : OP_REDUCE,
                      strtol(text_of(v->line, "name"), NULL, 10));
    const tensor data = tensor_of(v, "data"), ids = tensor_of(v, "segment_ids");
    const tensor indices = tensor_of(v, lookup ? "ids" : "indices");
    v->p.gradient = tensor_of(v, "grad").data;
    idm_segment_spec *s = &v->p.spec;
    s->reduction = word_in(lookup ? text_of(v->line, "combiner") : op, reductions);
    s->dtype = word_in(text_of(v->line, "dtype"), dtypes);
    s->data = data.data;
    if (!read_integer(v, "rows", &s->rows)) s->rows = data.rows;
    s->dim = tensor_of(v, "output").dim;
    s->entries = ids.rows;
    s->segments = ids.data;
    s->segmentation = strstr(op, "unsorted") ? IDM_UNSORTED_IDS : IDM_SORTED_IDS;
    s->segment_type = ids.index_type;
    if (!read_integer(v, "num_segments", &s->segment_count))
        s->segment_count = ref_integer(ids.data, ids.index_type, ids.rows - 1) + 1;
    s->indices = indices.data;
    s->index_type = indices.index_type;
    if (lookup) read_lookup(v);
}

static void expect_close(const char *who, vector *v, const answer *got) {
    const idm_segment_spec *s = &v->p.spec;
    const tensor output = tensor_of(v, "output"), unique = tensor_of(v, "unique_indices");
    assert_int_equal(output.rows * output.dim,
                     unique.data ? got->count * s->dim : problem_out_count(&v->p));
    for (int64_t i = 0; i < unique.rows; i++)
        assert_int_equal(ref_integer(got->unique, s->index_type, i),
                         ref_integer(unique.data, unique.index_type, i));
    const double tolerance = json_number_value(json_object_get(v->line, "tolerance"));
    for (int64_t i = 0; i < output.rows * output.dim; i++) {
        const double mine = ref_element(got->out, s->dtype, i);
        const double want = ref_element(output.data, s->dtype, i);
        if (mine != want && !(fabs(mine - want) <= tolerance * fmax(1, fabs(want))))
            rig_fail("on %s, %s, %s\nelement %ld is %.17g, not %.17g", who, text_of(v->line, "op"),
                     problem_text(&v->p), i, mine, want);
    }
}

static void check_case(vector *v) {
    read_problem(v);
    answer reference = reference_answer(&v->p);
    expect_close("the reference", v, &reference);
    for (const engine *on = rig_engines(); on->handle; on++) {
        if (!rig_has_turn(on, v->p.seed)) continue;
        answer got = solve(on, &v->p);
        expect_close(on->name, v, &got);
        expect_same_bytes(on, &v->p, &got, &reference);
        answer_release(&got);
    }
    answer_release(&reference);
    problem_release(&v->p);
}

static void every_op_agrees_with_tensorflow(void **state) {
    (void)state;
    FILE *file = open_vectors("cases.jsonl");
    if (!file) {
        skip();
        return;
    }
    const archive tensors = read_archive();
    int count = 0;
    for (json_t *line; (line = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL)); count++) {
        check_case(&(vector){.tensors = &tensors, .line = line});
        json_decref(line);
    }
    print_message("%d cases\n", count);
    assert_true(count >= CASES);
    json_decref(tensors.header);
    free(tensors.bytes);
    fclose(file);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_op_agrees_with_tensorflow)};
    rig_filter_tests(argc, argv);
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
