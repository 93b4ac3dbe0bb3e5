/* The keys of the cells that data.split_by names. Cells of one value have one key, however they are
 * written and whatever their column is used for. docs/data.md defines them. */
#ifndef IDM_DATA_SIDES_H
#define IDM_DATA_SIDES_H

#include "data/lists.h"
#include "data/values.h"

/* Start it zeroed. */
typedef struct idm_key_scratch {
    idm_values values;
    idm_buffer id;
} idm_key_scratch;

/* Of a trimmed cell. `separator` is that of the column's feature, or NULL. For IDM_ERR_DATA,
 * `fault` is the end of a sentence about the cell. */
IDM_NODISCARD idm_status idm_cell_key(idm_span cell, const char *separator,
                                      const idm_notation *notation, idm_key_scratch *scratch,
                                      uint64_t *key, idm_error *fault);

/* A label has the key of the number 1 or 0. */
uint64_t idm_label_key(bool positive);

void idm_key_scratch_release(idm_key_scratch *scratch);

#endif
