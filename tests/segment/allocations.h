/* Counts the allocations of the program and its static libraries, through the linker's --wrap. */
#ifndef IDM_TESTS_SEGMENT_ALLOCATIONS_H
#define IDM_TESTS_SEGMENT_ALLOCATIONS_H

#include <stdint.h>

int64_t allocations_so_far(void);

#endif
