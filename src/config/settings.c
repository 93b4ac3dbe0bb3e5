#include "config/settings.h"

#include <math.h>
#include <stdlib.h>

#include "base/files.h"

enum { FEWEST_DIGITS = 6, SAFE_DIGITS = 15, ALL_DIGITS = 17, MOST_DESCRIBED = 3 };

/* Returns NaN for other text. Jansson, unlike strtod, reads alike in every locale. */
static double read_real(const char *text) {
    json_t *parsed = json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    const double real = json_is_real(parsed) ? json_real_value(parsed) : (double)NAN;
    json_decref(parsed);
    return real;
}

idm_real_text idm_shortest_real(double value, bool is_single) {
    for (int digits = FEWEST_DIGITS; digits < ALL_DIGITS; digits++) {
        const idm_real_text real = idm_real_as_text(value, digits);
        const double again = read_real(real.text);
        if (is_single ? (float)again == (float)value : again == value) return real;
    }
    return idm_real_as_text(value, ALL_DIGITS);
}

/* Returns the real that a value holds, as a number or as a checkpoint's string; otherwise NaN. */
static double real_in(const json_t *value) {
    if (json_is_real(value)) return json_real_value(value);
    const char *text = json_string_value(value);
    if (!text || !strpbrk(text, ".e")) return (double)NAN;
    const double real = read_real(text);
    return isnan(real) || strcmp(text, idm_real_as_text(real, ALL_DIGITS).text) != 0 ? (double)NAN
                                                                                     : real;
}

static bool convert_reals(json_t *object, bool to_strings);

/* Returns a new reference to the value in its other form, or NULL without memory. */
static json_t *converted(json_t *value, bool to_strings) {
    const double real = to_strings && json_is_string(value) ? (double)NAN : real_in(value);
    if (isnan(real)) return convert_reals(value, to_strings) ? json_incref(value) : NULL;
    return to_strings ? json_string(idm_real_as_text(real, ALL_DIGITS).text) : json_real(real);
}

static bool convert_reals(json_t *object, bool to_strings) {
    bool done = true;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        json_t *value = json_object_iter_value(at);
        /* Other lists hold names and labels, which stay text even if they look like reals. */
        const char *key = json_object_iter_key(at);
        const bool has_reals = strcmp(key, "betas") == 0 || strcmp(key, "tasks") == 0;
        for (size_t i = 0; has_reals && i < json_array_size(value); i++)
            done &=
                json_array_set_new(value, i, converted(json_array_get(value, i), to_strings)) == 0;
        done &= json_object_iter_set_new(object, at, converted(value, to_strings)) == 0;
    }
    return done;
}

bool idm_reals_to_strings(json_t *object) { return convert_reals(object, true); }

bool idm_reals_from_strings(json_t *object) { return convert_reals(object, false); }

json_t *idm_setting_as_text(const json_t *value) {
    const double real = real_in(value);
    if (!isnan(real)) return json_string(idm_shortest_real(real, false).text);
    if (json_is_string(value)) return json_deep_copy(value);
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(SAFE_DIGITS));
    json_t *string = json_string(text);
    free(text);
    return string;
}

/* Returns the first position, from 1, at which two objects have different keys, or 0. */
static size_t first_reordered(json_t *a, json_t *b, const char *keys[2]) {
    void *in_a = json_object_iter(a), *in_b = json_object_iter(b);
    for (size_t position = 1; in_a && in_b; position++) {
        keys[0] = json_object_iter_key(in_a);
        keys[1] = json_object_iter_key(in_b);
        if (strcmp(keys[0], keys[1]) != 0) return position;
        in_a = json_object_iter_next(a, in_a);
        in_b = json_object_iter_next(b, in_b);
    }
    return 0;
}

/* Frees `key`. */
static bool walk_at(char *key, json_t *a, json_t *b, idm_setting_fn *visit, void *context) {
    const bool done = key && idm_walk_settings(key, a, b, visit, context);
    free(key);
    return done;
}

bool idm_walk_settings(const char *root, json_t *a, json_t *b, idm_setting_fn *visit,
                       void *context) {
    bool done = true;
    if (json_is_object(json_array_get(a, 0)) && json_is_object(json_array_get(b, 0))) {
        for (size_t i = 0; i < json_array_size(a) || i < json_array_size(b); i++)
            done &= walk_at(idm_format("%s.%zu", root, i), json_array_get(a, i),
                            json_array_get(b, i), visit, context);
        return done;
    }
    if (!json_is_object(a) || !json_is_object(b)) return (!a && !b) || visit(context, root, a, b);
    const char *dot = *root ? "." : "", *name = NULL, *keys[2];
    json_t *value = NULL;
    json_object_foreach(a, name, value) {
        done &= walk_at(idm_format("%s%s%s", root, dot, name), value, json_object_get(b, name),
                        visit, context);
    }
    json_object_foreach(b, name, value) {
        if (!json_object_get(a, name))
            done &= walk_at(idm_format("%s%s%s", root, dot, name), NULL, value, visit, context);
    }
    if (first_reordered(a, b, keys) && json_equal(a, b)) done &= visit(context, root, a, b);
    return done;
}

typedef struct description {
    const char *where;
    idm_error *text;
    int found;
} description;

static json_t *in_words(const json_t *value) {
    if (!value || json_is_object(value)) return json_string(value ? "set" : "not set");
    if (!json_is_object(json_array_get(value, 0))) return idm_setting_as_text(value);
    return json_sprintf("a list of %zu", json_array_size(value));
}

static bool describe(void *context, const char *key, json_t *ours, json_t *theirs) {
    description *d = context;
    const char *keys[2];
    const size_t position = first_reordered(ours, theirs, keys);
    if ((!position && json_equal(ours, theirs)) || d->found++ >= MOST_DESCRIBED) return true;
    const char *before = d->text->message, *separator = *before ? "; " : "";
    if (position) {
        idm_describe(d->text, "%s%sentry %zu of %s is %s, but %s %s", before, separator, position,
                     key, keys[0], keys[1], d->where);
        return true;
    }
    json_t *a = in_words(ours), *b = in_words(theirs);
    idm_describe(d->text, "%s%s%s is %.127s, but %.127s %s", before, separator, key,
                 a ? json_string_value(a) : "?", b ? json_string_value(b) : "?", d->where);
    json_decref(a);
    json_decref(b);
    return true;
}

bool idm_describe_differences(json_t *ours, json_t *theirs, const char *where, idm_error *text) {
    description d = {where, text, 0};
    /* Trees that cannot be compared must not pass for equal ones. */
    if (!idm_walk_settings("", ours, theirs, describe, &d) && d.found++ == 0)
        idm_describe(text, "%s%sout of memory for comparing the settings", text->message,
                     *text->message ? "; " : "");
    return d.found > 0;
}
