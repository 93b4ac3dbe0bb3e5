/* More than 2^31 elements of fp16, on the fastest CPU engine and on a GPU if there is one. It needs
 * about 5 GB and a minute, so ctest does not run it. rig.h says how to choose engines and tests.
 *
 * Element i of the data is i % 7, and a segment has 100 entries at equal steps. So a result depends
 * only on the phase of its first element, and an offset that wraps at a power of two shows. */
#include "tests/reference/segments.h"
#include "tests/segment/rig.h"

enum { PERIOD = 7, CHUNK = PERIOD << 20, LENGTH = 100, DIM = 1024, SEGMENTS = 21001 };
enum { ROWS = SEGMENTS * LENGTH, SPARSE_SEGMENTS = 2000, SPARSE_STEP = 10, MOST_BLOCKS = 8 };

static const int64_t elements = (int64_t)ROWS * DIM, most_workspace = (int64_t)6 << 30;

typedef struct bench {
    const engine *on;
    idm_segment_spec spec;
    void *blocks[MOST_BLOCKS];
    int block_count;
} bench;

static void *allocate(bench *b, int64_t count, int64_t size) {
    idm_error error;
    assert_ok(idm_engine_allocate(b->on->handle, count * size, &b->blocks[b->block_count], &error));
    return b->blocks[b->block_count++];
}

static uint16_t half(int64_t value) {
    uint16_t bits;
    ref_set_element(&bits, IDM_FP16, 0, (double)value);
    return bits;
}

static uint16_t *pattern(bench *b, int64_t count) {
    static uint16_t chunk[CHUNK];
    for (int64_t i = 0; i < CHUNK; i++) chunk[i] = i < PERIOD ? half(i) : chunk[i - PERIOD];
    uint16_t *array = allocate(b, count, sizeof *array);
    idm_error error;
    for (int64_t at = 0; at < count; at += CHUNK)
        assert_ok(idm_engine_upload(b->on->handle, NULL, array + at, chunk,
                                    idm_min(CHUNK, count - at) * IDM_SIZE_OF(*chunk), &error));
    return array;
}

/* first + i / every % wrap * step, for each i. */
static int64_t *progression(bench *b, int64_t count, int64_t first, int64_t step, int64_t every,
                            int64_t wrap) {
    int64_t *host = malloc(count * sizeof *host), *array = allocate(b, count, sizeof *array);
    for (int64_t i = 0; i < count; i++) host[i] = first + i / every % wrap * step;
    idm_error error;
    assert_ok(
        idm_engine_upload(b->on->handle, NULL, array, host, count * IDM_SIZE_OF(*host), &error));
    free(host);
    return array;
}

/* Without a gradient, the reduction. */
static void run(bench *b, const void *gradient, void *out) {
    idm_error error;
    int64_t bytes = 0;
    idm_call call = {.size = sizeof call, .measure = &bytes};
    for (int pass = 0; pass < 2; pass++) {
        assert_ok(gradient
                      ? idm_segment_gradient(b->on->handle, &b->spec, gradient, out, &call, &error)
                      : idm_segment_reduce(b->on->handle, &b->spec, out, &call, &error));
        assert_true(bytes <= most_workspace);
        if (call.measure)
            call = (idm_call){
                .size = sizeof call, .workspace = allocate(b, bytes, 1), .workspace_bytes = bytes};
    }
}

static void *download(const bench *b, const void *memory, int64_t count, int64_t size) {
    void *host = malloc(count * size);
    idm_error error;
    assert_ok(idm_engine_download(b->on->handle, NULL, host, memory, count * size, &error));
    return host;
}

static int64_t phase_of(int64_t element) { return (element % PERIOD + PERIOD) % PERIOD; }

/* Entry k of segment s is row first + s * segment_step + k * entry_step. */
static void expect_sums(bench *b, int64_t first, int64_t segment_step, int64_t entry_step) {
    const int64_t dim = b->spec.dim, count = b->spec.segment_count * dim;
    uint16_t *out = allocate(b, count, sizeof *out), sums[PERIOD];
    run(b, NULL, out);
    for (int64_t phase = 0; phase < PERIOD; phase++) {
        int64_t sum = 0;
        for (int64_t k = 0; k < LENGTH; k++) sum += phase_of(phase + k * entry_step * dim);
        sums[phase] = half(sum);
    }
    uint16_t *got = download(b, out, count, sizeof *out);
    for (int64_t i = 0; i < count; i++) {
        const uint16_t want = sums[phase_of((first + i / dim * segment_step) * dim + i % dim)];
        if (got[i] != want) rig_fail("element %ld is %#x, not %#x", i, got[i], want);
    }
    free(got);
}

static void sorted_sum(bench *b) {
    b->spec.segments = progression(b, ROWS, 0, 1, LENGTH, SEGMENTS);
    expect_sums(b, 0, LENGTH, 1);
}

static void unsorted_sum(bench *b) {
    b->spec.segmentation = IDM_UNSORTED_IDS;
    b->spec.segments = progression(b, ROWS, 0, 1, 1, SEGMENTS);
    expect_sums(b, 0, 1, SEGMENTS);
}

/* The indices fall from the last row. */
static void make_sparse(bench *b) {
    b->spec.segment_count = SPARSE_SEGMENTS;
    b->spec.entries = b->spec.segment_count * LENGTH;
    b->spec.segments = progression(b, b->spec.entries, 0, 1, LENGTH, SPARSE_SEGMENTS);
    b->spec.indices = progression(b, b->spec.entries, ROWS - 1, -SPARSE_STEP, 1, INT64_MAX);
}

static void sparse_sum(bench *b) {
    make_sparse(b);
    expect_sums(b, ROWS - 1, (int64_t)-SPARSE_STEP * LENGTH, -SPARSE_STEP);
}

static void sparse_gradient(bench *b) {
    enum { ROWS_AT_ONCE = 10000 };
    make_sparse(b);
    uint16_t *out = (uint16_t *)b->spec.data, zeros[DIM] = {0}, cycle[DIM + PERIOD];
    b->spec.data = NULL;
    run(b, pattern(b, b->spec.segment_count * DIM), out);
    for (int64_t i = 0; i < IDM_COUNT_OF(cycle); i++) cycle[i] = half(i % PERIOD);
    for (int64_t first = 0; first < ROWS; first += ROWS_AT_ONCE) {
        const int64_t rows = idm_min(ROWS_AT_ONCE, ROWS - first);
        uint16_t *got = download(b, out + first * DIM, rows * DIM, sizeof *out);
        for (int64_t i = 0; i < rows; i++) {
            const int64_t from_end = ROWS - 1 - (first + i), entry = from_end / SPARSE_STEP;
            const bool named = from_end % SPARSE_STEP == 0 && entry < b->spec.entries;
            const uint16_t *want = named ? cycle + phase_of(entry / LENGTH * DIM) : zeros;
            if (memcmp(got + i * DIM, want, sizeof zeros) != 0) rig_fail("row %ld", first + i);
        }
        free(got);
    }
}

static void make_scalar(bench *b, int64_t length) {
    b->spec.dim = 1;
    b->spec.rows = b->spec.entries = elements;
    b->spec.segment_count = elements / length;
    b->spec.segmentation = IDM_OFFSETS;
    b->spec.segments = progression(b, b->spec.segment_count + 1, 0, length, 1, INT64_MAX);
}

static void scalar_sum(bench *b) {
    make_scalar(b, LENGTH);
    expect_sums(b, 0, LENGTH, 1);
}

/* One segment of all entries, whose only maximum is near its end. */
static void scalar_position(bench *b) {
    make_scalar(b, elements);
    b->spec.reduction = IDM_ARGMAX;
    const uint16_t largest = half(PERIOD);
    idm_error error;
    assert_ok(idm_engine_upload(b->on->handle, NULL, (uint16_t *)b->spec.data + elements - 5,
                                &largest, sizeof largest, &error));
    int64_t *out = allocate(b, 1, sizeof *out);
    run(b, NULL, out);
    int64_t *got = download(b, out, 1, sizeof *out);
    assert_int_equal(*got, elements - 5);
    free(got);
}

typedef struct check {
    const char *name;
    void (*run)(bench *b);
} check;

static void check_on_each_device(void **state) {
    const check *c = *state;
    assert_true(elements > (int64_t)1 << 31);
    for (const engine *on = rig_engines(); on->handle; on++) {
        const bool last_of_its_device = !on[1].handle || on[1].cuda != on->cuda;
        if (!last_of_its_device || on->standin) continue;
        print_message("on %s\n", on->name);
        bench b = {.on = on};
        b.spec = (idm_segment_spec){.size = sizeof b.spec,
                                    .dtype = IDM_FP16,
                                    .rows = ROWS,
                                    .dim = DIM,
                                    .entries = ROWS,
                                    .segment_count = SEGMENTS};
        b.spec.data = pattern(&b, elements);
        c->run(&b);
        while (b.block_count > 0) idm_engine_release(on->handle, b.blocks[--b.block_count]);
    }
}

int main(int argc, char **argv) {
    static check checks[] = {{"sorted_sum", sorted_sum}, {"unsorted_sum", unsorted_sum},
                             {"sparse_sum", sparse_sum}, {"sparse_gradient", sparse_gradient},
                             {"scalar_sum", scalar_sum}, {"scalar_position", scalar_position}};
    struct CMUnitTest tests[IDM_COUNT_OF(checks)];
    for (int i = 0; i < IDM_COUNT_OF(checks); i++)
        tests[i] = (struct CMUnitTest){
            .name = checks[i].name, .test_func = check_on_each_device, .initial_state = &checks[i]};
    rig_filter_tests(argc, argv);
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
