/* The check that keeps a bad gradient away from the rows.
 *
 * A row's gradient is a sum of terms, each an entry's factor times its bag's gradient. Every term
 * must be below 2^64 in size. No batch has enough of those to overflow a sum in fp32, so each rank
 * can decide from its own samples, before anything is sent. */
#ifndef IDM_TABLES_GRADIENT_H
#define IDM_TABLES_GRADIENT_H

#include "tables/tables.h"

/* The largest size that a factor of a weighted bag has, but at least 1. */
float idm_largest_factor(idm_reduction pooling, const float *weights, int64_t count);

/* Local: checks this rank's gradient of the last forward call, which is in backend memory, and
 * waits for the backend. Returns IDM_ERR_NUMERIC with the first bad sample in the message. */
IDM_NODISCARD idm_status idm_check_gradient(idm_tables *tables, const float *gradient,
                                            idm_error *error);

#endif
