/* The dense gradient of rows that have one column, where a sort would cost far more than the sums.
 */
#ifndef IDM_KERNELS_CPU_BACKWARD_SCALAR_GRADIENT_H
#define IDM_KERNELS_CPU_BACKWARD_SCALAR_GRADIENT_H

#include "kernels/cpu/backward/entries.h"
#include "kernels/cpu/backward/group.h"

typedef struct idm_scalar_job {
    const idm_entries *entries;
    idm_grouping buckets;
    struct idm_scalar_term *terms;
    idm_real *factors; /* beside the terms; NULL if all are 1 */
    char *benches;     /* one per worker */
    int64_t bench_bytes;
} idm_scalar_job;

/* False, with nothing carved, if the problem's shape does not suit this way. */
bool IDM_ISA(idm_carve_scalars)(idm_scalar_job *job, const idm_cpu *cpu, const idm_entries *entries,
                                idm_carver *carver);

/* False, with nothing written, if the indices crowd into too few rows. */
bool IDM_ISA(idm_sum_scalars)(idm_scalar_job *job, const idm_cpu *cpu);

#endif
