/* Finds the rows of a served keyed table. Its keys come sorted, so they need no hash map. */
#ifndef IDM_SERVING_KEYS_H
#define IDM_SERVING_KEYS_H

#include "runtime/memory.h"

typedef struct idm_served_keys {
    int64_t count;
    int64_t *keys; /* in canonical order, and in host memory */
    /* The keys whose order has the top bits b run from starts[b] to starts[b + 1]. */
    int64_t *starts;
    int shift;
} idm_served_keys;

/* Makes room for the keys in `memory`, which has the status. */
idm_served_keys idm_served_keys_create(int64_t count, idm_memory *memory);

/* Follows the reading of the keys, and the check of their order. */
void idm_served_keys_index(idm_served_keys *keys);

/* Replaces each id by its key's place, counted from 1, or by 0 if the table lacks it. */
void idm_keys_to_rows(const idm_served_keys *keys, int64_t *ids, int64_t count);

#endif
