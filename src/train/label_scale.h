/* The scale of a regression's labels, which lets one learning rate serve labels of any size. */
#ifndef IDM_TRAIN_LABEL_SCALE_H
#define IDM_TRAIN_LABEL_SCALE_H

#include "data/data.h"
#include "model/model.h"

/* Local: gives a new model the mean and the deviation of each regression's labels, over evenly
 * spaced stretches of the first epoch. Every rank reads the same samples. */
IDM_NODISCARD idm_status idm_measure_labels(const idm_config *config, idm_data *data,
                                            idm_model *model, idm_error *error);

#endif
