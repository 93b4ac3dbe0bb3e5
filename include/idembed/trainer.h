/* Training a model whose tables are sharded over a group of ranks.
 *
 * The config and the data decide every bit of the results; the ranks and the options decide only
 * the speed. A collective function is called by every rank of the group, in the same order, and
 * gives all the same status and message. One thread at a time may use a trainer.
 *
 * A struct that begins with `size` may grow: zero it, and set `size` to its sizeof. */
#ifndef IDEMBED_TRAINER_H
#define IDEMBED_TRAINER_H

#include <stddef.h>
#include <stdint.h>

#include "idembed/comm.h"
#include "idembed/config.h"

IDM_BEGIN_C

typedef struct idm_trainer idm_trainer;

/* NULL, 0 and "auto" let the library choose. `comm`, `sharding`, `plan`, `nondeterministic`,
 * `resume_from` and `table_memory` are the same on all ranks. */
typedef struct idm_trainer_options {
    size_t size;
    const char *device;          /* "cpu" or "cuda" */
    const char *isa;             /* "portable", "avx2", "avx512" or "neon"; implies the CPU */
    const char *comm;            /* "mpi" or "nccl" */
    const char *sharding;        /* "table", "column", "row" or "replicated" */
    const char *spill_directory; /* for parsed data too large for memory; else $TMPDIR or /tmp */
    int64_t threads;             /* of this rank */
    /* The nondeterministic mode, which gives up the promise above: "atomics" for the tables'
     * gradients, "allreduce" for the dense ones, or "all". NULL leaves it off. */
    const char *nondeterministic;
    const char *plan; /* a file that `idembed plan` wrote, in place of `sharding` */
    /* A file that idm_trainer_save wrote, on any ranks, plan and device. The trainer continues from
     * its step, with the bits of one that never stopped. */
    const char *resume_from;
    int64_t table_memory; /* these two are as in idm_tables_options */
    const char *table_dir;
} idm_trainer_options;

/* The figures of one task on one split. Every sample with a label counts once, whatever its weight
 * in training. A figure that does not apply to the task is NaN. */
typedef struct idm_evaluation {
    size_t size;
    int64_t samples;
    double auc; /* exact, with ties counting half; NaN if all labels are equal */
    double logloss;
    int64_t positives;
    /* The log loss over that of always predicting the share of positives; NaN as for the AUC. */
    double normalized_entropy;
    double calibration; /* the sum of the probabilities over the positives; NaN without any */
    double gauc;        /* with data.group: the mean over samples of their group's AUC */
    double rmse;
    const char *task; /* its name, which the config owns; NULL unless the config lists `tasks` */
    int64_t labelled; /* the samples that have this task's label */
    int64_t is_regression;
} idm_evaluation;

/* Collective: reads the data, shards the tables and sets the starting weights.
 *
 * `config` and `comm` must outlive the trainer; `options` may be NULL and is not kept. Returns
 * IDM_ERR_INVALID, naming the key, if a rank's config, data or version is not that of rank 0, or if
 * they would change the bits of the training in `resume_from`; IDM_ERR_DATA if that is damaged. */
IDM_API IDM_NODISCARD idm_status idm_trainer_create(const idm_config *config, idm_comm *comm,
                                                    const idm_trainer_options *options,
                                                    idm_trainer **out, idm_error *error);

/* Collective. Accepts NULL. */
IDM_API void idm_trainer_destroy(idm_trainer *trainer);

/* Steps taken so far, and the steps that the config asks for. */
IDM_API int64_t idm_trainer_steps_done(const idm_trainer *trainer);
IDM_API int64_t idm_trainer_steps_planned(const idm_trainer *trainer);

/* Collective: trains on the next batch, also past the planned steps. `loss`, unless NULL, receives
 * the batch's mean loss before the update.
 *
 * Returns IDM_ERR_NUMERIC if that loss is not finite. After any failure the trainer refuses all
 * work, and can only be destroyed. */
IDM_API IDM_NODISCARD idm_status idm_trainer_step(idm_trainer *trainer, float *loss,
                                                  idm_error *error);

/* At least 1, which data.label stands for. */
IDM_API int64_t idm_trainer_task_count(const idm_trainer *trainer);

/* Collective: evaluates the model's first task on the split "train", "validation" or "test". It
 * changes nothing.
 *
 * Returns IDM_ERR_INVALID if the config has no such split, IDM_ERR_NUMERIC if a prediction is not
 * finite. */
IDM_API IDM_NODISCARD idm_status idm_trainer_evaluate(idm_trainer *trainer, const char *split,
                                                      idm_evaluation *result, idm_error *error);

/* The same for the first `count` tasks, in one pass over the split. */
IDM_API IDM_NODISCARD idm_status idm_trainer_evaluate_tasks(idm_trainer *trainer, const char *split,
                                                            idm_evaluation *results, int64_t count,
                                                            idm_error *error);

/* Collective: writes the trainer's whole state to `path`, replacing any file there atomically.
 *
 * Every rank passes the same path, on a file system they share. Returns IDM_ERR_IO if the file
 * cannot be written, and the trainer is then still usable; IDM_ERR_NUMERIC if a weight is not
 * finite. */
IDM_API IDM_NODISCARD idm_status idm_trainer_save(idm_trainer *trainer, const char *path,
                                                  idm_error *error);

IDM_END_C

#endif
