/* A model's part of the trace. Each rank digests its own samples, and the weights that it updates.
 */
#include "base/error.h"
#include "model/instance.h"

/* A slice may cut a matrix into the end of a row, whole rows, and the start of a row. */
enum { PIECES_PER_CUT = 3, PIECES_OF_SAMPLES = 2 };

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

static void add_parameters(piece_list *list, const idm_model *model, idm_model_digest digest) {
    const idm_dense_weights *weights = &model->executor.weights;
    for (int bucket = 0; bucket < weights->sum.bucket_count; bucket++) {
        const idm_extent slice =
            idm_rank_sum_slice(&weights->sum, bucket, model->executor.context->comm->rank);
        float *values = digest == IDM_MODEL_GRADIENTS ? idm_dense_weights_gradient(weights, bucket)
                                                      : weights->values + slice.first;
        for (int64_t i = 0; i < model->trained_count; i++) {
            const idm_model_parameter *p = &model->parameters[i];
            const idm_digest_piece shape = {.matrix = {NULL, p->rows, p->cols, p->stride},
                                            .key = idm_digest_key(p->name),
                                            .digest = digest};
            add_sliced(list, shape, p->weights - weights->values, slice, values);
        }
    }
}

static void add_samples(piece_list *list, const idm_model *model, int64_t samples) {
    const idm_executor *executor = &model->executor;
    const idm_extent mine =
        idm_samples_of(&executor->partition, executor->context->comm->rank, samples);
    if (mine.count == 0) return;
    add_piece(list, (idm_digest_piece){.matrix = idm_executor_matrix(
                                           executor, model->graph->embeddings, mine.count),
                                       .first_row = mine.first,
                                       .key = idm_digest_key("pooled"),
                                       .digest = IDM_MODEL_POOLED});
    add_piece(list, (idm_digest_piece){
                        .matrix = idm_executor_matrix(executor, model->graph->logits, mine.count),
                        .first_row = mine.first,
                        .key = idm_digest_key("logits"),
                        .digest = IDM_MODEL_LOGITS});
}

/* The kernel's arguments for a batch of `samples`. */
static idm_digest_args plan_digests(idm_model *model, int64_t samples) {
    idm_memory *memory = &model->executor.memory;
    const int64_t most =
        (model->parameter_count + IDM_MAX_BUCKETS) * 2 * PIECES_PER_CUT + PIECES_OF_SAMPLES;
    piece_list list = {.items = idm_allocate_host(memory, most, sizeof *list.items)};
    if (!list.items) return (idm_digest_args){0};
    /* The latest values come first, while a CPU's cache still has them. */
    add_parameters(&list, model, IDM_MODEL_GRADIENTS);
    add_parameters(&list, model, IDM_MODEL_WEIGHTS);
    add_samples(&list, model, samples);
    return (idm_digest_args){.pieces =
                                 idm_allocate_copy(memory, list.items, most, sizeof *list.items),
                             .piece_count = list.count,
                             .values = list.values};
}

idm_status idm_model_trace(idm_model *model, int64_t last_samples, idm_error *error) {
    idm_executor *executor = &model->executor;
    idm_dense_weights_keep_gradient(&executor->weights, &executor->memory);
    model->last_samples = last_samples;
    model->full_digests = plan_digests(model, executor->partition.batch);
    model->last_digests = plan_digests(model, last_samples);
    return idm_memory_status(&executor->memory, "the trace", error);
}

void idm_model_add_digests(idm_model *model, uint64_t *cells) {
    idm_backend *backend = model->executor.context->backend;
    const bool is_last = model->executor.global_samples == model->last_samples;
    idm_digest_args args = is_last ? model->last_digests : model->full_digests;
    args.digests = cells;
    backend->ops->digest(backend, &args);
}
