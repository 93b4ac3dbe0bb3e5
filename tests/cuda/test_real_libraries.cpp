/* What can be checked against the real CUDA runtime and NCCL without a GPU. */
#include <nccl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <type_traits>

#include "comm/channel.h"
#include "comm/nccl_library.h"
#include "kernels/cuda/cuda_backend.h"

extern "C" {
#include <cmocka.h>
}

namespace {

/* Each of NCCL's types, as comm/nccl_library.h spells it. */
template <class T>
struct Ours {
    using Type = std::conditional_t<std::is_enum_v<T>, int, T>;
    static_assert(sizeof(Type) == sizeof(T));
};
template <>
struct Ours<ncclUniqueId> {
    using Type = idm_nccl_id;
    static_assert(sizeof(Type) == sizeof(ncclUniqueId));
};
template <>
struct Ours<ncclConfig_t> {
    using Type = idm_nccl_config;
};
template <>
struct Ours<ncclComm_t> {
    using Type = idm_nccl_comm *;
};
template <>
struct Ours<cudaStream_t> {
    using Type = void *;
};
template <class T>
struct Ours<T *> {
    using Type = typename Ours<T>::Type *;
};
template <>
struct Ours<void> {
    using Type = void;
};
template <>
struct Ours<const void> {
    using Type = const void;
};

static_assert(int{IDM_NCCL_SUCCESS} == int{ncclSuccess} && int{IDM_NCCL_UINT8} == int{ncclUint8});
static_assert(int{IDM_NCCL_IN_PROGRESS} == int{ncclInProgress});
static_assert(int{IDM_NCCL_FLOAT32} == int{ncclFloat32} && int{IDM_NCCL_SUM} == int{ncclSum});

/* Compiles only if the signatures agree. */
template <class Result, class... Parameters>
void expect_same(Result (*real)(Parameters...),
                 typename Ours<Result>::Type (*loaded)(typename Ours<Parameters>::Type...)) {
    assert_ptr_equal(real, loaded);
}

/* First, and in a child, because a process loads NCCL only once. */
void a_wrong_nccl_root_is_named(void ** /*state*/) {
    const pid_t child = fork();
    if (child == 0) {
        setenv("NCCL_ROOT", IDM_SOURCE_DIR, 1);
        idm_error error;
        _exit(!idm_nccl_available(&error) && strstr(error.message, IDM_SOURCE_DIR) ? 0 : 1);
    }
    int status = 1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

void the_loader_finds_the_functions_that_the_linker_does(void ** /*state*/) {
    unsetenv("NCCL_ROOT");
    const idm_nccl *nccl = idm_nccl_load(nullptr);
    if (!nccl) return fail();
    expect_same(ncclGetUniqueId, nccl->get_unique_id);
    expect_same(ncclCommInitRankConfig, nccl->comm_init_rank_config);
    expect_same(ncclCommDestroy, nccl->comm_destroy);
    expect_same(ncclCommAbort, nccl->comm_abort);
    expect_same(ncclCommGetAsyncError, nccl->comm_get_async_error);
    expect_same(ncclGroupStart, nccl->group_start);
    expect_same(ncclGroupEnd, nccl->group_end);
    expect_same(ncclSend, nccl->send);
    expect_same(ncclRecv, nccl->recv);
    expect_same(ncclAllReduce, nccl->all_reduce);
    expect_same(ncclGetErrorString, nccl->get_error_string);
    expect_same(ncclGetLastError, nccl->get_last_error);
}

void our_config_is_the_start_of_nccls(void ** /*state*/) {
    static_assert(offsetof(idm_nccl_config, magic) == offsetof(ncclConfig_t, magic));
    static_assert(offsetof(idm_nccl_config, version) == offsetof(ncclConfig_t, version));
    static_assert(offsetof(idm_nccl_config, blocking) == offsetof(ncclConfig_t, blocking));
    const idm_nccl_config ours = IDM_NCCL_NONBLOCKING;
    const ncclConfig_t real = NCCL_CONFIG_INITIALIZER;
    assert_int_equal(ours.magic, real.magic);
    assert_int_equal(ours.version, NCCL_VERSION(2, 14, 0));
}

void without_a_gpu_there_is_no_device_and_a_reason(void ** /*state*/) {
    setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
    idm_error error;
    assert_int_equal(idm_cuda_device_count(&error), 0);
    assert_non_null(strstr(error.message, "no usable CUDA device: "));
    idm_backend *backend = nullptr;
    assert_int_equal(idm_cuda_backend_create(0, &backend, nullptr), IDM_ERR_INVALID);
    assert_null(backend);
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_nccl_root_is_named),
        cmocka_unit_test(the_loader_finds_the_functions_that_the_linker_does),
        cmocka_unit_test(our_config_is_the_start_of_nccls),
        cmocka_unit_test(without_a_gpu_there_is_no_device_and_a_reason)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
