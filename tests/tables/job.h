/* A few steps on tables of every kind, and what the scalar reference makes of them. */
#ifndef IDM_TESTS_TABLES_JOB_H
#define IDM_TESTS_TABLES_JOB_H

#include "idembed/tables.h"
#include "tests/support/testing.h"

/* The batch is six blocks, so some of three or four ranks hold two subtrees. The second step has
 * two blocks, and leaves ranks with no samples. */
enum { TABLES = 4, FEATURES = 7, WIDTH = 79, STEPS = 3, BATCH = 330, SHORT_BATCH = 70 };
enum { MOST_ROWS = 61, MOST_DIM = 20, MOST_IDS = 8000 };

typedef struct job_step {
    int64_t batch;
    double lr;
    int64_t offsets[BATCH * FEATURES + 1], ids[MOST_IDS];
    float weights[MOST_IDS];
    float gradient[BATCH * WIDTH];
    float pooled[BATCH * WIDTH];              /* expected */
    float rows[TABLES][MOST_ROWS * MOST_DIM]; /* expected afterwards */
} job_step;

typedef struct job {
    idm_table tables[TABLES];
    idm_feature features[FEATURES];
    idm_tables_config config;
    job_step steps[STEPS];
} job;

/* For the caller to free. */
job *job_create(idm_optimizer optimizer);

/* A copy of one rank's share of a step's bags. */
typedef struct job_share {
    int64_t first, count;
    int64_t offsets[BATCH * FEATURES + 1], ids[MOST_IDS];
    float weights[MOST_IDS];
    idm_tables_input input;
} job_share;

void job_share_of(const job_step *step, const idm_tables *tables, job_share *share);

/* Collective: takes the tables' next step. Returns IDM_ERR_NUMERIC, on that rank alone, if a pooled
 * value or a row differs from the expected one by more than `tolerance`; with 0, by any bit. */
idm_status job_take_step(const job *j, idm_tables *tables, idm_place place, float tolerance,
                         idm_error *error);

#endif
