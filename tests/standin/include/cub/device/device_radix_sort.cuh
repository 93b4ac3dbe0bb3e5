#ifndef IDM_STANDIN_CUB_DEVICE_RADIX_SORT_CUH
#define IDM_STANDIN_CUB_DEVICE_RADIX_SORT_CUH

#include <algorithm>
#include <type_traits>
#include <vector>

#include <cub/temporary.cuh>

namespace cub {

struct DeviceRadixSort {
    template <class Key, class Value>
    static cudaError_t SortPairs(void *storage, size_t &bytes, const Key *keys_in, Key *keys_out,
                                 const Value *values_in, Value *values_out, uint32_t items,
                                 int begin_bit, int end_bit, cudaStream_t stream) {
        static_assert(std::is_unsigned_v<Key>);
        constexpr int key_bits = 8 * sizeof(Key);
        if (begin_bit < 0 || end_bit <= begin_bit || end_bit > key_bits)
            standin::fault("a sort on bits %d to %d", begin_bit, end_bit);
        const auto count = static_cast<size_t>(items);
        const size_t needed = count * (sizeof(Key) + sizeof(Value)) + 1023;
        return standin::with_temporary(storage, bytes, needed, stream, [=] {
            if (keys_in == keys_out || values_in == values_out) standin::fault("a sort in place");
            standin::require_device_array(keys_in, count, "a sort's keys");
            standin::require_device_array(keys_out, count, "sorted keys");
            standin::require_device_array(values_in, count, "a sort's values");
            standin::require_device_array(values_out, count, "sorted values");
            const Key mask = ~Key{0} >> (key_bits - (end_bit - begin_bit));
            std::vector<std::pair<Key, size_t>> order(count);
            for (size_t i = 0; i < count; i++) order[i] = {keys_in[i] >> begin_bit & mask, i};
            std::sort(order.begin(), order.end());
            for (size_t i = 0; i < count; i++) {
                keys_out[i] = keys_in[order[i].second];
                values_out[i] = values_in[order[i].second];
            }
        });
    }
};

} // namespace cub

#endif
