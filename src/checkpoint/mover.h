/* Moves tensors between the ranks that hold their rows and a file.
 *
 * The tensors, end to end, are cut into large chunks, and in each round every rank reads or writes
 * one. So a page of the file has one writer, and no rank holds more than a round's bytes.
 * Each rank has a run of chunks, so a round draws on all ranks even if each holds a range of rows.
 */
#ifndef IDM_CHECKPOINT_MOVER_H
#define IDM_CHECKPOINT_MOVER_H

#include "checkpoint/header.h"

typedef struct idm_move_job {
    const idm_context *context;
    const idm_tensor *tensors; /* those stored in the widest type first */
    const idm_stored *stored;
    int64_t count;
    int fd;
    const char *path; /* for messages */
    bool saving;
    uint64_t *checksums; /* by tensor; right on rank 0 */
    bool only_checks;    /* a load reads and checks the file, and leaves the tensors alone */
} idm_move_job;

/* Collective, with one status on all ranks. Weights that are not finite are a failure. It finds a
 * lack of memory before it moves anything. */
IDM_NODISCARD idm_status idm_move_tensors(const idm_move_job *job, idm_error *error);

#endif
