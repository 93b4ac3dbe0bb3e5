/* The fields and helpers of idm_tables, which only the files of this folder use. */
#ifndef IDM_TABLES_TABLES_H
#define IDM_TABLES_TABLES_H

#include "base/float_mode.h"
#include "base/nondeterminism.h"
#include "idembed/lookup.h"
#include "runtime/memory.h"
#include "tables/agreement.h"
#include "tables/description.h"
#include "tables/shares.h"

/* Where this rank's calls of idm_tables_forward have written, inference_only ones aside. The arrays
 * are only compared, and are NULL where the rank had no samples. */
typedef struct idm_output_history {
    const float *last;
    const float *waiting; /* the last one that is not NULL, since a backward call */
    const float *trained; /* the last one that is not NULL, and whose backward call succeeded */
    bool several;         /* calls since the last backward call have written to different arrays */
    bool answered;        /* a backward call has come since the last forward call */
    bool has_trained;
} idm_output_history;

struct idm_tables {
    idm_description description;
    idm_context *context;
    bool owns_context;
    bool unchecked;
    idm_nondeterminism nondeterminism;
    idm_error warning;
    idm_memory memory;
    idm_partition partition;
    idm_placement *plan;
    idm_embedding *embedding;
    const idm_feature_rule *rules; /* the description's, in backend memory */
    idm_extent *sends, *receives;  /* by rank, for whoever needs them */
    idm_extent *one_each;          /* element r goes to rank r, or comes from it */

    /* These are the same on all ranks. */
    int64_t steps_done;
    int64_t version; /* rises whenever rows change */
    int64_t lookups_made;
    bool broken;
    bool half_loaded;

    idm_lookup *lookups;   /* a list of all that are live */
    idm_lookup *simple[2]; /* those of idm_tables_forward, by inference_only; made on first use */
    idm_output_history outputs;
    idm_routed **waiting; /* has room for every live lookup */
    int64_t lookup_count;
    idm_update *updates; /* by table */

    idm_device_buffer words; /* mirrored: what a check on the device found */
    idm_device_buffer cells; /* mirrored: the trace's, unless the caller has them */
    bool traces_own_cells;
    uint64_t digested; /* their sum at the last reading */

    struct idm_host_sum *sum;
    idm_shares sum_shares;
    float *moved_values; /* a sum's values, for the default share */
    int64_t moved_capacity;
};

/* Local: this rank's default share of a global batch, whose size is checked. */
IDM_NODISCARD idm_status idm_tables_samples(const idm_tables *tables, int64_t batch,
                                            idm_extent *samples, idm_error *error);

/* Local: refuses a table or a row that does not exist. */
IDM_NODISCARD idm_status idm_tables_check_rows(const idm_tables *tables, int64_t table,
                                               const int64_t *rows, int64_t count,
                                               idm_error *error);

/* Local: refuses to write rows while a lookup is under way, or a gradient waits. */
IDM_NODISCARD idm_status idm_tables_check_writable(const idm_tables *tables, idm_error *error);

/* The rank that owns a key of a keyed table. It never falls along the canonical order. */
int idm_rank_of_key(const idm_tables *tables, int64_t table, int64_t key);

/* These two bracket a collective call. The first refuses tables that cannot take it, and sets the
 * floating-point mode. The second lets queued transfers end, remembers a failure that lasts, and
 * passes `status` on. */
IDM_NODISCARD idm_status idm_tables_enter(const idm_tables *tables, idm_tables_call call,
                                          idm_float_mode *mode, idm_error *error);
IDM_NODISCARD idm_status idm_tables_leave(idm_tables *tables, const idm_float_mode *mode,
                                          idm_status status, idm_error *error);

/* Ends the first half of a call in place of idm_tables_leave: the transfers stay queued. */
IDM_NODISCARD idm_status idm_tables_pause(idm_tables *tables, const idm_float_mode *mode,
                                          idm_status status);

/* Local: refuses to change rows while a lookup is between the halves of a pass. */
IDM_NODISCARD idm_status idm_tables_check_idle(const idm_tables *tables, idm_error *error);

/* Collective: follows a load that has touched the rows and ended with `status`. It refreshes the
 * replicas and drops the gradients that wait. After a failure the tables take only another load. */
IDM_NODISCARD idm_status idm_tables_after_load(idm_tables *tables, idm_status status,
                                               idm_error *error);

#endif
