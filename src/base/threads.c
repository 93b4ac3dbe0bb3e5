/* A region ends when its tasks are done, whoever did them, and no thread ever holds a lock. So a
 * helper that has lost its core delays a region only if it is in the middle of that region's tasks.
 *
 * All atomics are sequentially consistent, which the sleeping in `wait_until` relies on. */
#include "base/threads.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/contention.h"
#include "base/error.h"
#include "base/float_mode.h"

/* Longer than the serial gaps inside a step, so that a busy team never sleeps. */
#define SPIN_SECONDS 1e-3

/* A thread reads its usage this often, which takes two system calls. */
#define USAGE_SECONDS 2e-3

/* A region with this much work left outlasts a time slice, and gains from part of a core too. */
#define LONG_REGION_SECONDS 8e-3

enum { CACHE_LINE = 64 };

/* An event count, on which threads sleep until a condition holds. Its lowest bit says that one may
 * be asleep, and the others count the wake-ups. */
typedef atomic_uint event;

typedef struct worker {
    alignas(CACHE_LINE) idm_threads *team;
    pthread_t thread;
    int index;
    idm_thread_usage usage;    /* its last reading */
    unsigned long_region_mark; /* the team's at that reading */
} worker;

struct idm_threads {
    /* The open region. A helper may read its description only while it has an unreported task. */
    alignas(CACHE_LINE) atomic_llong unclaimed; /* tasks; it falls below 0 as claims fail */
    int64_t task_count;
    idm_task_fn *task;
    void *context;

    alignas(CACHE_LINE) atomic_llong helped; /* the tasks that helpers have done, in all regions */

    alignas(CACHE_LINE) atomic_int active; /* workers from this index on are parked */
    atomic_uint long_region_mark;          /* odd while parked helpers help with a long region */
    atomic_bool ending;
    event posted, finished, unparked;
    int helper_count;
    bool has_cores;
    worker *helpers;

    alignas(CACHE_LINE) atomic_llong preempted_ns; /* of all threads, in this window */

    /* The thread that has set `busy` owns the rest. */
    alignas(CACHE_LINE) atomic_bool busy;
    int64_t awaited; /* what `helped` is when the last region ends */
    double window_start;
    idm_team_size size;
    worker caller;
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void wake_all(event *e) {
    unsigned seen = atomic_load(e);
    /* If the exchange fails, another thread is waking the sleepers. */
    if (seen & 1 && atomic_compare_exchange_strong(e, &seen, seen + 1))
        (void)syscall(SYS_futex, e, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* Adds this thread's waiting for a core to the team's. Waiting during a long region does no harm,
 * and is left out. */
static void report_usage(worker *self) {
    idm_threads *team = self->team;
    if (!team->has_cores) return;
    const idm_thread_usage usage = idm_thread_usage_now();
    const unsigned mark = atomic_load(&team->long_region_mark);
    const double seconds = idm_seconds_preempted(&self->usage, &usage);
    if (seconds > 0.0 && self->usage.wall > 0.0 && mark == self->long_region_mark && mark % 2 == 0)
        atomic_fetch_add(&team->preempted_ns, (int64_t)(seconds * 1e9));
    self->usage = usage;
    self->long_region_mark = mark;
}

static void report_usage_if_due(worker *self, double now) {
    if (now - self->usage.wall >= USAGE_SECONDS) report_usage(self);
}

typedef bool condition(const worker *self);

static bool spin_until(condition *holds, worker *self) {
    const double start = idm_now();
    report_usage_if_due(self, start);
    do {
        for (int i = 0; i < 64; i++) {
            if (holds(self)) return true;
            relax();
        }
    } while (idm_now() - start < SPIN_SECONDS);
    return false;
}

/* Whoever makes the condition hold calls wake_all(e) afterwards. */
static void wait_until(condition *holds, worker *self, event *e, bool spin) {
    if (spin ? spin_until(holds, self) : holds(self)) return;
    report_usage(self);
    for (;;) {
        const unsigned seen = atomic_fetch_or(e, 1) | 1;
        if (holds(self)) break;
        (void)syscall(SYS_futex, e, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    }
    report_usage(self);
}

static bool is_active(const worker *self) { return self->index < atomic_load(&self->team->active); }

static bool has_news(const worker *self) {
    const idm_threads *team = self->team;
    return atomic_load(&team->unclaimed) > 0 || !is_active(self) || atomic_load(&team->ending);
}

static bool helpers_are_done(const worker *self) {
    return atomic_load(&self->team->helped) == self->team->awaited;
}

static void set_active(idm_threads *team, int active) {
    const int before = atomic_load(&team->active);
    if (active != before) atomic_store(&team->active, active);
    if (active > before) wake_all(&team->unparked);
}

/* Returns how many tasks were unclaimed, and runs the first of them if there is one. A helper that
 * comes late thus gets a task of whichever region is open by then, or none. */
static int64_t run_next_task(idm_threads *team, int index) {
    const int64_t unclaimed = atomic_fetch_sub(&team->unclaimed, 1);
    if (unclaimed > 0) team->task(team->context, team->task_count - unclaimed, index);
    return unclaimed;
}

static void *help(void *argument) {
    worker *self = argument;
    idm_threads *team = self->team;
    (void)idm_float_mode_enter();
    while (!atomic_load(&team->ending)) {
        int64_t done = 0;
        for (int64_t unclaimed = INT64_MAX; unclaimed > 1 && is_active(self); done += unclaimed > 0)
            unclaimed = run_next_task(team, self->index);
        if (done > 0) {
            atomic_fetch_add(&team->helped, done);
            wake_all(&team->finished);
        }
        wait_until(is_active, self, &team->unparked, false);
        wait_until(has_news, self, &team->posted, team->has_cores);
    }
    return NULL;
}

/* Helpers block signals, which leaves the program's handlers on its own threads. */
static int start_helpers(idm_threads *team, int count) {
    sigset_t all, callers;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); /* a fault on a mapped file that was cut must reach its handler */
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int failure = 0;
    while (team->helper_count < count && !failure) {
        worker *helper = &team->helpers[team->helper_count];
        *helper = (worker){.team = team, .index = team->helper_count + 1};
        failure = pthread_create(&helper->thread, NULL, help, helper);
        if (!failure) team->helper_count++;
    }
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return failure;
}

idm_status idm_threads_create(int count, bool has_cores, idm_threads **out, idm_error *error) {
    *out = NULL;
    if (count < 1 || count > IDM_MAX_THREADS)
        return idm_fail(error, IDM_ERR_INVALID, "threads is %d, must be from 1 to %d", count,
                        IDM_MAX_THREADS);
    idm_threads *team = aligned_alloc(CACHE_LINE, sizeof *team);
    if (!team) return idm_out_of_memory(error, "threads");
    memset(team, 0, sizeof *team);
    atomic_init(&team->active, count);
    team->has_cores = has_cores;
    team->size = idm_full_team(count);
    team->caller.team = team;
    team->helpers = aligned_alloc(CACHE_LINE, (size_t)count * sizeof *team->helpers);
    const int failure = team->helpers ? start_helpers(team, count - 1) : ENOMEM;
    if (failure) {
        idm_threads_destroy(team);
        return idm_fail(error, IDM_ERR_NOMEM, "cannot start %d threads: %s", count,
                        strerror(failure));
    }
    *out = team;
    return IDM_OK;
}

void idm_threads_destroy(idm_threads *threads) {
    if (!threads) return;
    atomic_store(&threads->ending, true);
    set_active(threads, IDM_MAX_THREADS);
    wake_all(&threads->posted);
    for (int i = 0; i < threads->helper_count; i++) pthread_join(threads->helpers[i].thread, NULL);
    free(threads->helpers);
    free(threads);
}

int idm_threads_count(const idm_threads *threads) { return threads->helper_count + 1; }

/* Parks or unparks helpers once in each window, by how long the threads waited for a core. */
static void adjust_size(idm_threads *team) {
    const double now = idm_now();
    if (team->window_start == 0.0) team->window_start = now;
    if (!pthread_equal(team->caller.thread, pthread_self()))
        team->caller = (worker){.team = team, .thread = pthread_self()};
    report_usage_if_due(&team->caller, now);
    const int64_t waited = atomic_load(&team->preempted_ns);
    if (!idm_team_size_update(&team->size, now - team->window_start, (double)waited * 1e-9)) return;
    atomic_fetch_sub(&team->preempted_ns, waited);
    team->window_start = now;
    set_active(team, team->size.active);
}

bool idm_threads_start(idm_threads *threads, int64_t count, idm_task_fn *task, void *context) {
    if (count <= 1 || threads->helper_count == 0 || atomic_exchange(&threads->busy, true)) {
        for (int64_t i = 0; i < count; i++) task(context, i, 0);
        return false;
    }
    if (threads->has_cores) adjust_size(threads);
    threads->task = task;
    threads->context = context;
    threads->task_count = count;
    threads->awaited += count;
    atomic_store(&threads->unclaimed, count);
    wake_all(&threads->posted);
    return true;
}

static int64_t run_callers_task(idm_threads *team) {
    const int64_t unclaimed = run_next_task(team, 0);
    team->awaited -= unclaimed > 0;
    return unclaimed;
}

/* Runs tasks until none is left, or until their pace shows that the region is a long one. The pace
 * is in processor time, so that being preempted does not make a region look long. */
static bool proves_long(idm_threads *team) {
    const double wall = idm_now(), cpu = idm_thread_seconds();
    for (int64_t done = 1; run_callers_task(team) > 1; done++) {
        const double tasks_each = (double)atomic_load(&team->unclaimed) / team->size.active;
        const double scale = tasks_each / (double)done;
        if ((idm_now() - wall) * scale > LONG_REGION_SECONDS &&
            (idm_thread_seconds() - cpu) * scale > LONG_REGION_SECONDS)
            return true;
    }
    return false;
}

void idm_threads_finish(idm_threads *threads) {
    const bool is_full = threads->size.active == threads->size.threads;
    const bool unpark = !is_full && proves_long(threads);
    if (unpark) {
        atomic_fetch_add(&threads->long_region_mark, 1);
        set_active(threads, threads->size.threads);
    }
    if (is_full || unpark)
        while (run_callers_task(threads) > 1)
            ;
    if (!helpers_are_done(&threads->caller))
        wait_until(helpers_are_done, &threads->caller, &threads->finished, threads->has_cores);
    if (unpark) {
        set_active(threads, threads->size.active);
        atomic_fetch_add(&threads->long_region_mark, 1);
    }
    atomic_store(&threads->busy, false);
}

void idm_threads_run(idm_threads *threads, int64_t count, idm_task_fn *task, void *context) {
    if (idm_threads_start(threads, count, task, context)) idm_threads_finish(threads);
}
