/* Arguments of the backend's embedding ops. Pointers in them lead to backend memory. Ids and
 * offsets have been checked by the caller. Any count may be 0.
 *
 * An entry is one id of a bag. A fold is the fixed order of a sum: runs of 64 values are added in
 * order, and the runs' sums as a binary tree. A sum is ended by turning -0 into +0 and any NaN into
 * one canonical NaN. The backward pass makes a term of each entry, and sorts the terms into groups,
 * one for each distinct row. A block is 64 consecutive samples of the global batch. */
#ifndef IDM_KERNELS_EMBEDDING_OPS_H
#define IDM_KERNELS_EMBEDDING_OPS_H

#include "kernels/common/digest.h"
#include "kernels/common/dtype.h"
#include "kernels/common/keys.h"
#include "kernels/common/optimizer.h"
#include "kernels/common/pooling.h"

enum { IDM_MAX_DIM = 4096, IDM_LEAST_SLICE = 4 };

/* This rank's rows of one table, `dim` values apart. Each array starts 16-byte aligned. */
typedef struct idm_shard {
    void *weights;
    float *state[IDM_MAX_STATES];
    int64_t rows, dim;
    idm_dtype dtype;             /* of the weights; never fp64 */
    float max_norm;              /* or 0 */
    int64_t first_row, row_step; /* row r is row first_row + r * row_step of the table */
    uint64_t rounding_key;       /* seeds the stochastic rounding of the table's rows */
    uint64_t digest_key;         /* seeds the trace's digest of the table's rows */
    /* For a column slice; otherwise 0 and NULL. Column c is column first_column + c of the table,
     * where first_column is a multiple of IDM_LEAST_SLICE. */
    int64_t first_column, table_dim;
    float *squares; /* with max_norm: each row's sum of squares over all slices */
    /* For a mapped table: each row's key or number in the table, in place of first_row's rule. */
    int64_t *names;
    bool has_zero_row; /* updates leave row 0, which unknown keys read */
} idm_shard;

/* A list of shards in the backend's memory, with the facts that the host needs to launch a kernel
 * on them. */
typedef struct idm_shards {
    const idm_shard *items;
    int64_t count;
    int64_t max_dim;
    int64_t unit; /* divides every dim, and every column that a slot or a move names */
    bool any_fp16, any_bf16, any_max_norm;
} idm_shards;

/* Describes one feature, which has a bag in every sample. */
typedef struct idm_slot {
    int64_t shard;
    int64_t column;        /* where its vector starts in a sample's pooled values */
    idm_reduction pooling; /* sum, mean, sqrtn or max */
    bool weighted;
} idm_slot;

/* Where an array with one vector for each id has those of a bag: the first is vector number
 * starts[sample * sample_step + feature * feature_step], and the others follow it. */
typedef struct idm_id_order {
    const int64_t *starts;
    int64_t sample_step, feature_step;
} idm_id_order;

IDM_INLINE int64_t idm_first_vector(const idm_id_order *order, int64_t sample, int64_t feature) {
    return order->starts[sample * order->sample_step + feature * order->feature_step];
}

/* Bag (sample, slot) holds the entries from offsets[b] to offsets[b + 1], where b is
 * sample * slot_count + slot. offsets[0] is 0, and the last offset is id_count. */
typedef struct idm_bags {
    const idm_slot *slots;
    int64_t slot_count, samples, id_count;
    const int64_t *offsets;
    const int64_t *ids;
    const float *weights; /* one per id, read for weighted slots only */
    bool any_max;         /* some slot pools by max */
    /* Each id is pooled alone, under sum and with no weight, and has a vector of its own. The
     * vectors lie as the ids do, or if `order` has starts, in that order; a slot's `column` is then
     * its feature there. */
    bool per_id;
    idm_id_order order;
} idm_bags;

/* With per_id: the number of the vector of a bag's first id, which is entry `first`. */
IDM_INLINE int64_t idm_bag_vector(const idm_bags *bags, const idm_slot *slot, int64_t sample,
                                  int64_t first) {
    return bags->order.starts ? idm_first_vector(&bags->order, sample, slot->column) : first;
}

/* out[r * stride + c] = idm_initial_weight(idm_draw(key, first_row + r * row_step),
 * first_column + c, bound), rounded to nearest. With `normal`, it is idm_normal_weight, and `bound`
 * is the standard deviation. */
typedef struct idm_fill_args {
    void *out;
    int64_t rows, cols, stride;
    int64_t first_row, row_step;
    uint64_t key;
    float bound;
    idm_dtype dtype;
    int64_t first_column;
    bool normal;
    float center; /* unless it is 0, it is added to each value before the rounding */
} idm_fill_args;

IDM_INLINE float idm_centered(float value, float center) {
    return center != 0.0f ? value + center : value;
}

/* offsets[i] is the sum of the lengths before i, for i from 0 to count. */
typedef struct idm_offsets_args {
    const uint32_t *lengths;
    int64_t count;
    int64_t *offsets;
} idm_offsets_args;

/* Sparse segment reduction. An entry's factor is its weight times, with max_norm, its row's
 * idm_norm_scale, which takes shard.squares if it is set. Per column: the ended fold of factor *
 * row, then, for mean and sqrtn, idm_bag_divide by the divisor of the weights; or the max of the
 * rounded products, 0 for an empty bag. Written to out[sample * out_stride + slot.column], or
 * with bags.per_id, to out[vector * out_stride]. */
typedef struct idm_pool_args {
    idm_bags bags;
    idm_shards shards;
    const float *fetched; /* if set, ids name its rows, max_dim apart, in place of the shard's */
    float *out;
    int64_t out_stride;
} idm_pool_args;

/* One term of a row's gradient: `factor` times the vector that `source` names. */
typedef struct idm_term {
    uint32_t source;
    float factor;
} idm_term;

/* Terms sorted stably by key. Group g has keys[g] and the terms from starts[g] to starts[g + 1].
 * Only the backend knows how many groups there are; the arrays have room for one per term. */
typedef struct idm_groups {
    int64_t term_count;
    idm_term *terms;
    uint64_t *keys;
    int64_t *starts;
    int64_t *count;
} idm_groups;

/* Says where each term finds its gradient vector: at data + source * unit. Within a group, the
 * terms' block numbers never fall. */
typedef struct idm_sources {
    const float *data;
    int64_t unit;
    int64_t per_sample;     /* sources in one sample: its stride / unit */
    int64_t first_block;    /* the number, in the global batch, of the block that source 0 opens */
    const uint32_t *blocks; /* if set, the block of each source */
    const uint32_t *leaves; /* if set, each block's place in the tree, which rises with the block */
} idm_sources;

IDM_INLINE int64_t idm_source_block(const idm_sources *sources, uint32_t source) {
    if (sources->blocks) return sources->blocks[source];
    /* Callers keep a block's sources below 2^32, and the narrow division is the faster. */
    return sources->first_block + source / (uint32_t)(sources->per_sample * IDM_BLOCK);
}

IDM_INLINE int64_t idm_leaf_of_block(const idm_sources *sources, int64_t block) {
    return sources->leaves ? sources->leaves[block] : block;
}

IDM_INLINE int64_t idm_source_leaf(const idm_sources *sources, uint32_t source) {
    return idm_leaf_of_block(sources, idm_source_block(sources, source));
}

/* Max pooling gives each entry a gradient of its own. When some slot has it, terms find their
 * vectors in a buffer of bags + id_count rows, max_dim apart, which `spread` fills. */
IDM_INLINE int64_t idm_spread_source(const idm_bags *bags, bool is_max, int64_t bag,
                                     int64_t entry) {
    return is_max ? bags->samples * bags->slot_count + entry : bag;
}

/* Writes the rows that idm_spread_source names: a bag's gradient as it is, or for max, per column,
 * gradient / ties to each entry whose product has the bits of the maximum, and +0 to the others. */
typedef struct idm_spread_args {
    idm_bags bags;
    idm_shards shards;
    const float *fetched;  /* as for pooling */
    const float *gradient; /* laid out like the pooled vectors */
    int64_t stride;
    float *out;
} idm_spread_args;

/* Makes a term of every id, with the key idm_key_of(layout, slot.shard, id, sample), the source
 * sample * per_sample + slot.column / unit and the factor idm_bag_divide(weight, divisor), and
 * groups them. */
typedef struct idm_group_bags_args {
    idm_bags bags;
    idm_key_layout layout;
    int64_t unit, per_sample; /* as in idm_sources */
    idm_groups groups;        /* written; term_count is bags.id_count */
    int64_t *group_of_id;     /* if set, receives each id's group, in input order */
    /* With bags.any_max the source is idm_spread_source, and with bags.per_id the id's vector.
     * source_blocks[source] then receives first_block + sample / IDM_BLOCK. */
    uint32_t *source_blocks;
    int64_t first_block;
} idm_group_bags_args;

/* Groups the terms {source i, factor 1} by keys[i]. */
typedef struct idm_group_keys_args {
    const uint64_t *keys;
    int key_bits;
    idm_groups groups; /* written; term_count is the number of keys */
} idm_group_keys_args;

/* For row sharding: turns each group into a request to the rank that owns its row. */
typedef struct idm_requests_args {
    idm_groups groups;
    idm_key_layout layout;
    idm_sources sources;   /* `data` is not read */
    uint64_t *keys;        /* receives idm_key_at_owner of each group */
    uint32_t *blocks;      /* receives the block of each group's first term */
    int64_t *owner_starts; /* receives each owner's first group, and last the count of groups */
    bool one_block;        /* every group's block is sources.first_block */
} idm_requests_args;

IDM_INLINE uint32_t idm_request_block(const idm_requests_args *args, uint32_t source) {
    return (uint32_t)(args->one_block ? args->sources.first_block
                                      : idm_source_block(&args->sources, source));
}

/* Copies the row that keys[i] names to out + i * shards.max_dim, in fp32. */
typedef struct idm_gather_args {
    const uint64_t *keys;
    int64_t count;
    idm_key_layout layout;
    idm_shards shards;
    float *out;
    /* If set, receives keys that name the same rows among those of whole tables:
     * shard << table_row_bits | first_row + row * row_step. */
    uint64_t *table_keys;
    int table_row_bits;
} idm_gather_args;

/* The reverse of a gather: stores rows + i * shards.max_dim, which the shard's type holds exactly,
 * in the row that keys[i] names. The keys are distinct. */
typedef struct idm_store_args {
    const uint64_t *keys;
    int64_t count;
    idm_key_layout layout;
    idm_shards shards;
    const float *rows;
} idm_store_args;

/* Sparse segment gradient. Per group and column: in each block the fold of its terms, then the
 * tree over the blocks' leaves, ended. The key's shard gives the width.
 *
 * An update takes the sum back through max_norm first, adds the weight decay, and stores fp16 and
 * bf16 weights by stochastic rounding. */
typedef struct idm_reduce_args {
    idm_groups groups;
    idm_key_layout layout;
    idm_sources sources;
    idm_shards shards;
    float *out;                /* if set, group g's sum goes to out + g * shards.max_dim */
    idm_update update;         /* otherwise the sum is applied to the key's row */
    uint64_t *digest;          /* if set, gains the terms of each updated row's new weights */
    const idm_update *updates; /* if set, each shard's own, in place of `update` */
} idm_reduce_args;

IDM_INLINE const idm_update *idm_update_of(const idm_update *update, const idm_update *updates,
                                           int64_t shard) {
    return updates ? updates + shard : update;
}

/* Takes the place of `group_bags` and `reduce` in the nondeterministic mode. It adds the same terms
 * by float atomics, in any order and with no sort. */
typedef struct idm_scatter_args {
    idm_bags bags;
    idm_key_layout layout; /* for rows that are all on this rank */
    idm_sources sources;   /* blocks play no part */
    idm_shards shards;
    float *out; /* if set, ids name its `out_rows` rows, max_dim apart, which receive the sums */
    int64_t out_rows;
    idm_update update; /* otherwise each row that is named is updated, once */
    uint64_t *digest;  /* these two are as in idm_reduce_args */
    const idm_update *updates;
} idm_scatter_args;

/* Says where one feature's vectors lie in an all-to-all buffer, which is ordered by owning rank and
 * then by sample: at samples * owner_start + sample * owner_width + owner_column. */
typedef struct idm_move {
    int64_t owner_start, owner_width, owner_column;
    int64_t column, dim;
} idm_move;

/* Copies every move between `packed` and matrix[sample * stride + move.column]. */
typedef struct idm_repack_args {
    const idm_move *moves;
    int64_t move_count, samples;
    int64_t max_dim, unit; /* as in idm_shards, for the moves */
    float *packed;
    float *matrix;
    int64_t stride;
    bool to_packed;
} idm_repack_args;

#endif
