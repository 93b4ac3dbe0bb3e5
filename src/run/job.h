/* One job's share of a run, and what it tells its caller on rank 0. */
#ifndef IDM_RUN_JOB_H
#define IDM_RUN_JOB_H

#include "base/float_mode.h"
#include "run/directory.h"
#include "run/predictions.h"
#include "run/summary.h"

typedef struct idm_job {
    idm_run_options options;
    idm_trainer_options trainer_options;
    idm_comm *comm;
    idm_directory directory;
    idm_trainer *trainer;
    idm_kept_predictions predictions; /* of the last evaluation */
    idm_run_seconds seconds;
    idm_float_mode callers_mode;
    double began, next_save; /* by idm_now(): the start of training, and when to save again */
    idm_status log_status;   /* of the last step; the other ranks learn it with the next */
    idm_error log_error;
    idm_standing standing; /* on rank 0, but for its verdict */

    /* The same on all ranks. */
    idm_schedule schedule;
    int64_t last_step;     /* of this job, unless it is asked to stop */
    bool evaluated, saved; /* since the last step */
    bool has_measured;     /* in this job */
    bool asked_to_stop, is_time_to_save;
} idm_job;

/* Adds the run's progress to the event. */
void idm_job_tell(const idm_job *r, idm_event event);

/* These say at which step something happened. */
void idm_job_note(const idm_job *r, const char *what);
void idm_job_note_early_end(const idm_job *r, const char *before);

/* The warnings, and what the job runs on. */
void idm_job_announce(const idm_job *r);

/* The best model, and the keyed tables as the last evaluation found them, if there are any. */
void idm_job_tell_best(const idm_job *r);
void idm_job_tell_tables(const idm_job *r);

#endif
