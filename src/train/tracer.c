#include "train/tracer.h"

#include "base/error.h"
#include "idembed/trace.h"

/* The backend computes those before BATCH. */
enum { POOLED, LOGITS, DENSE_GRADIENTS, DENSE_WEIGHTS, UPDATED_ROWS, BATCH, DIGEST_COUNT };

enum { CELL_COUNT = BATCH * IDM_DIGEST_CELLS };

typedef struct sums {
    uint64_t of[DIGEST_COUNT];
} sums;

struct idm_tracer {
    idm_trainer *trainer;
    idm_device_buffer cells; /* mirrored; they are never cleared */
    sums before;             /* what the cells added up to before this step */
    struct {
        idm_batch_digest digest;
        int64_t step; /* whose batch it is of, from 1 */
    } batches[2];     /* steps take turns with them */
    sums mine, *by_rank, all;
    idm_extent *sends, *receives;
    int64_t step; /* that `all` belongs to, or 0 */
};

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
    if (memory->refused_bytes) return NULL;
    for (int rank = 0; rank < ranks; rank++) {
        tracer->sends[rank] = (idm_extent){0, 1};
        tracer->receives[rank] = (idm_extent){rank, 1};
    }
    return tracer;
}

idm_status idm_trainer_trace(idm_trainer *trainer, idm_error *error) {
    IDM_TRY(idm_trainer_check_usable(trainer, error));
    if (trainer->tracer) return IDM_OK;
    idm_tracer *tracer = create(trainer);
    const int64_t last =
        (idm_data_samples(trainer->data, IDM_TRAIN) - 1) % trainer->config->train.batch + 1;
    idm_status allocated = idm_memory_status(&trainer->memory, "the trace", error);
    if (allocated == IDM_OK) allocated = idm_model_trace(trainer->model, last, error);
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
    idm_model_add_digests(tracer->trainer->model, tracer->cells.data);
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
