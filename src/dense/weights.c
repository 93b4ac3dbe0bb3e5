#include "dense/weights.h"

#include "base/error.h"
#include "kernels/clip_ops.h"

void idm_dense_weights_init(idm_dense_weights *weights, int64_t size, idm_optimizer optimizer,
                            const idm_context *context, idm_partition partition, bool allreduce,
                            idm_memory *memory) {
    *weights = (idm_dense_weights){.allreduce = allreduce};
    /* A rank without samples still has a part in the nondeterministic mode's all-reduce. */
    idm_rank_sum_init(&weights->sum, size, 1, context->channel, partition, context->alone, memory);
    weights->values = idm_allocate(memory, weights->sum.size, sizeof(float));
    for (int i = 0; i < IDM_MAX_STATES; i++)
        if (idm_state_width(optimizer, i, 1))
            weights->state[i] = idm_allocate(memory, weights->sum.size, sizeof(float));
}

/* The floats that this rank updates. Its slices of all buckets lie together in `gradient`. */
static int64_t own_floats(const idm_dense_weights *weights) {
    const idm_rank_sum *sum = &weights->sum;
    return weights->allreduce ? sum->size : sum->size / sum->partition.ranks;
}

void idm_dense_weights_keep_gradient(idm_dense_weights *weights, idm_memory *memory) {
    if (!weights->gradient)
        weights->gradient = idm_allocate(memory, own_floats(weights), sizeof(float));
}

void idm_dense_weights_clip(idm_dense_weights *weights, double norm, idm_memory *memory) {
    if (norm == 0.0) return;
    const int ranks = weights->sum.partition.ranks, me = weights->sum.channel->comm->rank;
    idm_dense_weights_keep_gradient(weights, memory);
    weights->clip_norm = norm;
    weights->squares = idm_allocate(memory, ranks, sizeof *weights->squares);
    weights->factor = idm_allocate(memory, 1, sizeof *weights->factor);
    weights->sends = idm_allocate_host(memory, ranks, sizeof *weights->sends);
    weights->receives = idm_allocate_host(memory, ranks, sizeof *weights->receives);
    for (int rank = 0; rank < ranks && weights->sends && weights->receives; rank++) {
        weights->sends[rank] = (idm_extent){me, 1};
        weights->receives[rank] = (idm_extent){rank, 1};
    }
}

int64_t idm_dense_weights_channel_bytes(const idm_dense_weights *weights) {
    const int64_t squares = weights->squares ? weights->sum.partition.ranks + 1 : 0;
    return idm_max(idm_rank_sum_channel_bytes(&weights->sum), squares * IDM_SIZE_OF(idm_squares));
}

static idm_extent own_slice(const idm_dense_weights *weights, int bucket) {
    return idm_rank_sum_slice(&weights->sum, bucket, weights->sum.channel->comm->rank);
}

float *idm_dense_weights_gradient(const idm_dense_weights *weights, int bucket) {
    const idm_rank_sum *sum = &weights->sum;
    if (weights->allreduce) return weights->gradient + own_slice(weights, bucket).first;
    return weights->gradient + sum->buckets[bucket].first / sum->partition.ranks;
}

static idm_status all_reduce(const idm_rank_sum *sum, int64_t samples, idm_error *error) {
    idm_channel *channel = sum->channel;
    if (idm_samples_of(&sum->partition, channel->comm->rank, samples).count == 0) {
        /* The last step's sum is still there. */
        const idm_fill_args zeros = {.out = sum->partials,
                                     .rows = sum->size / IDM_SLICE_UNIT,
                                     .cols = IDM_SLICE_UNIT,
                                     .stride = IDM_SLICE_UNIT,
                                     .bound = 0.0f};
        channel->backend->ops->fill(channel->backend, &zeros);
    }
    return channel->ops->all_reduce(channel, sum->partials, sum->size, error);
}

idm_status idm_dense_weights_send(idm_dense_weights *weights, int bucket, int64_t samples,
                                  idm_error *error) {
    if (weights->allreduce) return all_reduce(&weights->sum, samples, error);
    return idm_rank_sum_begin_send(&weights->sum, bucket, samples, error);
}

/* The arguments that finish the sum of this rank's part of a bucket. */
static idm_dense_update_args sum_of(const idm_dense_weights *weights, int bucket) {
    const idm_rank_sum *sum = &weights->sum;
    if (weights->allreduce)
        return (idm_dense_update_args){.partials = sum->partials,
                                       .blocks = sum->first_blocks,
                                       .partial_count = 1,
                                       .stride = sum->size,
                                       .size = sum->size,
                                       .gradient = weights->gradient};
    idm_dense_update_args args = idm_rank_sum_arrived(sum, bucket);
    if (weights->gradient) args.gradient = idm_dense_weights_gradient(weights, bucket);
    return args;
}

/* Finishes the gradient, and leaves on the device the factor that clips it. The padding between the
 * weights has a gradient of zero. */
static idm_status find_factor(idm_dense_weights *weights, idm_error *error) {
    idm_channel *channel = weights->sum.channel;
    idm_backend *backend = channel->backend;
    const idm_clip_ops *clip = backend->ops->dense.clip;
    for (int bucket = 0; bucket < weights->sum.bucket_count; bucket++) {
        const idm_dense_update_args args = sum_of(weights, bucket);
        if (args.size > 0) backend->ops->dense.update(backend, &args);
    }
    const int parts = weights->allreduce ? 1 : weights->sum.partition.ranks;
    clip->sum_squares(backend, weights->gradient, own_floats(weights),
                      weights->squares + (parts > 1 ? channel->comm->rank : 0));
    if (parts > 1) {
        const idm_transfer transfer = {weights->squares, weights->sends, weights->squares,
                                       weights->receives, sizeof *weights->squares};
        IDM_TRY(idm_channel_begin_exchange(channel, &transfer, 1, error));
        IDM_TRY(
            idm_channel_end_exchanges_up_to(channel, idm_channel_last_exchange(channel), error));
    }
    clip->factor(backend, weights->squares, parts, weights->clip_norm, weights->factor);
    return IDM_OK;
}

static void apply(const idm_dense_weights *weights, int bucket, const idm_update *update) {
    idm_backend *backend = weights->sum.channel->backend;
    const int64_t first = weights->allreduce ? 0 : own_slice(weights, bucket).first;
    idm_dense_update_args args = sum_of(weights, bucket);
    if (weights->factor) {
        args.partials = args.gradient;
        args.partial_count = 1;
        args.gradient = NULL;
        args.factor = weights->factor;
    }
    args.weights = weights->values + first;
    for (int i = 0; i < IDM_MAX_STATES; i++)
        args.state[i] = weights->state[i] ? weights->state[i] + first : NULL;
    args.update = *update;
    if (args.size > 0) backend->ops->dense.update(backend, &args);
}

idm_status idm_dense_weights_apply(idm_dense_weights *weights, const idm_update *update,
                                   idm_error *error) {
    idm_rank_sum *sum = &weights->sum;
    if (!weights->allreduce) IDM_TRY(idm_rank_sum_end(sum, error));
    if (weights->factor) IDM_TRY(find_factor(weights, error));
    for (int bucket = 0; bucket < sum->bucket_count; bucket++) apply(weights, bucket, update);
    if (weights->allreduce) return IDM_OK;
    return idm_rank_sum_begin_gather(sum, weights->values, sum->size, error);
}

idm_status idm_dense_weights_end_update(idm_dense_weights *weights, idm_error *error) {
    return weights->allreduce ? IDM_OK : idm_rank_sum_end(&weights->sum, error);
}

idm_status idm_dense_weights_gather_state(idm_dense_weights *weights, idm_error *error) {
    for (int i = 0; i < IDM_MAX_STATES && !weights->allreduce; i++) {
        if (!weights->state[i]) continue;
        IDM_TRY(
            idm_rank_sum_begin_gather(&weights->sum, weights->state[i], weights->sum.size, error));
        IDM_TRY(idm_rank_sum_end(&weights->sum, error));
    }
    return IDM_OK;
}
