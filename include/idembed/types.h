/* The choices that segment ops and sharded tables share. A zeroed field is the usual choice. */
#ifndef IDEMBED_TYPES_H
#define IDEMBED_TYPES_H

#include <stdint.h>

/* fp16 and bf16 are storage types: their arithmetic is fp32, with one rounding at the end. */
typedef enum idm_dtype { IDM_FP32, IDM_FP16, IDM_BF16, IDM_FP64 } idm_dtype;

typedef enum idm_index_type { IDM_INT64, IDM_INT32 } idm_index_type;

typedef enum idm_reduction {
    IDM_SUM,
    IDM_MEAN,  /* divides by the count, or by the sum of the weights */
    IDM_SQRTN, /* divides by the root of the count, or of the sum of the weights' squares */
    IDM_MAX,
    IDM_MIN,
    IDM_PROD,
    IDM_ARGMAX, /* the int64 position, among all entries, of the first maximum */
    IDM_ARGMIN
} idm_reduction;

/* How entries are assigned to segments. */
typedef enum idm_segmentation {
    IDM_SORTED_IDS,   /* an id per entry; they never fall */
    IDM_UNSORTED_IDS, /* an id per entry, in any order; an entry with a negative id is dropped */
    IDM_OFFSETS       /* each segment's first entry, and last the number of entries */
} idm_segmentation;

typedef enum idm_activation {
    IDM_IDENTITY,
    IDM_RELU,
    IDM_SIGMOID,
    IDM_TANH,
    IDM_EXP,
    IDM_NEG
} idm_activation;

/* Where row i of a table in P parts is. */
typedef enum idm_partitioning {
    IDM_MOD, /* row i / P of part i % P */
    IDM_DIV  /* in contiguous parts, the first rows % P of them one row longer */
} idm_partitioning;

typedef enum idm_optimizer {
    IDM_SGD,
    IDM_ADAGRAD,
    IDM_ROWWISE_ADAGRAD, /* one sum of mean squares per row; for tables only */
    IDM_ADAM
} idm_optimizer;

typedef enum idm_sharding {
    IDM_SHARD_AUTO, /* asks the planner to choose; no placement has it */
    IDM_SHARD_TABLE,
    IDM_SHARD_COLUMN,
    IDM_SHARD_ROW,
    IDM_SHARD_REPLICATED
} idm_sharding;

/* Where one table's values live. It decides speed and memory, never a bit.
 *
 * table       All of it is on `owner`.
 * column      Slice i has the columns from i * slice_dim, and is on rank (owner + i) % ranks.
 *             slice_dim is a power of two, at least 4; the last slice may be shorter.
 * row         Row r is row r / ranks on rank (owner + r) % ranks.
 * replicated  As by rows, and every rank also has a copy of all the weights to read from.
 *
 * The n-th table that goes by rows has owner n % ranks, and so has the n-th replicated one.
 * A keyed or cached table goes by rows in place of slices or replicas, and is counted apart. */
typedef struct idm_placement {
    idm_sharding sharding;
    int owner;
    int64_t slice_dim;
    /* If not 0, the table is behind a cache: a rank keeps so many bytes of its rows and their state
     * on its device. The planner sets this. */
    int64_t cache_bytes;
} idm_placement;

#endif
