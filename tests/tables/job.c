#include "tests/tables/job.h"

#include <stdio.h>

#include "base/error.h"
#include "tables/tables.h"
#include "tests/reference/reference.h"

enum { SEED = 11 };

/* The reference's copy of a table. */
typedef struct model_table {
    float weights[MOST_ROWS * MOST_DIM], state[IDM_MAX_STATES][MOST_ROWS * MOST_DIM];
} model_table;

static void describe(job *j, idm_optimizer optimizer) {
    const size_t t = sizeof(idm_table), f = sizeof(idm_feature);
    const idm_table tables[TABLES] = {{t, "item", MOST_ROWS, MOST_DIM, IDM_BF16, 0.4},
                                      {t, "flag", 2, 5, IDM_FP16, 0.0},
                                      {t, "tag", 23, 8, IDM_FP32, 0.3},
                                      {t, "bias", 9, 1, IDM_FP32, 0.0}};
    const idm_feature features[FEATURES] = {{f, 0, IDM_SUM, false},  {f, 1, IDM_MEAN, true},
                                            {f, 0, IDM_MAX, true},   {f, 3, IDM_SUM, true},
                                            {f, 2, IDM_SQRTN, true}, {f, 1, IDM_MAX, false},
                                            {f, 0, IDM_MEAN, false}};
    memcpy(j->tables, tables, sizeof tables);
    memcpy(j->features, features, sizeof features);
    j->config = (idm_tables_config){sizeof j->config, j->tables, TABLES, j->features, FEATURES,
                                    optimizer,        1e-6,      SEED,   BATCH};
}

static void draw_step(const job *j, int64_t number, job_step *step) {
    rng r = {(uint64_t)number, 0};
    step->batch = number == 2 ? SHORT_BATCH : BATCH;
    step->lr = 0.02 / (double)number;
    int64_t used = 0;
    for (int64_t bag = 0; bag < step->batch * FEATURES; bag++) {
        const int64_t rows = j->tables[j->features[bag % FEATURES].table].rows;
        for (int64_t left = bag % 400 == 0 ? 150 : random_in(&r, 0, 3); left > 0; left--) {
            step->ids[used] = random_in(&r, 0, rows - 1);
            step->weights[used++] = 0.25f * (float)random_in(&r, 1, 7);
        }
        step->offsets[bag + 1] = used;
    }
    for (int64_t i = 0; i < step->batch * WIDTH; i++) step->gradient[i] = random_float(&r) / 64;
}

static uint64_t key_of(const idm_table *table, idm_purpose purpose) {
    char name[32];
    snprintf(name, sizeof name, "tables.%s.weight", table->name);
    return idm_stream_key(SEED, purpose, name);
}

static void draw_weights(const idm_table *table, float *weights) {
    const float bound = (float)sqrt(1.0 / (double)table->rows);
    for (int64_t i = 0; i < table->rows * table->dim; i++) {
        const uint64_t row_key = idm_draw(key_of(table, IDM_PURPOSE_INIT), i / table->dim);
        weights[i] = idm_initial_weight(row_key, i % table->dim, bound);
        if (table->dtype != IDM_FP32)
            weights[i] = ref_widen(table->dtype, ref_round_to_nearest(table->dtype, weights[i]));
    }
}

/* Each entry's term of its row's gradient. */
typedef struct entry {
    int64_t table, block;
    float factor, vector[MOST_DIM];
} entry;

static void pool_and_differentiate(const job *j, const model_table *model, job_step *step,
                                   entry *entries) {
    for (int64_t bag = 0, at = 0; bag < step->batch * FEATURES; bag++) {
        const idm_feature *feature = &j->features[bag % FEATURES];
        const idm_table *table = &j->tables[feature->table];
        const int64_t first = step->offsets[bag];
        const ref_bag b = {model[feature->table].weights,
                           table->dim,
                           table->dim,
                           step->ids + first,
                           feature->weighted ? step->weights + first : NULL,
                           step->offsets[bag + 1] - first,
                           feature->pooling,
                           (float)table->max_norm};
        float shares[150 * MOST_DIM];
        ref_pool_bag(&b, step->pooled + at);
        if (b.pooling == IDM_MAX) ref_share_gradient(&b, step->gradient + at, shares, b.dim);
        const float divisor = ref_divisor(b.pooling, b.weights, b.count);
        for (int64_t i = 0; i < b.count; i++) {
            entry *e = &entries[first + i];
            *e = (entry){feature->table, bag / FEATURES / IDM_BLOCK_SAMPLES,
                         .factor = ref_divide(b.weights ? b.weights[i] : 1.0f, divisor)};
            memcpy(e->vector, b.pooling == IDM_MAX ? shares + i * b.dim : step->gradient + at,
                   b.dim * sizeof(float));
        }
        at += b.dim;
    }
}

static void update_row(const job *j, const job_step *step, const entry *entries,
                       const idm_update *update, int64_t t, int64_t row, model_table *model) {
    static ref_term terms[MOST_IDS];
    static const entry *named[MOST_IDS];
    const idm_table *table = &j->tables[t];
    float gradient[MOST_DIM], *weights = model->weights + row * table->dim;
    int64_t count = 0;
    for (int64_t i = 0; i < step->offsets[step->batch * FEATURES]; i++)
        if (entries[i].table == t && step->ids[i] == row) named[count++] = &entries[i];
    if (count == 0) return;
    for (int64_t c = 0; c < table->dim; c++) {
        for (int64_t i = 0; i < count; i++)
            terms[i] = (ref_term){named[i]->block, named[i]->factor, named[i]->vector[c]};
        gradient[c] = ref_sum_over_samples(terms, count);
    }
    ref_max_norm_gradient(weights, table->dim, (float)table->max_norm, gradient);
    ref_update_row(update, gradient, row, table->dim, model->weights,
                   (float *[]){model->state[0], model->state[1]});
    for (int64_t c = 0; c < table->dim && table->dtype != IDM_FP32; c++) {
        const uint32_t noise =
            ref_rounding_noise(key_of(table, IDM_PURPOSE_ROUNDING), update->step, row, c);
        weights[c] =
            ref_widen(table->dtype, ref_round_stochastically(table->dtype, weights[c], noise));
    }
}

job *job_create(idm_optimizer optimizer) {
    static entry entries[MOST_IDS];
    model_table *model = calloc(TABLES, sizeof *model);
    job *j = calloc(1, sizeof *j);
    if (!model || !j) abort();
    describe(j, optimizer);
    for (int64_t t = 0; t < TABLES; t++) draw_weights(&j->tables[t], model[t].weights);
    for (int64_t number = 1; number <= STEPS; number++) {
        job_step *step = &j->steps[number - 1];
        draw_step(j, number, step);
        pool_and_differentiate(j, model, step, entries);
        const idm_update update = ref_update_at(optimizer, step->lr, j->config.eps, number);
        for (int64_t t = 0; t < TABLES; t++) {
            for (int64_t row = 0; row < j->tables[t].rows; row++)
                update_row(j, step, entries, &update, t, row, &model[t]);
            memcpy(step->rows[t], model[t].weights, sizeof step->rows[t]);
        }
    }
    free(model);
    return j;
}

void job_share_of(const job_step *step, const idm_tables *tables, job_share *share) {
    if (idm_tables_share(tables, step->batch, &share->first, &share->count, NULL) != IDM_OK)
        abort();
    const int64_t *offsets = step->offsets + share->first * FEATURES,
                  bags = share->count * FEATURES;
    for (int64_t i = 0; i <= bags; i++) share->offsets[i] = offsets[i] - offsets[0];
    const int64_t ids = share->offsets[bags];
    memcpy(share->ids, step->ids + offsets[0], ids * sizeof(int64_t));
    memcpy(share->weights, step->weights + offsets[0], ids * sizeof(float));
    share->input = (idm_tables_input){.size = sizeof share->input, .batch = step->batch};
    if (bags == 0) return;
    share->input.offsets = share->offsets;
    share->input.id_count = ids;
    share->input.ids = share->ids;
    share->input.weights = share->weights;
}

static int64_t differences(const float *got, const float *want, int64_t count, float tolerance) {
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++)
        found += tolerance > 0 ? !(fabsf(got[i] - want[i]) <= tolerance)
                               : idm_float_bits(got[i]) != idm_float_bits(want[i]);
    return found;
}

/* Each rank reads other rows, some of them twice, and the second rank reads none. */
static idm_status compare_rows(const job *j, const job_step *step, idm_tables *tables,
                               float tolerance, int64_t *faults, idm_error *error) {
    const int rank = tables->device->comm->rank;
    for (int64_t t = 0; t < TABLES; t++) {
        const int64_t dim = j->tables[t].dim, count = rank == 1 ? 0 : j->tables[t].rows + 2;
        int64_t rows[MOST_ROWS + 2];
        float got[(MOST_ROWS + 2) * MOST_DIM];
        for (int64_t i = 0; i < count; i++) rows[i] = (count - i + rank) % j->tables[t].rows;
        IDM_TRY(idm_tables_read_rows(tables, t, count ? rows : NULL, count, got, error));
        for (int64_t i = 0; i < count; i++)
            *faults += differences(got + i * dim, step->rows[t] + rows[i] * dim, dim, tolerance);
    }
    return IDM_OK;
}

/* `vectors` is memory at `place`, where the pooled values arrive and the gradient leaves. */
static idm_status pool_and_update(const job_step *step, job_share *share, idm_tables *tables,
                                  idm_place place, float *vectors, float *pooled,
                                  idm_error *error) {
    idm_backend *backend = tables->device->backend;
    const int64_t bytes = share->count * WIDTH * IDM_SIZE_OF(float);
    const float *gradient = step->gradient + share->first * WIDTH;
    IDM_TRY(idm_tables_forward(tables, &share->input, bytes ? vectors : NULL, place, error));
    memset(share->ids, 0xff, sizeof share->ids);
    memset(share->offsets, 0xff, sizeof share->offsets);
    memset(share->weights, 0xff, sizeof share->weights);
    if (place == IDM_ON_DEVICE) {
        backend->ops->download(backend, pooled, vectors, bytes);
        backend->ops->upload(backend, vectors, gradient, bytes);
    } else {
        memcpy(pooled, vectors, bytes);
        memcpy(vectors, gradient, bytes);
    }
    IDM_TRY(idm_tables_backward(tables, bytes ? vectors : NULL, place, step->lr, error));
    if (place == IDM_ON_HOST) memset(vectors, 0xff, bytes);
    return IDM_OK;
}

idm_status job_take_step(const job *j, idm_tables *tables, idm_place place, float tolerance,
                         idm_error *error) {
    static job_share share;
    static float on_host[BATCH * WIDTH], pooled[BATCH * WIDTH];
    idm_backend *backend = tables->device->backend;
    const job_step *step = &j->steps[idm_tables_steps_done(tables)];
    job_share_of(step, tables, &share);
    float *on_device = place == IDM_ON_DEVICE
                           ? backend->ops->allocate(backend, sizeof pooled + sizeof(float))
                           : NULL;
    int64_t faults = 0;
    /* A caller's array need not be aligned for vector loads. */
    idm_status status = pool_and_update(step, &share, tables, place,
                                        on_device ? on_device + 1 : on_host, pooled, error);
    if (status == IDM_OK) status = compare_rows(j, step, tables, tolerance, &faults, error);
    backend->ops->release(backend, on_device);
    IDM_TRY(status);
    faults +=
        differences(pooled, step->pooled + share.first * WIDTH, share.count * WIDTH, tolerance);
    if (faults == 0) return IDM_OK;
    return idm_fail(error, IDM_ERR_NUMERIC, "%d values differ in step %d", (int)faults,
                    (int)idm_tables_steps_done(tables));
}
