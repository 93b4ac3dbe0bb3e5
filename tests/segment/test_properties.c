/* Every op writes the reference's bytes, on random problems. A test is named FAMILY/SCALE, such as
 * lookups/small; rig.h says how to choose among them. */
#include <stdio.h>

#include "tests/segment/generate.h"
#include "tests/segment/trial.h"

static const struct {
    const char *name;
    int64_t million_seeds;
} families[FAMILY_COUNT] = {[SUMS] = {"sums", 3},
                            [EXTREMES] = {"extremes", 5},
                            [UNSORTED] = {"unsorted", 2},
                            [ACTIVATED] = {"activated", 1},
                            [LOOKUPS] = {"lookups", 2},
                            [DENSE_GRADIENTS] = {"dense_gradients", 2},
                            [COMPACT_GRADIENTS] = {"compact_gradients", 1},
                            [WEIGHT_GRADIENTS] = {"weight_gradients", 1},
                            [EXTREME_GRADIENTS] = {"extreme_gradients", 2},
                            [ACTIVATIONS] = {"activations", 1}};

/* The stand-ins take one seed in `standin_step`. */
static const struct {
    const char *name;
    int64_t seeds, standin_step;
} scales[SCALE_COUNT] = {
    [NOTHING] = {"nothing", 24, 1}, [SMALL] = {"small", 160, 3}, [BROAD] = {"broad", 6, 6},
    [SCALARS] = {"scalars", 8, 8},  [LARGE] = {"large", 8, 8},   [MILLION] = {"million", 0, 0}};

typedef struct cell {
    family kind;
    scale size;
    char name[48];
} cell;

/* Scrambled, since the seed itself also chooses the reduction and the type. */
static int64_t turn_of(const cell *c, int64_t seed, int purpose) {
    return (int64_t)(idm_draw(idm_draw(c->kind, purpose), seed) >> 1);
}

static bool standin_takes(const cell *c, int64_t seed) {
    if (c->size == MILLION) return seed == 0 && (c->kind == SUMS || c->kind == DENSE_GRADIENTS);
    const int64_t step = scales[c->size].standin_step;
    return seed % step == turn_of(c, seed / step, c->size) % step;
}

static bool takes(const engine *on, const cell *c, int64_t seed) {
    return rig_has_turn(on, turn_of(c, seed, -1)) && (!on->standin || standin_takes(c, seed));
}

static void check_seed(const cell *c, int64_t seed, bool everywhere) {
    problem p = random_problem(c->kind, c->size, seed);
    answer want = {0};
    for (const engine *on = rig_engines(); on->handle; on++) {
        if (!everywhere && !takes(on, c, seed)) continue;
        if (!want.out) want = reference_answer(&p);
        expect_answer(on, &p, &want);
    }
    answer_release(&want);
    problem_release(&p);
}

static void every_engine_writes_the_bytes_of_the_reference(void **state) {
    const cell *c = *state;
    const int64_t only = rig_setting("IDM_SEED", -1);
    if (only >= 0) {
        check_seed(c, only, true);
        return;
    }
    const int64_t seeds =
        c->size == MILLION ? families[c->kind].million_seeds : scales[c->size].seeds;
    for (int64_t seed = 0; seed < seeds * rig_setting("IDM_SEEDS", 1); seed++)
        if (!rig_thins_out(turn_of(c, seed, -2))) check_seed(c, seed, false);
}

static void multiply(void *integers, idm_index_type type, int64_t count, int64_t factor) {
    for (int64_t i = 0; i < count; i++)
        ref_set_integer(integers, type, i, ref_integer(integers, type, i) * factor);
}

/* It reads no table, so its rows can outnumber any memory. Spreading them keeps their order. */
static void a_compact_gradient_takes_rows_that_need_all_bits_of_an_index(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < 24; seed++) {
        problem p = random_problem(COMPACT_GRADIENTS, seed < 22 ? SMALL : SCALARS, seed);
        idm_segment_spec *s = &p.spec;
        if (s->indices) {
            answer want = reference_answer(&p);
            const int64_t rows = s->index_type == IDM_INT32 ? INT32_MAX : (int64_t)1 << 44;
            multiply((void *)s->indices, s->index_type, s->entries, rows / s->rows);
            multiply(want.unique, s->index_type, want.count, rows / s->rows);
            s->rows = rows;
            for (const engine *on = rig_engines(); on->handle; on++)
                if (rig_has_turn(on, seed) && (!on->standin || seed < 22))
                    expect_answer(on, &p, &want);
            answer_release(&want);
        }
        problem_release(&p);
    }
}

int main(int argc, char **argv) {
    enum { CELLS = FAMILY_COUNT * SCALE_COUNT };
    static cell cells[CELLS];
    static struct CMUnitTest tests[CELLS + 1] = {
        [CELLS] = cmocka_unit_test(a_compact_gradient_takes_rows_that_need_all_bits_of_an_index)};
    for (int i = 0; i < CELLS; i++) {
        cell *c = &cells[i];
        *c = (cell){.kind = i % FAMILY_COUNT, .size = i / FAMILY_COUNT};
        snprintf(c->name, sizeof c->name, "%s/%s", families[c->kind].name, scales[c->size].name);
        tests[i] = (struct CMUnitTest){.name = c->name,
                                       .test_func = every_engine_writes_the_bytes_of_the_reference,
                                       .initial_state = c};
    }
    rig_filter_tests(argc, argv);
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
