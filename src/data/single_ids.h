/* The fast paths for cells of text that are one id in its canonical spelling, or a gap. */
#ifndef IDM_DATA_SINGLE_IDS_H
#define IDM_DATA_SINGLE_IDS_H

#include "data/bags.h"
#include "data/recent_ids.h"

typedef struct idm_single_rule {
    idm_bag_rule bag;
    int64_t position; /* of the feature's cell */
    int64_t end;      /* the next feature, from this one on, to which the fast paths do not apply */
    bool is_hashed;   /* all features up to there hash their ids to the rows of fixed tables */
    int64_t excess_misses; /* of the cache, over its hits */
} idm_single_rule;

typedef struct idm_single_ids {
    idm_single_rule *rules; /* by feature */
    int64_t feature_count;
    idm_recent_ids *recent;
} idm_single_ids;

/* `positions` has the cell of each input. Release the result even if this fails. */
IDM_NODISCARD idm_status idm_single_ids_init(idm_single_ids *singles, const idm_bag_packer *packer,
                                             const int64_t *positions, idm_error *error);
void idm_single_ids_release(idm_single_ids *singles);

/* Each has room for one id of every feature. */
typedef struct idm_id_outputs {
    idm_buffer *packed;
    idm_buffer *portable; /* NULL, or it gets the same bags in that form */
} idm_id_outputs;

/* Appends the bags from feature `first` on, and adds their sizes to `*ids`. Returns the first
 * feature that it leaves to the general rules. */
int64_t idm_pack_single_ids(idm_single_ids *singles, const idm_cells *cells, int64_t first,
                            idm_id_outputs out, int64_t *ids);

#endif
