/* Dense gradients with about as many rows as entries, which random problems seldom have. Most rows
 * then get up to three terms, and the CPU adds those without its sort. */
#include "tests/segment/trial.h"
#include "tests/segment/values.h"

static problem scattered(int64_t seed, int64_t dim, int64_t rows, int64_t entries) {
    rng r = {seed, 0};
    problem p = problem_of(OP_GRADIENT, seed);
    idm_segment_spec *s = &p.spec;
    s->dtype = seed % 4;
    s->reduction = seed / 4 % 2 ? random_in(&r, IDM_SUM, IDM_SQRTN) : IDM_SUM;
    s->dim = dim, s->rows = rows, s->entries = entries;
    s->index_type = one_in(&r, 2) ? IDM_INT32 : IDM_INT64;
    /* Long segments put a row's terms in one block, and short ones in different blocks. */
    const int64_t longest = one_in(&r, 2) ? 4 : entries / 200;
    int64_t *ids = problem_array(&p, entries, sizeof *ids);
    void *indices = problem_array(&p, entries, ref_index_bytes(s->index_type));
    for (int64_t e = 0; e < entries; s->segment_count++)
        for (int64_t left = random_in(&r, 0, longest); left > 0 && e < entries; left--, e++) {
            ids[e] = s->segment_count;
            ref_set_integer(indices, s->index_type, e, random_in(&r, 0, rows - 1));
        }
    s->segments = ids, s->indices = indices;
    if (seed / 4 % 2 && (s->reduction == IDM_SUM || one_in(&r, 2)))
        s->weights = random_values(&p, &r, ref_arithmetic(s->dtype), ORDINARY, entries, 1);
    const flavour kind = one_in(&r, 5) ? ZEROS : ORDINARY;
    void *gradient = random_values(&p, &r, s->dtype, kind, s->segment_count, dim);
    sprinkle_specials(&r, gradient, s->dtype, s->segment_count * dim, 8);
    p.gradient = gradient;
    p.misaligned = one_in(&r, 2) ? 0 : UINT64_MAX;
    return p;
}

static void check(problem p, bool last_only) {
    answer want = reference_answer(&p);
    for (const engine *on = rig_engines(); on->handle; on++) {
        const bool last = !on[1].handle || on[1].cuda != on->cuda;
        if (!on->standin && (last_only ? last : rig_has_turn(on, p.seed)))
            expect_answer(on, &p, &want);
    }
    answer_release(&want);
    problem_release(&p);
}

static void rows_with_few_terms_have_the_bits_of_the_tree(void **state) {
    (void)state;
    static const int64_t dims[] = {1, 1, 2, 16, 19, 130};
    for (int64_t seed = 0; seed < 8 * IDM_COUNT_OF(dims); seed++) {
        const int64_t dim = dims[seed / 8], entries = 1000 + 36000 / dim;
        if (rig_thins_out(seed)) continue;
        check(scattered(seed, dim, entries * (2 + seed % 3) / 3, entries), false);
    }
}

static void an_output_larger_than_the_cache_is_written_whole(void **state) {
    (void)state;
    check(scattered(IDM_FP64, 1, 4200001, 30000), true);
    check(scattered(IDM_FP32, 19, 450001, 3000), true);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_with_few_terms_have_the_bits_of_the_tree),
        cmocka_unit_test(an_output_larger_than_the_cache_is_written_whole)};
    rig_filter_tests(argc, argv);
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
