/* What a checkpoint holds: named tensors, and where their rows are. */
#ifndef IDM_CHECKPOINT_TENSORS_H
#define IDM_CHECKPOINT_TENSORS_H

#include "checkpoint/stored_types.h"
#include "comm/comm.h"
#include "kernels/common/optimizer.h"

typedef enum idm_tensor_kind {
    IDM_WEIGHTS,    /* finite */
    IDM_STATE,      /* an optimizer's, in fp32 */
    IDM_STATISTICS, /* fp64 */
    IDM_RAW         /* any type and shape, and any bits */
} idm_tensor_kind;

typedef struct idm_tensor idm_tensor;

/* Copies whole rows of one of this rank's slices to `values`, or from there. They are in the
 * tensor's type, and `rows` counts among this rank's own. The copy is complete on return. */
typedef idm_status idm_row_copier(const idm_tensor *tensor, int64_t slice, idm_extent rows,
                                  void *values, bool saving, idm_error *error);

/* One tensor of a checkpoint. A vector is a matrix of one row, or of one column if it is sharded by
 * rows. */
struct idm_tensor {
    char *name;
    idm_tensor_kind kind;
    idm_dtype dtype;
    bool convertible; /* it may be loaded from any of fp32, fp16 and bf16 */
    bool on_host;     /* `data` is host memory, not the backend's */
    bool is_copied;   /* every rank has a copy, which a public read fills from that of rank 0 */
    bool is_vector;
    bool exceeds_memory; /* so the file's pages must not fill the page cache either */
    bool is_fixed_table; /* a load refuses the weights of a keyed one in its place */
    bool spread;         /* row r is on rank (owner + r) % ranks; otherwise all are on the owner */
    int owner;           /* the rank of row 0 */
    int array;           /* for `copy_rows` */
    int64_t rows, cols;
    void *data; /* this rank's rows, `stride` elements apart */
    int64_t stride;
    /* With more than one slice, slice i is on rank (owner + i) % ranks, and needs `copy_rows`. It
     * has the columns from i * slice_cols, or with no slice_cols, a copy of the whole tensor. */
    int64_t slices, slice_cols;
    /* If set, rank r has the rows ranges[r], and `owner` must be 0. */
    const idm_extent *ranges;
    /* If set, this takes the place of `data`. It finds the rows by `source` and `array`. */
    idm_row_copier *copy_rows;
    void *source;
    /* If set, a load takes `rows` from the file, where the tensor of this name has as many. */
    const char *rows_of;
    /* A raw tensor has these in the file, and no `dtype`. Unless it is a vector, which needs only
     * the type, it moves as one row of its values, or of its bytes if the values are smaller. */
    const idm_stored_type *type;
    const int64_t *shape;
    int64_t axes;
};

/* The tensor's type where its weights are `dtype`, which a load may convert. */
static inline const idm_stored_type *idm_tensor_type(const idm_tensor *tensor, idm_dtype dtype) {
    return tensor->kind == IDM_RAW ? tensor->type : idm_stored_type_of(dtype);
}

/* The bytes of one of its `cols`, likewise. */
static inline int64_t idm_element_bytes(const idm_tensor *tensor, idm_dtype dtype) {
    return tensor->kind == IDM_RAW ? idm_max(tensor->type->bits / 8, 1) : idm_dtype_bytes(dtype);
}

static inline int64_t idm_tensor_axes(const idm_tensor *tensor) {
    return tensor->is_vector ? 1 : tensor->kind == IDM_RAW ? tensor->axes : 2;
}

static inline int64_t idm_tensor_extent(const idm_tensor *tensor, int64_t axis) {
    if (tensor->is_vector) return tensor->rows * tensor->cols;
    return tensor->kind == IDM_RAW ? tensor->shape[axis] : axis ? tensor->cols : tensor->rows;
}

/* Start it zeroed. A lack of memory sets `incomplete`. */
typedef struct idm_tensor_list {
    idm_tensor *items;
    int64_t count, capacity;
    bool incomplete;
} idm_tensor_list;

/* Stands for the weights themselves, where a function takes the index of an optimizer's state. */
enum { IDM_THE_WEIGHTS = -1 };

/* Adds a tensor to the list, which then owns `name`. That is NULL if there was no memory for it. */
void idm_list_tensor(idm_tensor_list *list, idm_tensor tensor, char *name);

/* Adds the weights `name`, or that `state` of theirs if the optimizer has it. `tensor` describes
 * the weights, but its data is that of the array to add. Takes `name`, as above. */
void idm_list_parameter(idm_tensor_list *list, idm_tensor tensor, char *name,
                        idm_optimizer optimizer, int state);

void idm_tensor_list_release(idm_tensor_list *list);

#endif
