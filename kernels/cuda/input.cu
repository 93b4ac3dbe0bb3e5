/* The GPU's input ops. A team takes one bag, with about as many lanes as the mean bag has ids. */
#include "kernels/common/input.h"
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

/* A thread per bag. Neighbours read neighbouring lengths of a feature-major input. */
__global__ void __launch_bounds__(block_threads) lengths_kernel(idm_lengths_args args) {
    bool good = true;
    for (int64_t i = thread_index(); i < args.samples * args.features; i += thread_count())
        good &= args.offsets ? idm_take_length(&args, i / args.features, i % args.features)
                             : idm_take_length(&args, i % args.samples, i / args.samples);
    if (!good) atomicMax(args.fault, 1u);
}

__global__ void __launch_bounds__(block_threads)
    import_kernel(idm_import_args args, int lane_bits) {
    const Team team(lane_bits);
    const int64_t features = args.order.features;
    bool good = idm_ends_are_good(&args.order);
    for (int64_t bag = team.index; good && bag < args.order.samples * features; bag += team.count)
        good = idm_import_bag(&args, bag / features, bag % features, team.lane, team.lanes);
    if (!good) atomicMax(args.fault, 1u);
}

__global__ void __launch_bounds__(block_threads) split_kernel(idm_split_args args) {
    for (int64_t i = thread_index(); i <= args.bags * args.slots; i += thread_count())
        args.out[i] = idm_split_offset(&args, i);
}

__global__ void __launch_bounds__(block_threads)
    entries_kernel(idm_entries_args args, int lane_bits) {
    const Team team(lane_bits);
    for (int64_t bag = team.index; bag < args.order.samples * args.order.features;
         bag += team.count) {
        const idm_entries_copy copy = idm_entries_of(&args, bag);
        team.copy_row(copy.to, copy.from, copy.count);
    }
}

int64_t scan_scratch(idm_backend *backend, int64_t count) {
    return offsets_scratch(enter(backend), count);
}

void lengths(idm_backend *backend, const idm_lengths_args *args) {
    Gpu &gpu = enter(backend);
    clear(gpu, args->fault, sizeof *args->fault);
    launch(gpu, "reading lengths", lengths_kernel,
           striding_grid(gpu, args->samples * args->features), *args);
}

/* For a team that moves `per_id` floats for each id of its bag, `width` at a time. */
int lane_bits_of(const idm_bag_order &order, int64_t per_id, int width) {
    const int64_t bags = idm_max(order.samples * order.features, 1);
    return lane_bits_for(idm_max(idm_ceil_div(order.id_count, bags), 1) * per_id, width);
}

void import_bags(idm_backend *backend, const idm_import_args *args) {
    Gpu &gpu = enter(backend);
    const int lane_bits = lane_bits_of(args->order, 1, 1);
    clear(gpu, args->fault, sizeof *args->fault);
    launch(gpu, "checking ids", import_kernel,
           striding_grid(gpu, args->order.samples * args->order.features << lane_bits), *args,
           lane_bits);
}

void split_bags(idm_backend *backend, const idm_split_args *args) {
    Gpu &gpu = enter(backend);
    launch(gpu, "splitting bags", split_kernel, striding_grid(gpu, args->bags * args->slots + 1),
           *args);
}

void copy_entries(idm_backend *backend, const idm_entries_args *args) {
    Gpu &gpu = enter(backend);
    if (args->order.id_count == 0) return;
    const int lane_bits = lane_bits_of(args->order, args->dim, args->dim % 4 == 0 ? 4 : 1);
    launch(gpu, "copying a vector per id", entries_kernel,
           striding_grid(gpu, args->order.samples * args->order.features << lane_bits), *args,
           lane_bits);
}

} // namespace

void install_input(idm_input_ops &ops) {
    ops = {scan_scratch, lengths, import_bags, split_bags, copy_entries};
}

} // namespace idm
