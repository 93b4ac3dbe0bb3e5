/* How much of the data is held out, and which columns decide a sample's side. */
#include <math.h>

#include "base/alloc.h"
#include "data/division.h"
#include "tools/draft/stages.h"

enum {
    SMALL_DATA = 1000,
    AMPLE_DATA = 50000,
    HUGE_DATA = 10000000,
    SEEDS = 1000,
    FEW_COLUMNS = 5,
    AMPLE_GROUPS = 1000,  /* of like samples, for a test split of any size to be a fair one */
    SAMPLES_PER_GROUP = 8 /* at most, in data that has fewer groups */
};

/* A chance of two samples having one key that is too small to bias a split. */
#define RARE_TWINS 1e-5

static int64_t count_drawn(const idm_column_stats *s) {
    return idm_drawn_samples(s, 0) + idm_drawn_samples(s, 1);
}

/* Continues each drawn sample's key with one more column, as split_by does. */
static void fold_column(const idm_column_stats *s, const idm_profile *c, uint64_t *keys) {
    for (int label = 0; label < 2; label++)
        for (int64_t i = 0; i < idm_drawn_samples(s, label); i++, keys++)
            *keys = idm_draw(*keys, c->drawn[label][i].key);
}

static void start_keys(const idm_column_stats *s, uint64_t key, uint64_t *keys) {
    for (int64_t i = 0; i < count_drawn(s); i++) keys[i] = key;
}

static void make_keys(const idm_draft *d, uint64_t key, uint64_t *keys) {
    start_keys(d->stats, key, keys);
    for (int64_t i = 0; i < d->stats->column_count; i++)
        if (d->uses[i].splits) fold_column(d->stats, &d->stats->columns[i], keys);
}

static int compare_keys(const void *left, const void *right) {
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* The chance that two different samples have the same key. It sorts the keys. */
static double chance_of_twins(uint64_t *keys, int64_t count) {
    qsort(keys, (size_t)count, sizeof *keys, compare_keys);
    int64_t pairs = 0;
    for (int64_t i = 1, equal = 0; i < count; i++) {
        equal = keys[i] == keys[i - 1] ? equal + 1 : 0;
        pairs += equal;
    }
    return 2.0 * (double)pairs / (double)(count * (count - 1));
}

/* Samples with one key go to one side as a group. So there must be enough groups, and they must not
 * be those of one feature: the test split would then hold only ids that training never saw. */
static bool tells_samples_apart(const idm_draft *d, uint64_t *keys) {
    const idm_column_stats *s = d->stats;
    make_keys(d, 0, keys);
    const double chance = chance_of_twins(keys, count_drawn(s));
    const double groups = fmin((double)s->samples / SAMPLES_PER_GROUP, AMPLE_GROUPS);
    if (chance * groups > 1.0) return false;
    for (const idm_profile *c = s->columns; chance > 0.0 && c < s->columns + s->column_count; c++) {
        if (d->uses[c->position].role != IDM_ROLE_IDS || c->bags > 0 ||
            c->values < 2 * idm_tally_distinct(&c->tally))
            continue;
        start_keys(s, 0, keys);
        fold_column(s, c, keys);
        if (chance_of_twins(keys, count_drawn(s)) < 1.5 * chance) return false;
    }
    return true;
}

static double twins_now(const idm_draft *d, uint64_t *keys) {
    make_keys(d, 0, keys);
    return chance_of_twins(keys, count_drawn(d->stats));
}

/* The chosen column with the fewest distinct values, and of those the last. */
static idm_column_use *least_telling(const idm_draft *d) {
    const idm_profile *least = NULL;
    for (int64_t i = 0; i < d->stats->column_count; i++) {
        const idm_profile *c = &d->stats->columns[i];
        if (d->uses[i].splits &&
            (!least || idm_tally_distinct(&c->tally) <= idm_tally_distinct(&least->tally)))
            least = c;
    }
    return least ? &d->uses[least->position] : NULL;
}

/* Each column slows the parsing, so this drops those that tell no more samples apart. */
static void drop_needless_columns(idm_draft *d, uint64_t *keys) {
    const double bound = fmax(1.2 * twins_now(d, keys), RARE_TWINS);
    while (d->split_columns > FEW_COLUMNS) {
        idm_column_use *use = least_telling(d);
        if (!use) return;
        use->splits = false;
        use->splits = twins_now(d, keys) > bound || !tells_samples_apart(d, keys);
        if (use->splits) return;
        d->split_columns--;
    }
}

/* The model's inputs come first, since every file has them and their duplicates stay together. */
static void choose_columns(idm_draft *d, uint64_t *keys) {
    for (int widened = 0; widened < 2; widened++) {
        d->split_columns = 0;
        for (int64_t i = 0; i < d->stats->column_count; i++) {
            const idm_profile *c = &d->stats->columns[i];
            idm_column_use *use = &d->uses[i];
            use->splits = use->role == IDM_ROLE_IDS || use->role == IDM_ROLE_NUMERIC ||
                          (widened && use->identifies && !c->separator);
            d->split_columns += use->splits;
        }
        if (!tells_samples_apart(d, keys)) continue;
        drop_needless_columns(d, keys);
        return;
    }
    d->split_columns = 0;
    for (int64_t i = 0; i < d->stats->column_count; i++) d->uses[i].splits = false;
}

/* Counts what is wrong with a split of so many drawn samples of each label, the worst faults most.
 */
static int faults_of_split(const idm_column_stats *s, const int64_t held[2], double fraction) {
    int faults = 0;
    for (int label = 0; label < 2; label++) {
        const int64_t drawn = idm_drawn_samples(s, label);
        faults += 2 * (held[label] == 0 && drawn > 1);
    }
    const int64_t all_held = held[0] + held[1];
    const double wanted = fraction * (double)count_drawn(s);
    const bool lopsided = fabs((double)all_held - wanted) > 2.0 + wanted / 3.0;
    return faults + lopsided + 32 * (all_held == 0 || all_held == count_drawn(s));
}

static int count_faults(const idm_draft *d, int64_t seed, uint64_t *keys) {
    const idm_column_stats *s = d->stats;
    const idm_data_config data = {.seed = (uint64_t)seed,
                                  .test_fraction = d->test_fraction,
                                  .validation_fraction = d->validation_fraction};
    const idm_division division = idm_division_of(&data);
    make_keys(d, division.key, keys);
    int64_t counts[IDM_SPLIT_COUNT][2] = {{0}};
    for (int label = 0; label < 2; label++)
        for (int64_t i = 0; i < idm_drawn_samples(s, label); i++, keys++)
            counts[d->split_columns > 0 ? idm_split_of_bits(&division, *keys)
                                        : idm_split_at(&division, s->drawn_at[label][i])][label]++;
    int faults = 8 * (counts[IDM_TRAIN][0] == 0) + 8 * (counts[IDM_TRAIN][1] == 0);
    for (idm_split split = IDM_VALIDATION; split < IDM_SPLIT_COUNT; split++)
        if (idm_fraction_of(&data, split) > 0.0)
            faults += faults_of_split(s, counts[split], idm_fraction_of(&data, split));
    return faults;
}

idm_status idm_draft_split(idm_draft *d, idm_error *error) {
    const int64_t samples = d->stats->samples;
    if (d->data->splits[IDM_TEST].file_count == 0)
        d->test_fraction = samples < SMALL_DATA ? 0.2 : samples < HUGE_DATA ? 0.1 : 0.02;
    if (samples >= SMALL_DATA)
        d->validation_fraction = samples < AMPLE_DATA ? 0.1 : samples < HUGE_DATA ? 0.05 : 0.01;
    if (d->test_fraction == 0.0 && d->validation_fraction == 0.0) return IDM_OK;
    uint64_t *keys = idm_calloc(count_drawn(d->stats), sizeof *keys);
    if (!keys) return idm_out_of_memory(error, "the test split");
    choose_columns(d, keys);
    int least = INT32_MAX;
    for (int64_t seed = 0; seed < SEEDS && least > 0; seed++) {
        const int faults = count_faults(d, seed, keys);
        if (faults >= least) continue;
        least = faults;
        d->split_seed = seed;
    }
    free(keys);
    return IDM_OK;
}
