#include "base/cgroup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/integers.h"

typedef struct lines {
    FILE *file;
    char *line;
    size_t capacity;
} lines;

static lines open_lines(const char *folder, const char *name) {
    char *path = idm_format("%s/%s", folder, name);
    const lines opened = {.file = path ? fopen(path, "re") : NULL};
    free(path);
    return opened;
}

static bool next_line(lines *l) {
    if (!l->file || getline(&l->line, &l->capacity, l->file) < 0) return false;
    l->line[strcspn(l->line, "\n")] = '\0';
    return true;
}

static void close_lines(lines *l) {
    if (l->file) fclose(l->file);
    free(l->line);
}

/* Gives -1 for text that is no count, such as "max" and "-1", which both mean no limit. */
static int64_t count_in(const char *text) {
    char *end = NULL;
    const int64_t count = strtoll(text, &end, 10);
    return end != text && count >= 0 ? count : -1;
}

int64_t idm_read_counter(const char *folder, const char *name, const char *key) {
    lines file = open_lines(folder, name);
    bool found = false;
    while (!found && next_line(&file)) found = !strncmp(file.line, key, strlen(key));
    const int64_t count = found ? count_in(file.line + strlen(key)) : -1;
    close_lines(&file);
    return count;
}

/* What one group allows, or INT64_MAX. */
typedef int64_t limit_reader(const char *group);

static int64_t whole_cores(int64_t quota, int64_t period) {
    return quota > 0 && period > 0 ? idm_max(quota / period, 1) : INT64_MAX;
}

static int64_t cores_v1(const char *group) {
    return whole_cores(idm_read_counter(group, "cpu.cfs_quota_us", ""),
                       idm_read_counter(group, "cpu.cfs_period_us", ""));
}

static int64_t cores_v2(const char *group) {
    lines file = open_lines(group, "cpu.max");
    const char *period = next_line(&file) ? strchr(file.line, ' ') : NULL;
    const int64_t cores = period ? whole_cores(count_in(file.line), count_in(period)) : INT64_MAX;
    close_lines(&file);
    return cores;
}

static int64_t or_unlimited(int64_t count) { return count < 0 ? INT64_MAX : count; }

/* The usage includes the page cache, which the kernel drops before it kills a process. Files in
 * tmpfs cannot be dropped, and are not among the `reclaimable` counters. */
static int64_t room_under(int64_t limit, const char *group, const char *usage_file,
                          const char *const *reclaimable) {
    if (limit == INT64_MAX) return limit;
    int64_t used = idm_read_counter(group, usage_file, "");
    for (; *reclaimable && used > 0; reclaimable++)
        used -= idm_max(idm_read_counter(group, "memory.stat", *reclaimable), 0);
    return idm_max(limit - idm_max(used, 0), 0);
}

/* The hierarchical limit covers the ancestors that a container cannot see. */
static int64_t memory_v1(const char *group) {
    static const char *const reclaimable[] = {"total_inactive_file ", "total_active_file ", NULL};
    const int64_t own = idm_read_counter(group, "memory.limit_in_bytes", "");
    const int64_t inherited = idm_read_counter(group, "memory.stat", "hierarchical_memory_limit ");
    return room_under(idm_min(or_unlimited(own), or_unlimited(inherited)), group,
                      "memory.usage_in_bytes", reclaimable);
}

/* Above memory.high a process is not killed, but it is throttled almost to a halt. */
static int64_t memory_v2(const char *group) {
    static const char *const reclaimable[] = {"inactive_file ", "active_file ", "slab_reclaimable ",
                                              NULL};
    const int64_t max = idm_read_counter(group, "memory.max", "");
    const int64_t high = idm_read_counter(group, "memory.high", "");
    return room_under(idm_min(or_unlimited(max), or_unlimited(high)), group, "memory.current",
                      reclaimable);
}

/* Whether `word` is one of the items of `list`, which `separator` divides. */
static bool has_item(const char *list, char separator, const char *word) {
    const size_t length = strlen(word);
    for (const char *end = NULL;; list = end + 1) {
        end = strchrnul(list, separator);
        if ((size_t)(end - list) == length && !strncmp(list, word, length)) return true;
        if (!*end) return false;
    }
}

/* The kernel writes a space, a tab, a newline or a backslash in a path as \ooo. */
static void unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from; to++) {
        const bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = (char)(is_escape ? (from[1] & 3) << 6 | (from[2] & 7) << 3 | (from[3] & 7) : *from);
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
}

typedef struct mount {
    char *group; /* the one at its top */
    char *point, *type, *options;
} mount;

/* A line of mountinfo is: id, parent, device, root, mount point, options, any number of tags, "-",
 * type, source, and the file system's options. */
static bool parse_mount(char *line, mount *m) {
    for (int field = 0; field < 3; field++) strsep(&line, " ");
    m->group = strsep(&line, " ");
    m->point = strsep(&line, " ");
    line = line ? strstr(line, " - ") : NULL;
    if (!line || !m->group || !m->point) return false;
    line += strlen(" - ");
    m->type = strsep(&line, " ");
    strsep(&line, " ");
    m->options = line;
    unescape(m->group);
    unescape(m->point);
    return m->options != NULL;
}

/* A container often mounts only its own part of the hierarchy, so `group` is found relative to the
 * mount's top. A group outside of the mount, which may show as "/..", cannot be read. */
static int64_t tightest_in_mount(const char *root, const mount *m, const char *group,
                                 limit_reader *limit_of) {
    const size_t top = strcmp(m->group, "/") ? strlen(m->group) : 0;
    if (strncmp(group, m->group, top) != 0) return INT64_MAX;
    const char *below = strcmp(group, "/") ? group + top : "";
    if ((*below && *below != '/') || has_item(below, '/', "..")) return INT64_MAX;
    char *folder = idm_format("%s%s%s", root, m->point, below);
    if (!folder) return INT64_MAX;
    char *const nested = folder + strlen(folder) - strlen(below);
    int64_t tightest = limit_of(folder);
    for (char *slash = NULL; (slash = strrchr(nested, '/'));) {
        *slash = '\0';
        tightest = idm_min(tightest, limit_of(folder));
    }
    free(folder);
    return tightest;
}

/* This process's group in the v1 hierarchy of `controller`, or with "" in the v2 hierarchy, for the
 * caller to free; or NULL. A line of the file is id:controllers:path. */
static char *own_group(const char *root, const char *controller) {
    lines file = open_lines(root, "proc/self/cgroup");
    char *group = NULL;
    while (!group && next_line(&file)) {
        char *path = file.line;
        strsep(&path, ":");
        const char *controllers = strsep(&path, ":");
        if (path && has_item(controllers, ',', controller)) group = strdup(path);
    }
    close_lines(&file);
    return group;
}

/* A host may mount both versions, with some of the controllers in each. */
static int64_t tightest_limit(const char *root, const char *controller, limit_reader *v1,
                              limit_reader *v2) {
    char *group_v1 = own_group(root, controller), *group_v2 = own_group(root, "");
    lines mounts = open_lines(root, "proc/self/mountinfo");
    int64_t tightest = INT64_MAX;
    while (next_line(&mounts)) {
        mount m;
        if (!parse_mount(mounts.line, &m)) continue;
        if (group_v1 && !strcmp(m.type, "cgroup") && has_item(m.options, ',', controller))
            tightest = idm_min(tightest, tightest_in_mount(root, &m, group_v1, v1));
        if (group_v2 && !strcmp(m.type, "cgroup2"))
            tightest = idm_min(tightest, tightest_in_mount(root, &m, group_v2, v2));
    }
    close_lines(&mounts);
    free(group_v1);
    free(group_v2);
    return tightest;
}

int idm_cgroup_cores(const char *root) {
    return (int)idm_min(tightest_limit(root, "cpu", cores_v1, cores_v2), INT32_MAX);
}

int64_t idm_cgroup_available_bytes(const char *root) {
    return tightest_limit(root, "memory", memory_v1, memory_v2);
}
