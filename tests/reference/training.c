#include "tests/reference/training.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/common/random.h"
#include "tests/reference/clip.h"
#include "tests/reference/rounded.h"

static idm_matrix zeros(int64_t rows, int64_t cols) {
    return (idm_matrix){calloc(rows * cols + 1, sizeof(float)), rows, cols, cols};
}

static ref_tensor drawn(uint64_t key, int64_t rows, int64_t cols, double squared_bound) {
    const ref_tensor tensor = {
        zeros(rows, cols), {zeros(rows, cols).data, zeros(rows, cols).data}, NULL};
    for (int64_t i = 0; i < rows * cols && squared_bound > 0; i++) {
        const int64_t top = (int64_t)(idm_draw(idm_draw(key, i / cols), i % cols) >> 40);
        tensor.weights.data[i] =
            (float)(2 * top + 1 - (1 << 24)) * 0x1p-24f * (float)sqrt(squared_bound);
    }
    return tensor;
}

static void add_layer(ref_model *model, const char *part, int64_t index, const char *weight,
                      int64_t inputs, int64_t outputs) {
    const bool xavier = model->config->model.init == IDM_INIT_XAVIER, biased = *weight != 'v';
    const bool normal = model->config->model.init == IDM_INIT_TORCHREC && !strcmp(part, "cross");
    const uint64_t seed = model->config->init_seed;
    char name[64];
    snprintf(name, sizeof name, "%s.%d.%s", part, (int)index, weight);
    const uint64_t key = idm_stream_key(seed, IDM_PURPOSE_INIT, name);
    model->weights[model->layers] = drawn(
        key, outputs, inputs, xavier ? 6.0 / (double)(inputs + outputs) : 1.0 / (double)inputs);
    for (int64_t i = 0; i < outputs * inputs && normal; i++)
        model->weights[model->layers].weights.data[i] =
            ref_normal(key, i / inputs, i % inputs) * (float)sqrt(2.0 / (double)(inputs + outputs));
    snprintf(name, sizeof name, "%s.%d.bias", part, (int)index);
    model->biases[model->layers++] = drawn(idm_stream_key(seed, IDM_PURPOSE_INIT, name), biased,
                                           outputs, xavier || normal ? 0.0 : 1.0 / (double)inputs);
}

static void add_mlp(ref_model *model, const char *mlp, const idm_widths *widths, int64_t inputs) {
    for (int64_t i = 0; i < widths->count; inputs = widths->items[i++])
        add_layer(model, mlp, i, "weight", inputs, widths->items[i]);
}

static uint64_t table_stream(const idm_table_config *table, uint64_t seed, idm_purpose purpose) {
    char name[300];
    snprintf(name, sizeof name, "tables.%s.weight", table->name);
    return idm_stream_key(seed, purpose, name);
}

ref_model ref_model_create(const idm_config *config) {
    ref_model model = {.config = config};
    for (int64_t t = 0; t < config->table_count; t++) {
        const idm_table_config *table = &config->tables[t];
        model.tables[t] = drawn(table_stream(table, config->init_seed, IDM_PURPOSE_INIT),
                                table->rows, table->dim, 1.0 / (double)table->rows);
        float *weights = model.tables[t].weights.data;
        for (int64_t i = 0; i < table->rows * table->dim && table->dtype != IDM_FP32; i++)
            weights[i] = ref_widen(table->dtype, ref_round_to_nearest(table->dtype, weights[i]));
    }
    const int64_t bottom = config->model.bottom.count > 0, vectors = config->feature_count + bottom;
    add_mlp(&model, "bottom", &config->model.bottom, config->data.numeric_count);
    const int64_t dim = config->tables[0].dim, crossings = config->model.cross_layers;
    for (int64_t i = 0; i < crossings; i++) {
        add_layer(&model, "cross", i, "v", vectors * dim, config->model.cross_rank);
        add_layer(&model, "cross", i, "w", config->model.cross_rank, vectors * dim);
    }
    add_mlp(&model, "top", &config->model.top,
            crossings ? vectors * dim : bottom * dim + vectors * (vectors - 1) / 2);
    return model;
}

static void release_tensors(ref_tensor *tensors, int count) {
    for (int i = 0; i < count; i++) {
        free(tensors[i].weights.data);
        for (int k = 0; k < IDM_MAX_STATES; k++) free(tensors[i].state[k]);
    }
}

void ref_model_release(ref_model *model) {
    release_tensors(model->tables, REF_MAX_TABLES);
    release_tensors(model->weights, REF_MAX_LAYERS);
    release_tensors(model->biases, REF_MAX_LAYERS);
}

static ref_bag bag_of(const ref_model *model, const idm_batch *batch, int64_t bag) {
    const idm_feature_config *feature =
        &model->config->features[bag % model->config->feature_count];
    const idm_matrix *table = &model->tables[feature->table].weights;
    const int64_t first = batch->offsets[bag];
    return (ref_bag){table->data,
                     table->cols,
                     table->cols,
                     batch->ids + first,
                     feature->weights ? batch->weights + first : NULL,
                     batch->offsets[bag + 1] - first,
                     feature->pooling,
                     (float)model->config->tables[feature->table].max_norm};
}

/* A sample's features are the last columns of `vectors`. */
static float *bag_vector(const idm_config *config, const idm_matrix *vectors, int64_t bag) {
    const int64_t features = config->feature_count;
    return vectors->data + (bag / features + 1) * vectors->stride -
           (features - bag % features) * config->tables[0].dim;
}

static void pool(const ref_model *model, const idm_batch *batch, const idm_matrix *vectors) {
    for (int64_t b = 0; b < batch->samples * model->config->feature_count; b++) {
        const ref_bag bag = bag_of(model, batch, b);
        ref_pool_bag(&bag, bag_vector(model->config, vectors, b));
    }
}

/* What each id's factor multiplies: its bag's gradient or, for max, its share of that. */
static idm_matrix gradients_by_id(const ref_model *model, const idm_batch *batch,
                                  const idm_matrix *gradients) {
    const int64_t bags = batch->samples * model->config->feature_count;
    const idm_matrix by_id = zeros(batch->offsets[bags], model->config->tables[0].dim);
    for (int64_t b = 0; b < bags; b++) {
        const ref_bag bag = bag_of(model, batch, b);
        const float *gradient = bag_vector(model->config, gradients, b);
        float *out = by_id.data + batch->offsets[b] * by_id.stride;
        if (bag.pooling == IDM_MAX) ref_share_gradient(&bag, gradient, out, by_id.stride);
        for (int64_t i = 0; i < bag.count && bag.pooling != IDM_MAX; i++)
            memcpy(out + i * by_id.stride, gradient, bag.dim * sizeof *out);
    }
    return by_id;
}

/* Returns whether the batch names the row. */
static bool sum_row(const ref_model *model, const idm_batch *batch, const idm_matrix *by_id,
                    int64_t table, int64_t row, float *gradient) {
    const int64_t features = model->config->feature_count;
    ref_term *terms = calloc(by_id->rows + 1, sizeof *terms);
    int64_t *ids = calloc(by_id->rows + 1, sizeof *ids), count = 0;
    for (int64_t b = 0; b < batch->samples * features; b++) {
        if (model->config->features[b % features].table != table) continue;
        const ref_bag bag = bag_of(model, batch, b);
        for (int64_t i = 0; i < bag.count; i++) {
            if (bag.ids[i] != row) continue;
            const float factor = ref_divide(bag.weights ? bag.weights[i] : 1.0f,
                                            ref_divisor(bag.pooling, bag.weights, bag.count));
            terms[count] = (ref_term){b / features / 64, factor, 0.0f};
            ids[count++] = batch->offsets[b] + i;
        }
    }
    for (int64_t c = 0; c < by_id->cols; c++) {
        for (int64_t i = 0; i < count; i++)
            terms[i].value = by_id->data[ids[i] * by_id->stride + c];
        gradient[c] = ref_sum_over_samples(terms, count);
    }
    free(ids);
    free(terms);
    return count > 0;
}

static idm_update update_at(const idm_optimizer_config *optimizer, int64_t step) {
    const double t = (double)step, warmup = (double)optimizer->warmup_steps,
                 start = (double)optimizer->decay_start, length = (double)optimizer->decay_steps;
    double lr = optimizer->lr;
    if (t < warmup) {
        lr *= t / warmup;
    } else if (length > 0.0 && t >= start) {
        const double r = fmax(start + length - t, 1.0) / length;
        lr = fmax(lr * (r * r), fmin(lr, 1e-7));
    }
    idm_update update = ref_update_at(optimizer->type, lr, optimizer->eps, step);
    if (optimizer->type == IDM_ADAM) ref_set_betas(&update, lr, optimizer->beta1, optimizer->beta2);
    const float decay = (float)optimizer->weight_decay;
    update.weight_decay = optimizer->decoupled_decay ? 0.0f : decay;
    update.shrink = optimizer->decoupled_decay ? (float)(lr * (double)decay) : 0.0f;
    return update;
}

static void update_table(ref_model *model, const idm_batch *batch, const idm_matrix *by_id,
                         int64_t t) {
    const idm_table_config *table = &model->config->tables[t];
    const idm_update update = update_at(idm_optimizer_of_table(model->config, t), model->steps);
    const uint64_t key = table_stream(table, model->config->rounding_seed, IDM_PURPOSE_ROUNDING);
    ref_tensor *tensor = &model->tables[t];
    for (int64_t row = 0; row < table->rows; row++) {
        float gradient[IDM_MAX_DIM], *weights = tensor->weights.data + row * table->dim;
        if (!sum_row(model, batch, by_id, t, row, gradient)) continue;
        ref_max_norm_gradient(weights, table->dim, (float)table->max_norm, gradient);
        ref_update_row(&update, gradient, row, table->dim, tensor->weights.data, tensor->state);
        for (int64_t c = 0; c < table->dim && table->dtype != IDM_FP32; c++) {
            const uint32_t noise = ref_rounding_noise(key, model->steps, row, c);
            weights[c] =
                ref_widen(table->dtype, ref_round_stochastically(table->dtype, weights[c], noise));
        }
    }
}

static ref_tensor *dense_tensor(ref_model *model, int64_t i) {
    return i % 2 ? &model->biases[i / 2] : &model->weights[i / 2];
}

static void update_dense(ref_model *model) {
    const idm_update update = update_at(&model->config->dense_optimizer, model->steps);
    const double limit = model->config->train.clip_norm;
    ref_squares squares = {0};
    for (int64_t i = 0; i < 2 * model->layers; i++) {
        const ref_tensor *tensor = dense_tensor(model, i);
        ref_add_squares(&squares, tensor->gradient, tensor->weights.rows * tensor->weights.cols);
    }
    const float factor = limit > 0.0 ? ref_clip_factor(&squares, limit) : 1.0f;
    for (int64_t i = 0; i < 2 * model->layers; i++) {
        ref_tensor *tensor = dense_tensor(model, i);
        const int64_t count = tensor->weights.rows * tensor->weights.cols;
        for (int64_t k = 0; k < count; k++) tensor->gradient[k] *= factor;
        ref_update_row(&update, tensor->gradient, 0, count, tensor->weights.data, tensor->state);
        free(tensor->gradient);
    }
}

static int64_t first_top(const ref_model *model) {
    return model->layers - model->config->model.top.count;
}

static bool is_cross(const ref_model *model, int64_t layer) {
    return layer >= model->config->model.bottom.count && layer < first_top(model);
}

/* Runs the layers from `first` to `end`, keeping each one's input, and returns the output. */
static idm_matrix forward(const ref_model *model, int64_t first, int64_t end, idm_matrix x,
                          idm_matrix *inputs) {
    for (int64_t i = first; i < end; i++) {
        inputs[i] = x;
        x = zeros(x.rows, model->weights[i].weights.rows);
        const idm_matrix no_bias = zeros(1, x.cols);
        ref_layer(model->config->numerics.group,
                  &(idm_linear_args){inputs[i], model->weights[i].weights, x,
                                     model->biases[i].weights.rows ? model->biases[i].weights.data
                                                                   : no_bias.data,
                                     i + 1 < model->layers && !is_cross(model, i)});
        free(no_bias.data);
    }
    return x;
}

/* Leaves those layers their gradients, frees `gradient` and their inputs, and returns the first
 * input's gradient. */
static idm_matrix backward(ref_model *model, int64_t first, int64_t end, idm_matrix gradient,
                           const idm_matrix *inputs) {
    for (int64_t i = end - 1; i >= first; i--) {
        const idm_matrix weight = model->weights[i].weights,
                         below = zeros(gradient.rows, weight.cols);
        const idm_matrix of_weight = zeros(weight.rows, weight.cols),
                         of_bias = zeros(1, weight.rows);
        ref_layer_input_gradient(model->config->numerics.group,
                                 &(idm_input_gradient_args){
                                     gradient, weight,
                                     i > first && !is_cross(model, i) ? inputs[i] : (idm_matrix){0},
                                     below});
        ref_layer_weight_gradient(
            model->config->numerics.group,
            &(idm_weight_gradient_args){gradient, inputs[i], of_weight, of_bias.data});
        model->weights[i].gradient = of_weight.data;
        model->biases[i].gradient = of_bias.data;
        free(gradient.data);
        free(inputs[i].data);
        gradient = below;
    }
    return gradient;
}

static void copy_columns(idm_matrix to, idm_matrix from, int64_t cols) {
    for (int64_t s = 0; s < to.rows && cols > 0; s++)
        memcpy(to.data + s * to.stride, from.data + s * from.stride, cols * sizeof(float));
}

/* Keeps each W's output in `products`. */
static void cross(const ref_model *model, const idm_interaction_args *ends, idm_matrix *inputs,
                  idm_matrix *products) {
    idm_matrix x = zeros(ends->vectors.rows, ends->vectors.cols);
    copy_columns(x, ends->vectors, x.cols);
    for (int64_t i = model->config->model.bottom.count; i < first_top(model); i += 2) {
        products[i] = forward(model, i, i + 2, x, inputs);
        x = i + 2 < first_top(model) ? zeros(x.rows, x.cols) : ends->output;
        ref_cross(&(idm_cross_args){ends->vectors, products[i], inputs[i], x});
    }
}

static void cross_backward(ref_model *model, const idm_interaction_args *ends,
                           const idm_matrix *inputs, const idm_matrix *products) {
    idm_cross_backward_args args = {
        .base = ends->vectors, .gradient = ends->output, .base_gradient = ends->gradient};
    for (int64_t i = first_top(model) - 2; is_cross(model, i); i -= 2) {
        args.product = products[i];
        args.product_gradient = zeros(args.base.rows, args.base.cols);
        ref_cross_backward(&args);
        free(args.addend.data);
        free(products[i].data);
        args.accumulates = true;
        args.addend = backward(model, i, i + 2, args.product_gradient, inputs);
    }
    ref_add(&(idm_add_args){{args.addend, args.gradient, args.base_gradient},
                            3,
                            args.base_gradient,
                            args.base,
                            ends->relu_cols});
    free(args.addend.data);
}

float ref_model_step(ref_model *model, const idm_batch *batch) {
    const idm_config *config = model->config;
    const int64_t n = batch->samples, dim = config->tables[0].dim,
                  bottom = config->model.bottom.count;
    const int64_t numeric = config->data.numeric_count, passed = bottom ? dim : 0;
    model->steps++;
    idm_matrix inputs[REF_MAX_LAYERS] = {{0}}, products[REF_MAX_LAYERS] = {{0}};
    const int64_t top = first_top(model);
    const idm_matrix x = zeros(n, numeric),
                     vectors = zeros(n, passed + config->feature_count * dim);
    copy_columns(x, (idm_matrix){batch->numeric, n, numeric, numeric}, numeric);
    const idm_matrix v0 = forward(model, 0, bottom, x, inputs);
    copy_columns(vectors, v0, passed);
    pool(model, batch, &vectors);
    idm_interaction_args interaction = {vectors,
                                        zeros(n, model->weights[top].weights.cols),
                                        zeros(n, vectors.cols),
                                        dim,
                                        bottom > 0,
                                        passed};
    if (top > bottom)
        cross(model, &interaction, inputs, products);
    else
        ref_interact(&interaction);
    const idm_matrix logits = forward(model, top, model->layers, interaction.output, inputs);

    const idm_matrix of_logits = zeros(n, 1), block_losses = zeros((n + 63) / 64, 1),
                     of_v0 = zeros(n, passed);
    ref_loss(&(idm_loss_args){logits.data, batch->labels, n, (float)n, of_logits.data,
                              block_losses.data, .tasks = &(idm_loss_task){.weight = 1.0f},
                              .task_count = 1});
    interaction.output = backward(model, top, model->layers, of_logits, inputs);
    if (top > bottom)
        cross_backward(model, &interaction, inputs, products);
    else
        ref_interact_backward(&interaction);
    const idm_matrix by_id = gradients_by_id(model, batch, &interaction.gradient);
    for (int64_t t = 0; t < config->table_count; t++) update_table(model, batch, &by_id, t);
    copy_columns(of_v0, interaction.gradient, passed);
    const idm_matrix unused = backward(model, 0, bottom, of_v0, inputs);
    update_dense(model);

    const float loss = ref_tree(block_losses.data, block_losses.rows) / (float)n;
    const idm_matrix spent[] = {
        v0, vectors, logits, block_losses, interaction.output, interaction.gradient, by_id, unused};
    for (int64_t i = 0; i < IDM_COUNT_OF(spent); i++) free(spent[i].data);
    return loss;
}
