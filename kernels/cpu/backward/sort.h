/* A stable sort of records by key, for a range that one thread has to itself. */
#ifndef IDM_KERNELS_CPU_SORT_H
#define IDM_KERNELS_CPU_SORT_H

#include "kernels/embedding_ops.h"

typedef struct idm_sort_record {
    uint64_t key;
    union {
        idm_term term;
        int64_t position;
    };
} idm_sort_record;

/* `spare` has room for `count` records. Returns how many different keys there are. */
int64_t idm_sort_records(idm_sort_record *records, idm_sort_record *spare, int64_t count);

#endif
