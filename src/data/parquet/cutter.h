/* Reads the columns of a Parquet file that a config needs, a batch of rows at a time, and cuts each
 * batch into pieces that parse independently. The threads decode different columns. */
#ifndef IDM_DATA_PARQUET_CUTTER_H
#define IDM_DATA_PARQUET_CUTTER_H

#include "base/threads.h"
#include "data/file_list.h"
#include "data/parquet/file.h"
#include "data/piece.h"

enum { IDM_PARQUET_PIECES = 32 }; /* the most that a batch has */

typedef struct idm_parquet_cutter idm_parquet_cutter;

typedef struct idm_parquet_reading {
    const idm_config *config;
    idm_names kept; /* the columns of --keep */
    bool all_cells; /* the pieces have cells for the model's inputs too, and no frame */
    idm_threads *threads;
} idm_parquet_reading;

/* All that `reading` points to must outlive the cutter. */
IDM_NODISCARD idm_status idm_parquet_cutter_create(const idm_parquet_reading *reading,
                                                   idm_parquet_cutter **out, idm_error *error);
void idm_parquet_cutter_destroy(idm_parquet_cutter *cutter);

/* Opens a file of the list, unless that is open already, and finds its columns. `*file` is valid
 * until the next call. */
IDM_NODISCARD idm_status idm_parquet_cutter_open(idm_parquet_cutter *cutter,
                                                 const idm_file_list *list, int64_t index,
                                                 const idm_parquet_file **file, idm_error *error);

/* Makes the cutter read the open file's rows from `first` up to `end`. */
IDM_NODISCARD idm_status idm_parquet_cutter_seek(idm_parquet_cutter *cutter, int64_t first,
                                                 int64_t end, idm_error *error);

/* Reads the next batch, and counts its pieces; there are none after the last. */
IDM_NODISCARD idm_status idm_parquet_cutter_next(idm_parquet_cutter *cutter, int64_t *pieces,
                                                 idm_error *error);

/* A piece is valid until the next batch is read. Its lines are rows, counted from 1. */
idm_piece *idm_parquet_piece(const idm_parquet_cutter *cutter, int64_t index);

#endif
