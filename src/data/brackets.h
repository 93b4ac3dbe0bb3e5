/* Lists in brackets, as Python, numpy, JSON, PostgreSQL, Spark and R print them. */
#ifndef IDM_DATA_BRACKETS_H
#define IDM_DATA_BRACKETS_H

#include "data/cells.h"

typedef enum idm_bracket_kind {
    IDM_NO_LIST,
    IDM_LIST,
    IDM_LIST_OF_WORDS, /* several unquoted words between commas, which may as well be a title */
    IDM_LIST_ELIDED,
    IDM_LIST_NESTED,
    IDM_LIST_UNCLOSED
} idm_bracket_kind;

typedef struct idm_brackets {
    idm_bracket_kind kind;
    idm_span inside;
    char delimiter; /* a comma, or a space for any white space */
    int64_t count;
} idm_brackets;

/* Unquoted words make an IDM_LIST only if `separator`, which may be NULL, is their delimiter. */
idm_brackets idm_find_brackets(idm_span cell, const char *separator);

/* Fills in the `count` items of an IDM_LIST. `unescaped` has room for as many bytes as the cell. */
void idm_list_items(const idm_brackets *list, idm_span *items, char *unescaped);

#endif
