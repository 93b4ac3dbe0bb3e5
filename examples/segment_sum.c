/* Sums rows by segment, then takes the gradient of that sum. On the CPU, any memory will do. */
#include <idembed/segment.h>
#include <stdio.h>

enum { ROWS = 4, DIM = 2, SEGMENTS = 3 };

static void print_rows(const char *name, const float *values, int rows) {
    printf("%s:", name);
    for (int row = 0; row < rows; row++, values += DIM) printf(" (%g, %g)", values[0], values[1]);
    printf("\n");
}

static idm_status sum_and_differentiate(const idm_engine *engine, idm_error *error) {
    const float data[ROWS * DIM] = {1, 2, 3, 4, 5, 6, 7, 8};
    const float sums_gradient[SEGMENTS * DIM] = {10, 20, 30, 40, 50, 60};
    const int64_t ids[ROWS] = {0, 0, 2, 2};
    float sums[SEGMENTS * DIM], data_gradient[ROWS * DIM];
    /* Zeroed fields choose fp32 and sorted int64 ids. */
    const idm_segment_spec spec = {.size = sizeof spec,
                                   .reduction = IDM_SUM,
                                   .data = data,
                                   .rows = ROWS,
                                   .dim = DIM,
                                   .entries = ROWS,
                                   .segment_count = SEGMENTS,
                                   .segments = ids};

    /* Ask each op what it needs. One workspace then serves both, as often as they run. */
    int64_t forward = 0, backward = 0;
    idm_call call = {.size = sizeof call, .measure = &forward};
    idm_status status = idm_segment_reduce(engine, &spec, sums, &call, error);
    call.measure = &backward;
    if (status == IDM_OK)
        status = idm_segment_gradient(engine, &spec, sums_gradient, data_gradient, &call, error);
    call.measure = NULL;
    call.workspace_bytes = forward > backward ? forward : backward;
    if (status == IDM_OK)
        status = idm_engine_allocate(engine, call.workspace_bytes, &call.workspace, error);

    if (status == IDM_OK) status = idm_segment_reduce(engine, &spec, sums, &call, error);
    if (status == IDM_OK)
        status = idm_segment_gradient(engine, &spec, sums_gradient, data_gradient, &call, error);
    idm_engine_release(engine, call.workspace);
    if (status != IDM_OK) return status;
    print_rows("sums", sums, SEGMENTS);
    print_rows("gradient", data_gradient, ROWS);
    return IDM_OK;
}

int main(void) {
    idm_error error;
    idm_engine *engine = NULL;
    idm_status status = idm_engine_create(NULL, &engine, &error);
    if (status == IDM_OK) status = sum_and_differentiate(engine, &error);
    if (status != IDM_OK) fprintf(stderr, "%s\n", error.message);
    idm_engine_destroy(engine);
    return status != IDM_OK;
}
