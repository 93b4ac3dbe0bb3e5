/* --set KEY=VALUE, applied to the tree before any of it is checked. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "config/document.h"

#define refuse(origin, error, format, ...)                                                         \
    idm_fail(error, IDM_ERR_INVALID, "%s: " format, idm_place_of(origin, 0).text, __VA_ARGS__)

/* Puts `replacement`, or nothing, where `old` is. */
static void replace(idm_node *old, idm_node *replacement) {
    idm_node *parent = old->parent, *child = parent->first;
    parent->first = parent->last = NULL;
    parent->count = 0;
    for (idm_node *next; child; child = next) {
        next = child->next;
        if (child != old)
            idm_node_append(parent, child);
        else if (replacement)
            idm_node_append(parent, replacement);
    }
}

/* The entry that the start of `path` names. A key may hold dots, so the longest one wins. */
static idm_node *find_entry(const idm_node *map, const char *path, size_t *length) {
    idm_node *found = NULL;
    for (idm_node *child = map->first; child; child = child->next) {
        const size_t size = strlen(child->key);
        if (size < *length || strncmp(path, child->key, size) != 0) continue;
        if (path[size] != '.' && path[size] != '\0') continue;
        found = child;
        *length = size;
    }
    return found;
}

/* `*found` is NULL for the index just past the end. */
static idm_status find_item(const idm_node *list, const char *path, size_t length,
                            idm_origin origin, idm_node **found, idm_error *error) {
    int64_t index = strspn(path, "0123456789") == length ? strtoll(path, NULL, 10) : -1;
    if (index < 0 || index > list->count)
        return refuse(origin, error, "'%.*s' is no index into a list of %lld; they count from 0",
                      (int)length, path, (long long)list->count);
    for (*found = list->first; index > 0; index--) *found = (*found)->next;
    return IDM_OK;
}

static idm_status assign(idm_document *document, const char *path, idm_node *value,
                         idm_error *error) {
    const idm_origin origin = value->origin;
    const bool removing = value->kind == IDM_NODE_NULL;
    idm_node *parent = document->root;
    for (int depth = 0; depth < IDM_MAX_CONFIG_DEPTH; depth++) {
        size_t length = strcspn(path, ".");
        if (length == 0) return refuse(origin, error, "%s", "a part of the key is empty");
        idm_node *old = NULL;
        const char *key = NULL;
        if (parent->kind == IDM_NODE_SCALAR)
            return refuse(origin, error, "the value '%.100s' has no key '%.*s'", parent->text,
                          (int)length, path);
        if (parent->kind == IDM_NODE_LIST) {
            IDM_TRY(find_item(parent, path, length, origin, &old, error));
        } else {
            parent->kind = IDM_NODE_MAP;
            old = find_entry(parent, path, &length);
            key = idm_arena_format(&document->arena, "%.*s", (int)length, path);
            if (!key) return idm_out_of_memory(error, "the config");
        }
        if (path[length] == '\0') {
            value->key = key;
            /* A null for a key that is not there stays, so that a misspelt key is still caught. */
            if (old)
                replace(old, removing ? NULL : value);
            else
                idm_node_append(parent, value);
            return IDM_OK;
        }
        if (!old) {
            old = idm_arena_alloc(&document->arena, 1, sizeof *old);
            if (!old) return idm_out_of_memory(error, "the config");
            *old = (idm_node){.kind = IDM_NODE_MAP, .key = key, .text = "", .origin = origin};
            idm_node_append(parent, old);
        }
        parent = old;
        path += length + 1;
    }
    return refuse(origin, error, "nested more than %d deep", IDM_MAX_CONFIG_DEPTH);
}

static bool is_utf8(const char *text) {
    json_t *string = json_string(text);
    const bool valid = string != NULL;
    json_decref(string);
    return valid;
}

static bool is_from_file(const idm_node *node) { return node && !node->origin.is_override; }

/* A file that names both of these seeds, as run.json does, would leave `seed` nothing to decide. */
static void remove_seeds(idm_node *seeds) {
    if (!seeds || seeds->kind != IDM_NODE_MAP || !idm_node_find(seeds, "init") ||
        !idm_node_find(seeds, "shuffle"))
        return;
    static const char *const keys[] = {"init", "shuffle", "rounding", "dropout"};
    for (int64_t i = 0; i < IDM_COUNT_OF(keys); i++) {
        idm_node *seed = idm_node_find(seeds, keys[i]);
        if (is_from_file(seed)) replace(seed, NULL);
    }
}

/* Removes the keys that would contradict the override of `path`, or leave it without effect. */
static void remove_rivals(const char *path, const idm_node *value) {
    static const char *const rivals[][2] = {{"train.steps", "epochs"},
                                            {"train.epochs", "steps"},
                                            {"train.init_from", "continue_from"},
                                            {"train.continue_from", "init_from"},
                                            {"data.test", "test_fraction"},
                                            {"data.validation", "validation_fraction"}};
    if (strcmp(path, "seed") == 0) remove_seeds(idm_node_find(value->parent, "seeds"));
    for (int64_t i = 0; i < IDM_COUNT_OF(rivals); i++) {
        idm_node *rival =
            strcmp(path, rivals[i][0]) == 0 ? idm_node_find(value->parent, rivals[i][1]) : NULL;
        if (rival) replace(rival, NULL);
    }
}

idm_status idm_document_override(idm_document *document, const char *assignment, idm_error *error) {
    const idm_origin origin = {.text = assignment, .is_override = true};
    const char *equals = strchr(assignment, '=');
    if (!equals) return refuse(origin, error, "expected KEY=VALUE, such as %s", "train.batch=512");
    const int key_length = (int)idm_min(equals - assignment, IDM_MAX_SCALAR_BYTES + 1);
    const char *path = idm_arena_format(&document->arena, "%.*s", key_length, assignment);
    if (!path) return idm_out_of_memory(error, "the config");
    if (key_length > IDM_MAX_SCALAR_BYTES || !is_utf8(path))
        return refuse(origin, error, "a key is UTF-8 text of at most %d bytes",
                      IDM_MAX_SCALAR_BYTES);

    idm_node *value = NULL;
    IDM_TRY(idm_document_parse(document, origin, equals + 1, (int64_t)strlen(equals + 1), &value,
                               error));
    IDM_TRY(assign(document, path, value, error));

    if (value->kind != IDM_NODE_NULL) remove_rivals(path, value);
    return IDM_OK;
}
