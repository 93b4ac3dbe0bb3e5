/* A prepared file's reading: the config keys that decided how its text became ids and labels. It is
 * a JSON object with dotted keys, or null for samples that never were text. */
#ifndef IDM_DATA_PREPARED_READING_H
#define IDM_DATA_PREPARED_READING_H

#include "config/arena.h"
#include "config/config.h"

/* The reading of a config, with what it leaves open taken from `stored`, which may be NULL. These
 * two give NULL without memory. */
json_t *idm_reading_of_config(const idm_config *config, const json_t *stored);
json_t *idm_reading_of_format_1(const idm_config *config);

bool idm_reading_is_exact(const json_t *reading, int64_t feature);

/* Whether a file's reading is one that a config with these features could have given. */
bool idm_reading_is_valid(const json_t *reading, const idm_config *config);

/* Refuses, by key, a config that asks for another reading than the file `path` has. */
IDM_NODISCARD idm_status idm_check_reading(const json_t *reading, const idm_config *config,
                                           const char *path, idm_error *error);

/* Refuses, by key, two files whose readings differ. */
IDM_NODISCARD idm_status idm_check_same_reading(const json_t *reading, const char *path,
                                                const json_t *other, const char *other_path,
                                                idm_error *error);

/* Fills in the spellings and separators that `config` leaves open, unless the default gives them.
 */
IDM_NODISCARD idm_status idm_lend_reading(const json_t *reading, idm_config *config,
                                          idm_arena **arena, idm_error *error);

/* A list of strings, or null if there are none; NULL without memory. */
json_t *idm_names_as_json(idm_names names);

/* Refuses a config's value for `key` that is not that of the file `path`. NULL counts as null. */
IDM_NODISCARD idm_status idm_check_prepared_value(const char *key, const json_t *ours,
                                                  const json_t *theirs, const char *path,
                                                  idm_error *error);

#endif
