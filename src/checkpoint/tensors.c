#include "checkpoint/tensors.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/files.h"

static bool make_room(idm_tensor_list *list) {
    if (list->count < list->capacity) return true;
    const int64_t capacity = idm_with_headroom(list->count);
    idm_tensor *items = realloc(list->items, (size_t)capacity * sizeof *items);
    if (!items) return false;
    list->items = items;
    list->capacity = capacity;
    return true;
}

void idm_list_tensor(idm_tensor_list *list, idm_tensor tensor, char *name) {
    if (name && make_room(list)) {
        tensor.name = name;
        list->items[list->count++] = tensor;
    } else {
        list->incomplete = true;
        free(name);
    }
}

void idm_list_parameter(idm_tensor_list *list, idm_tensor tensor, char *name,
                        idm_optimizer optimizer, int state) {
    static const char *const moments[] = {"first_moment", "second_moment"};
    if (state == IDM_THE_WEIGHTS || !name) {
        idm_list_tensor(list, tensor, name);
        return;
    }
    tensor.kind = IDM_STATE;
    tensor.dtype = IDM_FP32;
    tensor.convertible = false;
    if (optimizer == IDM_ROWWISE_ADAGRAD) {
        tensor.is_vector = true;
        tensor.cols = tensor.stride = 1;
        tensor.slice_cols = 0;
    }
    if (idm_state_width(optimizer, state, 1) > 0)
        idm_list_tensor(
            list, tensor,
            idm_format("optimizer.%s.%s", name, optimizer == IDM_ADAM ? moments[state] : "sum"));
    free(name);
}

void idm_tensor_list_release(idm_tensor_list *list) {
    for (int64_t i = 0; i < list->count; i++) free(list->items[i].name);
    free(list->items);
    *list = (idm_tensor_list){0};
}
