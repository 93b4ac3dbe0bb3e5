/* The parts of a set of tables, for the files that implement it. */
#ifndef IDM_TABLES_TABLES_H
#define IDM_TABLES_TABLES_H

#include "base/float_mode.h"
#include "base/nondeterminism.h"
#include "plan/plan.h"
#include "runtime/memory.h"
#include "tables/agreement.h"
#include "tables/description.h"

/* Host memory that grows when it must, and then loses its contents. Start it zeroed. */
typedef struct idm_host_buffer {
    void *data;
    int64_t capacity;
} idm_host_buffer;

struct idm_tables {
    idm_description description;
    idm_context *device;
    idm_nondeterminism nondeterminism;
    idm_memory memory;
    idm_partition partition;
    idm_placement *plan;
    idm_embedding *embedding;
    idm_routed *routed;
    idm_extent *sends, *receives; /* by rank, for whoever needs them */

    /* The same on all ranks. */
    int64_t steps_done;
    bool awaits_backward;
    bool broken;
    bool half_loaded;

    idm_extent samples;                    /* this rank's, in the last forward call */
    idm_host_buffer offsets, ids, weights; /* its input, for a host backend to read again */
    idm_host_buffer factors;               /* idm_largest_factor of each bag */
    bool has_factors;                      /* it had weights, so those are there */
    idm_device_buffer magnitude;           /* the largest in a gradient */
    idm_device_buffer vectors;             /* pooled ones or their gradient, to or from the host */
    idm_host_buffer partials, received;    /* of a sum over samples */
};

IDM_NODISCARD idm_status idm_host_buffer_reserve(idm_host_buffer *buffer, int64_t count,
                                                 int64_t size, const char *purpose,
                                                 idm_error *error);

/* Local: this rank's samples of a global batch, whose size is checked. */
IDM_NODISCARD idm_status idm_tables_samples(const idm_tables *tables, int64_t batch,
                                            idm_extent *samples, idm_error *error);

/* These two bracket a collective call: they refuse tables that cannot take it, set the contract's
 * floating-point mode, and remember a failure that lasts. The second passes `status` on. */
IDM_NODISCARD idm_status idm_tables_enter(const idm_tables *tables, idm_tables_call call,
                                          idm_float_mode *mode, idm_error *error);
IDM_NODISCARD idm_status idm_tables_leave(idm_tables *tables, const idm_float_mode *mode,
                                          idm_status status);

#endif
