/* Record batches that come through Apache Arrow's C data interface, which needs no library. */
#ifndef IDM_DATA_ARROW_H
#define IDM_DATA_ARROW_H

#include "data/arrow_abi.h"
#include "data/frame.h"

/* Returns NULL if a column of this sound type can be read, or else why not, as the end of a
 * sentence about the column. */
const char *idm_unreadable_type(const struct ArrowSchema *schema);

/* Points `out`, which has room for IDM_ARRAY_DEPTH arrays, at one column of a file. */
IDM_NODISCARD idm_status idm_describe_arrow(const char *column, const struct ArrowSchema *schema,
                                            const struct ArrowArray *array, idm_array *out,
                                            idm_error *error);

/* Points the frame at a record batch, which is a struct array, and keeps no hold on it. Only the
 * columns that the frame needs must have a type that can be read. */
IDM_NODISCARD idm_status idm_frame_take_arrow(idm_frame *frame, const struct ArrowSchema *schema,
                                              const struct ArrowArray *batch, int64_t first_row,
                                              idm_error *error);

#endif
