/* The trace's digests (docs/reference/studies.md) of the scalar reference's values. */
#ifndef IDM_TESTS_TRACE_REFERENCE_DIGESTS_H
#define IDM_TESTS_TRACE_REFERENCE_DIGESTS_H

#include "idembed/trace.h"
#include "tests/reference/training.h"

uint64_t ref_batch_digest(const idm_config *config, const idm_batch *batch);

/* Trains on a global batch. */
idm_digests ref_traced_step(ref_model *model, const idm_batch *batch);

#endif
