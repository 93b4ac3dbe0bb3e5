/* The part of NCCL that is used, loaded at run time: the library is large, and a CPU run must start
 * without it. The types repeat NCCL 2's stable ABI, so a build needs no nccl.h. */
#ifndef IDM_COMM_NCCL_LIBRARY_H
#define IDM_COMM_NCCL_LIBRARY_H

#include <stddef.h>

#include "idembed/status.h"

IDM_BEGIN_C

enum { IDM_NCCL_SUCCESS = 0, IDM_NCCL_IN_PROGRESS = 7 };
enum { IDM_NCCL_UINT8 = 1, IDM_NCCL_FLOAT32 = 7, IDM_NCCL_SUM = 0 };

typedef struct idm_nccl_comm idm_nccl_comm;

typedef struct idm_nccl_id {
    char bytes[128];
} idm_nccl_id;

/* ncclConfig_t as NCCL 2.14 has it. Later versions read its size, and use defaults for the rest. */
typedef struct idm_nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking;
} idm_nccl_config;

#define IDM_NCCL_NONBLOCKING                                                                       \
    { sizeof(idm_nccl_config), 0xcafebeef, 21400, 0 }

typedef struct idm_nccl {
    int (*get_unique_id)(idm_nccl_id *id);
    int (*comm_init_rank_config)(idm_nccl_comm **comm, int size, idm_nccl_id id, int rank,
                                 idm_nccl_config *config);
    int (*comm_destroy)(idm_nccl_comm *comm);
    int (*comm_abort)(idm_nccl_comm *comm);
    int (*comm_get_async_error)(idm_nccl_comm *comm, int *result);
    int (*group_start)(void);
    int (*group_end)(void);
    int (*send)(const void *data, size_t count, int type, int peer, idm_nccl_comm *comm,
                void *stream);
    int (*recv)(void *data, size_t count, int type, int peer, idm_nccl_comm *comm, void *stream);
    int (*all_reduce)(const void *from, void *to, size_t count, int type, int op,
                      idm_nccl_comm *comm, void *stream);
    const char *(*get_error_string)(int result);
    const char *(*get_last_error)(idm_nccl_comm *comm);
} idm_nccl;

/* Loads NCCL once for the process. NULL if it cannot, and `why_not` says why. */
const idm_nccl *idm_nccl_load(idm_error *why_not);

IDM_END_C

#endif
