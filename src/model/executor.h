/* Runs a compiled graph on this rank's samples. It owns the buffers' memory and the weights, and
 * decides which stream takes each call, what is captured, and when gradients leave. */
#ifndef IDM_MODEL_EXECUTOR_H
#define IDM_MODEL_EXECUTOR_H

#include "dense/weights.h"
#include "kernels/layer_ops.h"
#include "model/rounded.h"
#include "plan/step_time.h"

/* Calls that are captured together. A pass is one stage, unless buckets leave during it. */
typedef struct idm_stage {
    idm_executor *executor;
    idm_pass pass;
    int first_call, end_call;
    bool sends_first;            /* the next bucket is ready, and leaves before the calls */
    idm_captured_graph captured; /* for full batches */
} idm_stage;

struct idm_executor {
    const idm_graph *graph;
    const idm_context *context;
    idm_partition partition;
    idm_memory memory;
    idm_dense_weights weights;
    /* The layers run on one stream, and the gradients of their weights on another. That leaves the
     * context's own stream to the tables and the exchanges. */
    idm_backend *layer_stream, *weight_stream;
    void *scratch, *weight_scratch;
    float **storage; /* by buffer */
    float *labels, *block_losses;
    float *sample_weights; /* NULL without data.weight */
    int32_t *lengths;      /* [history][sample of the current batch] */
    int64_t *step;         /* which dropout reads; 0 in inference */
    const idm_loss_task *tasks;
    float *label_scale, *host_label_scale; /* the tasks' means, and then their deviations */
    float *predictions; /* the logits in the labels' units; NULL without a regression */
    float *zero_bias, *unused_gradient; /* for the layers that have no bias */
    idm_rounded_layers rounded;
    idm_stage stages[IDM_PASS_COUNT + IDM_MAX_BUCKETS];
    int stage_count;

    /* These describe the current batch. */
    int64_t global_samples;
    idm_extent samples;
    int buckets_sent;
};

/* Local. Release the executor even if this fails. The graph and the context must outlive it. */
IDM_NODISCARD idm_status idm_executor_init(idm_executor *executor, const idm_graph *graph,
                                           const idm_context *context, int64_t batch,
                                           bool allreduce, idm_error *error);
/* Local: sets up an executor that only runs forward, on the weights of `lender` if there is one. */
IDM_NODISCARD idm_status idm_executor_init_forward(idm_executor *executor, const idm_graph *graph,
                                                   const idm_context *context, int64_t batch,
                                                   const idm_executor *lender, idm_error *error);
void idm_executor_release(idm_executor *executor);

/* The first `rows` rows of some columns, or all zeros if they are not set. */
idm_matrix idm_executor_matrix(const idm_executor *executor, idm_columns columns, int64_t rows);

static inline const idm_layer_ops *idm_layer_ops_of(const idm_executor *executor) {
    return executor->layer_stream->ops->dense.layers;
}

/* Draws a layer's weights from the config's seed. */
void idm_layer_initialise(const idm_executor *executor, const idm_layer *layer);

/* A layer's bias, or zeros if it has none. */
const float *idm_executor_bias(const idm_executor *executor, const idm_layer *layer);

/* This rank sends one partial gradient for each complete subtree of its blocks. This gives the rows
 * of each in the current batch, and returns how many there are. */
int idm_executor_partials(const idm_executor *executor, int64_t rows[IDM_MAX_SUBTREES]);

/* The rows of one of those subtrees. */
typedef struct idm_partial {
    idm_matrix operands[IDM_MAX_OPERANDS];
    int64_t first_row;
    float *gradients; /* where its sums go, laid out like the weights */
} idm_partial;

/* Runs `queue` for each subtree of a call whose operands are `m`. */
void idm_queue_partials(const idm_executor *executor, const idm_kernel_call *call,
                        const idm_matrix *m,
                        void (*queue)(const idm_executor *, const idm_kernel_call *,
                                      const idm_partial *));

/* Queues a forward pass on the side streams. */
void idm_executor_forward(idm_executor *executor, idm_pass pass);

/* Collective: queues a backward pass, and sends the buckets that are ready before its end. */
IDM_NODISCARD idm_status idm_executor_backward(idm_executor *executor, idm_pass pass,
                                               idm_error *error);

/* Collective: sends the bucket that is left after both backward passes, if there is one. */
IDM_NODISCARD idm_status idm_executor_send_rest(idm_executor *executor, idm_error *error);

/* Makes the context's stream wait for all that the side streams have been given. */
void idm_executor_join(const idm_executor *executor);

#endif
