/* Keyed tables by docs/reference/tables.md, in plain scalar C: one list of keys for each table. */
#ifndef IDM_TESTS_KEYED_MODEL_H
#define IDM_TESTS_KEYED_MODEL_H

#include "idembed/tables.h"
#include "tests/reference/reference.h"

enum { TABLES = 4, FEATURES = 6, MOST_DIM = 12, MOST_KEYS = 700, MOST_PLACES = 4 };
enum { MOST_SAMPLES = 200, LONGEST = 70, MOST_IDS = MOST_SAMPLES * FEATURES * 3 };

/* The samples that have one part and number, with sample-major bags. */
typedef struct model_batch {
    int64_t samples, part, number;
    int64_t offsets[MOST_SAMPLES * FEATURES + 1], ids[MOST_IDS];
    float weights[MOST_IDS];
    float gradient[MOST_IDS * MOST_DIM], out[MOST_IDS * MOST_DIM];
} model_batch;

typedef struct model_entry {
    int64_t key, last_step, count;
    bool has_row; /* otherwise the key waits */
    float weights[MOST_DIM], state[IDM_MAX_STATES][MOST_DIM];
} model_entry;

typedef struct model_table {
    model_entry entries[MOST_KEYS];
    int64_t size;
} model_table;

/* Start it zeroed, with the config set. Every table has an optimizer of its own. */
typedef struct model {
    const idm_tables_config *config;
    model_table tables[TABLES];
    idm_key_counts counts[TABLES];
    int64_t steps;
} model;

/* Writes the batch's `out`. */
void model_forward(model *m, model_batch *batch, bool inference_only);

/* Takes a step with the batches' gradients, and returns the digest of the updated rows. */
uint64_t model_update(model *m, model_batch *const *batches, int count, double lr);

#endif
