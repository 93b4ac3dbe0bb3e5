/* Samples made up on demand, each a pure function of data.seed, its split and its number.
 * docs/reference/data.md has the exact definition. */
#include "base/alloc.h"
#include "base/error.h"
#include "data/source.h"
#include "data/zipf.h"
#include "kernels/common/elementary.h"

#define SIGNAL_GAIN 2.5 /* the deviation that the ids give the hidden logit, as do the numbers */

/* The substreams of a sample, and of one of its bags. */
enum { LABEL_STREAM, NUMERIC_STREAM, FIRST_FEATURE_STREAM };
enum { SIZE_STREAM, ID_STREAM, WEIGHT_STREAM };
/* Those of its label's stream, after one for each task but the first. */
enum { SAMPLE_WEIGHT_STREAM = IDM_MAX_TASKS, GROUP_STREAM };

enum { GROUPS = 64 };

/* Rank r of a table is row (r * stride + shift) mod rows. In a keyed table it is the key
 * draw(scatter, r), and `rows` counts the keys. */
typedef struct id_law {
    bool keyed;
    uint64_t rows, stride, shift, scatter;
    uint64_t stride_ratio; /* stride * 2^64 / rows, which spares a division for each id */
    idm_zipf zipf;         /* no buckets if the ranks are uniform */
} id_law;

typedef struct synthetic {
    idm_source base;
    const idm_config *config;
    uint64_t split_keys[IDM_SPLIT_COUNT];
    id_law *laws; /* by table */
} synthetic;

IDM_INLINE int64_t row_of_rank(const id_law *law, uint64_t rank) {
    /* The quotient is at most 1 too small. */
    const uint64_t rest = rank * law->stride - idm_below(law->stride_ratio, rank) * law->rows;
    return (int64_t)idm_reduce_once(idm_reduce_once(rest, law->rows) + law->shift, law->rows);
}

static uint64_t sample_key(const synthetic *self, idm_split split, int64_t sample) {
    return idm_draw(self->split_keys[split], (uint64_t)sample);
}

static uint64_t bag_key(uint64_t sample, int64_t feature) {
    return idm_draw(sample, (uint64_t)(FIRST_FEATURE_STREAM + feature));
}

static int64_t kept_of(const idm_feature_config *feature, int64_t size) {
    return feature->max_length > 0 ? idm_min(size, feature->max_length) : size;
}

static int64_t bag_size(const idm_feature_config *feature, uint64_t bag) {
    const uint64_t sizes = (uint64_t)(feature->max_bag - feature->min_bag) + 1;
    return kept_of(feature,
                   feature->min_bag +
                       (sizes > 1 ? (int64_t)idm_below(idm_draw(bag, SIZE_STREAM), sizes) : 0));
}

/* In [0, 2). */
static float number_at(uint64_t key, int64_t index) {
    return (float)(int32_t)(idm_draw(key, (uint64_t)index) >> 40) * 0x1p-23f;
}

/* Returns how many more of the ranks are even than odd. */
static int64_t draw_ids(const id_law *shared, uint64_t key, int64_t count, int64_t *restrict ids) {
    const id_law law = *shared;
    int64_t odd = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = idm_draw(key, (uint64_t)i);
        const uint64_t rank =
            law.zipf.buckets ? idm_zipf_rank(&law.zipf, bits) : idm_below(bits, law.rows);
        odd += (int64_t)(rank & 1);
        ids[i] = law.keyed ? (int64_t)idm_draw(law.scatter, rank) : row_of_rank(&law, rank);
    }
    return count - 2 * odd;
}

static void draw_weights(const idm_feature_config *feature, uint64_t bag, int64_t count,
                         float *weights) {
    const uint64_t key = idm_draw(bag, WEIGHT_STREAM);
    for (int64_t i = 0; i < count; i++)
        weights[i] = feature->weights ? 0.5f + 0.5f * number_at(key, i) : 1.0f;
}

/* Returns the bags' share of the hidden logit, before the gain. */
static double draw_bags(const synthetic *self, uint64_t sample, int64_t *ends, int64_t *next_id,
                        const idm_batch *batch) {
    const idm_config *config = self->config;
    double signal = 0.0;
    int64_t at = *next_id;
    for (int64_t f = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        const uint64_t bag = bag_key(sample, f);
        const int64_t count = bag_size(feature, bag);
        double effect = (double)draw_ids(&self->laws[feature->table], idm_draw(bag, ID_STREAM),
                                         count, batch->ids + at);
        if (count > 1) effect /= sqrt((double)count);
        signal += f % 2 ? -effect : effect;
        if (batch->weights) draw_weights(feature, bag, count, batch->weights + at);
        ends[f] = at += count;
    }
    *next_id = at;
    return signal / sqrt((double)config->feature_count);
}

/* Returns the numbers' share of the hidden logit, before the gain. */
static double draw_numbers(uint64_t sample, int64_t count, float *numbers) {
    const uint64_t key = idm_draw(sample, NUMERIC_STREAM);
    double signal = 0.0;
    for (int64_t c = 0; c < count; c++) {
        numbers[c] = number_at(key, c);
        signal += c % 2 ? 1.0 - numbers[c] : numbers[c] - 1.0;
    }
    return count > 0 ? signal * sqrt(3.0 / (double)count) : 0.0;
}

static int64_t synthetic_count_ids(const idm_source *source, const idm_selection *selection) {
    const synthetic *self = (const synthetic *)source;
    int64_t ids = 0;
    for (int64_t f = 0; f < self->config->feature_count; f++) {
        const idm_feature_config *feature = &self->config->features[f];
        if (feature->min_bag == feature->max_bag) {
            ids += kept_of(feature, feature->min_bag) * selection->count;
            continue;
        }
        for (int64_t i = 0; i < selection->count; i++)
            ids += bag_size(feature,
                            bag_key(sample_key(self, selection->split, selection->samples[i]), f));
    }
    return ids;
}

/* The tasks differ in their noise, and in the signs with which the ids and the numbers count. */
static void draw_targets(const idm_config *config, uint64_t sample, double of_bags,
                         double of_numbers, int64_t row, const idm_batch *batch) {
    const uint64_t key = idm_draw(sample, LABEL_STREAM);
    for (int64_t t = 0; t < config->task_count; t++) {
        const double logit =
            SIGNAL_GAIN * ((t & 1 ? -of_bags : of_bags) + (t & 2 ? -of_numbers : of_numbers));
        const uint64_t bits = t == 0 ? key : idm_draw(key, (uint64_t)t);
        const double chance = (double)(int64_t)(bits >> 11) * 0x1p-53;
        batch->labels[row * config->task_count + t] =
            config->tasks[t].loss == IDM_LOSS_MSE      ? (float)(logit + (2.0 * chance - 1.0))
            : chance < 1.0 / (1.0 + idm_exp64(-logit)) ? 1.0f
                                                       : 0.0f;
    }
    if (config->data.weight) batch->sample_weights[row] = number_at(key, SAMPLE_WEIGHT_STREAM);
    if (config->data.group)
        batch->groups[row] = (int64_t)idm_below(idm_draw(key, GROUP_STREAM), GROUPS);
}

static void synthetic_fill(const idm_source *source, const idm_selection *selection, int64_t row,
                           int64_t first_id, const idm_batch *batch) {
    const synthetic *self = (const synthetic *)source;
    const int64_t columns = self->config->data.numeric_count;
    for (int64_t i = 0; i < selection->count; i++, row++) {
        const uint64_t sample = sample_key(self, selection->split, selection->samples[i]);
        int64_t *ends = batch->offsets + row * self->config->feature_count + 1;
        const double of_bags = draw_bags(self, sample, ends, &first_id, batch);
        const double of_numbers = draw_numbers(sample, columns, batch->numeric + row * columns);
        draw_targets(self->config, sample, of_bags, of_numbers, row, batch);
    }
}

static void synthetic_read_numbers(const idm_source *source, int64_t sample, int64_t first,
                                   int64_t count, float *out) {
    const uint64_t key =
        idm_draw(sample_key((const synthetic *)source, IDM_TRAIN, sample), NUMERIC_STREAM);
    for (int64_t c = 0; c < count; c++) out[c] = number_at(key, first + c);
}

static void synthetic_destroy(idm_source *source) {
    synthetic *self = (synthetic *)source;
    for (int64_t t = 0; self->laws && t < self->config->table_count; t++)
        idm_zipf_release(&self->laws[t].zipf);
    free(self->laws);
    free(self);
}

static bool init_law(const idm_data_config *data, const idm_table_config *table, uint64_t key,
                     id_law *law) {
    const int64_t rows = table->keyed ? data->keys : table->rows;
    law->keyed = table->keyed;
    law->scatter = key;
    law->rows = (uint64_t)rows;
    /* Steps of the golden ratio keep the hot rows far apart. */
    law->stride = idm_below(0x9e3779b97f4a7c15u, law->rows);
    while (idm_gcd((int64_t)law->stride, rows) != 1) law->stride++;
    law->stride_ratio = (uint64_t)(((idm_uint128)law->stride << 64) / law->rows);
    law->shift = idm_below(key, law->rows);
    return data->distribution != IDM_ZIPF || idm_zipf_init(&law->zipf, rows, data->exponent);
}

/* Of everything that decides the samples, which may be too many to visit. */
static uint64_t settings_digest(const idm_config *config) {
    const idm_data_config *data = &config->data;
    uint64_t digest = idm_stream_key(data->seed, IDM_PURPOSE_SYNTHETIC, "digest");
    for (int split = 0; split < IDM_SPLIT_COUNT; split++)
        digest = idm_draw(digest, (uint64_t)data->splits[split].samples);
    digest = idm_draw(digest, (uint64_t)data->numeric_count);
    digest = idm_draw(digest, data->distribution == IDM_ZIPF ? idm_double_bits(data->exponent) : 0);
    for (int64_t f = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        const int64_t settings[] = {feature->table, config->tables[feature->table].rows,
                                    feature->min_bag, feature->max_bag, feature->weights != NULL};
        for (int64_t i = 0; i < IDM_COUNT_OF(settings); i++)
            digest = idm_draw(digest, (uint64_t)settings[i]);
        if (config->tables[feature->table].keyed) digest = idm_draw(digest, (uint64_t)data->keys);
        if (feature->max_length > 0) digest = idm_draw(digest, (uint64_t)feature->max_length);
    }
    for (int64_t t = 0; t < config->task_count; t++)
        if (t > 0 || config->tasks[t].loss != IDM_LOSS_BCE)
            digest = idm_draw(digest, (uint64_t)config->tasks[t].loss);
    if (data->weight) digest = idm_draw(digest, SAMPLE_WEIGHT_STREAM);
    if (data->group) digest = idm_draw(digest, GROUP_STREAM);
    return digest;
}

idm_status idm_synthetic_open(const idm_config *config, idm_source **out, idm_error *error) {
    static const idm_source_ops ops = {.destroy = synthetic_destroy,
                                       .count_ids = synthetic_count_ids,
                                       .fill = synthetic_fill,
                                       .read_numbers = synthetic_read_numbers};
    *out = NULL;
    const idm_data_config *data = &config->data;
    synthetic *self = malloc(sizeof *self);
    if (!self) return idm_out_of_memory(error, "synthetic data");
    *self = (synthetic){.base = {.ops = &ops, .digest = settings_digest(config)}, .config = config};
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++) {
        self->base.samples[split] = data->splits[split].samples;
        self->split_keys[split] =
            idm_stream_key(data->seed, IDM_PURPOSE_SYNTHETIC, idm_split_name(split));
    }
    self->laws = idm_calloc(config->table_count, sizeof *self->laws);
    bool ready = self->laws != NULL;
    const uint64_t key = idm_stream_key(data->seed, IDM_PURPOSE_SYNTHETIC, "tables");
    for (int64_t t = 0; ready && t < config->table_count; t++)
        ready = init_law(data, &config->tables[t], idm_draw(key, (uint64_t)t), &self->laws[t]);
    if (!ready) {
        synthetic_destroy(&self->base);
        return idm_out_of_memory(error, "synthetic data");
    }
    *out = &self->base;
    return IDM_OK;
}
