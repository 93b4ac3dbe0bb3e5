/* A run's directory, and the order in which its files change so that a kill at any moment leaves
 * something to resume. All functions are collective, with one status on all ranks, unless they say
 * otherwise. Rank 0 alone holds the lock and the logs. */
#ifndef IDM_RUN_DIRECTORY_H
#define IDM_RUN_DIRECTORY_H

#include "idembed/run.h"
#include "run/best.h"
#include "run/lock.h"
#include "run/logs.h"
#include "train/trainer.h"

/* Start it zeroed. */
typedef struct idm_directory {
    const idm_run_options *options;
    idm_comm *comm;
    char *checkpoint_path, *partial_path, *metrics_path, *trace_path, *summary_path;
    idm_best_files best;
    bool resumes; /* from the checkpoint there */

    idm_lock *lock;
    bool overwrites;    /* a checkpoint is there, and is to be replaced */
    bool holds_old_run; /* this job has set that one aside, and has not saved yet */
    idm_survey kept_metrics, kept_trace;
    idm_log metrics, trace;
    double checked_at; /* when the logs were last seen in their place */
    idm_error warning; /* of idm_directory_begin, or empty */
} idm_directory;

/* Makes and locks the directory, and decides whether the run resumes. It changes no earlier run's
 * files, and refuses a directory in which it would replace one of the config's inputs or `plan`.
 * `options` must outlive it. Close it even if this fails. */
IDM_NODISCARD idm_status idm_directory_open(idm_directory *self, idm_comm *comm,
                                            const idm_run_options *options,
                                            const idm_config *config, const char *plan,
                                            idm_error *error);
/* Local. If the job ends with no save of its own, it puts back a run that it was overwriting. */
void idm_directory_close(idm_directory *self);

/* When a run evaluates. */
typedef struct idm_schedule {
    int64_t every; /* steps; 0 for only after the last */
    int64_t lines; /* that one evaluation logs; 0 if there is nothing to evaluate */
} idm_schedule;

/* Whether `step` is the run's own, and a multiple of `every`. */
static inline bool idm_is_multiple(const idm_trainer *trainer, int64_t step, int64_t every) {
    return every > 0 && step > trainer->lineage.first_step && step % every == 0;
}

/* What an earlier job did after the step that the trainer resumes from. */
typedef struct idm_inheritance {
    bool evaluated; /* as this job would have to */
    bool wound_up;  /* run.json and best.safetensors are as the logs say they should be */
    idm_verdict verdict;
} idm_inheritance;

/* Reads the logs into `standing`, on rank 0. It refuses those of another schedule, of a run that
 * should have ended sooner, or whose best model is gone. */
IDM_NODISCARD idm_status idm_directory_survey(idm_directory *self, const idm_trainer *trainer,
                                              idm_schedule schedule, idm_standing *standing,
                                              idm_inheritance *found, idm_error *error);

/* Cuts the logs back to the trainer's step, with or without its evaluation, and opens them. */
IDM_NODISCARD idm_status idm_directory_begin(idm_directory *self, const idm_trainer *trainer,
                                             bool keep_evaluation, idm_error *error);

/* Local: logs the trainer's last step. */
IDM_NODISCARD idm_status idm_directory_log_step(idm_directory *self, const idm_trainer *trainer,
                                                float loss, idm_error *error);

/* Makes the logs durable, and fails if another program has removed or changed one. A save does so
 * first. */
IDM_NODISCARD idm_status idm_directory_sync(idm_directory *self, idm_error *error);
IDM_NODISCARD idm_status idm_directory_save(idm_directory *self, idm_trainer *trainer,
                                            idm_error *error);

/* Makes best.safetensors that of step `best`, or with -1 removes it. The checkpoint must be of the
 * trainer's step. */
IDM_NODISCARD idm_status idm_directory_keep_best(idm_directory *self, idm_trainer *trainer,
                                                 idm_schedule schedule, int64_t best,
                                                 idm_error *error);

#endif
