/* A batch's way through the dense part, forward and backward. */
#include "model/cross.h"

static void forward_layers(idm_dlrm *model, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i++)
        idm_layer_forward(model, &model->layers[i], i + 1 < model->layer_count);
}

/* `input_gradient`, if it has data, receives the gradient of the MLP's input. */
static void backward_layers(idm_dlrm *model, int64_t first, int64_t end,
                            idm_matrix input_gradient) {
    for (int64_t i = end - 1; i >= first; i--)
        idm_layer_backward(model, &model->layers[i],
                           i > first ? model->layers[i - 1].output_gradient : input_gradient,
                           i > first);
}

static idm_interaction_args interaction_with(const idm_dlrm *model, idm_matrix output) {
    idm_interaction_args args = model->interaction;
    args.vectors = idm_in_batch(model, args.vectors);
    args.gradient = idm_in_batch(model, args.gradient);
    args.output = idm_in_batch(model, output);
    return args;
}

static void bottom_forward(void *context) {
    idm_dlrm *model = context;
    forward_layers(model, 0, model->bottom_count);
}

static void top_forward(void *context) {
    idm_dlrm *model = context;
    const idm_interaction_args args = interaction_with(model, model->interaction.output);
    if (idm_has_cross_network(model))
        idm_cross_forward(model);
    else
        model->layer_stream->ops->dense.interact(model->layer_stream, &args, model->scratch);
    forward_layers(model, model->first_top, model->layer_count);
}

static void top_backward(void *context) {
    idm_dlrm *model = context;
    idm_backend *backend = model->layer_stream;
    const idm_loss_args loss = {model->logits.data,
                                model->labels,
                                model->samples.count,
                                (float)model->global_samples,
                                model->layers[model->layer_count - 1].output_gradient.data,
                                model->block_losses.data};
    backend->ops->dense.loss(backend, &loss);
    backward_layers(model, model->first_top, model->layer_count, model->interaction_gradient);
    const idm_interaction_args args = interaction_with(model, model->interaction_gradient);
    if (idm_has_cross_network(model))
        idm_cross_backward(model);
    else
        backend->ops->dense.interact_backward(backend, &args, model->scratch);
}

static void bottom_backward(void *context) {
    idm_dlrm *model = context;
    backward_layers(model, 0, model->bottom_count, (idm_matrix){0});
}

/* The ops' arguments depend on nothing but the batch's size. */
static void run_pass(idm_dlrm *model, idm_pass pass) {
    static void (*const queue[IDM_PASS_COUNT])(void *) = {bottom_forward, top_forward, top_backward,
                                                          bottom_backward};
    idm_backend *backend = model->device->backend;
    if (model->global_samples == model->partition->batch)
        backend->ops->run_captured(backend, &model->graphs[pass], queue[pass], model);
    else
        queue[pass](model);
}

void idm_dlrm_forward_bottom(idm_dlrm *model, int64_t global_samples, const float *numeric,
                             const float *labels) {
    model->global_samples = global_samples;
    model->samples = idm_samples_of(model->partition, model->device->comm->rank, global_samples);
    const int64_t rows = model->samples.count;
    if (rows == 0) return;
    idm_backend *backend = model->layer_stream;
    backend->ops->stream_wait(backend, model->device->backend);
    backend->ops->upload(backend, model->labels, labels, rows * IDM_SIZE_OF(float));
    if (model->bottom_count == 0) return;
    backend->ops->upload(backend, model->numeric, numeric,
                         rows * model->layers[0].input.cols * IDM_SIZE_OF(float));
    run_pass(model, IDM_BOTTOM_FORWARD);
}

void idm_dlrm_forward_top(idm_dlrm *model) {
    if (model->samples.count == 0) return;
    model->layer_stream->ops->stream_wait(model->layer_stream, model->device->backend);
    run_pass(model, IDM_TOP_FORWARD);
}

void idm_dlrm_fetch_logits(idm_dlrm *model) {
    idm_backend *backend = model->device->backend;
    backend->ops->stream_wait(backend, model->layer_stream);
    idm_mirror_download(backend, &model->logits, model->samples.count * IDM_SIZE_OF(float));
}

void idm_dlrm_backward_top(idm_dlrm *model) {
    if (model->samples.count > 0) run_pass(model, IDM_TOP_BACKWARD);
}

void idm_dlrm_backward_bottom(idm_dlrm *model) {
    model->layer_stream->ops->stream_wait(model->device->backend, model->layer_stream);
    if (model->samples.count > 0 && model->bottom_count > 0) run_pass(model, IDM_BOTTOM_BACKWARD);
}

void idm_dlrm_end_backward(idm_dlrm *model) {
    idm_backend *backend = model->device->backend;
    backend->ops->stream_wait(backend, model->layer_stream);
    backend->ops->stream_wait(backend, model->weight_stream);
    idm_mirror_download(backend, &model->block_losses,
                        idm_blocks_in(model->samples.count) * IDM_SIZE_OF(float));
}
