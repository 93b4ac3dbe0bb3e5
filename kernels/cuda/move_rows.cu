/* Raw copies between records and the slots of a shard's arrays, and the slots' names. */
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/store_ops.h"

namespace idm {
namespace {

template <class Word>
IDM_DEVICE void copy_words(const Team &team, void *to, const void *from, int64_t bytes) {
    for (int64_t i = team.lane; i < bytes / int64_t{sizeof(Word)}; i += team.lanes)
        static_cast<Word *>(to)[i] = static_cast<const Word *>(from)[i];
}

/* A team per record, which copies each array in the widest words that its layout allows. */
__global__ void __launch_bounds__(block_threads)
    move_rows_kernel(idm_move_rows_args args, int lane_bits) {
    const Team team(lane_bits);
    for (int64_t i = team.index; i < args.count; i += team.count) {
        const int64_t slot = args.slots[i];
        if (slot < 0) continue;
        IDM_UNROLL
        for (int a = 0; a < IDM_MAX_ROW_ARRAYS; a++) {
            const idm_row_array array = args.arrays[a];
            if (array.bytes == 0) continue;
            char *in_slot = static_cast<char *>(array.data) + slot * array.bytes;
            char *in_record = static_cast<char *>(args.records) + i * args.stride + array.offset;
            char *to = args.to_slots ? in_slot : in_record;
            const char *from = args.to_slots ? in_record : in_slot;
            const int64_t sizes = array.bytes | array.offset | args.stride;
            if (sizes % 8 == 0)
                copy_words<uint64_t>(team, to, from, array.bytes);
            else if (sizes % 4 == 0)
                copy_words<uint32_t>(team, to, from, array.bytes);
            else
                copy_words<uint16_t>(team, to, from, array.bytes);
        }
    }
}

void move_rows(idm_backend *backend, const idm_move_rows_args *args) {
    Gpu &gpu = enter(backend);
    int64_t widest = 1;
    for (const idm_row_array &array : args->arrays) widest = idm_max(widest, array.bytes);
    const int lane_bits = lane_bits_for(widest, sizeof(uint64_t));
    launch(gpu, "moving rows", move_rows_kernel, striding_grid(gpu, args->count << lane_bits),
           *args, lane_bits);
}

__global__ void __launch_bounds__(block_threads) name_slots_kernel(idm_name_slots_args args) {
    for (int64_t i = thread_index(); i < args.count; i += thread_count()) idm_name_slot(&args, i);
}

void name_slots(idm_backend *backend, const idm_name_slots_args *args) {
    Gpu &gpu = enter(backend);
    launch(gpu, "naming slots", name_slots_kernel, striding_grid(gpu, args->count), *args);
}

} // namespace
} // namespace idm

const idm_store_ops idm_cuda_store_ops = {idm::move_rows, idm::name_slots};
