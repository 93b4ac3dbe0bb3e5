/* Named columns in memory, matched to the inputs of a config as a file's header is. */
#ifndef IDM_DATA_FRAME_H
#define IDM_DATA_FRAME_H

#include <pthread.h>
#include <stdatomic.h>

#include "data/array.h"
#include "data/header.h"

/* One frame serves any number of tables in turn, and allocates only when their names change. */
typedef struct idm_frame {
    const idm_config *config;
    int64_t rows;
    int64_t first_row;  /* the number that messages give to row 0 */
    int64_t *positions; /* by input: its column, or a negative number if it needs none */
    idm_array *arrays;  /* IDM_ARRAY_DEPTH for each input */
    const struct idm_known_column
        *known; /* by input, if its values have been packed ahead; else NULL */

    idm_buffer names, matched_names; /* each ends in NUL */
    char *marks;                     /* by input, as in habits.h */
    atomic_bool has_marks;
    pthread_mutex_t marks_lock;
} idm_frame;

/* The config must outlive the frame, and its label is ignored. Release it even if this fails. */
IDM_NODISCARD idm_status idm_frame_init(idm_frame *frame, const idm_config *config,
                                        idm_error *error);
void idm_frame_release(idm_frame *frame);

/* To take a table, begin it, add the name of each of its columns, match them, and then fill in the
 * array of each input that has a position. */
void idm_frame_begin(idm_frame *frame, int64_t rows, int64_t first_row);
IDM_NODISCARD idm_status idm_frame_add_name(idm_frame *frame, const char *name, idm_error *error);
IDM_NODISCARD idm_status idm_frame_match(idm_frame *frame, idm_error *error);

static inline idm_array *idm_frame_array(const idm_frame *frame, int64_t input) {
    return frame->arrays + input * IDM_ARRAY_DEPTH;
}

/* What the first rows show of how an input's text is written, as habits.h has it for a file. It
 * looks at them on the first call for a table. Several threads may call it at once. */
int idm_frame_marks(idm_frame *frame, int64_t input);

#endif
