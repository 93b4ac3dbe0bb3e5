#include "base/float_mode.h"

idm_float_mode idm_float_mode_enter(void) {
    idm_float_mode saved;
    fegetenv(&saved.callers);
    /* The default environment also clears flush-to-zero and denormals-are-zero. */
    fesetenv(FE_DFL_ENV);
    return saved;
}

void idm_float_mode_leave(const idm_float_mode *saved) { fesetenv(&saved->callers); }
