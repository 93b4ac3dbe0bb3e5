/* What tests may ask of the stand-in beyond CUDA and NCCL. */
#ifndef IDM_STANDIN_STANDIN_H
#define IDM_STANDIN_STANDIN_H

#include "idembed/status.h"

IDM_BEGIN_C

/* This process's next NCCL exchange meets a network error: it holds up its stream until the
 * communicator is aborted. */
void idm_standin_break_next_exchange(void);

IDM_END_C

#endif
