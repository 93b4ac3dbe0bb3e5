/* Control groups, as /proc and /sys show them on various hosts. Each test makes such a tree in a
 * temporary folder. */
#include <ftw.h>
#include <stdio.h>

#include "base/cgroup.h"
#include "base/files.h"
#include "tests/support/testing.h"

#define V2_MOUNT "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_UNLIMITED "9223372036854771712\n"

static char *root;

static int make_root(void **state) {
    (void)state;
    root = idm_format("%s/idembed-cgroup-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    return !root || !mkdtemp(root);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static int remove_root(void **state) {
    (void)state;
    const int failure = nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(root);
    return failure;
}

static void put(const char *name, const char *text) {
    char *path = idm_format("%s/%s", root, name), *slash = strrchr(path, '/');
    *slash = '\0';
    assert_int_equal(idm_make_directories(path), 0);
    *slash = '/';
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
    free(path);
}

static void join(const char *groups, const char *mounts) {
    put("proc/self/cgroup", groups);
    put("proc/self/mountinfo", mounts);
}

#define assert_limits(cores, bytes)                                                                \
    (assert_int_equal(idm_cgroup_cores(root), cores),                                              \
     assert_int_equal(idm_cgroup_available_bytes(root), bytes))

static void a_host_without_limits_has_none(void **state) {
    (void)state;
    assert_limits(INT32_MAX, INT64_MAX);
    join("0::/user.slice\n", V2_MOUNT);
    assert_limits(INT32_MAX, INT64_MAX);
    put("sys/fs/cgroup/user.slice/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/user.slice/memory.max", "max\n");
    put("sys/fs/cgroup/user.slice/memory.high", "max\n");
    put("sys/fs/cgroup/user.slice/memory.current", "5000\n");
    assert_limits(INT32_MAX, INT64_MAX);
}

static void a_quota_counts_in_whole_cores(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int cores;
    } quotas[] = {{"400000 100000\n", 4}, {"250000 100000\n", 2},    {"5000 100000\n", 1},
                  {"150000 50000\n", 3},  {"100000 0\n", INT32_MAX}, {"100000\n", INT32_MAX}};
    join("0::/\n", V2_MOUNT);
    for (int i = 0; i < IDM_COUNT_OF(quotas); i++) {
        put("sys/fs/cgroup/cpu.max", quotas[i].text);
        assert_int_equal(idm_cgroup_cores(root), quotas[i].cores);
    }
}

static void only_memory_that_cannot_be_reclaimed_is_in_use(void **state) {
    (void)state;
    join("0::/\n", V2_MOUNT);
    put("sys/fs/cgroup/memory.max", "10000\n");
    put("sys/fs/cgroup/memory.current", "9900\n");
    put("sys/fs/cgroup/memory.stat", "anon 2000\nfile 7800\nshmem 800\ninactive_anon 2800\n"
                                     "inactive_file 4000\nactive_file 3000\nslab_reclaimable 60\n");
    assert_int_equal(idm_cgroup_available_bytes(root), 10000 - 2000 - 800 - 40);
    put("sys/fs/cgroup/memory.high", "3000\n");
    assert_int_equal(idm_cgroup_available_bytes(root), 160);
    put("sys/fs/cgroup/memory.high", "1000\n");
    assert_int_equal(idm_cgroup_available_bytes(root), 0);
}

/* The job has the higher memory limit, but its other steps have used most of it. */
static void the_tightest_ancestor_counts(void **state) {
    (void)state;
    join("0::/slurm/job:7/step\n", V2_MOUNT);
    put("sys/fs/cgroup/slurm/cpu.max", "300000 100000\n");
    put("sys/fs/cgroup/slurm/job:7/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/slurm/job:7/memory.max", "9000\n");
    put("sys/fs/cgroup/slurm/job:7/memory.current", "8000\n");
    put("sys/fs/cgroup/slurm/job:7/step/cpu.max", "800000 100000\n");
    put("sys/fs/cgroup/slurm/job:7/step/memory.max", "4000\n");
    put("sys/fs/cgroup/slurm/job:7/step/memory.current", "100\n");
    put("sys/fs/cgroup/slurm/other/cpu.max", "100000 100000\n");
    put("sys/fs/cpu.max", "100000 100000\n");
    assert_limits(3, 1000);
}

static void version_1_has_a_hierarchy_for_each_controller(void **state) {
    (void)state;
    join("5:cpuset:/wrong\n4:memory:/m/n\n3:cpu,cpuacct:/c/d\n1:name=systemd:/wrong\n0::/u\n",
         "36 27 0:32 / /sys/fs/cgroup rw - tmpfs tmpfs rw,mode=755\n"
         "37 36 0:33 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
         "38 36 0:34 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 master:2 - cgroup none "
         "rw,cpu,cpuacct\n"
         "39 36 0:35 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
         "40 36 0:36 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n");
    put("sys/fs/cgroup/cpuset/c/cpu.cfs_quota_us", "100000\n");
    put("sys/fs/cgroup/cpuset/c/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu,cpuacct/c/cpu.cfs_quota_us", "100000\n");
    put("sys/fs/cgroup/cpu,cpuacct/c/cpu.cfs_period_us", "20000\n");
    put("sys/fs/cgroup/cpu,cpuacct/c/d/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu,cpuacct/c/d/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/memory/m/memory.limit_in_bytes", "10000\n");
    put("sys/fs/cgroup/memory/m/memory.usage_in_bytes", "9000\n");
    put("sys/fs/cgroup/memory/m/memory.stat",
        "inactive_file 1\nactive_file 2\ntotal_inactive_file 4000\ntotal_active_file 2000\n");
    put("sys/fs/cgroup/memory/m/n/memory.limit_in_bytes", V1_UNLIMITED);
    assert_limits(5, 7000);
    put("sys/fs/cgroup/unified/u/cpu.max", "200000 100000\n");
    assert_limits(2, 7000);
}

/* Docker on v1 mounts the container's group alone, while /proc/self/cgroup has the host's path. */
static void a_container_sees_its_group_at_the_mount_point(void **state) {
    (void)state;
    join("4:memory:/docker/a b\n3:cpu:/docker/a b/inner\n",
         "38 36 0:34 /docker/a\\040b /my\\040groups/cpu ro - cgroup cgroup rw,cpu\n"
         "39 36 0:35 /docker/a\\040b /my\\040groups/memory ro - cgroup cgroup rw,memory\n"
         "40 36 0:35 /docker/a /neighbour ro - cgroup cgroup rw,memory\n");
    put("my groups/cpu/inner/cpu.cfs_quota_us", "600000\n");
    put("my groups/cpu/inner/cpu.cfs_period_us", "100000\n");
    put("my groups/memory/memory.limit_in_bytes", V1_UNLIMITED);
    put("my groups/memory/memory.usage_in_bytes", "500\n");
    put("my groups/memory/memory.stat", "hierarchical_memory_limit 8000\n");
    put("neighbour/memory.limit_in_bytes", "1\n");
    put("neighbour b/memory.limit_in_bytes", "1\n");
    assert_limits(6, 7500);
}

static void a_group_outside_of_the_namespace_is_not_guessed(void **state) {
    (void)state;
    join("0::/../sibling\n", V2_MOUNT);
    put("sys/fs/cgroup/cpu.max", "100000 100000\n");
    put("sys/fs/sibling/memory.max", "1\n");
    assert_limits(INT32_MAX, INT64_MAX);
}

#define in_new_root(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        in_new_root(a_host_without_limits_has_none),
        in_new_root(a_quota_counts_in_whole_cores),
        in_new_root(only_memory_that_cannot_be_reclaimed_is_in_use),
        in_new_root(the_tightest_ancestor_counts),
        in_new_root(version_1_has_a_hierarchy_for_each_controller),
        in_new_root(a_container_sees_its_group_at_the_mount_point),
        in_new_root(a_group_outside_of_the_namespace_is_not_guessed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
