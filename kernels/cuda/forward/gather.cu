/* Rows that keys name, out of their shards and back in. A team per row. */
#include "kernels/cuda/forward/forward.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

/* Calls `move(place, column)` for each of a lane's vectors in the row, with its place in
 * the shard. */
template <int Width, class Move>
IDM_DEVICE void for_each_vector(const Team &team, const idm_shard *shard, int64_t row, Move move) {
    const auto dim = static_cast<int>(read(&shard->dim));
    void *weights = read(&shard->weights);
    as_stored<float>(read(&shard->dtype), [&](auto stored) {
        auto *first = static_cast<decltype(stored) *>(weights) + row * dim;
        IDM_KEEP_LOOP
        for (int column = team.lane * Width; column < dim; column += team.lanes * Width)
            move(first + column, column);
    });
}

template <int Width>
__global__ void __launch_bounds__(block_threads)
    gather_kernel(idm_gather_args args, int lane_bits) {
    const Team team(lane_bits);
    for (int64_t i = team.index; i < args.count; i += team.count) {
        const uint64_t key = read(args.keys + i);
        const int64_t index = idm_key_shard(&args.layout, key),
                      row = idm_key_row(&args.layout, key);
        const idm_shard *shard = args.shards.items + index;
        float *to = args.out + i * args.shards.max_dim;
        for_each_vector<Width>(team, shard, row, [&](const auto *from, int column) {
            store_vector(to + column, read_widened<Width>(from));
        });
        if (args.table_keys && team.lane == 0) {
            const int64_t table_row = read(&shard->first_row) + row * read(&shard->row_step);
            store(args.table_keys + i, static_cast<uint64_t>(index) << args.table_row_bits |
                                           static_cast<uint64_t>(table_row));
        }
    }
}

template <int Width>
__global__ void __launch_bounds__(block_threads) store_kernel(idm_store_args args, int lane_bits) {
    const Team team(lane_bits);
    for (int64_t i = team.index; i < args.count; i += team.count) {
        const uint64_t key = read(args.keys + i);
        const float *from = args.rows + i * args.shards.max_dim;
        for_each_vector<Width>(team, args.shards.items + idm_key_shard(&args.layout, key),
                               idm_key_row(&args.layout, key), [&](auto *to, int column) {
                                   store_rounded(to, read_vector<Width>(from + column));
                               });
    }
}

template <class Args>
void launch_teams(idm_backend *backend, const char *step, const Args &args, const float *rows,
                  void (*wide)(Args, int), void (*narrow)(Args, int)) {
    Gpu &gpu = enter(backend);
    const bool vectors = allows_vectors(rows, args.shards.unit | args.shards.max_dim);
    const int lane_bits = lane_bits_for(args.shards.max_dim, vectors ? 4 : 1);
    launch(gpu, step, vectors ? wide : narrow, striding_grid(gpu, args.count << lane_bits), args,
           lane_bits);
}

} // namespace

void gather(idm_backend *backend, const idm_gather_args *args) {
    launch_teams(backend, "gathering rows", *args, args->out, gather_kernel<4>, gather_kernel<1>);
}

void store_rows(idm_backend *backend, const idm_store_args *args) {
    launch_teams(backend, "storing rows", *args, args->rows, store_kernel<4>, store_kernel<1>);
}

} // namespace idm
