/* A few sections of bytes that grow at their ends and are then read at random.
 *
 * They start in every rank's memory. Once spilled they are nameless files that one rank on each
 * host writes and all its ranks map. They hold no pointers, so they could be kept as they are. */
#ifndef IDM_DATA_CACHE_H
#define IDM_DATA_CACHE_H

#include "comm/comm.h"
#include "data/buffer.h"

enum { IDM_CACHE_SECTIONS = 4 };

typedef struct idm_section {
    int64_t size;
    const char *bytes; /* once sealed */
    idm_buffer tail;   /* what is not in the file */
    int file;          /* or -1 */
} idm_section;

typedef struct idm_cache {
    idm_section sections[IDM_CACHE_SECTIONS];
    const char *directory; /* NULL until spilled; not used once sealed */
    bool writer;           /* this rank must append everything; rank 0 always must */
} idm_cache;

void idm_cache_init(idm_cache *cache);
void idm_cache_release(idm_cache *cache);

IDM_NODISCARD idm_status idm_cache_append(idm_cache *cache, int section, const void *bytes,
                                          int64_t count, idm_error *error);

/* Both are collective, with one status on all ranks. A NULL `directory` is $TMPDIR or /tmp. */
IDM_NODISCARD idm_status idm_cache_spill(idm_cache *cache, const char *directory, idm_comm *comm,
                                         idm_error *error);
IDM_NODISCARD idm_status idm_cache_seal(idm_cache *cache, idm_comm *comm, idm_error *error);

#endif
