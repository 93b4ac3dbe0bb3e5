#include "tests/reference/layers.h"

#include <stdlib.h>

#include "kernels/common/random.h"
#include "tests/reference/reference.h"

static float one_nan(float x) { return isnan(x) ? idm_float_from_bits(0x7fc00000) : x; }

static float ended(float sum) { return one_nan(sum + 0.0f); }

static float relu(float x) { return x <= 0.0f ? 0.0f : one_nan(x); }

static float gate(float gradient, float output) { return output > 0.0f ? gradient : 0.0f; }

static float *row(idm_matrix m, int64_t r) { return m.data + r * m.stride; }

/* The sum over samples s of values[s * step], times factors[s * factor_step] if those are set. */
static float over_samples(int64_t samples, const float *values, int64_t step, const float *factors,
                          int64_t factor_step) {
    ref_term *terms = calloc(samples, sizeof *terms);
    for (int64_t s = 0; s < samples; s++)
        terms[s] = (ref_term){s / 64, factors ? factors[s * factor_step] : 1.0f, values[s * step]};
    const float sum = ref_sum_over_samples(terms, samples);
    free(terms);
    return sum;
}

void ref_norm(const idm_norm_args *a) {
    const int64_t n = a->input.cols;
    for (int64_t s = 0; s < a->input.rows; s++) {
        const float *x = row(a->input, s), mean = ref_tree(x, n) / (float)n;
        float *z = row(a->normalized, s);
        for (int64_t c = 0; c < n; c++) z[c] = x[c] - mean;
        const float r = *row(a->scales, s) =
            one_nan(1.0f / sqrtf(ref_dot(z, z, n) / (float)n + 1e-5f));
        for (int64_t c = 0; c < n; c++) {
            z[c] = one_nan(z[c] * r);
            row(a->output, s)[c] = relu(fmaf(z[c], a->gain[c], a->bias[c]));
        }
    }
}

void ref_norm_backward(const idm_norm_args *a) {
    const int64_t n = a->input.cols, samples = a->input.rows;
    for (int64_t s = 0; s < samples; s++) {
        const float *z = row(a->normalized, s);
        float *h = row(a->input, s);
        for (int64_t c = 0; c < n; c++) h[c] = row(a->output, s)[c] * a->gain[c];
        const float mean = ref_tree(h, n) / (float)n, slope = ref_dot(h, z, n) / (float)n;
        for (int64_t c = 0; c < n; c++)
            h[c] = one_nan(*row(a->scales, s) * fmaf(-slope, z[c], h[c] - mean));
    }
    for (int64_t c = 0; c < n; c++) {
        const float *g = a->output.data + c;
        a->gain_gradient[c] = over_samples(samples, g, a->output.stride, a->normalized.data + c,
                                           a->normalized.stride);
        a->bias_gradient[c] = over_samples(samples, g, a->output.stride, NULL, 0);
    }
}

void ref_dropout(const idm_dropout_args *a) {
    const float scale = 65536.0f / (float)(65536 - a->threshold);
    for (int64_t s = 0; s < a->input.rows; s++) {
        for (int64_t c = 0; c < a->input.cols; c++) {
            const uint64_t bits =
                idm_draw(idm_draw(idm_draw(a->key, *a->step), a->first_sample + s), c / 4);
            const int32_t noise = (int32_t)(bits >> 16 * (c % 4) & 0xffff);
            const float x = row(a->input, s)[c];
            row(a->output, s)[c] = *a->step == 0           ? x
                                   : noise >= a->threshold ? one_nan(x * scale)
                                                           : 0.0f;
        }
    }
}

void ref_pair_sum(const idm_pair_sum_args *a) {
    for (int64_t s = 0; s < a->vectors.rows; s++) {
        float *pairs = calloc(2 * a->dim, sizeof *pairs), *before = pairs + a->dim;
        for (int64_t i = 0; i < a->vectors.cols; i++) {
            const int64_t c = i % a->dim;
            pairs[c] = fmaf(row(a->vectors, s)[i], before[c], pairs[c]);
            before[c] += row(a->vectors, s)[i];
        }
        for (int64_t t = 0; t < a->output.cols; t++) row(a->output, s)[t] = ref_tree(pairs, a->dim);
        free(pairs);
    }
}

void ref_pair_sum_backward(const idm_pair_sum_args *a) {
    for (int64_t s = 0; s < a->vectors.rows; s++) {
        const float *v = row(a->vectors, s);
        float g = 0.0f;
        for (int64_t t = 0; t < a->output.cols; t++) g += row(a->output, s)[t];
        for (int64_t i = 0; i < a->vectors.cols; i++) {
            float all = 0.0f;
            for (int64_t k = i % a->dim; k < a->vectors.cols; k += a->dim) all += v[k];
            row(a->gradient, s)[i] = ended(g * (all - v[i]));
        }
    }
}

float ref_softmax_exp(float x) {
    if (isnan(x) || x < -40.0f) return isnan(x) ? x : 0.0f;
    const float k = fmaf(x, 0x1.715476p+0f, 0x1.8p23f) - 0x1.8p23f;
    const float r = fmaf(k, -0x1.7f7d1cp-20f, fmaf(k, -0x1.62e4p-1f, x));
    float p = 0.0f;
    for (int n = 7, factorial = 5040; n >= 0; factorial /= n ? n : 1, n--)
        p = fmaf(p, r, 1.0f / (float)factorial);
    return ldexpf(p, (int)k);
}

/* The chain over k below `count` of a[k * a_step] * b[k * b_step], which is not yet ended. */
static float chain(float start, int64_t count, const float *a, int64_t a_step, const float *b,
                   int64_t b_step) {
    for (int64_t k = 0; k < count; k++) start = fmaf(a[k * a_step], b[k * b_step], start);
    return start;
}

static void softmax(const float *scores, int64_t count, float *shares) {
    float most = -INFINITY, sum = 0.0f;
    for (int64_t j = 0; j < count; j++) most = isnan(most) || scores[j] <= most ? most : scores[j];
    for (int64_t j = 0; j < count; j++) sum += shares[j] = ref_softmax_exp(scores[j] - most);
    for (int64_t j = 0; j < count; j++) shares[j] = one_nan(shares[j] / sum);
}

void ref_mix(const idm_mix_args *a) {
    const int64_t dim = a->dim, places = a->vectors.cols / dim;
    for (int64_t s = 0; s < a->vectors.rows; s++) {
        const int64_t length = a->lengths ? a->lengths[s] : places;
        for (int64_t head = 0; head < a->output.cols / dim; head++) {
            float *shares = row(a->shares, s) + head * places;
            softmax(row(a->scores, s) + head * places, length, shares);
            for (int64_t c = 0; c < dim; c++)
                row(a->output, s)[head * dim + c] =
                    ended(chain(0.0f, length, shares, 1, row(a->vectors, s) + c, dim));
        }
    }
}

void ref_mix_backward(const idm_mix_args *a) {
    const int64_t dim = a->dim, places = a->vectors.cols / dim, heads = a->output.cols / dim;
    for (int64_t s = 0; s < a->vectors.rows; s++) {
        const int64_t length = a->lengths ? a->lengths[s] : places;
        const float *v = row(a->vectors, s), *g = row(a->output, s);
        for (int64_t head = 0; head < heads; head++) {
            const float *shares = row(a->shares, s) + head * places;
            float *p = row(a->scores, s) + head * places;
            for (int64_t j = 0; j < length; j++) p[j] = ref_dot(v + j * dim, g + head * dim, dim);
            const float y = chain(0.0f, length, shares, 1, p, 1);
            for (int64_t j = 0; j < length; j++) p[j] = ended(shares[j] * (p[j] - y));
        }
        for (int64_t i = 0; i < length * dim; i++) {
            const float sum =
                ended(chain(0.0f, heads, row(a->shares, s) + i / dim, places, g + i % dim, dim));
            row(a->gradient, s)[i] = a->gates ? gate(sum, v[i]) : sum;
        }
    }
}

/* The weights of one sample, [unit][column]. The caller frees them. */
static float *folded_weights(const idm_attention_args *a, int64_t s) {
    const int64_t dim = a->queries.cols;
    float *m = calloc(a->weight.rows * dim, sizeof *m);
    for (int64_t h = 0; h < a->weight.rows; h++)
        for (int64_t c = 0; c < dim; c++)
            m[h * dim + c] =
                fmaf(row(a->queries, s)[c], row(a->weight, h)[dim + c], row(a->weight, h)[c]);
    return m;
}

void ref_attention(const idm_attention_args *a) {
    const int64_t dim = a->queries.cols, units = a->weight.rows;
    for (int64_t s = 0; s < a->keys.rows; s++) {
        float *m = folded_weights(a, s);
        for (int64_t j = 0; j < a->lengths[s]; j++) {
            float *y = row(a->hidden, s) + j * units;
            for (int64_t h = 0; h < units; h++)
                y[h] = relu(
                    chain(row(a->starts, s)[h], dim, row(a->keys, s) + j * dim, 1, m + h * dim, 1));
            row(a->scores, s)[j] = ref_dot(y, a->score_weight, units);
        }
        free(m);
    }
}

/* Writes the sample's gradients of its folded weights to `t`, and of the score's weight to `u`. */
static void attend_backward(const idm_attention_args *a, int64_t s, float *t, float *u) {
    const int64_t dim = a->queries.cols, units = a->weight.rows, length = a->lengths[s];
    const float *g = row(a->scores, s), *y = row(a->hidden, s), one = 1.0f;
    float *m = folded_weights(a, s), *e = calloc(length * units + units, sizeof *e);
    for (int64_t i = 0; i < length * units; i++)
        e[i] = gate(g[i / units] * a->score_weight[i % units], y[i]);
    for (int64_t h = 0; h < units; h++) {
        row(a->starts, s)[h] = ended(chain(0.0f, length, e + h, units, &one, 0));
        u[h] = chain(0.0f, length, g, 1, y + h, units);
        for (int64_t c = 0; c < dim; c++)
            t[h * dim + c] = chain(0.0f, length, e + h, units, row(a->keys, s) + c, dim);
    }
    float *of_keys = row(a->key_gradient, s);
    for (int64_t i = 0; i < length * dim; i++)
        of_keys[i] = ended(chain(of_keys[i], units, e + i / dim * units, 1, m + i % dim, dim));
    for (int64_t c = 0; c < dim; c++)
        row(a->query_gradient, s)[c] =
            ended(chain(0.0f, units, t + c, dim, a->weight.data + dim + c, a->weight.stride));
    free(e);
    free(m);
}

void ref_attention_backward(const idm_attention_args *a) {
    const int64_t dim = a->queries.cols, units = a->weight.rows, samples = a->keys.rows;
    float *t = calloc(samples * units * (dim + 1), sizeof *t), *u = t + samples * units * dim;
    for (int64_t s = 0; s < samples; s++) attend_backward(a, s, t + s * units * dim, u + s * units);
    for (int64_t h = 0; h < units; h++) {
        a->score_weight_gradient[h] = over_samples(samples, u + h, units, NULL, 0);
        for (int64_t c = 0; c < dim; c++) {
            const float *terms = t + h * dim + c;
            row(a->weight_gradient, h)[c] = over_samples(samples, terms, units * dim, NULL, 0);
            row(a->weight_gradient, h)[dim + c] =
                over_samples(samples, terms, units * dim, a->queries.data + c, a->queries.stride);
        }
    }
    free(t);
}
