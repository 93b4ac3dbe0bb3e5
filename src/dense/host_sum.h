/* The sum over all ranks' samples of a caller's vectors, in host memory. */
#ifndef IDM_DENSE_HOST_SUM_H
#define IDM_DENSE_HOST_SUM_H

#include "runtime/context.h"
#include "runtime/partition.h"

typedef struct idm_host_sum idm_host_sum;

typedef struct idm_host_sum_args {
    int64_t batch, width;
    const float *values;    /* this rank's rows, end to end */
    int64_t rows_per_block; /* IDM_BLOCK for a row per sample, or 1 for a row per block */
    float *sum;
} idm_host_sum_args;

/* Local: makes `*sum`, which starts as NULL, ready for vectors of `width`. It allocates only when
 * that width is larger than any before. The other arguments must be the same in each call.
 * `allreduce` is the nondeterministic mode's sum over ranks. */
IDM_NODISCARD idm_status idm_host_sum_reserve(idm_host_sum **sum, const idm_context *context,
                                              idm_partition partition, bool allreduce,
                                              int64_t width, idm_error *error);
void idm_host_sum_destroy(idm_host_sum *sum);

/* Collective: returns with the result on all ranks. Fails only with IDM_ERR_COMM. */
IDM_NODISCARD idm_status idm_host_sum_run(idm_host_sum *sum, const idm_host_sum_args *args,
                                          idm_error *error);

#endif
