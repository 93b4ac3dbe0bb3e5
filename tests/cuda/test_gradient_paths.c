/* The ways in which the CUDA gradient of a segment sum finds its rows and cuts the long ones. */
#include "tests/cuda/trial.h"
#include "tests/support/testing.h"

typedef struct workload {
    int64_t entries, rows, dim;
    int64_t length;      /* of the segments */
    int64_t long_length; /* of the middle one, if not 0 */
    int64_t spacing;     /* if not 0, only so many rows apart are named */
    bool compact_only;
} workload;

static idm_segment_gradient_args make_problem(trial *t, const workload *w) {
    int64_t *offsets = test_calloc((size_t)w->entries + 1, sizeof *offsets);
    int64_t *indices = test_calloc((size_t)w->entries, sizeof *indices), count = 0;
    for (int64_t long_length = w->long_length; offsets[count] < w->entries; count++) {
        const bool is_long = long_length > 0 && 2 * offsets[count] >= w->entries - long_length;
        offsets[count + 1] =
            idm_min(offsets[count] + (is_long ? long_length : w->length), w->entries);
        if (is_long) long_length = 0;
    }
    const int64_t spacing = idm_max(w->spacing, 1);
    for (int64_t i = 0; i < w->entries; i++)
        indices[i] = w->rows - 1 - trial_below(t, w->rows / spacing) * spacing;

    idm_segment_gradient_args args = {.rows.dim = w->dim};
    args.offsets = trial_copy(t, offsets, (count + 1) * IDM_SIZE_OF(*offsets));
    args.segments = (idm_segments){.kind = IDM_OFFSETS,
                                   .given.data = args.offsets,
                                   .entries = w->entries,
                                   .count = count,
                                   .rows = w->rows};
    args.segments.indices.data = trial_copy(t, indices, w->entries * IDM_SIZE_OF(*indices));
    args.segments.weights = trial_floats(t, w->entries, false);
    args.fault = trial_copy(t, &(idm_fault){0}, sizeof(idm_fault));
    args.gradient = trial_floats(t, count * w->dim, false);
    test_free(offsets);
    test_free(indices);
    return args;
}

static void run(trial *t, const idm_segment_gradient_args *args) {
    idm_gradient_op *op = t->backend->ops->segment.data_gradient;
    op(t->backend, args, trial_scratch(t, op(t->backend, args, NULL) + 1));
}

static void dense_and_compact(trial *t, const void *spec) {
    const workload *w = spec;
    idm_segment_gradient_args args = make_problem(t, w);
    if (!w->compact_only) {
        args.out = trial_floats(t, w->rows * w->dim, false);
        run(t, &args);
    }
    const int64_t most = idm_min(w->entries, w->rows);
    args.out = trial_floats(t, most * w->dim, false);
    args.unique = trial_floats(t, 2 * most, false);
    args.unique_count = (int64_t *)trial_floats(t, 2, false);
    run(t, &args);
}

static void check(workload w) { expect_same_as_cpu(dense_and_compact, &w); }

static void rows_match_whether_a_tile_reads_or_searches_its_keys(void **state) {
    (void)state;
    check((workload){.entries = 4096, .rows = 70, .dim = 1, .length = 4});
    check((workload){.entries = 4097, .rows = 70, .dim = 1, .length = 4});
    check((workload){.entries = 9000, .rows = 600, .dim = 4, .length = 3, .spacing = 7});
}

static void rows_that_nothing_names_are_zero_over_many_tiles(void **state) {
    (void)state;
    check((workload){.entries = 300, .rows = 40001, .dim = 1, .length = 2, .spacing = 9000});
}

static void rows_match_on_both_sides_of_32_bits(void **state) {
    (void)state;
    for (int64_t rows = INT64_C(1) << 32; rows <= (INT64_C(1) << 32) + 1; rows++)
        check((workload){.entries = 500,
                         .rows = rows,
                         .dim = 3,
                         .length = 5,
                         .spacing = INT64_C(1) << 28,
                         .compact_only = true});
}

static void rows_match_on_both_sides_of_each_change_of_sort(void **state) {
    (void)state;
    const int64_t cases[][2] = {{4097, 1},  {4097, 9},   {5000, 10},  {5000, 32},
                                {5000, 55}, {65536, 17}, {65537, 18}, {(1 << 18) + 1, 2}};
    for (int i = 0; i < IDM_COUNT_OF(cases); i++)
        check((workload){.entries = cases[i][0],
                         .rows = INT64_C(1) << cases[i][1],
                         .dim = 1,
                         .length = 50,
                         .compact_only = true});
}

static void a_hot_row_matches_when_a_long_segment_makes_one_piece_heavy(void **state) {
    (void)state;
    check((workload){.entries = 1 << 18, .rows = 3, .dim = 4, .length = 1, .long_length = 90000});
}

static void a_row_matches_with_more_terms_than_its_pieces_are_made_for(void **state) {
    (void)state;
    check((workload){.entries = 140000, .rows = 1, .dim = 17, .length = 70000});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_match_whether_a_tile_reads_or_searches_its_keys),
        cmocka_unit_test(rows_that_nothing_names_are_zero_over_many_tiles),
        cmocka_unit_test(rows_match_on_both_sides_of_32_bits),
        cmocka_unit_test(rows_match_on_both_sides_of_each_change_of_sort),
        cmocka_unit_test(a_hot_row_matches_when_a_long_segment_makes_one_piece_heavy),
        cmocka_unit_test(a_row_matches_with_more_terms_than_its_pieces_are_made_for)};
    return has_cuda_device() ? cmocka_run_group_tests(tests, NULL, NULL) : EXIT_SKIPPED;
}
