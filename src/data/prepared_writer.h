/* Writes a prepared file from samples as they come, in memory that does not grow with them. */
#ifndef IDM_DATA_PREPARED_WRITER_H
#define IDM_DATA_PREPARED_WRITER_H

#include "base/output.h"
#include "data/buffer.h"
#include "data/source.h"
#include "data/transform.h"

/* Start it zeroed. */
typedef struct idm_prepared_writer {
    const idm_config *config;
    idm_output file, indexes[IDM_SPLIT_COUNT]; /* an index is a scratch file until the end */
    int64_t size, samples[IDM_SPLIT_COUNT];    /* in the file so far */
    idm_buffer head;                           /* all before the records */
    idm_column_tally *tallies;
    float *numbers; /* of one sample */
} idm_prepared_writer;

/* Starts a new file. Release the writer even after a failure. */
IDM_NODISCARD idm_status idm_prepared_writer_start(idm_prepared_writer *writer,
                                                   const idm_config *config, const char *path,
                                                   idm_error *error);
void idm_prepared_writer_release(idm_prepared_writer *writer);

/* Comes before the first sample, and says whether the samples are portable. */
IDM_NODISCARD idm_status idm_prepared_writer_describe(idm_prepared_writer *writer, bool portable,
                                                      idm_error *error);

/* Adds the next sample of a split. The context is the writer. */
idm_sample_taker idm_prepared_writer_add;

/* `source` is where the samples came from. Only now does the file appear. */
IDM_NODISCARD idm_status idm_prepared_writer_finish(idm_prepared_writer *writer,
                                                    const idm_source *source, idm_error *error);

#endif
