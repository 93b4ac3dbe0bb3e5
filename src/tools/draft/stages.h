/* The stages that draft a config from the statistics of the data's columns: each column's role,
 * the tables, the held-out split, the model's size, and the text. */
#ifndef IDM_TOOLS_DRAFT_STAGES_H
#define IDM_TOOLS_DRAFT_STAGES_H

#include "tools/draft/column_stats.h"

typedef enum idm_role {
    IDM_ROLE_LEFT_OUT,
    IDM_ROLE_LABEL,
    IDM_ROLE_NUMERIC,
    IDM_ROLE_IDS,
    IDM_ROLE_WEIGHTS
} idm_role;

typedef struct idm_column_use {
    idm_role role;
    const char *reason, *detail; /* for a comment; either may be NULL */
    bool surprising;             /* so that the reason deserves a warning too */
    bool identifies;             /* left out, but it tells samples apart and survives an export */
    bool splits;                 /* it is in split_by */
} idm_column_use;

typedef struct idm_draft_table {
    const char *name;
    int64_t distinct; /* 0 for the one row that stands in for a feature */
    int64_t max_rows; /* 0 for no limit */
    bool estimated;   /* the distinct values were too many to count */
} idm_draft_table;

typedef struct idm_draft_feature {
    const idm_profile *column, *weights;
    int64_t table;
    idm_reduction pooling;
    bool exact;         /* in its spelling */
    const char *remark; /* or NULL */
} idm_draft_feature;

/* The sizes that the number of samples decides. The layers are YAML text, without their last
 * width. */
typedef struct idm_scale {
    int64_t from_samples, dim, epochs;
    idm_model_type model;
    bool decays; /* the tables' rows */
    const char *bottom, *top;
} idm_scale;

/* Its arrays and strings are in the arena of `stats`. */
typedef struct idm_draft {
    idm_column_stats *stats;
    const idm_data_config *data; /* the splits and the keys for reading, as the user gave them */

    idm_column_use *uses; /* of each column */
    int64_t numeric_count;
    idm_transform transform;

    idm_draft_table *tables;
    idm_draft_feature *features;
    int64_t table_count, feature_count;

    double test_fraction;       /* 0 with test files */
    double validation_fraction; /* 0 for too few samples to choose a model by */
    int64_t split_seed, split_columns;

    idm_scale scale;
    idm_model_type model;
    idm_optimizer table_optimizer;
    int64_t batch;
    int64_t eval_every; /* 0 with no validation split */
    double table_lr, table_decay;
} idm_draft;

/* Call these in this order. Each fills in its part of a draft that has `stats` and `data`. */
IDM_NODISCARD idm_status idm_draft_roles(idm_draft *draft, idm_error *error);
IDM_NODISCARD idm_status idm_draft_tables(idm_draft *draft, idm_error *error);
IDM_NODISCARD idm_status idm_draft_split(idm_draft *draft, idm_error *error);
void idm_draft_recipe(idm_draft *draft);

/* Returns the config as commented YAML for the caller to free, or NULL without memory. */
char *idm_draft_text(const idm_draft *draft);

#endif
