/* Several labels, the samples' weights and groups, and a validation split that is drawn. */
#include <math.h>

#include "kernels/common/random.h"
#include "tests/data/fixture.h"

#define PREPARED "data.format=prepared", "data.train=p.bin"
#define TASKS                                                                                      \
    "data.label=null", "tasks=[{label: y}, {label: r, positive: '>=4'}, {label: r, loss: mse}]"
#define EXTRAS "data.weight=k", "data.group=g"
#define HEADER "y,r,k,g,x,a,b,w\n"

static void each_sample_has_its_labels_weight_and_group(void **state) {
    (void)state;
    write_text("d.csv",
               HEADER "1,2.5,0.5,7,1,p,,\nno,5,0,u,2,q,,\n,-4,3,7.0,3,p,,\n1,NA,1,u,4,q,,\n");
    write_text("t.csv", "y,r,g,x,a,b,w\n0,4,7,1,p,,\n");
    data_set set = must_open((request){.sets = SETS(TASKS, EXTRAS, "data.test=t.csv")});
    const idm_batch *batch = read_all(&set, IDM_TRAIN, 0);
    const float labels[] = {1, 0, 2.5f, 0, 1, 5, NAN, 0, -4, 1, NAN, NAN},
                weights[] = {0.5f, 0, 3, 1};
    assert_memory_equal(batch->labels, labels, sizeof labels);
    assert_memory_equal(batch->sample_weights, weights, sizeof weights);
    const int64_t *groups = batch->groups, seven = groups[0];
    assert_true(groups[2] == seven && groups[1] == groups[3] && groups[1] != seven);
    assert_true(batch->numeric[3] == 4.0f);
    batch = read_all(&set, IDM_TEST, 0);
    assert_true(batch->sample_weights[0] == 1.0f && batch->groups[0] == seven);
    close_set(&set);
}

static void prediction_needs_none_of_them(void **state) {
    (void)state;
    write_text("d.csv", "x,a,b,w\n1,p,3,1\n2,q,4,1\n");
    data_set set =
        must_open((request){.sets = SETS(TASKS, EXTRAS), .options = {.labels_unused = true}});
    const idm_batch *batch = read_all(&set, IDM_TRAIN, 0);
    static const float zeros[6] = {0};
    assert_memory_equal(batch->labels, zeros, sizeof zeros);
    assert_int_equal(batch->ids[3], 4);
    close_set(&set);
}

static void a_bad_label_or_weight_is_refused_with_its_place(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {HEADER ",,1,u,1,p,,\n", "d.csv:2: the label of every task is missing"},
        {HEADER "-1,4,1,u,1,p,,\n", "column 1 (y): '-1' is not a label among several tasks"},
        {HEADER "1,high,1,u,1,p,,\n", "column 2 (r): 'high' is not a number"},
        {HEADER "1,4,-2,u,1,p,,\n", "column 3 (k): '-2' is not a sample's weight"},
        {HEADER "1,4,,u,1,p,,\n", "column 3 (k): '' is not a sample's weight"},
        {HEADER "1,3,1,u,1,p,,\n", "tasks: positive ('>=4') matches the label 'r' of no training"},
        {"y,r,g,x,a,b,w\n1,4,u,1,p,,\n", "data.weight: the file has no column 'k'"},
        {"y,k,g,x,a,b,w\n1,4,u,1,p,,\n", "has no column 'r'"},
        {"y,r,k,x,a,b,w\n1,4,1,1,p,,\n", "has no column 'g'"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++) {
        write_text("d.csv", cases[i][0]);
        assert_refused((request){.sets = SETS(TASKS, EXTRAS)}, cases[i][1]);
    }
    write_text("d.csv", HEADER "1,,1,u,1,p,,\n");
    assert_refused((request){.sets = SETS("data.label=null", "tasks=[{label: r, loss: mse}]")},
                   "is a missing label");
}

enum { SAMPLES = 2000 };

/* A sample's x is its position. */
static void write_samples(void) {
    FILE *file = fopen("d.csv", "w");
    fputs(HEADER, file);
    for (int i = 0; i < SAMPLES; i++) {
        const int bits = (int)(idm_draw(1, (uint64_t)i) >> 40);
        fprintf(file, "%s,%d.5,%d,g%d,%d,k%d,%d,1\n",
                bits % 3 == 0   ? ""
                : bits % 3 == 1 ? "0"
                                : "1",
                bits % 7, bits % 11, bits % 13, i, bits, bits % 50);
    }
    fclose(file);
}

static void find_sides(const char *const *sets, char *sides, int64_t *counts) {
    data_set set = must_open((request){.sets = sets});
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++) {
        const idm_batch *batch = read_all(&set, split, 0);
        counts[split] = batch->samples;
        for (int64_t i = 0; i < batch->samples; i++) sides[(int)batch->numeric[i]] = (char)split;
    }
    close_set(&set);
}

static void validation_fraction_takes_only_from_the_training_split(void **state) {
    (void)state;
    write_samples();
    for (int by_cells = 0; by_cells < 2; by_cells++) {
        const char *by = by_cells ? "data.split_by=[g, b]" : NULL;
        char without[SAMPLES] = {0}, with[SAMPLES] = {0}, group_sides[13 * 50];
        int64_t counts[IDM_SPLIT_COUNT];
        find_sides(SETS(TASKS, "data.test_fraction=0.2", by), without, counts);
        find_sides(SETS(TASKS, "data.test_fraction=0.2", "data.validation_fraction=0.3", by), with,
                   counts);
        const int deviation = by_cells ? 42 : 21;
        assert_in_range(counts[IDM_VALIDATION], 600 - 3 * deviation, 600 + 3 * deviation);
        assert_int_equal(counts[IDM_TRAIN] + counts[IDM_VALIDATION] + counts[IDM_TEST], SAMPLES);
        memset(group_sides, IDM_SPLIT_COUNT, sizeof group_sides);
        for (int i = 0; i < SAMPLES; i++) {
            assert_int_equal(with[i] == IDM_TEST, without[i] == IDM_TEST);
            char *side = &group_sides[(idm_draw(1, (uint64_t)i) >> 40) % sizeof group_sides];
            assert_true(!by_cells || *side == IDM_SPLIT_COUNT || *side == with[i]);
            *side = with[i];
        }
    }
    assert_refused((request){.sets = SETS(TASKS, "data.validation_fraction=1e-9")},
                   "data.validation_fraction leaves the validation split none of the 2000");
}

static void a_prepared_file_keeps_them_all(void **state) {
    (void)state;
    write_samples();
    write_text("t.csv", HEADER "1,4,1,u,1,p,,\n");
#define ALL TASKS, EXTRAS, "data.numeric_transform=standardize"
#define DRAWN "data.test_fraction=0.2", "data.validation_fraction=0.1"
#define NAMED "data.test=t.csv", "data.validation_fraction=0.1"
    const uint64_t drawn = digest_of((request){.sets = SETS(ALL, DRAWN)});
    const uint64_t named = digest_of((request){.sets = SETS(ALL, NAMED)});
    must_prepare((request){.sets = SETS(ALL, "data.test=t.csv")}, "p.bin");
    assert_int_equal(digest_of((request){.sets = SETS(ALL, DRAWN, PREPARED)}), drawn);
    assert_int_equal(digest_of((request){.sets = SETS(ALL, NAMED, PREPARED)}), named);
    must_prepare((request){.sets = SETS(ALL, NAMED)}, "p.bin");
    assert_int_equal(digest_of((request){.sets = SETS(ALL, NAMED, PREPARED)}), named);
    must_prepare((request){.sets = SETS(ALL, DRAWN)}, "p.bin");
    assert_int_equal(digest_of((request){.sets = SETS(ALL, DRAWN, PREPARED, "tasks.1.weight=2")}),
                     drawn);
    assert_int_equal(digest_of((request){.sets = SETS(ALL, PREPARED)}), drawn);
    static const char *const cases[][2] = {
        {"data.validation_fraction=null",
         "data.validation_fraction is 0, but p.bin was prepared with 0.1"},
        {"tasks.0.loss=mse", "tasks is y (mse), r (bce), r (mse), but"},
        {"tasks.1.positive=5", "tasks.1.positive is [\"5\"], but"},
        {"data.weight=null", "data.weight is not set, but p.bin was prepared with k"},
        {"data.group=a", "data.group is a, but"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++)
        assert_not_opened((request){.sets = SETS(ALL, DRAWN, PREPARED, cases[i][0])}, cases[i][1]);
}

static void synthetic_tasks_leave_the_first_label_as_it_is(void **state) {
    (void)state;
#define SYNTHETIC "data={format: synthetic, train: 200, numeric: [x], shuffle: false}"
    data_set one = must_open((request){.sets = SETS(SYNTHETIC)});
    data_set three = must_open((request){
        .sets = SETS(SYNTHETIC, EXTRAS, "tasks=[{label: p}, {label: q}, {label: r, loss: mse}]")});
    const float *alone = read_all(&one, IDM_TRAIN, 0)->labels;
    const idm_batch *batch = read_all(&three, IDM_TRAIN, 0);
    int differing = 0, fractions = 0;
    for (int64_t i = 0; i < batch->samples; i++) {
        const float *labels = batch->labels + 3 * i;
        assert_true(labels[0] == alone[i] && batch->sample_weights[i] >= 0.0f);
        assert_in_range(batch->groups[i], 0, 63);
        differing += labels[1] != labels[0];
        fractions += labels[2] != floorf(labels[2]);
    }
    assert_in_range(differing, 50, 150);
    assert_int_equal(fractions, 200);
    assert_int_not_equal(idm_data_digest(one.data), idm_data_digest(three.data));
    close_set(&one);
    close_set(&three);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_sample_has_its_labels_weight_and_group),
        cmocka_unit_test(prediction_needs_none_of_them),
        cmocka_unit_test(a_bad_label_or_weight_is_refused_with_its_place),
        cmocka_unit_test(validation_fraction_takes_only_from_the_training_split),
        cmocka_unit_test(a_prepared_file_keeps_them_all),
        cmocka_unit_test(synthetic_tasks_leave_the_first_label_as_it_is)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
