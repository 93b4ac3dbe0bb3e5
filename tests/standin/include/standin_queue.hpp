/* Work on a stream. It is apart from cuda_runtime.h to spare every kernel file <functional>. */
#ifndef IDM_STANDIN_QUEUE_HPP
#define IDM_STANDIN_QUEUE_HPP

#include <functional>

#include <cuda_runtime.h>

namespace standin {

using Work = std::function<void()>;

cudaError_t enqueue(cudaStream_t stream, Work work);

} // namespace standin

#endif
