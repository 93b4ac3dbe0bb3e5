/* Settings as JSON trees, such as a config or a run.json: comparing two by dotted key, and writing
 * their values as text. Functions that return bool give false without memory, unless they say
 * otherwise. */
#ifndef IDM_CONFIG_SETTINGS_H
#define IDM_CONFIG_SETTINGS_H

#include <jansson.h>
#include <stdbool.h>

#include "base/text.h"
#include "idembed/status.h"

/* Receives one setting of both trees; `a` or `b` is NULL where that tree lacks the key. Both are
 * objects only if they have the same members in different orders. */
typedef bool idm_setting_fn(void *context, const char *key, json_t *a, json_t *b);

/* Calls `visit` for every setting of either tree, equal or not, with a key such as
 * "features.0.column" that starts with `root`. The walk enters objects and lists of objects where
 * both trees have one. To list the settings of one tree, pass it twice. */
bool idm_walk_settings(const char *root, json_t *a, json_t *b, idm_setting_fn *visit,
                       void *context);

/* Returns whether two trees differ; the order of an object's keys counts. The first few differences
 * are added to `text`, each as "dotted.key is OURS, but THEIRS `where`". */
bool idm_describe_differences(json_t *ours, json_t *theirs, const char *where, idm_error *text);

/* Returns a value as people write it, in a new JSON string, or NULL without memory. */
json_t *idm_setting_as_text(const json_t *value);

/* Returns a finite value with the fewest digits that read back as the same double, or float. */
idm_real_text idm_shortest_real(double value, bool is_single);

/* Versions of Jansson print one real in different ways, so a checkpoint stores the reals of nested
 * objects as strings of 17 digits. These two convert an object in place, to and from that form. */
bool idm_reals_to_strings(json_t *object);
bool idm_reals_from_strings(json_t *object);

#endif
