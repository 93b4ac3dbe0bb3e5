/* Finding out how a file is laid out: its separator, its header, and where each column is. */
#ifndef IDM_DATA_HEADER_H
#define IDM_DATA_HEADER_H

#include "config/config.h"
#include "data/stream.h"

/* An input is one use of a column: the first task's label, each numeric column, each feature's ids
 * and weights, the other tasks' labels, and then data.weight and data.group if they are set. */
enum { IDM_LABEL_INPUT, IDM_FIRST_NUMERIC_INPUT };

static inline int64_t idm_ids_input(const idm_config *config, int64_t feature) {
    return IDM_FIRST_NUMERIC_INPUT + config->data.numeric_count + 2 * feature;
}

/* Where the inputs that the model reads end. */
static inline int64_t idm_model_inputs_end(const idm_config *config) {
    return idm_ids_input(config, config->feature_count);
}

static inline int64_t idm_label_input(const idm_config *config, int64_t task) {
    return task == 0 ? IDM_LABEL_INPUT : idm_model_inputs_end(config) + task - 1;
}

static inline int64_t idm_weight_input(const idm_config *config) {
    return idm_label_input(config, config->task_count);
}

static inline int64_t idm_group_input(const idm_config *config) {
    return idm_weight_input(config) + !!config->data.weight;
}

static inline int64_t idm_input_count(const idm_config *config) {
    return idm_group_input(config) + !!config->data.group;
}

/* NULL for one that is not read: the weights of a feature that has none, and with labels_unused all
 * that the model does not read. */
const char *idm_input_name(const idm_config *config, int64_t input);

/* A held-out file need not have data.weight, so its position may be IDM_ABSENT_NAME. */
static inline bool idm_is_only_for_training(const idm_config *config, int64_t input) {
    return config->data.weight && input == idm_weight_input(config);
}

/* Which of these columns of data.split_by counts by the first task's 0 or 1, or else -1. */
int64_t idm_label_among_keys(const idm_config *config, idm_names keys);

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
