/* The lines of an evaluation, as JSON objects with the keys that metrics.jsonl has. All functions
 * are local, and give NULL without memory. */
#ifndef IDM_RUN_FIGURES_H
#define IDM_RUN_FIGURES_H

#include "train/trainer.h"

/* The key of one of a task's figures, such as "auc". The caller frees it. */
char *idm_figure_key(const idm_config *config, idm_split split, int64_t task, const char *figure);

/* The figures of the split that the trainer has just evaluated, from a result for each task. */
json_t *idm_figures_of_split(const idm_trainer *trainer, idm_split split,
                             const idm_evaluation *results);

/* The counts of the keyed tables, from the trainer's `key_counts`. */
json_t *idm_figures_of_tables(const idm_trainer *trainer);

#endif
