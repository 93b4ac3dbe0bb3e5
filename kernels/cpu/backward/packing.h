/* The CPU's ops that get a batch's ids ready for their owners. */
#ifndef IDM_KERNELS_CPU_BACKWARD_PACKING_H
#define IDM_KERNELS_CPU_BACKWARD_PACKING_H

#include "kernels/cpu/cpu.h"

int64_t idm_cpu_pack_scratch(idm_backend *backend, const idm_pack_args *args);
void idm_cpu_count_bags(idm_backend *backend, const idm_pack_args *args, void *scratch);
void idm_cpu_copy_bags(idm_backend *backend, const idm_pack_args *args);
void idm_cpu_copy_entries(idm_backend *backend, const idm_entries_args *args);
void idm_cpu_append(idm_backend *backend, const idm_append_args *args);

#endif
