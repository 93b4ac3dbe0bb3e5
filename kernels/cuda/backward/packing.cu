/* Gets a batch's ids ready for their owners. */
#include "kernels/cuda/backward/backward.cuh"
#include "kernels/cuda/backward/entries.cuh"

namespace idm {
namespace {

/* The two offsets of the bag that a packed bag is a copy of. */
IDM_DEVICE const int64_t *bounds_of(const idm_pack_args &args, int64_t bag) {
    int64_t move = 0;
    const int64_t sample = idm_unpack_bag(args.moves, args.samples, bag, &move);
    return args.offsets + sample * args.features + read(&args.moves[move].feature);
}

/* A thread per packed bag. */
__global__ void __launch_bounds__(block_threads) write_lengths(idm_pack_args args) {
    const int64_t bags = args.samples * args.move_count;
    for (int64_t bag = thread_index(); bag < bags; bag += thread_count()) {
        const int64_t *bounds = bounds_of(args, bag);
        store(args.packed_lengths + bag, static_cast<uint32_t>(read(bounds + 1) - read(bounds)));
    }
}

/* A thread per owner. */
__global__ void __launch_bounds__(block_threads) write_owner_starts(idm_pack_args args) {
    for (int64_t owner = thread_index(); owner <= args.owners; owner += thread_count())
        store(args.owner_starts + owner,
              read(args.packed_offsets + args.samples * read(args.owner_moves + owner)));
}

/* A thread per packed id, so that long bags cost no more than short ones. */
__global__ void __launch_bounds__(block_threads)
    write_ids(idm_pack_args args, SegmentFinder finder) {
    for (int64_t to = thread_index(); to < args.packed_count; to += thread_count()) {
        const int64_t bag = finder.of(to);
        const int64_t from = read(bounds_of(args, bag)) + to - finder.start(bag);
        store(args.packed_ids + to, read(args.ids + from));
        if (args.weights) store(args.packed_weights + to, read(args.weights + from));
    }
}

/* A team per packed id. */
__global__ void __launch_bounds__(block_threads)
    move_entries(idm_entries_args args, SegmentFinder finder, int lane_bits) {
    const Team team(lane_bits);
    for (int64_t entry = team.index; entry < args.packed_count; entry += team.count) {
        const int64_t bag = finder.of(entry);
        int64_t width = 0;
        float *theirs =
            idm_callers_entries(&args, bag, &width) + (entry - finder.start(bag)) * args.dim;
        float *ours = args.packed + entry * args.packed_stride;
        team.copy_row(args.to_caller ? theirs : ours, args.to_caller ? ours : theirs, width);
    }
}

constexpr const char *packing_step = "packing bags by owner";

} // namespace

int64_t pack_scratch(idm_backend *backend, const idm_pack_args *args) {
    return offsets_scratch(enter(backend), args->samples * args->move_count);
}

void count_bags(idm_backend *backend, const idm_pack_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    const idm_offsets_args scan = {args->packed_lengths, args->samples * args->move_count,
                                   args->packed_offsets};
    launch(gpu, packing_step, write_lengths, striding_grid(gpu, scan.count), *args);
    offsets(backend, &scan, scratch);
    launch(gpu, packing_step, write_owner_starts, striding_grid(gpu, args->owners + 1), *args);
}

void copy_bags(idm_backend *backend, const idm_pack_args *args) {
    Gpu &gpu = enter(backend);
    launch(
        gpu, packing_step, write_ids, striding_grid(gpu, args->packed_count), *args,
        SegmentFinder(args->packed_offsets, args->samples * args->move_count, args->packed_count));
}

void copy_entries(idm_backend *backend, const idm_entries_args *args) {
    Gpu &gpu = enter(backend);
    if (args->packed_count == 0) return;
    const int lane_bits = lane_bits_for(args->packed_stride, args->dim % 4 == 0 ? 4 : 1);
    launch(
        gpu, "copying a vector per id", move_entries,
        striding_grid(gpu, args->packed_count << lane_bits), *args,
        SegmentFinder(args->packed_offsets, args->samples * args->move_count, args->packed_count),
        lane_bits);
}

} // namespace idm
