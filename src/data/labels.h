/* A sample's labels and weight. */
#ifndef IDM_DATA_LABELS_H
#define IDM_DATA_LABELS_H

#include "config/config.h"
#include "data/values.h"

/* Gives 1 or 0; if `positive` has no values, it is idm_parse_label. Returns NULL, or what is wrong
 * as the end of a sentence about the trimmed value. */
const char *idm_read_label(idm_span value, const idm_positive_config *positive,
                           const idm_notation *notation, int *out);

/* The same for a task of either loss. `among_several` tasks, a missing label is NaN, and -1 is no
 * label of bce, since it often stands for one that is missing. */
const char *idm_read_target(idm_span value, const idm_task_config *task, bool among_several,
                            const idm_notation *notation, float *out);

const char *idm_read_sample_weight(idm_span value, const idm_notation *notation, float *out);

#endif
