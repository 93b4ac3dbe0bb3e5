/* The limits that Linux control groups, v1 and v2, put on this process. The tightest limit counts,
 * from the process's own group up to the highest one that is mounted.
 *
 * `root` is put before every path: "" for this machine, or a folder that holds a proc/ and a sys/.
 * A file that is missing or malformed sets no limit. */
#ifndef IDM_BASE_CGROUP_H
#define IDM_BASE_CGROUP_H

#include <stdint.h>

/* The threads that can run all the time without being throttled, but at least 1; or INT32_MAX. */
int idm_cgroup_cores(const char *root);

/* The memory limit, less the usage that the kernel cannot reclaim; or INT64_MAX. */
int64_t idm_cgroup_available_bytes(const char *root);

/* The number after `key` on the first line that starts with it, in a file of the kernel's such as
 * memory.stat or meminfo; or -1. */
int64_t idm_read_counter(const char *folder, const char *name, const char *key);

#endif
