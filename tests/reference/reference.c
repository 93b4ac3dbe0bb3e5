#include "tests/reference/reference.h"

#include <stdlib.h>

#include "kernels/common/elementary.h"

#define AT(matrix, row, col) ((matrix).data[(row) * (matrix).stride + (col)])

static float one_nan(float x) { return isnan(x) ? idm_float_from_bits(0x7fc00000) : x; }

static float ended(float sum) { return one_nan(sum + 0.0f); }

/* A short type's stored bits of mantissa, and the exponent of its smallest normal number. */
static int mantissa_bits(idm_dtype dtype) { return dtype == IDM_FP16 ? 10 : 7; }
static int lowest_exponent(idm_dtype dtype) { return dtype == IDM_FP16 ? -14 : -126; }
static int infinity_bits(idm_dtype dtype) { return dtype == IDM_FP16 ? 0x7c00 : 0x7f80; }

float ref_widen(idm_dtype dtype, uint16_t bits) {
    const int size = bits & 0x7fff, one = 1 << mantissa_bits(dtype);
    if (size > infinity_bits(dtype)) return one_nan(NAN);
    const int binade = size < one ? 0 : size / one - 1;
    const double value =
        size == infinity_bits(dtype)
            ? INFINITY
            : ldexp(size - binade * one, lowest_exponent(dtype) + binade - mantissa_bits(dtype));
    return (float)(bits & 0x8000 ? -value : value);
}

/* Counts the type's values from 0 up to |x|, which are its bits. `rest` receives how far |x| lies
 * towards the next one, from 0 to below 1. */
static int64_t values_below(idm_dtype dtype, double x, double *rest) {
    *rest = 0.0;
    if (isinf(x)) return infinity_bits(dtype);
    const int lowest = lowest_exponent(dtype),
              exponent = fabs(x) < ldexp(1.0, lowest) ? lowest : ilogb(x);
    const double places = ldexp(fabs(x), mantissa_bits(dtype) - exponent);
    *rest = places - floor(places);
    return ((int64_t)(exponent - lowest) << mantissa_bits(dtype)) + (int64_t)places;
}

static uint16_t short_nan(idm_dtype dtype) { return dtype == IDM_FP16 ? 0x7e00 : 0x7fc0; }

static uint16_t with_sign(idm_dtype dtype, double x, int64_t size) {
    return (uint16_t)((signbit(x) ? 0x8000 : 0) | idm_min(size, infinity_bits(dtype)));
}

uint16_t ref_round_to_nearest(idm_dtype dtype, double x) {
    if (isnan(x)) return short_nan(dtype);
    double rest = 0.0;
    const int64_t below = values_below(dtype, x, &rest);
    return with_sign(dtype, x, below + (rest > 0.5 || (rest == 0.5 && below % 2 == 1)));
}

uint16_t ref_round_stochastically(idm_dtype dtype, double x, uint32_t noise) {
    if (isnan(x)) return short_nan(dtype);
    double rest = 0.0;
    const int64_t below = values_below(dtype, x, &rest);
    return with_sign(dtype, x, below + (floor(rest * 65536.0) + noise >= 65536.0));
}

uint32_t ref_rounding_noise(uint64_t key, int64_t step, int64_t row, int64_t column) {
    const uint64_t bits = idm_draw(idm_draw(idm_draw(key, step), row), column / 4);
    return (uint32_t)(bits >> 16 * (column % 4)) & 0xffff;
}

float ref_normal(uint64_t key, int64_t row, int64_t column) {
    double x = 1.0, s = 1.0;
    for (uint64_t attempt = 0; s >= 1.0; attempt++) {
        const uint64_t bits = idm_draw(idm_draw(idm_draw(key, row), column), attempt);
        const double y = (2.0 * (double)(bits >> 16 & 0xffffff) + 1 - 0x1p24) / 0x1p24;
        x = (2.0 * (double)(bits >> 40) + 1 - 0x1p24) / 0x1p24;
        s = x * x + y * y;
    }
    return (float)(x * sqrt(-2.0 * idm_log64(s) / s));
}

uint64_t ref_digest(uint64_t key, int64_t row, int64_t column, idm_dtype dtype, const void *values,
                    int64_t count) {
    const uint64_t row_key = idm_draw(key, row) | 1;
    uint64_t sum = 0;
    for (int64_t i = 0; i < count; i++) {
        uint32_t x = 0;
        if (dtype == IDM_FP32)
            memcpy(&x, (const float *)values + i, sizeof x);
        else
            x = ((const uint16_t *)values)[i];
        x ^= (uint32_t)((row_key >> 32) + (uint64_t)(column + i) * 0x9e3779b9);
        x ^= x >> 16;
        x *= 0x7feb352d;
        x ^= x >> 15;
        x *= 0x846ca68b;
        x ^= x >> 16;
        sum += row_key * x;
    }
    return sum;
}

static float subtree(const float *leaves, int64_t count, int64_t first, int64_t size) {
    if (first >= count) return 0.0f;
    if (size == 1) return leaves[first];
    return subtree(leaves, count, first, size / 2) +
           subtree(leaves, count, first + size / 2, size / 2);
}

float ref_tree(const float *leaves, int64_t count) {
    int64_t size = 1;
    while (size < count) size *= 2;
    return ended(subtree(leaves, count, 0, size));
}

float ref_fold(const ref_term *terms, int64_t count) {
    const int64_t runs = (count + 63) / 64;
    float sums[runs + 1];
    memset(sums, 0, sizeof sums);
    for (int64_t i = 0; i < count; i++)
        sums[i / 64] = fmaf(terms[i].factor, terms[i].value, sums[i / 64]);
    return ref_tree(sums, runs);
}

float ref_sum_over_samples(const ref_term *terms, int64_t count) {
    const int64_t blocks = count ? terms[count - 1].block + 1 : 0;
    float sums[blocks + 1];
    memset(sums, 0, sizeof sums);
    for (int64_t begin = 0, end = 0; begin < count; begin = end) {
        while (end < count && terms[end].block == terms[begin].block) end++;
        sums[terms[begin].block] = ref_fold(terms + begin, end - begin);
    }
    return ref_tree(sums, blocks);
}

float ref_divisor(idm_reduction pooling, const float *weights, int64_t count) {
    if (pooling == IDM_SUM || pooling == IDM_MAX) return 1.0f;
    float total = (float)count;
    if (weights) {
        ref_term *terms = calloc(count + 1, sizeof *terms);
        for (int64_t i = 0; i < count; i++)
            terms[i] = (ref_term){0, pooling == IDM_SQRTN ? weights[i] : 1.0f, weights[i]};
        total = ref_fold(terms, count);
        free(terms);
    }
    return pooling == IDM_SQRTN ? sqrtf(total) : total;
}

float ref_divide(float value, float divisor) {
    return divisor == 0.0f ? 0.0f : one_nan(value / divisor);
}

float ref_dot(const float *a, const float *b, int64_t dim) {
    float products[dim];
    for (int64_t c = 0; c < dim; c++) products[c] = a[c] * b[c];
    return ref_tree(products, dim);
}

/* A term for each entry, with its factor. The caller frees them. */
static ref_term *entries_of(const ref_bag *bag) {
    ref_term *terms = calloc(bag->count + 1, sizeof *terms);
    for (int64_t i = 0; i < bag->count; i++) {
        const float *row = bag->table + bag->ids[i] * bag->stride;
        terms[i].factor = bag->weights ? bag->weights[i] : 1.0f;
        if (bag->max_norm == 0.0f) continue;
        const float norm = sqrtf(ref_dot(row, row, bag->dim));
        if (norm > bag->max_norm) terms[i].factor *= bag->max_norm / norm;
    }
    return terms;
}

static void take_column(const ref_bag *bag, int64_t column, ref_term *terms) {
    for (int64_t i = 0; i < bag->count; i++)
        terms[i].value = bag->table[bag->ids[i] * bag->stride + column];
}

static float product_of(ref_term term) { return one_nan(term.factor * term.value); }

static float largest_product(const ref_term *terms, int64_t count) {
    float largest = count ? -INFINITY : 0.0f;
    for (int64_t i = 0; i < count; i++) {
        const float x = product_of(terms[i]);
        if (isnan(x)) return x;
        if (x > largest || (x == largest && !signbit(x))) largest = x;
    }
    return largest;
}

void ref_pool_bag(const ref_bag *bag, float *out) {
    ref_term *terms = entries_of(bag);
    const float divisor = ref_divisor(bag->pooling, bag->weights, bag->count);
    for (int64_t c = 0; c < bag->dim; c++) {
        take_column(bag, c, terms);
        out[c] = bag->pooling == IDM_MAX ? largest_product(terms, bag->count)
                                         : ref_divide(ref_fold(terms, bag->count), divisor);
    }
    free(terms);
}

void ref_share_gradient(const ref_bag *bag, const float *gradient, float *out, int64_t out_stride) {
    ref_term *terms = entries_of(bag);
    for (int64_t c = 0; c < bag->dim; c++) {
        take_column(bag, c, terms);
        const uint32_t largest = idm_float_bits(largest_product(terms, bag->count));
        int64_t ties = 0;
        for (int64_t i = 0; i < bag->count; i++)
            ties += idm_float_bits(product_of(terms[i])) == largest;
        for (int64_t i = 0; i < bag->count; i++)
            out[i * out_stride + c] = idm_float_bits(product_of(terms[i])) == largest
                                          ? one_nan(gradient[c] / (float)ties)
                                          : 0.0f;
    }
    free(terms);
}

void ref_max_norm_gradient(const float *row, int64_t dim, float max_norm, float *gradient) {
    const float squares = ref_dot(row, row, dim), norm = sqrtf(squares);
    if (max_norm == 0.0f || !(norm > max_norm)) return;
    const float along = ref_dot(row, gradient, dim) / squares;
    for (int64_t c = 0; c < dim; c++)
        gradient[c] = (max_norm / norm) * fmaf(-along, row[c], gradient[c]);
}

idm_update ref_update_at(idm_optimizer optimizer, double lr, double eps, int64_t step) {
    idm_update update = {optimizer, (float)lr, (float)eps,     1.0f,          step,
                         0.0f,      0.0f,      {0.9f, 0.999f}, {0.1f, 0.001f}};
    if (optimizer != IDM_ADAM) return update;
    update.rate = (float)(lr / (1.0 - idm_power64(0.9, step)));
    update.root_correction = (float)(1.0 / sqrt(1.0 - idm_power64(0.999, step)));
    return update;
}

void ref_set_betas(idm_update *update, double lr, double beta1, double beta2) {
    const double betas[] = {beta1, beta2};
    for (int i = 0; i < 2; i++) {
        update->kept[i] = (float)betas[i];
        update->fresh[i] = (float)(1.0 - betas[i]);
    }
    update->rate = (float)(lr / (1.0 - idm_power64(beta1, update->step)));
    update->root_correction = (float)(1.0 / sqrt(1.0 - idm_power64(beta2, update->step)));
}

static float stored_moment(float x) { return fabsf(x) < 0x1p-126f ? 0.0f : one_nan(x); }

static float decayed(const idm_update *update, float weight, float gradient) {
    return update->weight_decay > 0.0f ? fmaf(update->weight_decay, weight, gradient) : gradient;
}

void ref_update_row(const idm_update *update, const float *gradient, int64_t row, int64_t dim,
                    float *weights, float *const *state) {
    float rate = update->rate;
    if (update->optimizer == IDM_ROWWISE_ADAGRAD) {
        float squares[dim];
        for (int64_t c = 0; c < dim; c++) {
            const float g = decayed(update, weights[row * dim + c], gradient[c]);
            squares[c] = g * g;
        }
        state[0][row] = one_nan(state[0][row] + ref_tree(squares, dim) / (float)dim);
        rate /= sqrtf(state[0][row]) + update->eps;
    }
    for (int64_t c = 0, at = row * dim; c < dim; c++, at++) {
        const float g = decayed(update, weights[at], gradient[c]);
        float direction = g;
        if (update->optimizer == IDM_ADAGRAD) {
            state[0][at] = one_nan(fmaf(g, g, state[0][at]));
            direction = g / (sqrtf(state[0][at]) + update->eps);
        } else if (update->optimizer == IDM_ADAM) {
            state[0][at] = stored_moment(fmaf(update->kept[0], state[0][at], update->fresh[0] * g));
            state[1][at] =
                stored_moment(fmaf(update->kept[1], state[1][at], (update->fresh[1] * g) * g));
            direction =
                state[0][at] / fmaf(sqrtf(state[1][at]), update->root_correction, update->eps);
        }
        if (update->shrink > 0.0f) weights[at] = fmaf(-update->shrink, weights[at], weights[at]);
        weights[at] = one_nan(fmaf(-rate, direction, weights[at]));
    }
}

void ref_linear(const idm_linear_args *args) {
    for (int64_t s = 0; s < args->output.rows; s++) {
        for (int64_t o = 0; o < args->output.cols; o++) {
            float sum = args->bias[o];
            for (int64_t i = 0; i < args->input.cols; i++)
                sum = fmaf(AT(args->input, s, i), AT(args->weight, o, i), sum);
            AT(args->output, s, o) = args->relu && sum < 0.0f ? 0.0f : ended(sum);
        }
    }
}

void ref_input_gradient(const idm_input_gradient_args *args) {
    for (int64_t s = 0; s < args->input_gradient.rows; s++) {
        for (int64_t i = 0; i < args->input_gradient.cols; i++) {
            float sum = 0.0f;
            for (int64_t o = 0; o < args->weight.rows; o++)
                sum = fmaf(AT(args->output_gradient, s, o), AT(args->weight, o, i), sum);
            const bool open = !args->gate.data || AT(args->gate, s, i) > 0.0f;
            AT(args->input_gradient, s, i) = open ? ended(sum) : 0.0f;
        }
    }
}

void ref_weight_gradient(const idm_weight_gradient_args *args) {
    const int64_t samples = args->input.rows, inputs = args->input.cols;
    ref_term *terms = calloc(samples, sizeof *terms);
    for (int64_t o = 0; o < args->output_gradient.cols; o++) {
        for (int64_t i = 0; i <= inputs; i++) {
            for (int64_t s = 0; s < samples; s++)
                terms[s] = (ref_term){s / 64, AT(args->output_gradient, s, o),
                                      i < inputs ? AT(args->input, s, i) : 1.0f};
            *(i < inputs ? &AT(args->weight_gradient, o, i) : &args->bias_gradient[o]) =
                ref_sum_over_samples(terms, samples);
        }
    }
    free(terms);
}

void ref_interact(const idm_interaction_args *args) {
    const int64_t dim = args->dim, count = args->vectors.cols / dim;
    for (int64_t s = 0; s < args->vectors.rows; s++) {
        const float *v = &AT(args->vectors, s, 0);
        float *out = &AT(args->output, s, 0);
        for (int64_t c = 0; c < dim && args->keeps_first; c++) *out++ = v[c];
        for (int64_t i = 0; i < count; i++) {
            for (int64_t j = i + 1; j < count; j++) {
                float sum = 0.0f;
                for (int64_t c = 0; c < dim; c++) sum = fmaf(v[i * dim + c], v[j * dim + c], sum);
                *out++ = ended(sum);
            }
        }
    }
}

void ref_interact_backward(const idm_interaction_args *args) {
    const int64_t dim = args->dim, count = args->vectors.cols / dim;
    float *square = calloc(count * count, sizeof *square);
    for (int64_t s = 0; s < args->vectors.rows; s++) {
        const float *v = &AT(args->vectors, s, 0);
        const float *pair = &AT(args->output, s, args->keeps_first ? dim : 0);
        for (int64_t i = 0; i < count; i++)
            for (int64_t j = i + 1; j < count; j++)
                square[i * count + j] = square[j * count + i] = *pair++;
        for (int64_t i = 0; i < count; i++) {
            const bool kept = args->keeps_first && i == 0;
            for (int64_t c = 0; c < dim; c++) {
                float sum = kept ? AT(args->output, s, c) : 0.0f;
                for (int64_t j = 0; j < count; j++)
                    sum = fmaf(square[i * count + j], v[j * dim + c], sum);
                const int64_t at = i * dim + c;
                AT(args->gradient, s, at) =
                    at >= args->relu_cols || v[at] > 0.0f ? ended(sum) : 0.0f;
            }
        }
    }
    free(square);
}

static float *cell(const idm_matrix *m, int64_t row, int64_t col) {
    return m->data + row * m->stride + col;
}

static float written(float x) { return isnan(x) ? NAN : x; }

void ref_cross(const idm_cross_args *a) {
    for (int64_t r = 0; r < a->base.rows; r++)
        for (int64_t c = 0; c < a->base.cols; c++)
            *cell(&a->output, r, c) = written(
                fmaf(*cell(&a->base, r, c), *cell(&a->product, r, c), *cell(&a->input, r, c)));
}

void ref_add(const idm_add_args *a) {
    for (int64_t r = 0; r < a->sum.rows; r++) {
        for (int64_t c = 0; c < a->sum.cols; c++) {
            float sum = *cell(&a->terms[0], r, c);
            for (int i = 1; i < a->count; i++) sum += *cell(&a->terms[i], r, c);
            const bool passes = c >= a->relu_cols || *cell(&a->gate, r, c) > 0.0f;
            *cell(&a->sum, r, c) = passes ? ended(sum) : 0.0f;
        }
    }
}

void ref_cross_backward(const idm_cross_backward_args *a) {
    for (int64_t r = 0; r < a->base.rows; r++) {
        for (int64_t c = 0; c < a->base.cols; c++) {
            float *of_base = cell(&a->base_gradient, r, c), g = *cell(&a->gradient, r, c);
            const float base = *cell(&a->base, r, c), sum = a->accumulates ? *of_base : 0.0f;
            if (a->addend.data) g += *cell(&a->addend, r, c);
            *cell(&a->gradient, r, c) = written(g);
            *cell(&a->product_gradient, r, c) = written(g * base);
            *of_base = written(fmaf(g, *cell(&a->product, r, c), sum));
        }
    }
}

static float sample_loss(const idm_loss_args *args, int64_t s) {
    float sum = 0.0f;
    for (int64_t t = 0; t < args->task_count; t++) {
        const int64_t at = s * args->task_count + t;
        const float z = args->logits[at], y = args->labels[at];
        const float w =
            args->tasks[t].weight * (args->sample_weights ? args->sample_weights[s] : 1);
        args->gradients[at] = 0.0f;
        if (isnan(y)) continue;
        const bool squares = args->tasks[t].is_regression;
        const float e =
            squares ? z - (y - args->means[t]) / args->deviations[t] : idm_sigmoid(z) - y;
        sum = fmaf(w, squares ? e * e : idm_cross_entropy(z, y), sum);
        args->gradients[at] = one_nan(w * (squares ? 2 * e : e) / args->batch);
    }
    return sum;
}

void ref_loss(const idm_loss_args *args) {
    for (int64_t first = 0; first < args->samples; first += 64) {
        float sum = 0.0f;
        for (int64_t s = first; s < first + 64 && s < args->samples; s++)
            sum += sample_loss(args, s);
        args->block_losses[first / 64] = ended(sum);
    }
}
