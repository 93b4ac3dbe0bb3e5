/* The batch's digest on batches that no small table could give. */
#include "data/batch_digest.h"
#include "tests/support/testing.h"
#include "tests/trace/reference_digests.h"

enum { MOST_SAMPLES = 150, MOST_FEATURES = 5, MOST_NUMBERS = 9, LONGEST_BAG = 12, TRIALS = 200 };

typedef struct sample_set {
    idm_config config;
    idm_batch batch;
    float labels[MOST_SAMPLES], numeric[MOST_SAMPLES * MOST_NUMBERS];
    int64_t offsets[MOST_SAMPLES * MOST_FEATURES + 1];
    int64_t ids[MOST_SAMPLES * MOST_FEATURES * LONGEST_BAG];
    float weights[MOST_SAMPLES * MOST_FEATURES * LONGEST_BAG];
} sample_set;

static sample_set set;

/* Returns the number of ids. */
static int64_t draw_batch(rng *r, int64_t shortest_bag) {
    const int64_t samples = random_in(r, 2, MOST_SAMPLES),
                  most_id = one_in(r, 2) ? 9 : IDM_MAX_ROWS - 1;
    set.config.task_count = 1;
    set.config.feature_count = random_in(r, 1, MOST_FEATURES);
    set.config.data.numeric_count = random_in(r, 0, MOST_NUMBERS);
    set.batch = (idm_batch){.samples = samples,
                            .labels = set.labels,
                            .numeric = set.numeric,
                            .offsets = set.offsets,
                            .ids = set.ids,
                            .weights = one_in(r, 2) ? set.weights : NULL};
    for (int64_t s = 0; s < samples; s++) set.labels[s] = (float)one_in(r, 2);
    for (int64_t i = 0; i < samples * set.config.data.numeric_count; i++)
        set.numeric[i] = random_float(r);
    int64_t ids = 0;
    for (int64_t bag = 0; bag < samples * set.config.feature_count; bag++)
        set.offsets[bag + 1] = ids += random_in(r, shortest_bag, LONGEST_BAG);
    for (int64_t i = 0; i < ids; i++) {
        set.ids[i] = random_in(r, 0, one_in(r, 20) ? most_id : 9);
        set.weights[i] = random_float(r);
    }
    return ids;
}

static uint64_t digest_of(int64_t first, int64_t end) {
    idm_batch share = set.batch;
    share.samples = end - first;
    share.labels += first;
    share.numeric += first * set.config.data.numeric_count;
    share.offsets += first * set.config.feature_count;
    idm_batch_digest digest;
    idm_batch_digest_start(&digest, &set.config, first);
    for (int64_t task = 0; task * IDM_TASK_SAMPLES < share.samples; task++)
        idm_batch_digest_add_task(
            &digest, &share, task,
            share.offsets[task * IDM_TASK_SAMPLES * set.config.feature_count]);
    return digest.sum;
}

static void any_two_shares_add_up_to_the_documented_digest(void **state) {
    (void)state;
    rng r = {1, 0};
    for (int trial = 0; trial < TRIALS; trial++) {
        draw_batch(&r, 0);
        const int64_t cut = random_in(&r, 0, set.batch.samples);
        assert_int_equal(digest_of(0, cut) + digest_of(cut, set.batch.samples),
                         ref_batch_digest(&set.config, &set.batch));
    }
}

static void a_flipped_bit_of_an_id_or_a_moved_border_shows(void **state) {
    (void)state;
    rng r = {2, 0};
    for (int trial = 0; trial < TRIALS; trial++) {
        const int64_t ids = draw_batch(&r, 1), samples = set.batch.samples;
        const uint64_t original = digest_of(0, samples);
        set.ids[random_in(&r, 0, ids - 1)] ^= (int64_t)1 << trial % idm_bits_for(IDM_MAX_ROWS);
        const uint64_t flipped = digest_of(0, samples);
        assert_int_not_equal(flipped, original);
        set.offsets[random_in(&r, 1, samples * set.config.feature_count - 1)] +=
            one_in(&r, 2) ? 1 : -1;
        assert_int_not_equal(digest_of(0, samples), flipped);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_two_shares_add_up_to_the_documented_digest),
        cmocka_unit_test(a_flipped_bit_of_an_id_or_a_moved_border_shows)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return failed;
}
