/* The kernel's files about control groups, one after another with a NUL byte between them. */
#include <string.h>

#include "base/cgroup.h"
#include "base/files.h"
#include "tests/fuzz/fuzz.h"

bool fuzz_cgroup(fuzz_input input) {
    static const char *const names[] = {"proc/self/cgroup",
                                        "proc/self/mountinfo",
                                        "g/cpu.max",
                                        "g/memory.max",
                                        "g/memory.high",
                                        "g/memory.current",
                                        "g/memory.stat",
                                        "g/cpu.cfs_quota_us",
                                        "g/cpu.cfs_period_us",
                                        "g/memory.limit_in_bytes",
                                        "g/memory.usage_in_bytes"};
    /* A mount point must not lead out of the scratch directory, even through escapes. */
    if (input.size > 0 && (memmem(input.bytes, (size_t)input.size, "..", 2) ||
                           memmem(input.bytes, (size_t)input.size, "56", 2) ||
                           memmem(input.bytes, (size_t)input.size, " .", 2)))
        return false;
    write_input("cgroup", input); /* this enters that directory */
    require(idm_make_directories("proc/self") == 0 && idm_make_directories("g") == 0);
    for (int64_t i = 0, at = 0; i < IDM_COUNT_OF(names); i++) {
        const int64_t size = (int64_t)strnlen(input.bytes + at, (size_t)(input.size - at));
        write_input(names[i], (fuzz_input){input.bytes + at, size});
        at = idm_min(at + size + 1, input.size);
    }
    const int cores = idm_cgroup_cores(".");
    const int64_t bytes = idm_cgroup_available_bytes(".");
    require(cores >= 1 && bytes >= 0);
    return cores < INT32_MAX || bytes < INT64_MAX;
}
