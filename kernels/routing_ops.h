/* Arguments of the ops that get a batch's ids ready for their owners, and of those that bring the
 * gradient of per-id weights back. Pointers in them lead to backend memory. Any count may be 0. */
#ifndef IDM_KERNELS_ROUTING_OPS_H
#define IDM_KERNELS_ROUTING_OPS_H

#include "kernels/embedding_ops.h"

/* One feature's bags go to one owner, whose moves are the `owner_count` from `owner_first`. */
typedef struct idm_bag_move {
    int64_t feature, owner_first, owner_count;
    int64_t first_column, dim; /* of the slice that the owner has, for copy_entries */
} idm_bag_move;

/* Packs the bags of `samples` samples with `features` bags each: owner after owner, then sample
 * after sample, then move after move. Several moves may name one feature.
 *
 * `count_bags` writes the packed lengths, the packed offsets and the owners' starts. The last start
 * is the `packed_count` with which `copy_bags` then writes the ids, and the weights if any. */
typedef struct idm_pack_args {
    const idm_bag_move *moves;
    const int64_t *owner_moves; /* each owner's first move, and last the count of moves */
    int64_t move_count, owners, samples, features;
    const int64_t *offsets, *ids;
    const float *weights; /* or NULL */
    uint32_t *packed_lengths;
    int64_t *packed_offsets;
    int64_t *owner_starts; /* each owner's first packed id, and last the count of ids */
    int64_t packed_count;
    int64_t *packed_ids;
    float *packed_weights;
} idm_pack_args;

/* The number of the packed bag that move `index` makes of a sample's. */
IDM_INLINE int64_t idm_packed_bag(const idm_pack_args *args, int64_t sample, int64_t index) {
    const idm_bag_move move = args->moves[index];
    return args->samples * move.owner_first + sample * move.owner_count + index - move.owner_first;
}

/* Copies a vector for each id between the caller's array, where the vectors are `dim` floats and
 * lie in `order`, and `packed`, where they lie as packed ids do. With no moves, the packed bags are
 * the `move_count` features of each sample, and whole vectors are copied. */
typedef struct idm_entries_args {
    const idm_bag_move *moves;
    int64_t move_count, samples, packed_count;
    const int64_t *packed_offsets;
    float *packed;
    int64_t packed_stride;
    float *callers;
    int64_t dim;
    idm_id_order order;
    bool to_caller;
} idm_entries_args;

/* The sample and the move that a packed bag comes from. An owner's packed bags begin at samples
 * times its first move, so bag / samples is one of that owner's moves. */
IDM_INLINE int64_t idm_unpack_bag(const idm_bag_move *moves, int64_t samples, int64_t bag,
                                  int64_t *move) {
    const idm_bag_move *owner = &moves[bag / samples];
    const int64_t within = bag - samples * owner->owner_first;
    const int64_t sample = within / owner->owner_count;
    *move = owner->owner_first + within - sample * owner->owner_count;
    return sample;
}

/* Where the caller has the columns of a packed bag's first id. `width` receives how many. */
IDM_INLINE float *idm_callers_entries(const idm_entries_args *args, int64_t bag, int64_t *width) {
    int64_t sample = 0, feature = 0, column = 0;
    if (args->moves) {
        sample = idm_unpack_bag(args->moves, args->samples, bag, &feature);
        const idm_bag_move *move = &args->moves[feature];
        feature = move->feature, column = move->first_column, *width = move->dim;
    } else {
        sample = bag / args->move_count;
        feature = bag - sample * args->move_count, *width = args->dim;
    }
    return args->callers + idm_first_vector(&args->order, sample, feature) * args->dim + column;
}

typedef enum idm_append_kind {
    /* `count` rows of `width` 4-byte words, which lie `stride` words apart at `from`. */
    IDM_APPEND_ROWS,
    /* In int64_t: to[i] = from[min(i, last)] + shift, which adds empty bags after the last. */
    IDM_APPEND_OFFSETS,
    /* In uint32_t: to[i] = from[i] + shift, or without `from` just the shift. */
    IDM_APPEND_LEAVES
} idm_append_kind;

/* Puts `count` items of one lookup behind those of others. */
typedef struct idm_append {
    idm_append_kind kind;
    const void *from;
    void *to;
    int64_t count;
    int64_t width, stride;
    int64_t last, shift;
} idm_append;

enum { IDM_MAX_APPENDS = 32 };

/* Appends that do not overlap, and that a GPU makes in one launch. */
typedef struct idm_append_args {
    int count;
    idm_append items[IDM_MAX_APPENDS];
} idm_append_args;

/* For one id: the dot of its row with its gradient, over one shard's columns, and the factor that
 * max_norm gave the row. */
typedef struct idm_id_dot {
    float dot, scale;
} idm_id_dot;

/* Writes out[entry] for every id of a weighted slot. The rows are those that `pooled` read, and the
 * gradients are those that the ids' terms would find in `sources`. */
typedef struct idm_id_dots_args {
    idm_pool_args pooled;
    idm_sources sources;
    idm_id_dot *out;
} idm_id_dots_args;

/* A feature, and the moves that took its bags to its table's column slices, in their order. */
typedef struct idm_moved_feature {
    int64_t feature, first_slice, slice_count;
    idm_reduction pooling;
    bool weighted;
} idm_moved_feature;

/* Writes the gradient of the listed features' weights to `out`, which is laid out as the ids are.
 * An id's d is scale * the tree over its slices' dots; an unweighted feature's ids get 0. For mean
 * and sqrtn, d then goes through the bag's divisor as in the segment ops' gradient of weights. */
typedef struct idm_id_gradient_args {
    idm_pack_args packed; /* with no moves, the dots lie as the ids do */
    const idm_moved_feature *features;
    const int64_t *slice_moves; /* by first_slice + slice */
    int64_t feature_count;
    const idm_id_dot *dots; /* laid out as the packed ids are */
    float *out;
} idm_id_gradient_args;

#endif
