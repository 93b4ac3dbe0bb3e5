/* The entries that a safe lookup keeps. The others take no place in a run, so they have to go
 * before a segment can be cut. */
#ifndef IDM_KERNELS_CPU_FORWARD_SAFE_ENTRIES_H
#define IDM_KERNELS_CPU_FORWARD_SAFE_ENTRIES_H

#include "kernels/cpu/cpu.h"

/* `offsets` are those of a check without a fault. Turns `segments` into ones by offsets, with
 * nothing to drop. Without memory in the allocator, it only counts the bytes. */
void idm_keep_safe_entries(const idm_cpu *cpu, const idm_segment_reduce_args *args,
                           int64_t *offsets, idm_scratch_allocator *allocator,
                           idm_segments *segments);

#endif
