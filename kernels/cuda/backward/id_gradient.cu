/* The gradient of the tables' per-id weights. */
#include "kernels/common/id_gradient.h"
#include "kernels/cuda/backward/backward.cuh"
#include "kernels/cuda/backward/entries.cuh"
#include "kernels/cuda/backward/row_update.cuh"

namespace idm {
namespace {

/* A team per id. */
template <int Width>
__global__ void __launch_bounds__(block_threads, 3)
    write_dots(idm_id_dots_args args, SegmentFinder finder, int lane_bits) {
    const Team team(lane_bits);
    const idm_pool_args &pooled = args.pooled;
    for (int64_t entry = team.index; entry < pooled.bags.id_count; entry += team.count) {
        const BagEntry at(pooled.bags, finder, entry);
        if (!at.slot.weighted) continue;
        const idm_shard *shard = pooled.shards.items + at.slot.shard;
        const int64_t dim = read(&shard->dim), unit = args.sources.unit;
        const void *table = pooled.fetched ? pooled.fetched : read(&shard->weights);
        const idm_dtype dtype = pooled.fetched ? IDM_FP32 : read(&shard->dtype);
        const int64_t row = at.id * (pooled.fetched ? pooled.shards.max_dim : dim);
        const auto dot_with =
            [&](const float *other) { /* or with itself */
                                      return team.tree_over_columns<float, Width>(
                                          dim, [&](int64_t column) {
                                              Floats<Width> products =
                                                  load_weights<Width>(table, dtype, row + column);
                                              const Floats<Width> right =
                                                  other ? read_vector<Width>(other + column)
                                                        : products;
                                              IDM_UNROLL
                                              for (int i = 0; i < Width; i++)
                                                  products.at[i] *= right.at[i];
                                              return products;
                                          });
            };
        const int64_t gradient =
            pooled.bags.any_max
                ? idm_spread_source(&pooled.bags, at.slot.pooling == IDM_MAX, at.bag, entry) * unit
                : at.sample * args.sources.per_sample * unit + at.slot.column;
        idm_id_dot result = {dot_with(args.sources.data + gradient), 1.0f};
        if (const float max_norm = read(&shard->max_norm); max_norm != 0.0f) {
            const float *squares = read(&shard->squares);
            result.scale =
                idm_norm_scale(squares ? read(squares + at.id) : dot_with(nullptr), max_norm);
        }
        if (team.lane == 0) store(args.out + entry, result);
    }
}

/* A thread per bag, which reads 8 bytes for each id and slice. */
__global__ void __launch_bounds__(block_threads, 2) write_gradients(idm_id_gradient_args args) {
    const int64_t bags = args.packed.samples * args.feature_count;
    for (int64_t bag = thread_index(); bag < bags; bag += thread_count())
        idm_write_bag_id_gradient(&args, bag);
}

constexpr const char *step = "the gradient of per-id weights";

} // namespace

void id_dots(idm_backend *backend, const idm_id_dots_args *args) {
    Gpu &gpu = enter(backend);
    const idm_pool_args &pooled = args->pooled;
    const bool vectors = allows_vectors(args->sources.data, args->sources.unit) &&
                         allows_vectors(pooled.fetched, pooled.shards.unit | pooled.shards.max_dim);
    const int lane_bits = lane_bits_for(pooled.shards.max_dim, vectors ? 4 : 1);
    launch(gpu, step, vectors ? write_dots<4> : write_dots<1>,
           striding_grid(gpu, pooled.bags.id_count << lane_bits), *args, SegmentFinder(pooled.bags),
           lane_bits);
}

void id_gradient(idm_backend *backend, const idm_id_gradient_args *args) {
    Gpu &gpu = enter(backend);
    launch(gpu, step, write_gradients,
           striding_grid(gpu, args->packed.samples * args->feature_count), *args);
}

} // namespace idm
