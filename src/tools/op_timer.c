#include "tools/op_timer.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "segment/spec.h"

/* Calls take turns over several inputs, so that none finds its own in a cache. A GPU gets several
 * calls between two waits, as it would in use. */
enum { SETS = 3, GPU_CALLS = 3 * SETS };

enum { LENGTH_4, LENGTH_256, SKEWED };
const char *const idm_timed_lengths[] = {"4", "256", "skewed", NULL};

typedef enum form { REDUCE, LOOKUP, GRADIENT, COMPACT_GRADIENT, WEIGHT_GRADIENT } form;

typedef struct timed_op {
    form form;
    idm_reduction reduction;
    idm_segmentation segmentation;
    bool sparse, weighted, has_nondeterministic;
} timed_op;

const char *const idm_timed_ops[] = {
    "sorted_sum",  "unsorted_sum", "unsorted_max",     "sparse_sum",      "sparse_sum_gradient",
    "sorted_mean", "sorted_prod",  "sorted_max",       "sorted_argmax",   "unsorted_mean",
    "lookup",      "max_gradient", "compact_gradient", "weight_gradient", NULL};

static const timed_op timed_ops[] = {
    {REDUCE, IDM_SUM, IDM_SORTED_IDS, false, false, true},
    {REDUCE, IDM_SUM, IDM_UNSORTED_IDS, false, false, true},
    {REDUCE, IDM_MAX, IDM_UNSORTED_IDS, false, false, true},
    {REDUCE, IDM_SUM, IDM_SORTED_IDS, true, false, true},
    {GRADIENT, IDM_SUM, IDM_SORTED_IDS, true, false, true},
    {REDUCE, IDM_MEAN, IDM_SORTED_IDS, false, false, true},
    {REDUCE, IDM_PROD, IDM_SORTED_IDS, false, false, false},
    {REDUCE, IDM_MAX, IDM_SORTED_IDS, false, false, true},
    {REDUCE, IDM_ARGMAX, IDM_SORTED_IDS, false, false, false},
    {REDUCE, IDM_MEAN, IDM_UNSORTED_IDS, false, false, true},
    {LOOKUP, IDM_MEAN, IDM_SORTED_IDS, true, true, true},
    {GRADIENT, IDM_MAX, IDM_SORTED_IDS, false, false, false},
    {COMPACT_GRADIENT, IDM_SUM, IDM_SORTED_IDS, true, false, false},
    {WEIGHT_GRADIENT, IDM_MEAN, IDM_SORTED_IDS, true, true, false}};
_Static_assert(IDM_COUNT_OF(timed_ops) + 1 == IDM_COUNT_OF(idm_timed_ops), "a name for each op");

/* Each has room for `values` numbers. The data also serves as the segments' gradient. */
enum { DATA, UNSORTED, SORTED, INDICES, OUT, PER_SET };
enum { WEIGHTS = SETS * PER_SET, UNIQUE, ARRAYS };

struct idm_op_timer {
    const idm_engine *engine;
    idm_dtype dtype;
    int64_t values, runs, calls, turn;
    int64_t inner, entries, segments;
    void *arrays[ARRAYS], *verdict, *count, *workspace;
    int64_t workspace_bytes;
    void *staged;
    int32_t *lengths;
    double *seconds; /* [mode][run] */
};

/* From 0.5 to 1.5: a product stays normal for long, and weights have a positive sum. */
static idm_status draw_values(idm_op_timer *self, idm_dtype dtype, int array, idm_error *error) {
    for (int64_t i = 0; i < self->values; i++) {
        const float value =
            1.0f + 0.5f * idm_symmetric_unit(idm_draw((uint64_t)array, (uint64_t)i));
        if (dtype == IDM_FP64)
            ((double *)self->staged)[i] = value;
        else
            idm_narrow(self->staged, dtype, i, value);
    }
    return idm_engine_upload(self->engine, NULL, self->arrays[array], self->staged,
                             self->values * idm_dtype_bytes(dtype), error);
}

static idm_status build(idm_op_timer *self, idm_error *error) {
    self->staged = idm_calloc(self->values, sizeof(double));
    self->lengths = idm_calloc(self->values + 1, sizeof(int32_t));
    self->seconds = idm_calloc(self->runs, 2 * IDM_SIZE_OF(double));
    if (!self->staged || !self->lengths || !self->seconds)
        return idm_out_of_memory(error, "the benchmark");
    for (int i = 0; i < ARRAYS; i++) {
        const bool holds_ids = i != WEIGHTS && i % PER_SET != DATA && i % PER_SET != OUT;
        IDM_TRY(idm_engine_allocate(self->engine, self->values * (holds_ids ? 4 : 8),
                                    &self->arrays[i], error));
    }
    IDM_TRY(idm_engine_allocate(self->engine, IDM_VERDICT_BYTES, &self->verdict, error));
    IDM_TRY(idm_engine_allocate(self->engine, sizeof(int64_t), &self->count, error));
    for (int set = 0; set < SETS; set++)
        IDM_TRY(draw_values(self, self->dtype, set * PER_SET + DATA, error));
    return draw_values(self, idm_arithmetic_of(self->dtype), WEIGHTS, error);
}

idm_status idm_op_timer_create(const idm_engine *engine, idm_dtype dtype, int64_t values,
                               int64_t runs, idm_op_timer **out, idm_error *error) {
    *out = NULL;
    idm_op_timer *self = malloc(sizeof *self);
    if (!self) return idm_out_of_memory(error, "the benchmark");
    *self = (idm_op_timer){.engine = engine,
                           .dtype = dtype,
                           .values = values,
                           .runs = runs,
                           .calls = engine->backend->is_host ? 1 : GPU_CALLS};
    const idm_status status = build(self, error);
    if (status == IDM_OK)
        *out = self;
    else
        idm_op_timer_destroy(self);
    return status;
}

void idm_op_timer_destroy(idm_op_timer *timer) {
    if (!timer) return;
    for (int i = 0; i < ARRAYS; i++) idm_engine_release(timer->engine, timer->arrays[i]);
    idm_engine_release(timer->engine, timer->verdict);
    idm_engine_release(timer->engine, timer->count);
    idm_engine_release(timer->engine, timer->workspace);
    free(timer->staged);
    free(timer->lengths);
    free(timer->seconds);
    free(timer);
}

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static idm_timing summarise(double *seconds, int64_t runs) {
    qsort(seconds, (size_t)runs, sizeof *seconds, ascending);
    return (idm_timing){(seconds[(runs - 1) / 2] + seconds[runs / 2]) / 2, seconds[0],
                        seconds[runs - 1]};
}

static void **next_set(idm_op_timer *self) { return self->arrays + self->turn++ % SETS * PER_SET; }

idm_status idm_op_timer_copy(idm_op_timer *timer, double *bandwidth, idm_error *error) {
    idm_backend *backend = timer->engine->backend;
    const int64_t bytes = timer->values * idm_dtype_bytes(timer->dtype);
    for (int64_t run = -1; run < timer->runs; run++) {
        const double start = idm_now();
        for (int64_t call = 0; call < timer->calls; call++) {
            void **set = next_set(timer);
            backend->ops->copy(backend, set[OUT], set[DATA], bytes);
        }
        IDM_TRY(backend->ops->synchronize(backend, error));
        timer->seconds[idm_max(run, 0)] = (idm_now() - start) / (double)timer->calls;
    }
    *bandwidth = 2.0 * (double)bytes / summarise(timer->seconds, timer->runs).seconds;
    return IDM_OK;
}

static int32_t uniform_below(uint64_t bits, int64_t limit) {
    return (int32_t)((bits >> 32) * (uint64_t)limit >> 32);
}

static idm_status upload_ids(const idm_op_timer *self, int array, idm_error *error) {
    return idm_engine_upload(self->engine, NULL, self->arrays[array], self->staged,
                             self->entries * IDM_SIZE_OF(int32_t), error);
}

static idm_status draw_ids(idm_op_timer *self, int first, bool skewed, idm_error *error) {
    int32_t *ids = self->staged;
    memset(self->lengths, 0, (size_t)self->segments * sizeof(int32_t));
    for (int64_t i = 0; i < self->entries; i++) {
        const uint64_t bits = idm_draw(idm_draw(1, (uint64_t)first), (uint64_t)i);
        ids[i] = skewed && bits & 1 ? (int32_t)(self->segments / 2)
                                    : uniform_below(bits, self->segments);
    }
    for (int64_t i = 0; i < self->entries; i++) self->lengths[ids[i]]++;
    IDM_TRY(upload_ids(self, first + UNSORTED, error));
    for (int32_t segment = 0, at = 0; segment < self->segments; segment++)
        for (int32_t i = 0; i < self->lengths[segment]; i++) ids[at++] = segment;
    IDM_TRY(upload_ids(self, first + SORTED, error));
    for (int64_t i = 0; i < self->entries; i++)
        ids[i] = uniform_below(idm_draw(idm_draw(2, (uint64_t)first), (uint64_t)i), self->entries);
    return upload_ids(self, first + INDICES, error);
}

idm_status idm_op_timer_shape(idm_op_timer *timer, int64_t inner, int lengths, idm_error *error) {
    timer->inner = inner;
    timer->entries = timer->values / inner;
    /* When one segment has half of the entries, the others have 4 each. */
    timer->segments = idm_ceil_div(timer->entries, lengths == LENGTH_4     ? 4
                                                   : lengths == LENGTH_256 ? 256
                                                                           : 8);
    for (int set = 0; set < SETS; set++)
        IDM_TRY(draw_ids(timer, set * PER_SET, lengths == SKEWED, error));
    return IDM_OK;
}

static idm_status call_op(idm_op_timer *self, const timed_op *op, const idm_call *call,
                          idm_error *error) {
    void **set = next_set(self);
    const void *gradient = self->arrays[self->turn % SETS * PER_SET + DATA];
    const idm_segment_spec spec = {.size = sizeof spec,
                                   .reduction = op->reduction,
                                   .dtype = self->dtype,
                                   .data = set[DATA],
                                   .rows = self->entries,
                                   .dim = self->inner,
                                   .entries = self->entries,
                                   .segment_count = self->segments,
                                   .segments =
                                       set[op->segmentation == IDM_SORTED_IDS ? SORTED : UNSORTED],
                                   .segmentation = op->segmentation,
                                   .segment_type = IDM_INT32,
                                   .indices = op->sparse ? set[INDICES] : NULL,
                                   .index_type = IDM_INT32,
                                   .weights = op->weighted ? self->arrays[WEIGHTS] : NULL};
    if (op->form == REDUCE) return idm_segment_reduce(self->engine, &spec, set[OUT], call, error);
    if (op->form == LOOKUP)
        return idm_embedding_lookup(self->engine, &spec, NULL, set[OUT], call, error);
    if (op->form == GRADIENT)
        return idm_segment_gradient(self->engine, &spec, gradient, set[OUT], call, error);
    if (op->form == WEIGHT_GRADIENT)
        return idm_segment_weight_gradient(self->engine, &spec, gradient, set[OUT], call, error);
    return idm_segment_gradient_compact(self->engine, &spec, gradient, self->count,
                                        self->arrays[UNIQUE], set[OUT], call, error);
}

static idm_status reserve_workspace(idm_op_timer *self, const timed_op *op, bool nondeterministic,
                                    idm_error *error) {
    int64_t bytes = 0;
    const idm_call call = {
        .size = sizeof call, .measure = &bytes, .nondeterministic = nondeterministic};
    IDM_TRY(call_op(self, op, &call, error));
    if (bytes <= self->workspace_bytes) return IDM_OK;
    idm_engine_release(self->engine, self->workspace);
    self->workspace_bytes = bytes;
    return idm_engine_allocate(self->engine, bytes, &self->workspace, error);
}

static idm_status time_calls(idm_op_timer *self, const timed_op *op, bool nondeterministic,
                             double *seconds, idm_error *error) {
    const idm_call call = {.size = sizeof call,
                           .workspace = self->workspace,
                           .workspace_bytes = self->workspace_bytes,
                           .stream = self->engine->backend->stream,
                           .verdict = self->verdict,
                           .nondeterministic = nondeterministic};
    const double start = idm_now();
    for (int64_t i = 0; i < self->calls; i++) IDM_TRY(call_op(self, op, &call, error));
    IDM_TRY(idm_verdict_read(self->engine, call.stream, self->verdict, error));
    *seconds = (idm_now() - start) / (double)self->calls;
    return IDM_OK;
}

static idm_status count_bytes(const idm_op_timer *self, const timed_op *op, int64_t *bytes,
                              idm_error *error) {
    const int64_t row = self->inner * idm_dtype_bytes(self->dtype);
    const int64_t weight = idm_dtype_bytes(idm_arithmetic_of(self->dtype));
    int64_t rows = self->entries;
    if (op->form == COMPACT_GRADIENT)
        IDM_TRY(idm_engine_download(self->engine, NULL, &rows, self->count, sizeof rows, error));
    if (op->form == GRADIENT && idm_is_extremum(op->reduction)) rows *= 2;
    const int64_t per_entry =
        (op->sparse ? 8 : 4) + (op->weighted + (op->form == WEIGHT_GRADIENT)) * weight;
    *bytes = rows * row + self->entries * per_entry +
             self->segments * (idm_is_position(op->reduction) ? self->inner * 8 : row);
    return IDM_OK;
}

idm_status idm_op_timer_run(idm_op_timer *timer, int op, idm_op_timing *timing, idm_error *error) {
    const timed_op *timed = &timed_ops[op];
    const int modes = timed->has_nondeterministic ? 2 : 1;
    for (int mode = 0; mode < modes; mode++) IDM_TRY(reserve_workspace(timer, timed, mode, error));
    /* Run -1 warms up, and is overwritten. */
    for (int64_t run = -1; run < timer->runs; run++)
        for (int mode = 0; mode < modes; mode++)
            IDM_TRY(time_calls(timer, timed, mode,
                               timer->seconds + mode * timer->runs + idm_max(run, 0), error));
    *timing = (idm_op_timing){.deterministic = summarise(timer->seconds, timer->runs),
                              .has_nondeterministic = timed->has_nondeterministic};
    if (timed->has_nondeterministic)
        timing->nondeterministic = summarise(timer->seconds + timer->runs, timer->runs);
    return count_bytes(timer, timed, &timing->bytes, error);
}
