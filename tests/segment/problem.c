#include "tests/segment/problem.h"

#include <stdio.h>

typedef struct allocation {
    struct allocation *next;
    max_align_t data[];
} allocation;

problem problem_of(segment_op op, int64_t seed) {
    return (problem){.seed = seed,
                     .op = op,
                     .spec.size = sizeof(idm_segment_spec),
                     .lookup.size = sizeof(idm_lookup_options)};
}

void *problem_array(problem *p, int64_t count, int64_t size) {
    if (count == 0) return NULL;
    allocation *added = calloc(1, sizeof *added + count * size);
    if (!added) abort();
    added->next = p->allocations;
    p->allocations = added;
    return added->data;
}

void problem_release(problem *p) {
    while (p->allocations) {
        allocation *first = p->allocations;
        p->allocations = first->next;
        free(first);
    }
}

int64_t problem_given_count(const problem *p) {
    return p->spec.segmentation == IDM_OFFSETS ? p->spec.segment_count + 1 : p->spec.entries;
}

int64_t problem_out_count(const problem *p) {
    const idm_segment_spec *s = &p->spec;
    if (p->op == OP_WEIGHT_GRADIENT) return s->entries;
    if (p->op == OP_COMPACT_GRADIENT) return idm_min(s->entries, s->rows) * s->dim;
    return (p->op == OP_REDUCE || p->op == OP_LOOKUP ? s->segment_count : s->rows) * s->dim;
}

int64_t problem_out_size(const problem *p) {
    if (p->op == OP_WEIGHT_GRADIENT) return ref_dtype_bytes(ref_arithmetic(p->spec.dtype));
    const bool position = p->spec.reduction == IDM_ARGMAX || p->spec.reduction == IDM_ARGMIN;
    return p->op == OP_REDUCE && position ? 8 : ref_dtype_bytes(p->spec.dtype);
}

const char *problem_text(const problem *p) {
    static const char *const ops[] = {"reduce",           "lookup",          "gradient",
                                      "compact gradient", "weight gradient", "activate"};
    static const char *const reductions[] = {"sum", "mean", "sqrtn",  "max",
                                             "min", "prod", "argmax", "argmin"};
    static const char *const dtypes[] = {"fp32", "fp16", "bf16", "fp64"};
    static const char *const kinds[] = {"sorted ids", "unsorted ids", "offsets"};
    static const char *const activations[] = {"none", "relu", "sigmoid", "tanh", "exp", "neg"};
    static const char *const integers[] = {"int64", "int32"};
    static char text[512];
    const idm_segment_spec *s = &p->spec;
    const idm_lookup_options *l = &p->lookup;
    int length = snprintf(
        text, sizeof text,
        "seed %ld: %s, %s, %s, rows %ld, dim %ld, entries %ld, segments %ld by %s %s, indices %s, "
        "%s, activation %s, misaligned %#lx%s%s%s",
        p->seed, ops[p->op], reductions[s->reduction], dtypes[s->dtype], s->rows, s->dim,
        s->entries, s->segment_count, integers[s->segment_type], kinds[s->segmentation],
        s->indices ? integers[s->index_type] : "none", s->weights ? "weights" : "no weights",
        activations[s->activation], p->misaligned, p->deferred ? ", verdict" : "",
        p->nondeterministic ? ", nondeterministic" : "", p->in_place ? ", in place" : "");
    if (p->op == OP_LOOKUP)
        snprintf(text + length, sizeof text - length,
                 ", parts %ld by %s, %s, default id %ld, max_norm %g", l->part_count,
                 l->partitioning == IDM_MOD ? "mod" : "div", l->safe ? "safe" : "not safe",
                 l->has_default_id ? l->default_id : -1, l->max_norm);
    return text;
}

answer reference_answer(const problem *p) {
    const idm_segment_spec *s = &p->spec;
    answer a = {.out = malloc(problem_out_count(p) * problem_out_size(p) + 1)};
    switch (p->op) {
    case OP_REDUCE:
    case OP_LOOKUP:
        ref_segment_reduce(s, p->op == OP_LOOKUP ? &p->lookup : NULL, a.out);
        break;
    case OP_GRADIENT:
        ref_segment_gradient(s, p->gradient, a.out);
        break;
    case OP_COMPACT_GRADIENT:
        a.unique = calloc(s->entries + 1, sizeof(int64_t));
        a.count = ref_segment_gradient_compact(s, p->gradient, a.unique, a.out);
        break;
    case OP_WEIGHT_GRADIENT:
        ref_segment_weight_gradient(s, p->gradient, a.out);
        break;
    case OP_ACTIVATE:
        ref_activate(s->activation, s->dtype, s->data, s->rows * s->dim, a.out);
        break;
    }
    return a;
}

void answer_release(answer *a) {
    free(a->out);
    free(a->unique);
}

static void expect_same_array(const engine *on, const problem *p, const char *what, const char *got,
                              const char *want, int64_t count, int64_t width, int64_t size) {
    if (count == 0 || !memcmp(got, want, count * size)) return;
    int64_t first = 0, wrong = 0;
    for (int64_t i = 0; i < count; i++)
        if (memcmp(got + i * size, want + i * size, size) != 0 && wrong++ == 0) first = i;
    uint64_t got_bits = 0, want_bits = 0;
    memcpy(&got_bits, got + first * size, size);
    memcpy(&want_bits, want + first * size, size);
    rig_fail("on %s, %s\n%s[%ld][%ld] is %#lx, not %#lx; %ld of %ld elements differ", on->name,
             problem_text(p), what, first / width, first % width, got_bits, want_bits, wrong,
             count);
}

void expect_same_bytes(const engine *on, const problem *p, const answer *got, const answer *want) {
    int64_t count = problem_out_count(p);
    if (p->op == OP_COMPACT_GRADIENT) {
        if (got->count != want->count)
            rig_fail("on %s, %s\nthe count is %ld, not %ld", on->name, problem_text(p), got->count,
                     want->count);
        expect_same_array(on, p, "unique", got->unique, want->unique, want->count, 1,
                          ref_index_bytes(p->spec.index_type));
        count = want->count * p->spec.dim;
    }
    expect_same_array(on, p, "out", got->out, want->out, count,
                      p->op == OP_WEIGHT_GRADIENT ? 1 : p->spec.dim, problem_out_size(p));
}
