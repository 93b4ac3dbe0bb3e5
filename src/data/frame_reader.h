/* From the rows of a frame to a batch. A value is read as it would be from a CSV file. */
#ifndef IDM_DATA_FRAME_READER_H
#define IDM_DATA_FRAME_READER_H

#include "data/bags.h"
#include "data/batch.h"
#include "data/frame.h"
#include "data/known.h"

/* One thread's scratch memory, which grows to what its rows need. */
typedef struct idm_frame_reader {
    const idm_config *config;
    int64_t bags_at; /* in each sample */
    bool weighted;   /* some feature has weights */
    idm_notation notation;
    idm_buffer packed;
    idm_buffer id_text, weight_text; /* of the values of the cell at hand that were not text */
    idm_buffer known_weights;
    idm_known_block
        block; /* of a frame with known values; the reader then serves only that table */
    idm_bag_packer bags;
} idm_frame_reader;

/* Release the reader even if this fails. */
IDM_NODISCARD idm_status idm_frame_reader_init(idm_frame_reader *reader, const idm_config *config,
                                               idm_error *error);
void idm_frame_reader_release(idm_frame_reader *reader);

/* Appends a sample with the numbers and bags of one row, and sets `*ids`. The caller has made room
 * for one id of each feature, and writes the first two words and the targets. A failure is
 * described in the fault of the reader's `bags`. */
IDM_NODISCARD idm_status idm_frame_pack_inputs(idm_frame_reader *reader, idm_frame *frame,
                                               int64_t row, idm_buffer *out, int64_t *ids);

/* Fills the batch with these rows, with labels of 0 and numbers that are not transformed yet. The
 * first bad cell is IDM_ERR_DATA, with its row and column. Several readers may share a frame. */
IDM_NODISCARD idm_status idm_frame_read(idm_frame_reader *reader, idm_frame *frame, idm_extent rows,
                                        idm_batch *batch, idm_error *error);

#endif
