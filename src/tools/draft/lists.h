/* Finding the separator of a column whose cells are lists, and telling lists from plain text. */
#ifndef IDM_TOOLS_DRAFT_LISTS_H
#define IDM_TOOLS_DRAFT_LISTS_H

#include "base/error.h"
#include "data/cells.h"

/* Cells of one column that were drawn at random. It starts as NULL. */
typedef struct idm_list_evidence idm_list_evidence;

typedef enum idm_cell_form {
    IDM_FORM_PLAIN,        /* has none of the separators */
    IDM_FORM_MARKED,       /* has one */
    IDM_FORM_DEFAULT_LIST, /* is a list without a separator in the config */
    IDM_FORM_WORD_LIST,    /* [a, b] */
    IDM_FORM_BRACKETED,    /* [a], or other text in brackets that is no list */
    IDM_FORM_COUNT
} idm_cell_form;

/* These two classify a cell and add it to the evidence. It must be trimmed and not missing. */
idm_cell_form idm_form_of(idm_span cell);
IDM_NODISCARD idm_status idm_list_evidence_add(idm_list_evidence **evidence, idm_span cell,
                                               idm_cell_form form, idm_error *error);
void idm_list_evidence_destroy(idm_list_evidence *evidence);

/* `*separator` is a constant string, or NULL if the cells are not lists or need no separator.
 * Cells that all pass for `numbers` too, as 100,250 does, must show much more. */
IDM_NODISCARD idm_status idm_find_list_separator(const idm_list_evidence *evidence, bool numbers,
                                                 const char **separator, idm_error *error);

#endif
