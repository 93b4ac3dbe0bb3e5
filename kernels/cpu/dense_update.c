/* Finishes the sum of the dense gradients over the ranks' subtrees, and applies the optimizer. */
#include "kernels/cpu/strip.h"
#include "kernels/cpu/update.h"
#include "kernels/cpu/vector_ops.h"

enum { TASK_FLOATS = 16384 };

IDM_INLINE void finish_strip(int n, const idm_dense_update_args *args, int64_t at, float *out) {
    const idm_mask tail = idm_strip_tail(n, args->size - at);
    idm_vec sum[IDM_STRIP_VECTORS];
    idm_strip_tree tree;
    tree.parked = 0;
    int64_t p = 0;
    do {
        idm_strip_clear(n, sum);
        idm_strip_add(n, sum, args->partials + p * args->stride + at, tail);
        const bool last = p + 1 == args->partial_count;
        idm_strip_tree_add(n, &tree, sum,
                           last ? IDM_ROOT_LEVEL
                                : idm_meeting_level(args->blocks[p], args->blocks[p + 1]));
    } while (++p < args->partial_count);
    idm_strip_end_sum(n, sum);
    if (args->divisor != 0.0f) {
        IDM_UNROLL
        for (int v = 0; v < n; v++)
            sum[v] = idm_vec_canonical(sum[v] / idm_vec_splat(args->divisor));
    }
    idm_strip_store(n, out, sum, args->size - at);
}

static void update_part(void *context, int64_t task, int worker) {
    (void)worker;
    const idm_dense_update_args args = *(const idm_dense_update_args *)context;
    float strip[IDM_STRIP];
    const int64_t end = idm_min(args.size, (task + 1) * TASK_FLOATS);
    for (int64_t at = task * TASK_FLOATS; at < end; at += IDM_STRIP) {
        float *gradients = args.gradient ? args.gradient + at : strip;
        IDM_WITH_CONSTANT(idm_strip_vectors(end - at), finish_strip, &args, at, gradients);
        if (!args.weights) continue;
        const int64_t count = idm_min(end - at, IDM_STRIP);
        if (args.factor) {
            const float factor = *args.factor;
            for (int64_t i = 0; i < count; i++) strip[i] = gradients[i] * factor;
            gradients = strip;
        }
        if (args.update.weight_decay != 0.0f) {
            idm_add_decay(args.update.weight_decay, IDM_FP32, args.weights + at, gradients, strip,
                          count);
            gradients = strip;
        }
        float *weights = args.weights + at;
        if (args.update.shrink != 0.0f)
            idm_add_decay(-args.update.shrink, IDM_FP32, weights, weights, weights, count);
        idm_update_span(&args.update, gradients, args.weights, args.state, at, count);
    }
}

void IDM_ISA(idm_dense_update)(idm_backend *backend, const idm_dense_update_args *args) {
    idm_dense_update_args job = *args;
    idm_threads_run(idm_cpu_of(backend)->threads, idm_ceil_div(args->size, TASK_FLOATS),
                    update_part, &job);
}
