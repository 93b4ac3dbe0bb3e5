#include "base/contention.h"

#include <math.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/integers.h"

/* A thread that shares its core with a busy process lacks half a core. Less than this is noise. */
#define TOLERATED_CORES 0.3

/* In seconds. A window spans several time slices, and ends early once its verdict is certain. */
#define WINDOW 0.03
#define SHORTEST_WINDOW 0.01

/* A failed attempt to grow slows one window, so the longest pause bounds that cost at 3%. */
#define SHORTEST_PAUSE 0.05
#define LONGEST_PAUSE 1.0

idm_thread_usage idm_thread_usage_now(void) {
    struct rusage usage = {0};
    (void)getrusage(RUSAGE_THREAD, &usage);
    return (idm_thread_usage){idm_now(), idm_thread_seconds(), usage.ru_nvcsw, usage.ru_nivcsw};
}

double idm_seconds_preempted(const idm_thread_usage *before, const idm_thread_usage *after) {
    if (after->sleeps != before->sleeps || after->preemptions == before->preemptions) return 0.0;
    return fmax((after->wall - before->wall) - (after->cpu - before->cpu), 0.0);
}

idm_team_size idm_full_team(int threads) {
    return (idm_team_size){.threads = threads, .active = threads, .pause = SHORTEST_PAUSE};
}

bool idm_team_size_update(idm_team_size *size, double seconds, double preempted) {
    if (seconds < (preempted > TOLERATED_CORES * WINDOW ? SHORTEST_WINDOW : WINDOW)) return false;
    const double lacking_cores = preempted / seconds;
    size->hold -= seconds;
    if (lacking_cores > TOLERATED_CORES) {
        if (size->active == 1) return true;
        size->active = (int)fmax(size->active - ceil(lacking_cores - TOLERATED_CORES), 1.0);
        size->hold = size->pause;
        size->pause = fmin(8 * size->pause, LONGEST_PAUSE);
    } else if (size->hold <= 0.0) {
        size->active = (int)idm_min(size->active + idm_ceil_div(size->active, 4), size->threads);
        size->pause = fmax(size->pause / 2, SHORTEST_PAUSE);
    }
    return true;
}
