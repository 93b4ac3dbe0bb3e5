/* The dense part of DLRM on this rank's samples: bottom MLP, the dot interaction or DCNv2's cross
 * network, top MLP and loss. */
#ifndef IDM_MODEL_DLRM_H
#define IDM_MODEL_DLRM_H

#include "config/config.h"
#include "model/replicated.h"

typedef struct idm_layer {
    char weight_name[40], bias_name[40]; /* as "top.0.bias"; empty for no bias */
    idm_matrix weight;                   /* [outputs][inputs], within the replicated weights */
    int64_t weight_at, bias_at;          /* offsets there, and in the state and the gradients */
    idm_matrix input, output;            /* `rows` is set for each batch */
    idm_matrix output_gradient;
} idm_layer;

IDM_INLINE bool idm_has_bias(const idm_layer *layer) { return layer->bias_name[0] != '\0'; }

/* The stretches of a step in which the dense part needs nothing from outside. */
typedef enum idm_pass {
    IDM_BOTTOM_FORWARD,
    IDM_TOP_FORWARD,
    IDM_TOP_BACKWARD,
    IDM_BOTTOM_BACKWARD,
    IDM_PASS_COUNT
} idm_pass;

typedef struct idm_dlrm {
    const idm_context *device;
    const idm_partition *partition;
    idm_memory memory;
    idm_replicated parameters;
    idm_layer *layers; /* the bottom's, any cross network's, then the top's */
    int64_t bottom_count, first_top, layer_count;
    int64_t weight_count, most_samples;
    float *zero_bias, *unused_gradient; /* for the layers that have no bias */
    idm_interaction_args interaction;   /* `output` is the top's input */
    idm_matrix interaction_gradient;    /* of that output */
    /* The layers run on one stream, and the gradients of their weights on another. That leaves the
     * backend's own stream to the tables and the exchanges. */
    idm_backend *layer_stream, *weight_stream;
    idm_captured_graph graphs[IDM_PASS_COUNT]; /* for full batches */
    void *scratch, *weight_scratch;
    float *numeric, *labels;
    idm_device_buffer logits, block_losses; /* mirrored */

    /* Where the pooled features go, and where their gradients appear; both `stride` apart. */
    float *pooled, *pooled_gradient;
    int64_t stride;

    int64_t global_samples;
    idm_extent samples;
} idm_dlrm;

/* In floats, with their padding; INT64_MAX for more. */
typedef struct idm_dlrm_size {
    int64_t weights;
    int64_t sample_floats; /* activations and their gradients */
} idm_dlrm_size;

idm_dlrm_size idm_dlrm_size_of(const idm_config *config);

/* Local: with zeroed weights. The arguments must outlive the result. */
IDM_NODISCARD idm_status idm_dlrm_create(const idm_config *config, const idm_context *device,
                                         const idm_partition *partition, idm_dlrm **out,
                                         idm_error *error);
void idm_dlrm_destroy(idm_dlrm *model);

/* The calls below only queue work. */

void idm_dlrm_initialise(idm_dlrm *model, idm_init init, uint64_t seed);

/* Takes this rank's share of a global batch from host memory, which must stay as it is until the
 * next wait, and runs the bottom MLP. */
void idm_dlrm_forward_bottom(idm_dlrm *model, int64_t global_samples, const float *numeric,
                             const float *labels);

/* With `pooled` filled: runs the rest. */
void idm_dlrm_forward_top(idm_dlrm *model);

/* Either this follows, and fills the host side of `logits`, */
void idm_dlrm_fetch_logits(idm_dlrm *model);

/* or these three. After the second, the backend's own stream may read `pooled_gradient`; after the
 * third, the partial gradients, and the host `block_losses`. */
void idm_dlrm_backward_top(idm_dlrm *model);
void idm_dlrm_backward_bottom(idm_dlrm *model);
void idm_dlrm_end_backward(idm_dlrm *model);

#endif
