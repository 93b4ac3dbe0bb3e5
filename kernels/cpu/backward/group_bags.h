/* Grouping the trainer's terms by row, which is the same for every instruction set. */
#ifndef IDM_KERNELS_CPU_BACKWARD_GROUP_BAGS_H
#define IDM_KERNELS_CPU_BACKWARD_GROUP_BAGS_H

#include "kernels/cpu/cpu.h"

int64_t idm_cpu_group_scratch(const idm_cpu *cpu, int64_t ids);
void idm_cpu_group_bags(idm_backend *backend, const idm_group_bags_args *args, void *scratch);
void idm_cpu_group_keys(idm_backend *backend, const idm_group_keys_args *args, void *scratch);

#endif
