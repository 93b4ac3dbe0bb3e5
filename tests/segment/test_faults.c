/* Bad ids, offsets and indices, put into random problems of every op: the first is named, and
 * nothing is written out of bounds. */
#include <stdio.h>

#include "tests/segment/generate.h"
#include "tests/segment/trial.h"

/* The ids, offsets or indices of a problem, which owns them. */
typedef struct integers {
    const char *noun;
    void *data;
    idm_index_type type;
    int64_t count;
} integers;

typedef struct fault {
    integers in;
    int64_t position, value;
} fault;

/* Returns false if the problem cannot have that fault. */
typedef bool fault_chooser(const problem *p, rng *r, fault *f);

static integers given_of(const problem *p) {
    return (integers){p->spec.segmentation == IDM_OFFSETS ? "offset" : "segment id",
                      (void *)p->spec.segments, p->spec.segment_type, problem_given_count(p)};
}

static integers indices_of(const problem *p) {
    return (integers){"index", (void *)p->spec.indices, p->spec.index_type,
                      p->spec.indices ? p->spec.entries : 0};
}

static int64_t position_in(rng *r, int64_t first, int64_t last) {
    return one_in(r, 5) ? first : one_in(r, 4) ? last : random_in(r, first, last);
}

/* 2^32 would pass for 0 if it were cut to 32 bits. */
static int64_t at_least(rng *r, idm_index_type type, int64_t bound) {
    if (one_in(r, 2)) return bound;
    return type == IDM_INT32 ? INT32_MAX : one_in(r, 2) ? INT64_MAX : (int64_t)1 << 32;
}

static int64_t negative(rng *r, idm_index_type type) { return -1 - at_least(r, type, 0); }

static bool id_too_high(const problem *p, rng *r, fault *f) {
    f->in = given_of(p);
    if (p->spec.segmentation == IDM_OFFSETS || f->in.count == 0) return false;
    f->position = position_in(r, 0, f->in.count - 1);
    f->value = at_least(r, f->in.type, p->spec.segment_count);
    return true;
}

static bool id_negative(const problem *p, rng *r, fault *f) {
    if (p->spec.segmentation != IDM_SORTED_IDS || !id_too_high(p, r, f)) return false;
    f->value = negative(r, f->in.type);
    return true;
}

static bool falls(const problem *p, rng *r, fault *f) {
    f->in = given_of(p);
    if (f->in.count < 2) return false;
    f->position = position_in(r, 1, f->in.count - 1);
    const int64_t before = ref_integer(f->in.data, f->in.type, f->position - 1);
    f->value = one_in(r, 2) ? before - 1 : random_in(r, -1, before - 1);
    return true;
}

static bool id_falls(const problem *p, rng *r, fault *f) {
    return p->spec.segmentation == IDM_SORTED_IDS && falls(p, r, f) && f->value >= 0;
}

static bool offset_falls(const problem *p, rng *r, fault *f) {
    if (p->spec.segmentation != IDM_OFFSETS || !falls(p, r, f)) return false;
    if (one_in(r, 3)) f->value = negative(r, f->in.type);
    return true;
}

static bool first_offset_wrong(const problem *p, rng *r, fault *f) {
    *f = (fault){.in = given_of(p)};
    f->value = one_in(r, 2) ? negative(r, f->in.type) : at_least(r, f->in.type, 1);
    return p->spec.segmentation == IDM_OFFSETS;
}

static bool offset_past_the_entries(const problem *p, rng *r, fault *f) {
    f->in = given_of(p);
    if (p->spec.segmentation != IDM_OFFSETS || f->in.count < 3) return false;
    f->position = position_in(r, 1, f->in.count - 2);
    f->value = at_least(r, f->in.type, p->spec.entries + 1);
    return true;
}

static bool last_offset_wrong(const problem *p, rng *r, fault *f) {
    *f = (fault){given_of(p), p->spec.segment_count, p->spec.entries - 1};
    if (one_in(r, 2)) f->value = at_least(r, f->in.type, p->spec.entries + 1);
    return p->spec.segmentation == IDM_OFFSETS;
}

static bool index_out_of_range(const problem *p, rng *r, fault *f) {
    f->in = indices_of(p);
    if (f->in.count == 0) return false;
    f->position = position_in(r, 0, f->in.count - 1);
    f->value = p->lookup.safe || one_in(r, 2) ? at_least(r, f->in.type, p->spec.rows)
                                              : negative(r, f->in.type);
    return true;
}

/* Spoils one value in `odds`, from `first` on. */
static void spoil(rng *r, integers in, int64_t first, int64_t odds) {
    for (int64_t i = first; i < in.count; i++) {
        if (!one_in(r, odds)) continue;
        const int64_t wild = one_in(r, 2) ? negative(r, in.type) : at_least(r, in.type, INT32_MAX);
        ref_set_integer(in.data, in.type, i, one_in(r, 2) ? random_in(r, 0, in.count) : wild);
    }
}

static void inject(problem *p, rng *r, const fault *f) {
    ref_set_integer(f->in.data, f->in.type, f->position, f->value);
    if (one_in(r, 2)) return;
    spoil(r, f->in, f->position + 1, one_in(r, 2) ? 1 : 50);
    /* Ids and offsets come before any index. */
    if (f->in.data == p->spec.segments) spoil(r, indices_of(p), 0, 3);
}

static void expect_named(const engine *on, const problem *p, const fault *f) {
    char want[128];
    snprintf(want, sizeof want, "%s at position %ld is %ld,", f->in.noun, f->position, f->value);
    trial t = trial_open(on, p);
    const idm_status status = trial_run(&t);
    if (status != IDM_ERR_INVALID || !strstr(t.error.message, want))
        rig_fail("on %s, %s\nstatus %d and \"%s\", not \"%s\"", on->name, problem_text(p), status,
                 t.error.message, want);
    trial_close(&t);
}

/* Whether the fault fitted the problem. */
static bool try_fault(fault_chooser *choose, family kind, scale size, int64_t seed) {
    problem p = random_problem(kind, size, seed);
    rng r = {idm_draw(kind, seed), 0};
    fault f;
    const bool fits = choose(&p, &r, &f);
    if (fits) {
        inject(&p, &r, &f);
        p.nondeterministic = one_in(&r, 3);
        for (const engine *on = rig_engines(); on->handle; on++)
            if (rig_has_turn(on, seed) && (!on->standin || size <= SMALL || one_in(&r, 8)))
                expect_named(on, &p, &f);
    }
    problem_release(&p);
    return fits;
}

/* Each kind of fault has its own `stream` of seeds. */
static void try_everywhere(fault_chooser *choose, int64_t stream) {
    static const scale sizes[] = {NOTHING, NOTHING, SMALL, SMALL, SMALL, SMALL,  SMALL,
                                  SMALL,   SMALL,   SMALL, SMALL, SMALL, SCALARS};
    const int64_t rounds = IDM_COUNT_OF(sizes) * rig_setting("IDM_SEEDS", 1);
    int fitted = 0;
    for (int64_t i = 0; i < rounds * ACTIVATIONS; i++) {
        const int64_t seed = stream * 1000000 + i, round = i / ACTIVATIONS;
        if (!rig_thins_out(seed))
            fitted += try_fault(choose, i % ACTIVATIONS, sizes[round % IDM_COUNT_OF(sizes)],
                                seed + round);
    }
    assert_true(fitted > 0);
}

static void an_id_out_of_range_is_named(void **state) {
    (void)state;
    try_everywhere(id_too_high, 1);
    try_everywhere(id_negative, 2);
}

static void unsorted_ids_are_named_by_a_sorted_op(void **state) {
    (void)state;
    try_everywhere(id_falls, 3);
}

static void a_wrong_first_or_last_offset_is_named(void **state) {
    (void)state;
    try_everywhere(first_offset_wrong, 4);
    try_everywhere(last_offset_wrong, 5);
}

static void an_offset_that_falls_or_overshoots_is_named(void **state) {
    (void)state;
    try_everywhere(offset_falls, 6);
    try_everywhere(offset_past_the_entries, 7);
}

static void an_index_out_of_range_is_named(void **state) {
    (void)state;
    try_everywhere(index_out_of_range, 8);
}

/* No id or index can be valid, and there is no row 0 to read or write in its place. */
static void entries_without_rows_or_segments_are_named(void **state) {
    (void)state;
    static const int64_t zeros[100];
    static const float values[100 * 8];
    for (segment_op op = OP_REDUCE; op < OP_ACTIVATE; op++) {
        for (int variant = 0; variant < 8; variant++) {
            const bool no_rows = variant & 1;
            problem p = problem_of(op, variant);
            p.nondeterministic = variant & 2;
            p.spec.dim = variant & 4 ? 8 : 1;
            p.spec.entries = IDM_COUNT_OF(zeros);
            p.spec.segments = p.spec.indices = zeros;
            *(no_rows ? &p.spec.segment_count : &p.spec.rows) = 1;
            *(no_rows ? &p.gradient : &p.spec.data) = values;
            const fault f = {.in = no_rows ? indices_of(&p) : given_of(&p)};
            for (const engine *on = rig_engines(); on->handle; on++) expect_named(on, &p, &f);
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_id_out_of_range_is_named),
        cmocka_unit_test(unsorted_ids_are_named_by_a_sorted_op),
        cmocka_unit_test(a_wrong_first_or_last_offset_is_named),
        cmocka_unit_test(an_offset_that_falls_or_overshoots_is_named),
        cmocka_unit_test(an_index_out_of_range_is_named),
        cmocka_unit_test(entries_without_rows_or_segments_are_named)};
    unsetenv("IDEMBED_REQUIRE_DETERMINISM");
    rig_filter_tests(argc, argv);
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
