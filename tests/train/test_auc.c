/* The AUC is exact on any ranks, and none of them holds more than its share of the scores. */
#include "tests/support/ranks.h"
#include "train/auc.h"

enum { MOST = 300 };

typedef struct samples {
    int64_t count;
    float scores[MOST], labels[MOST];
    uint64_t groups[MOST];
} samples;

/* Of one group's samples, or with NULL of all. */
static double share_of_pairs_in_order(const samples *s, const uint64_t *group) {
    double right = 0.0, pairs = 0.0;
    for (int64_t i = 0; i < s->count * s->count; i++) {
        if (s->labels[i / s->count] != 1.0f || s->labels[i % s->count] != 0.0f) continue;
        if (group && (s->groups[i / s->count] != *group || s->groups[i % s->count] != *group))
            continue;
        const float positive = s->scores[i / s->count], negative = s->scores[i % s->count];
        right += positive > negative ? 1.0 : positive == negative ? 0.5 : 0.0;
        pairs++;
    }
    return pairs > 0 ? right / pairs : (double)NAN;
}

__extension__ typedef unsigned __int128 uint128;

static double mean_within_groups(const samples *s) {
    uint128 sum = 0;
    int64_t counted = 0;
    for (int64_t i = 0; i < s->count; i++) {
        int64_t size = 0, earlier = 0;
        for (int64_t k = 0; k < s->count; k++) {
            size += s->groups[k] == s->groups[i];
            earlier += k < i && s->groups[k] == s->groups[i];
        }
        const double auc = earlier ? (double)NAN : share_of_pairs_in_order(s, &s->groups[i]);
        if (isnan(auc)) continue;
        sum += (uint128)ldexp(auc, 53) * (uint128)size;
        counted += size;
    }
    return counted ? ldexp((double)sum, -53) / (double)counted : (double)NAN;
}

/* There is one group, or one that holds most samples, or there are many small ones. */
static uint64_t draw_group(rng *r, int seed) {
    static const uint64_t edges[] = {0, 1, UINT64_MAX, UINT64_MAX - 1, (uint64_t)1 << 63};
    if (seed % 3 == 0) return edges[seed % 5];
    if (seed % 3 == 1) return edges[one_in(r, 4) ? random_in(r, 0, 4) : seed % 5];
    return (uint64_t)random_in(r, 0, 20) * 0x9e3779b97f4a7c15u;
}

/* The scores are all equal, of a few values, neighbours in fp32, or nearly all different. */
static samples draw_samples(rng *r, int seed) {
    samples s = {.count = random_in(r, 1, seed < 12 ? 3 : MOST)};
    for (int64_t i = 0; i < s.count; i++) {
        const int64_t levels = seed % 4 == 3 ? 1 << 24 : 5;
        const float level = (float)random_in(r, 0, levels);
        s.scores[i] = seed % 4 == 0   ? 1.0f
                      : seed % 4 == 1 ? 0.5f + level * 0x1p-24f
                                      : level / (float)levels;
        s.labels[i] = (float)one_in(r, 3);
        s.groups[i] = draw_group(r, seed);
    }
    return s;
}

static void check_on(idm_comm *comm, int seed, bool grouped) {
    const int rank = idm_comm_rank(comm), ranks = idm_comm_size(comm);
    rng r = {seed, 0};
    const samples s = draw_samples(&r, seed);
    const int scorers = seed % 5 ? ranks : (ranks + 1) / 2; /* a small batch leaves some idle */
    const int64_t first = idm_part_start(s.count, scorers, idm_min(rank, scorers));
    const int64_t end = idm_part_start(s.count, scorers, idm_min(rank + 1, scorers));
    idm_scores scores;
    assert_int_equal(idm_scores_reserve(&scores, end - first, s.count, ranks, grouped, NULL),
                     IDM_OK);
    for (int64_t i = first; i < end; i++) {
        if (grouped) scores.groups[scores.count] = s.groups[i];
        scores.keys[scores.count++] = idm_auc_key(s.scores[i], s.labels[i]);
    }
    double got = 0.0;
    assert_int_equal(idm_auc(comm, &scores, &got, NULL), IDM_OK);
    const double want = grouped ? mean_within_groups(&s) : share_of_pairs_in_order(&s, NULL);
    assert_true(isnan(want) ? isnan(got) : got == want);
    assert_in_range(scores.capacity, 1, idm_ceil_div(s.count, scorers));
    assert_in_range(scores.count, 0, idm_ceil_div(s.count, ranks));
    idm_scores_release(&scores);
}

static void auc_is_the_share_of_pairs_in_order(void **state) {
    (void)state;
    static const int sizes[] = {1, 3, 4};
    for (int64_t i = 0; i < IDM_COUNT_OF(sizes); i++) {
        idm_comm *comm = first_ranks(sizes[i]);
        for (int seed = 0; comm && seed < 80; seed++) {
            check_on(comm, seed, false);
            check_on(comm, seed, true);
        }
        idm_comm_destroy(comm);
    }
}

int main(void) {
    start_ranks();
    /* A rank that went on alone would leave the rest waiting. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    const struct CMUnitTest tests[] = {cmocka_unit_test(auc_is_the_share_of_pairs_in_order)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failures;
}
