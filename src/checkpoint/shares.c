#include "checkpoint/shares.h"

#include <string.h>

#include "base/error.h"

typedef struct copy {
    idm_backend *backend;
    const idm_tensor *tensor;
    int64_t size; /* of a value */
    bool saving;
} copy;

static void copy_bytes(copy c, char *memory, char *buffer, int64_t bytes) {
    if (c.tensor->on_host)
        memcpy(c.saving ? buffer : memory, c.saving ? memory : buffer, (size_t)bytes);
    else if (c.saving)
        c.backend->ops->download(c.backend, buffer, memory, bytes);
    else
        c.backend->ops->upload(c.backend, memory, buffer, bytes);
}

/* Only padded rows need a copy each. */
static void copy_array(copy c, idm_extent share, char *buffer) {
    const int64_t cols = c.tensor->cols, stride = c.tensor->stride;
    for (int64_t at = share.first, end = at + share.count; at < end;) {
        const int64_t count = stride == cols ? end - at : idm_min(end - at, cols - at % cols);
        copy_bytes(c, (char *)c.tensor->data + (at / cols * stride + at % cols) * c.size, buffer,
                   count * c.size);
        at += count;
        buffer += count * c.size;
    }
}

/* A chunk may end inside a row, so a load has to keep the rest of that row. */
static idm_status copy_part_of_row(copy c, int64_t slice, int64_t row, idm_extent columns,
                                   char *buffer, idm_error *error) {
    float whole[IDM_MAX_DIM];
    char *part = (char *)whole + columns.first * c.size;
    const idm_extent rows = {row, 1};
    IDM_TRY(c.tensor->copy_rows(c.tensor, slice, rows, whole, true, error));
    memcpy(c.saving ? buffer : part, c.saving ? part : buffer, (size_t)(columns.count * c.size));
    return c.saving ? IDM_OK : c.tensor->copy_rows(c.tensor, slice, rows, whole, false, error);
}

static idm_status copy_rows(copy c, int64_t slice, idm_extent share, char *buffer,
                            idm_error *error) {
    const idm_tensor *tensor = c.tensor;
    const int64_t width = tensor->slices > 1 && tensor->slice_cols > 0
                              ? idm_stripe_of(tensor, 1, slice).width
                              : tensor->cols;
    for (int64_t at = share.first, end = at + share.count; at < end;) {
        const idm_extent rows = {at / width, at % width ? 0 : (end - at) / width};
        const idm_extent columns = {at % width, idm_min(end - at, width - at % width)};
        IDM_TRY(rows.count > 0 ? tensor->copy_rows(tensor, slice, rows, buffer, c.saving, error)
                               : copy_part_of_row(c, slice, rows.first, columns, buffer, error));
        const int64_t count = rows.count > 0 ? rows.count * width : columns.count;
        at += count;
        buffer += count * c.size;
    }
    return IDM_OK;
}

idm_status idm_copy_share(const idm_context *context, const idm_tensor *tensor, int64_t stripe,
                          idm_extent share, char *buffer, bool saving, idm_error *error) {
    const copy c = {context->backend, tensor, idm_element_bytes(tensor, tensor->dtype), saving};
    if (!tensor->copy_rows) {
        copy_array(c, share, buffer);
        return IDM_OK;
    }
    const int64_t first = tensor->slices > 1 ? stripe : 0;
    const int64_t end = idm_tensor_has_copies(tensor) && !saving ? tensor->slices : first + 1;
    for (int64_t slice = first; slice < end; slice += context->comm->size)
        IDM_TRY(copy_rows(c, slice, share, buffer, error));
    return IDM_OK;
}
