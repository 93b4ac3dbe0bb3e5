#include "base/threads.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/float_mode.h"

/* Longer than the serial gaps inside a step, so that a busy team never sleeps. */
#define SPIN_SECONDS 1e-3

enum { CACHE_LINE = 64 };

typedef struct worker {
    idm_threads *team;
    pthread_t thread;
    int index;
} worker;

/* A counter that only rises, and that threads can wait on. */
typedef struct gate {
    alignas(CACHE_LINE) atomic_llong value;
    atomic_int sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t raised;
} gate;

struct idm_threads {
    gate started;  /* jobs posted */
    gate finished; /* jobs finished, counted once per helper */
    alignas(CACHE_LINE) atomic_llong next_task;
    int64_t task_count;
    idm_task_fn *task; /* NULL tells the helpers to end */
    void *context;
    worker *helpers;
    int helper_count;
    bool spin;
    atomic_bool busy;
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void gate_init(gate *g) {
    pthread_mutex_init(&g->mutex, NULL);
    pthread_cond_init(&g->raised, NULL);
}

static void gate_release(gate *g) {
    pthread_mutex_destroy(&g->mutex);
    pthread_cond_destroy(&g->raised);
}

static void gate_raise(gate *g) {
    atomic_fetch_add(&g->value, 1);
    if (atomic_load(&g->sleepers) == 0) return;
    pthread_mutex_lock(&g->mutex);
    pthread_cond_broadcast(&g->raised);
    pthread_mutex_unlock(&g->mutex);
}

static void gate_wait(gate *g, int64_t target, bool spin) {
    if (spin) {
        const double deadline = idm_now() + SPIN_SECONDS;
        do {
            for (int i = 0; i < 64; i++) {
                if (atomic_load(&g->value) >= target) return;
                relax();
            }
        } while (idm_now() < deadline);
    }
    pthread_mutex_lock(&g->mutex);
    atomic_fetch_add(&g->sleepers, 1);
    while (atomic_load(&g->value) < target) pthread_cond_wait(&g->raised, &g->mutex);
    atomic_fetch_sub(&g->sleepers, 1);
    pthread_mutex_unlock(&g->mutex);
}

static void take_tasks(idm_threads *team, int index) {
    for (;;) {
        const int64_t task = atomic_fetch_add_explicit(&team->next_task, 1, memory_order_relaxed);
        if (task >= team->task_count) return;
        team->task(team->context, task, index);
    }
}

static void *help(void *argument) {
    const worker *self = argument;
    idm_threads *team = self->team;
    (void)idm_float_mode_enter();
    for (int64_t job = 1;; job++) {
        gate_wait(&team->started, job, team->spin);
        if (!team->task) return NULL;
        take_tasks(team, self->index);
        gate_raise(&team->finished);
    }
}

/* Helpers block every signal, which leaves the program's handlers on its own threads. */
static int start_helpers(idm_threads *team, int count) {
    sigset_t all, callers;
    sigfillset(&all);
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

idm_status idm_threads_create(int count, bool spin, idm_threads **out, idm_error *error) {
    *out = NULL;
    if (count < 1 || count > IDM_MAX_THREADS)
        return idm_fail(error, IDM_ERR_INVALID, "threads is %d, must be from 1 to %d", count,
                        IDM_MAX_THREADS);
    idm_threads *team = aligned_alloc(CACHE_LINE, sizeof *team);
    if (!team) return idm_out_of_memory(error, "threads");
    memset(team, 0, sizeof *team);
    gate_init(&team->started);
    gate_init(&team->finished);
    team->spin = spin;
    team->helpers = idm_calloc(count - 1, sizeof *team->helpers);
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
    threads->task = NULL;
    gate_raise(&threads->started);
    for (int i = 0; i < threads->helper_count; i++) pthread_join(threads->helpers[i].thread, NULL);
    gate_release(&threads->started);
    gate_release(&threads->finished);
    free(threads->helpers);
    free(threads);
}

int idm_threads_count(const idm_threads *threads) { return threads->helper_count + 1; }

bool idm_threads_start(idm_threads *threads, int64_t count, idm_task_fn *task, void *context) {
    if (count <= 1 || threads->helper_count == 0 || atomic_exchange(&threads->busy, true)) {
        for (int64_t i = 0; i < count; i++) task(context, i, 0);
        return false;
    }
    threads->task = task;
    threads->context = context;
    threads->task_count = count;
    atomic_store(&threads->next_task, 0);
    gate_raise(&threads->started);
    return true;
}

void idm_threads_finish(idm_threads *threads) {
    take_tasks(threads, 0);
    const int64_t jobs = atomic_load(&threads->started.value);
    gate_wait(&threads->finished, jobs * threads->helper_count, threads->spin);
    atomic_store(&threads->busy, false);
}

void idm_threads_run(idm_threads *threads, int64_t count, idm_task_fn *task, void *context) {
    if (idm_threads_start(threads, count, task, context)) idm_threads_finish(threads);
}
