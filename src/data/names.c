#include "data/names.h"

#include <limits.h>

#include "base/spelling.h"

enum { LONGEST_NAME = 255 };

/* A name as a key to look up: as it is, or in lower case, with a first byte that says which. */
typedef struct name_key {
    char text[LONGEST_NAME + 2];
} name_key;

static name_key key_of(idm_span name, bool folded) {
    name_key key = {{folded ? '~' : '='}};
    for (int64_t i = 0; i < idm_min(name.length, LONGEST_NAME); i++)
        key.text[i + 1] = (char)(folded ? idm_lower(name.text[i]) : name.text[i]);
    return key;
}

idm_status idm_index_names(const idm_cells *cells, json_t **index, idm_error *error) {
    *index = json_object();
    for (int64_t i = 0; i < cells->count; i++) {
        for (int folded = 0; folded < 2 && cells->items[i].length <= LONGEST_NAME; folded++) {
            const name_key key = key_of(cells->items[i], folded);
            const bool taken = json_object_get(*index, key.text) != NULL;
            if (json_object_set_new_nocheck(*index, key.text,
                                            json_integer(taken ? IDM_AMBIGUOUS_NAME : i)))
                return idm_out_of_memory(error, "the header");
        }
    }
    return IDM_OK;
}

int64_t idm_position_of_name(const json_t *index, const char *name) {
    const json_t *position = json_object_get(index, key_of(idm_span_of(name), false).text);
    if (!position) position = json_object_get(index, key_of(idm_span_of(name), true).text);
    return position ? json_integer_value(position) : IDM_ABSENT_NAME;
}

idm_span idm_nearest_name(const idm_cells *cells, const char *name) {
    idm_span nearest = {"", 0};
    int least = INT_MAX;
    for (const idm_span *cell = cells->items; cell < cells->items + cells->count; cell++) {
        if (cell->length == 0) continue;
        const int distance = idm_edit_distance(name, key_of(*cell, false).text + 1);
        if (distance >= least) continue;
        least = distance;
        nearest = *cell;
    }
    return nearest;
}
