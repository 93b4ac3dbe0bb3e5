/* A checked training config. With the data, it decides every bit of a run. */
#ifndef IDEMBED_CONFIG_H
#define IDEMBED_CONFIG_H

#include <stddef.h>

#include "idembed/status.h"

IDM_BEGIN_C

typedef struct idm_config idm_config;

/* Reads the YAML file at `path`, then applies each "dotted.key=YAML value" of `overrides` in turn.
 *
 * `path` may also be a run's directory or its run.json, for the config that the run had.
 * Relative paths in the file start at its directory, those in an override at the working
 * directory. No argument is kept. Returns IDM_ERR_INVALID, naming file, line and key. */
IDM_API IDM_NODISCARD idm_status idm_config_load(const char *path, const char *const *overrides,
                                                 size_t override_count, idm_config **out,
                                                 idm_error *error);

/* As idm_config_load, for `text` that stands in for the contents of the file `path`. */
IDM_API IDM_NODISCARD idm_status idm_config_parse(const char *text, const char *path,
                                                  const char *const *overrides,
                                                  size_t override_count, idm_config **out,
                                                  idm_error *error);

/* Accepts NULL. */
IDM_API void idm_config_destroy(idm_config *config);

IDM_END_C

#endif
