/* Packs the values of a typed column ahead of its rows: once for each value of a dictionary, and in
 * one tight loop for any other column. A value that needs the general rules is left to them. */
#ifndef IDM_DATA_KNOWN_H
#define IDM_DATA_KNOWN_H

#include "data/array.h"
#include "data/bags.h"

enum { IDM_UNKNOWN = 255 };

/* A number or an id, as a sample holds it. */
typedef struct idm_known {
    uint8_t size; /* 0 for a missing id; IDM_UNKNOWN leaves the value to the general rules */
    char bytes[IDM_LONGEST_PORTABLE_ID];
} idm_known;

/* One input's values. Start it zeroed. */
typedef struct idm_known_column {
    int64_t rows;
    idm_buffer values;      /* an idm_known for each row, unless one of the next two is set */
    const int32_t *indices; /* of each row's value */
    const int32_t *bounds;  /* of each row's list among the values */
} idm_known_column;

/* Packs `array`, which has been checked against its buffers, for one of the model's inputs. It
 * takes over the first `old_values` of a dictionary from the last call. */
IDM_NODISCARD idm_status idm_learn_column(idm_known_column *known, const idm_bag_packer *bags,
                                          int64_t input, const idm_array *array, int64_t old_values,
                                          idm_error *error);

/* A few rows, each with its numbers and then an id of each feature, so that packing them reads one
 * short stream of memory. Start it zeroed. */
typedef struct idm_known_block {
    idm_extent rows;
    idm_buffer values;
} idm_known_block;

/* Fills the block from `row` on. `known` is by input. */
IDM_NODISCARD idm_status idm_gather_known(idm_known_block *block, const idm_known_column *known,
                                          const idm_config *config, int64_t row, idm_error *error);

/* Appends the bags of one row from feature `first` on, and adds their sizes to `*ids`. It returns
 * the first feature that it leaves. `singles` are the row's ids in a block. There is room for one
 * id of each feature, before and after. */
int64_t idm_pack_known_bags(const idm_known_column *known, const idm_known *singles,
                            const idm_bag_packer *bags, int64_t row, int64_t first, idm_buffer *out,
                            int64_t *ids);

#endif
