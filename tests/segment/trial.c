#include "tests/segment/trial.h"

enum { GUARD_BYTES = 256, GUARD = 0xc3 };

/* An allocation of `before` guard bytes, the array, and `after` guard bytes. */
typedef struct placed {
    struct placed *next;
    const char *name;
    const void *original; /* of an input */
    unsigned char *block;
    int64_t before, bytes, after;
} placed;

static void *host_block(int64_t bytes) {
    void *block;
    if (posix_memalign(&block, GUARD_BYTES, idm_max(bytes, 1)) != 0) abort();
    return block;
}

static void *place(trial *t, placed array) {
    static const unsigned char garbage[] = {0xff, 0x7f, 0xa5, 0x01, 0x80};
    const int64_t total = array.before + array.bytes + array.after;
    unsigned char *image = host_block(total);
    memset(image, GUARD, array.before);
    memset(image + array.before + array.bytes, GUARD, array.after);
    if (array.original)
        memcpy(image + array.before, array.original, array.bytes);
    else
        memset(image + array.before, garbage[t->p->seed % IDM_COUNT_OF(garbage)], array.bytes);
    void *block = image;
    if (t->on->cuda) {
        idm_error error;
        assert_ok(idm_engine_allocate(t->on->handle, total, &block, &error));
        assert_ok(idm_engine_upload(t->on->handle, NULL, block, image, total, &error));
        free(image);
    }
    array.block = block;
    array.next = t->arrays;
    t->arrays = malloc(sizeof array);
    if (!t->arrays) abort();
    *t->arrays = array;
    return array.block + array.before;
}

static int64_t next_shift(trial *t, int64_t size) {
    return t->p->misaligned >> t->array_count++ % 64 & 1 ? size : 0;
}

static void *input(trial *t, const char *name, const void *host, int64_t count, int64_t size) {
    const int64_t shift = next_shift(t, size);
    if (!host) return NULL;
    return place(t,
                 (placed){.name = name, .original = host, .before = shift, .bytes = count * size});
}

static void *guarded(trial *t, const char *name, int64_t bytes, int64_t shift) {
    if (bytes == 0) return NULL;
    return place(
        t, (placed){
               .name = name, .before = GUARD_BYTES + shift, .bytes = bytes, .after = GUARD_BYTES});
}

static void *output(trial *t, const char *name, int64_t count, int64_t size) {
    return guarded(t, name, count * size, next_shift(t, size));
}

static void place_inputs(trial *t) {
    const problem *p = t->p;
    const idm_segment_spec *s = &p->spec;
    const int64_t size = ref_dtype_bytes(s->dtype);
    t->spec.data = input(t, "data", s->data, s->rows * s->dim, size);
    t->spec.segments =
        input(t, "segments", s->segments, problem_given_count(p), ref_index_bytes(s->segment_type));
    t->spec.indices = input(t, "indices", s->indices, s->entries, ref_index_bytes(s->index_type));
    t->spec.weights =
        input(t, "weights", s->weights, s->entries, ref_dtype_bytes(ref_arithmetic(s->dtype)));
    t->gradient = input(t, "gradient", p->gradient, s->segment_count * s->dim, size);
    if (!p->lookup.parts) return;
    t->lookup.parts = t->parts = host_block(p->lookup.part_count * IDM_SIZE_OF(void *));
    for (int64_t i = 0; i < p->lookup.part_count; i++)
        t->parts[i] = input(t, "a part", p->lookup.parts[i],
                            ref_part_rows(s->rows, p->lookup.part_count, i) * s->dim, size);
}

static void place_outputs(trial *t) {
    const problem *p = t->p;
    t->out = output(t, "out", problem_out_count(p), problem_out_size(p));
    if (p->in_place && t->out) {
        idm_error error;
        assert_ok(idm_engine_upload(t->on->handle, NULL, t->out, p->spec.data,
                                    problem_out_count(p) * problem_out_size(p), &error));
        t->spec.data = t->out;
    }
    if (p->op == OP_COMPACT_GRADIENT) {
        t->unique = output(t, "unique", idm_min(p->spec.entries, p->spec.rows),
                           ref_index_bytes(p->spec.index_type));
        t->count = output(t, "count", 1, sizeof *t->count);
    }
    if (p->deferred)
        t->call.verdict = guarded(t, "the verdict", IDM_VERDICT_BYTES, IDM_VERDICT_BYTES);
}

trial trial_open(const engine *on, const problem *p) {
    if (rig_setting("IDM_VERBOSE", 0)) print_message("on %s, %s\n", on->name, problem_text(p));
    trial t = {.on = on, .p = p, .spec = p->spec, .lookup = p->lookup};
    t.call = (idm_call){.size = sizeof t.call, .nondeterministic = p->nondeterministic};
    place_inputs(&t);
    place_outputs(&t);
    int64_t needed = -1;
    t.call.measure = &needed;
    if (trial_call(&t) != IDM_OK || needed < 0)
        rig_fail("on %s, %s\nmeasuring gives %ld: %s", on->name, problem_text(p), needed,
                 t.error.message);
    t.call.measure = NULL;
    t.call.workspace = guarded(&t, "the workspace", needed, IDM_WORKSPACE_ALIGNMENT);
    t.call.workspace_bytes = needed;
    return t;
}

idm_status trial_call(trial *t) {
    const idm_engine *e = t->on->handle;
    const idm_segment_spec *s = &t->spec;
    switch (t->p->op) {
    case OP_REDUCE:
        return idm_segment_reduce(e, s, t->out, &t->call, &t->error);
    case OP_LOOKUP:
        return idm_embedding_lookup(e, s, &t->lookup, t->out, &t->call, &t->error);
    case OP_GRADIENT:
        return idm_segment_gradient(e, s, t->gradient, t->out, &t->call, &t->error);
    case OP_COMPACT_GRADIENT:
        return idm_segment_gradient_compact(e, s, t->gradient, t->count, t->unique, t->out,
                                            &t->call, &t->error);
    case OP_WEIGHT_GRADIENT:
        return idm_segment_weight_gradient(e, s, t->gradient, t->out, &t->call, &t->error);
    case OP_ACTIVATE:
        break;
    }
    return idm_activate(e, s->activation, s->dtype, s->data, s->rows * s->dim, t->out, &t->call,
                        &t->error);
}

idm_status trial_run(trial *t) {
    const idm_status status = trial_call(t);
    if (status != IDM_OK || !t->call.verdict) return status;
    return idm_verdict_read(t->on->handle, t->call.stream, t->call.verdict, &t->error);
}

static void *download(const trial *t, const void *memory, int64_t bytes) {
    void *host = host_block(bytes);
    idm_error error;
    if (bytes > 0)
        assert_ok(idm_engine_download(t->on->handle, t->call.stream, host, memory, bytes, &error));
    return host;
}

answer trial_answer(const trial *t) {
    const problem *p = t->p;
    answer a = {.out = download(t, t->out, problem_out_count(p) * problem_out_size(p))};
    if (p->op != OP_COMPACT_GRADIENT) return a;
    idm_error error;
    assert_ok(idm_engine_download(t->on->handle, t->call.stream, &a.count, t->count, sizeof a.count,
                                  &error));
    a.unique = download(
        t, t->unique, idm_min(p->spec.entries, p->spec.rows) * ref_index_bytes(p->spec.index_type));
    return a;
}

static void expect_guard(const trial *t, const placed *array, const unsigned char *image,
                         int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++)
        if (image[i] != GUARD)
            rig_fail("on %s, %s\nbyte %ld of %s was written, which has %ld bytes", t->on->name,
                     problem_text(t->p), i - array->before, array->name, array->bytes);
}

static void check_and_release(const trial *t, const placed *array) {
    const int64_t end = array->before + array->bytes, total = end + array->after;
    unsigned char *image = t->on->cuda ? download(t, array->block, total) : array->block;
    expect_guard(t, array, image, 0, array->before);
    expect_guard(t, array, image, end, total);
    if (array->original && memcmp(image + array->before, array->original, array->bytes) != 0)
        rig_fail("on %s, %s\n%s was written", t->on->name, problem_text(t->p), array->name);
    if (t->on->cuda) idm_engine_release(t->on->handle, array->block);
    free(image);
}

void trial_close(trial *t) {
    while (t->arrays) {
        placed *first = t->arrays;
        check_and_release(t, first);
        t->arrays = first->next;
        free(first);
    }
    free(t->parts);
}

answer solve(const engine *on, const problem *p) {
    trial t = trial_open(on, p);
    if (trial_run(&t) != IDM_OK)
        rig_fail("on %s, %s\n%s", on->name, problem_text(p), t.error.message);
    const answer got = trial_answer(&t);
    trial_close(&t);
    return got;
}

void expect_answer(const engine *on, const problem *p, const answer *want) {
    answer got = solve(on, p);
    expect_same_bytes(on, p, &got, want);
    answer_release(&got);
}
