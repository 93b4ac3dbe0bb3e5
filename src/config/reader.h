/* Typed, checked values from a document's nodes.
 *
 * The first failure sticks and later calls do no harm, so a section reads as a list of its keys.
 * A NULL node stands for a key that is absent, and gives the fallback. */
#ifndef IDM_CONFIG_READER_H
#define IDM_CONFIG_READER_H

#include <locale.h>

#include "config/config.h"
#include "config/document.h"

enum { IDM_MAX_NAME_BYTES = 255, IDM_MAX_INPUTS = 65536, IDM_MAX_LAYERS = 64 };

#define IDM_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct idm_config_reader {
    idm_arena **arena; /* for what is read */
    locale_t c_locale;
    idm_status status;
    idm_error *error;
} idm_config_reader;

/* Fails with the node's place and dotted key before the message. */
void idm_refuse(idm_config_reader *reader, const idm_node *node, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Passes on the result of an allocation, and fails if it is NULL. */
void *idm_allocated(idm_config_reader *reader, void *memory);

/* Passes on a map that has no other keys than `known`. */
const idm_node *idm_read_map(idm_config_reader *reader, const idm_node *node,
                             const char *const *known);

/* As idm_node_find, but fails if the key is absent. */
const idm_node *idm_require(idm_config_reader *reader, const idm_node *map, const char *key);

/* A node of `kind` with `least` to `most` children. A lone value passes for a list of one. */
typedef struct idm_items {
    const idm_node *first; /* and so on by `next`, `count` times in all */
    int64_t count;
} idm_items;
idm_items idm_read_items(idm_config_reader *reader, const idm_node *node, idm_node_kind kind,
                         int64_t least, int64_t most);

int64_t idm_read_integer(idm_config_reader *reader, const idm_node *node, int64_t least,
                         int64_t most, int64_t fallback);
double idm_read_real(idm_config_reader *reader, const idm_node *node, double fallback);
/* A number that fp32 rounds to `least` or more, and not to infinity. */
double idm_read_positive(idm_config_reader *reader, const idm_node *node, float least,
                         double fallback);
/* A number from 0 to below 1. */
double idm_read_fraction(idm_config_reader *reader, const idm_node *node, double fallback);
/* False unless all of `text` is a decimal number. */
bool idm_parse_real(const idm_config_reader *reader, const char *text, double *value);
bool idm_read_boolean(idm_config_reader *reader, const idm_node *node, bool fallback);

/* Returns the index of the node's word in `names`, or 0 if the key is absent. */
int idm_read_choice(idm_config_reader *reader, const idm_node *node, const char *const *names);

/* A copy of `text`, which `node` holds as its key or value, if it is fit to be a name. */
char *idm_checked_name(idm_config_reader *reader, const idm_node *node, const char *text);
char *idm_read_name(idm_config_reader *reader, const idm_node *node, const char *fallback);

/* A path that opens from the working directory. If `pattern` is not NULL and the value has
 * wildcards, it gets the same path with any that the config's directory holds escaped. */
char *idm_read_path(idm_config_reader *reader, const idm_node *node, char **pattern);

char *idm_read_place(idm_config_reader *reader, const idm_node *node);

/* Each of these reads its sections of the root, and needs those before it. */
void idm_read_data_and_tasks(idm_config_reader *reader, const idm_node *root, idm_config *config);
void idm_read_tables_and_features(idm_config_reader *reader, const idm_node *root,
                                  idm_config *config);
void idm_read_model(idm_config_reader *reader, const idm_node *root, idm_config *config);
void idm_read_optimizers(idm_config_reader *reader, const idm_node *root, idm_config *config);

idm_optimizer_config idm_read_optimizer(idm_config_reader *reader, const idm_node *node,
                                        bool dense);

/* The name of a column that the model reads. */
char *idm_read_input_column(idm_config_reader *reader, const idm_node *node,
                            const idm_config *config);

/* The keys of a feature that say how its cells are read. */
void idm_read_cell_keys(idm_config_reader *reader, const idm_node *map, const idm_data_config *data,
                        idm_feature_config *feature);

/* As idm_node_find, for a key that only synthetic data may have. */
const idm_node *idm_synthetic_key(idm_config_reader *reader, const idm_node *map, const char *key,
                                  const idm_data_config *data);

#endif
