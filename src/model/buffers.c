/* Lays out a compiled graph's buffers. A buffer takes over the memory of an earlier one of its
 * width when the order of the calls makes that safe, so sharing never adds a wait between streams.
 */
#include "model/program.h"

enum { LINE_FLOATS = 16, ALIASING_FLOATS = 128, NEVER = IDM_MAX_CALLS + 1 };

/* Whole cache lines, but not so many that a column's lines crowd into a few sets of the cache. */
int64_t idm_activation_stride(int64_t cols) {
    if (cols == 1) return 1; /* logits lie side by side */
    const int64_t stride = idm_round_up(cols, LINE_FLOATS);
    return stride % ALIASING_FLOATS == 0 ? stride + LINE_FLOATS : stride;
}

/* Marks each buffer that a call names as its own storage, and finds when it is in use. */
static void find_lifetimes(idm_graph *graph) {
    int next_wait = NEVER;
    for (int i = graph->call_count - 1; i >= 0; i--) {
        const idm_kernel_call *call = &graph->calls[i];
        const int free_from = call->order == IDM_BESIDE ? next_wait : i + 1;
        for (int k = 0; k < IDM_MAX_OPERANDS; k++) {
            idm_graph_buffer *buffer = &graph->buffers[call->operands[k].buffer];
            buffer->storage = call->operands[k].buffer;
            buffer->first_call = i;
            buffer->free_from = (int)idm_max(buffer->free_from, free_from);
        }
        if (call->order == IDM_AFTER_BESIDE) next_wait = i;
    }
}

/* Prefers the memory that was in use last, which a cache may still hold. */
static void take_free_storage(idm_graph *graph, idm_graph_buffer *buffer) {
    idm_graph_buffer *best = NULL;
    for (int i = 1; i < graph->buffer_count; i++) {
        idm_graph_buffer *other = &graph->buffers[i];
        if (other->storage == i && !other->external && other->cols == buffer->cols &&
            other->free_from <= buffer->first_call && (!best || other->free_from > best->free_from))
            best = other;
    }
    if (!best) return;
    buffer->storage = best->storage;
    best->free_from = buffer->free_from;
}

void idm_graph_share_buffers(idm_graph *graph) {
    find_lifetimes(graph);
    for (int i = 0; i < graph->call_count; i++) {
        for (int k = 0; k < IDM_MAX_OPERANDS; k++) {
            const int index = graph->calls[i].operands[k].buffer;
            idm_graph_buffer *buffer = &graph->buffers[index];
            if (index && buffer->first_call == i && buffer->storage == index && !buffer->external)
                take_free_storage(graph, buffer);
        }
    }
}
