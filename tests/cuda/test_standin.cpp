/* The stand-in catches the faults that it is there to catch, and the backend reports failures. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/team.cuh"
#include "tests/standin/runtime.hpp"

extern "C" {
#include <cmocka.h>
}

using namespace idm;

namespace {

constexpr int count = 64;
constexpr int64_t bytes = count * IDM_SIZE_OF(float);
constexpr Grid one_block = {1, count, bytes};

/* A backend, and an array on its device that holds 0, 1, 2, ... */
struct Device {
    idm_backend *backend = nullptr;
    float host[count] = {}, *array = nullptr;

    Device() {
        if (idm_cuda_backend_create(1, &backend, nullptr) != IDM_OK) abort();
        for (int i = 0; i < count; i++) host[i] = static_cast<float>(i);
        array = static_cast<float *>(backend->ops->allocate(backend, bytes));
        backend->ops->upload(backend, array, host, bytes);
        assert_int_equal(wait(), IDM_OK);
    }
    ~Device() {
        backend->ops->release(backend, array);
        backend->ops->destroy(backend);
    }

    idm_status wait(idm_error *error = nullptr) const {
        return backend->ops->synchronize(backend, error);
    }

    idm_status run(void (*kernel)(float *), Grid grid = one_block) {
        launch(enter(backend), "a test", kernel, grid, array);
        backend->ops->download(backend, host, array, bytes);
        return wait();
    }
};

/* Runs `misuse` in a child, which must die and say `words`. */
void expect_fault(const char *words, void (*misuse)(Device &)) {
    int channel[2];
    assert_int_equal(pipe(channel), 0);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        const rlimit no_core = {0, 0};
        setrlimit(RLIMIT_CORE, &no_core);
        dup2(channel[1], STDERR_FILENO);
        signal(SIGSEGV, [](int) { _exit(write(STDERR_FILENO, "SIGSEGV", 7) > 0 ? 1 : 2); });
        {
            Device device;
            misuse(device);
        }
        _exit(0);
    }
    close(channel[1]);
    std::string said;
    for (char c; ::read(channel[0], &c, 1) == 1;) said += c;
    close(channel[0]);
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_not_equal(status, 0);
    if (said.find(words) == std::string::npos) fail_msg("the child said: %s", said.c_str());
}

template <bool Barrier>
__global__ void reverse(float *array) {
    float *shared = &shared_as<float>();
    shared[threadIdx.x] = array[threadIdx.x];
    if (Barrier) __syncthreads();
    array[threadIdx.x] = shared[count - 1 - threadIdx.x];
}

void a_missing_barrier_reads_poison(void ** /*state*/) {
    Device device;
    assert_int_equal(device.run(reverse<true>), IDM_OK);
    for (int i = 0; i < count; i++) assert_int_equal(device.host[i], count - 1 - i);
    assert_int_equal(device.run(reverse<false>), IDM_OK);
    assert_int_equal(
        std::count_if(device.host, device.host + count, [](float x) { return x != x; }), count / 2);
}

__global__ void record_order(float *array) {
    static int next = 0;
    array[next++ % count] = static_cast<float>(thread_index());
}

void threads_and_blocks_run_once_each_in_shuffled_order(void ** /*state*/) {
    for (const Grid grid : {Grid{1, count}, Grid{count, 1}}) {
        Device device;
        assert_int_equal(device.run(record_order, grid), IDM_OK);
        assert_false(std::is_sorted(device.host, device.host + count));
        std::sort(device.host, device.host + count);
        for (int i = 0; i < count; i++) assert_int_equal(device.host[i], i);
    }
}

void a_missing_wait_sees_old_data(void ** /*state*/) {
    Device device;
    const idm_backend_ops &ops = *device.backend->ops;
    float sent = 5.0f, received = -1.0f;
    ops.upload(device.backend, device.array, &sent, sizeof sent);
    sent = 6.0f;
    ops.download(device.backend, &received, device.array, sizeof received);
    assert_true(received == -1.0f);
    assert_int_equal(device.wait(), IDM_OK);
    assert_true(received == 6.0f);
}

void a_stream_sees_a_lanes_work_only_as_far_as_it_follows(void ** /*state*/) {
    Device device;
    const idm_backend_ops &ops = *device.backend->ops;
    idm_backend *lane = ops.side_stream(device.backend, IDM_LAYER_STREAM);
    static const float sent[] = {5.0f, 6.0f};
    float received[2] = {-1.0f, -1.0f};
    ops.upload(lane, device.array, &sent[0], sizeof(float));
    ops.download(device.backend, &received[0], device.array, sizeof(float));
    ops.stream_wait(device.backend, lane);
    ops.upload(lane, device.array, &sent[1], sizeof(float));
    ops.download(device.backend, &received[1], device.array, sizeof(float));
    assert_int_equal(device.wait(), IDM_OK);
    assert_true(received[0] == 0.0f && received[1] == 5.0f);

    ops.upload(lane, received, sent, sizeof(float));
    ops.stream_wait(device.backend, lane);
    assert_int_equal(device.wait(), IDM_ERR_DEVICE);
}

__global__ void double_each(float *array) { array[threadIdx.x] *= 2.0f; }
__global__ void add_one(float *array) { array[threadIdx.x] += 1.0f; }

/* Two kernels on two lanes, of which the second should wait for the first. */
template <bool Follows>
void queue_both(void *context) {
    const Device &device = *static_cast<Device *>(context);
    Gpu *lanes = enter(device.backend).side_streams;
    launch(lanes[IDM_LAYER_STREAM], "a test", double_each, one_block, device.array);
    if (Follows)
        device.backend->ops->stream_wait(&lanes[IDM_WEIGHT_STREAM], &lanes[IDM_LAYER_STREAM]);
    launch(lanes[IDM_WEIGHT_STREAM], "a test", add_one, one_block, device.array);
}

/* Of 1, by the second run, which is the graph's first. */
float made_by_a_graph(void (*queue)(void *)) {
    Device device;
    const idm_backend_ops &ops = *device.backend->ops;
    idm_captured_graph captured = {1, nullptr};
    ops.run_captured(device.backend, &captured, queue, &device);
    assert_non_null(captured.recording);
    ops.release_captured(device.backend, &captured);
    ops.stream_wait(device.backend, ops.side_stream(device.backend, IDM_LAYER_STREAM));
    assert_int_equal(device.run([](float * /*array*/) {}), IDM_OK);
    return device.host[1];
}

void a_graph_keeps_no_order_but_that_of_its_edges(void ** /*state*/) {
    assert_true(made_by_a_graph(queue_both<true>) == 3.0f);
    assert_true(made_by_a_graph(queue_both<false>) == 4.0f);
}

void a_capture_must_join_its_streams_and_wait_for_nothing_outside(void ** /*state*/) {
    Device device;
    Gpu &own = enter(device.backend), &first = own.side_streams[0], &second = own.side_streams[1];
    cudaGraph_t graph = nullptr;
    assert_int_equal(cudaStreamBeginCapture(first.queue(), cudaStreamCaptureModeThreadLocal),
                     cudaSuccess);
    own.ops->stream_wait(&second, &first);
    launch(second, "a test", add_one, one_block, device.array);
    assert_int_equal(cudaStreamEndCapture(first.queue(), &graph), cudaErrorStreamCaptureUnjoined);

    assert_int_equal(cudaStreamBeginCapture(first.queue(), cudaStreamCaptureModeThreadLocal),
                     cudaSuccess);
    own.ops->stream_wait(&first, &own);
    assert_int_equal(first.failure, cudaErrorStreamCaptureIsolation);
    assert_int_equal(cudaStreamEndCapture(first.queue(), &graph),
                     cudaErrorStreamCaptureInvalidated);
    assert_null(graph);
    assert_int_equal(cudaGetLastError(), cudaErrorStreamCaptureInvalidated);
}

void a_failure_while_recording_is_still_reported(void ** /*state*/) {
    Device device;
    const idm_backend_ops &ops = *device.backend->ops;
    idm_captured_graph captured = {1, nullptr};
    const auto queue = [](void *context) {
        const Device &same = *static_cast<Device *>(context);
        launch(enter(same.backend).side_streams[IDM_WEIGHT_STREAM], "too many threads", add_one,
               Grid{1, 2048}, same.array);
    };
    ops.run_captured(device.backend, &captured, queue, &device);
    ops.stream_wait(device.backend, ops.side_stream(device.backend, IDM_LAYER_STREAM));
    idm_error error;
    assert_int_equal(device.wait(&error), IDM_ERR_DEVICE);
    assert_non_null(strstr(error.message, "too many threads"));
}

void the_host_cannot_read_device_memory(void ** /*state*/) {
    expect_fault("SIGSEGV", [](Device &device) {
        device.host[0] = *static_cast<volatile float *>(device.array);
    });
}

void a_kernel_cannot_read_host_memory(void ** /*state*/) {
    expect_fault("device's memory", [](Device &device) {
        device.run([](float *array) {
            static const float on_host = 1.0f;
            array[0] = read(&on_host);
        });
    });
}

void a_misaligned_vector_is_a_fault(void ** /*state*/) {
    expect_fault("misaligned address", [](Device &device) {
        device.run([](float *array) { store_vector(array, read_vector<4>(array + 5)); });
    });
    expect_fault("misaligned address", [](Device &device) {
        device.run([](float *array) { store_vector(array + 6, read_vector<4>(array)); });
    });
    expect_fault("a kernel assumes", [](Device &device) {
        device.run([](float *) { shared_vector<4>((&shared_as<float>())[2]) = {}; });
    });
}

void a_barrier_or_shuffle_that_some_skip_is_a_fault(void ** /*state*/) {
    expect_fault("never reach", [](Device &device) {
        device.run([](float *) {
            if (threadIdx.x > 0) __syncthreads();
        });
    });
    expect_fault("never reach", [](Device &device) {
        device.run([](float *) {
            if (threadIdx.x > 0) Team(2).tree_sum(1.0f);
        });
    });
}

void writing_past_the_end_is_a_fault(void ** /*state*/) {
    expect_fault("shared memory", [](Device &device) {
        device.run(reverse<true>, {1, count, bytes - 4});
    });
#ifdef IDM_STANDIN_ASAN
    const char *words = "use-after-poison";
#else
    const char *words = "past the end of an allocation";
#endif
    expect_fault(words, [](Device &device) { device.run([](float *array) { array[count] = 0; }); });
}

void a_launch_beyond_the_limits_fails_and_the_failure_sticks(void ** /*state*/) {
    for (const Grid grid :
         {Grid{1, 1025}, Grid{1, count, (48 << 10) + 1}, Grid{int64_t{1} << 31}}) {
        Device device;
        assert_int_equal(device.run(reverse<true>, grid), IDM_ERR_DEVICE);
        device.backend->ops->copy(device.backend, device.array, device.host, bytes);
        idm_error error;
        assert_int_equal(device.wait(&error), IDM_ERR_DEVICE);
        assert_non_null(strstr(error.message, "failed in a test"));
    }
}

void a_copy_in_the_wrong_direction_fails(void ** /*state*/) {
    Device device;
    device.backend->ops->upload(device.backend, device.host, device.array, bytes);
    assert_int_equal(device.wait(), IDM_ERR_DEVICE);
}

void a_failed_allocation_does_not_spoil_the_backend(void ** /*state*/) {
    Device device;
    const idm_backend_ops &ops = *device.backend->ops;
    assert_null(ops.allocate(device.backend, ops.available_bytes(device.backend) + 1));
    assert_null(ops.allocate(device.backend, INT64_MAX));
    assert_null(ops.allocate_pinned(device.backend, INT64_MAX));
    /* CUB would take a leftover error for its own. */
    const idm_bags bags = {};
    const idm_shards shards = {};
    void *scratch =
        ops.allocate(device.backend, ops.embedding.forward_scratch(device.backend, &bags, &shards));
    const idm_offsets_args args = {nullptr, 0, reinterpret_cast<int64_t *>(device.array)};
    ops.embedding.offsets(device.backend, &args, scratch);
    assert_int_equal(device.wait(), IDM_OK);
    ops.release(device.backend, scratch);
}

void backends_on_two_devices_take_turns(void ** /*state*/) {
    Device device;
    idm_backend *other = nullptr;
    assert_int_equal(idm_cuda_backend_create(7, &other, nullptr), IDM_OK);
    assert_string_equal(other->description, "host stand-in");
    assert_string_not_equal(other->identity, device.backend->identity);
    assert_int_equal(device.run(reverse<true>), IDM_OK);
    other->ops->destroy(other);
}

void a_missing_device_is_refused_with_the_reason(void ** /*state*/) {
    idm_backend *backend = nullptr;
    idm_error error;
    assert_int_equal(idm_cuda_backend_create(8, &backend, &error), IDM_ERR_INVALID);
    assert_string_equal(error.message, "there is no CUDA device 8: this host has 8");
    setenv("IDM_STANDIN_DEVICES", "0", 1);
    assert_int_equal(idm_cuda_device_count(&error), 0);
    unsetenv("IDM_STANDIN_DEVICES");
    assert_non_null(strstr(error.message, "no usable CUDA device"));
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_barrier_reads_poison),
        cmocka_unit_test(threads_and_blocks_run_once_each_in_shuffled_order),
        cmocka_unit_test(a_missing_wait_sees_old_data),
        cmocka_unit_test(a_stream_sees_a_lanes_work_only_as_far_as_it_follows),
        cmocka_unit_test(a_graph_keeps_no_order_but_that_of_its_edges),
        cmocka_unit_test(a_capture_must_join_its_streams_and_wait_for_nothing_outside),
        cmocka_unit_test(a_failure_while_recording_is_still_reported),
        cmocka_unit_test(the_host_cannot_read_device_memory),
        cmocka_unit_test(a_kernel_cannot_read_host_memory),
        cmocka_unit_test(a_misaligned_vector_is_a_fault),
        cmocka_unit_test(a_barrier_or_shuffle_that_some_skip_is_a_fault),
        cmocka_unit_test(writing_past_the_end_is_a_fault),
        cmocka_unit_test(a_launch_beyond_the_limits_fails_and_the_failure_sticks),
        cmocka_unit_test(a_copy_in_the_wrong_direction_fails),
        cmocka_unit_test(a_failed_allocation_does_not_spoil_the_backend),
        cmocka_unit_test(backends_on_two_devices_take_turns),
        cmocka_unit_test(a_missing_device_is_refused_with_the_reason)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
