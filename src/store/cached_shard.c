/* A cached shard's memory, and its records on their way to and from the backing. */
#include "store/cached_shard.h"

#include <sys/mman.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/host.h"

enum { TASK_BYTES = 32768 };

/* Larger requests ask first, since Linux grants more than it has. */
#define CHECKED_BYTES ((int64_t)64 << 20)

static idm_backend *backend_of(const idm_cached_shard *self) {
    return self->cache->staging->device->backend;
}

static int64_t directory_bytes(int64_t rows) { return (rows + 1) * IDM_SIZE_OF(uint32_t); }

/* The new entries are zero. A mapping grows with no copy, and can have huge pages. */
static bool extend_directory(idm_cached_shard *self, int64_t rows) {
    void *old = self->directory;
    const int64_t old_bytes = directory_bytes(self->rows) * (old != NULL),
                  bytes = directory_bytes(rows);
    if (bytes - old_bytes > CHECKED_BYTES && bytes - old_bytes > idm_host_available_bytes())
        return false;
    void *array =
        old ? mremap(old, (size_t)old_bytes, (size_t)bytes, MREMAP_MAYMOVE)
            : mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (array == MAP_FAILED) return false;
    madvise(array, (size_t)bytes, MADV_HUGEPAGE);
    self->directory = array;
    return true;
}

static int64_t bitmap_words(int64_t rows) { return rows / 64 + 1; }

idm_status idm_cached_grow(idm_cached_shard *self, int64_t rows, idm_error *error) {
    if (self->directory && rows <= self->rows) return IDM_OK;
    const int64_t had = self->directory ? bitmap_words(self->rows) : 0;
    uint64_t *resident = realloc(self->resident, (size_t)bitmap_words(rows) * sizeof *resident);
    if (resident) self->resident = resident;
    if (!resident || !idm_row_segments_grow(&self->segments, rows, !self->shard->has_zero_row) ||
        !extend_directory(self, rows))
        return idm_fail(error, IDM_ERR_NOMEM,
                        "out of memory on the host: no room for the %s that say where a cached "
                        "table's rows are",
                        idm_size_as_text(directory_bytes(rows)).text);
    memset(resident + had, 0, (size_t)(bitmap_words(rows) - had) * sizeof *resident);
    self->shard->rows = self->rows = rows;
    return IDM_OK;
}

idm_status idm_cached_resize(idm_cached_shard *self, int64_t slots, idm_error *error) {
    idm_backend *backend = backend_of(self);
    IDM_TRY(idm_staging_drain(self->cache->staging, error));
    idm_slot_use *uses =
        slots < IDM_SLOT_BITS ? realloc(self->uses, (size_t)slots * sizeof *uses) : NULL;
    if (uses) self->uses = uses;
    bool grown = uses && backend->ops->extend(backend, &self->names, slots * IDM_SIZE_OF(int64_t));
    for (int a = 0; a < IDM_MAX_ROW_ARRAYS; a++) {
        grown =
            grown && backend->ops->extend(backend, &self->memory[a], slots * self->arrays[a].bytes);
        self->arrays[a].data = self->memory[a].data;
    }
    self->shard->weights = self->arrays[0].data;
    for (int i = 0; i < IDM_MAX_STATES; i++) self->shard->state[i] = self->arrays[1 + i].data;
    self->shard->names = self->names.data;
    self->cache->moves++;
    idm_staging_follow_backend(self->cache->staging);
    if (grown) self->slots = slots;
    const idm_memory outcome = {backend,
                                .refused_bytes = grown ? 0 : (slots - self->slots) * self->stride};
    return idm_memory_status(&outcome, "a table's cache; lower --table-memory or the batch", error);
}

idm_status idm_cache_add(idm_cache *cache, idm_shard *shard, const int64_t *row_bytes,
                         int64_t budget, idm_cached_shard **out, idm_error *error) {
    idm_cached_shard *self = *out = malloc(sizeof *self);
    if (!self) return idm_out_of_memory(error, "the tables' cache");
    *self = (idm_cached_shard){.cache = cache, .next = cache->shards, .shard = shard};
    cache->shards = self;
    for (int a = 0; a < IDM_MAX_ROW_ARRAYS; a++) {
        self->arrays[a] = (idm_row_array){NULL, row_bytes[a], self->stride};
        self->stride += idm_round_up(row_bytes[a], sizeof(float));
    }
    self->segments.record_bytes = self->stride;
    IDM_TRY(idm_cached_grow(self, shard->has_zero_row ? 1 : shard->rows, error));
    const int64_t slots = idm_min(idm_min(budget / self->stride, self->rows), IDM_SLOT_BITS - 1);
    IDM_TRY(idm_cached_resize(self, idm_max(slots, 1), error));
    if (!shard->has_zero_row) return IDM_OK;
    cache->pooled_budget = idm_size_add(cache->pooled_budget, idm_max(budget - self->stride, 0));
    /* The row has no bit among the resident ones, so no sweep finds it. */
    self->uses[0] = (idm_slot_use){0};
    self->slots_taken = self->directory[0] = 1;
    return IDM_OK;
}

void idm_cached_destroy(idm_cached_shard *self) {
    idm_backend *backend = backend_of(self);
    for (int a = 0; a < IDM_MAX_ROW_ARRAYS; a++)
        backend->ops->release_growing(backend, &self->memory[a]);
    backend->ops->release_growing(backend, &self->names);
    idm_row_segments_release(&self->segments);
    if (self->directory) munmap(self->directory, (size_t)directory_bytes(self->rows));
    free(self->resident);
    free(self->uses);
    free(self->missing);
    free(self);
}

void idm_cached_draw(idm_cached_shard *self, uint64_t key, float center, float bound) {
    self->draw_key = key;
    self->center = center;
    self->bound = bound;
}

typedef struct load_job {
    const idm_cached_shard *self;
    const idm_chunk *chunk;
    bool draws;
    int64_t tasks;
} load_job;

/* Starts the rows that were never stored, and leaves only the others in the list. */
static void start_records(void *context, int64_t task, int worker) {
    (void)worker;
    const load_job *job = context;
    const idm_cached_shard *self = job->self;
    const idm_shard shard = *self->shard;
    const float center = self->center, bound = self->bound;
    int64_t *rows = self->cache->chunk_rows;
    const int64_t end = idm_part_start(job->chunk->count, job->tasks, task + 1);
    for (int64_t i = idm_part_start(job->chunk->count, job->tasks, task); i < end; i++) {
        if (rows[i] < 0 || self->directory[rows[i]] & IDM_ROW_IS_STORED) continue;
        char *record = job->chunk->records + i * self->stride;
        const int64_t name = shard.first_row + rows[i] * shard.row_step;
        rows[i] = -1;
        memset(record, 0, (size_t)self->stride);
        if (!job->draws) continue;
        const uint64_t key = idm_draw(self->draw_key, (uint64_t)name);
        for (int64_t column = 0; column < shard.dim; column++)
            idm_narrow(record, shard.dtype, column,
                       idm_centered(idm_initial_weight(key, column, bound), center));
    }
}

idm_status idm_cached_load(idm_cached_shard *self, const idm_chunk *chunk, bool draws,
                           bool was_announced, idm_error *error) {
    idm_cache *cache = self->cache;
    load_job job = {self, chunk, draws && (self->bound != 0.0f || self->center != 0.0f),
                    idm_ceil_div(chunk->count * self->stride, TASK_BYTES)};
    idm_threads_run(idm_cache_threads(cache), job.tasks, start_records, &job);
    const idm_records records = {cache->chunk_rows, chunk->count, chunk->records, chunk->stride};
    return idm_backing_read(cache->backing, &self->segments, &records, was_announced, error);
}

idm_status idm_cached_store(idm_cached_shard *self, const idm_chunk *chunk, idm_error *error) {
    idm_cache *cache = self->cache;
    const idm_records records = {cache->chunk_rows, chunk->count, chunk->records, chunk->stride};
    IDM_TRY(idm_backing_write(cache->backing, &self->segments, &records, error));
    for (const int64_t *row = records.rows; row < records.rows + records.count; row++)
        if (*row >= 0) self->directory[*row] |= IDM_ROW_IS_STORED;
    return IDM_OK;
}

static int64_t row_at(const idm_row_values *values, int64_t i) {
    return values->rows ? values->rows[i] : values->first + i;
}

/* A value that stays as it is costs no write, so a load stores only the rows that have changed. */
static idm_status write_values(idm_cached_shard *self, const idm_chunk *chunk,
                               const idm_row_values *part, idm_error *error) {
    idm_cache *cache = self->cache;
    const idm_row_array array = self->arrays[part->array];
    bool any_resident = false;
    for (int64_t i = 0; i < chunk->count; i++) {
        char *old = chunk->records + i * self->stride + array.offset;
        const char *value = part->values + i * array.bytes;
        const bool changes = memcmp(old, value, (size_t)array.bytes) != 0;
        cache->chunk_rows[i] = changes && chunk->slots[i] < 0 ? row_at(part, i) : -1;
        if (!changes) continue;
        memcpy(old, value, (size_t)array.bytes);
        if (chunk->slots[i] < 0) continue;
        self->uses[chunk->slots[i]].trained = self->uses[chunk->slots[i]].used;
        any_resident = true;
    }
    if (any_resident) idm_staging_scatter(cache->staging, chunk, self->arrays);
    return idm_cached_store(self, chunk, error);
}

static idm_status access_chunk(idm_cached_shard *self, const idm_row_values *part, bool writes,
                               idm_error *error) {
    idm_cache *cache = self->cache;
    const idm_row_array array = self->arrays[part->array];
    idm_chunk chunk;
    IDM_TRY(idm_staging_begin(cache->staging, part->count, self->stride, &chunk, error));
    bool any_resident = false;
    for (int64_t i = 0; i < chunk.count; i++) {
        chunk.slots[i] = idm_slot_in(self->directory[row_at(part, i)]);
        cache->chunk_rows[i] = chunk.slots[i] < 0 ? row_at(part, i) : -1;
        any_resident |= chunk.slots[i] >= 0;
    }
    if (any_resident) IDM_TRY(idm_staging_gather(cache->staging, &chunk, self->arrays, error));
    IDM_TRY(idm_cached_load(self, &chunk, writes || part->array == 0, false, error));
    if (writes) IDM_TRY(write_values(self, &chunk, part, error));
    for (int64_t i = 0; i < chunk.count && !writes; i++)
        memcpy(part->values + i * array.bytes, chunk.records + i * self->stride + array.offset,
               (size_t)array.bytes);
    return idm_backing_trim(cache->backing, error);
}

idm_status idm_cached_access(idm_cached_shard *self, const idm_row_values *values, bool writes,
                             idm_error *error) {
    const int64_t most = idm_chunk_rows(self->cache->staging, self->stride);
    idm_backing_end_read_ahead(self->cache->backing);
    idm_staging_follow_backend(self->cache->staging);
    for (int64_t done = 0; done < values->count; done += most) {
        const idm_row_values part = {values->array, values->rows ? values->rows + done : NULL,
                                     values->first + done, idm_min(most, values->count - done),
                                     values->values + done * self->arrays[values->array].bytes};
        IDM_TRY(access_chunk(self, &part, writes, error));
    }
    return idm_staging_drain(self->cache->staging, error);
}
