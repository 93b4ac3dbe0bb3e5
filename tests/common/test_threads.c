/* The team of threads. A fault here shows as a hang, which the alarm in main ends. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/threads.h"
#include "tests/support/testing.h"

enum { THREADS = 3, MOST_TASKS = 40, DEADLINE_SECONDS = 300 };

static idm_threads *new_team(bool has_cores) {
    idm_threads *team = NULL;
    idm_error error;
    assert_ok(idm_threads_create(THREADS, has_cores, &team, &error));
    return team;
}

/* Nothing here is atomic, so that ThreadSanitizer checks the order that the team promises. */
typedef struct tally {
    int runs[MOST_TASKS];
    int by_worker[THREADS];
} tally;

static void count_task(void *context, int64_t task, int worker) {
    tally *t = context;
    t->runs[task]++;
    t->by_worker[worker]++;
}

/* Returns how many tasks ran other than once, and adds to `helped` those that helpers ran. */
static int run_regions(idm_threads *team, uint64_t seed, int regions, int *helped) {
    rng r = {seed, 0};
    int wrong = 0;
    for (int region = 0; region < regions; region++) {
        const int64_t tasks = random_in(&r, 0, MOST_TASKS);
        tally t = {{0}, {0}};
        if (one_in(&r, 2)) {
            idm_threads_run(team, tasks, count_task, &t);
        } else if (idm_threads_start(team, tasks, count_task, &t)) {
            if (one_in(&r, 500)) usleep(1500); /* the helpers fall asleep */
            idm_threads_finish(team);
        }
        for (int task = 0; task < MOST_TASKS; task++) wrong += t.runs[task] != (task < tasks);
        *helped += (int)tasks - t.by_worker[0];
    }
    return wrong;
}

static void *call_too(void *team) {
    int helped = 0;
    return run_regions(team, 2, 20000, &helped) ? team : NULL;
}

static void every_task_runs_once_with_two_callers(void **state) {
    (void)state;
    for (int has_cores = 0; has_cores < 2; has_cores++) {
        idm_threads *team = new_team(has_cores);
        pthread_t other;
        void *other_failed = NULL;
        int helped = 0;
        assert_int_equal(pthread_create(&other, NULL, call_too, team), 0);
        const int wrong = run_regions(team, 1, 40000, &helped);
        pthread_join(other, &other_failed);
        idm_threads_destroy(team);
        assert_int_equal(wrong, 0);
        assert_null(other_failed);
    }
}

typedef struct roll_call {
    atomic_int present;
    pthread_t threads[THREADS];
} roll_call;

/* Waits for the others, so that every thread takes one task, and lets the test signal it. */
static void answer(void *context, int64_t task, int worker) {
    (void)task;
    roll_call *call = context;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    call->threads[worker] = pthread_self();
    atomic_fetch_add(&call->present, 1);
    while (atomic_load(&call->present) < THREADS) usleep(100);
}

static sem_t held, released;

/* Stops a helper wherever it is, as the scheduler would. */
static void hold(int signal) {
    (void)signal;
    sem_post(&held);
    while (sem_wait(&released) != 0)
        ; // NOLINT(bugprone-signal-handler,cert-sig30-c)
}

static void a_helper_that_is_held_does_not_stop_a_region(void **state) {
    (void)state;
    sem_init(&held, 0, 0);
    sem_init(&released, 0, 0);
    assert_int_equal(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = hold}, NULL), 0);
    for (int has_cores = 0; has_cores < 2; has_cores++) {
        idm_threads *team = new_team(has_cores);
        roll_call call = {0};
        idm_threads_run(team, THREADS, answer, &call);
        for (int helper = 1; helper < THREADS; helper++) {
            int helped = 0;
            assert_int_equal(pthread_kill(call.threads[helper], SIGUSR1), 0);
            sem_wait(&held);
            assert_int_equal(run_regions(team, 3, 1000, &helped), 0);
            if (helper == THREADS - 1) assert_int_equal(helped, 0);
        }
        for (int helper = 1; helper < THREADS; helper++) sem_post(&released);
        int helped = 0;
        assert_int_equal(run_regions(team, 4, 1000, &helped), 0);
        idm_threads_destroy(team);
    }
}

static void burn(double seconds) {
    for (const double start = idm_thread_seconds(); idm_thread_seconds() - start < seconds;)
        ;
}

static void short_task(void *context, int64_t task, int worker) {
    count_task(context, task, worker);
    burn(5e-5);
}

typedef struct long_region {
    bool caller_began;
    atomic_bool last_came;
} long_region;

/* The caller's first task shows that the region is long. The other tasks end only when the last
 * helper, which is the first to be parked, has had one. */
static void long_task(void *context, int64_t task, int worker) {
    (void)task;
    long_region *region = context;
    if (worker == THREADS - 1) atomic_store(&region->last_came, true);
    if (worker == 0 && !region->caller_began) {
        region->caller_began = true;
        burn(0.01);
    } else {
        while (!atomic_load(&region->last_came)) usleep(100);
    }
}

/* The team is told that it has three cores, but is bound to one. */
static void helpers_without_a_core_are_parked_but_join_long_regions(void **state) {
    (void)state;
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    idm_threads *team = new_team(true);
    for (int alone = 0; alone < 200;) {
        tally t = {{0}, {0}};
        idm_threads_run(team, 8, short_task, &t);
        alone = t.by_worker[0] == 8 ? alone + 1 : 0;
    }
    long_region region = {0};
    idm_threads_run(team, MOST_TASKS, long_task, &region);
    assert_true(region.last_came);
    idm_threads_destroy(team);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
}

int main(void) {
    alarm(DEADLINE_SECONDS);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once_with_two_callers),
        cmocka_unit_test(a_helper_that_is_held_does_not_stop_a_region),
        cmocka_unit_test(helpers_without_a_core_are_parked_but_join_long_regions)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
