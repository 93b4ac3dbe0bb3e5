#ifndef IDM_STANDIN_CUB_DEVICE_RUN_LENGTH_ENCODE_CUH
#define IDM_STANDIN_CUB_DEVICE_RUN_LENGTH_ENCODE_CUH

#include <type_traits>

#include <cub/temporary.cuh>

namespace cub {

struct DeviceRunLengthEncode {
    template <class Key, class Unique, class Length, class Count>
    static cudaError_t Encode(void *storage, size_t &bytes, const Key *in, Unique *unique,
                              Length *lengths, Count *run_count, int items, cudaStream_t stream) {
        static_assert(std::is_integral_v<Key>);
        const auto count = static_cast<size_t>(items);
        return standin::with_temporary(storage, bytes, count / 64 + 1023, stream, [=] {
            standin::require_device_array(in, count, "keys to encode");
            standin::require_device_array(run_count, 1, "the count of runs");
            size_t runs = 0;
            for (size_t i = 0; i < count; i++) runs += i == 0 || in[i] != in[i - 1];
            standin::require_device_array(unique, runs, "unique keys");
            standin::require_device_array(lengths, runs, "run lengths");
            for (size_t i = 0, run = 0; run < runs; run++) {
                unique[run] = in[i];
                for (lengths[run] = 0; i < count && in[i] == unique[run]; i++) lengths[run]++;
            }
            *run_count = static_cast<Count>(runs);
        });
    }
};

} // namespace cub

#endif
