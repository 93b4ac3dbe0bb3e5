/* One pass over the samples, which adds their cells to the profiles of their columns. */
#ifndef IDM_TOOLS_DRAFT_SCAN_H
#define IDM_TOOLS_DRAFT_SCAN_H

#include "tools/draft/column_stats.h"

/* Stops after about `most_bytes` of text; `*whole` says whether that was all. The result does not
 * depend on the number of threads. */
IDM_NODISCARD idm_status idm_scan_samples(idm_column_stats *stats, const idm_data_config *data,
                                          int64_t most_bytes, bool *whole, idm_error *error);

#endif
