/* What the parts of the stand-in share. */
#ifndef IDM_STANDIN_RUNTIME_HPP
#define IDM_STANDIN_RUNTIME_HPP

#include <standin_queue.hpp>

#include <mutex>

#if defined(__SANITIZE_ADDRESS__)
#define IDM_STANDIN_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define IDM_STANDIN_ASAN
#endif
#endif

namespace standin {

/* Fresh memory holds this: a NaN as a float, and -1 as an integer. */
constexpr unsigned char poison = 0xff;

/* One host thread at a time is inside the runtime. */
std::unique_lock<std::recursive_mutex> lock_runtime();

/* Keeps an error for cudaGetLastError, and returns it. */
cudaError_t record(cudaError_t error);

int current_device();
int64_t setting(const char *variable, int64_t fallback);

/* A device's memory can be touched only while one of these exists. */
class DeviceAccess {
  public:
    explicit DeviceAccess(int device);
    ~DeviceAccess();
    DeviceAccess(const DeviceAccess &) = delete;
    DeviceAccess &operator=(const DeviceAccess &) = delete;

  private:
    int device_;
};

bool is_device_memory(int device, const void *memory, size_t bytes);

/* Runs what is queued, but holds downloads back until the host waits. */
void run_queued(cudaStream_t stream);
void synchronize_device(int device);

/* A held stream runs nothing, and never becomes ready. */
void hold(cudaStream_t stream, bool held);

} // namespace standin

#endif
