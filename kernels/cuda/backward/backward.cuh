/* The GPU's backward ops, which take the gradients of bags or segments back to their rows. */
#ifndef IDM_KERNELS_CUDA_BACKWARD_BACKWARD_CUH
#define IDM_KERNELS_CUDA_BACKWARD_BACKWARD_CUH

#include <initializer_list>

#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/types.cuh"

namespace idm {

void group_bags(idm_backend *backend, const idm_group_bags_args *args, void *scratch);
void group_keys(idm_backend *backend, const idm_group_keys_args *args, void *scratch);
void reduce(idm_backend *backend, const idm_reduce_args *args, void *scratch);
void spread(idm_backend *backend, const idm_spread_args *args, void *scratch);
void scatter(idm_backend *backend, const idm_scatter_args *args, void *scratch);

void shard_starts(idm_backend *backend, const idm_shard_starts_args *args);
void slice_sums(idm_backend *backend, const idm_slice_args *args);
void slice_finish(idm_backend *backend, const idm_slice_args *args);

int64_t pack_scratch(idm_backend *backend, const idm_pack_args *args);
void count_bags(idm_backend *backend, const idm_pack_args *args, void *scratch);
void copy_bags(idm_backend *backend, const idm_pack_args *args);
void copy_entries(idm_backend *backend, const idm_entries_args *args);
void append(idm_backend *backend, const idm_append_args *args);
void id_dots(idm_backend *backend, const idm_id_dots_args *args);
void id_gradient(idm_backend *backend, const idm_id_gradient_args *args);

idm_gradient_op data_gradient, factor_gradient, extremum_gradient;

/* The nondeterministic form of the `data_gradient` op. It needs at least one entry. */
int64_t scatter_data_gradient(Gpu &gpu, const idm_segment_gradient_args &args, Scratch scratch);

int64_t spread_scratch(const idm_bags &bags, const idm_shards &shards);
int64_t scatter_scratch(idm_backend *backend, const idm_bags *bags, const idm_shards *shards);
int64_t group_scratch(Gpu &gpu, int64_t bags, int64_t terms);
int64_t reduce_scratch(Gpu &gpu, int64_t terms, int64_t max_dim);

/* Calls `use` with the RowType for a kernel that moves rows of the gradient and of `arrays`. Eight
 * short values would take a fold's stack past the 1 KiB that CUDA sets aside for a thread. One
 * double fills the memory's bandwidth, which spares a set of kernels. */
template <class Use>
void with_gradient_type(const idm_segment_gradient_args &args,
                        std::initializer_list<const void *> arrays, Use use) {
    auto address_bits = reinterpret_cast<uintptr_t>(args.gradient);
    for (const void *array : arrays) address_bits |= reinterpret_cast<uintptr_t>(array);
    with_storage(args.rows.dtype, [&](auto value) {
        using Stored = decltype(value);
        constexpr int width = std::is_same_v<Stored, double> ? 1 : 4;
        if (args.rows.dim % width == 0 && address_bits % (width * sizeof value) == 0)
            use(RowType<Stored, width>{});
        else
            use(RowType<Stored, 1>{});
    });
}

} // namespace idm

#endif
