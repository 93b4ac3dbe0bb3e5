/* The trainer's parts, for the files that implement it. */
#ifndef IDM_TRAIN_TRAINER_H
#define IDM_TRAIN_TRAINER_H

#include "base/nondeterminism.h"
#include "data/data.h"
#include "embedding/embedding.h"
#include "idembed/trainer.h"
#include "model/model.h"
#include "plan/plan.h"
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

struct idm_trainer {
    const idm_config *config; /* the caller's at first, and then `own_config` */
    idm_config own_config;    /* it owns its array of features, and shares the rest */
    struct idm_arena *arena;  /* for the strings that a prepared file lends to `own_config` */
    idm_reading *readings;    /* by feature; `own_config` may point at their separators */
    idm_context *device;
    idm_nondeterminism nondeterminism;
    idm_memory memory;
    idm_embedding_spec spec;
    idm_placement *plan;
    idm_data *data;
    idm_partition partition;
    idm_embedding *embedding;
    idm_routed *routed;
    idm_model *model;
    struct idm_tracer *tracer; /* in `memory`; NULL unless steps are traced */

    idm_lineage lineage;
    json_t *training_files; /* on rank 0: the paths of the text that data.train led to, or NULL */
    idm_error warning;      /* on rank 0: about the parent, or empty */
    int64_t steps_done, steps_planned, steps_per_epoch;
    idm_batch batches[2]; /* this rank's shares; a GPU's steps take turns with them */
    float *block_losses;
    idm_device_buffer results;    /* mirrored: this rank's logits, or its blocks' losses */
    idm_extent *sends, *receives; /* by rank, for whoever needs them */
    bool failed;
    idm_timings timings;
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

/* Local: fills in `ours`, and checks it. */
IDM_NODISCARD idm_status idm_trainer_read_options(const idm_config *config,
                                                  const idm_trainer_options *theirs,
                                                  idm_trainer_options *ours, idm_error *error);

/* Local: refuses a caller's struct that cannot take an evaluation. */
IDM_NODISCARD idm_status idm_check_evaluation(const idm_evaluation *result, idm_error *error);

/* The functions below expect the contract's floating-point mode. */

IDM_NODISCARD idm_status idm_trainer_check_usable(const idm_trainer *trainer, idm_error *error);

/* Collective, with one status on all ranks: the first stage of a zeroed trainer with a config, and
 * the stage after its data is open, which leaves it with zeroed weights. */
IDM_NODISCARD idm_status idm_trainer_open_device(idm_trainer *trainer, idm_comm *comm,
                                                 const idm_trainer_options *options,
                                                 idm_error *error);
IDM_NODISCARD idm_status idm_trainer_allocate(idm_trainer *trainer,
                                              const idm_trainer_options *options, idm_error *error);

/* Collective, with one status on all ranks. The first comes before the data is read, and refuses
 * what cannot work on any data; the second comes after, and sets `spec` and `plan`. */
IDM_NODISCARD idm_status idm_trainer_check_plan(idm_trainer *trainer,
                                                const idm_trainer_options *options,
                                                idm_error *error);
IDM_NODISCARD idm_status idm_trainer_place_tables(idm_trainer *trainer,
                                                  const idm_trainer_options *options,
                                                  idm_error *error);

/* Local: begins to read this rank's share of the batch of the step after `steps_done`. */
IDM_NODISCARD idm_status idm_trainer_begin_read(idm_trainer *trainer, int64_t steps_done,
                                                idm_error *error);

/* An empty batch that suits the trainer's device. */
idm_batch idm_trainer_new_batch(const idm_trainer *trainer);

/* Collective: queues the logits of this rank's share of a batch of `samples`. */
IDM_NODISCARD idm_status idm_trainer_forward(idm_trainer *trainer, const idm_batch *batch,
                                             int64_t samples, idm_error *error);

#endif
