/* Gets a batch's ids ready for their owners. */
#include "kernels/cuda/backward/backward.cuh"
#include "kernels/cuda/backward/entries.cuh"

namespace idm {
namespace {

/* The two offsets of the bag that a packed bag is a copy of. An owner's packed bags begin at
 * samples times its first move, so bag / samples is one of that owner's moves. */
IDM_DEVICE const int64_t *bounds_of(const idm_pack_args &args, int64_t bag) {
    const idm_bag_move owner = read(args.moves + bag / args.samples);
    const int64_t within = bag - args.samples * owner.owner_first;
    const int64_t sample = within / owner.owner_count;
    const int64_t move = owner.owner_first + within - sample * owner.owner_count;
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

__global__ void __launch_bounds__(block_threads) write_labels(idm_label_args args) {
    for (int64_t i = thread_index(); i < args.count; i += thread_count()) {
        store(args.out_keys + i, read(args.keys + i));
        store(args.out_labels + i, args.label);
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

void label_keys(idm_backend *backend, const idm_label_args *args) {
    Gpu &gpu = enter(backend);
    launch(gpu, "joining the rows of several lookups", write_labels,
           striding_grid(gpu, args->count), *args);
}

} // namespace idm
