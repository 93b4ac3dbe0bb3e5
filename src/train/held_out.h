/* Whether a stored model was trained on the samples that it is about to be judged on. */
#ifndef IDM_TRAIN_HELD_OUT_H
#define IDM_TRAIN_HELD_OUT_H

#include "data/data.h"
#include "train/saved_run.h"

/* Whether a fraction takes that split out of data.train. */
static inline bool idm_is_drawn(const idm_config *config, idm_split split) {
    return idm_fraction_of(&config->data, split) > 0.0;
}

/* What is known of one split of some open data. All false means that nothing is. */
typedef struct idm_provenance {
    bool is_same;      /* it has the very samples that the run had in that split */
    bool is_other;     /* it has other samples than the run had there */
    bool follows_rule; /* data.split_by draws only samples that the run would have held out */
    bool in_training; /* it is the run's training split, or comes from rows of its training files */
} idm_provenance;

/* Local. The data must have been read with its labels; for a checkpoint of format 1, `is_same`
 * also needs every split to be open. */
idm_provenance idm_provenance_of(const idm_saved_run *run, const idm_config *config,
                                 const idm_data *data, idm_split split);

/* The absolute paths of the text files that data.train leads to now, since a glob or a folder may
 * gain others later. NULL for other formats, or if they cannot be listed. */
json_t *idm_list_training_files(const idm_config *config);

#endif
