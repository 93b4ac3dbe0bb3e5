/* Late ranks as a user of the library meets them, and the verdicts of a roll call. */
#include <sys/resource.h>

#include "base/clock.h"
#include "comm/watch.h"
#include "tests/support/ranks.h"

enum { RANKS = 3, TIMEOUT = 1800, ABSENT = -1 };

typedef struct verdicts {
    int notices;
    double first_notice, timeout;
    idm_error text; /* the last */
} verdicts;

/* What `rank` finds in a stall of up to a day, in which each rank reports one state throughout. */
static verdicts roll_call(int rank, double timeout, const int states[RANKS]) {
    char hosts[RANKS][IDM_HOST_NAME_BYTES] = {"a", "b", "c"};
    idm_roll_entry entries[RANKS] = {0};
    idm_roll_call roll = {rank, RANKS, hosts, entries, .timeout = timeout};
    verdicts v = {0};
    for (int now = 5; now < 86400 && v.timeout == 0.0; now += 5) {
        for (int from = 0; from < RANKS; from++) {
            const idm_rank_report report = {(idm_rank_state)states[from], "saving"};
            if (states[from] != ABSENT) idm_roll_call_hear(&roll, from, &report, now);
        }
        const idm_finding finding = idm_roll_call_judge(&roll, now, &v.text);
        if (finding == IDM_NOTICE && v.notices++ == 0) v.first_notice = now;
        if (finding == IDM_TIMEOUT) v.timeout = now;
    }
    return v;
}

static void the_lowest_stalled_rank_speaks_and_times_out_first(void **state) {
    (void)state;
    const int states[] = {ABSENT, IDM_RANK_WAITS, IDM_RANK_WAITS};
    const verdicts speaker = roll_call(1, TIMEOUT, states), other = roll_call(2, TIMEOUT, states);
    assert_true(speaker.first_notice == 30.0 && speaker.timeout == TIMEOUT);
    assert_int_equal(speaker.notices, 6);
    assert_non_null(strstr(speaker.text.message, "timed out: rank 0 on a is not answering"));
    assert_int_equal(other.notices, 0);
    assert_true(other.timeout > TIMEOUT);
    assert_true(roll_call(1, 0.0, states).timeout == 0.0);
}

static void a_busy_rank_gets_longer_but_excuses_no_silent_one(void **state) {
    (void)state;
    const verdicts busy =
        roll_call(1, TIMEOUT, (const int[]){IDM_RANK_BUSY, IDM_RANK_WAITS, IDM_RANK_BUSY});
    assert_true(busy.first_notice == 30.0 && busy.timeout == 20 * TIMEOUT);
    assert_non_null(strstr(busy.text.message, "rank 0 on a and 1 more are still saving"));
    const verdicts both =
        roll_call(1, TIMEOUT, (const int[]){IDM_RANK_BUSY, IDM_RANK_WAITS, ABSENT});
    assert_true(both.timeout == TIMEOUT);
    assert_non_null(strstr(both.text.message, "rank 2 on c"));
}

static void nobody_is_late_while_some_move_or_all_compute(void **state) {
    (void)state;
    const verdicts moving =
        roll_call(0, TIMEOUT, (const int[]){IDM_RANK_WAITS, IDM_RANK_MOVES, IDM_RANK_MOVES});
    assert_true(moving.notices == 0 && moving.timeout == 0.0);
    const verdicts computing =
        roll_call(0, TIMEOUT, (const int[]){IDM_RANK_STUCK, IDM_RANK_STUCK, IDM_RANK_STUCK});
    assert_true(computing.notices == 0 && computing.timeout == TIMEOUT);
    const verdicts waiting =
        roll_call(0, TIMEOUT, (const int[]){IDM_RANK_WAITS, IDM_RANK_WAITS, IDM_RANK_WAITS});
    assert_non_null(strstr(waiting.text.message, "timed out: all ranks have waited"));
}

static void bad_options_are_refused(void **state) {
    (void)state;
    idm_comm *comm = first_ranks(RANKS);
    idm_watch_options options = {.size = sizeof options, .timeout_seconds = -1.0};
    assert_int_equal(idm_comm_watch(comm, &options, NULL), IDM_ERR_INVALID);
    options = (idm_watch_options){.size = sizeof options, .use_thread = 1};
    int level = 0;
    MPI_Query_thread(&level);
    assert_int_equal(idm_comm_watch(comm, &options, NULL),
                     level < MPI_THREAD_SERIALIZED ? IDM_ERR_INVALID : IDM_OK);
    idm_comm_destroy(comm);
}

static long times_asleep(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

static void a_long_wait_sleeps(void **state) {
    (void)state;
    idm_comm *comm = first_ranks(RANKS);
    idm_wait wait = {.comm = comm, .start = idm_now() - 1.0};
    const long before = times_asleep();
    for (int i = 0; i < 5; i++) assert_int_equal(idm_wait_pause(&wait, 1e-3, NULL), IDM_OK);
    idm_wait_end(&wait);
    assert_true(times_asleep() > before);
    idm_comm_destroy(comm);
}

static void count_notice(const char *text, int is_final, void *context) {
    (void)text;
    ((int *)context)[is_final != 0]++;
}

static void check_nothing(void *context) { (void)context; }

/* Rank 0 comes only when the others have given up, which is where MPI_Abort would be called. They
 * abandon receives alone, which MPI_Finalize survives. */
static void expect_to_give_up(bool has_alarm, const char *words) {
    static const idm_extent none[RANKS], from_rank_0[RANKS] = {{0, 1}};
    static char byte;
    idm_comm *comm = first_ranks(RANKS);
    int notices[2] = {0, 0};
    const idm_watch_options options = {.size = sizeof options,
                                       .timeout_seconds = 1.0,
                                       .on_notice = has_alarm ? NULL : count_notice,
                                       .context = notices};
    idm_error error;
    assert_ok(idm_comm_watch(comm, &options, &error));
    idm_alarm alarm = {.check = check_nothing};
    idm_alarm_open(comm, &alarm);
    (void)sum_over_ranks(0);
    if (has_alarm && comm->rank == 2)
        idm_alarm_raise(comm, &alarm, IDM_CAUSE_DEVICE, &(idm_error){"a GPU fault"});
    int wrong = 0;
    if (comm->rank != 0) {
        const idm_transfer transfer = {&byte, none, &byte, from_rank_0, 1};
        wrong += idm_comm_exchange(comm, &transfer, 1, &error) != IDM_ERR_COMM;
        wrong += !strstr(error.message, words);
        wrong += idm_comm_agree(comm, IDM_OK, NULL) != IDM_ERR_COMM;
    }
    assert_int_equal(sum_over_ranks(wrong), 0);
    assert_int_equal(sum_over_ranks(notices[1]), has_alarm ? 0 : 2);
    assert_true(has_alarm || sum_over_ranks(notices[0]) >= 1);
    idm_alarm_close(comm, &alarm);
    if (comm->rank == 0) idm_watch_give_up(comm->watch, &error); /* rather than wait its turn */
    idm_comm_destroy(comm);
}

static void a_timeout_fails_the_wait_and_all_later_calls(void **state) {
    (void)state;
    expect_to_give_up(false, "timed out: rank 0 on ");
}

static void after_an_alarm_a_wait_gives_up_with_its_message(void **state) {
    (void)state;
    expect_to_give_up(true, "a GPU fault");
}

int main(void) {
    start_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_lowest_stalled_rank_speaks_and_times_out_first),
        cmocka_unit_test(a_busy_rank_gets_longer_but_excuses_no_silent_one),
        cmocka_unit_test(nobody_is_late_while_some_move_or_all_compute),
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(a_long_wait_sleeps),
        cmocka_unit_test(a_timeout_fails_the_wait_and_all_later_calls),
        cmocka_unit_test(after_an_alarm_a_wait_gives_up_with_its_message)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failed;
}
