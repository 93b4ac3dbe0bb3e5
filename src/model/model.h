/* The dense part of a model on this rank's samples: everything between the numeric inputs and
 * pooled embeddings on one side and the loss on the other, with its weights and their optimizer.
 *
 * Only creating a model waits for the device, and work is ordered with the context's stream. A call
 * that returns a status and is not marked local is collective, and fails only with IDM_ERR_COMM. */
#ifndef IDM_MODEL_MODEL_H
#define IDM_MODEL_MODEL_H

#include "data/batch.h"
#include "idembed/context.h"

typedef struct idm_model idm_model;

/* A model's sizes in floats, with their padding. */
typedef struct idm_model_size {
    int64_t weights;
    int64_t sample_floats; /* activations and their gradients */
} idm_model_size;

/* Local: the memory that idm_model_create would take. */
IDM_NODISCARD idm_status idm_model_size_of(const idm_config *config, bool on_gpu,
                                           idm_model_size *size, idm_error *error);

/* Local: a model with zeroed weights, for global batches of at most `batch` samples. `allreduce`
 * is the nondeterministic mode's sum over ranks. The config and the context must outlive it, and
 * the context's share_unit is the config's numerics.group. */
IDM_NODISCARD idm_status idm_model_create(const idm_config *config, const idm_context *context,
                                          int64_t batch, bool allreduce, idm_model **out,
                                          idm_error *error);
/* Local: a model that only runs forward, and so has no gradients or optimizer state. If `lender` is
 * not NULL, it reads that model's weights, which must outlive it and be on the same device. Models
 * that share weights may run at once, each on a context of its own. */
IDM_NODISCARD idm_status idm_model_create_forward(const idm_config *config,
                                                  const idm_context *context, int64_t batch,
                                                  const idm_model *lender, idm_model **out,
                                                  idm_error *error);
void idm_model_destroy(idm_model *model);

/* Draws the weights from the config's seed. */
void idm_model_initialise(idm_model *model);

/* A regression is trained on (label - mean) / deviation. This sets those, by task, in a new model;
 * they are among its parameters. Call it once, after a wait for the device. */
void idm_model_scale_labels(idm_model *model, const float *means, const float *deviations);

/* Promises that the weights will not change again, so that rounded products round them only now.
 * Models that borrow the weights afterwards share the result, once the device has finished. */
void idm_model_freeze(idm_model *model);

/* Says why this rank's GPU multiplies rounded products without its tensor cores, or is empty. */
const char *idm_model_warning(const idm_model *model);

/* Device memory with a row for each of this rank's samples. It never moves. */
typedef struct idm_model_embeddings {
    float *values; /* the caller writes the vectors of the tables' features here */
    float *gradients;
    int64_t width, stride; /* in floats; the stride is a multiple of 4 */
} idm_model_embeddings;

idm_model_embeddings idm_model_embeddings_of(const idm_model *model);

/* Takes this rank's share of a global batch of `samples`, after idm_split_histories. Its arrays
 * must stay as they are until the device has read them. `step` counts from 1 in training, and is 0
 * for inference, which reads no label and drops nothing. */
void idm_model_take_batch(idm_model *model, int64_t samples, const idm_batch *batch, int64_t step);

/* Runs the ops that need no embeddings, beside what the context's stream has got since the batch.
 */
void idm_model_forward_bottom(idm_model *model);

/* Runs the other ops, once the context's stream has written the embeddings. */
void idm_model_forward_top(idm_model *model);

/* Inference only: queues a copy of this rank's outputs, [sample][task], to host memory. A
 * regression's is its prediction, in the label's own units. Call after forward_top. */
void idm_model_copy_logits(idm_model *model, float *logits);

/* A training step goes on with the next five calls, in this order. The weights' gradients leave for
 * the other ranks during the first three, so exchanges are under way until the last returns. */

/* From the loss to the embeddings' gradients, which the context's stream may then read. */
IDM_NODISCARD idm_status idm_model_backward_top(idm_model *model, idm_error *error);
/* The rest of the backward pass. The context's stream does not wait for its end. */
IDM_NODISCARD idm_status idm_model_backward_bottom(idm_model *model, idm_error *error);
/* Sends the last gradients. */
IDM_NODISCARD idm_status idm_model_begin_update(idm_model *model, idm_error *error);
/* Updates this rank's part of the weights, and sends it to the others. Steps count from 1. */
IDM_NODISCARD idm_status idm_model_apply(idm_model *model, double lr, int64_t step,
                                         idm_error *error);
IDM_NODISCARD idm_status idm_model_end_update(idm_model *model, idm_error *error);

/* Queues a copy to host memory of the summed loss of each of this rank's 64-sample blocks. Call
 * after begin_update. */
void idm_model_copy_block_losses(idm_model *model, float *losses);

/* A matrix or a vector of weights, in device memory. */
typedef struct idm_model_parameter {
    const char *name; /* as "top.0.bias" */
    bool is_vector;   /* then it has one row */
    int64_t rows, cols, stride;
    float *weights;
    float *state[2];  /* the optimizer's, shaped alike; NULL for those that it does not have */
    bool is_constant; /* it is not trained, and has no state */
} idm_model_parameter;

/* The parameters come in a checkpoint's order. */
int64_t idm_model_parameter_count(const idm_model *model);
idm_model_parameter idm_model_parameter_at(const idm_model *model, int64_t index);

/* Before a save: gives every rank all of the optimizer's state, of which it updates only a part. */
IDM_NODISCARD idm_status idm_model_gather_state(idm_model *model, idm_error *error);

/* The digests that a model adds to the trace. */
typedef enum idm_model_digest {
    IDM_MODEL_POOLED,
    IDM_MODEL_LOGITS,
    IDM_MODEL_GRADIENTS,
    IDM_MODEL_WEIGHTS,
    IDM_MODEL_DIGEST_COUNT
} idm_model_digest;

/* Local: prepares the digests of full batches, and of those with `last_samples`. Call it once. */
IDM_NODISCARD idm_status idm_model_trace(idm_model *model, int64_t last_samples, idm_error *error);

/* Adds this rank's share of the step's digests to `cells`, in device memory, which has
 * IDM_DIGEST_CELLS for each. Call after apply. */
void idm_model_add_digests(idm_model *model, uint64_t *cells);

#endif
