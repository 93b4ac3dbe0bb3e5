#include "kernels/cpu/backward/backward.h"
#include "kernels/cpu/backward/gradients.h"
#include "kernels/cpu/backward/group_bags.h"
#include "kernels/cpu/backward/packing.h"

idm_gradient_op IDM_ISA_FP64(idm_data_gradient), IDM_ISA_FP64(idm_factor_gradient),
    IDM_ISA_FP64(idm_extremum_gradient);

static int64_t backward_scratch(idm_backend *backend, const idm_bags *bags,
                                const idm_shards *shards) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    return idm_max(idm_cpu_group_scratch(cpu, bags->id_count),
                   idm_max(IDM_ISA(idm_reduce_scratch)(cpu, shards->max_dim),
                           IDM_ISA(idm_spread_scratch)(cpu, shards->max_dim)));
}

static int64_t data_gradient(idm_backend *backend, const idm_segment_gradient_args *args,
                             void *scratch) {
    return args->rows.dtype == IDM_FP64 ? IDM_ISA_FP64(idm_data_gradient)(backend, args, scratch)
                                        : IDM_ISA(idm_data_gradient)(backend, args, scratch);
}

static int64_t factor_gradient(idm_backend *backend, const idm_segment_gradient_args *args,
                               void *scratch) {
    return args->rows.dtype == IDM_FP64 ? IDM_ISA_FP64(idm_factor_gradient)(backend, args, scratch)
                                        : IDM_ISA(idm_factor_gradient)(backend, args, scratch);
}

static int64_t extremum_gradient(idm_backend *backend, const idm_segment_gradient_args *args,
                                 void *scratch) {
    return args->rows.dtype == IDM_FP64
               ? IDM_ISA_FP64(idm_extremum_gradient)(backend, args, scratch)
               : IDM_ISA(idm_extremum_gradient)(backend, args, scratch);
}

void IDM_ISA(idm_install_backward)(idm_backend_ops *ops) {
    ops->embedding.backward_scratch = backward_scratch;
    ops->embedding.group_bags = idm_cpu_group_bags;
    ops->embedding.group_keys = idm_cpu_group_keys;
    ops->embedding.reduce = IDM_ISA(idm_reduce);
    ops->embedding.spread = IDM_ISA(idm_spread);
    ops->embedding.scatter_scratch = IDM_ISA(idm_scatter_scratch);
    ops->embedding.scatter = IDM_ISA(idm_scatter);
    ops->embedding.shard_starts = IDM_ISA(idm_shard_starts);
    ops->embedding.slice_sums = IDM_ISA(idm_slice_sums);
    ops->embedding.slice_finish = IDM_ISA(idm_slice_finish);
    ops->embedding.pack_scratch = idm_cpu_pack_scratch;
    ops->embedding.count_bags = idm_cpu_count_bags;
    ops->embedding.copy_bags = idm_cpu_copy_bags;
    ops->embedding.copy_entries = idm_cpu_copy_entries;
    ops->embedding.append = idm_cpu_append;
    ops->embedding.id_dots = IDM_ISA(idm_id_dots);
    ops->embedding.id_gradient = IDM_ISA(idm_id_gradient);
    ops->segment.data_gradient = data_gradient;
    ops->segment.factor_gradient = factor_gradient;
    ops->segment.extremum_gradient = extremum_gradient;
}
