/* The counts of a trainer's keyed tables, for its logs and for what `eval` and `predict` say. */
#ifndef IDM_TRAIN_KEYS_H
#define IDM_TRAIN_KEYS_H

#include "train/trainer.h"

bool idm_has_keyed_table(const idm_config *config);

/* Collective: brings the trainer's `key_counts` up to date, if it has any. Their inference counts
 * are then those since the call before. */
IDM_NODISCARD idm_status idm_trainer_count_keys(idm_trainer *trainer, idm_error *error);

/* NaN if there are no ids. */
static inline double idm_unknown_share(int64_t unknown_ids, int64_t ids) {
    return ids > 0 ? (double)unknown_ids / (double)ids : (double)NAN;
}

/* Warns if most of a table's ids in the last sweep were unknown, and is otherwise empty. `samples`
 * says what the sweep was of. */
idm_error idm_warning_of_unknown_ids(const idm_trainer *trainer, int64_t table,
                                     const char *samples);

#endif
