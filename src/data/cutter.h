/* Reads the files of all splits in order, and cuts them into pieces that parse independently. */
#ifndef IDM_DATA_CUTTER_H
#define IDM_DATA_CUTTER_H

#include "data/piece.h"

typedef struct idm_cutter idm_cutter;

IDM_NODISCARD idm_status idm_cutter_create(const idm_config *config, int64_t piece_bytes,
                                           idm_cutter **out, idm_error *error);
void idm_cutter_destroy(idm_cutter *cutter);

/* These two come before the first piece, and their arguments must outlive the cutter. The first is
 * for a config whose `label` has been taken out: a line that may be a sample is then skipped
 * only if cells are kept. */
void idm_cutter_use_for_prediction(idm_cutter *cutter, const char *label);
void idm_cutter_keep(idm_cutter *cutter, idm_names kept);

bool idm_cutter_is_done(const idm_cutter *cutter);

/* Appends at most one idm_piece to `out`. It may do so and fail too: the failure then lies after
 * that piece in the data, and the cutter must not be used again. */
IDM_NODISCARD idm_status idm_cutter_next(idm_cutter *cutter, idm_buffer *out, idm_error *error);

#endif
