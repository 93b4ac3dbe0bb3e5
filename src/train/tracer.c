#include "train/tracer.h"

#include "base/error.h"
#include "idembed/trace.h"

/* The backend computes those before BATCH. */
enum { POOLED, LOGITS, DENSE_GRADIENTS, DENSE_WEIGHTS, UPDATED_ROWS, BATCH, DIGEST_COUNT };

enum {
    CELL_COUNT = BATCH * IDM_DIGEST_CELLS,
    PIECES_PER_LAYER = 8, /* up to 3 of the weight and 1 of the bias, and so of their gradients */
    PIECES_OF_SAMPLES = 2
};

typedef struct sums {
    uint64_t of[DIGEST_COUNT];
} sums;

struct idm_tracer {
    idm_trainer *trainer;
    idm_device_buffer cells;                /* mirrored; they are never cleared */
    sums before;                            /* what the cells added up to before this step */
    idm_digest_args full_batch, last_batch; /* of an epoch */
    int64_t last_samples;
    struct {
        idm_batch_digest digest;
        int64_t step; /* whose batch it is of, from 1 */
    } batches[2];     /* steps take turns with them */
    sums mine, *by_rank, all;
    idm_extent *sends, *receives;
    int64_t step; /* that `all` belongs to, or 0 */
};

typedef struct piece_list {
    idm_digest_piece *items;
    int64_t count, values;
} piece_list;

static void add_piece(piece_list *list, idm_digest_piece piece) {
    piece.start = list->values;
    list->items[list->count++] = piece;
    list->values += piece.matrix.rows * piece.matrix.cols;
}

/* Adds what lies in `slice` of the tensor `shape`, which begins at `at` of the same flat array.
 * `values` is that slice. */
static void add_sliced(piece_list *list, idm_digest_piece shape, int64_t at, idm_extent slice,
                       float *values) {
    const int64_t cols = shape.matrix.cols, stride = shape.matrix.stride;
    const int64_t end = idm_min(slice.first + slice.count - at, shape.matrix.rows * stride);
    for (int64_t from = idm_max(slice.first - at, 0); from < end;) {
        idm_digest_piece piece = shape;
        piece.first_row = from / stride;
        piece.first_column = from % stride;
        piece.matrix.data = values + (at + from - slice.first);
        piece.matrix.rows = piece.first_column ? 1 : idm_max((end - from) / stride, 1);
        piece.matrix.cols = idm_min(cols - piece.first_column, end - from);
        if (piece.matrix.cols > 0) add_piece(list, piece);
        from = (piece.first_row + piece.matrix.rows) * stride;
    }
}

static void add_layers(piece_list *list, const idm_dlrm *model, int64_t digest, float *values) {
    const idm_extent slice = idm_replicated_own_slice(&model->parameters);
    for (int64_t i = 0; i < model->layer_count; i++) {
        const idm_layer *layer = &model->layers[i];
        const int64_t outputs = layer->weight.rows;
        const idm_digest_piece weight = {
            .matrix = layer->weight, .key = idm_digest_key(layer->weight_name), .digest = digest};
        const idm_digest_piece bias = {.matrix = {NULL, 1, outputs, outputs},
                                       .key = idm_digest_key(layer->bias_name),
                                       .digest = digest};
        add_sliced(list, weight, layer->weight_at, slice, values);
        if (idm_has_bias(layer)) add_sliced(list, bias, layer->bias_at, slice, values);
    }
}

static void add_samples(piece_list *list, const idm_trainer *trainer, int64_t samples) {
    const idm_dlrm *model = trainer->model;
    const idm_extent mine =
        idm_samples_of(&trainer->partition, trainer->device->comm->rank, samples);
    if (mine.count == 0) return;
    const int64_t width = trainer->config->feature_count * model->interaction.dim;
    add_piece(list, (idm_digest_piece){.matrix = {model->pooled, mine.count, width, model->stride},
                                       .first_row = mine.first,
                                       .key = idm_digest_key("pooled"),
                                       .digest = POOLED});
    add_piece(list, (idm_digest_piece){.matrix = {model->logits.data, mine.count, 1, 1},
                                       .first_row = mine.first,
                                       .key = idm_digest_key("logits"),
                                       .digest = LOGITS});
}

/* The launch for a batch of `samples`. `gradient` is this rank's slice. */
static idm_digest_args plan_launch(const idm_tracer *tracer, int64_t samples, float *gradient) {
    idm_trainer *trainer = tracer->trainer;
    const idm_dlrm *model = trainer->model;
    const int64_t most = PIECES_PER_LAYER * model->layer_count + PIECES_OF_SAMPLES;
    piece_list list = {.items = idm_allocate_host(&trainer->memory, most, sizeof *list.items)};
    if (!list.items) return (idm_digest_args){0};
    /* The latest values first, while a CPU's cache still has them. */
    add_layers(&list, model, DENSE_GRADIENTS, gradient);
    add_layers(&list, model, DENSE_WEIGHTS,
               model->parameters.weights + idm_replicated_own_slice(&model->parameters).first);
    add_samples(&list, trainer, samples);
    return (idm_digest_args){
        .pieces = idm_allocate_copy(&trainer->memory, list.items, most, sizeof *list.items),
        .piece_count = list.count,
        .values = list.values,
        .digests = tracer->cells.data};
}

/* After a failure, the trainer's memory has the status. */
static idm_tracer *create(idm_trainer *trainer) {
    idm_memory *memory = &trainer->memory;
    const int ranks = trainer->partition.ranks;
    idm_tracer *tracer = idm_allocate_host(memory, 1, sizeof *tracer);
    if (!tracer) return NULL;
    tracer->trainer = trainer;
    idm_reserve_mirrored(memory, &tracer->cells, CELL_COUNT, sizeof(uint64_t));
    tracer->by_rank = idm_allocate_host(memory, ranks, sizeof(sums));
    tracer->sends = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    tracer->receives = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    float *gradient = idm_replicated_keep_gradient(&trainer->model->parameters, memory);
    if (memory->refused_bytes) return NULL;
    for (int rank = 0; rank < ranks; rank++) {
        tracer->sends[rank] = (idm_extent){0, 1};
        tracer->receives[rank] = (idm_extent){rank, 1};
    }
    const int64_t batch = trainer->config->train.batch,
                  samples = idm_data_samples(trainer->data, IDM_TRAIN);
    tracer->last_samples = (samples - 1) % batch + 1;
    tracer->full_batch = plan_launch(tracer, idm_min(batch, samples), gradient);
    tracer->last_batch = plan_launch(tracer, tracer->last_samples, gradient);
    return tracer;
}

idm_status idm_trainer_trace(idm_trainer *trainer, idm_error *error) {
    IDM_TRY(idm_trainer_check_usable(trainer, error));
    if (trainer->tracer) return IDM_OK;
    idm_tracer *tracer = create(trainer);
    const idm_status allocated = idm_memory_status(&trainer->memory, "the trace", error);
    IDM_TRY(idm_context_sync_and_agree(trainer->device, allocated, error));
    if (!tracer) return allocated;
    trainer->tracer = tracer;
    uint64_t *cells = tracer->cells.data;
    idm_embedding_set_digest(trainer->embedding, cells + (int64_t)UPDATED_ROWS * IDM_DIGEST_CELLS);
    return IDM_OK;
}

idm_batch_digest *idm_tracer_begin_batch(idm_tracer *tracer, int64_t steps_done,
                                         int64_t first_row) {
    idm_batch_digest *digest = &tracer->batches[steps_done % 2].digest;
    tracer->batches[steps_done % 2].step = steps_done + 1;
    idm_batch_digest_start(digest, tracer->trainer->config, first_row);
    return digest;
}

void idm_tracer_take_batch(idm_tracer *tracer, const idm_batch *batch, int64_t first_row) {
    const int64_t steps_done = tracer->trainer->steps_done;
    if (tracer->batches[steps_done % 2].step != steps_done + 1)
        idm_batch_digest_add(idm_tracer_begin_batch(tracer, steps_done, first_row), batch,
                             tracer->trainer->device->threads);
    tracer->mine.of[BATCH] = atomic_load(&tracer->batches[steps_done % 2].digest.sum);
}

void idm_tracer_queue(idm_tracer *tracer) {
    idm_backend *backend = tracer->trainer->device->backend;
    const bool is_last = tracer->trainer->model->global_samples == tracer->last_samples;
    backend->ops->digest(backend, is_last ? &tracer->last_batch : &tracer->full_batch);
    idm_mirror_download(backend, &tracer->cells, CELL_COUNT * IDM_SIZE_OF(uint64_t));
}

idm_transfer idm_tracer_share(idm_tracer *tracer) {
    const uint64_t *cell = tracer->cells.host;
    for (int digest = 0; digest < BATCH; digest++) {
        uint64_t sum = 0;
        for (int i = 0; i < IDM_DIGEST_CELLS; i++) sum += *cell++;
        tracer->mine.of[digest] = sum - tracer->before.of[digest];
        tracer->before.of[digest] = sum;
    }
    return (idm_transfer){&tracer->mine, tracer->sends, tracer->by_rank, tracer->receives,
                          sizeof(sums)};
}

void idm_tracer_finish(idm_tracer *tracer) {
    tracer->all = (sums){0};
    for (int rank = 0; rank < tracer->trainer->partition.ranks; rank++)
        for (int digest = 0; digest < DIGEST_COUNT; digest++)
            tracer->all.of[digest] += tracer->by_rank[rank].of[digest];
    tracer->step = tracer->trainer->steps_done + 1;
}

idm_status idm_trainer_digests(const idm_trainer *trainer, idm_digests *digests, idm_error *error) {
    IDM_TRY(idm_trainer_check_usable(trainer, error));
    if (!digests || digests->size < sizeof *digests)
        return idm_fail(error, IDM_ERR_INVALID, "the digests need a struct with its size set");
    const idm_tracer *tracer = trainer->tracer;
    if (!tracer || tracer->step == 0 || tracer->step != trainer->steps_done)
        return idm_fail(error, IDM_ERR_INVALID,
                        "there are no digests: call idm_trainer_trace, and then take a step");
    const uint64_t *of = tracer->all.of;
    *digests = (idm_digests){.size = digests->size,
                             .batch = of[BATCH],
                             .pooled = of[POOLED],
                             .logits = of[LOGITS],
                             .dense_gradients = of[DENSE_GRADIENTS],
                             .dense_weights = of[DENSE_WEIGHTS],
                             .updated_rows = of[UPDATED_ROWS]};
    return IDM_OK;
}
