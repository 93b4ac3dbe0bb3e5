#include "tests/trace/reference_digests.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/common/random.h"

enum { NAME_SIZE = 300 };

static uint64_t term(const char *tensor, int64_t row, int64_t column, uint32_t bits) {
    const uint64_t key = idm_draw(idm_stream_key(0, (idm_purpose)6, tensor), row) | 1;
    uint32_t x = bits ^ (uint32_t)((key >> 32) + (uint64_t)column * 0x9e3779b9);
    x = (x ^ x >> 16) * 0x7feb352dU;
    x = (x ^ x >> 15) * 0x846ca68bU;
    return key * (x ^ x >> 16);
}

static uint64_t of_matrix(const char *tensor, idm_matrix matrix) {
    uint64_t sum = 0;
    for (int64_t r = 0; r < matrix.rows; r++)
        for (int64_t c = 0; c < matrix.cols; c++)
            sum += term(tensor, r, c, idm_float_bits(matrix.data[r * matrix.stride + c]));
    return sum;
}

uint64_t ref_batch_digest(const idm_config *config, const idm_batch *batch) {
    const int64_t features = config->feature_count, numbers = config->data.numeric_count;
    uint64_t sum =
        of_matrix("batch.labels", (idm_matrix){batch->labels, batch->samples, 1, 1}) +
        of_matrix("batch.numeric", (idm_matrix){batch->numeric, batch->samples, numbers, numbers});
    for (int64_t bag = 0; bag < batch->samples * features; bag++) {
        const int64_t row = bag / features, *ends = batch->offsets + bag;
        sum += term("batch.lengths", row, bag % features, (uint32_t)(ends[1] - ends[0]));
        for (int64_t at = ends[0]; at < ends[1]; at++) {
            const int64_t column = at - batch->offsets[row * features], id = batch->ids[at];
            sum += term("batch.ids", row, column, (uint32_t)id);
            if (id > UINT32_MAX) sum += term("batch.high_ids", row, column, (uint32_t)(id >> 32));
            if (batch->weights)
                sum += term("batch.weights", row, column, idm_float_bits(batch->weights[at]));
        }
    }
    return sum;
}

static uint64_t of_layer(const idm_config *config, int64_t layer, idm_matrix weight, float *bias) {
    const int64_t bottom = config->model.bottom.count;
    char names[2][NAME_SIZE];
    for (int i = 0; i < 2; i++)
        snprintf(names[i], NAME_SIZE, "%s.%d.%s", layer < bottom ? "bottom" : "top",
                 (int)(layer < bottom ? layer : layer - bottom), i ? "bias" : "weight");
    return of_matrix(names[0], weight) +
           of_matrix(names[1], (idm_matrix){bias, 1, weight.rows, weight.rows});
}

static uint64_t of_named_rows(const ref_model *model, const idm_batch *batch, int64_t t) {
    const idm_config *config = model->config;
    const idm_table_config *table = &config->tables[t];
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "tables.%s.weight", table->name);
    bool *named = calloc(table->rows, sizeof *named);
    for (int64_t bag = 0; bag < batch->samples * config->feature_count; bag++)
        for (int64_t at = batch->offsets[bag]; at < batch->offsets[bag + 1]; at++)
            if (config->features[bag % config->feature_count].table == t)
                named[batch->ids[at]] = true;
    uint64_t sum = 0;
    for (int64_t i = 0; i < table->rows * table->dim; i++) {
        const float x = model->tables[t].weights.data[i];
        if (!named[i / table->dim]) continue;
        sum += term(name, i / table->dim, i % table->dim,
                    table->dtype == IDM_FP32 ? idm_float_bits(x)
                                             : ref_round_to_nearest(table->dtype, x));
    }
    free(named);
    return sum;
}

/* The reference keeps none of what it computes on the way, so the linker sends its calls of three
 * ops through here. It visits the layers' gradients from the last to the first. */
static struct {
    const idm_config *config;
    int64_t layers_left;
    idm_digests digests;
} step;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
void __real_ref_interact(const idm_interaction_args *args);
void __real_ref_loss(const idm_loss_args *args);
void __real_ref_weight_gradient(const idm_weight_gradient_args *args);

void __wrap_ref_interact(const idm_interaction_args *args) {
    idm_matrix pooled = args->vectors;
    pooled.data += args->keeps_first ? args->dim : 0;
    pooled.cols = step.config->feature_count * args->dim;
    step.digests.pooled = of_matrix("pooled", pooled);
    __real_ref_interact(args);
}

void __wrap_ref_loss(const idm_loss_args *args) {
    step.digests.logits =
        of_matrix("logits", (idm_matrix){(float *)args->logits, args->samples, 1, 1});
    __real_ref_loss(args);
}

void __wrap_ref_weight_gradient(const idm_weight_gradient_args *args) {
    __real_ref_weight_gradient(args);
    step.digests.dense_gradients +=
        of_layer(step.config, --step.layers_left, args->weight_gradient, args->bias_gradient);
}
// NOLINTEND(bugprone-reserved-identifier)

idm_digests ref_traced_step(ref_model *model, const idm_batch *batch) {
    const idm_config *config = model->config;
    step.config = config;
    step.layers_left = model->layers;
    step.digests =
        (idm_digests){.size = sizeof step.digests, .batch = ref_batch_digest(config, batch)};
    ref_model_step(model, batch);
    for (int64_t i = 0; i < model->layers; i++)
        step.digests.dense_weights +=
            of_layer(config, i, model->weights[i].weights, model->biases[i].weights.data);
    for (int64_t t = 0; t < config->table_count; t++)
        step.digests.updated_rows += of_named_rows(model, batch, t);
    return step.digests;
}
