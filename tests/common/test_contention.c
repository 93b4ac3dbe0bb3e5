/* The size of a team on a simulated host, where threads beyond the free cores wait for one. */
#include <math.h>

#include "base/contention.h"
#include "tests/support/testing.h"

#define TICK 0.001

/* Returns the share of `seconds` in which exactly the free cores were in use. */
static double simulate(idm_team_size *size, int free_cores, double seconds) {
    double window = 0.0, preempted = 0.0, fitting = 0.0;
    for (int tick = 0; tick < (int)(seconds / TICK); tick++) {
        window += TICK;
        preempted += TICK * 0.5 * fmax(size->active - free_cores, 0);
        fitting += TICK * (size->active == free_cores);
        if (idm_team_size_update(size, window, preempted)) window = preempted = 0.0;
        assert_in_range(size->active, 1, size->threads);
    }
    return fitting / seconds;
}

static void a_team_gives_up_only_the_cores_that_others_take(void **state) {
    (void)state;
    static const int hosts[][2] = {{2, 1}, {4, 2}, {64, 63}}; /* cores, and the free ones */
    for (int i = 0; i < IDM_COUNT_OF(hosts); i++) {
        idm_team_size size = idm_full_team(hosts[i][0]);
        assert_true(simulate(&size, hosts[i][0], 5.0) > 0.999);
        assert_true(simulate(&size, hosts[i][1], 20.0) > 0.95);
    }
}

static void it_takes_them_back_when_they_are_free(void **state) {
    (void)state;
    idm_team_size size = idm_full_team(64);
    simulate(&size, 0, 10.0);
    assert_int_equal(size.active, 1);
    simulate(&size, 64, 2.0);
    assert_int_equal(size.active, 64);
    /* After that, a short disturbance is soon forgotten. */
    simulate(&size, 32, 0.012);
    assert_true(simulate(&size, 64, 1.0) > 0.8);
}

static void a_little_waiting_is_noise(void **state) {
    (void)state;
    idm_team_size size = idm_full_team(2);
    assert_false(idm_team_size_update(&size, 0.005, 0.004));
    assert_true(idm_team_size_update(&size, 0.04, 0.004));
    assert_int_equal(size.active, 2);
}

static void only_preemption_counts_as_waiting(void **state) {
    (void)state;
    const idm_thread_usage before = {.wall = 10, .cpu = 1, .sleeps = 5, .preemptions = 7};
    idm_thread_usage after = {.wall = 14, .cpu = 2, .sleeps = 5, .preemptions = 7};
    assert_true(idm_seconds_preempted(&before, &after) == 0.0); /* a hypervisor took the time */
    after.preemptions++;
    assert_true(idm_seconds_preempted(&before, &after) == 3.0);
    after.sleeps++;
    assert_true(idm_seconds_preempted(&before, &after) == 0.0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_team_gives_up_only_the_cores_that_others_take),
        cmocka_unit_test(it_takes_them_back_when_they_are_free),
        cmocka_unit_test(a_little_waiting_is_noise),
        cmocka_unit_test(only_preemption_counts_as_waiting)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
