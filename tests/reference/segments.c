/* Values of every type travel as doubles, and each operation rounds to the arithmetic type. */
#include "tests/reference/segments.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/reference/reference.h"

enum { RUN = 64, BLOCK = 64 };

static void *zeroed(int64_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) abort();
    return memory;
}

int64_t ref_dtype_bytes(idm_dtype dtype) {
    return dtype == IDM_FP64 ? 8 : dtype == IDM_FP32 ? 4 : 2;
}

int64_t ref_index_bytes(idm_index_type type) { return type == IDM_INT32 ? 4 : 8; }

idm_dtype ref_arithmetic(idm_dtype dtype) { return dtype == IDM_FP64 ? IDM_FP64 : IDM_FP32; }

double ref_element(const void *array, idm_dtype dtype, int64_t i) {
    if (dtype == IDM_FP64) return ((const double *)array)[i];
    if (dtype == IDM_FP32) return ((const float *)array)[i];
    return ref_widen(dtype, ((const uint16_t *)array)[i]);
}

void ref_set_element(void *array, idm_dtype dtype, int64_t i, double value) {
    const uint64_t nan64 = 0x7ff8000000000000u;
    if (isnan(value)) memcpy(&value, &nan64, sizeof value);
    if (dtype == IDM_FP64)
        ((double *)array)[i] = value;
    else if (dtype == IDM_FP32)
        ((float *)array)[i] = (float)value;
    else
        ((uint16_t *)array)[i] = ref_round_to_nearest(dtype, (float)value);
}

int64_t ref_integer(const void *array, idm_index_type type, int64_t i) {
    return type == IDM_INT32 ? ((const int32_t *)array)[i] : ((const int64_t *)array)[i];
}

void ref_set_integer(void *array, idm_index_type type, int64_t i, int64_t value) {
    if (type == IDM_INT32)
        ((int32_t *)array)[i] = (int32_t)value;
    else
        ((int64_t *)array)[i] = value;
}

/* For add, multiply, divide and root of floats, rounding fp64's result gives fp32's. */
static double rounded(idm_dtype t, double x) { return t == IDM_FP64 ? x : (float)x; }

static double fused(idm_dtype t, double a, double b, double c) {
    return t == IDM_FP64 ? fma(a, b, c) : fmaf((float)a, (float)b, (float)c);
}

static double quotient(idm_dtype t, double value, double d) {
    return d == 0 ? 0 : rounded(t, value / d);
}

/* Overwrites `values`. */
static double tree(idm_dtype t, double *values, int64_t count) {
    for (; count > 1; count = (count + 1) / 2)
        for (int64_t i = 0; i < count; i += 2)
            values[i / 2] = rounded(t, values[i] + (i + 1 < count ? values[i + 1] : 0));
    return count ? values[0] + 0.0 : 0;
}

/* NULL stands for ones. */
static double fold(idm_dtype t, const double *factors, const double *values, int64_t count) {
    double runs[count / RUN + 1];
    memset(runs, 0, sizeof runs);
    for (int64_t i = 0; i < count; i++)
        runs[i / RUN] = fused(t, factors ? factors[i] : 1, values[i], runs[i / RUN]);
    return tree(t, runs, (count + RUN - 1) / RUN);
}

static double product(idm_dtype t, const double *values, int64_t count) {
    double runs[count / RUN + 1];
    memset(runs, 0, sizeof runs);
    for (int64_t i = 0; i < count; i++)
        runs[i / RUN] = rounded(t, (i % RUN ? runs[i / RUN] : 1) * values[i]);
    for (int64_t left = (count + RUN - 1) / RUN; left > 1; left = (left + 1) / 2)
        for (int64_t i = 0; i < left; i += 2)
            runs[i / 2] = rounded(t, runs[i] * (i + 1 < left ? runs[i + 1] : 1));
    return count ? runs[0] : 1;
}

static double dot(idm_dtype t, const void *a, const void *b, int64_t dim) {
    if (dim < 1) return 0;
    double products[dim];
    memset(products, 0, sizeof products);
    for (int64_t c = 0; c < dim; c++)
        products[c] = rounded(t, ref_element(a, t, c) * ref_element(b, t, c));
    return tree(t, products, dim);
}

static bool alike(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static bool below(double a, double b) { return a < b || (a == b && signbit(a) && !signbit(b)); }

/* The first of `count` > 0 values that is their max or min. */
static int64_t extreme_at(idm_reduction reduction, const double *values, int64_t count) {
    const bool max = reduction == IDM_MAX || reduction == IDM_ARGMAX;
    int64_t best = 0;
    for (int64_t i = 0; i < count; i++) {
        if (isnan(values[i])) return i;
        if (max ? below(values[best], values[i]) : below(values[i], values[best])) best = i;
    }
    return best;
}

static double slope(double r) {
    double factorial = 479001600, sum = 1 / factorial;
    for (int n = 12; n > 1; n--) {
        factorial /= n;
        sum = 1 / factorial + r * sum;
    }
    return sum;
}

static double clamped_exp(double x) {
    x = fmin(fmax(x, -700), 700);
    const double k = (x * 0x1.71547652b82fep+0 + 0x1.8p52) - 0x1.8p52;
    const double r = (x - k * 0x1.62e42fee00000p-1) - k * 0x1.a39ef35793c76p-33;
    return ldexp(1 + r * slope(r), (int)k);
}

static double whole_exp(double x) {
    return fabs(x) > 700 ? clamped_exp(x / 2) * clamped_exp(x / 2) : clamped_exp(x);
}

static double activated(idm_activation activation, double x) {
    if (isnan(x) || activation == IDM_IDENTITY) return x;
    if (activation == IDM_NEG) return -x;
    if (activation == IDM_RELU) return x <= 0 ? 0 : x;
    if (activation == IDM_EXP) return whole_exp(x);
    if (activation == IDM_SIGMOID) return x < -700 ? whole_exp(x) : 1 / (1 + clamped_exp(-x));
    const double t = 2 * fabs(x), e = t < 0.34 ? t * slope(t) : clamped_exp(t) - 1;
    return copysign(e / (e + 2), x);
}

void ref_activate(idm_activation activation, idm_dtype dtype, const void *data, int64_t count,
                  void *out) {
    for (int64_t i = 0; i < count; i++)
        ref_set_element(out, dtype, i, activated(activation, ref_element(data, dtype, i)));
}

/* Group g has members[first[g]] to members[first[g + 1] - 1], which ascend. */
typedef struct groups {
    int64_t *first, *members;
} groups;

/* A negative key is in no group. */
static groups group_by(const int64_t *keys, int64_t count, int64_t key_count) {
    const groups g = {zeroed(key_count + 2, sizeof(int64_t)), zeroed(count, sizeof(int64_t))};
    for (int64_t i = 0; i < count; i++)
        if (keys[i] >= 0) g.first[keys[i] + 2]++;
    for (int64_t k = 0; k < key_count; k++) g.first[k + 2] += g.first[k + 1];
    for (int64_t i = 0; i < count; i++)
        if (keys[i] >= 0) g.members[g.first[keys[i] + 1]++] = i;
    return g;
}

static void release_groups(groups g) {
    free(g.first);
    free(g.members);
}

static int64_t row_of(const idm_segment_spec *spec, int64_t entry) {
    return spec->indices ? ref_integer(spec->indices, spec->index_type, entry) : entry;
}

static double weight_of(const idm_segment_spec *spec, int64_t entry) {
    return spec->weights ? ref_element(spec->weights, ref_arithmetic(spec->dtype), entry) : 1;
}

static groups entries_by_segment(const idm_segment_spec *spec, bool safe) {
    int64_t *ids = zeroed(spec->entries, sizeof *ids);
    for (int64_t e = 0, s = 0; e < spec->entries; e++) {
        if (spec->segmentation == IDM_OFFSETS)
            while (ref_integer(spec->segments, spec->segment_type, s + 1) <= e) s++;
        else
            s = ref_integer(spec->segments, spec->segment_type, e);
        const bool weightless = spec->reduction != IDM_SUM && !(weight_of(spec, e) > 0);
        ids[e] = safe && (row_of(spec, e) < 0 || weightless) ? -1 : s;
    }
    const groups segments = group_by(ids, spec->entries, spec->segment_count);
    free(ids);
    return segments;
}

int64_t ref_part_rows(int64_t rows, int64_t part_count, int64_t part) {
    return rows / part_count + (part < rows % part_count);
}

static const void *row_in(const idm_segment_spec *spec, const void *matrix, int64_t row) {
    if (spec->dim == 0) return matrix;
    return (const char *)matrix + row * spec->dim * ref_dtype_bytes(spec->dtype);
}

static const void *table_row(const idm_segment_spec *spec, const idm_lookup_options *lookup,
                             int64_t row) {
    if (!lookup->parts) return row_in(spec, spec->data, row);
    const int64_t parts = lookup->part_count;
    if (lookup->partitioning == IDM_MOD)
        return row_in(spec, lookup->parts[row % parts], row / parts);
    int64_t part = 0;
    while (row >= ref_part_rows(spec->rows, parts, part))
        row -= ref_part_rows(spec->rows, parts, part++);
    return row_in(spec, lookup->parts[part], row);
}

/* One segment at a time, in arrays that can hold any. */
typedef struct bag {
    const idm_segment_spec *spec;
    idm_lookup_options lookup;
    groups segments;
    int64_t count;
    const int64_t *entries;
    const void **rows;
    double *weights, *factors, *values;
    double d;
} bag;

static bag open_bag(const idm_segment_spec *spec, const idm_lookup_options *lookup) {
    return (bag){.spec = spec,
                 .lookup = lookup ? *lookup : (idm_lookup_options){0},
                 .segments = entries_by_segment(spec, lookup && lookup->safe),
                 .rows = zeroed(spec->entries, sizeof(void *)),
                 .weights = zeroed(spec->entries, sizeof(double)),
                 .factors = zeroed(spec->entries, sizeof(double)),
                 .values = zeroed(spec->entries, sizeof(double))};
}

static void close_bag(bag *b) {
    release_groups(b->segments);
    free(b->rows);
    free(b->weights);
    free(b->factors);
    free(b->values);
}

static double divisor(const bag *b) {
    const idm_dtype t = b->spec->dtype;
    const bool root = b->spec->reduction == IDM_SQRTN;
    if (b->spec->reduction != IDM_MEAN && !root) return 1;
    const double total = b->spec->weights ? fold(t, root ? b->weights : NULL, b->weights, b->count)
                                          : rounded(t, (double)b->count);
    return root ? rounded(t, sqrt(total)) : total;
}

static double factor(const bag *b, int64_t i) {
    const idm_dtype t = b->spec->dtype;
    const double m = rounded(t, b->lookup.max_norm);
    if (m == 0) return b->weights[i];
    const double n = rounded(t, sqrt(dot(t, b->rows[i], b->rows[i], b->spec->dim)));
    return n > m ? rounded(t, b->weights[i] * rounded(t, m / n)) : b->weights[i];
}

static void choose_segment(bag *b, int64_t segment) {
    const bool has_table = b->spec->data || b->lookup.parts;
    b->entries = b->segments.members + b->segments.first[segment];
    b->count = b->segments.first[segment + 1] - b->segments.first[segment];
    for (int64_t i = 0; i < b->count; i++) {
        if (has_table) b->rows[i] = table_row(b->spec, &b->lookup, row_of(b->spec, b->entries[i]));
        b->weights[i] = weight_of(b->spec, b->entries[i]);
    }
    if (b->count == 0 && b->lookup.has_default_id) {
        b->rows[0] = table_row(b->spec, &b->lookup, b->lookup.default_id);
        b->weights[0] = 1;
        b->count = 1;
    }
    for (int64_t i = 0; i < b->count; i++) b->factors[i] = factor(b, i);
    b->d = divisor(b);
}

static void choose_column(bag *b, int64_t column) {
    for (int64_t i = 0; i < b->count; i++)
        b->values[i] = ref_element(b->rows[i], b->spec->dtype, column);
}

static double empty_extreme(const idm_segment_spec *spec) {
    static const double highest[] = {
        [IDM_FP16] = 65504, [IDM_BF16] = 0x1.fep127, [IDM_FP32] = FLT_MAX, [IDM_FP64] = DBL_MAX};
    if (spec->segmentation != IDM_UNSORTED_IDS) return 0;
    return spec->reduction == IDM_MIN ? highest[spec->dtype] : -highest[spec->dtype];
}

static double reduced_column(const bag *b) {
    const idm_dtype t = b->spec->dtype;
    const idm_reduction reduction = b->spec->reduction;
    if (reduction == IDM_PROD) return product(t, b->values, b->count);
    if (reduction != IDM_MAX && reduction != IDM_MIN)
        return quotient(t, fold(t, b->factors, b->values, b->count), b->d);
    return b->count ? b->values[extreme_at(reduction, b->values, b->count)]
                    : empty_extreme(b->spec);
}

void ref_segment_reduce(const idm_segment_spec *spec, const idm_lookup_options *lookup, void *out) {
    idm_segment_spec unfused = *spec;
    void *activations = NULL;
    if (unfused.activation != IDM_IDENTITY) {
        unfused.data = activations =
            zeroed(unfused.rows * unfused.dim, ref_dtype_bytes(unfused.dtype));
        ref_activate(unfused.activation, unfused.dtype, spec->data, unfused.rows * unfused.dim,
                     activations);
    }
    bag b = open_bag(&unfused, lookup);
    for (int64_t s = 0, at = 0; s < unfused.segment_count; s++) {
        choose_segment(&b, s);
        for (int64_t c = 0; c < unfused.dim; c++, at++) {
            choose_column(&b, c);
            if (unfused.reduction == IDM_ARGMAX || unfused.reduction == IDM_ARGMIN)
                ((int64_t *)out)[at] =
                    b.count ? b.entries[extreme_at(unfused.reduction, b.values, b.count)] : -1;
            else
                ref_set_element(out, unfused.dtype, at, reduced_column(&b));
        }
    }
    close_bag(&b);
    free(activations);
}

static void extreme_gradient(const idm_segment_spec *spec, const void *gradient, void *out) {
    const idm_dtype t = spec->dtype;
    for (int64_t i = 0; i < spec->rows * spec->dim; i++) ref_set_element(out, t, i, 0);
    bag b = open_bag(spec, NULL);
    for (int64_t s = 0; s < spec->segment_count; s++) {
        choose_segment(&b, s);
        for (int64_t c = 0; c < spec->dim && b.count > 0; c++) {
            choose_column(&b, c);
            const double extreme = reduced_column(&b);
            int64_t ties = 0;
            for (int64_t i = 0; i < b.count; i++) ties += alike(b.values[i], extreme);
            const double share =
                ref_element(gradient, t, s * spec->dim + c) / rounded(t, (double)ties);
            for (int64_t i = 0; i < b.count; i++)
                if (alike(b.values[i], extreme))
                    ref_set_element(out, t, b.entries[i] * spec->dim + c, share);
        }
    }
    close_bag(&b);
}

/* The tree over the `size` blocks from `first`, given the terms that lie in them. */
static double sum_over_samples(idm_dtype t, const int64_t *samples, const double *factors,
                               const double *values, int64_t count, int64_t first, int64_t size) {
    if (count == 0) return 0;
    /* Adding zeros to an ended sum leaves it as it is. */
    if (samples[0] / BLOCK == samples[count - 1] / BLOCK) return fold(t, factors, values, count);
    const int64_t half = size / 2;
    int64_t left = 0;
    while (left < count && samples[left] / BLOCK < first + half) left++;
    return rounded(t, sum_over_samples(t, samples, factors, values, left, first, half) +
                          sum_over_samples(t, samples + left, factors + left, values + left,
                                           count - left, first + half, half));
}

/* Writes every row, or if `compact` those that are named. Returns how many it wrote. */
static int64_t sum_gradient(const idm_segment_spec *spec, const void *gradient, bool compact,
                            void *unique, void *out) {
    const idm_dtype t = spec->dtype;
    int64_t *rows = zeroed(spec->entries, sizeof *rows);
    int64_t *segments = zeroed(spec->entries, sizeof *segments);
    int64_t *samples = zeroed(spec->entries, sizeof *samples);
    double *quotients = zeroed(spec->entries, sizeof *quotients);
    bag b = open_bag(spec, NULL);
    for (int64_t s = 0; s < spec->segment_count; s++) {
        choose_segment(&b, s);
        for (int64_t i = 0; i < b.count; i++) {
            rows[b.entries[i]] = row_of(spec, b.entries[i]);
            segments[b.entries[i]] = s;
            quotients[b.entries[i]] = quotient(t, b.weights[i], b.d);
        }
    }
    int64_t blocks = 1, written = 0;
    while (blocks * BLOCK < spec->segment_count) blocks *= 2;
    const groups by_row = group_by(rows, spec->entries, spec->rows);
    for (int64_t row = 0; row < spec->rows; row++) {
        const int64_t *entries = by_row.members + by_row.first[row];
        const int64_t count = by_row.first[row + 1] - by_row.first[row];
        if (compact && count == 0) continue;
        if (compact) ref_set_integer(unique, spec->index_type, written, row);
        for (int64_t c = 0; c < spec->dim; c++) {
            for (int64_t i = 0; i < count; i++) {
                samples[i] = segments[entries[i]];
                b.factors[i] = quotients[entries[i]];
                b.values[i] = ref_element(gradient, t, samples[i] * spec->dim + c);
            }
            ref_set_element(out, t, written * spec->dim + c,
                            sum_over_samples(t, samples, b.factors, b.values, count, 0, blocks));
        }
        written++;
    }
    release_groups(by_row);
    close_bag(&b);
    free(quotients);
    free(samples);
    free(segments);
    free(rows);
    return written;
}

void ref_segment_gradient(const idm_segment_spec *spec, const void *gradient, void *out) {
    if (spec->reduction == IDM_MAX || spec->reduction == IDM_MIN)
        extreme_gradient(spec, gradient, out);
    else
        sum_gradient(spec, gradient, false, NULL, out);
}

int64_t ref_segment_gradient_compact(const idm_segment_spec *spec, const void *gradient,
                                     void *unique, void *out) {
    return sum_gradient(spec, gradient, true, unique, out);
}

void ref_segment_weight_gradient(const idm_segment_spec *spec, const void *gradient, void *out) {
    const idm_dtype t = spec->dtype;
    bag b = open_bag(spec, NULL);
    double *p = b.values;
    for (int64_t s = 0; s < spec->segment_count; s++) {
        choose_segment(&b, s);
        for (int64_t i = 0; i < b.count; i++)
            p[i] = dot(t, b.rows[i], row_in(spec, gradient, s), spec->dim);
        const double y = quotient(t, fold(t, b.weights, p, b.count), b.d);
        for (int64_t i = 0; i < b.count; i++) {
            double top = p[i];
            if (spec->reduction == IDM_MEAN) top = rounded(t, p[i] - y);
            if (spec->reduction == IDM_SQRTN)
                top = fused(t, -b.weights[i], quotient(t, y, b.d), p[i]);
            ref_set_element(out, ref_arithmetic(t), b.entries[i], quotient(t, top, b.d));
        }
    }
    close_bag(&b);
}
