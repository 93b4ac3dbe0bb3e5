/* The shuffle and the synthetic samples. Changing a pinned digest changes the numerics version. */
#include "data/shuffle.h"
#include "data/zipf.h"
#include "tests/data/fixture.h"

#define SYNTHETIC                                                                                  \
    "data={format: synthetic, train: 20000, test: 100, numeric: [x0, x1], distribution: zipf}"

static void an_epoch_has_every_sample_once(void **state) {
    (void)state;
    static const int64_t sizes[] = {1, 2, 3, 255, 257, 5000, IDM_SHUFFLE_WINDOW + 9001};
    for (int64_t s = 0; s < IDM_COUNT_OF(sizes); s++) {
        const idm_shuffle shuffle = idm_shuffle_of(1, 2, sizes[s]);
        bool *seen = test_calloc((size_t)sizes[s], sizeof *seen);
        for (int64_t position = 0; position < sizes[s]; position++) {
            const int64_t sample = idm_shuffled(&shuffle, position);
            assert_true(sample >= 0 && sample < sizes[s] && !seen[sample]);
            seen[sample] = true;
        }
        test_free(seen);
    }
}

static void every_order_of_a_small_set_is_as_likely(void **state) {
    (void)state;
    int counts[4 * 4 * 4] = {0}, orders = 0;
    for (int64_t epoch = 0; epoch < 9600; epoch++) {
        const idm_shuffle shuffle = idm_shuffle_of(0, epoch, 4);
        counts[idm_shuffled(&shuffle, 0) * 16 + idm_shuffled(&shuffle, 1) * 4 +
               idm_shuffled(&shuffle, 2)]++;
    }
    /* 400 each, within four deviations. */
    for (int64_t i = 0; i < IDM_COUNT_OF(counts); i++) orders += counts[i] > 320 && counts[i] < 480;
    assert_int_equal(orders, 24);
}

static void the_shuffle_is_pinned(void **state) {
    (void)state;
    static const int64_t sizes[] = {1000, 4373472329};
    uint64_t digest = 0;
    for (int64_t s = 0; s < IDM_COUNT_OF(sizes); s++) {
        const idm_shuffle shuffle = idm_shuffle_of(1, 2, sizes[s]);
        for (int64_t i = 0; i < 1000; i++)
            digest = idm_draw(digest, (uint64_t)idm_shuffled(&shuffle, i * (sizes[s] / 1000)));
    }
    assert_int_equal(digest, 0x86236daf4ba9e064u);
}

static void a_synthetic_batch_is_pinned(void **state) {
    (void)state;
    const char *const *sets =
        SETS(SYNTHETIC, "seed=3", "data.seed=4", "tables.a.rows=1099511627775", "features.0.bag=3",
             "features.1.bag=[0, 9]");
    for (int threads = 1; threads <= 3; threads++) {
        data_set set = must_open((request){.sets = sets, .threads = threads});
        assert_int_equal(idm_data_read(set.data, IDM_TRAIN, 1, 50, 200, &set.batch, NULL), IDM_OK);
        assert_int_equal(batch_digest(&set), 0x5be65d9a64784bacu);
        close_set(&set);
    }
}

static void a_read_is_a_slice_of_the_epoch(void **state) {
    (void)state;
    data_set set = must_open((request){.sets = SETS(SYNTHETIC, "features.0.bag=[0, 5]")});
    const idm_batch *whole = read_all(&set, IDM_TRAIN, 3);
    idm_batch part = {0};
    assert_int_equal(idm_data_read(set.data, IDM_TRAIN, 3, 20000, 0, &part, NULL), IDM_OK);
    assert_true(part.samples == 0 && part.offsets[0] == 0);
    assert_int_equal(idm_data_read(set.data, IDM_TRAIN, 3, 77, 100, &part, NULL), IDM_OK);
    assert_memory_equal(part.labels, whole->labels + 77, 100 * sizeof(float));
    assert_memory_equal(part.ids, whole->ids + whole->offsets[154],
                        (size_t)part.offsets[200] * sizeof(int64_t));

    const idm_batch before = part;
    assert_int_equal(idm_data_read(set.data, IDM_TRAIN, 4, 77, 100, &part, NULL), IDM_OK);
    assert_memory_not_equal(part.labels, whole->labels + 77, 100 * sizeof(float));
    assert_true(part.ids == before.ids && part.offsets == before.offsets);
    assert_int_equal(idm_data_read(set.data, IDM_TEST, 0, 1, 100, &part, NULL), IDM_ERR_INVALID);
    idm_batch_release(&part);
    close_set(&set);
}

static void ranks_follow_zipfs_law(void **state) {
    (void)state;
    enum { RANKS = 100000, DRAWS = 400000, OCTAVES = 17 };
    double want[OCTAVES] = {0}, got[OCTAVES] = {0}, total = 0.0;
    for (int rank = 1; rank <= RANKS; rank++) {
        want[idm_highest_bit((uint64_t)rank)] += pow(rank, -1.05);
        total += pow(rank, -1.05);
    }
    idm_zipf zipf;
    assert_true(idm_zipf_init(&zipf, RANKS, 1.05));
    assert_int_equal(idm_zipf_rank(&zipf, 0), 0);
    assert_in_range(idm_zipf_rank(&zipf, UINT64_MAX), RANKS - 2048, RANKS - 1);
    for (uint64_t i = 0; i < DRAWS; i++)
        got[idm_highest_bit(idm_zipf_rank(&zipf, idm_draw(9, i)) + 1)]++;
    for (int i = 0; i < OCTAVES; i++) {
        const double expected = want[i] / total * DRAWS;
        assert_true(fabs(got[i] - expected) < 4.0 * sqrt(expected));
    }
    idm_zipf_release(&zipf);
}

/* Logistic regression on the rows, judged on each sample before it learns from it. */
static void labels_can_be_learnt_from_ids_in_every_row(void **state) {
    (void)state;
    data_set set = must_open((request){.sets = SETS(SYNTHETIC, "data.distribution=uniform",
                                                    "data.numeric=[]", "tables.a.rows=60")});
    const idm_batch *batch = read_all(&set, IDM_TRAIN, 0);
    double weights[2][60] = {{0}};
    int64_t right = 0;
    for (int64_t i = 0; i < batch->samples; i++) {
        const int64_t a = batch->ids[2 * i], b = batch->ids[2 * i + 1];
        assert_true(a >= 0 && a < 60 && b >= 0 && b < 50);
        const double miss = batch->labels[i] - 1.0 / (1.0 + exp(-weights[0][a] - weights[1][b]));
        right += fabs(miss) < 0.5;
        weights[0][a] += 0.1 * miss;
        weights[1][b] += 0.1 * miss;
    }
    /* The two ids agree half of the time, and then decide 97 labels in 100. */
    assert_true(right > batch->samples * 7 / 10);
    for (int row = 0; row < 60; row++) assert_true(fabs(weights[0][row]) > 0.5);
    close_set(&set);
}

static void synthetic_numbers_are_standardized_too(void **state) {
    (void)state;
    data_set set = must_open(
        (request){.sets = SETS(SYNTHETIC, "data.numeric_transform=standardize"), .threads = 2});
    const idm_batch *batch = read_all(&set, IDM_TRAIN, 0);
    double sum = 0.0, squares = 0.0;
    for (int64_t i = 0; i < batch->samples; i++) {
        const double value = batch->numeric[2 * i + 1];
        sum += value;
        squares += value * value;
    }
    assert_true(fabs(sum) < 1e-3 && fabs(squares - (double)batch->samples) < 1e-2);
    close_set(&set);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_epoch_has_every_sample_once),
                                       cmocka_unit_test(every_order_of_a_small_set_is_as_likely),
                                       cmocka_unit_test(the_shuffle_is_pinned),
                                       cmocka_unit_test(a_synthetic_batch_is_pinned),
                                       cmocka_unit_test(a_read_is_a_slice_of_the_epoch),
                                       cmocka_unit_test(ranks_follow_zipfs_law),
                                       cmocka_unit_test(labels_can_be_learnt_from_ids_in_every_row),
                                       cmocka_unit_test(synthetic_numbers_are_standardized_too)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
