/* The floating-point mode of the contract: round to nearest even, subnormals kept, no traps. */
#ifndef IDM_BASE_FLOAT_MODE_H
#define IDM_BASE_FLOAT_MODE_H

#include <fenv.h>

typedef struct idm_float_mode {
    fenv_t callers;
} idm_float_mode;

/* Every public function that computes brackets its work with these two. */
idm_float_mode idm_float_mode_enter(void);
void idm_float_mode_leave(const idm_float_mode *saved);

#endif
