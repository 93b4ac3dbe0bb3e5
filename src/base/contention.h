/* Finds how many threads of a team should work while other processes compete for the cores.
 *
 * A thread that loses its core in the middle of a task stops its team for a whole time slice,
 * which is longer than most parallel regions. So each thread measures how long it waited for a
 * core, and the team shrinks until nobody waits. It later tries to grow, less and less often. */
#ifndef IDM_BASE_CONTENTION_H
#define IDM_BASE_CONTENTION_H

#include <stdbool.h>
#include <stdint.h>

/* The calling thread's clocks, in seconds, and its context switches so far. */
typedef struct idm_thread_usage {
    double wall, cpu;
    int64_t sleeps, preemptions;
} idm_thread_usage;

idm_thread_usage idm_thread_usage_now(void);

/* The seconds for which one thread waited for a core between two readings. This is 0 if the thread
 * also slept, since the clocks cannot tell the two apart. */
double idm_seconds_preempted(const idm_thread_usage *before, const idm_thread_usage *after);

typedef struct idm_team_size {
    int threads, active; /* both include the caller */
    double pause;        /* how long the team will stay small if it shrinks now */
    double hold;         /* how much longer it stays small */
} idm_team_size;

idm_team_size idm_full_team(int threads);

/* Accounts for a window of `seconds`, in which the threads together waited `preempted` seconds for
 * a core. Returns false, and changes nothing, if the window is still too short to judge by. */
bool idm_team_size_update(idm_team_size *size, double seconds, double preempted);

#endif
