/* Finding out how a file is laid out: its separator, its header, and where each column is. */
#ifndef IDM_DATA_HEADER_H
#define IDM_DATA_HEADER_H

#include "config/config.h"
#include "data/stream.h"

/* An input is one use of a column: the label, each numeric column, then each feature's ids and
 * weights. */
enum { IDM_LABEL_INPUT, IDM_FIRST_NUMERIC_INPUT };

static inline int64_t idm_ids_input(const idm_config *config, int64_t feature) {
    return IDM_FIRST_NUMERIC_INPUT + config->data.numeric_count + 2 * feature;
}

static inline int64_t idm_input_count(const idm_config *config) {
    return idm_ids_input(config, config->feature_count);
}

/* NULL for the weights of a feature that has none. */
const char *idm_input_name(const idm_config *config, int64_t input);

typedef struct idm_layout {
    idm_dialect dialect;
    char separator;  /* the dialect's */
    bool trimmed;    /* lines leave out their empty last cells */
    int64_t named;   /* cells up to the header's last name */
    int64_t columns; /* cells in the header */
    int64_t width;   /* cells in the header or the first sample, whichever has more */
} idm_layout;

/* Moves the stream past any title and header. `positions` gets each input's cell, and `header` the
 * header's text, if there is one or data.columns stands for it. */
IDM_NODISCARD idm_status idm_read_header(const idm_config *config, idm_stream *stream,
                                         idm_layout *layout, int64_t *positions, idm_buffer *header,
                                         idm_error *error);

/* Finds further columns in what idm_read_header gave. `key` is the option that names them. */
IDM_NODISCARD idm_status idm_find_columns(const char *path, const idm_layout *layout,
                                          const idm_buffer *header, const char *key,
                                          idm_names names, int64_t *positions, idm_error *error);

#endif
