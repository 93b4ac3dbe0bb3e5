/* The CPU's ways with unsorted ids that random problems do not reach: those for more segments than
 * a cache holds, and those for many threads. */
#include "kernels/common/dtype.h"
#include "tests/segment/trial.h"

enum { ENTRIES = 150000, MANY_SEGMENTS = 600000, MANY_THREADS = 17 };

/* One segment has half of the entries, forty have a few runs each, and some entries are dropped. */
static int64_t id_of(uint64_t bits, int64_t count) {
    const int64_t any = (int64_t)(bits >> 8) % count, kind = (int64_t)(bits % 16);
    return kind < 8 ? count / 3 : kind == 8 ? -1 : kind == 9 ? any % 40 * (count / 40) : any;
}

static problem problem_with(int64_t seed, int64_t count, int64_t dim) {
    problem p = problem_of(OP_REDUCE, seed);
    idm_segment_spec *s = &p.spec;
    s->reduction = seed % (IDM_ARGMIN + 1);
    s->dtype = seed <= IDM_MAX ? (seed == IDM_SQRTN ? IDM_FP64 : IDM_FP32) : (seed + seed / 8) % 4;
    s->segmentation = IDM_UNSORTED_IDS;
    s->segment_type = seed % 5 == 4 ? IDM_INT64 : IDM_INT32;
    s->rows = s->entries = ENTRIES;
    s->dim = dim;
    s->segment_count = count;
    void *ids = problem_array(&p, ENTRIES, ref_index_bytes(s->segment_type));
    void *data = problem_array(&p, ENTRIES * dim, idm_dtype_bytes(s->dtype));
    for (int64_t e = 0; e < ENTRIES; e++)
        ref_set_integer(ids, s->segment_type, e, id_of(idm_draw(seed, 2 * e), count));
    for (int64_t e = 0; e < ENTRIES * dim; e++) {
        const float value = 1.0f + idm_symmetric_unit(idm_draw(seed, 2 * e + 1)) / 64;
        if (s->dtype == IDM_FP64)
            ((double *)data)[e] = value / 0.9999;
        else
            idm_narrow(data, s->dtype, e, value);
    }
    s->segments = ids;
    s->data = data;
    return p;
}

static void expect_reference(int threads, int64_t count, int64_t dim, int64_t seeds) {
    engine on = {.name = "the best instruction set"};
    const idm_engine_options options = {.size = sizeof options, .threads = threads};
    idm_error error;
    assert_ok(idm_engine_create(&options, &on.handle, &error));
    for (int64_t seed = 0; seed < seeds; seed++) {
        problem p = problem_with(seed, count, dim);
        answer want = reference_answer(&p);
        expect_answer(&on, &p, &want);
        answer_release(&want);
        problem_release(&p);
    }
    idm_engine_destroy(on.handle);
}

static void entries_of_many_segments_are_dealt_in_input_order(void **state) {
    (void)state;
    expect_reference(2, MANY_SEGMENTS, 1, 16);
    expect_reference(2, ENTRIES / 4, 16, IDM_SQRTN + 1);
}

static void many_threads_share_a_stable_sort(void **state) {
    (void)state;
    expect_reference(MANY_THREADS, ENTRIES / 4, 1, 16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_of_many_segments_are_dealt_in_input_order),
        cmocka_unit_test(many_threads_share_a_stable_sort)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
