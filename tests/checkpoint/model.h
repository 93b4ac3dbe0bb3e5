/* Tensors with known values, placed one value at a time as checkpoint/tensors.h describes. */
#ifndef IDM_TESTS_CHECKPOINT_MODEL_H
#define IDM_TESTS_CHECKPOINT_MODEL_H

#include "checkpoint/checkpoint.h"
#include "runtime/memory.h"
#include "tests/support/testing.h"

enum { MOST_TENSORS = 12, MOST_SLICES = 20 };

typedef enum layout { WHOLE, SPREAD, SLICED, COPIED, LAYOUTS } layout;

/* One rank's array of a tensor, and what it should hold. */
typedef struct model_array {
    const idm_tensor *tensor;
    char *memory, *right;
    int64_t bytes;
} model_array;

typedef struct model {
    const idm_context *device;
    idm_memory memory;
    idm_tensor tensors[MOST_TENSORS];
    char names[MOST_TENSORS][16];
    void *slice_data[MOST_TENSORS][MOST_SLICES];
    model_array arrays[MOST_TENSORS * MOST_SLICES];
    int count, array_count;
} model;

/* Puts value `index` of tensor `number`, as it would be drawn in `drawn` and rounded to `dtype`. */
void model_value(int number, int64_t index, idm_dtype drawn, idm_dtype dtype, char *value);

model *model_create(const idm_context *device);
void model_destroy(model *m);

/* Adds a tensor of this kind, type and shape, whose values were drawn in `drawn`. `r` chooses the
 * rest of its placement, and is the same on all ranks. Its memory starts zeroed. */
void model_add(model *m, idm_tensor tensor, idm_dtype drawn, layout how, rng *r);

/* These copy the right values in, and count the arrays that do not have them. */
void model_fill(model *m);
int model_faults(model *m);

idm_status model_save(const model *m, const char *path, idm_error *error);
idm_status model_resume(const model *m, const char *path, idm_error *error);

/* Counts the tensors that the file lacks, or has with other bytes or another checksum. */
int model_file_faults(const model *m, const char *path);

#endif
