/* The entries of one key map, in canonical order. */
#ifndef IDM_TABLES_SORTED_KEYS_H
#define IDM_TABLES_SORTED_KEYS_H

#include "store/key_store.h"

/* Start it zeroed. It holds while the map does not change. */
typedef struct idm_sorted_keys {
    int64_t count;
    uint32_t *numbers; /* those in use, sorted by their keys */
    /* These are by number, in host memory: the map's own arrays, or copies of a GPU's. */
    const int64_t *keys;
    const int32_t *steps;
    const uint32_t *counts;
    idm_memory memory;
} idm_sorted_keys;

/* Local, and waits for the backend. Release the result even if this fails. */
IDM_NODISCARD idm_status idm_sort_keys(idm_backend *backend, const idm_key_map *map,
                                       idm_sorted_keys *sorted, idm_error *error);
void idm_sorted_keys_release(idm_sorted_keys *sorted);

#endif
