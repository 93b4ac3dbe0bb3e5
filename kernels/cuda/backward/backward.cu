#include "kernels/cuda/backward/backward.cuh"

namespace idm {
namespace {

int64_t scratch(idm_backend *backend, const idm_bags *bags, const idm_shards *shards) {
    Gpu &gpu = enter(backend);
    return idm_max(group_scratch(gpu, bags->samples * bags->slot_count, bags->id_count),
                   idm_max(reduce_scratch(gpu, bags->id_count, shards->max_dim),
                           spread_scratch(*bags, *shards)));
}

} // namespace

void install_backward(idm_backend_ops &ops) {
    ops.embedding.backward_scratch = scratch;
    ops.embedding.group_bags = group_bags;
    ops.embedding.group_keys = group_keys;
    ops.embedding.reduce = reduce;
    ops.embedding.spread = spread;
    ops.embedding.scatter_scratch = scatter_scratch;
    ops.embedding.scatter = scatter;
    ops.embedding.shard_starts = shard_starts;
    ops.embedding.slice_sums = slice_sums;
    ops.embedding.slice_finish = slice_finish;
    ops.embedding.pack_scratch = pack_scratch;
    ops.embedding.count_bags = count_bags;
    ops.embedding.copy_bags = copy_bags;
    ops.embedding.copy_entries = copy_entries;
    ops.embedding.append = append;
    ops.embedding.id_dots = id_dots;
    ops.embedding.id_gradient = id_gradient;
    ops.segment.data_gradient = data_gradient;
    ops.segment.factor_gradient = factor_gradient;
    ops.segment.extremum_gradient = extremum_gradient;
}

} // namespace idm
