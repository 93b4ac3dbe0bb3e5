#include "model/cross.h"

void idm_cross_build(idm_dlrm *model, int64_t layers, int64_t rank) {
    idm_matrix x = model->interaction.vectors;
    const idm_matrix narrow_gradient = idm_new_activations(model, rank),
                     wide_gradient = idm_new_activations(model, x.cols);
    for (int64_t i = 0; i < layers; i++) {
        if (i > 0) x = idm_new_activations(model, x.cols);
        const idm_matrix narrow = idm_new_activations(model, rank),
                         wide = idm_new_activations(model, x.cols);
        idm_add_layer(model, &(idm_layer_spec){"cross", "v", i, false, x, narrow, narrow_gradient});
        idm_add_layer(model, &(idm_layer_spec){"cross", "w", i, true, narrow, wide, wide_gradient});
    }
    model->zero_bias = idm_allocate(&model->memory, rank, sizeof(float));
    model->unused_gradient = idm_allocate(&model->memory, rank, sizeof(float));
}

void idm_cross_forward(idm_dlrm *model) {
    idm_backend *backend = model->layer_stream;
    for (int64_t i = model->bottom_count; i < model->first_top; i += 2) {
        const idm_layer *v = &model->layers[i], *w = v + 1, *next = v + 2;
        idm_layer_forward(model, v, false);
        idm_layer_forward(model, w, false);
        const idm_cross_args args = {idm_in_batch(model, model->interaction.vectors),
                                     idm_in_batch(model, w->output), idm_in_batch(model, v->input),
                                     idm_in_batch(model, next->input)};
        backend->ops->dense.cross(backend, &args);
    }
}

void idm_cross_backward(idm_dlrm *model) {
    idm_backend *backend = model->layer_stream;
    idm_cross_backward_args args = {
        .base = idm_in_batch(model, model->interaction.vectors),
        .gradient = idm_in_batch(model, model->interaction_gradient),
        .base_gradient = idm_in_batch(model, model->interaction.gradient),
        .gated_cols = model->interaction.has_bottom ? model->interaction.dim : 0};
    for (int64_t i = model->first_top - 2; i >= model->bottom_count; i -= 2) {
        const idm_layer *v = &model->layers[i], *w = v + 1;
        args.product = idm_in_batch(model, w->output);
        args.product_gradient = idm_in_batch(model, w->output_gradient);
        /* The layers share these gradients, which the one above may still be reading. */
        backend->ops->stream_wait(backend, model->weight_stream);
        backend->ops->dense.cross_backward(backend, &args);
        idm_layer_backward(model, w, v->output_gradient, false);
        /* The product is spent, so what comes back through V takes its place. */
        args.through = args.product;
        idm_layer_backward(model, v, args.through, false);
    }
    args.product = args.product_gradient = (idm_matrix){0};
    backend->ops->dense.cross_backward(backend, &args);
}
