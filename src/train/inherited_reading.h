/* Gives a config the spellings and separators of the stored model that it builds on, where it
 * leaves them open. Both functions are collective, with one status on all ranks. */
#ifndef IDM_TRAIN_INHERITED_READING_H
#define IDM_TRAIN_INHERITED_READING_H

#include "train/saved_run.h"
#include "train/trainer.h"

/* Only rank 0 needs `run` open. `readings` is zeroed room for one reading per feature, and must
 * outlive the config. */
IDM_NODISCARD idm_status idm_inherit_reading(const idm_saved_run *run, idm_comm *comm,
                                             idm_config *config, idm_reading *readings,
                                             idm_error *error);

/* The same from the config's own train.continue_from or train.init_from, for reading its text with
 * no trainer. A parent that does not exist yet gives nothing. */
IDM_NODISCARD idm_status idm_inherit_parent_reading(idm_comm *comm, idm_config *config,
                                                    idm_error *error);

#endif
