/* Training steps that the host queues without waiting for them.
 *
 * A step is queued, its results are sent, and it is finished, which tells all ranks its loss,
 * digests and status. A caller that takes these calls in the order
 *
 *     if (idm_results_are_due(trainer)) send; queue; finish what was sent;
 *
 * waits only while a GPU has a whole step to run. Every step must be finished before a save or an
 * evaluation, so no fault can reach a checkpoint.
 *
 * Call these between idm_float_mode_enter and idm_float_mode_leave. */
#ifndef IDM_TRAIN_STEP_H
#define IDM_TRAIN_STEP_H

#include "train/trainer.h"

/* Collective: allocates the buffers of the steps in flight. Release them even if this fails. */
IDM_NODISCARD idm_status idm_trainer_allocate_steps(idm_trainer *trainer, idm_error *error);
void idm_trainer_release_steps(idm_trainer *trainer);

/* Drops what was prepared for later steps, which all ranks must do together, and reads this rank's
 * share of the next step's batch. Returns the status that the trainer keeps for that step. The
 * device must be idle. */
idm_status idm_trainer_read_next_batch(idm_trainer *trainer, idm_error *error);

static inline int64_t idm_steps_in_flight(const idm_trainer *trainer) {
    return trainer->steps_queued - trainer->steps_done;
}

/* Whether the oldest step in flight must send its results before another is queued. */
static inline bool idm_results_are_due(const idm_trainer *trainer) {
    return idm_steps_in_flight(trainer) > trainer->lookahead;
}

/* Collective, with one status on all ranks: queues the next step, and prepares the batches after
 * it. If the call fails, the steps in flight can still be finished, and their faults come first. */
IDM_NODISCARD idm_status idm_trainer_queue_step(idm_trainer *trainer, idm_error *error);

/* Collective: waits until the oldest step in flight has run on this rank, and sends its results
 * with `flags`, the caller's own bits. Fails with IDM_ERR_COMM only. */
IDM_NODISCARD idm_status idm_trainer_send_results(idm_trainer *trainer, uint32_t flags,
                                                  idm_error *error);

/* Collective, with one status on all ranks: finishes the step whose results were sent. `flags`
 * receives their OR over the ranks. */
IDM_NODISCARD idm_status idm_trainer_finish_step(idm_trainer *trainer, uint32_t *flags, float *loss,
                                                 idm_error *error);

/* An empty batch that suits the trainer's device. */
idm_batch idm_trainer_new_batch(const idm_trainer *trainer);

/* Collective, with one status on all ranks and no step in flight: queues the logits of this rank's
 * share of a batch of `samples`. `read` is the status of reading it, described in `error`. */
IDM_NODISCARD idm_status idm_trainer_infer(idm_trainer *trainer, idm_status read, idm_batch *batch,
                                           int64_t samples, idm_error *error);

#endif
