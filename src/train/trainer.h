/* The inside of a trainer. It is a caller of the core's public API like any other. */
#ifndef IDM_TRAIN_TRAINER_H
#define IDM_TRAIN_TRAINER_H

#include "base/agree.h"
#include "base/nondeterminism.h"
#include "data/data.h"
#include "idembed/checkpoint.h"
#include "idembed/lookup.h"
#include "idembed/trace.h"
#include "idembed/trainer.h"
#include "model/model.h"
#include "train/timings.h"

/* The stored model that a run began from. */
typedef struct idm_lineage {
    char parent[17];    /* its digest in hexadecimal, "unknown", or empty for none */
    bool continued;     /* by train.continue_from, and not by train.init_from */
    bool overlaps;      /* on rank 0: the parent may have been trained on held-out samples */
    int64_t first_step; /* the parent's step if it is continued, else 0 */
} idm_lineage;

/* How a stored model read one feature's cells. */
typedef struct idm_reading {
    idm_spelling spelling;
    char separator[IDM_MAX_SEPARATOR_BYTES + 1]; /* empty for the default */
} idm_reading;

/* While the host queues step n, a GPU runs step n - 1, the ids of step n + 1 are on their way, and
 * the batch of step n + 2 is being read. */
enum { IDM_MOST_LOOKUPS = 3, IDM_MOST_INPUTS = 4 };

/* This rank's share of one step's batch. */
typedef struct idm_step_input {
    idm_batch batch;
    idm_batch_digest digest;
    idm_status status; /* of its reading on this rank, and then of its distribution on all */
    idm_error error;
} idm_step_input;

typedef struct idm_reports idm_reports;

struct idm_trainer {
    const idm_config *config; /* the caller's at first, and then `own_config` */
    idm_config own_config;    /* it owns its array of features, and shares the rest */
    struct idm_arena *arena;  /* for the strings that a prepared file lends to `own_config` */
    idm_reading *readings;    /* by feature; `own_config` may point at their separators */
    idm_comm *comm;
    idm_context *context;
    idm_nondeterminism nondeterminism;
    idm_data *data;
    int64_t max_batch;         /* the most samples in a global batch */
    idm_placement *placements; /* by table */
    idm_tables *tables;
    idm_model *model;
    /* NULL without a keyed table. Else by table, as idm_trainer_count_keys leaves them, and then as
     * many of its own. */
    idm_key_counts *key_counts;

    idm_lineage lineage;
    json_t *training_files;  /* on rank 0: the paths of the text that data.train led to, or NULL */
    idm_error warning;       /* on rank 0: about the parent, or empty */
    idm_error model_warning; /* that of the first rank whose model has one, or empty */
    int64_t steps_planned, steps_per_epoch;
    int64_t steps_read, steps_distributed, steps_queued;
    int64_t steps_done;  /* those whose loss and status all ranks know */
    int64_t failed_step; /* or 0 */

    /* By how many steps the distribution of ids runs ahead: 1 with any GPU or cache. The steps then
     * take turns with these arrays' items, and otherwise all use the first. */
    int lookahead;
    idm_step_input inputs[IDM_MOST_INPUTS];
    idm_lookup *lookups[IDM_MOST_LOOKUPS];
    idm_reports *reports;
    double *table_lrs; /* of the step being queued */

    uint64_t *trace_cells; /* in device memory; NULL unless steps are traced */
    idm_digests digests;   /* of the last step done; their size is 0 if there are none */

    idm_timings timings;
    idm_phase phase; /* that the timings are counting */
};

/* Where the step after `steps_done` reads. */
typedef struct idm_position {
    int64_t epoch, batch; /* both from 0 */
} idm_position;

/* A continued run begins a new epoch, the one that a single run over its data would begin next. */
static inline idm_position idm_position_after(const idm_trainer *trainer, int64_t steps_done) {
    const int64_t first = trainer->lineage.first_step, each = trainer->steps_per_epoch;
    return (idm_position){idm_ceil_div(first, each) + (steps_done - first) / each,
                          (steps_done - first) % each};
}

static inline bool idm_trainer_has_gpu(const idm_trainer *trainer) {
    return idm_context_rank_info(trainer->context, idm_comm_rank(trainer->comm))->gpu >= 0;
}

static inline bool idm_trainer_has_caches(const idm_trainer *trainer) {
    for (int64_t t = 0; t < trainer->config->table_count; t++)
        if (trainer->placements[t].cache_bytes) return true;
    return false;
}

/* The samples that `rank` has of a global batch of `samples`. */
static inline idm_extent idm_trainer_share(const idm_trainer *trainer, int rank, int64_t samples) {
    return idm_context_share(trainer->context, trainer->max_batch, samples, rank);
}

/* Local: fills in `ours`, and checks it. */
IDM_NODISCARD idm_status idm_trainer_read_options(const idm_config *config,
                                                  const idm_trainer_options *theirs,
                                                  idm_trainer_options *ours, idm_error *error);

/* Call the functions below between idm_float_mode_enter and idm_float_mode_leave. */

IDM_NODISCARD idm_status idm_trainer_check_usable(const idm_trainer *trainer, idm_error *error);

/* The stages of building a trainer are collective, with one status on all ranks. */

/* The first stage, for a zeroed trainer with a config. */
IDM_NODISCARD idm_status idm_trainer_open_context(idm_trainer *trainer, idm_comm *comm,
                                                  const idm_trainer_options *options,
                                                  idm_error *error);

/* The stage before the data is opened: refuses a `sharding` or `plan` that cannot work on any. */
IDM_NODISCARD idm_status idm_trainer_check_plan(idm_trainer *trainer,
                                                const idm_trainer_options *options,
                                                idm_error *error);

/* The last stage plans, and makes the model and the tables, with the two functions after it. The
 * weights are drawn, unless the caller `will_load` them, from a file that rank 0 passes as
 * `stored`. */
IDM_NODISCARD idm_status idm_trainer_allocate(idm_trainer *trainer,
                                              const idm_trainer_options *options, bool will_load,
                                              const idm_checkpoint_file *stored, idm_error *error);
IDM_NODISCARD idm_status idm_trainer_choose_plan(idm_trainer *trainer,
                                                 const idm_trainer_options *options,
                                                 const idm_checkpoint_file *stored,
                                                 idm_error *error);
IDM_NODISCARD idm_status idm_trainer_create_tables(idm_trainer *trainer,
                                                   const idm_trainer_options *options,
                                                   bool will_load, idm_error *error);

#endif
