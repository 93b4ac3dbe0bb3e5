/* Unsorted ids, put in order by a stable counting sort of one or two digits. */
#ifndef IDM_KERNELS_CPU_FORWARD_SORT_IDS_H
#define IDM_KERNELS_CPU_FORWARD_SORT_IDS_H

#include "kernels/cpu/cpu.h"

/* Segment s has the items from offsets[s] to offsets[s + 1]. An entry's item is its number, or its
 * 32-bit value if those are given. */
typedef struct idm_sorted_ids {
    int64_t *offsets;
    uint32_t *items;
} idm_sorted_ids;

/* Returns false if an id is too large. Without memory in the carver, it only counts the bytes. */
bool idm_sort_ids(const idm_cpu *cpu, const idm_segments *segments, const void *values,
                  idm_carver *carver, idm_sorted_ids *sorted);

#endif
