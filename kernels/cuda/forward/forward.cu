#include "kernels/cuda/forward/forward.cuh"

namespace idm {
namespace {

int64_t scratch(idm_backend *backend, const idm_bags *bags, const idm_shards *shards) {
    const int64_t count = bags->samples * bags->slot_count;
    return idm_max(offsets_scratch(enter(backend), count), pool_scratch(*bags, *shards));
}

} // namespace

void install_forward(idm_backend_ops &ops) {
    ops.embedding.forward_scratch = scratch;
    ops.embedding.offsets = offsets;
    ops.embedding.requests = requests;
    ops.embedding.pool = pool;
    ops.embedding.gather = gather;
    ops.embedding.store = store_rows;
    ops.largest_magnitude = largest_magnitude;
    ops.segment.check = check;
    ops.segment.reduce = segment_reduce;
    ops.segment.activate = activate;
}

} // namespace idm
