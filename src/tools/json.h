/* Reading a member of a JSON object. Each gives NULL or 0 for a member that is null or missing. */
#ifndef IDM_TOOLS_JSON_H
#define IDM_TOOLS_JSON_H

#include <jansson.h>

static inline json_t *idm_json_member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static inline long long idm_json_integer(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static inline const char *idm_json_text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

#endif
