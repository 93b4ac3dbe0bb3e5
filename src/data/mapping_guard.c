#include "data/mapping_guard.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

/* The handler walks the list of guards without a lock, so a guard is reused and never freed. */
struct idm_mapping_guard {
    _Atomic(void *) start; /* NULL while the guard is unused */
    atomic_size_t size;
    atomic_bool faulted;
    idm_mapping_guard *next, *next_unused;
};

static _Atomic(idm_mapping_guard *) guards;
static struct sigaction earlier;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* protects the three below */
static idm_mapping_guard *unused;
static int64_t in_use;
static bool installed;

static bool replace_by_zeros(const void *address) {
    for (idm_mapping_guard *guard = guards; guard; guard = guard->next) {
        void *start = guard->start;
        const size_t size = guard->size;
        if (!start || (uintptr_t)address - (uintptr_t)start >= size || guard->start != start)
            continue;
        guard->faulted = true;
        return mmap(start, size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
               start;
    }
    return false;
}

static bool is_function(const struct sigaction *action) {
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

/* Does what the signal would have done without the guard. */
static void pass_on(int number, siginfo_t *info, void *context, bool is_fault) {
    if (earlier.sa_handler == SIG_IGN && !is_fault) return;
    if (!is_function(&earlier) || earlier.sa_flags & (int)SA_RESETHAND) signal(number, SIG_DFL);
    if (!is_function(&earlier))
        raise(number);
    else if (earlier.sa_flags & SA_SIGINFO)
        earlier.sa_sigaction(number, info, context);
    else
        earlier.sa_handler(number);
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    const int saved = errno;
    const bool is_fault = info->si_code > 0; /* and was not sent by a process */
    if (!is_fault || !replace_by_zeros(info->si_addr)) pass_on(number, info, context, is_fault);
    errno = saved;
}

/* A handler that the host set after this one may pass signals on to it, and so stays in front. */
static void install(void) {
    struct sigaction current;
    if (sigaction(SIGBUS, NULL, &current) != 0 || current.sa_sigaction == on_bus_error ||
        (installed && is_function(&current)))
        return;
    earlier = current;
    const struct sigaction action = {.sa_sigaction = on_bus_error,
                                     .sa_mask = earlier.sa_mask,
                                     .sa_flags = SA_SIGINFO | SA_ONSTACK |
                                                 (earlier.sa_flags & (SA_RESTART | SA_NODEFER))};
    installed = sigaction(SIGBUS, &action, NULL) == 0;
}

static void uninstall(void) {
    struct sigaction current;
    if (sigaction(SIGBUS, NULL, &current) == 0 && current.sa_sigaction == on_bus_error)
        installed = sigaction(SIGBUS, &earlier, NULL) != 0;
}

static idm_mapping_guard *take_guard(void) {
    idm_mapping_guard *guard = unused;
    if (guard) {
        unused = guard->next_unused;
        return guard;
    }
    guard = calloc(1, sizeof *guard);
    if (!guard) return NULL;
    guard->next = guards;
    guards = guard;
    return guard;
}

idm_mapping_guard *idm_guard_mapping(void *start, size_t size) {
    pthread_mutex_lock(&lock);
    idm_mapping_guard *guard = take_guard();
    if (guard) {
        guard->faulted = false;
        guard->size = size;
        guard->start = start;
        if (in_use++ == 0) install();
    }
    pthread_mutex_unlock(&lock);
    if (!guard) munmap(start, size);
    return guard;
}

void idm_mapping_guard_release(idm_mapping_guard *guard) {
    if (!guard) return;
    munmap(atomic_exchange(&guard->start, NULL), guard->size);
    pthread_mutex_lock(&lock);
    guard->next_unused = unused;
    unused = guard;
    if (--in_use == 0) uninstall();
    pthread_mutex_unlock(&lock);
}

bool idm_mapping_has_faulted(const idm_mapping_guard *guard) { return guard && guard->faulted; }
