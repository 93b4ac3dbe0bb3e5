/* Injected faults, and the error that sticks to a GPU after one. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <atomic>
#include <string_view>

#include "tests/standin/runtime.hpp"

namespace standin {
namespace {

enum class Health { sound, failed_quietly, failed };

std::atomic<Health> health = Health::sound;

struct Request {
    char call[64] = "";
    long count = 0;
    idm_standin_fault fault = IDM_STANDIN_NO_FAULT;
};

Request read_request() {
    static const std::string_view kinds[] = {"", "call", "gpu", "quiet", "hang"};
    Request request;
    const char *text = getenv("IDM_STANDIN_FAULT");
    if (!text) return request;
    char count[20] = "", kind[8] = "";
    if (sscanf(text, "%63[^:]:%19[0-9]:%7s", request.call, count, kind) == 3) {
        request.count = strtol(count, nullptr, 10);
        for (size_t i = 1; i < std::size(kinds); i++)
            if (kinds[i] == kind) request.fault = static_cast<idm_standin_fault>(i);
    }
    if (request.fault == IDM_STANDIN_NO_FAULT)
        fault("IDM_STANDIN_FAULT is '%s', not NAME:N:KIND", text);
    return request;
}

idm_standin_fault choose_by_variable(const char *call) {
    static const Request request = read_request();
    static std::atomic<long> seen;
    if (strcmp(request.call, call) != 0 && strcmp(request.call, "any") != 0)
        return IDM_STANDIN_NO_FAULT;
    return ++seen == request.count ? request.fault : IDM_STANDIN_NO_FAULT;
}

std::atomic<idm_standin_fault (*)(const char *)> chooser = choose_by_variable;

} // namespace

bool call_fails(const char *call) {
    const idm_standin_fault chosen = chooser.load()(call);
    if (chosen == IDM_STANDIN_CALL_HANGS)
        for (;;) pause();
    if (chosen == IDM_STANDIN_GPU_FAILS) health = Health::failed;
    if (chosen == IDM_STANDIN_GPU_FAILS_QUIETLY) halt_gpu();
    return chosen == IDM_STANDIN_CALL_FAILS;
}

cudaError_t begin_call(const char *call) {
    if (call_fails(call)) return record(cudaErrorUnknown);
    return gpu_failure_is_known() ? record(cudaErrorIllegalAddress) : cudaSuccess;
}

void halt_gpu() {
    Health sound = Health::sound;
    health.compare_exchange_strong(sound, Health::failed_quietly);
}

bool gpu_is_halted() { return health != Health::sound; }

bool gpu_failure_is_known() { return health == Health::failed; }

cudaError_t end_wait() {
    if (!gpu_is_halted()) return cudaSuccess;
    health = Health::failed;
    return record(cudaErrorIllegalAddress);
}

} // namespace standin

void idm_standin_choose_faults(idm_standin_fault (*choose)(const char *)) {
    standin::chooser = choose ? choose : standin::choose_by_variable;
    standin::health = standin::Health::sound;
    (void)cudaGetLastError();
}
