/* How a call behaves towards its caller: verdicts, streams, threads, the floating-point mode and
 * the heap. */
#include <fenv.h>
#include <pthread.h>

#include "kernels/cuda/cuda_backend.h"
#include "tests/segment/allocations.h"
#include "tests/segment/generate.h"
#include "tests/segment/trial.h"
#include "tests/segment/values.h"

static void close_with_the_reference_answer(trial *t) {
    answer got = trial_answer(t), want = reference_answer(t->p);
    expect_same_bytes(t->on, t->p, &got, &want);
    answer_release(&got);
    answer_release(&want);
    trial_close(t);
}

static void a_verdict_holds_the_finding_of_the_last_op_that_was_given_it(void **state) {
    (void)state;
    problem p = problem_of(OP_REDUCE, 0);
    p.deferred = true;
    p.spec.data = (const float[]){1, 2, 3};
    p.spec.segments = (const int64_t[]){0, 1, 4};
    p.spec.rows = p.spec.entries = 3;
    p.spec.dim = 1;
    p.spec.segment_count = 5;
    for (const engine *on = rig_engines(); on->handle; on++) {
        trial t = trial_open(on, &p);
        idm_error error;
        t.spec.segment_count = 4;
        assert_int_equal(trial_call(&t), IDM_OK);
        for (int twice = 0; twice < 2; twice++) {
            assert_int_equal(idm_verdict_read(on->handle, NULL, t.call.verdict, &error),
                             IDM_ERR_INVALID);
            assert_string_equal(error.message,
                                "segment id at position 2 is 4, out of range for segment_count 4");
        }
        t.spec.segment_count = 5;
        assert_int_equal(trial_call(&t), IDM_OK);
        assert_ok(idm_verdict_read(on->handle, NULL, t.call.verdict, &error));
        close_with_the_reference_answer(&t);
    }
}

/* The stand-in runs a stream only when something waits for it, so work on another would be late. */
static void ops_are_queued_on_the_callers_stream(void **state) {
    (void)state;
    const engine *on = rig_engines();
    while (on->handle && !on->cuda) on++;
    if (!on->handle) skip();
    idm_error error;
    idm_backend *owner_of_a_stream = NULL;
    assert_ok(idm_cuda_backend_create(0, &owner_of_a_stream, &error));
    assert_non_null(owner_of_a_stream->stream);
    for (int64_t seed = 0; seed < 3; seed++) {
        problem problems[FAMILY_COUNT];
        trial trials[FAMILY_COUNT];
        for (family kind = 0; kind < FAMILY_COUNT; kind++) {
            problems[kind] = random_problem(kind, SMALL, seed);
            problems[kind].deferred = true;
            trials[kind] = trial_open(on, &problems[kind]);
            trials[kind].call.stream = owner_of_a_stream->stream;
        }
        for (family kind = 0; kind < FAMILY_COUNT; kind++)
            assert_int_equal(trial_call(&trials[kind]), IDM_OK);
        for (family kind = 0; kind < FAMILY_COUNT; kind++) {
            const idm_call *call = &trials[kind].call;
            assert_ok(idm_verdict_read(on->handle, call->stream, call->verdict, &error));
            close_with_the_reference_answer(&trials[kind]);
            problem_release(&problems[kind]);
        }
    }
    owner_of_a_stream->ops->destroy(owner_of_a_stream);
}

static void measuring_writes_nothing_and_ignores_contents_and_addresses(void **state) {
    (void)state;
    for (family kind = 0; kind < FAMILY_COUNT; kind++) {
        for (int64_t seed = 0; seed < 8; seed++) {
            problem p = random_problem(kind, SMALL, seed);
            p.in_place = false;
            for (const engine *on = rig_engines(); on->handle; on++) {
                if (!rig_has_turn(on, seed)) continue;
                p.misaligned = 0;
                trial t = trial_open(on, &p);
                answer untouched = trial_answer(&t);
                const char *out = untouched.out;
                for (int64_t i = 1; i < problem_out_count(&p) * problem_out_size(&p); i++)
                    if (out[i] != out[0]) rig_fail("on %s, %s", on->name, problem_text(&p));
                answer_release(&untouched);
                trial_close(&t);

                p.misaligned = UINT64_MAX;
                if (p.spec.segments)
                    memset((void *)p.spec.segments, 0x55,
                           problem_given_count(&p) * ref_index_bytes(p.spec.segment_type));
                trial other = trial_open(on, &p);
                assert_int_equal(other.call.workspace_bytes, t.call.workspace_bytes);
                trial_close(&other);
            }
            problem_release(&p);
        }
    }
}

/* Returns its trial, or NULL after a failure. */
static void *run_repeatedly(void *t) {
    for (int i = 0; i < 3; i++)
        if (trial_run(t) != IDM_OK) return NULL;
    return t;
}

static void several_threads_can_share_an_engine(void **state) {
    (void)state;
    int64_t seed = 0;
    for (const engine *on = rig_engines(); on->handle; on++, seed++) {
        if (!on->cuda && rig_thins_out(seed)) continue;
        problem problems[FAMILY_COUNT];
        trial trials[FAMILY_COUNT];
        pthread_t threads[FAMILY_COUNT];
        for (family kind = 0; kind < FAMILY_COUNT; kind++) {
            const bool large = !on->standin && (kind + seed) % 5 == 0;
            problems[kind] = random_problem(kind, large ? LARGE : SMALL, seed);
            problems[kind].in_place = false; /* or repeating it would change its answer */
            trials[kind] = trial_open(on, &problems[kind]);
        }
        for (family kind = 0; kind < FAMILY_COUNT; kind++)
            assert_int_equal(pthread_create(&threads[kind], NULL, run_repeatedly, &trials[kind]),
                             0);
        void *results[FAMILY_COUNT];
        for (family kind = 0; kind < FAMILY_COUNT; kind++)
            assert_int_equal(pthread_join(threads[kind], &results[kind]), 0);
        for (family kind = 0; kind < FAMILY_COUNT; kind++) {
            if (!results[kind]) rig_fail("on %s: %s", on->name, trials[kind].error.message);
            close_with_the_reference_answer(&trials[kind]);
            problem_release(&problems[kind]);
        }
    }
}

static void enter_an_odd_mode(void) {
    fesetround(FE_UPWARD);
#if defined(__x86_64__)
    enum { FLUSH_TO_ZERO = 0x8000, DENORMALS_ARE_ZERO = 0x40 };
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO);
#endif
}

/* Whether the mode was still odd. */
static bool leave_the_odd_mode(void) {
    volatile float one = 1, tiny = 0x1p-126f;
    volatile bool odd = one + tiny > one;
#if defined(__x86_64__)
    odd = odd && tiny / 2 == 0;
#endif
    fesetenv(FE_DFL_ENV);
    return odd;
}

static void check_in_an_odd_mode(const engine *on, family kind, scale size, int64_t seed) {
    problem p = random_problem(kind, size, seed);
    idm_segment_spec *s = &p.spec;
    rng r = {seed, 0};
    if (seed % 2 && s->data) s->data = random_values(&p, &r, s->dtype, TINY, s->rows, s->dim);
    if (seed % 2 && p.gradient)
        p.gradient = random_values(&p, &r, s->dtype, TINY, s->segment_count, s->dim);
    trial t = trial_open(on, &p);
    enter_an_odd_mode();
    const idm_status status = trial_run(&t);
    assert_true(leave_the_odd_mode());
    assert_int_equal(status, IDM_OK);
    close_with_the_reference_answer(&t);
    problem_release(&p);
}

static void the_callers_rounding_and_flushing_neither_matter_nor_change(void **state) {
    (void)state;
    /* Threads inherit the mode of the one that starts them. */
    engine born_odd = {.name = "an engine made in that mode"};
    const idm_engine_options options = {.size = sizeof options, .threads = 3};
    enter_an_odd_mode();
    const idm_status status = idm_engine_create(&options, &born_odd.handle, NULL);
    assert_true(leave_the_odd_mode());
    assert_int_equal(status, IDM_OK);
    for (family kind = 0; kind < FAMILY_COUNT; kind++) {
        if (!rig_thins_out(kind)) check_in_an_odd_mode(&born_odd, kind, LARGE, kind);
        for (int64_t seed = 0; seed < 4; seed++)
            for (const engine *on = rig_engines(); on->handle; on++)
                if (rig_has_turn(on, seed)) check_in_an_odd_mode(on, kind, SMALL, seed);
    }
    idm_engine_destroy(born_odd.handle);
}

static void expect_no_allocation(family kind, scale size, int64_t seed) {
    problem p = random_problem(kind, size, seed);
    p.nondeterministic = seed % 3 == 2;
    for (const engine *on = rig_engines(); on->handle; on++) {
        if (on->cuda || !rig_has_turn(on, seed)) continue;
        trial t = trial_open(on, &p);
        const int64_t before = allocations_so_far();
        assert_int_equal(trial_run(&t), IDM_OK);
        if (allocations_so_far() != before) rig_fail("on %s, %s", on->name, problem_text(&p));
        trial_close(&t);
    }
    problem_release(&p);
}

static void an_op_allocates_nothing_on_the_cpu(void **state) {
    (void)state;
    idm_error error;
    idm_engine *seen_to_allocate = NULL;
    const int64_t before = allocations_so_far();
    assert_ok(idm_engine_create(NULL, &seen_to_allocate, &error));
    assert_true(allocations_so_far() > before);
    idm_engine_destroy(seen_to_allocate);
    for (family kind = 0; kind < FAMILY_COUNT; kind++) {
        for (int64_t seed = 0; seed < 8; seed++) expect_no_allocation(kind, SMALL, seed);
        for (scale size = BROAD; size <= LARGE; size++)
            if (!rig_thins_out(kind * SCALE_COUNT + size))
                expect_no_allocation(kind, size, kind + size);
    }
}

int main(int argc, char **argv) {
    /* First, before any call could have left something allocated. */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_op_allocates_nothing_on_the_cpu),
        cmocka_unit_test(a_verdict_holds_the_finding_of_the_last_op_that_was_given_it),
        cmocka_unit_test(ops_are_queued_on_the_callers_stream),
        cmocka_unit_test(measuring_writes_nothing_and_ignores_contents_and_addresses),
        cmocka_unit_test(several_threads_can_share_an_engine),
        cmocka_unit_test(the_callers_rounding_and_flushing_neither_matter_nor_change)};
    unsetenv("IDEMBED_REQUIRE_DETERMINISM");
    rig_filter_tests(argc, argv);
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
