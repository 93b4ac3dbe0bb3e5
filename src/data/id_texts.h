/* Finds the text behind the keys or rows of a table. */
#ifndef IDM_DATA_ID_TEXTS_H
#define IDM_DATA_ID_TEXTS_H

#include "base/error.h"
#include "config/config.h"

/* `key` is the row, in a fixed table. `text` is the id in its canonical spelling, or as written
 * under the exact one; it is valid during the call, and does not end in NUL. A failure ends the
 * visit. */
typedef idm_status idm_id_visitor(void *context, int64_t key, const char *text, int64_t length,
                                  idm_error *error);

/* Local: reads the config's text files in bounded memory, and calls `visit` for every id of the
 * table's features, repeats included, in the files' order and on the calling thread. The files need
 * no labels. Formats that keep no text are IDM_ERR_INVALID. */
IDM_NODISCARD idm_status idm_data_visit_ids(const idm_config *config, int64_t table, int threads,
                                            idm_id_visitor *visit, void *context, idm_error *error);

#endif
