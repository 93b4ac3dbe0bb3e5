/* The inside of an engine. Nothing in it changes after it is made. */
#ifndef IDM_SEGMENT_ENGINE_H
#define IDM_SEGMENT_ENGINE_H

#include "base/threads.h"
#include "idembed/engine.h"
#include "kernels/backend.h"

struct idm_engine {
    idm_threads *threads; /* NULL on a GPU */
    idm_backend *backend; /* used through views only */
};

/* Closes the view. Its own failure counts only if `status` is IDM_OK. */
IDM_NODISCARD idm_status idm_leave_view(idm_backend *view, idm_status status, idm_error *error);

#endif
