/* A GPU's growing arrays keep their contents, add zeros, and need no room for a second copy. */
#include "kernels/cuda/cuda_backend.h"
#include "tests/cuda/trial.h"
#include "tests/support/testing.h"
#ifdef IDM_STANDIN
#include "tests/standin/standin.h"
#endif

#define MIB (INT64_C(1) << 20)

static idm_backend *open_gpu(void) {
    idm_backend *gpu = NULL;
    assert_int_equal(idm_cuda_backend_create(0, &gpu, NULL), IDM_OK);
    return gpu;
}

/* The last word of each MiB has its number if it is below `marked`, and else 0. It then gets it. */
static void check_and_mark(idm_backend *gpu, const idm_growing *array, int64_t marked) {
    static int64_t got[512], numbers[512];
    const int64_t count = array->bytes / MIB;
    for (int64_t i = 0; i < count; i++) {
        char *word = (char *)array->data + (i + 1) * MIB - sizeof *got;
        numbers[i] = i + 1;
        gpu->ops->download(gpu, got + i, word, sizeof *got);
        gpu->ops->upload(gpu, word, numbers + i, sizeof *got);
    }
    assert_int_equal(gpu->ops->synchronize(gpu, NULL), IDM_OK);
    for (int64_t i = 0; i < count; i++) assert_int_equal(got[i], i < marked / MIB ? i + 1 : 0);
}

static void grow_to(idm_backend *gpu, idm_growing *array, int64_t bytes) {
    const int64_t before = array->bytes;
    assert_true(gpu->ops->extend(gpu, array, bytes));
    assert_in_range(array->bytes, bytes, array->own ? bytes + 5 * MIB : 2 * bytes);
    check_and_mark(gpu, array, before);
}

/* It is copied, mapped, given more chunks, and moved to a larger range of addresses. */
static void an_array_keeps_its_contents_in_every_way_of_growing(void **state) {
    (void)state;
    setenv("IDM_STANDIN_MEMORY", "285212672", 1); /* 272 MiB */
    idm_backend *gpu = open_gpu();
    idm_growing array = {0};
    const int64_t sizes[] = {1, 3 * MIB, 32 * MIB, 32 * MIB + 1, 37 * MIB, 257 * MIB, 259 * MIB};
    for (int i = 0; i < IDM_COUNT_OF(sizes); i++) grow_to(gpu, &array, sizes[i]);
    const idm_growing before = array;
    assert_false(gpu->ops->extend(gpu, &array, INT64_C(1) << 42));
    assert_memory_equal(&array, &before, sizeof array);
    check_and_mark(gpu, &array, array.bytes);
    gpu->ops->release_growing(gpu, &array);
    assert_int_equal(gpu->ops->synchronize(gpu, NULL), IDM_OK);
    assert_true(gpu->ops->available_bytes(gpu) >= 272 * MIB);
    gpu->ops->destroy(gpu);
}

#ifdef IDM_STANDIN
static void a_gpu_that_cannot_map_memory_copies(void **state) {
    (void)state;
    setenv("IDM_STANDIN_MAPPING", "0", 1);
    idm_backend *gpu = open_gpu();
    idm_growing array = {0};
    grow_to(gpu, &array, 2 * MIB);
    grow_to(gpu, &array, 32 * MIB);
    assert_null(array.own);
    gpu->ops->release_growing(gpu, &array);
    gpu->ops->destroy(gpu);
    unsetenv("IDM_STANDIN_MAPPING");
}

static int calls_before_the_fault;

static idm_standin_fault fail_one_call(const char *call) {
    const bool fails = strncmp(call, "cuMem", 5) == 0 && calls_before_the_fault-- == 0;
    return fails ? IDM_STANDIN_CALL_FAILS : IDM_STANDIN_NO_FAULT;
}

static void a_failure_of_any_call_is_reported_and_loses_no_memory(void **state) {
    (void)state;
    for (int call = 0;; call++) {
        idm_backend *gpu = open_gpu();
        const int64_t available = gpu->ops->available_bytes(gpu);
        idm_growing array = {0};
        calls_before_the_fault = call;
        idm_standin_choose_faults(fail_one_call);
        if (gpu->ops->extend(gpu, &array, 32 * MIB)) gpu->ops->extend(gpu, &array, 33 * MIB);
        gpu->ops->release_growing(gpu, &array);
        const bool has_failed = calls_before_the_fault < 0;
        assert_int_equal(gpu->ops->synchronize(gpu, NULL), has_failed ? IDM_ERR_DEVICE : IDM_OK);
        assert_int_equal(gpu->ops->available_bytes(gpu), available);
        idm_standin_choose_faults(NULL);
        gpu->ops->destroy(gpu);
        if (!has_failed) return;
    }
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_array_keeps_its_contents_in_every_way_of_growing),
#ifdef IDM_STANDIN
        cmocka_unit_test(a_gpu_that_cannot_map_memory_copies),
        cmocka_unit_test(a_failure_of_any_call_is_reported_and_loses_no_memory),
#endif
    };
    return has_cuda_device() ? cmocka_run_group_tests(tests, NULL, NULL) : EXIT_SKIPPED;
}
