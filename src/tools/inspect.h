/* Describes and checks a checkpoint, or any safetensors file. */
#ifndef IDM_TOOLS_INSPECT_H
#define IDM_TOOLS_INSPECT_H

#include <jansson.h>

#include "idembed/status.h"

/* Reads every value of `path`, which may be a run's directory. The report is that of `idembed
 * inspect --json`, for the caller to release. Damage that leaves the file readable is no failure;
 * the report lists it. */
IDM_NODISCARD idm_status idm_inspect(const char *path, json_t **report, idm_error *error);

#endif
