/* Digests of what each training step reads and computes, to find where two runs part.
 *
 * Like every result, they do not depend on the ranks, threads, plan or device.
 * docs/reference/studies.md defines them. */
#ifndef IDEMBED_TRACE_H
#define IDEMBED_TRACE_H

#include "idembed/trainer.h"

IDM_BEGIN_C

/* In the order in which `idembed diff` compares them. Set `size` to its sizeof. */
typedef struct idm_digests {
    size_t size;
    uint64_t batch; /* labels, numbers, bags and their weights */
    uint64_t pooled;
    uint64_t logits;
    uint64_t dense_gradients;
    uint64_t dense_weights; /* after the update */
    uint64_t updated_rows;  /* the new weights of the table rows that the batch names */
} idm_digests;

/* Collective: from now on, every step computes its digests. That changes no result, and a second
 * call does nothing. */
IDM_API IDM_NODISCARD idm_status idm_trainer_trace(idm_trainer *trainer, idm_error *error);

/* Local: the digests of the last step, which are the same on all ranks.
 *
 * Returns IDM_ERR_INVALID if there has been no step since idm_trainer_trace. */
IDM_API IDM_NODISCARD idm_status idm_trainer_digests(const idm_trainer *trainer,
                                                     idm_digests *digests, idm_error *error);

IDM_END_C

#endif
