/* Choosing the control mode for a group of ranks. */
#ifndef IDM_EMBEDDING_CONTROL_MODE_H
#define IDM_EMBEDDING_CONTROL_MODE_H

#include "base/control.h"
#include "device/device.h"

/* Collective, with one status on all ranks: reads `word`, which must mean the same on all, and
 * obeys IDEMBED_REQUIRE_DETERMINISM for `op`. Any warning is added to the device's. */
IDM_NODISCARD idm_status idm_choose_control(idm_device *device, const char *word, const char *op,
                                            idm_control *control, idm_error *error);

#endif
