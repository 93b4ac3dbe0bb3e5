#ifndef IDM_STANDIN_CUB_DEVICE_SCAN_CUH
#define IDM_STANDIN_CUB_DEVICE_SCAN_CUH

#include <iterator>
#include <type_traits>

#include <cub/temporary.cuh>

namespace cub {

struct DeviceScan {
    /* Sums in the input's type, as CUB does. */
    template <class Input, class Output>
    static cudaError_t ExclusiveSum(void *storage, size_t &bytes, Input in, Output *out,
                                    int64_t items, cudaStream_t stream) {
        using Sum = typename std::iterator_traits<Input>::value_type;
        static_assert(std::is_integral_v<Sum>, "CUB's float scans do not repeat");
        const auto count = static_cast<size_t>(items);
        return standin::with_temporary(storage, bytes, count / 64 + 1023, stream, [=] {
            standin::require_device_array(out, count, "a scan's output");
            Sum sum = 0;
            for (int64_t i = 0; i < items; i++) {
                const Sum item = *(in + i);
                out[i] = sum;
                sum += item;
            }
        });
    }
};

} // namespace cub

#endif
