/* Segment ops on values for which another order, a missing fma or a flush to zero gives
 * other bits. */
#include <xxhash.h>

#include "base/alloc.h"
#include "base/error.h"
#include "kernels/common/dtype.h"
#include "tools/selftest/checks.h"

/* The first segment spans several runs of the fold, and the second is empty. */
enum { ENTRIES = 700, LONG_SEGMENT = 300, SEGMENTS = 40, MAX_DIM = 37 };

typedef enum op { REDUCE, LOOKUP, GRADIENT, WEIGHT_GRADIENT } op;

static const struct op_case {
    const char *name;
    uint64_t pinned;
    int64_t dim;
    op op;
    idm_reduction reduction;
    idm_dtype dtype;
    idm_segmentation segmentation;
    idm_activation activation;
    bool sparse, weighted, subnormal;
} cases[] = {
    {"segment sum", 0x58b23717a3fe5b28, .dim = 37},
    {"segment sum of scalars", 0x446df2cf9a0150bc, .dim = 1, .weighted = true},
    {"segment sum of subnormals", 0xf959cb822ea339d2, .dim = 9, .weighted = true,
     .subnormal = true},
    {"unsorted mean in bf16", 0x632672751ba3630d, .dim = 20, .reduction = IDM_MEAN,
     .dtype = IDM_BF16, .segmentation = IDM_UNSORTED_IDS},
    {"sparse sqrtn in fp16", 0xad25339ac31e1602, .dim = 37, .reduction = IDM_SQRTN,
     .dtype = IDM_FP16, .segmentation = IDM_OFFSETS, .sparse = true, .weighted = true},
    {"weighted mean in fp64", 0x90ce2b3d391654ae, .dim = 11, .reduction = IDM_MEAN,
     .dtype = IDM_FP64, .weighted = true},
    {"product of sigmoids", 0xd8cb62af3ef22c72, .dim = 19, .reduction = IDM_PROD,
     .activation = IDM_SIGMOID},
    {"sum of exps", 0x3edd3c200d34d7f0, .dim = 19, .activation = IDM_EXP},
    {"unsorted max of tanh", 0x50fe187da9fcbbf3, .dim = 19, .reduction = IDM_MAX,
     .segmentation = IDM_UNSORTED_IDS, .activation = IDM_TANH},
    {"argmin in fp16", 0xd0ab0ea9ef69eda3, .dim = 19, .reduction = IDM_ARGMIN, .dtype = IDM_FP16},
    {"lookup with max_norm", 0x45f25078db597e7e, .dim = 37, .op = LOOKUP, .reduction = IDM_MEAN,
     .sparse = true, .weighted = true},
    {"gradient of a sparse mean", 0x55165ff8e8351d93, .dim = 37, .op = GRADIENT,
     .reduction = IDM_MEAN, .sparse = true, .weighted = true},
    {"gradient of a max in bf16", 0xf3ffb6dc99d36f7d, .dim = 20, .op = GRADIENT,
     .reduction = IDM_MAX, .dtype = IDM_BF16},
    {"gradient of the weights", 0x10e9bb2f208528c9, .dim = 37, .op = WEIGHT_GRADIENT,
     .reduction = IDM_SQRTN, .sparse = true, .weighted = true}};

/* One block, so that one copy takes it to the engine and back. Any type's values fit in doubles. */
typedef struct arrays {
    double data[ENTRIES * MAX_DIM], gradient[SEGMENTS * MAX_DIM], weights[ENTRIES];
    int64_t segments[ENTRIES], indices[ENTRIES];
    double out[ENTRIES * MAX_DIM];
} arrays;

int idm_selftest_op_count(void) { return (int)IDM_COUNT_OF(cases); }

/* From integers alone, so that the inputs are the same even where the arithmetic is not. */
static void fill_values(void *values, idm_dtype dtype, int64_t count, bool subnormal,
                        uint64_t key) {
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = idm_draw(key, (uint64_t)i), binade = (bits >> 56) % 8;
        const uint32_t single =
            ((uint32_t)bits & 0x807fffffu) | (subnormal ? 0 : (uint32_t)(122 + binade) << 23);
        if (dtype == IDM_FP64)
            ((double *)values)[i] =
                idm_double_from_bits((bits & 0x800fffffffffffffu) | (1018 + binade) << 52);
        else
            idm_narrow(values, dtype, i, idm_float_from_bits(single));
    }
}

static int64_t sorted_id(int64_t entry) {
    if (entry < LONG_SEGMENT) return 0;
    return 2 + (entry - LONG_SEGMENT) * (SEGMENTS - 2) / (ENTRIES - LONG_SEGMENT);
}

static void fill(const struct op_case *c, arrays *a) {
    fill_values(a->data, c->dtype, ENTRIES * c->dim, c->subnormal, 1);
    fill_values(a->gradient, c->dtype, SEGMENTS * c->dim, false, 2);
    fill_values(a->weights, idm_arithmetic_of(c->dtype), ENTRIES, false, 3);
    for (int64_t e = 0; e < ENTRIES; e++) {
        const uint64_t bits = idm_draw(4, (uint64_t)e);
        a->indices[e] = (int64_t)((bits >> 8) % (bits % 4 ? ENTRIES : 2));
        if (c->segmentation == IDM_SORTED_IDS) a->segments[e] = sorted_id(e);
        if (c->segmentation == IDM_UNSORTED_IDS)
            a->segments[e] = sorted_id((int64_t)((bits >> 32) % ENTRIES)) - (e % 16 == 0);
        if (c->segmentation == IDM_OFFSETS)
            for (int64_t s = sorted_id(e) + 1; s <= SEGMENTS; s++) a->segments[s]++;
    }
}

/* `a` is the engine's memory, which only the op may read. */
static idm_status call_op(const struct op_case *c, const idm_engine *engine, arrays *a,
                          const idm_call *call, idm_error *error) {
    const idm_segment_spec spec = {.size = sizeof spec,
                                   .reduction = c->reduction,
                                   .dtype = c->dtype,
                                   .data = a->data,
                                   .rows = ENTRIES,
                                   .dim = c->dim,
                                   .entries = ENTRIES,
                                   .segment_count = SEGMENTS,
                                   .segments = a->segments,
                                   .segmentation = c->segmentation,
                                   .indices = c->sparse ? a->indices : NULL,
                                   .activation = c->activation,
                                   .weights = c->weighted ? a->weights : NULL};
    const idm_lookup_options lookup = {.size = sizeof lookup, .safe = true, .max_norm = 15.0};
    switch (c->op) {
    case LOOKUP:
        return idm_embedding_lookup(engine, &spec, &lookup, a->out, call, error);
    case GRADIENT:
        return idm_segment_gradient(engine, &spec, a->gradient, a->out, call, error);
    case WEIGHT_GRADIENT:
        return idm_segment_weight_gradient(engine, &spec, a->gradient, a->out, call, error);
    default:
        return idm_segment_reduce(engine, &spec, a->out, call, error);
    }
}

static idm_status compute(const struct op_case *c, const idm_engine *engine, arrays *on_host,
                          arrays *on_engine, idm_error *error) {
    fill(c, on_host);
    IDM_TRY(idm_engine_upload(engine, NULL, on_engine, on_host, sizeof *on_host, error));
    idm_call call = {.size = sizeof call};
    call.measure = &call.workspace_bytes;
    IDM_TRY(call_op(c, engine, on_engine, &call, error));
    call.measure = NULL;
    IDM_TRY(idm_engine_allocate(engine, call.workspace_bytes, &call.workspace, error));
    const idm_status status = call_op(c, engine, on_engine, &call, error);
    idm_engine_release(engine, call.workspace);
    IDM_TRY(status);
    return idm_engine_download(engine, NULL, on_host->out, on_engine->out, sizeof on_host->out,
                               error);
}

idm_status idm_selftest_op(int index, const idm_engine *engine, idm_check *check,
                           idm_error *error) {
    const struct op_case *c = &cases[index];
    *check = (idm_check){.name = c->name, .pinned = c->pinned};
    void *on_engine = NULL;
    arrays *on_host = idm_calloc(1, sizeof *on_host);
    if (!on_host) return idm_out_of_memory(error, "the self-test");
    idm_status status = idm_engine_allocate(engine, sizeof *on_host, &on_engine, error);
    if (status == IDM_OK) status = compute(c, engine, on_host, on_engine, error);
    if (status == IDM_OK) check->found = XXH3_64bits(on_host->out, sizeof on_host->out);
    idm_engine_release(engine, on_engine);
    free(on_host);
    return status;
}
