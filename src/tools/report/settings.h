/* A run's settings as text by dotted key, and what kind of difference each key makes. */
#ifndef IDM_TOOLS_REPORT_SETTINGS_H
#define IDM_TOOLS_REPORT_SETTINGS_H

#include "tools/report/stages.h"

/* From the run's summary and name. */
IDM_NODISCARD idm_status idm_settings_read(idm_report_run *run, idm_error *error);

/* NULL if the run lacks the key. */
const char *idm_setting(const idm_report_run *run, const char *key);

bool idm_setting_is_equal(const idm_report_run *a, const idm_report_run *b, const char *key);

/* Whether it could make the results differ: another path to the same samples cannot, nor can the
 * number of ranks. */
bool idm_setting_differs(const idm_report_run *a, const idm_report_run *b, const char *key);

/* Whether `key` is `section`, or lies within it, as seeds.init does within seeds. */
bool idm_key_is_within(const char *key, const char *section);

/* Whether it differs between the group's runs. */
bool idm_group_varies(const idm_group *group, const char *key);

/* The value that all of the group's runs have, or NULL. */
const char *idm_group_setting(const idm_group *group, const char *key);

#endif
