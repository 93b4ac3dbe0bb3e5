/* Finds the columns of a Parquet file that a config names, as a CSV file's header is matched. */
#ifndef IDM_DATA_PARQUET_COLUMNS_H
#define IDM_DATA_PARQUET_COLUMNS_H

#include "data/parquet/file.h"
#include "data/piece.h"

/* Fills in the positions of a piece that has its split and its counts of inputs, keys and kept
 * columns. */
IDM_NODISCARD idm_status idm_parquet_find_columns(const idm_parquet_file *file,
                                                  const idm_config *config, idm_names kept,
                                                  idm_piece *piece, idm_error *error);

/* Finds one column that can be read. */
IDM_NODISCARD idm_status idm_parquet_find_column(const idm_parquet_file *file, const char *name,
                                                 int64_t *position, idm_error *error);

/* For `init`: gives NULL, or why a column is of no use, as the end of a sentence about it. */
IDM_NODISCARD idm_status idm_parquet_judge_column(const idm_parquet_file *file, int64_t column,
                                                  const char **why, idm_error *error);

#endif
