/* The labels of a draft: their columns, and whether each is a class or a number. */
#ifndef IDM_TOOLS_DRAFT_LABELS_H
#define IDM_TOOLS_DRAFT_LABELS_H

#include "tools/draft/profile.h"

/* Marks each task's column. The first task's is at `first`. */
IDM_NODISCARD idm_status idm_find_label_columns(idm_column_stats *stats, const char *path,
                                                int64_t first, idm_error *error);

/* Adds a trimmed cell of the file numbered `file` to a task's statistics. `*value` is NaN if it is
 * missing. A number that cannot be a label of bce is only noted. */
IDM_NODISCARD idm_status idm_observe_label(idm_column_stats *stats, int64_t task, idm_span cell,
                                           const idm_cell_place *at, int64_t file, float *value,
                                           idm_error *error);

/* Turns the tasks with such numbers into mse, and says whether it did. Once the data has been read
 * `whole`, it fails for those that look more like damaged classes. */
IDM_NODISCARD idm_status idm_revise_tasks(idm_column_stats *stats, bool whole, bool *changed,
                                          idm_error *error);

IDM_NODISCARD idm_status idm_check_labels_vary(const idm_column_stats *stats, const char *path,
                                               idm_error *error);

#endif
