/* Choosing the nondeterministic mode for a group of ranks. */
#ifndef IDM_EMBEDDING_NONDETERMINISTIC_MODE_H
#define IDM_EMBEDDING_NONDETERMINISTIC_MODE_H

#include "base/nondeterminism.h"
#include "runtime/context.h"

/* Collective, with one status on all ranks: reads `word`, which must mean the same on all, and
 * obeys IDEMBED_REQUIRE_DETERMINISM for `op`. Any warning is added to the device's. */
IDM_NODISCARD idm_status idm_choose_nondeterminism(idm_context *device, const char *word,
                                                   const char *op, idm_nondeterminism *mode,
                                                   idm_error *error);

#endif
