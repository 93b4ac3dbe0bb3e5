/* A run's evaluations, and the files that follow from them. All functions give one status on all
 * ranks, and all but the first are collective. */
#ifndef IDM_RUN_EVALUATION_H
#define IDM_RUN_EVALUATION_H

#include "run/job.h"

/* Sets the job's schedule, once it has a trainer. */
IDM_NODISCARD idm_status idm_job_plan_evaluations(idm_job *r, idm_error *error);

/* Evaluates the held-out splits, logs their figures, and brings the standing up to date. Without
 * train.patience it writes the predictions too. */
IDM_NODISCARD idm_status idm_job_evaluate(idm_job *r, idm_error *error);

/* Makes the step that was just evaluated the run's best, with its predictions. The caller saves it
 * first, since a resume forgets a gain that no checkpoint holds. */
IDM_NODISCARD idm_status idm_job_keep_best(idm_job *r, idm_error *error);

/* On a resume, makes the best model and the kept predictions agree with the logs. */
IDM_NODISCARD idm_status idm_job_restore_results(idm_job *r, idm_error *error);

#endif
