/* Parses the Parquet files of all splits into a store, on all ranks. */
#ifndef IDM_DATA_PARQUET_LOAD_H
#define IDM_DATA_PARQUET_LOAD_H

#include "data/backlog.h"
#include "data/parquet/cutter.h"

/* Collective, with one status on all ranks. Only rank 0 must be able to read the files. */
IDM_NODISCARD idm_status idm_parquet_load_samples(const idm_parquet_reading *reading,
                                                  idm_backlog *backlog, idm_error *error);

#endif
