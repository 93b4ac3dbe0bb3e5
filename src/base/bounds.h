/* The largest sizes that the tables and a config accept. */
#ifndef IDM_BASE_BOUNDS_H
#define IDM_BASE_BOUNDS_H

#include <stdint.h>

#define IDM_MAX_BATCH ((int64_t)1 << 24) /* so that fp32 holds the count exactly */
#define IDM_MAX_ROWS ((int64_t)1 << 40)

#endif
