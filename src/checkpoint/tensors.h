/* What a checkpoint holds: named tensors, and where their rows are. */
#ifndef IDM_CHECKPOINT_TENSORS_H
#define IDM_CHECKPOINT_TENSORS_H

#include "comm/comm.h"
#include "kernels/common/dtype.h"
#include "kernels/common/optimizer.h"

typedef enum idm_tensor_kind {
    IDM_WEIGHTS,   /* finite */
    IDM_STATE,     /* an optimizer's, in fp32 */
    IDM_STATISTICS /* fp64 */
} idm_tensor_kind;

/* A vector is a matrix of one row, or of one column if it is spread. */
typedef struct idm_tensor {
    char *name;
    idm_tensor_kind kind;
    idm_dtype dtype;
    bool convertible; /* it may be loaded from any of fp32, fp16 and bf16 */
    bool on_host;     /* and not in backend memory */
    bool is_copied;   /* every rank has a copy, which a public read fills from that of rank 0 */
    bool is_vector;
    bool spread; /* row r is on rank (owner + r) % ranks; otherwise all are on the owner */
    int owner;   /* the rank of row 0 */
    int64_t rows, cols;
    void *data; /* this rank's rows, `stride` elements apart */
    int64_t stride;
    /* With more than one slice, slice i is on rank (owner + i) % ranks, where slice_data[i] has its
     * rows end to end; `data` and `stride` do not count. It has the columns from i * slice_cols, or
     * with no slice_cols, a copy of the whole tensor. */
    int64_t slices, slice_cols;
    void *const *slice_data;
} idm_tensor;

/* Start it zeroed. A lack of memory sets `incomplete`. */
typedef struct idm_tensor_list {
    idm_tensor *items;
    int64_t count, capacity;
    bool incomplete;
} idm_tensor_list;

/* In place of the index of one of an optimizer's states. */
enum { IDM_THE_WEIGHTS = -1 };

/* Takes `name`, which is NULL if there was no memory for it. */
void idm_list_tensor(idm_tensor_list *list, idm_tensor tensor, char *name);

/* Adds the weights `name`, or that `state` of theirs if the optimizer has it. `tensor` describes
 * the weights, but its data is that of the array to add. Takes `name`, as above. */
void idm_list_parameter(idm_tensor_list *list, idm_tensor tensor, char *name,
                        idm_optimizer optimizer, int state);

void idm_tensor_list_release(idm_tensor_list *list);

#endif
