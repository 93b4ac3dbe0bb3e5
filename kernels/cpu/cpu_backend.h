/* The CPU backend. */
#ifndef IDM_KERNELS_CPU_CPU_BACKEND_H
#define IDM_KERNELS_CPU_CPU_BACKEND_H

#include "base/threads.h"
#include "kernels/backend.h"

/* The name of the index-th instruction set that this build has and this CPU runs, slowest first;
 * NULL past the last. */
const char *idm_cpu_isa(int index);

/* `isa` is such a name, or NULL for the fastest. `threads` must outlive the backend. */
IDM_NODISCARD idm_status idm_cpu_backend_create(const char *isa, idm_threads *threads,
                                                idm_backend **out, idm_error *error);

#endif
