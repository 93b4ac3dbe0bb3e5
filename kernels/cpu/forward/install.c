#include "kernels/cpu/forward/check.h"
#include "kernels/cpu/forward/forward.h"

static int64_t scratch(idm_backend *backend, const idm_bags *bags, const idm_shards *shards) {
    (void)bags, (void)shards;
    return IDM_ISA(idm_pool_scratch)(idm_cpu_of(backend));
}

void IDM_ISA(idm_install_forward)(idm_backend_ops *ops) {
    ops->forward_scratch = scratch;
    ops->check = IDM_ISA(idm_check);
    ops->pool = IDM_ISA(idm_pool);
}
