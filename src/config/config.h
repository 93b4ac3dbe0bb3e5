/* The resolved config: every default filled in, every value checked. */
#ifndef IDM_CONFIG_CONFIG_H
#define IDM_CONFIG_CONFIG_H

#include <jansson.h>

#include "base/bounds.h"
#include "idembed/config.h"
#include "kernels/common/optimizer_settings.h"

#define IDM_MAX_WIDTH ((int64_t)1 << 20)
#define IDM_MAX_BAG ((int64_t)1 << 20)
#define IDM_MAX_COUNT ((int64_t)1 << 48) /* of samples, steps or epochs */
#define IDM_USUAL_KEYS 1000000
#define IDM_USUAL_BETA1 0.9
#define IDM_USUAL_BETA2 0.999

enum { IDM_MAX_SEPARATOR_BYTES = 8, IDM_MAX_TASKS = 64, IDM_MAX_EXPERTS = 64 };

typedef enum idm_data_format {
    IDM_FORMAT_CSV,
    IDM_FORMAT_CRITEO,
    IDM_FORMAT_SYNTHETIC,
    IDM_FORMAT_PREPARED,
    IDM_FORMAT_TORCHREC,
    IDM_FORMAT_PARQUET
} idm_data_format;
typedef enum idm_split { IDM_TRAIN, IDM_VALIDATION, IDM_TEST, IDM_SPLIT_COUNT } idm_split;
typedef enum idm_id_mapping { IDM_IDS_HASH, IDM_IDS_INDEX, IDM_IDS_MOD } idm_id_mapping;
typedef enum idm_model_type {
    IDM_MODEL_DLRM,
    IDM_MODEL_DCNV2,
    IDM_MODEL_DEEPFM,
    IDM_MODEL_MLP
} idm_model_type;
typedef enum idm_loss_type { IDM_LOSS_BCE, IDM_LOSS_MSE } idm_loss_type;
typedef enum idm_init { IDM_INIT_XAVIER, IDM_INIT_TORCH, IDM_INIT_TORCHREC } idm_init;

typedef enum idm_products { IDM_PRODUCTS_FP32, IDM_PRODUCTS_ROUNDED } idm_products;

typedef enum idm_transform {
    IDM_TRANSFORM_NONE,
    IDM_TRANSFORM_LOG1P,
    IDM_TRANSFORM_STANDARDIZE
} idm_transform;

/* The rules by which cells are read. `canonical` unifies what exporters write differently, such as
 * True and true. `exact` takes the text as it is, as checkpoints and prepared files of format 1
 * did. A config that leaves this open takes it from the stored file that it builds on, and
 * otherwise reads canonically. */
typedef enum idm_spelling {
    IDM_SPELLING_OPEN,
    IDM_SPELLING_CANONICAL,
    IDM_SPELLING_EXACT
} idm_spelling;

typedef enum idm_comparison {
    IDM_NO_COMPARISON,
    IDM_AT_LEAST,
    IDM_AT_MOST,
    IDM_ABOVE,
    IDM_BELOW
} idm_comparison;

typedef struct idm_names {
    char **items;
    int64_t count;
} idm_names;

/* Which labels count as 1. With no value at all, labels must be binary. */
typedef struct idm_positive_config {
    idm_names values; /* as written; with a comparison, its whole text is the only one */
    idm_comparison comparison;
    double threshold;
} idm_positive_config;

/* One thing that the model predicts. Two tasks may share a label if their losses differ. */
typedef struct idm_task_config {
    char *label; /* the column */
    char *name;  /* unique: the label, or LABEL_LOSS if an earlier task has that label */
    idm_loss_type loss;
    double weight;                /* of its loss in the total; positive */
    idm_positive_config positive; /* only with bce */
} idm_task_config;

typedef enum idm_distribution { IDM_UNIFORM, IDM_ZIPF } idm_distribution;

/* One entry of a split's list of files. */
typedef struct idm_file_config {
    char *path;
    char *pattern;    /* for glob(), if the path has wildcards; else NULL */
    int64_t from, to; /* the samples to take; `to` is -1 for all */
    char *place;
} idm_file_config;

typedef struct idm_split_config {
    idm_file_config *files;
    int64_t file_count;
    int64_t samples; /* of synthetic data */
} idm_split_config;

typedef struct idm_data_config {
    idm_data_format format;
    uint64_t seed;
    char *weight; /* the column of the samples' weights, or NULL */
    char *group;  /* the column within whose values the AUC is also taken, or NULL */
    char **numeric;
    int64_t numeric_count;
    idm_transform transform;
    bool shuffle;
    idm_split_config splits[IDM_SPLIT_COUNT];
    double test_fraction;       /* 0 for none */
    double validation_fraction; /* of all of data.train, as test_fraction is; 0 for none */
    idm_names split_by;    /* the columns that decide a sample's side; none: its position does */
    char *separator;       /* between cells; NULL if it is found in each file */
    char *encoding;        /* a name that iconv knows; NULL for UTF-8 */
    idm_names columns;     /* of files with no header */
    idm_spelling spelling; /* of lines and quotes, and the default of the features */
    idm_distribution distribution;
    double exponent;
    int64_t keys; /* the distinct keys from which synthetic data draws for each keyed table */
} idm_data_config;

typedef struct idm_optimizer_config {
    idm_optimizer type;
    double lr, eps, weight_decay;
    double beta1, beta2;  /* 0.9 and 0.999, unless Adam was given others */
    bool decoupled_decay; /* adamw, whose type is IDM_ADAM */
    int64_t warmup_steps;
    int64_t decay_start; /* at least warmup_steps, and just that when there is no decay */
    int64_t decay_steps; /* 0 for no decay */
} idm_optimizer_config;

typedef struct idm_table_config {
    char *name;
    bool keyed;                            /* it has a row for each distinct key */
    int64_t rows, dim;                     /* a keyed table has 0 rows */
    int64_t max_rows, evict_after;         /* of a keyed table; 0 for no limit */
    int64_t admit_after;                   /* of a keyed table, at least 1; else 0 */
    const idm_optimizer_config *optimizer; /* NULL for the config's table_optimizer */
    idm_dtype dtype;                       /* never fp64 */
    double max_norm;                       /* 0 for none */
    char *place;                           /* "file:line", for errors found later */
} idm_table_config;

typedef struct idm_feature_config {
    char *column;
    char *weights; /* the column of weights, or NULL */
    int64_t table; /* an index into the tables */
    idm_id_mapping ids;
    idm_reduction pooling; /* IDM_SUM with attention */
    bool attention;        /* pooling: attention; the feature then has no weights */
    int64_t query;      /* with attention: the index of a feature of the same dim that has none */
    int64_t max_length; /* a batch holds a bag's last this many ids; 0 for all, but not with
                           attention */
    char *separator;    /* between a cell's values; NULL for the default */
    idm_spelling spelling;
    int64_t min_bag, max_bag; /* of synthetic data */
} idm_feature_config;

typedef struct idm_widths {
    int64_t *items;
    int64_t count;
} idm_widths;

/* `bottom` is empty if there is no numeric column, and only dlrm needs it otherwise. With dlrm and
 * deepfm it ends in the largest dim. Except with mlp, there is a numeric column or a second
 * feature. `top` ends in 1. */
typedef struct idm_model_config {
    idm_init init;
    idm_widths bottom, top;
    idm_widths tower;        /* each task's own hidden layers; empty with one task */
    int64_t attention_units; /* of the hidden layer that scores a history; 0 without one */
    idm_model_type type;
    int64_t cross_layers, cross_rank; /* of dcnv2; else 0 */
    int64_t experts;                  /* of MMoE, with several tasks; 0 for one shared trunk */
    double dropout;                   /* the share that is dropped, below 1 */
    bool layer_norm;
} idm_model_config;

typedef struct idm_numerics_config {
    idm_products products;
    int64_t group; /* of rounded products: a power of two from 64 to 4096; else 0 */
} idm_numerics_config;

typedef struct idm_train_config {
    int64_t batch;
    int64_t epochs, steps; /* one of the two is -1 */
    int64_t eval_every;    /* 0: only after the last step */
    double target_auc;     /* 0 for none; else there is a validation or a test split */
    int64_t patience; /* 0 for none; else there is a validation split, or the data is prepared */
    double clip_norm; /* of the dense gradients; 0 for none */
    char *init_from, *continue_from; /* paths to open; at least one is NULL */
} idm_train_config;

/* How the parser gives ids: as a batch needs them, in the form that serves any table size, or in
 * that form with the text of each. */
typedef enum idm_id_form { IDM_IDS_FOR_TABLES, IDM_IDS_PORTABLE, IDM_IDS_AS_TEXT } idm_id_form;

struct idm_config {
    uint64_t init_seed, shuffle_seed, rounding_seed, dropout_seed;
    idm_data_config data;
    idm_task_config *tasks; /* at least one; data.label and data.positive stand for one bce task */
    int64_t task_count;
    bool lists_tasks; /* the config has the key `tasks`, so results are named after the labels */
    idm_table_config *tables; /* in config order; each has a feature */
    int64_t table_count;
    idm_feature_config *features;
    int64_t feature_count;
    idm_model_config model;
    idm_numerics_config numerics;
    idm_optimizer_config table_optimizer, dense_optimizer;
    idm_train_config train;
    /* No key sets these. They are for the copy of a config with which files are parsed. */
    bool labels_unused; /* nor are data.weight and data.group read */
    idm_id_form id_form;
    struct idm_arena *arena; /* owns every string and array above */
};

/* How many of the tables' features a feature gives; model/bags.h says why. */
static inline int64_t idm_bags_of_feature(const idm_feature_config *feature) {
    return feature->attention ? feature->max_length : 1;
}

/* The number of the tables' features. */
static inline int64_t idm_bags_per_sample(const idm_config *config) {
    int64_t count = 0;
    for (int64_t f = 0; f < config->feature_count; f++)
        count += idm_bags_of_feature(&config->features[f]);
    return count;
}

static inline int64_t idm_history_count(const idm_config *config) {
    int64_t count = 0;
    for (int64_t f = 0; f < config->feature_count; f++) count += config->features[f].attention;
    return count;
}

static inline int64_t idm_largest_dim(const idm_config *config) {
    int64_t dim = 0;
    for (int64_t t = 0; t < config->table_count; t++) dim = idm_max(dim, config->tables[t].dim);
    return dim;
}

static inline bool idm_has_regression(const idm_config *config) {
    for (int64_t t = 0; t < config->task_count; t++)
        if (config->tasks[t].loss == IDM_LOSS_MSE) return true;
    return false;
}

/* The share of data.train that becomes a held-out split. */
static inline double idm_fraction_of(const idm_data_config *data, idm_split split) {
    return split == IDM_TEST         ? data->test_fraction
           : split == IDM_VALIDATION ? data->validation_fraction
                                     : 0.0;
}

static inline bool idm_has_fractions(const idm_data_config *data) {
    return data->test_fraction > 0.0 || data->validation_fraction > 0.0;
}

static inline const idm_optimizer_config *idm_optimizer_of_table(const idm_config *config,
                                                                 int64_t table) {
    const idm_optimizer_config *own = config->tables[table].optimizer;
    return own ? own : &config->table_optimizer;
}

static inline idm_optimizer_settings
idm_settings_of_optimizer(const idm_optimizer_config *optimizer) {
    return (idm_optimizer_settings){.type = optimizer->type,
                                    .eps = optimizer->eps,
                                    .beta1 = optimizer->beta1,
                                    .beta2 = optimizer->beta2,
                                    .weight_decay = (float)optimizer->weight_decay,
                                    .decoupled_decay = optimizer->decoupled_decay};
}

/* CSV and Parquet files both have named columns, and the same rows give the same samples. */
static inline bool idm_is_csv_or_parquet(idm_data_format format) {
    return format == IDM_FORMAT_CSV || format == IDM_FORMAT_PARQUET;
}

/* Whether a format's samples are, or once were, parsed from text. */
static inline bool idm_comes_from_text(idm_data_format format) {
    return format != IDM_FORMAT_SYNTHETIC && format != IDM_FORMAT_TORCHREC;
}

/* The config as JSON that loads as the same config; NULL without memory. Without `paths` it
 * leaves out every file name, and so says nothing about where the run took place. */
json_t *idm_config_to_json(const idm_config *config, bool paths);

/* A JSON string, with '?' for the high bytes of a path that is not UTF-8; NULL without memory. */
json_t *idm_path_as_json(const char *path);

/* The same for the absolute form of `path`, which names one file wherever the JSON is kept. */
json_t *idm_absolute_path_as_json(const char *path);

/* "train", "validation" or "test". */
const char *idm_split_name(idm_split split);

/* Where `name` stands in a line of the criteo format, from 0; -1 if it has no such column. */
int64_t idm_criteo_column(const char *name);

enum { IDM_CRITEO_FIRST_ID = 14, IDM_CRITEO_COLUMNS = 40 };

#endif
