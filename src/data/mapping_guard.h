/* Keeps the process alive when a mapped file is cut short, or its disk fails.
 *
 * The kernel reports that only by SIGBUS, and a system call for each sample would cost several
 * times as much as reading it. So a handler is installed for as long as any range is guarded. It
 * replaces a range that faults by zeros and notes the fault. Every other SIGBUS goes to the handler
 * that was there before. A thread that reads a range must not block the signal. */
#ifndef IDM_DATA_MAPPING_GUARD_H
#define IDM_DATA_MAPPING_GUARD_H

#include <stdbool.h>
#include <stddef.h>

typedef struct idm_mapping_guard idm_mapping_guard;

/* Takes over a range that mmap() gave. Without memory it returns NULL, and unmaps the range. */
idm_mapping_guard *idm_guard_mapping(void *start, size_t size);

/* Unmaps the range. It accepts NULL. */
void idm_mapping_guard_release(idm_mapping_guard *guard);

/* Whether the range now reads as zeros. Any thread may ask. */
bool idm_mapping_has_faulted(const idm_mapping_guard *guard);

#endif
