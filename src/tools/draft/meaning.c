#include "tools/draft/meaning.h"

#include <math.h>

#include "base/alloc.h"

enum {
    FEW_VALUES = 16,  /* that a table learns as fast as a numeric column */
    MANY_REPEATS = 5, /* of the average value, for a table to learn from */
    EVIDENCE = 20,    /* samples of a kind, below which a pattern may be chance */
    FEW_RUNS = 8,     /* of a row index, as after a concat */
    RANGES = 4,
    SIGNIFICANCE = 4 /* standard deviations */
};

/* A trend of so many standard deviations decides where nothing else does. */
static const double slight_trend = 2.5;

/* How a column's numbers are spread, and how the label depends on them. */
typedef struct number_shape {
    double roughness; /* the labels of neighbouring values differ, as those of ids do */
    double trend;     /* the labels of ranges of values differ, as those of a quantity do */
    bool even;        /* the values cover their range evenly, as ids do */
    bool spiky;  /* some values are far more common than their neighbours, as popular ids are */
    bool heaped; /* round values are favoured, as people favour round amounts */
} number_shape;

static int compare_numbers(const void *left, const void *right) {
    const idm_tallied *a = left, *b = right;
    if (a->number != b->number) return a->number < b->number ? -1 : 1;
    return (a->hash > b->hash) - (a->hash < b->hash);
}

static double rate_of(const idm_tallied *value) {
    return (double)value->positives / (double)value->count;
}

/* By chance, each neighbour's term has mean 1, and adds about 3 to the variance of their sum. */
static double roughness_of(const idm_tallied *values, int64_t count, double variance) {
    double sum = 0.0;
    for (int64_t i = 1; i < count; i++) {
        const double step = rate_of(&values[i]) - rate_of(&values[i - 1]);
        sum += step * step / variance /
               (1.0 / (double)values[i].count + 1.0 / (double)values[i - 1].count);
    }
    return (sum - (double)(count - 1)) / sqrt(3.0 * (double)(count - 1));
}

/* Of the quarter of the samples whose labels stray furthest from those of all. */
static double trend_of(const idm_tallied *values, int64_t count, const idm_tallied *all,
                       double variance) {
    idm_tallied ranges[RANGES] = {{0}};
    for (int64_t i = 0, before = 0; i < count; before += values[i++].count) {
        ranges[before * RANGES / all->count].count += values[i].count;
        ranges[before * RANGES / all->count].positives += values[i].positives;
    }
    double most = 0.0;
    for (const idm_tallied *range = ranges; range < ranges + RANGES; range++)
        if (range->count > 0)
            most = fmax(most, fabs(rate_of(range) - rate_of(all)) *
                                  sqrt((double)range->count / variance));
    return most;
}

/* This is Kolmogorov's test against a uniform distribution, at about 1%. */
static bool is_even(const idm_tallied *values, int64_t count, int64_t samples) {
    const double least = values[0].number, range = values[count - 1].number - least + 1.0;
    double distance = 0.0;
    for (int64_t i = 0, before = 0; i < count; before += values[i++].count)
        distance = fmax(
            distance, fabs((double)before / (double)samples - (values[i].number - least) / range));
    return count >= EVIDENCE && distance <= 0.02 + 1.6 / sqrt((double)samples);
}

static bool is_spiky(const idm_tallied *values, int64_t count) {
    int64_t spikes = 0;
    for (int64_t i = 1; i + 1 < count; i++)
        spikes += values[i].count >= 3 * (values[i - 1].count + values[i + 1].count);
    return spikes >= idm_max(3, count / 100);
}

/* By chance a tenth of the values end in 0. If all do, they are only counted in larger units. */
static bool is_heaped(const idm_tallied *values, int64_t count) {
    int64_t round = 0, round_samples = 0, samples = 0;
    for (const idm_tallied *value = values; value < values + count; value++) {
        if (value->number == 0.0) continue;
        const bool is_round = fmod(value->number, 10.0) == 0.0;
        round += is_round;
        round_samples += is_round ? value->count : 0;
        samples += value->count;
    }
    return round >= EVIDENCE && 6 * round >= count && 10 * round <= 9 * count &&
           3 * round_samples >= samples;
}

static idm_status find_shape(const idm_tally *tally, number_shape *out, idm_error *error) {
    *out = (number_shape){0};
    idm_tallied *values = idm_calloc(tally->kept, sizeof *values), all = {0};
    if (!values) return idm_out_of_memory(error, "a column's values");
    int64_t count = 0;
    for (int64_t i = 0; i < tally->capacity; i++) {
        if (tally->slots[i].count == 0 || isnan(tally->slots[i].number)) continue;
        values[count++] = tally->slots[i];
        all.count += tally->slots[i].count;
        all.positives += tally->slots[i].positives;
    }
    qsort(values, (size_t)count, sizeof *values, compare_numbers);
    if (count > 1) {
        out->even = is_even(values, count, all.count);
        out->spiky = is_spiky(values, count);
        out->heaped = is_heaped(values, count);
    }
    if (count > 1 && all.positives > 0 && all.positives < all.count) {
        const double variance = rate_of(&all) * (1.0 - rate_of(&all));
        out->roughness = roughness_of(values, count, variance);
        out->trend = trend_of(values, count, &all, variance);
    }
    free(values);
    return IDM_OK;
}

/* An index rises, perhaps with gaps, and starts again where files were joined. The ids or the
 * running count of each user may do so too, but the label depends on those. */
static bool counts_rows(const idm_profile *c, idm_hint hint, const number_shape *shape) {
    const int64_t runs = c->numbers - c->rises;
    if (runs == 1) return c->numbers >= EVIDENCE || hint == IDM_HINT_ROW;
    if (hint != IDM_HINT_NONE && hint != IDM_HINT_ROW) return false;
    if (c->ties > c->numbers / 100 || c->numbers < EVIDENCE * runs) return false;
    return hint == IDM_HINT_ROW ||
           (shape->roughness < SIGNIFICANCE && (runs <= FEW_RUNS || shape->trend < SIGNIFICANCE));
}

/* A quantity with so many values in so small a range would repeat some by chance. */
static bool is_shuffled_index(const idm_profile *c) {
    const int64_t repeats = c->values - idm_tally_distinct(&c->tally);
    return c->values >= 4 * (int64_t)EVIDENCE &&
           repeats <= (c->tally.level > 0 ? c->values / 25 : 0) &&
           c->most - c->least <= 4.0 * (double)c->values;
}

static bool is_row_index(const idm_column_stats *s, const idm_profile *c, idm_hint hint,
                         const number_shape *shape) {
    if (c->numbers < s->samples || c->least < 0.0) return false;
    if (hint == IDM_HINT_EXPORTED) return true;
    if (hint == IDM_HINT_ID || hint == IDM_HINT_KEY || c->digit_codes > 0) return false;
    if (hint == IDM_HINT_QUANTITY) return counts_rows(c, hint, shape) && is_shuffled_index(c);
    return counts_rows(c, hint, shape) || is_shuffled_index(c);
}

/* For integers whose name says nothing. */
static bool looks_like_quantity(const idm_profile *c, const number_shape *shape) {
    const int64_t distinct = idm_tally_distinct(&c->tally);
    if (shape->heaped) return true;
    if (shape->roughness >= SIGNIFICANCE) return false;
    if (c->values >= MANY_REPEATS * distinct)
        return distinct > FEW_VALUES && (shape->trend >= SIGNIFICANCE || c->negatives > 0);
    return c->negatives > 0 || (!shape->spiky && (!shape->even || shape->trend >= slight_trend));
}

static bool is_quantity(const idm_profile *c, idm_hint hint, const number_shape *shape) {
    if (hint == IDM_HINT_CLASS) return false;
    if (c->amounts > 0 || hint == IDM_HINT_QUANTITY) return true;
    if (c->digit_codes > 0) return false;
    if (hint == IDM_HINT_THING) return c->negatives > 0;
    return (hint == IDM_HINT_NONE || hint == IDM_HINT_TIME) && looks_like_quantity(c, shape);
}

idm_status idm_find_meaning(const idm_column_stats *s, const idm_profile *c, idm_hint hint,
                            idm_meaning *out, idm_error *error) {
    *out = IDM_MEANS_IDS;
    if (c->bags > 0 || 2 * c->numbers <= c->values || c->tally.kept < 2) return IDM_OK;
    const bool named_id = hint == IDM_HINT_ID || hint == IDM_HINT_KEY;
    if (c->fractions > 0) {
        if (!named_id) *out = IDM_MEANS_QUANTITY;
        return IDM_OK;
    }
    number_shape shape;
    IDM_TRY(find_shape(&c->tally, &shape, error));
    if (is_row_index(s, c, hint, &shape))
        *out = IDM_MEANS_ROW_INDEX;
    else if (!named_id && is_quantity(c, hint, &shape))
        *out = IDM_MEANS_QUANTITY;
    return IDM_OK;
}
