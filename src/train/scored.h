/* Which samples `eval` or `predict` is about to score: what to call them, and whether to refuse. */
#ifndef IDM_TRAIN_SCORED_H
#define IDM_TRAIN_SCORED_H

#include "data/file_list.h"
#include "train/saved_run.h"
#include "train/trainer.h"

typedef struct idm_scoring_request {
    idm_split split;
    bool names_split, names_files; /* the user gave --split, and --data */
    bool evaluates;                /* rather than predicts */
} idm_scoring_request;

/* Start it zeroed. */
typedef struct idm_scored {
    const char *name; /* the split's, or "data" for samples that must not pass for held out */
    int64_t held_out; /* as in idm_event */
    idm_file_list files;
    const char **paths; /* of those files */
    idm_error description, warning;
} idm_scored;

/* Local, once the trainer's data is open. Release `scored` even if this fails. */
IDM_NODISCARD idm_status idm_scored_find(idm_scored *scored, const idm_scoring_request *request,
                                         const idm_saved_run *run, const idm_trainer *trainer,
                                         idm_error *error);
void idm_scored_release(idm_scored *scored);

#endif
