#include "base/host.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/integers.h"

enum { LINE_SIZE = 4096 };

idm_cores idm_host_cores(void) {
    idm_cores cores = {{0}};
    cpu_set_t allowed;
    const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    const size_t online = (size_t)idm_max(sysconf(_SC_NPROCESSORS_ONLN), 1);
    for (size_t core = 0; core < (size_t)IDM_CORE_WORDS * 64; core++)
        if (known ? CPU_ISSET(core, &allowed) != 0 : core < online)
            cores.bits[core / 64] |= (uint64_t)1 << core % 64;
    return cores;
}

int idm_cores_count(const idm_cores *cores) {
    int count = 0;
    for (int i = 0; i < IDM_CORE_WORDS; i++) count += __builtin_popcountll(cores->bits[i]);
    return count;
}

/* Reads the first line that starts with `prefix`, and returns what follows it; else NULL. */
static char *find_line(const char *path, const char *prefix, char line[LINE_SIZE]) {
    FILE *file = fopen(path, "re");
    if (!file) return NULL;
    bool found = false;
    while (!found && fgets(line, LINE_SIZE, file)) found = !strncmp(line, prefix, strlen(prefix));
    fclose(file);
    if (!found) return NULL;
    line[strcspn(line, "\n")] = '\0';
    return line + strlen(prefix);
}

/* The tightest limit in `file` from this process's control group up to the root. The file holds
 * "max", an amount, or an amount and the period to divide it by. */
static int64_t group_limit(const char *file) {
    char membership[LINE_SIZE], line[LINE_SIZE], path[2 * LINE_SIZE];
    char *group = find_line("/proc/self/cgroup", "0::", membership);
    int64_t tightest = INT64_MAX;
    while (group) {
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", group, file);
        char *rest = find_line(path, "", line);
        const int64_t amount = rest ? strtoll(rest, &rest, 10) : 0;
        if (amount > 0)
            tightest = idm_min(tightest, (amount - 1) / idm_max(strtoll(rest, NULL, 10), 1) + 1);
        char *slash = strrchr(group, '/');
        if (!slash) break;
        *slash = '\0';
    }
    return tightest;
}

int idm_host_core_quota(void) { return (int)idm_min(group_limit("cpu.max"), INT32_MAX); }

int64_t idm_host_available_bytes(void) {
    char line[LINE_SIZE];
    const char *kibibytes = find_line("/proc/meminfo", "MemAvailable:", line);
    const int64_t available = kibibytes ? strtoll(kibibytes, NULL, 10) * 1024
                                        : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return idm_min(available, group_limit("memory.max"));
}

int64_t idm_host_peak_bytes(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? usage.ru_maxrss * 1024 : 0;
}
