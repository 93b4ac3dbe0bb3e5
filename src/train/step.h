/* Training steps that the host queues without waiting for them.
 *
 * A step is queued, and later finished, which tells all ranks its loss, digests and status. A
 * caller that queues step n before it finishes step n - 1 never leaves a GPU without work. Every
 * step must be finished before a save or an evaluation, so no fault can reach a checkpoint.
 *
 * The functions expect the contract's floating-point mode. */
#ifndef IDM_TRAIN_STEP_H
#define IDM_TRAIN_STEP_H

#include "train/trainer.h"

/* Collective: allocates the buffers of the steps in flight. Release them even if this fails. */
IDM_NODISCARD idm_status idm_trainer_allocate_steps(idm_trainer *trainer, idm_error *error);
void idm_trainer_release_steps(idm_trainer *trainer);

/* Local: reads this rank's share of the batch of the next step to queue, and returns the status
 * that the trainer keeps for that step. */
idm_status idm_trainer_read_next_batch(idm_trainer *trainer, idm_error *error);

static inline int64_t idm_steps_in_flight(const idm_trainer *trainer) {
    return trainer->steps_queued - trainer->steps_done;
}

/* Collective, with one status on all ranks and at most one step in flight: queues the next step,
 * and reads the batch after it. The host waits for the step before, and not for this one. If the
 * call fails, a step that was in flight can still be finished, and its fault comes first. */
IDM_NODISCARD idm_status idm_trainer_queue_step(idm_trainer *trainer, idm_error *error);

/* Collective, with one status on all ranks: finishes the oldest step in flight, in one exchange.
 * That also carries `*flags`, the caller's own bits, and replaces them by their OR over the ranks.
 */
IDM_NODISCARD idm_status idm_trainer_finish_step(idm_trainer *trainer, uint32_t *flags, float *loss,
                                                 idm_error *error);

/* An empty batch that suits the trainer's device. */
idm_batch idm_trainer_new_batch(const idm_trainer *trainer);

/* Collective, with one status on all ranks and no step in flight: queues the logits of this rank's
 * share of a batch of `samples`. `read` is the status of reading it, described in `error`. */
IDM_NODISCARD idm_status idm_trainer_infer(idm_trainer *trainer, idm_status read,
                                           const idm_batch *batch, int64_t samples,
                                           idm_error *error);

#endif
