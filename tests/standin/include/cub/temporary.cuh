/* CUB's convention for temporary storage. */
#ifndef IDM_STANDIN_CUB_TEMPORARY_CUH
#define IDM_STANDIN_CUB_TEMPORARY_CUH

#include <standin_queue.hpp>

#include <utility>

namespace standin {

/* Without storage, only asks for `needed` bytes. Otherwise queues `work`, and spoils the storage
 * before it. Like CUB, it takes an error that the runtime still holds for its own. */
inline cudaError_t with_temporary(void *storage, size_t &bytes, size_t needed, cudaStream_t stream,
                                  Work work) {
    if (!storage) {
        bytes = needed;
        return cudaSuccess;
    }
    if (bytes < needed) return cudaErrorInvalidValue;
    cudaError_t result = cudaGetLastError();
    if (result == cudaSuccess) result = cudaMemsetAsync(storage, 0xff, needed, stream);
    return result == cudaSuccess ? enqueue(stream, std::move(work)) : result;
}

template <class T>
void require_device_array(const T *array, size_t count, const char *what) {
    require_device_memory(array, count * sizeof(T), what);
}

} // namespace standin

#endif
