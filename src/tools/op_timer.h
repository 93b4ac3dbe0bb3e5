/* Times the segment ops on random input, through the public API. */
#ifndef IDM_TOOLS_OP_TIMER_H
#define IDM_TOOLS_OP_TIMER_H

#include "idembed/segment.h"

typedef struct idm_op_timer idm_op_timer;

/* The names of the ops and of the segment lengths that can be timed. Both lists end with NULL. */
extern const char *const idm_timed_ops[], *const idm_timed_lengths[];

typedef struct idm_timing {
    double seconds, least, most; /* of one call: the median of the runs, and their range */
} idm_timing;

typedef struct idm_op_timing {
    int64_t bytes; /* each input read once, and each output written once */
    idm_timing deterministic, nondeterministic;
    bool has_nondeterministic;
} idm_op_timing;

IDM_NODISCARD idm_status idm_op_timer_create(const idm_engine *engine, idm_dtype dtype,
                                             int64_t values, int64_t runs, idm_op_timer **out,
                                             idm_error *error);
void idm_op_timer_destroy(idm_op_timer *timer);

/* Measures the bytes read and written per second by a plain copy of the values. */
IDM_NODISCARD idm_status idm_op_timer_copy(idm_op_timer *timer, double *bandwidth,
                                           idm_error *error);

/* Draws the ids for the timings that follow. `lengths` is an index into idm_timed_lengths. */
IDM_NODISCARD idm_status idm_op_timer_shape(idm_op_timer *timer, int64_t inner, int lengths,
                                            idm_error *error);

/* Times idm_timed_ops[op]. Its deterministic and nondeterministic modes take turns. */
IDM_NODISCARD idm_status idm_op_timer_run(idm_op_timer *timer, int op, idm_op_timing *timing,
                                          idm_error *error);

#endif
