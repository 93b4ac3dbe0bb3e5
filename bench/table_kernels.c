/* Times a GPU's table kernels alone: the lookup beside a plain copy, and the backward pass beside
 * that of the nondeterministic mode. kernels/cuda/tuning.cuh has the constants to try.
 *
 *     table_kernels [DIVISOR]      which divides the samples and the rows
 *
 * A lookup's GB/s counts each id, each id's row and each result once. With uniform ids the rows
 * come from memory, and with Zipf's mostly from the cache. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "data/zipf.h"
#include "kernels/cuda/cuda_backend.h"

/* Calls take turns over several batches, and several go between two waits, as they would in use. */
enum { MAX_TABLES = 26, MAX_BUFFERS = 96, BATCHES = 3, RUNS = 5 };

typedef struct workload {
    const char *name;
    int64_t samples, dim, tables;
    int64_t rows[MAX_TABLES], ids[MAX_TABLES]; /* by table; 0 repeats the first */
    bool zipf, per_id;
} workload;

/* clang-format off */
static const workload workloads[] = {
    {"uniform, 1 id", 131072, 128, 8, {1000000}, {1}, false, false},
    {"uniform, 8 ids", 16384, 128, 8, {1000000}, {8}, false, false},
    {"uniform, 100 ids", 2048, 128, 8, {1000000}, {100}, false, false},
    {"uniform, per id", 16384, 128, 8, {1000000}, {8}, false, true},
    {"uniform, dim 16", 65536, 16, 8, {4000000}, {8}, false, false},
    {"mlperf-small", 8192, 128, 26,
     {100000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 100000, 100000, 100000, 10, 2209, 11938,
      155, 4, 976, 14, 100000, 100000, 100000, 100000, 12973, 108, 36},
     {3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1}, true, false},
    {"one hot table", 65536, 128, 1, {4000000}, {100}, true, false},
    {"multihot", 2048, 64, 8, {500000}, {32}, true, false},
    {"Zipf, 1 id, dim 16", 2048, 16, 26, {1000000}, {1}, true, false}};
/* clang-format on */

typedef struct bench {
    idm_backend *gpu;
    void *buffers[MAX_BUFFERS];
    int buffer_count;
    int64_t vector_floats;
    idm_pool_args pool[BATCHES];
    idm_group_bags_args group[BATCHES];
    idm_reduce_args reduce[BATCHES];
    void *scratch;
} bench;

static _Noreturn void give_up(const char *why) {
    fprintf(stderr, "table_kernels: %s\n", why);
    exit(1);
}

static void wait_for(idm_backend *gpu) {
    idm_error error;
    if (gpu->ops->synchronize(gpu, &error) != IDM_OK) give_up(error.message);
}

/* Returns memory on the GPU with these values, or with zeros. */
static void *on_gpu(bench *b, const void *values, int64_t count, int64_t size) {
    void *memory = b->buffers[b->buffer_count++] = b->gpu->ops->allocate(b->gpu, count * size);
    if (memory && values) b->gpu->ops->upload(b->gpu, memory, values, count * size);
    wait_for(b->gpu);
    if (!memory) give_up("out of the GPU's memory");
    return memory;
}

static float *random_floats(bench *b, int64_t rows, int64_t cols) {
    const idm_fill_args fill = {on_gpu(b, NULL, rows * cols, sizeof(float)),
                                rows,
                                cols,
                                cols,
                                .row_step = 1,
                                .key = (uint64_t)b->buffer_count,
                                .bound = 0.1f};
    b->gpu->ops->fill(b->gpu, &fill);
    return fill.out;
}

static workload completed(workload w, int64_t divisor) {
    for (int64_t t = w.tables - 1; t >= 0; t--) {
        w.rows[t] = idm_ceil_div(w.rows[w.rows[t] ? t : 0], divisor);
        w.ids[t] = w.ids[w.ids[t] ? t : 0];
    }
    w.samples = idm_ceil_div(w.samples, divisor);
    return w;
}

/* A prime factor scatters the hot rows over their table. */
static const int64_t *draw_ids(bench *b, const workload *w, const int64_t *offsets) {
    const int64_t bags = w->samples * w->tables;
    int64_t *ids = calloc((size_t)offsets[bags] + 1, sizeof *ids);
    if (!ids) give_up("out of memory");
    for (int64_t t = 0; t < w->tables; t++) {
        idm_zipf zipf;
        if (!idm_zipf_init(&zipf, w->rows[t], 1.05)) give_up("out of memory");
        for (int64_t bag = t; bag < bags; bag += w->tables) {
            for (int64_t i = offsets[bag]; i < offsets[bag + 1]; i++) {
                const uint64_t bits = idm_draw((uint64_t)b->buffer_count, (uint64_t)i);
                const uint64_t number = w->zipf ? idm_zipf_rank(&zipf, bits) * 15485863 : bits;
                ids[i] = (int64_t)(number % (uint64_t)w->rows[t]);
            }
        }
        idm_zipf_release(&zipf);
    }
    const int64_t *copy = on_gpu(b, ids, offsets[bags], sizeof *ids);
    free(ids);
    return copy;
}

static idm_shards make_shards(bench *b, const workload *w) {
    idm_shard items[MAX_TABLES];
    for (int64_t t = 0; t < w->tables; t++)
        items[t] = (idm_shard){.weights = random_floats(b, w->rows[t], w->dim),
                               .state = {on_gpu(b, NULL, w->rows[t] * w->dim, sizeof(float))},
                               .rows = w->rows[t],
                               .dim = w->dim,
                               .row_step = 1};
    return (idm_shards){.items = on_gpu(b, items, w->tables, sizeof *items),
                        .count = w->tables,
                        .max_dim = w->dim,
                        .unit = w->dim};
}

static void set_up(bench *b, const workload *w) {
    const int64_t count = w->samples * w->tables;
    idm_slot slots[MAX_TABLES];
    for (int64_t t = 0; t < w->tables; t++)
        slots[t] = (idm_slot){.shard = t, .column = t * w->dim, .pooling = IDM_SUM};
    int64_t *offsets = calloc((size_t)count + 1, sizeof *offsets);
    if (!offsets) give_up("out of memory");
    for (int64_t i = 0; i < count; i++) offsets[i + 1] = offsets[i] + w->ids[i % w->tables];
    const int64_t terms = offsets[count], vectors = w->per_id ? terms : count;
    const idm_shards shards = make_shards(b, w);
    idm_bags bags = {.slots = on_gpu(b, slots, w->tables, sizeof *slots),
                     .slot_count = w->tables,
                     .samples = w->samples,
                     .id_count = terms,
                     .offsets = on_gpu(b, offsets, count + 1, sizeof *offsets),
                     .per_id = w->per_id};
    const idm_key_layout layout = {
        .owners = 1, .shard_bits = idm_bits_for(w->tables), .row_bits = idm_bits_for(w->rows[0])};
    b->vector_floats = vectors * w->dim;
    for (int i = 0; i < BATCHES; i++) {
        bags.ids = draw_ids(b, w, offsets);
        const idm_groups groups = {terms, on_gpu(b, NULL, terms, sizeof(idm_term)),
                                   on_gpu(b, NULL, terms, sizeof(uint64_t)),
                                   on_gpu(b, NULL, terms + 1, sizeof(int64_t)),
                                   on_gpu(b, NULL, 1, sizeof(int64_t))};
        uint32_t *blocks = w->per_id ? on_gpu(b, NULL, terms, sizeof(uint32_t)) : NULL;
        b->pool[i] = (idm_pool_args){.bags = bags,
                                     .shards = shards,
                                     .out = random_floats(b, vectors, w->dim),
                                     .out_stride = w->per_id ? w->dim : w->tables * w->dim};
        b->group[i] = (idm_group_bags_args){.bags = bags,
                                            .layout = layout,
                                            .unit = w->dim,
                                            .per_sample = w->tables,
                                            .groups = groups,
                                            .source_blocks = blocks};
        b->reduce[i] = (idm_reduce_args){
            .groups = groups,
            .layout = layout,
            .shards = shards,
            .sources = {random_floats(b, vectors, w->dim), w->dim, w->tables, .blocks = blocks},
            .update = {IDM_ADAGRAD, 0.01f, 1e-8f, .step = 1}};
    }
    free(offsets);
    b->scratch = on_gpu(b, NULL,
                        idm_max(idm_embedding_scratch(b->gpu, &bags, &shards),
                                b->gpu->ops->embedding.scatter_scratch(b->gpu, &bags, &shards)),
                        1);
}

static void copy(const bench *b, int i) {
    b->gpu->ops->copy(b->gpu, b->pool[i].out, b->reduce[i].sources.data,
                      b->vector_floats * IDM_SIZE_OF(float));
}

static void look_up(const bench *b, int i) {
    b->gpu->ops->embedding.pool(b->gpu, &b->pool[i], b->scratch);
}

static void sort(const bench *b, int i) {
    b->gpu->ops->embedding.group_bags(b->gpu, &b->group[i], b->scratch);
}

static void update(const bench *b, int i) {
    b->gpu->ops->embedding.reduce(b->gpu, &b->reduce[i], b->scratch);
}

static void update_by_atomics(const bench *b, int i) {
    const idm_reduce_args *twin = &b->reduce[i];
    const idm_scatter_args args = {.bags = b->group[i].bags,
                                   .layout = twin->layout,
                                   .sources = twin->sources,
                                   .shards = twin->shards,
                                   .update = twin->update};
    b->gpu->ops->embedding.scatter(b->gpu, &args, b->scratch);
}

/* The median microseconds of a call. With no runs, it makes one call for each batch. */
static double time_of(const bench *b, void (*call)(const bench *, int), int runs) {
    double sorted[RUNS] = {0};
    for (int run = -1; run < runs; run++) {
        const int calls = run < 0 ? BATCHES : 4 * BATCHES;
        const double start = idm_now();
        for (int i = 0; i < calls; i++) call(b, i % BATCHES);
        wait_for(b->gpu);
        const double each = (idm_now() - start) * 1e6 / calls;
        int place = run < 0 ? 0 : run;
        for (; place > 0 && sorted[place - 1] > each; place--) sorted[place] = sorted[place - 1];
        sorted[place] = each;
    }
    return sorted[runs / 2];
}

int main(int argc, char **argv) {
    const int64_t divisor = argc > 1 ? strtoll(argv[1], NULL, 10) : 1;
    if (argc > 2 || divisor < 1) give_up("usage: table_kernels [DIVISOR]");
    /* A smaller size is for a sanitizer, whose times mean nothing. */
    const int runs = divisor == 1 ? RUNS : 0;
    idm_error error;
    bench b = {0};
    if (idm_cuda_backend_create(0, &b.gpu, &error) != IDM_OK) give_up(error.message);
    double copy_rate = 0.0;
    for (int i = 0; i < IDM_COUNT_OF(workloads); i++) {
        const workload w = completed(workloads[i], divisor);
        set_up(&b, &w);
        if (i == 0) {
            copy_rate = 8e-3 * (double)b.vector_floats / time_of(&b, copy, runs);
            printf(
                "%s; a copy moves %.0f GB/s. Times are in microseconds. The ratios are the speed\n"
                "beside atomics, with the sort and without it; a step sorts ahead of time.\n\n"
                "%-20s %8s %7s %8s %8s %8s %8s %6s %8s\n",
                b.gpu->description, copy_rate, "ids", "lookup", "GB/s", "of copy", "sort", "update",
                "atomics", "ratio", "no sort");
        }
        const int64_t bytes = b.pool[0].bags.id_count * (8 + 4 * w.dim) + 4 * b.vector_floats;
        const double looking = time_of(&b, look_up, runs), rate = 1e-3 * (double)bytes / looking;
        const double sorting = time_of(&b, sort, runs);
        const double updating = time_of(&b, update, runs);
        const double atomics = time_of(&b, update_by_atomics, runs);
        printf("%-20s %8.1f %7.0f %7.0f%% %8.1f %8.1f %8.1f %6.2f %8.2f\n", w.name, looking, rate,
               100 * rate / copy_rate, sorting, updating, atomics, atomics / (sorting + updating),
               atomics / updating);
        fflush(stdout);
        while (b.buffer_count > 0) b.gpu->ops->release(b.gpu, b.buffers[--b.buffer_count]);
    }
    b.gpu->ops->destroy(b.gpu);
    return 0;
}
