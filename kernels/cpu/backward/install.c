#include "kernels/cpu/backward/backward.h"
#include "kernels/cpu/backward/group_bags.h"

static int64_t scratch(idm_backend *backend, const idm_bags *bags, const idm_shards *shards) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    return idm_max(idm_cpu_group_scratch(cpu, bags->id_count),
                   idm_max(IDM_ISA(idm_reduce_scratch)(cpu, shards->max_dim), IDM_ISA(idm_spread_scratch)(cpu, shards->max_dim)));
}

void IDM_ISA(idm_install_backward)(idm_backend_ops *ops) {
    ops->backward_scratch = scratch;
    ops->group_bags = idm_cpu_group_bags;
    ops->group_keys = idm_cpu_group_keys;
    ops->reduce = IDM_ISA(idm_reduce);
    ops->spread = IDM_ISA(idm_spread);
    ops->scatter_scratch = IDM_ISA(idm_scatter_scratch);
    ops->scatter = IDM_ISA(idm_scatter);
}
