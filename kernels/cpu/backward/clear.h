#ifndef IDM_KERNELS_CPU_BACKWARD_CLEAR_H
#define IDM_KERNELS_CPU_BACKWARD_CLEAR_H

#include "kernels/cpu/cpu.h"

/* Writes zeros, on all threads. */
void idm_cpu_clear(const idm_cpu *cpu, void *memory, int64_t bytes);

#endif
