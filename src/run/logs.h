/* Writes metrics.jsonl and trace.jsonl, and reads what an earlier job left in them. A log that is
 * not open ignores every line. */
#ifndef IDM_RUN_LOGS_H
#define IDM_RUN_LOGS_H

#include "idembed/trace.h"
#include "run/standing.h"

/* Start it zeroed. */
typedef struct idm_log {
    const char *path;
    int fd;
    int64_t bytes;
} idm_log;

/* Cuts the file to its first `bytes`. `path` must outlive the log. */
IDM_NODISCARD idm_status idm_log_open(idm_log *log, const char *path, int64_t bytes,
                                      idm_error *error);
IDM_NODISCARD idm_status idm_log_sync(const idm_log *log, idm_error *error);
/* Fails unless the path still leads to the open file, with the size that it was given. */
IDM_NODISCARD idm_status idm_log_check(const idm_log *log, idm_error *error);
void idm_log_close(idm_log *log);

IDM_NODISCARD idm_status idm_log_loss(idm_log *log, int64_t step, float loss, idm_error *error);
/* One line of an evaluation. `figures` has numbers, nulls and objects of the same. */
IDM_NODISCARD idm_status idm_log_figures(idm_log *log, int64_t step, json_t *figures,
                                         idm_error *error);
IDM_NODISCARD idm_status idm_log_digests(idm_log *log, int64_t step, const idm_digests *digests,
                                         idm_error *error);

/* What a log holds up to a checkpoint's step. Lines that are torn count for nothing. */
typedef struct idm_survey {
    int64_t steps;       /* the steps that have a line */
    int64_t bytes;       /* to the end of the last of those, or of an earlier step's evaluation */
    int64_t evaluations; /* lines of the checkpoint's step, which follow */
    int64_t bytes_with_evaluations;
    int64_t eval_every;         /* as the earlier steps show it; 0 if none has an evaluation */
    int64_t first_off_schedule; /* of those, under the `eval_every` that was asked about; or 0 */
} idm_survey;

/* What idm_log_survey is asked about. */
typedef struct idm_survey_request {
    int64_t step, eval_every;
    int64_t lines; /* of an evaluation after `step` that is to count; 0 if none is */
    const idm_config *config;
    idm_standing *standing; /* gets the evaluations that count, unless it is NULL */
} idm_survey_request;

/* A missing file is an empty one. */
IDM_NODISCARD idm_status idm_log_survey(const char *path, const idm_survey_request *request,
                                        idm_survey *survey, idm_error *error);

#endif
