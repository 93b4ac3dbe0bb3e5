/* Where each table's rows live. A plan decides speed and memory, never a bit. */
#ifndef IDM_EMBEDDING_PLAN_H
#define IDM_EMBEDDING_PLAN_H

#include "device/device.h"

enum { IDM_MAX_TABLE_NAME = 255 };

typedef struct idm_table_spec {
    const char *name;
    const char *place; /* where the user described it */
    int64_t rows, dim;
    idm_dtype dtype; /* of the weights; never fp64 */
    float max_norm;  /* or 0 */
} idm_table_spec;

typedef struct idm_feature_spec {
    int64_t table;
    idm_reduction pooling;
    bool weighted;
} idm_feature_spec;

typedef struct idm_embedding_spec {
    const idm_table_spec *tables;
    const idm_feature_spec *features;
    int64_t table_count, feature_count;
    idm_optimizer optimizer;
    uint64_t rounding_seed; /* for fp16 and bf16 tables */
    bool atomics;           /* the control mode: float atomics add up a row's gradient */
} idm_embedding_spec;

typedef enum idm_sharding { IDM_SHARD_AUTO, IDM_SHARD_TABLE, IDM_SHARD_ROW } idm_sharding;

/* `word` is "auto", "table" or "row"; NULL is the first. */
IDM_NODISCARD idm_status idm_read_sharding(const char *word, idm_sharding *sharding,
                                           idm_error *error);

/* Row 0 is on `owner`. By rows, row r is row r / ranks on rank (owner + r) % ranks; otherwise the
 * owner has them all. The n-th table that goes by rows has owner n % ranks, as its keys expect. */
typedef struct idm_placement {
    bool by_rows;
    int owner;
} idm_placement;

/* Fills in one placement per table. Every rank computes the same plan. */
IDM_NODISCARD idm_status idm_plan_tables(const idm_embedding_spec *spec, idm_sharding sharding,
                                         int ranks, idm_placement *plan, idm_error *error);

/* The first of a table's rows on `rank`, and how many there are. */
idm_extent idm_rows_on(const idm_placement *placement, int64_t rows, int ranks, int rank);

/* Local: whether the tables of the ranks that share this rank's memory fit in it. */
IDM_NODISCARD idm_status idm_plan_check_memory(const idm_embedding_spec *spec,
                                               const idm_placement *plan, const idm_device *device,
                                               idm_error *error);

#endif
