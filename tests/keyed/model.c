#include "tests/keyed/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t stream_of(const idm_table *table, uint64_t seed, idm_purpose purpose) {
    char name[32];
    snprintf(name, sizeof name, "tables.%s.weight", table->name);
    return idm_stream_key(seed, purpose, name);
}

static model_entry *find(model *m, int64_t t, int64_t key) {
    model_table *table = &m->tables[t];
    for (int64_t i = 0; i < table->size; i++)
        if (table->entries[i].key == key) return &table->entries[i];
    return NULL;
}

static void draw_row(const model *m, int64_t t, int64_t key, float *row) {
    const idm_table *table = &m->config->tables[t];
    const float bound = table->has_init_range ? (float)((table->init_high - table->init_low) / 2)
                        : table->keyed        ? 0.01f
                                              : (float)sqrt(1.0 / (double)table->rows);
    const uint64_t stream = idm_draw(stream_of(table, m->config->seed, IDM_PURPOSE_INIT), key);
    for (int64_t c = 0; c < table->dim; c++) {
        row[c] = idm_initial_weight(stream, c, bound) +
                 (float)((table->init_low + table->init_high) / 2);
        if (table->dtype != IDM_FP32)
            row[c] = ref_widen(table->dtype, ref_round_to_nearest(table->dtype, row[c]));
    }
}

/* Returns whether the key has a row. */
static bool read_row(model *m, int64_t t, int64_t key, bool inference_only, float *row) {
    const idm_table *table = &m->config->tables[t];
    const model_entry *entry = find(m, t, key);
    memset(row, 0, MOST_DIM * sizeof *row);
    if (entry && entry->has_row)
        memcpy(row, entry->weights, sizeof entry->weights);
    else if (!table->keyed || (!inference_only && table->admit_after <= 1))
        draw_row(m, t, key, row);
    return entry && entry->has_row;
}

/* One id's term of its row's gradient. */
typedef struct term {
    int64_t table, block;
    float factor, vector[MOST_DIM];
} term;

/* `at` is where the vector of these `count` ids from `first` lies. */
static void pool(model *m, model_batch *batch, int64_t bag, int64_t first, int64_t count,
                 int64_t at, bool inference_only, term *terms) {
    const idm_feature *feature = &m->config->features[bag % FEATURES];
    const idm_table *table = &m->config->tables[feature->table];
    idm_key_counts *counts = &m->counts[feature->table];
    float rows[LONGEST * MOST_DIM], shares[LONGEST * MOST_DIM];
    int64_t places[LONGEST];
    for (int64_t i = 0; i < count; i++) {
        places[i] = i;
        const bool known =
            read_row(m, feature->table, batch->ids[first + i], inference_only, rows + i * MOST_DIM);
        counts->inference_ids += table->keyed && inference_only;
        counts->inference_unknown_ids += table->keyed && inference_only && !known;
        counts->ids += table->keyed && terms;
        counts->unknown_ids += table->keyed && terms && !known;
    }
    const float *weights = feature->weighted ? batch->weights + first : NULL;
    const ref_bag b = {rows,    MOST_DIM, table->dim,       places,
                       weights, count,    feature->pooling, (float)table->max_norm};
    ref_pool_bag(&b, batch->out + at);
    if (!terms) return;
    if (b.pooling == IDM_MAX) ref_share_gradient(&b, batch->gradient + at, shares, MOST_DIM);
    const float divisor = ref_divisor(b.pooling, weights, count);
    for (int64_t i = 0; i < count; i++) {
        term *t = &terms[first + i];
        *t = (term){feature->table, bag / FEATURES / IDM_BLOCK_SAMPLES,
                    .factor = ref_divide(weights ? weights[i] : 1.0f, divisor)};
        memcpy(t->vector, b.pooling == IDM_MAX ? shares + i * MOST_DIM : batch->gradient + at,
               b.dim * sizeof(float));
    }
}

static void pool_all(model *m, model_batch *batch, bool inference_only, term *terms) {
    for (int64_t bag = 0, at = 0; bag < batch->samples * FEATURES; bag++) {
        const int64_t dim = m->config->tables[m->config->features[bag % FEATURES].table].dim;
        const int64_t first = batch->offsets[bag], end = batch->offsets[bag + 1];
        for (int64_t i = first; m->config->row_per_id && i < end; i++)
            pool(m, batch, bag, i, 1, i * dim, inference_only, terms);
        if (!m->config->row_per_id)
            pool(m, batch, bag, first, end - first, at, inference_only, terms);
        at += dim;
    }
}

void model_forward(model *m, model_batch *batch, bool inference_only) {
    pool_all(m, batch, inference_only, NULL);
}

static int64_t id_count(const model_batch *batch) {
    return batch->offsets[batch->samples * FEATURES];
}

/* Returns the key's occurrences. */
static int64_t sum_gradient(model_batch *const *batches, int count, term terms[][MOST_IDS],
                            int64_t t, int64_t key, int64_t dim, float *gradient) {
    static ref_term column[MOST_IDS];
    static const term *named[MOST_IDS];
    float sums[MOST_DIM][MOST_PLACES][MOST_PLACES] = {{{0}}}, parts[MOST_PLACES];
    int64_t occurrences = 0;
    for (int b = 0; b < count; b++) {
        int64_t found = 0;
        for (int64_t i = 0, end = id_count(batches[b]); i < end; i++)
            if (batches[b]->ids[i] == key && terms[b][i].table == t) named[found++] = &terms[b][i];
        for (int64_t c = 0; c < dim && found > 0; c++) {
            for (int64_t i = 0; i < found; i++)
                column[i] = (ref_term){named[i]->block, named[i]->factor, named[i]->vector[c]};
            sums[c][batches[b]->part][batches[b]->number] = ref_sum_over_samples(column, found);
        }
        occurrences += found;
    }
    for (int64_t c = 0; c < dim; c++) {
        for (int part = 0; part < MOST_PLACES; part++)
            parts[part] = ref_tree(sums[c][part], MOST_PLACES);
        gradient[c] = ref_tree(parts, MOST_PLACES);
    }
    return occurrences;
}

static uint64_t update_row(const model *m, const idm_table *table, double lr, float *gradient,
                           model_entry *entry) {
    idm_update update = ref_update_at(table->optimizer->type, lr, 1e-8, m->steps);
    update.weight_decay = (float)table->optimizer->weight_decay;
    uint16_t halves[MOST_DIM];
    ref_max_norm_gradient(entry->weights, table->dim, (float)table->max_norm, gradient);
    ref_update_row(&update, gradient, 0, table->dim, entry->weights,
                   (float *[]){entry->state[0], entry->state[1]});
    for (int64_t c = 0; c < table->dim && table->dtype != IDM_FP32; c++) {
        const uint64_t stream = stream_of(table, m->config->seed, IDM_PURPOSE_ROUNDING);
        halves[c] = ref_round_stochastically(table->dtype, entry->weights[c],
                                             ref_rounding_noise(stream, m->steps, entry->key, c));
        entry->weights[c] = ref_widen(table->dtype, halves[c]);
    }
    return ref_digest(stream_of(table, 0, IDM_PURPOSE_DIGEST), entry->key, 0, table->dtype,
                      table->dtype == IDM_FP32 ? (void *)entry->weights : halves, table->dim);
}

static int newest_first(const void *left, const void *right) {
    const model_entry *a = left, *b = right;
    if (a->last_step != b->last_step) return a->last_step > b->last_step ? -1 : 1;
    return idm_draw(0, a->key) > idm_draw(0, b->key) ? -1 : 1;
}

static void evict(model *m, int64_t t) {
    const idm_table *table = &m->config->tables[t];
    model_table *list = &m->tables[t];
    idm_key_counts *counts = &m->counts[t];
    qsort(list->entries, list->size, sizeof *list->entries, newest_first);
    counts->rows = counts->waiting = 0;
    for (int64_t i = 0; i < list->size; i++) {
        const model_entry entry = list->entries[i];
        int64_t *kept = entry.has_row ? &counts->rows : &counts->waiting;
        if ((table->evict_after && m->steps - entry.last_step >= table->evict_after) ||
            (table->max_rows && *kept == table->max_rows)) {
            counts->evicted += entry.has_row;
            continue;
        }
        list->entries[counts->rows + counts->waiting] = entry;
        ++*kept;
    }
    list->size = counts->rows + counts->waiting;
}

uint64_t model_update(model *m, model_batch *const *batches, int count, double lr) {
    static term terms[MOST_PLACES * MOST_PLACES][MOST_IDS];
    uint64_t digest = 0;
    for (int b = 0; b < count; b++) pool_all(m, batches[b], false, terms[b]);
    m->steps++;
    for (int b = 0; b < count; b++) {
        for (int64_t i = 0; i < id_count(batches[b]); i++) {
            const int64_t t = terms[b][i].table, key = batches[b]->ids[i];
            const idm_table *table = &m->config->tables[t];
            model_entry *entry = find(m, t, key);
            if (entry && entry->last_step == m->steps) continue;
            if (!entry) {
                entry = &m->tables[t].entries[m->tables[t].size++];
                *entry = (model_entry){.key = key};
            }
            float gradient[MOST_DIM];
            entry->last_step = m->steps;
            entry->count += sum_gradient(batches, count, terms, t, key, table->dim, gradient);
            const bool trains = entry->has_row || table->admit_after <= 1;
            if (!entry->has_row && entry->count >= table->admit_after) {
                draw_row(m, t, key, entry->weights);
                entry->has_row = true;
                m->counts[t].admitted += table->keyed;
            }
            if (trains) digest += update_row(m, table, lr, gradient, entry);
        }
    }
    for (int64_t t = 0; t < TABLES; t++)
        if (m->config->tables[t].keyed) evict(m, t);
    return digest;
}
