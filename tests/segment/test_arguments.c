/* What the segment API refuses before it reads any array, and the functions beside the ops. */
#include "tests/segment/trial.h"

/* Makes the changes to the trial `t` of a valid call, and expects a refusal with `message`. */
#define REFUSED(op, message, ...)                                                                  \
    for (const engine *on = rig_engines(); on->handle; on++) {                                     \
        if (!rig_has_turn(on, 0)) continue;                                                        \
        const problem p = example(op);                                                             \
        trial t = trial_open(on, &p);                                                              \
        __VA_ARGS__;                                                                               \
        expect_refusal(&t, message);                                                               \
    }

#define assert_invalid(call, part)                                                                 \
    do {                                                                                           \
        assert_int_equal(call, IDM_ERR_INVALID);                                                   \
        assert_contains(error.message, part);                                                      \
    } while (0)

/* Weighted sums of 4 entries, from as many rows of 2 columns, in 3 segments. */
static problem example(segment_op op) {
    static const float data[] = {1, 2, 3, 4, 5, 6, 7, 8}, weights[] = {1, 2, 3, 4};
    static const int64_t ids[] = {0, 0, 2, 2}, indices[] = {3, 1, 1, 0};
    problem p = problem_of(op, 0);
    p.spec = (idm_segment_spec){.size = sizeof p.spec,
                                .data = data,
                                .rows = 4,
                                .dim = 2,
                                .entries = 4,
                                .segment_count = 3,
                                .segments = ids,
                                .indices = indices,
                                .weights = weights};
    p.gradient = data;
    return p;
}

static void expect_refusal(trial *t, const char *message) {
    if (trial_call(t) != IDM_ERR_INVALID || !strstr(t->error.message, message))
        rig_fail("on %s, %s\n\"%s\" is not in \"%s\"", t->on->name, problem_text(t->p), message,
                 t->error.message);
    trial_close(t);
}

static void *shifted(const void *memory, int bytes) { return (char *)memory + bytes; }

static void sizes_that_are_negative_or_overflow_are_refused(void **state) {
    (void)state;
    const int64_t huge = (int64_t)1 << 32;
    for (segment_op op = OP_REDUCE; op < OP_ACTIVATE; op++) {
        REFUSED(op, "rows is -1", t.spec.rows = -1)
        REFUSED(op, "dim is -2", t.spec.dim = -2)
        REFUSED(op, "entries is -9223372036854775808", t.spec.entries = INT64_MIN)
        REFUSED(op, "segment_count is -1", t.spec.segment_count = -1)
        REFUSED(op, "rows is 4294967296 and dim is 4294967296", t.spec.rows = t.spec.dim = huge)
        REFUSED(op, "dim is 9223372036854775807", t.spec.dim = INT64_MAX)
        REFUSED(op, "entries is 9223372036854775807", t.spec.entries = INT64_MAX, t.spec.dim = 0)
        REFUSED(op, "segment_count is 9223372036854775807", t.spec.segment_count = INT64_MAX,
                t.spec.segmentation = IDM_OFFSETS)
        REFUSED(op, "entries is 3 and rows is 4", t.spec.indices = NULL, t.spec.entries = 3)
    }
    REFUSED(OP_ACTIVATE, "count is -2", t.spec.rows = -1)
    REFUSED(OP_ACTIVATE, "count is 9223372036854775807", t.spec.rows = INT64_MAX, t.spec.dim = 1)
    REFUSED(OP_GRADIENT, "entries is 4294967296", t.spec.entries = huge)
    REFUSED(OP_COMPACT_GRADIENT, "segment_count is 4294967296", t.spec.segment_count = huge)
    REFUSED(OP_REDUCE, "fewer than 2^32", t.spec.segmentation = IDM_UNSORTED_IDS,
            t.spec.indices = t.spec.weights = NULL, t.spec.entries = t.spec.rows = huge)
}

static void missing_and_misaligned_arrays_are_refused(void **state) {
    (void)state;
    for (segment_op op = OP_REDUCE; op <= OP_ACTIVATE; op++) {
        REFUSED(op, "out is NULL", t.out = NULL)
        REFUSED(op, "aligned to 4 bytes", t.out = shifted(t.out, 2))
        REFUSED(op, "verdict is at", t.call.verdict = shifted(t.out, 8))
        if (op != OP_GRADIENT && op != OP_COMPACT_GRADIENT)
            REFUSED(op, "data is NULL", t.spec.data = NULL)
        if (op == OP_ACTIVATE) continue;
        REFUSED(op, "segments is NULL", t.spec.segments = NULL)
        REFUSED(op, "indices is at", t.spec.indices = shifted(t.spec.indices, 4))
        REFUSED(op, "weights is at", t.spec.weights = shifted(t.spec.weights, 1))
        if (op >= OP_GRADIENT) REFUSED(op, "gradient is NULL", t.gradient = NULL)
    }
    REFUSED(OP_REDUCE, "segments is NULL", t.spec.segmentation = IDM_OFFSETS,
            t.spec.segments = NULL, t.spec.entries = t.spec.segment_count = 0)
    REFUSED(OP_COMPACT_GRADIENT, "count is NULL", t.count = NULL)
    REFUSED(OP_COMPACT_GRADIENT, "unique is NULL", t.unique = NULL)
    REFUSED(OP_LOOKUP, "indices is NULL", t.spec.indices = NULL)
}

static void a_workspace_that_is_short_missing_or_misaligned_is_refused(void **state) {
    (void)state;
    for (segment_op op = OP_REDUCE; op < OP_ACTIVATE; op++) {
        REFUSED(op, "workspace_bytes is", t.call.workspace_bytes--)
        REFUSED(op, "workspace_bytes is -1", t.call.workspace_bytes = -1)
        REFUSED(op, "workspace is NULL", t.call.workspace = NULL)
        REFUSED(op, "aligned to 64 bytes", t.call.workspace = shifted(t.call.workspace, 32))
    }
}

static void unknown_choices_and_struct_sizes_are_refused(void **state) {
    (void)state;
    for (segment_op op = OP_REDUCE; op <= OP_ACTIVATE; op++) {
        REFUSED(op, "dtype is 4", t.spec.dtype = 4)
        REFUSED(op, "activation is 6", t.spec.activation = 6)
        REFUSED(op, "idm_call.size is 0", t.call.size = 0)
        if (op == OP_ACTIVATE) continue;
        REFUSED(op, "reduction is 8", t.spec.reduction = 8)
        REFUSED(op, "reduction is -1", t.spec.reduction = -1)
        REFUSED(op, "segmentation is 3", t.spec.segmentation = 3)
        REFUSED(op, "segment_type is 2", t.spec.segment_type = 2)
        REFUSED(op, "index_type is 2", t.spec.index_type = 2)
        REFUSED(op, "idm_segment_spec.size is 0", t.spec.size = 0)
    }
    REFUSED(OP_LOOKUP, "partitioning is 2", t.lookup.partitioning = 2)
    REFUSED(OP_LOOKUP, "idm_lookup_options.size is 0", t.lookup.size = 0)
}

static void combinations_that_mean_nothing_are_refused(void **state) {
    (void)state;
    for (segment_op op = OP_REDUCE; op < OP_ACTIVATE; op++) {
        REFUSED(op, "weights need the reduction", t.spec.reduction = IDM_MAX)
        REFUSED(op, "activation takes no weights", t.spec.activation = IDM_RELU)
        REFUSED(op, "indices", t.spec.segmentation = IDM_UNSORTED_IDS, t.spec.weights = NULL)
        REFUSED(op, "weights need sorted", t.spec.segmentation = IDM_UNSORTED_IDS,
                t.spec.indices = NULL)
        if (op == OP_REDUCE) continue;
        REFUSED(op, "no activation", t.spec.weights = NULL, t.spec.activation = IDM_TANH)
        REFUSED(op, "needs the reduction", t.spec.weights = NULL, t.spec.reduction = IDM_PROD)
        REFUSED(op, "needs the reduction", t.spec.weights = NULL, t.spec.reduction = IDM_ARGMAX)
        REFUSED(op, op == OP_GRADIENT ? "takes no indices" : "needs the reduction",
                t.spec.weights = NULL, t.spec.reduction = IDM_MIN)
        REFUSED(op, "needs sorted ids or offsets", t.spec.segmentation = IDM_UNSORTED_IDS,
                t.spec.indices = t.spec.weights = NULL)
    }
}

static void bad_options_of_a_lookup_are_refused(void **state) {
    (void)state;
    const void *parts[2] = {NULL, NULL};
    REFUSED(OP_LOOKUP, "default_id is 4", t.lookup.has_default_id = true, t.lookup.default_id = 4)
    REFUSED(OP_LOOKUP, "default_id is -1", t.lookup.has_default_id = true, t.lookup.default_id = -1)
    REFUSED(OP_LOOKUP, "max_norm is -1", t.lookup.max_norm = -1)
    REFUSED(OP_LOOKUP, "max_norm is nan", t.lookup.max_norm = NAN)
    REFUSED(OP_LOOKUP, "parts is NULL", t.lookup.part_count = 2)
    REFUSED(OP_LOOKUP, "part_count is 0", t.lookup.parts = parts)
    REFUSED(OP_LOOKUP, "parts[1] is NULL", parts[0] = t.spec.data, t.lookup.parts = parts,
            t.lookup.part_count = 2)
}

static void null_handles_are_refused_with_or_without_a_message(void **state) {
    (void)state;
    const problem p = example(OP_REDUCE);
    trial t = trial_open(rig_engines(), &p);
    const idm_engine *e = t.on->handle;
    idm_error error;
    assert_invalid(idm_segment_reduce(NULL, &t.spec, t.out, &t.call, &error), "engine is NULL");
    assert_invalid(idm_segment_reduce(e, NULL, t.out, &t.call, &error), "spec is NULL");
    assert_invalid(idm_segment_reduce(e, &t.spec, t.out, NULL, &error), "workspace_bytes is 0");
    assert_invalid(idm_verdict_read(e, NULL, NULL, &error), "verdict is NULL");
    assert_int_equal(idm_segment_reduce(e, NULL, t.out, &t.call, NULL), IDM_ERR_INVALID);
    t.spec.rows = 3;
    assert_int_equal(idm_segment_reduce(e, &t.spec, t.out, &t.call, NULL), IDM_ERR_INVALID);
    trial_close(&t);
}

static void a_spec_from_an_older_or_newer_header_works(void **state) {
    (void)state;
    problem p = example(OP_REDUCE);
    trial t = trial_open(rig_engines(), &p);
    struct {
        idm_segment_spec known;
        int64_t unknown;
    } newer = {t.spec, 0};
    newer.known.size = sizeof newer;
    idm_error error;
    assert_ok(idm_segment_reduce(t.on->handle, &newer.known, t.out, &t.call, &error));
    newer.unknown = 1;
    assert_invalid(idm_segment_reduce(t.on->handle, &newer.known, t.out, &t.call, &error),
                   "a field that this version lacks");

    t.spec.size = offsetof(idm_segment_spec, weights);
    assert_int_equal(trial_run(&t), IDM_OK);
    answer got = trial_answer(&t);
    const float unweighted[] = {10, 12, 0, 0, 4, 6};
    assert_memory_equal(got.out, unweighted, sizeof unweighted);
    answer_release(&got);
    trial_close(&t);
}

static idm_status count_of(const engine *on, idm_segment_spec spec, int64_t *count,
                           idm_error *error) {
    problem p = problem_of(OP_ACTIVATE, 0);
    p.spec = spec;
    trial t = trial_open(on, &p);
    const idm_status status = idm_segment_count(on->handle, &t.spec, NULL, count, error);
    trial_close(&t);
    return status;
}

static void the_count_of_segments_is_the_last_id_plus_one(void **state) {
    (void)state;
    for (const engine *on = rig_engines(); on->handle; on++) {
        idm_error error;
        int64_t count = -1;
        idm_segment_spec spec = {.size = sizeof spec};
        assert_ok(count_of(on, spec, &count, &error));
        assert_int_equal(count, 0);
        spec.entries = 2;
        assert_invalid(count_of(on, spec, &count, &error), "segments is NULL");
        spec.segments = (const int64_t[]){3, 5000000000};
        assert_ok(count_of(on, spec, &count, &error));
        assert_int_equal(count, 5000000001);
        spec.segments = (const int64_t[]){3, INT64_MAX};
        assert_invalid(count_of(on, spec, &count, &error), "position 1 is 9223372036854775807");
        spec.segment_type = IDM_INT32;
        spec.segments = (const int32_t[]){3, INT32_MAX};
        assert_ok(count_of(on, spec, &count, &error));
        assert_int_equal(count, (int64_t)INT32_MAX + 1);
        spec.segments = (const int32_t[]){-3, -2};
        assert_invalid(count_of(on, spec, &count, &error), "position 1 is -2");
        spec.segmentation = IDM_UNSORTED_IDS;
        assert_invalid(count_of(on, spec, &count, &error), "only sorted ids");
    }
}

static void an_engine_that_cannot_exist_is_refused(void **state) {
    (void)state;
    idm_error error;
    idm_engine *e = NULL;
    const size_t size = sizeof(idm_engine_options);
    const struct {
        idm_engine_options options;
        const char *part;
    } cases[] = {{{.size = size, .device = "tpu"}, "tpu"},
                 {{.size = size, .isa = "mmx"}, "mmx"},
                 {{.size = size, .threads = -1}, "threads is -1"},
                 {{.size = size, .device = "cuda", .gpu = -1}, "device -1"},
                 {{.size = size, .device = "cuda", .isa = "avx2"}, "for the CPU"},
                 {{.size = 0}, "size is 0"}};
    for (int i = 0; i < IDM_COUNT_OF(cases); i++) {
        assert_invalid(idm_engine_create(&cases[i].options, &e, &error), cases[i].part);
        assert_null(e);
    }
    idm_engine_destroy(NULL);
    assert_ok(idm_engine_create(NULL, &e, &error));
    idm_engine_destroy(e);
}

static void engine_memory_is_zeroed_and_aligned(void **state) {
    (void)state;
    for (const engine *on = rig_engines(); on->handle; on++) {
        idm_error error;
        void *memory = NULL;
        char seen[100], zeros[sizeof seen] = {0};
        assert_invalid(idm_engine_allocate(on->handle, -1, &memory, &error), "bytes is -1");
        assert_ok(idm_engine_allocate(on->handle, sizeof seen, &memory, &error));
        assert_int_equal((uintptr_t)memory % IDM_WORKSPACE_ALIGNMENT, 0);
        assert_ok(idm_engine_download(on->handle, NULL, seen, memory, sizeof seen, &error));
        assert_memory_equal(seen, zeros, sizeof seen);
        assert_invalid(idm_engine_upload(on->handle, NULL, memory, NULL, 1, &error), "NULL");
        assert_ok(idm_engine_upload(on->handle, NULL, NULL, NULL, 0, &error));
        idm_engine_release(on->handle, memory);
        idm_engine_release(on->handle, NULL);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_that_are_negative_or_overflow_are_refused),
        cmocka_unit_test(missing_and_misaligned_arrays_are_refused),
        cmocka_unit_test(a_workspace_that_is_short_missing_or_misaligned_is_refused),
        cmocka_unit_test(unknown_choices_and_struct_sizes_are_refused),
        cmocka_unit_test(combinations_that_mean_nothing_are_refused),
        cmocka_unit_test(bad_options_of_a_lookup_are_refused),
        cmocka_unit_test(null_handles_are_refused_with_or_without_a_message),
        cmocka_unit_test(a_spec_from_an_older_or_newer_header_works),
        cmocka_unit_test(the_count_of_segments_is_the_last_id_plus_one),
        cmocka_unit_test(an_engine_that_cannot_exist_is_refused),
        cmocka_unit_test(engine_memory_is_zeroed_and_aligned)};
    rig_filter_tests(argc, argv);
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
