/* What the parts of the stand-in share. */
#ifndef IDM_STANDIN_RUNTIME_HPP
#define IDM_STANDIN_RUNTIME_HPP

#include <standin_queue.hpp>

#include <mutex>

#include "tests/standin/standin.h"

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

/* Adds to one of the counts that tests read. */
void count(int64_t idm_standin_counts::*which, size_t amount = 1);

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

/* Addresses of the current device that have no memory until some is mapped; NULL if none are left.
 */
void *reserve_addresses(size_t bytes);
void free_addresses(const void *first);
bool is_reserved(const void *memory, size_t bytes);
bool is_mapped(const void *memory, size_t bytes);

size_t available_on(int device);

bool is_pinned(const void *memory);

/* Takes bytes from what a device has free, or with a negative number gives them back. */
void occupy(int device, ptrdiff_t bytes);

/* As enqueue, for the launch of a graph. */
cudaError_t enqueue_graph(cudaStream_t stream, Work work);

/* Holds a stream up until `passes` returns true. That is asked only once the stream has reached
 * it, and until it says yes. */
void enqueue_gate(cudaStream_t stream, std::function<bool()> passes);

/* Runs each stream up to its last gate, as far as it can. Returns whether none is left. */
bool run_through_gates();

/* Blocks for as long as a gate does. */
cudaError_t synchronize_device(int device);

/* Sleeps between two polls. */
void nap();

/* Applies the fault that a test has chosen for a call. Returns whether the call alone fails. */
bool call_fails(const char *call);

/* A halted GPU runs nothing more. The host learns of it at the end of a wait, which returns the
 * error, and from then on in every call. */
void halt_gpu();
bool gpu_is_halted();
bool gpu_failure_is_known();
cudaError_t end_wait();

/* Work that is now queued behind a gate will halt the GPU. */
void doom_work_behind_gates();

} // namespace standin

/* The first statement of a CUDA function that does nothing if it fails. */
#define IDM_STANDIN_CALL()                                                                         \
    if (const cudaError_t refused = standin::begin_call(__func__)) return refused

#endif
