/* The CPU's reductions from entries to segments. */
#ifndef IDM_KERNELS_CPU_FORWARD_FORWARD_H
#define IDM_KERNELS_CPU_FORWARD_FORWARD_H

#include "kernels/cpu/vector_ops.h"

int64_t IDM_ISA(idm_pool_scratch)(const idm_cpu *cpu);
void IDM_ISA(idm_pool)(idm_backend *backend, const idm_pool_args *args, void *scratch);

#endif
