#include "tests/embedding/script.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/common/random.h"
#include "tests/reference/reference.h"

enum { MOST_DIM = 20, MOST_PARTS = 4, MOST_NUMBERS = 5, LONG_BAG = 150 };

static const idm_table_spec tables[TABLES] = {{"a", "", 50, 12, IDM_FP32, .max_norm = 0.0f},
                                              {"b", "", 37, 8, IDM_BF16, .max_norm = 1.5f},
                                              {"c", "", 61, 20, IDM_FP32, .max_norm = 0.0f},
                                              {"d", "", 5, 4, IDM_FP32, .max_norm = 0.0f},
                                              {"e", "", 9, 8, IDM_FP32, .max_norm = 0.0f}};
static const idm_optimizer optimizers[TABLES] = {IDM_SGD, IDM_ADAGRAD, IDM_ROWWISE_ADAGRAD,
                                                 IDM_ADAM, IDM_ROWWISE_ADAGRAD};
static const idm_feature_spec features[FEATURES] = {{0, IDM_SUM, true},   {1, IDM_MEAN, true},
                                                    {2, IDM_SQRTN, true}, {3, IDM_SUM, false},
                                                    {0, IDM_MAX, true},   {2, IDM_MEAN, false}};
static const int64_t columns[FEATURES] = {0, 12, 20, 40, 44, 56};

typedef struct model {
    uint64_t seed, draws;
    float rows[TABLES][MOST_VALUES], state[TABLES][IDM_MAX_STATES][MOST_VALUES];
    float vectors[MOST_LOOKUPS][MOST_IDS][MOST_DIM]; /* each id's share of its bag's gradient */
    ref_term terms[MOST_IDS];
} model;

static int64_t below(model *m, int64_t limit) {
    return (int64_t)(idm_draw(m->seed, m->draws++) % (uint64_t)limit);
}

/* Sizes differ widely, so that another order of a sum gives other bits. */
static float any_value(model *m, int binades) {
    const float unit = (float)(below(m, 1 << 24) - (1 << 23)) * 0x1p-23f;
    return ldexpf(unit, -(int)below(m, binades));
}

static void draw_lookup(model *m, script_lookup *l) {
    for (int64_t bag = 0; bag < l->samples * FEATURES; bag++) {
        const int64_t rows = tables[features[bag % FEATURES].table].rows;
        l->offsets[bag + 1] = l->offsets[bag] + (bag == 7 || bag == 8 ? LONG_BAG : below(m, 4));
        for (int64_t i = l->offsets[bag]; i < l->offsets[bag + 1]; i++) {
            l->ids[i] = below(m, below(m, rows) + 1);
            l->weights[i] = 1.25f + any_value(m, 1);
        }
    }
    for (int64_t i = 0; i < l->samples * WIDTH; i++) l->gradient[i] = any_value(m, 8);
}

static ref_bag bag_of(const model *m, const script_lookup *l, int64_t bag) {
    const idm_feature_spec *feature = &features[bag % FEATURES];
    const idm_table_spec *table = &tables[feature->table];
    const int64_t first = l->offsets[bag];
    return (ref_bag){m->rows[feature->table],
                     table->dim,
                     table->dim,
                     l->ids + first,
                     feature->weighted ? l->weights + first : NULL,
                     l->offsets[bag + 1] - first,
                     feature->pooling,
                     table->max_norm};
}

static void weight_gradient_of(model *m, const ref_bag *bag, const float *vectors, float *out) {
    for (int64_t i = 0; i < bag->count; i++) {
        const float *row = bag->table + bag->ids[i] * bag->dim;
        const float norm = sqrtf(ref_dot(row, row, bag->dim));
        const float scale = bag->max_norm > 0 && norm > bag->max_norm ? bag->max_norm / norm : 1.0f;
        out[i] = scale * ref_dot(row, vectors + i * MOST_DIM, bag->dim);
        m->terms[i] = (ref_term){0, bag->weights[i], out[i]};
    }
    if (bag->count == 0 || (bag->pooling != IDM_MEAN && bag->pooling != IDM_SQRTN)) return;
    const float divisor = ref_divisor(bag->pooling, bag->weights, bag->count);
    const float result = ref_fold(m->terms, bag->count) / divisor;
    for (int64_t i = 0; i < bag->count; i++)
        out[i] =
            ref_divide(bag->pooling == IDM_MEAN ? out[i] - result
                                                : fmaf(-bag->weights[i], result / divisor, out[i]),
                       divisor);
}

static void look_up(model *m, script_lookup *l, float (*vectors)[MOST_DIM]) {
    for (int64_t b = 0; b < l->samples * FEATURES; b++) {
        const ref_bag bag = bag_of(m, l, b);
        const int64_t at = b / FEATURES * WIDTH + columns[b % FEATURES], first = l->offsets[b];
        ref_pool_bag(&bag, l->pooled + at);
        for (int64_t i = 0; i < bag.count; i++)
            memcpy(vectors[first + i], l->gradient + at, (size_t)bag.dim * sizeof(float));
        if (bag.pooling == IDM_MAX)
            ref_share_gradient(&bag, l->gradient + at, vectors[first], MOST_DIM);
        if (bag.weights) weight_gradient_of(m, &bag, vectors[first], l->weight_gradient + first);
    }
}

/* Writes one lookup's gradient of a row to sums[column][part][number]. Returns its terms' count. */
static int64_t sum_lookup(model *m, const script_lookup *l, float (*vectors)[MOST_DIM],
                          int64_t table, int64_t row, float (*sums)[MOST_PARTS][MOST_NUMBERS]) {
    static int64_t entries[MOST_IDS];
    int64_t count = 0;
    for (int64_t b = 0; b < l->samples * FEATURES; b++) {
        if (features[b % FEATURES].table != table) continue;
        const ref_bag bag = bag_of(m, l, b);
        for (int64_t i = 0; i < bag.count; i++) {
            if (bag.ids[i] != row) continue;
            const float divisor = ref_divisor(bag.pooling, bag.weights, bag.count);
            m->terms[count] = (ref_term){b / FEATURES / IDM_BLOCK,
                                         ref_divide(bag.weights ? bag.weights[i] : 1, divisor), 0};
            entries[count++] = l->offsets[b] + i;
        }
    }
    for (int64_t column = 0; count > 0 && column < tables[table].dim; column++) {
        for (int64_t i = 0; i < count; i++) m->terms[i].value = vectors[entries[i]][column];
        sums[column][l->part][l->number] = ref_sum_over_samples(m->terms, count);
    }
    return count;
}

static void update_row(model *m, const script_step *step, int64_t table, int64_t row) {
    const int64_t dim = tables[table].dim;
    float sums[MOST_DIM][MOST_PARTS][MOST_NUMBERS] = {{{0}}}, gradient[MOST_DIM];
    int64_t terms = 0;
    for (int i = 0; i < step->lookup_count; i++)
        terms += sum_lookup(m, &step->lookups[i], m->vectors[i], table, row, sums);
    if (terms == 0) return;
    for (int64_t column = 0; column < dim; column++) {
        float parts[MOST_PARTS];
        for (int p = 0; p < MOST_PARTS; p++) parts[p] = ref_tree(sums[column][p], MOST_NUMBERS);
        gradient[column] = ref_tree(parts, MOST_PARTS);
    }
    float *const state[] = {m->state[table][0], m->state[table][1]};
    ref_max_norm_gradient(m->rows[table] + row * dim, dim, tables[table].max_norm, gradient);
    ref_update_row(&step->updates[table], gradient, row, dim, m->rows[table], state);
    if (tables[table].dtype == IDM_FP32) return;
    const uint64_t key = idm_stream_key(0, IDM_PURPOSE_ROUNDING, "tables.b.weight");
    for (int64_t column = 0; column < dim; column++) {
        float *x = m->rows[table] + row * dim + column;
        const uint32_t noise = ref_rounding_noise(key, step->updates[table].step, row, column);
        *x = ref_widen(IDM_BF16, ref_round_stochastically(IDM_BF16, *x, noise));
    }
}

script *script_create(uint64_t seed) {
    /* Part, number and samples, up to a lookup with no samples. */
    static const int64_t shapes[STEPS][MOST_LOOKUPS][3] = {
        {{0, 0, BATCH}, {0, 1, 70}, {0, 4, 1}, {2, 0, 200}, {3, 1, 130}},
        {{0, 0, BATCH}},
        {{0, 0, 65}},
        {{0, 2, 3}, {1, 0, 140}, {1, 1, 64}}};
    script *s = calloc(1, sizeof *s);
    model *m = calloc(1, sizeof *m);
    if (!s || !m) abort();
    m->seed = seed;
    s->spec = (idm_embedding_spec){.tables = tables,
                                   .features = features,
                                   .table_count = TABLES,
                                   .feature_count = FEATURES,
                                   .optimizers = optimizers};
    for (int t = 0; t < TABLES; t++)
        for (int i = 0; i < MOST_VALUES; i++)
            s->start[t][i] = m->rows[t][i] =
                ref_widen(IDM_BF16, ref_round_to_nearest(IDM_BF16, any_value(m, 1)));
    for (int n = 0; n < STEPS; n++) {
        script_step *step = &s->steps[n];
        for (int i = 0; i < MOST_LOOKUPS && shapes[n][i][2]; i++, step->lookup_count++) {
            script_lookup *l = &step->lookups[i];
            l->part = shapes[n][i][0], l->number = shapes[n][i][1], l->samples = shapes[n][i][2];
            draw_lookup(m, l);
            look_up(m, l, m->vectors[i]);
        }
        for (int t = 0; t < TABLES; t++) {
            step->updates[t] =
                ref_update_at(optimizers[t], 0.5 / (t + n + 1), 1e-6 * (t + 1), n + 1);
            step->updates[t].weight_decay = t == 2 ? 0.125f : 0.0f;
            for (int64_t row = 0; row < tables[t].rows; row++) update_row(m, step, t, row);
        }
        memcpy(step->rows, m->rows, sizeof m->rows);
    }
    free(m);
    return s;
}

void script_plan(int number, int ranks, idm_placement *plan) {
    static const idm_sharding kinds[] = {IDM_SHARD_TABLE, IDM_SHARD_COLUMN, IDM_SHARD_ROW,
                                         IDM_SHARD_REPLICATED};
    int earlier[4] = {0};
    for (int t = 0; t < TABLES; t++) {
        const int kind = number < 4 ? number : (number + t) % 4;
        plan[t] = (idm_placement){kinds[kind], (kind < 2 ? t / 2 : earlier[kind]++) % ranks,
                                  kinds[kind] == IDM_SHARD_COLUMN ? 4 : 0, 0};
    }
}
