/* Reads the files of all splits in order, and cuts them into pieces that parse independently. */
#ifndef IDM_DATA_CUTTER_H
#define IDM_DATA_CUTTER_H

#include "data/cuts.h"
#include "data/file_list.h"
#include "data/piece.h"

typedef struct idm_cutter idm_cutter;

IDM_NODISCARD idm_status idm_cutter_create(const idm_config *config, int64_t piece_bytes,
                                           idm_cutter **out, idm_error *error);
void idm_cutter_destroy(idm_cutter *cutter);

/* These two come before the first piece, and their arguments must outlive the cutter. The first is
 * for a config whose labels are unused: a line that may be a sample is then skipped
 * only if cells are kept. */
void idm_cutter_use_for_prediction(idm_cutter *cutter);
void idm_cutter_keep(idm_cutter *cutter, idm_names kept);

const idm_file_list *idm_cutter_files(const idm_cutter *cutter);

/* Makes the cutter read only the records from `from` on that start before `end`, whatever it has
 * done so far. `files` has an item for each file, and must outlive the cutter; those that either
 * place cuts must be open. It may be NULL if neither does. */
void idm_cutter_seek(idm_cutter *cutter, const idm_text_file *files, const idm_bookmark *from,
                     idm_place end);

/* Returns the skip with which the cutter began, once it has guessed one. */
int64_t idm_cutter_first_skip(const idm_cutter *cutter);

/* Returns where a cutter that is done has stopped. It knows nothing of the labels. */
idm_bookmark idm_cutter_bookmark(const idm_cutter *cutter);

int64_t idm_cutter_bytes_read(const idm_cutter *cutter);

bool idm_cutter_is_done(const idm_cutter *cutter);

/* Appends at most one idm_piece to `out`. It may do so and fail too: the failure then lies after
 * that piece in the data, and only idm_cutter_seek makes the cutter usable again. */
IDM_NODISCARD idm_status idm_cutter_next(idm_cutter *cutter, idm_buffer *out, idm_error *error);

#endif
