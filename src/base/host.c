#include "base/host.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/integers.h"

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

int idm_host_core_quota(void) { return idm_cgroup_cores(""); }

int64_t idm_host_available_bytes(void) {
    const int64_t kibibytes = idm_read_counter("/proc", "meminfo", "MemAvailable:");
    const int64_t available = kibibytes >= 0 ? idm_size_mul(kibibytes, 1024)
                                             : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return idm_min(available, idm_cgroup_available_bytes(""));
}

int64_t idm_host_peak_bytes(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? usage.ru_maxrss * 1024 : 0;
}
