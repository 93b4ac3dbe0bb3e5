/* Notices that a file was written to while it was being read. */
#ifndef IDM_DATA_FILE_STAMP_H
#define IDM_DATA_FILE_STAMP_H

#include <sys/stat.h>

#include "base/files.h"

/* What shows that a file has changed. It leaves out the time of the last status change, which a
 * harmless rename or link also sets. */
typedef struct idm_file_stamp {
    idm_file_identity identity;
    int64_t size;
    struct timespec modified;
    bool is_regular;
} idm_file_stamp;

#define IDM_CHANGE_CURE "to update data that is in use, write a new file and rename it over the old"

/* Takes the stamp of `path`, or of `fd` if that is NULL. With `afresh`, a network file system asks
 * its server and not its cache. Returns 0 or an errno. */
int idm_stamp_file(int fd, const char *path, bool afresh, idm_file_stamp *stamp);

/* Hosts number their devices differently, so a file is known by its inode, size and time. */
uint64_t idm_hash_stamp(const idm_file_stamp *stamp, uint64_t seed);

/* Returns IDM_ERR_DATA if a regular file has changed. The message gives the cause and the cure; the
 * caller knows the place. */
IDM_NODISCARD idm_status idm_compare_stamps(const idm_file_stamp *before, const idm_file_stamp *now,
                                            idm_error *error);

#endif
