/* Adds the stand-in to kernels/cpu/instruction_sets.c. */
#include "kernels/backend.h"

void idm_install_avx512_standin(idm_backend_ops *ops);

#define IDM_TEST_INSTRUCTION_SET                                                                   \
    { "avx512-standin", always, idm_install_avx512_standin }
