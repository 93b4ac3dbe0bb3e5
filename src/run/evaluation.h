/* A run's evaluations, and the files that follow from them. All functions give one status on all
 * ranks, and all but the first are collective. */
#ifndef IDM_RUN_EVALUATION_H
#define IDM_RUN_EVALUATION_H

#include "run/job.h"

/* Sets the job's schedule, once it has a trainer. */
IDM_NODISCARD idm_status idm_job_plan_evaluations(idm_job *r, idm_error *error);

/* Evaluates the held-out splits, logs their figures, and brings the standing and the kept
 * predictions up to date. If this step is the best, save it and call idm_job_keep_best. */
IDM_NODISCARD idm_status idm_job_evaluate(idm_job *r, idm_error *error);
IDM_NODISCARD idm_status idm_job_keep_best(idm_job *r, idm_error *error);

/* On a resume, makes the best model and the kept predictions agree with the logs. */
IDM_NODISCARD idm_status idm_job_restore_results(idm_job *r, idm_error *error);

#endif
