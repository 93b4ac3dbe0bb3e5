/* Copies between a buffer and the place where a rank keeps its share of a tensor. */
#ifndef IDM_CHECKPOINT_SHARES_H
#define IDM_CHECKPOINT_SHARES_H

#include "checkpoint/stripes.h"
#include "runtime/context.h"

/* Local: copies the values `share` of a stripe to `buffer` if `saving`, and otherwise from it. They
 * are in the tensor's type. The copy may only be queued. */
IDM_NODISCARD idm_status idm_copy_share(const idm_context *context, const idm_tensor *tensor,
                                        int64_t stripe, idm_extent share, char *buffer, bool saving,
                                        idm_error *error);

#endif
