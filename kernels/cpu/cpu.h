/* What the CPU backend's sources share. */
#ifndef IDM_KERNELS_CPU_CPU_H
#define IDM_KERNELS_CPU_CPU_H

#include "kernels/cpu/cpu_backend.h"

enum { IDM_LINE = 64, IDM_LINE_FLOATS = 16 };

typedef struct idm_cpu {
    idm_backend base;
    idm_backend_ops ops;
    idm_threads *threads;
    int64_t workers;
    int64_t l1_bytes;
} idm_cpu;

IDM_INLINE const idm_cpu *idm_cpu_of(const idm_backend *backend) {
    return (const idm_cpu *)backend;
}

/* How many tasks to cut `work` into, none much below `grain`: several per thread, for balance. */
IDM_INLINE int64_t idm_cpu_tasks(const idm_cpu *cpu, int64_t work, int64_t grain) {
    return cpu->workers == 1 ? 1 : idm_max(idm_min(work / grain, cpu->workers * 8), 1);
}

/* Cuts scratch memory into arrays. Without memory, it only counts the bytes they need. */
typedef struct idm_scratch_allocator {
    char *memory;
    int64_t used;
} idm_scratch_allocator;

IDM_INLINE void *idm_scratch_take(idm_scratch_allocator *allocator, int64_t count, int64_t size) {
    void *array = allocator->memory ? allocator->memory + allocator->used : NULL;
    allocator->used += idm_round_up(count * size, IDM_LINE);
    return array;
}

/* The first index below `count` whose value is at least `target`, else `count`. */
IDM_INLINE int64_t idm_lower_bound(const int64_t *ascending, int64_t count, int64_t target) {
    int64_t low = 0;
    while (low < count) {
        const int64_t middle = low + (count - low) / 2;
        if (ascending[middle] < target)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

IDM_INLINE void *idm_shard_row(const idm_shard *shard, int64_t row) {
    return (char *)shard->weights + row * shard->dim * idm_dtype_bytes(shard->dtype);
}

/* The number or key that one of the shard's rows has in its table. */
IDM_INLINE int64_t idm_table_row(const idm_shard *shard, int64_t row) {
    return shard->names ? shard->names[row] : shard->first_row + row * shard->row_step;
}

/* Where part `index` starts when bags are cut into parts of about equal bags plus ids. */
int64_t idm_cpu_first_bag(const idm_bags *bags, int64_t parts, int64_t index);

/* Rows are prefetched into the L2 cache, which allows more outstanding misses than L1. */
IDM_INLINE void idm_prefetch_line(const void *address) { __builtin_prefetch(address, 0, 1); }

/* A masked load waits for every cache line under its vector, even under the lanes that are off. So
 * a row's prefetch is rounded up to whole vectors of this size. */
#if defined(IDM_BUILD_AVX512)
enum { IDM_LOAD_BYTES = 64 };
#elif defined(IDM_BUILD_AVX2)
enum { IDM_LOAD_BYTES = 32 };
#else
enum { IDM_LOAD_BYTES = 1 };
#endif

IDM_INLINE int64_t idm_loaded_bytes(int64_t bytes) {
    return (bytes + IDM_LOAD_BYTES - 1) & -(int64_t)IDM_LOAD_BYTES;
}

IDM_INLINE void idm_prefetch_floats(const float *row, int64_t count) {
    for (int64_t at = 0; at < count; at += IDM_LINE_FLOATS) idm_prefetch_line(row + at);
    if (count % IDM_LINE_FLOATS != 0)
        idm_prefetch_line((const char *)row + idm_loaded_bytes(count * IDM_SIZE_OF(float)) - 1);
}

IDM_INLINE void idm_prefetch_bytes(const void *start, int64_t count) {
    count = idm_loaded_bytes(count);
    for (int64_t at = -(int64_t)((uintptr_t)start % IDM_LINE); at < count; at += IDM_LINE)
        idm_prefetch_line((const char *)start + at);
}

/* An instruction set fills in the ops that it has its own build of. */
typedef struct idm_instruction_set {
    const char *name;
    bool (*runs_here)(void);
    void (*install)(idm_backend_ops *ops);
} idm_instruction_set;

/* Slowest first; it ends with a NULL name. */
extern const idm_instruction_set idm_instruction_sets[];

/* The ops that are the same for every instruction set. */
extern const idm_input_ops idm_cpu_input_ops;
void idm_cpu_fill(idm_backend *backend, const idm_fill_args *args);
void idm_cpu_offsets(idm_backend *backend, const idm_offsets_args *args, void *scratch);
void idm_cpu_repack(idm_backend *backend, const idm_repack_args *args);
void idm_cpu_requests(idm_backend *backend, const idm_requests_args *args);
void idm_cpu_loss(idm_backend *backend, const idm_loss_args *args);

#endif
