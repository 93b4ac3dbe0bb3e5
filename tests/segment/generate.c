#include "tests/segment/generate.h"

#include "tests/segment/values.h"

#define PICK(r, ...)                                                                               \
    ((const int64_t[]){                                                                            \
        __VA_ARGS__})[random_in(r, 0, IDM_COUNT_OF(((const int64_t[]){__VA_ARGS__})) - 1)]

typedef enum lengths { SHORT, EQUAL, AROUND_RUNS, MIXED, LONG, SINGLE } lengths;

typedef struct draft {
    problem p;
    rng r;
    family kind;
    scale size;
    int64_t elements; /* roughly the most that one array should have */
    bool sparse, weighted;
} draft;

static bool is_sum(idm_reduction reduction) { return reduction <= IDM_SQRTN; }

static void choose_op(draft *d, int64_t seed) {
    static const struct {
        segment_op op;
        idm_reduction first, last;
    } families[] = {[SUMS] = {OP_REDUCE, IDM_SUM, IDM_SQRTN},
                    [EXTREMES] = {OP_REDUCE, IDM_MAX, IDM_ARGMIN},
                    [UNSORTED] = {OP_REDUCE, IDM_SUM, IDM_ARGMIN},
                    [ACTIVATED] = {OP_REDUCE, IDM_SUM, IDM_ARGMIN},
                    [LOOKUPS] = {OP_LOOKUP, IDM_SUM, IDM_SQRTN},
                    [DENSE_GRADIENTS] = {OP_GRADIENT, IDM_SUM, IDM_SQRTN},
                    [COMPACT_GRADIENTS] = {OP_COMPACT_GRADIENT, IDM_SUM, IDM_SQRTN},
                    [WEIGHT_GRADIENTS] = {OP_WEIGHT_GRADIENT, IDM_SUM, IDM_SQRTN},
                    [EXTREME_GRADIENTS] = {OP_GRADIENT, IDM_MAX, IDM_MIN},
                    [ACTIVATIONS] = {OP_ACTIVATE, IDM_SUM, IDM_SUM}};
    rng *r = &d->r;
    d->p = problem_of(families[d->kind].op, seed);
    idm_segment_spec *s = &d->p.spec;
    const int64_t reductions = families[d->kind].last - families[d->kind].first + 1;
    s->reduction = families[d->kind].first + seed % reductions;
    /* Shifted by the reduction, so that a few seeds already meet every type. */
    s->dtype = (seed / reductions + seed % reductions) % 4;
    if (d->size == SCALARS || (d->size == MILLION && seed % 2 == 0)) s->dtype = IDM_FP32;
    if (d->kind == ACTIVATED) s->activation = IDM_RELU + seed % 5;
    if (d->kind == ACTIVATIONS) s->activation = (seed + seed / 12) % 6;

    const bool may_be_unsorted = d->kind == ACTIVATED || d->kind == EXTREME_GRADIENTS;
    s->segmentation = PICK(r, IDM_SORTED_IDS, IDM_OFFSETS);
    if (d->kind == UNSORTED || (may_be_unsorted && one_in(r, 3)))
        s->segmentation = IDM_UNSORTED_IDS;
    s->segment_type = PICK(r, IDM_INT32, IDM_INT64);
    s->index_type = PICK(r, IDM_INT32, IDM_INT64);

    const bool plain = s->segmentation == IDM_UNSORTED_IDS || d->kind == EXTREME_GRADIENTS ||
                       d->kind == ACTIVATIONS;
    d->sparse = !plain && (d->p.op == OP_REDUCE ? one_in(r, is_sum(s->reduction) ? 2 : 3)
                                                : d->kind == LOOKUPS || !one_in(r, 8));
    d->weighted = !plain && d->kind != ACTIVATED && is_sum(s->reduction) && one_in(r, 2);
    d->p.in_place = d->kind == ACTIVATIONS && one_in(r, 3);
    d->p.deferred = one_in(r, 4);
    d->p.misaligned = one_in(r, 2) ? 0 : one_in(r, 2) ? UINT64_MAX : random_bits(r);
}

static int64_t near_a_run(rng *r) {
    const int64_t length = PICK(r, 32, 64, 64, 128, 128, 256) * PICK(r, 1, 1, 1, 2, 3, 4, 8, 16);
    return length + random_in(r, -1, 1);
}

static void choose_sizes(draft *d) {
    rng *r = &d->r;
    idm_segment_spec *s = &d->p.spec;
    switch (d->size) {
    case BROAD:
        s->dim = PICK(r, 256, 257, 520, 1024, 2050, 4096, 4097, 4104, 8200);
        d->elements = 40000;
        s->entries = one_in(r, 4) ? random_in(r, 65, 140) : random_in(r, 1, 20);
        if (s->dim < 1000) s->entries *= 3;
        break;
    case SCALARS:
        s->dim = 1;
        d->elements = 200000;
        s->entries = PICK(r, 16384, 20000, 32768, 50000, 65536, 131072, 300000);
        s->entries += PICK(r, 0, -1, 1, 777);
        break;
    case LARGE:
        s->dim = PICK(r, 1, 2, 3, 4, 8, 16, 16, 17, 32, 64, 128);
        d->elements = 200000;
        s->entries =
            idm_min(100000, PICK(r, 150000, 300000, 600000) / s->dim) + random_in(r, 0, 99);
        break;
    case MILLION:
        s->dim = d->p.seed % 2 ? random_in(r, 2, 4) : 1;
        d->elements = 100000;
        s->entries = PICK(r, 1000000, 1 << 20, (1 << 20) + 1);
        break;
    default:
        s->dim = PICK(r, 1, 1, 1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 32, 33, 64, 96, 128, 130);
        d->elements = 10000;
        s->entries = one_in(r, 4) ? random_in(r, 1, 40) : near_a_run(r);
        s->entries = idm_min(s->entries, random_in(r, 130, 130 + d->elements / s->dim));
    }
    if (d->size == NOTHING && one_in(r, 3))
        s->dim = 0;
    else if (d->size == NOTHING)
        s->entries = 0;
    const int64_t most_rows = idm_max(d->elements / idm_max(s->dim, 1), 8);
    s->rows = d->sparse ? random_in(r, 1, idm_min(most_rows, PICK(r, 3, 40, 300, 5000, INT32_MAX)))
                        : s->entries;
    /* With no array of indices there are as many rows as entries. */
    if (s->entries == 0 && one_in(r, 2)) s->rows = 0;
}

static int64_t next_length(rng *r, lengths style, int64_t usual, int64_t entries) {
    switch (style) {
    case SHORT:
        return random_in(r, 0, usual);
    case EQUAL:
        return usual;
    case AROUND_RUNS:
        return near_a_run(r);
    case MIXED:
        return one_in(r, 40) ? random_in(r, 0, entries / PICK(r, 3, 30, 300))
                             : random_in(r, 0, PICK(r, 1, 3, 10, 70, 200));
    case LONG:
        return random_in(r, 1, 1 + entries / PICK(r, 2, 10));
    default:
        return entries;
    }
}

/* A stretch of empty segments, paid for from `spare`. */
static int64_t gap(rng *r, int64_t *spare) {
    const int64_t length = random_in(r, 0, idm_min(*spare, PICK(r, 2, 70, 600, INT32_MAX)));
    *spare -= length;
    return length;
}

/* Sets the count of segments too. */
static int64_t *sorted_ids(draft *d) {
    rng *r = &d->r;
    idm_segment_spec *s = &d->p.spec;
    int64_t *ids = problem_array(&d->p, s->entries + 1, sizeof *ids);
    const lengths style = d->size == MILLION ? SINGLE
                                             : PICK(r, SHORT, SHORT, SHORT, EQUAL, AROUND_RUNS,
                                                    MIXED, MIXED, MIXED, LONG, SINGLE);
    const int64_t usual = PICK(r, 1, 2, 4, 8, 16, 33, 64, 100);
    int64_t spare = one_in(r, 2) ? 0 : d->elements / idm_max(s->dim, 1);
    int64_t segment = one_in(r, 2) ? gap(r, &spare) : 0;
    for (int64_t e = 0; e < s->entries; segment++) {
        const int64_t length = next_length(r, style, usual, s->entries);
        if (e > 0 && spare > 0 && random_in(r, 0, s->entries / 3) <= length)
            segment += gap(r, &spare);
        for (int64_t i = 0; i < length && e < s->entries; i++) ids[e++] = segment;
    }
    s->segment_count = segment + (one_in(r, 2) ? gap(r, &spare) : 0);
    return ids;
}

static int64_t negative_of(rng *r, idm_index_type type) {
    /* The last has the low half of a valid id. */
    return type == IDM_INT32 ? PICK(r, -1, -7, INT32_MIN)
                             : PICK(r, -1, INT64_MIN, -((int64_t)1 << 32));
}

static void unsort(draft *d, int64_t *ids) {
    rng *r = &d->r;
    idm_segment_spec *s = &d->p.spec;
    const int64_t reach = PICK(r, 0, 100, INT32_MAX, INT32_MAX, INT32_MAX);
    for (int64_t e = s->entries - 1; e > 0; e--) {
        const int64_t other = random_in(r, idm_max(e - reach, 0), e), id = ids[e];
        ids[e] = ids[other];
        ids[other] = id;
    }
    int64_t odds = d->size == MILLION ? PICK(r, 0, 100000) : PICK(r, 0, 0, 0, 50, 50, 3);
    if (d->size <= SMALL && one_in(r, 12)) {
        odds = 1;
        if (one_in(r, 2)) s->segment_count = 0;
    }
    for (int64_t e = 0; e < s->entries && odds > 0; e++)
        if (one_in(r, odds)) ids[e] = negative_of(r, s->segment_type);
}

static void draw_segments(draft *d) {
    idm_segment_spec *s = &d->p.spec;
    int64_t *ids = sorted_ids(d);
    if (s->segmentation == IDM_UNSORTED_IDS) unsort(d, ids);
    const int64_t count = problem_given_count(&d->p);
    void *given = problem_array(&d->p, count, ref_index_bytes(s->segment_type));
    for (int64_t i = 0, e = 0; i < count; i++) {
        while (s->segmentation == IDM_OFFSETS && e < s->entries && ids[e] < i) e++;
        ref_set_integer(given, s->segment_type, i, s->segmentation == IDM_OFFSETS ? e : ids[i]);
    }
    s->segments = given;
}

static void draw_indices(draft *d) {
    rng *r = &d->r;
    idm_segment_spec *s = &d->p.spec;
    void *indices = problem_array(&d->p, s->entries, ref_index_bytes(s->index_type));
    enum { UNIFORM, IN_TURN, ONE_HOT, SKEWED };
    const int64_t style = random_in(r, UNIFORM, SKEWED);
    const int64_t hot = random_in(r, 0, idm_max(s->rows - 1, 0));
    const int64_t negative_odds = d->p.lookup.safe ? PICK(r, 0, 2, 5, 100) : 0;
    for (int64_t e = 0; e < s->entries; e++) {
        int64_t row = style == IN_TURN ? e % s->rows : random_in(r, 0, s->rows - 1);
        if (style == ONE_HOT && !one_in(r, 4)) row = hot;
        if (style == SKEWED) row >>= random_in(r, 0, idm_bits_for(s->rows));
        if (negative_odds && one_in(r, negative_odds)) row = negative_of(r, s->index_type);
        ref_set_integer(indices, s->index_type, e, row);
    }
    s->indices = indices;
}

static flavour data_flavour(draft *d) {
    rng *r = &d->r;
    const idm_segment_spec *s = &d->p.spec;
    if (d->kind == ACTIVATIONS) return PICK(r, WIDE, WIDE, ANY_BITS, TINY);
    if (s->reduction == IDM_PROD && !one_in(r, 4)) return NEAR_ONE;
    if (d->kind == ACTIVATED) return PICK(r, ORDINARY, ORDINARY, WIDE, NEGATIVE, TIED, ZEROS, TINY);
    if (!is_sum(s->reduction))
        return PICK(r, ORDINARY, ORDINARY, POSITIVE, NEGATIVE, TIED, TIED, ZEROS, TINY, ANY_BITS);
    if (ref_dtype_bytes(s->dtype) == 2 && one_in(r, 2)) return CANCELLING;
    return d->size > SMALL || !one_in(r, 3) ? ORDINARY : PICK(r, TINY, TINY, ZEROS, TIED);
}

static void *draw_values(draft *d, idm_dtype dtype, flavour kind, int64_t rows, int64_t dim) {
    rng *r = &d->r;
    void *values = random_values(&d->p, r, dtype, kind, rows, dim);
    /* Mostly few, or every sum would be NaN. */
    if (one_in(r, d->size == MILLION ? 12 : 4))
        sprinkle_specials(r, values, dtype, rows * dim, PICK(r, 1, 4, 12, 1 + rows * dim / 50));
    return values;
}

static void draw_lookup(draft *d) {
    rng *r = &d->r;
    const idm_segment_spec *s = &d->p.spec;
    idm_lookup_options *l = &d->p.lookup;
    l->safe = one_in(r, 2);
    l->has_default_id = s->rows > 0 && one_in(r, l->safe ? 2 : 4);
    if (l->has_default_id) l->default_id = random_in(r, 0, s->rows - 1);
    /* Near the usual length of a row, so that only some are scaled. */
    if (one_in(r, 2)) l->max_norm = (double)PICK(r, 1, 30, 70) * 0.1 * sqrt((double)s->dim + 1);
    if (one_in(r, 2)) return;
    l->part_count = PICK(r, 1, 2, 3, 4, 5, 7, 8, 70);
    l->partitioning = PICK(r, IDM_MOD, IDM_DIV);
    const void **parts = problem_array(&d->p, l->part_count, sizeof *parts);
    const flavour kind = data_flavour(d);
    for (int64_t i = 0; i < l->part_count; i++)
        parts[i] = draw_values(d, s->dtype, kind, ref_part_rows(s->rows, l->part_count, i), s->dim);
    l->parts = parts;
}

problem random_problem(family kind, scale size, int64_t seed) {
    draft d = {.r = {idm_draw(idm_draw(kind, size), seed), 0}, .kind = kind, .size = size};
    rng *r = &d.r;
    idm_segment_spec *s = &d.p.spec;
    choose_op(&d, seed);
    choose_sizes(&d);
    if (kind == LOOKUPS) draw_lookup(&d);
    if (kind != ACTIVATIONS) draw_segments(&d);
    if (d.sparse) draw_indices(&d);
    if (kind != DENSE_GRADIENTS && kind != COMPACT_GRADIENTS && !d.p.lookup.parts)
        s->data = draw_values(&d, s->dtype, data_flavour(&d), s->rows, s->dim);
    /* Tied weights cancel, and tiny ones have no squares: either can make the divisor 0. */
    if (d.weighted)
        s->weights = draw_values(&d, ref_arithmetic(s->dtype),
                                 PICK(r, ORDINARY, ORDINARY, POSITIVE, POSITIVE, POSITIVE, TIED,
                                      size > SMALL ? ORDINARY : TINY),
                                 s->entries, 1);
    if (kind >= DENSE_GRADIENTS && kind <= EXTREME_GRADIENTS)
        d.p.gradient = draw_values(&d, s->dtype, data_flavour(&d), s->segment_count, s->dim);
    return d.p;
}

void make_exact(problem *p) {
    rng r = {p->seed, 0};
    idm_segment_spec *s = &p->spec;
    if (s->data) s->data = random_values(p, &r, s->dtype, SMALL_INTEGERS, s->rows, s->dim);
    if (s->weights)
        s->weights = random_values(p, &r, ref_arithmetic(s->dtype), SMALL_INTEGERS, s->entries, 1);
    if (p->gradient)
        p->gradient = random_values(p, &r, s->dtype, SMALL_INTEGERS, s->segment_count, s->dim);
}
