#include "data/file_stamp.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sysmacros.h>
#include <xxhash.h>

int idm_stamp_file(int fd, const char *path, bool afresh, idm_file_stamp *stamp) {
    struct statx info;
    const int flags = (path ? 0 : AT_EMPTY_PATH) | (afresh ? AT_STATX_FORCE_SYNC : 0);
    if (statx(path ? AT_FDCWD : fd, path ? path : "", flags, STATX_BASIC_STATS, &info) != 0)
        return errno;
    *stamp = (idm_file_stamp){
        .identity = {makedev(info.stx_dev_major, info.stx_dev_minor), info.stx_ino},
        .size = (int64_t)info.stx_size,
        .modified = {.tv_sec = info.stx_mtime.tv_sec, .tv_nsec = info.stx_mtime.tv_nsec},
        .is_regular = S_ISREG(info.stx_mode)};
    return 0;
}

idm_status idm_compare_stamps(const idm_file_stamp *before, const idm_file_stamp *now,
                              idm_error *error) {
    if (!before->is_regular) return IDM_OK;
    if (now->size != before->size)
        return idm_fail(
            error, IDM_ERR_DATA,
            "the file changed while it was read: it %s from %lld to %lld bytes; " IDM_CHANGE_CURE,
            now->size < before->size ? "was cut" : "grew", (long long)before->size,
            (long long)now->size);
    if (now->modified.tv_sec == before->modified.tv_sec &&
        now->modified.tv_nsec == before->modified.tv_nsec)
        return IDM_OK;
    return idm_fail(
        error, IDM_ERR_DATA,
        "the file changed while it was read: it was modified in place; " IDM_CHANGE_CURE);
}

uint64_t idm_hash_stamp(const idm_file_stamp *stamp, uint64_t seed) {
    const int64_t known[] = {(int64_t)stamp->identity.inode, stamp->size, stamp->modified.tv_sec,
                             stamp->modified.tv_nsec};
    return stamp->is_regular ? XXH3_64bits_withSeed(known, sizeof known, seed) : seed;
}
