/* The numeric transforms, and the statistics that `standardize` needs. */
#ifndef IDM_DATA_TRANSFORM_H
#define IDM_DATA_TRANSFORM_H

#include "data/source.h"

/* One of each per numeric column. */
typedef struct idm_statistics {
    double *means, *deviations;
} idm_statistics;

/* Two passes over the training split. */
void idm_measure_columns(const idm_source *source, int64_t columns, idm_threads *threads,
                         const idm_statistics *out);

/* In place, on `samples` rows of numbers as a source gives them. */
void idm_transform_numbers(const idm_data_config *config, const idm_statistics *statistics,
                           float *values, int64_t samples);

#endif
