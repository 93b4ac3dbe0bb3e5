/* A safe, weighted lookup of three bags, the same on either device: embedding_lookup [cpu|cuda] */
#include <idembed/segment.h>
#include <stdio.h>

enum { ROWS = 4, DIM = 2, ENTRIES = 5, BAGS = 3 };

/* In one struct, so that one copy takes them to the device. */
typedef struct arrays {
    float table[ROWS][DIM], weights[ENTRIES], out[BAGS][DIM];
    int32_t offsets[BAGS + 1], ids[ENTRIES];
} arrays;

static idm_status look_up(const idm_engine *engine, arrays *device, idm_error *error) {
    const idm_segment_spec spec = {.size = sizeof spec,
                                   .reduction = IDM_MEAN,
                                   .data = device->table,
                                   .rows = ROWS,
                                   .dim = DIM,
                                   .entries = ENTRIES,
                                   .segment_count = BAGS,
                                   .segments = device->offsets,
                                   .segmentation = IDM_OFFSETS,
                                   .segment_type = IDM_INT32,
                                   .indices = device->ids,
                                   .index_type = IDM_INT32,
                                   .weights = device->weights};
    const idm_lookup_options options = {
        .size = sizeof options, .safe = true, .has_default_id = true, .max_norm = 5};
    idm_call call = {.size = sizeof call};
    call.measure = &call.workspace_bytes;
    idm_status status = idm_embedding_lookup(engine, &spec, &options, device->out, &call, error);
    call.measure = NULL;
    if (status == IDM_OK)
        status = idm_engine_allocate(engine, call.workspace_bytes, &call.workspace, error);
    if (status == IDM_OK)
        status = idm_embedding_lookup(engine, &spec, &options, device->out, &call, error);
    idm_engine_release(engine, call.workspace);
    return status;
}

int main(int argc, char **argv) {
    /* Bag 1 loses its only id, and gets row 0. Row 3 has the norm 10, and counts as (3, 4). */
    arrays host = {.table = {{-1, -1}, {1, 0}, {0, 2}, {6, 8}},
                   .offsets = {0, 2, 3, 5},
                   .ids = {1, 2, -1, 3, 1},
                   .weights = {1, 3, 1, 1, 1}};
    const idm_engine_options options = {.size = sizeof options,
                                        .device = argc > 1 ? argv[1] : NULL};
    idm_error error;
    idm_engine *engine = NULL;
    void *device = NULL;
    idm_status status = idm_engine_create(&options, &engine, &error);
    if (status == IDM_OK) status = idm_engine_allocate(engine, sizeof host, &device, &error);
    if (status == IDM_OK)
        status = idm_engine_upload(engine, NULL, device, &host, sizeof host, &error);
    if (status == IDM_OK) status = look_up(engine, device, &error);
    if (status == IDM_OK)
        status = idm_engine_download(engine, NULL, &host, device, sizeof host, &error);

    for (int bag = 0; status == IDM_OK && bag < BAGS; bag++)
        printf("bag %d: (%g, %g)\n", bag, host.out[bag][0], host.out[bag][1]);
    if (status != IDM_OK) fprintf(stderr, "%s\n", error.message);
    idm_engine_release(engine, device);
    idm_engine_destroy(engine);
    return status != IDM_OK;
}
