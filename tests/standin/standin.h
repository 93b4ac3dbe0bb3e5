/* What tests may ask of the stand-in beyond CUDA and NCCL. */
#ifndef IDM_STANDIN_STANDIN_H
#define IDM_STANDIN_STANDIN_H

#include "idembed/status.h"

IDM_BEGIN_C

typedef enum idm_standin_fault {
    IDM_STANDIN_NO_FAULT,
    /* The call fails and does nothing, and later calls work. */
    IDM_STANDIN_CALL_FAILS,
    /* The GPU meets an illegal address. It runs nothing more, and this call and all later ones say
     * so, but for those to NCCL that do not touch it. */
    IDM_STANDIN_GPU_FAILS,
    /* The same, but calls succeed until one waits for the GPU. */
    IDM_STANDIN_GPU_FAILS_QUIETLY,
    /* The call never returns. */
    IDM_STANDIN_CALL_HANGS
} idm_standin_fault;

/* Has `choose` decide on each call of this process to CUDA or NCCL, given its name; NULL ends that.
 * Either way a failed GPU works again. Without it, IDM_STANDIN_FAULT=NAME:N:KIND spoils the N-th
 * call of that name, or with "any" of all, where KIND is call, gpu, quiet or hang. */
void idm_standin_choose_faults(idm_standin_fault (*choose)(const char *call));

/* This process's next NCCL exchange meets a network error, of which only this process is told. It
 * holds up its stream until the communicator is aborted. */
void idm_standin_break_next_exchange(void);

IDM_END_C

#endif
