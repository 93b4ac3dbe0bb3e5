/* The range, mean and root mean square of a tensor that is read in pieces. */
#ifndef IDM_TOOLS_INSPECT_FIGURES_H
#define IDM_TOOLS_INSPECT_FIGURES_H

#include "checkpoint/reader.h"

/* The four figures are those of the finite values, and NaN without any. */
typedef struct idm_figures {
    double min, max, mean, rms;
    int64_t not_finite;
    uint64_t checksum;
} idm_figures;

/* Reads the tensor once. A type whose values cannot be decoded gets only its checksum. */
IDM_NODISCARD idm_status idm_figures_of(const idm_reader *reader, const idm_file_tensor *tensor,
                                        idm_figures *figures, idm_error *error);

#endif
