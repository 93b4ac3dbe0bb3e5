#include "model/replicated.h"

#include "base/error.h"

enum { SLICE_UNIT = 16 };

/* Lists the first block of every rank's every subtree, if there is a list. Returns how many. */
static int64_t list_subtrees(const idm_partition *partition, uint32_t *first_blocks) {
    int64_t total = 0;
    for (int rank = 0; rank < partition->ranks; rank++) {
        idm_extent subtrees[IDM_MAX_SUBTREES];
        const int count = idm_subtrees_of(partition, rank, partition->batch, subtrees);
        for (int i = 0; i < count && first_blocks; i++)
            first_blocks[total + i] = (uint32_t)subtrees[i].first;
        total += count;
    }
    return total;
}

static int subtree_count(const idm_replicated *self, int rank, int64_t samples) {
    idm_extent subtrees[IDM_MAX_SUBTREES];
    return idm_subtrees_of(self->partition, rank, samples, subtrees);
}

/* With several subtrees, each slice's sums are brought together, in pieces that repack can take. */
static void plan_repack(idm_replicated *self, int own, idm_memory *memory) {
    const int64_t pieces = idm_ceil_div(self->slice, IDM_MAX_DIM),
                  count = pieces * self->partition->ranks;
    idm_move *moves = idm_allocate_host(memory, count, sizeof *moves);
    if (!moves) return;
    for (int64_t i = 0; i < count; i++) {
        const int64_t start = i / pieces * self->slice, at = i % pieces * IDM_MAX_DIM;
        moves[i] =
            (idm_move){start, self->slice, at, start + at, idm_min(self->slice - at, IDM_MAX_DIM)};
    }
    self->repack =
        (idm_repack_args){.moves = idm_allocate_copy(memory, moves, count, sizeof *moves),
                          .move_count = count,
                          .max_dim = idm_min(self->slice, IDM_MAX_DIM),
                          .unit = 4,
                          .packed = idm_allocate(memory, own * self->size, sizeof(float)),
                          .matrix = self->partials,
                          .stride = self->size,
                          .to_packed = true};
}

void idm_replicated_init(idm_replicated *self, int64_t size, idm_optimizer optimizer,
                         const idm_context *device, const idm_partition *partition,
                         idm_memory *memory) {
    const int ranks = partition->ranks;
    const int64_t slice = idm_round_up(idm_ceil_div(size, ranks), SLICE_UNIT),
                  all = list_subtrees(partition, NULL);
    *self = (idm_replicated){
        .size = slice * ranks, .device = device, .partition = partition, .slice = slice};
    const int own = subtree_count(self, device->comm->rank, partition->batch);
    self->weights = idm_allocate(memory, self->size, sizeof(float));
    for (int i = 0; i < IDM_MAX_STATES; i++)
        if (idm_state_width(optimizer, i, 1))
            self->state[i] = idm_allocate(memory, self->size, sizeof(float));
    /* A rank without samples still has a part in an all-reduce. */
    self->partials = idm_allocate(memory, idm_size_mul(idm_max(own, 1), self->size), sizeof(float));
    self->received =
        device->alone ? self->partials : idm_allocate(memory, all * slice, sizeof(float));
    self->sends = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    self->receives = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    uint32_t *first_blocks = idm_allocate_host(memory, all, sizeof *first_blocks);
    if (!first_blocks) return;
    list_subtrees(partition, first_blocks);
    self->first_blocks = idm_allocate_copy(memory, first_blocks, all, sizeof *first_blocks);
    if (own > 1) plan_repack(self, own, memory);
}

idm_status idm_replicated_reserve(const idm_replicated *self, idm_error *error) {
    if (self->device->alone) return IDM_OK;
    const int64_t own = subtree_count(self, self->device->comm->rank, self->partition->batch);
    const int64_t floats =
        idm_max(own, 1) * self->size + list_subtrees(self->partition, NULL) * self->slice;
    return self->device->channel->ops->reserve(self->device->channel, floats * IDM_SIZE_OF(float),
                                               error);
}

idm_extent idm_replicated_own_slice(const idm_replicated *self) {
    return (idm_extent){self->device->comm->rank * self->slice, self->slice};
}

float *idm_replicated_keep_gradient(idm_replicated *self, idm_memory *memory) {
    self->gradient =
        idm_allocate(memory, self->allreduce ? self->size : self->slice, sizeof(float));
    if (!self->gradient || !self->allreduce) return self->gradient;
    return self->gradient + idm_replicated_own_slice(self).first;
}

/* The extents count slices. */
static idm_status begin_exchange(idm_replicated *self, const float *from, float *to,
                                 idm_error *error) {
    const idm_transfer transfer = {from, self->sends, to, self->receives,
                                   self->slice * IDM_SIZE_OF(float)};
    return idm_channel_begin_exchange(self->device->channel, &transfer, 1, error);
}

static idm_status end_exchange(idm_replicated *self, idm_error *error) {
    return idm_channel_end_exchange(self->device->channel, error);
}

static idm_status begin_gather(idm_replicated *self, float *array, idm_error *error) {
    for (int rank = 0; rank < self->partition->ranks; rank++) {
        self->sends[rank] = (idm_extent){self->device->comm->rank, 1};
        self->receives[rank] = (idm_extent){rank, 1};
    }
    return begin_exchange(self, array, array, error);
}

/* Applies the sum of `count` partials, each `size` long, to the weights from `first` on. */
static void apply(const idm_replicated *self, const float *partials, int64_t count, int64_t first,
                  int64_t size, const idm_update *update) {
    idm_dense_update_args args = {.partials = partials,
                                  .blocks = self->first_blocks,
                                  .partial_count = count,
                                  .stride = size,
                                  .size = size,
                                  .weights = self->weights + first,
                                  .update = *update,
                                  .gradient = self->gradient};
    for (int i = 0; i < IDM_MAX_STATES; i++)
        args.state[i] = self->state[i] ? self->state[i] + first : NULL;
    self->device->backend->ops->dense.update(self->device->backend, &args);
}

static idm_status all_reduce(idm_replicated *self, int64_t samples, idm_error *error) {
    const idm_context *device = self->device;
    if (idm_samples_of(self->partition, device->comm->rank, samples).count == 0) {
        /* The last step's sum is still there. */
        const idm_fill_args zeros = {.out = self->partials,
                                     .rows = self->size / SLICE_UNIT,
                                     .cols = SLICE_UNIT,
                                     .stride = SLICE_UNIT,
                                     .bound = 0.0f};
        device->backend->ops->fill(device->backend, &zeros);
    }
    return device->channel->ops->all_reduce(device->channel, self->partials, self->size, error);
}

idm_status idm_replicated_begin_update(idm_replicated *self, int64_t samples, idm_error *error) {
    if (self->allreduce) return all_reduce(self, samples, error);
    idm_backend *backend = self->device->backend;
    const int me = self->device->comm->rank, ranks = self->partition->ranks;
    const int64_t own = subtree_count(self, me, samples);
    self->repack.samples = own;
    if (own > 1) backend->ops->repack(backend, &self->repack);
    for (int rank = 0; rank < ranks; rank++) {
        self->sends[rank] = (idm_extent){rank * own, own};
        self->receives[rank].count = subtree_count(self, rank, samples);
    }
    self->received_subtrees = idm_lay_end_to_end(self->receives, ranks);
    return begin_exchange(self, own > 1 ? self->repack.packed : self->partials, self->received,
                          error);
}

idm_status idm_replicated_apply(idm_replicated *self, const idm_update *update, idm_error *error) {
    if (self->allreduce) {
        apply(self, self->partials, 1, 0, self->size, update);
        return IDM_OK;
    }
    IDM_TRY(end_exchange(self, error));
    apply(self, self->received, self->received_subtrees, idm_replicated_own_slice(self).first,
          self->slice, update);
    return begin_gather(self, self->weights, error);
}

idm_status idm_replicated_end_update(idm_replicated *self, idm_error *error) {
    return self->allreduce ? IDM_OK : end_exchange(self, error);
}

idm_status idm_replicated_gather_state(idm_replicated *self, idm_error *error) {
    if (self->allreduce) return IDM_OK;
    for (int i = 0; i < IDM_MAX_STATES; i++) {
        if (!self->state[i]) continue;
        IDM_TRY(begin_gather(self, self->state[i], error));
        IDM_TRY(end_exchange(self, error));
    }
    return IDM_OK;
}

idm_status idm_replicated_broadcast(idm_replicated *self, float *array, idm_error *error) {
    const int ranks = self->partition->ranks;
    for (int rank = 0; rank < ranks; rank++) {
        self->sends[rank] = (idm_extent){0, self->device->comm->rank == 0 ? ranks : 0};
        self->receives[rank] = (idm_extent){0, rank == 0 ? ranks : 0};
    }
    IDM_TRY(begin_exchange(self, array, array, error));
    return end_exchange(self, error);
}
