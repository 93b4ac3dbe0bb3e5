/* Describing a failure where the facts are known, and passing it up. */
#ifndef IDM_BASE_ERROR_H
#define IDM_BASE_ERROR_H

#include "idembed/status.h"

IDM_BEGIN_C

/* Control characters become '?', so that a user's text cannot break the line or steer a terminal.
 * An argument may be the message being replaced. `error` may be NULL. */
void idm_describe(idm_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

IDM_END_C

/* Describes the failure and yields `status`. A macro, so that analysers can follow the status. */
#define idm_fail(error, status, ...) (idm_describe((error), __VA_ARGS__), (idm_status)(status))

#define idm_out_of_memory(error, what)                                                             \
    idm_fail((error), IDM_ERR_NOMEM, "out of memory for %s", what)

/* Returns from the caller if `call` fails. */
#define IDM_TRY(call)                                                                              \
    do {                                                                                           \
        const idm_status tried_ = (call);                                                          \
        if (tried_ != IDM_OK) return tried_;                                                       \
    } while (0)

#endif
