/* What one thread needs to score rows, and the pool from which threads borrow it. */
#ifndef IDM_SERVING_WORKER_H
#define IDM_SERVING_WORKER_H

#include "data/frame_reader.h"
#include "serving/weights.h"

typedef struct idm_scoring_worker {
    const idm_served_weights *weights;
    struct idm_scoring_worker *next; /* in the pool */
    atomic_bool busy;

    idm_frame frame; /* for a call that this worker begins */
    idm_frame_reader reader;
    idm_batch batch;
    idm_context *context; /* one thread, or a stream of its own on the weights' GPU */
    idm_model *model;
    idm_memory memory;
    idm_device_buffer offsets, ids, id_weights; /* a GPU's copy of the batch */
    idm_device_buffer scratch, logits;
} idm_scoring_worker;

/* Start it zeroed, with `weights` set. It only grows, and takes no lock that a fork could split. */
typedef struct idm_worker_pool {
    const idm_served_weights *weights;
    _Atomic(idm_scoring_worker *) first;
} idm_worker_pool;

/* Takes an idle worker, or makes one. */
IDM_NODISCARD idm_status idm_borrow_worker(idm_worker_pool *pool, idm_scoring_worker **out,
                                           idm_error *error);
void idm_return_worker(idm_scoring_worker *worker);
void idm_worker_pool_release(idm_worker_pool *pool);

/* The most rows that a worker takes at a time. */
int64_t idm_worker_capacity(const idm_served_weights *weights);

/* Writes the predictions, [row][task], for 1 or more rows of a frame that may be another worker's.
 */
IDM_NODISCARD idm_status idm_worker_score(idm_scoring_worker *worker, idm_frame *frame,
                                          idm_extent rows, float *predictions, idm_error *error);

#endif
