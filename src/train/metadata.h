/* What a trainer's checkpoint says of the training that wrote it. */
#ifndef IDM_TRAIN_METADATA_H
#define IDM_TRAIN_METADATA_H

#include "train/trainer.h"

/* All three give NULL without memory. */
json_t *idm_trainer_metadata(const idm_trainer *trainer);

/* The part of the config that, with the data's digest, the parent and the step, decides the
 * weights. It leaves out where the samples came from, and how long the run was meant to be. */
json_t *idm_deciding_settings(const idm_config *config);

/* The count of samples, and for files their digest, under the name of each split that has any. */
json_t *idm_describe_splits(const idm_trainer *trainer);

#endif
