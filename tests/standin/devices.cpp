/* Devices, settings and errors. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tests/standin/runtime.hpp"

namespace standin {
namespace {

thread_local int selected_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

int device_count() { return static_cast<int>(setting("IDM_STANDIN_DEVICES", 8)); }

/* As 90 for sm_90. The kernels count as built for sm_80 and later. */
int capability() { return static_cast<int>(setting("IDM_STANDIN_CAPABILITY", 90)); }

} // namespace

void fault(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("CUDA stand-in: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

int64_t setting(const char *variable, int64_t fallback) {
    const char *text = getenv(variable);
    if (!text) return fallback;
    char *end = nullptr;
    const int64_t value = strtoll(text, &end, 10);
    if (end == text || *end != '\0' || value < 0) fault("%s is '%s', not a count", variable, text);
    return value;
}

std::unique_lock<std::recursive_mutex> lock_runtime() {
    static std::recursive_mutex mutex;
    return std::unique_lock(mutex);
}

cudaError_t record(cudaError_t error) { return last_error = error; }

int current_device() { return selected_device; }

cudaError_t find_kernel() {
    if (const cudaError_t refused = begin_call("cudaFuncGetAttributes")) return refused;
    return capability() >= 80 ? cudaSuccess : record(cudaErrorNoKernelImageForDevice);
}

void nap() {
    const timespec length = {0, 100000};
    nanosleep(&length, nullptr);
}

} // namespace standin

using namespace standin;

/* As without a driver, a failure leaves the count unwritten. */
cudaError_t cudaGetDeviceCount(int *count) {
    if (call_fails(__func__)) return record(cudaErrorUnknown);
    if (device_count() == 0) return record(cudaErrorNoDevice);
    *count = device_count();
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (call_fails(__func__)) return record(cudaErrorUnknown);
    if (device < 0 || device >= device_count()) return record(cudaErrorInvalidDevice);
    selected_device = device;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    if (call_fails(__func__)) return record(cudaErrorUnknown);
    *device = selected_device;
    return cudaSuccess;
}

/* With few multiprocessors, small tests already reach the large tiles and the striding loops. */
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    IDM_STANDIN_CALL();
    if (device < 0 || device >= device_count()) return record(cudaErrorInvalidDevice);
    *properties = {};
    snprintf(properties->name, sizeof properties->name, "host stand-in");
    memcpy(properties->uuid.bytes, &device, sizeof device);
    properties->major = capability() / 10;
    properties->minor = capability() % 10;
    properties->multiProcessorCount = static_cast<int>(setting("IDM_STANDIN_MULTIPROCESSORS", 4));
    return cudaSuccess;
}

cudaError_t cudaGetLastError() {
    const cudaError_t error = last_error;
    last_error = cudaSuccess;
    return gpu_failure_is_known() ? cudaErrorIllegalAddress : error;
}

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaSuccess:
        return "no error";
    case cudaErrorInvalidValue:
        return "invalid argument";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInvalidConfiguration:
        return "invalid configuration argument";
    case cudaErrorInsufficientDriver:
        return "the driver is too old";
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorNoKernelImageForDevice:
        return "no kernel image is available for execution on the device";
    case cudaErrorIllegalAddress:
        return "an illegal memory access was encountered";
    case cudaErrorUnknown:
        break;
    case cudaErrorNoDevice:
        return "the host stand-in has no devices";
    case cudaErrorInvalidDevice:
        return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle:
        return "invalid resource handle";
    case cudaErrorIllegalState:
        return "not possible in the present state";
    case cudaErrorNotReady:
        return "device not ready";
    case cudaErrorStreamCaptureUnsupported:
    case cudaErrorStreamCaptureInvalidated:
    case cudaErrorStreamCaptureUnmatched:
    case cudaErrorStreamCaptureUnjoined:
    case cudaErrorStreamCaptureIsolation:
        return "a rule of stream capture was broken";
    }
    return "unknown error";
}
