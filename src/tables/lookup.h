/* The parts of a lookup handle, for the files that implement it.
 *
 * The caller's bags are checked and copied into sample-major order. With uneven shares they then
 * move to the default shares, and with max_length they are cut into bags of one id. The embedding
 * engine sees only the result. Vectors and gradients take the same steps, in either direction. */
#ifndef IDM_TABLES_LOOKUP_H
#define IDM_TABLES_LOOKUP_H

#include "base/error.h"
#include "tables/tables.h"

/* A bag's length travels in 32 bits. */
#define IDM_LONGEST_BAG ((int64_t)UINT32_MAX)

#define IDM_NEEDS_FORWARD "each backward call needs a successful forward call of its own before it"

/* The last call that the handle's batch has taken. */
typedef enum idm_lookup_state {
    IDM_NO_BATCH,
    IDM_DISTRIBUTING,
    IDM_DISTRIBUTED,
    IDM_IN_FORWARD,
    IDM_FORWARDED,
    IDM_IN_BACKWARD,
    IDM_AWAITS_UPDATE
} idm_lookup_state;

/* Sample-major bags in backend memory. */
typedef struct idm_bag_arrays {
    idm_device_buffer lengths, offsets, ids, weights;
    int64_t id_count;
} idm_bag_arrays;

/* The shape of an array of the caller's. */
typedef struct idm_array_shape {
    int64_t rows, width, stride;
} idm_array_shape;

/* Where the gradient of a batch's per-id weights goes. */
typedef struct idm_weight_gradient {
    bool wanted;
    float *out, *target;         /* the caller's array, and its stand-in in backend memory */
    idm_device_buffer moved;     /* for the ids of the default share, if samples move */
    idm_device_buffer by_sample; /* for those of the caller's, if its order is feature-major */
    idm_device_buffer staged;    /* mirrored: the caller's host array, on a GPU */
} idm_weight_gradient;

struct idm_lookup {
    idm_tables *tables;
    idm_lookup *next;
    idm_routed *routed;
    idm_memory memory;
    int64_t stride;

    /* These are the same on all ranks. */
    int64_t serial; /* tells the handles apart */
    idm_lookup_state state;
    int64_t version; /* the tables', at the forward call */
    int64_t batch, part, number;
    bool inference_only, has_share;

    /* What the first half of a distribution has found. */
    idm_status begun;
    idm_error begun_error;

    /* The bags of the caller's share. */
    idm_extent samples;
    int64_t id_count;
    idm_bag_arrays own;
    idm_bag_order order;
    idm_device_buffer factors; /* by bag, if `has_factors`: see idm_largest_factor */
    bool has_factors;
    idm_device_buffer uploaded_bounds, uploaded_ids, uploaded_weights;
    idm_device_buffer lengths_by_feature, starts, scratch;

    /* The bags of the default share, if the two differ. */
    idm_shares shares;
    idm_bag_arrays moved;
    idm_extent *id_sends, *id_receives; /* by rank */
    idm_device_buffer split_offsets;

    /* Vectors or their gradient, where the caller's array cannot serve. */
    idm_device_buffer default_vectors; /* as the engine has them, if samples move */
    idm_device_buffer share_vectors;   /* likewise, for the caller's share */
    idm_device_buffer staged;          /* mirrored: a caller's host array, on a GPU */
    idm_repack_args unpadded; /* copies a sample's vectors, but not the rest of its stride */
    float *out, *target;      /* the caller's output, and what stands in for it or the gradient */
    idm_weight_gradient weight_gradient;
};

static inline idm_backend *idm_backend_of(const idm_lookup *lookup) {
    return lookup->tables->context->backend;
}

static inline IDM_NODISCARD idm_status idm_lookup_wait(const idm_lookup *lookup, idm_error *error) {
    idm_channel *channel = lookup->tables->context->channel;
    return channel->ops->wait(channel, error);
}

static inline int64_t idm_floats_in(idm_array_shape shape) {
    return shape.rows > 0 ? (shape.rows - 1) * shape.stride + shape.width : 0;
}

/* Local: makes a handle. Only one that `keeps_gradients` may wait for its update after the caller
 * has reused the gradient's memory. */
IDM_NODISCARD idm_status idm_lookup_make(idm_tables *tables, int64_t stride, int64_t serial,
                                         bool keeps_gradients, idm_lookup **out, idm_error *error);

/* idm_tables_enter for the handle's tables. */
static inline IDM_NODISCARD idm_status idm_lookup_enter(const idm_lookup *lookup,
                                                        idm_float_mode *mode, idm_error *error) {
    if (!lookup) return idm_fail(error, IDM_ERR_INVALID, "the lookup is NULL");
    return idm_tables_enter(lookup->tables, IDM_CALL_FORWARD, mode, error);
}

/* idm_agree_on_call, unless the tables are unchecked. */
static inline IDM_NODISCARD idm_status idm_tables_agree(const idm_tables *tables,
                                                        idm_tables_call call, idm_status status,
                                                        const idm_common *arguments, int count,
                                                        idm_error *error) {
    if (tables->unchecked) return status;
    return idm_agree_on_call(tables->context->comm, call, status, arguments, count, error);
}

static inline IDM_NODISCARD idm_status idm_lookup_agree(const idm_lookup *lookup,
                                                        idm_tables_call call, idm_status status,
                                                        idm_error *error) {
    const idm_common same = {"the lookup", lookup->serial, true};
    return idm_tables_agree(lookup->tables, call, status, &same, 1, error);
}

/* distribute.c. The first is local, and the second collective. It takes the first's status, and a
 * NULL lookup if that is a failure. */
IDM_NODISCARD idm_status idm_lookup_take_input(idm_lookup *lookup, const idm_tables_input *input,
                                               idm_error *error);
IDM_NODISCARD idm_status idm_lookup_route(idm_tables *tables, idm_lookup *lookup,
                                          idm_tables_call call, idm_status status,
                                          idm_error *error);

/* input.c. Local: fills in `own`, `order` and the factors, and waits for the check. */
IDM_NODISCARD idm_status idm_import_bags(idm_lookup *lookup, const idm_tables_input *input,
                                         idm_error *error);

/* faults.c. Local: these describe the first bad sample of an input in host memory, if there is one.
 * The second expects good bounds. */
IDM_NODISCARD idm_status idm_check_bounds(const idm_lookup *lookup, const idm_tables_input *input,
                                          idm_error *error);
IDM_NODISCARD idm_status idm_check_ids(const idm_lookup *lookup, const idm_tables_input *input,
                                       idm_error *error);

/* gradient.c. Local: checks a gradient in backend memory, and waits for the backend. Returns
 * IDM_ERR_NUMERIC with the first bad sample in the message. */
IDM_NODISCARD idm_status idm_check_gradient(idm_lookup *lookup, const float *gradient,
                                            idm_error *error);

/* vectors.c. */

IDM_NODISCARD idm_status idm_check_place(idm_place place, idm_error *error);

/* Of the output, and of the gradient. */
idm_array_shape idm_shape_of_vectors(const idm_lookup *lookup);

/* Local: makes room for the vectors' way between the caller and the engine. */
IDM_NODISCARD idm_status idm_reserve_vectors(idm_lookup *lookup, idm_error *error);

/* Local: finds backend memory for the caller's `array`: that very array if it can, else `buffer`.
 */
IDM_NODISCARD idm_status idm_find_array(idm_lookup *lookup, const char *name, const float *array,
                                        idm_place place, idm_array_shape shape,
                                        idm_device_buffer *buffer, float **found, idm_error *error);

/* Collective, with one status on all ranks: ends a pass that has written to `found`, which
 * idm_find_array gave for `array`. If the two differ, it waits and copies the values. */
IDM_NODISCARD idm_status idm_deliver_array(const idm_lookup *lookup, const float *found,
                                           const idm_device_buffer *buffer, idm_array_shape shape,
                                           float *array, idm_error *error);

/* Where the engine has the vectors that the caller has at `target`, in backend memory. */
float *idm_engine_vectors(const idm_lookup *lookup, float *target);

/* Collective: copies them from there to `target`, or back. Fails with IDM_ERR_COMM only. */
IDM_NODISCARD idm_status idm_move_vectors(const idm_lookup *lookup, float *target, bool to_caller,
                                          idm_error *error);

/* passes.c. Each pass has a local part that checks the arguments, and two collective halves. */
IDM_NODISCARD idm_status idm_lookup_take_output(idm_lookup *lookup, const char *name, float *out,
                                                idm_place place, idm_error *error);
IDM_NODISCARD idm_status idm_lookup_start_forward(idm_lookup *lookup, idm_error *error);
IDM_NODISCARD idm_status idm_lookup_finish_forward(idm_lookup *lookup, idm_error *error);
IDM_NODISCARD idm_status idm_lookup_take_gradient(idm_lookup *lookup, const float *gradient,
                                                  idm_place place, idm_error *error);
IDM_NODISCARD idm_status idm_lookup_start_backward(idm_lookup *lookup, idm_error *error);
IDM_NODISCARD idm_status idm_lookup_finish_backward(idm_lookup *lookup, idm_error *error);
IDM_NODISCARD idm_status idm_check_backward(const idm_lookup *lookup, idm_error *error);

/* weight_gradient.c. Collective: follows the engine's backward pass. */
IDM_NODISCARD idm_status idm_deliver_weight_gradient(const idm_lookup *lookup, idm_error *error);

/* update.c. The first is local, and the second collective. */
IDM_NODISCARD idm_status idm_check_rates(const idm_tables *tables, const double *lrs,
                                         int64_t lr_count, idm_error *error);
IDM_NODISCARD idm_status idm_apply_gradients(idm_tables *tables, const double *lrs,
                                             int64_t lr_count, idm_error *error);

#endif
