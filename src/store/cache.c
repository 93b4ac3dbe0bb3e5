/* A fetch. The threads look up all entries, and then the missing rows come in, shard by shard. */
#include "base/alloc.h"
#include "base/error.h"
#include "store/cached_shard.h"

enum { TASK_ENTRIES = 4096, PREFETCH_DISTANCE = 16 };

idm_status idm_cache_create(idm_staging *staging, const char *directory, idm_cache **out,
                            idm_error *error) {
    idm_backend *backend = staging->device->backend;
    idm_cache *self = *out = malloc(sizeof *self);
    if (!self) return idm_out_of_memory(error, "the tables' cache");
    *self = (idm_cache){.staging = staging,
                        .last_fetch = backend->ops->create_marker(backend),
                        .chunk_rows = idm_calloc(IDM_MOST_CHUNK_ROWS, sizeof(int64_t))};
    const idm_status status =
        self->last_fetch && self->chunk_rows
            ? idm_backing_create(directory, !directory && !backend->is_host,
                                 idm_cache_threads(self), &self->backing, error)
            : idm_out_of_memory(error, "the tables' cache");
    if (status == IDM_OK) return IDM_OK;
    idm_cache_destroy(self);
    *out = NULL;
    return status;
}

void idm_cache_destroy(idm_cache *cache) {
    if (!cache) return;
    idm_backend *backend = cache->staging->device->backend;
    backend->ops->stream_wait(backend, cache->staging->routing);
    idm_backing_destroy(cache->backing);
    while (cache->shards) {
        idm_cached_shard *shard = cache->shards;
        cache->shards = shard->next;
        idm_cached_destroy(shard);
    }
    backend->ops->destroy_marker(backend, cache->last_fetch);
    free(cache->chunk_rows);
    free(cache);
}

int64_t idm_cache_moves(const idm_cache *cache) { return cache->moves; }

void idm_cache_end_lease(idm_cache *cache, idm_lease *lease) {
    if (!lease->since) return;
    idm_lease **link = &cache->leases;
    while (*link != lease) link = &(*link)->next;
    *link = lease->next;
    *lease = (idm_lease){0};
}

/* A GPU still runs the step before, so this fetch waits only for the work that came before the last
 * one, and leaves alone every row that had to stay then. */
static void begin_fetch(idm_cache *self, idm_lease *lease) {
    idm_backend *backend = self->staging->device->backend, *routing = self->staging->routing;
    const uint32_t last = self->now, last_oldest = self->oldest;
    if (++self->now == 0) self->now = 1;
    if (lease) {
        idm_cache_end_lease(self, lease);
        *lease = (idm_lease){self->leases, self->now};
        self->leases = lease;
    }
    self->oldest = self->now;
    for (const idm_lease *held = self->leases; held; held = held->next) self->oldest = held->since;
    self->used_age = backend->is_host ? 0 : self->now - last;
    self->trained_age = self->now - (backend->is_host ? self->oldest : last_oldest);
    routing->ops->wait_marker(routing, self->last_fetch);
    backend->ops->record_marker(backend, self->last_fetch);
}

typedef struct lookup_job {
    const idm_wanted_rows *list;
    uint32_t now;
    bool trains;
} lookup_job;

static uint32_t *entry_of(const idm_wanted_rows *list, int64_t i) {
    const idm_cached_shard *shard = list->shards[list->ids[i].shard];
    return shard ? &shard->directory[list->rows[i]] : NULL;
}

/* Threads that meet at a row write the same values. They write only what differs, so that a hot
 * row's line stays shared. */
static void set_word(uint32_t *word, uint32_t value) {
    if (__atomic_load_n(word, __ATOMIC_RELAXED) != value)
        __atomic_store_n(word, value, __ATOMIC_RELAXED);
}

/* Finds the slots of the rows that have one. Each pass fetches ahead what the next one needs. */
static void find_slots(void *context, int64_t task, int worker) {
    (void)worker;
    const lookup_job *job = context;
    const idm_wanted_rows list = *job->list;
    const int64_t first = task * TASK_ENTRIES, end = idm_min(first + TASK_ENTRIES, list.count);
    for (int64_t i = first; i < end; i++) {
        __builtin_prefetch(entry_of(&list, idm_min(i + PREFETCH_DISTANCE, end - 1)));
        uint32_t *place = entry_of(&list, i);
        list.slots[i] = list.rows[i];
        if (!place) continue;
        const uint32_t entry = __atomic_load_n(place, __ATOMIC_RELAXED);
        list.slots[i] = idm_slot_in(entry);
        if (list.slots[i] < 0) continue;
        set_word(place, entry | IDM_ROW_WAS_REUSED);
        __builtin_prefetch(&list.shards[list.ids[i].shard]->uses[list.slots[i]]);
    }
    for (int64_t i = first; i < end; i++) {
        const idm_cached_shard *shard = list.shards[list.ids[i].shard];
        if (!shard || list.slots[i] < 0) continue;
        idm_slot_use *use = &shard->uses[list.slots[i]];
        set_word(&use->used, job->now);
        if (job->trains) set_word(&use->trained, job->now);
    }
}

/* Adds each row that has no slot to its shard's list, once. */
static bool list_missing(const idm_wanted_rows *list) {
    for (int64_t i = 0; i < list->count; i++) {
        if (list->slots[i] >= 0) continue;
        idm_cached_shard *shard = list->shards[list->ids[i].shard];
        uint32_t *entry = entry_of(list, i);
        if (*entry & IDM_SLOT_BITS) continue;
        if (shard->missing_count == shard->missing_capacity) {
            const int64_t capacity = idm_with_headroom(shard->missing_capacity);
            int64_t *larger = realloc(shard->missing, (size_t)capacity * sizeof *larger);
            if (!larger) return false;
            shard->missing = larger;
            shard->missing_capacity = capacity;
        }
        shard->missing[shard->missing_count++] = entry - shard->directory;
        *entry |= IDM_SLOT_BITS;
    }
    return true;
}

static int64_t take_slot(idm_cached_shard *shard, int64_t row, bool trains) {
    const uint32_t now = shard->cache->now;
    const uint32_t slot = shard->freed ? shard->first_freed : (uint32_t)shard->slots_taken++;
    if (shard->freed) {
        shard->first_freed = shard->uses[slot].used;
        shard->freed--;
    }
    shard->uses[slot] = (idm_slot_use){now, trains ? now : 0};
    shard->directory[row] = (shard->directory[row] & IDM_ROW_IS_STORED) | (slot + 1);
    shard->resident[row / 64] |= (uint64_t)1 << row % 64;
    return slot;
}

static idm_status bring_in(idm_cached_shard *shard, bool trains, bool was_announced,
                           idm_error *error) {
    idm_cache *cache = shard->cache;
    IDM_TRY(idm_cached_make_room(shard, shard->missing_count, error));
    while (shard->missing_count > 0) {
        const int64_t count =
            idm_min(shard->missing_count, idm_chunk_rows(cache->staging, shard->stride));
        const int64_t *rows = shard->missing + shard->missing_count - count;
        idm_chunk chunk;
        IDM_TRY(idm_staging_begin(cache->staging, count, shard->stride, &chunk, error));
        memcpy(cache->chunk_rows, rows, (size_t)count * sizeof *rows);
        IDM_TRY(idm_cached_load(shard, &chunk, true, was_announced, error));
        for (int64_t i = 0; i < count; i++) chunk.slots[i] = take_slot(shard, rows[i], trains);
        idm_staging_scatter(cache->staging, &chunk, shard->arrays);
        shard->missing_count -= count;
    }
    return IDM_OK;
}

static void give_up_missing(idm_cached_shard *shard) {
    while (shard->missing_count > 0)
        shard->directory[shard->missing[--shard->missing_count]] &= IDM_ROW_IS_STORED;
}

static void find_new_slots(void *context, int64_t task, int worker) {
    (void)worker;
    const idm_wanted_rows *list = ((const lookup_job *)context)->list;
    const int64_t end = idm_min((task + 1) * TASK_ENTRIES, list->count);
    for (int64_t i = task * TASK_ENTRIES; i < end; i++)
        if (list->slots[i] < 0) list->slots[i] = idm_slot_in(*entry_of(list, i));
}

static void for_all_entries(const idm_cache *self, const idm_wanted_rows *lists, int count,
                            bool trains, idm_task_fn *task) {
    for (const idm_wanted_rows *list = lists; list < lists + count; list++) {
        lookup_job job = {list, self->now, trains};
        idm_threads_run(idm_cache_threads(self), idm_ceil_div(list->count, TASK_ENTRIES), task,
                        &job);
    }
}

idm_status idm_cache_fetch(idm_cache *cache, const idm_wanted_rows *lists, int count,
                           idm_lease *lease, idm_error *error) {
    const bool trains = lease != NULL, was_announced = trains && lease == cache->announced;
    /* A lookup that comes between another's announcement and its fetch leaves the pages alone. */
    const bool is_early = cache->announced && !was_announced && trains;
    cache->announced = is_early && !cache->has_spared ? cache->announced : NULL;
    cache->has_spared = cache->announced != NULL;
    begin_fetch(cache, lease);
    for_all_entries(cache, lists, count, trains, find_slots);
    idm_status status = IDM_OK;
    for (int i = 0; i < count; i++)
        if (!list_missing(&lists[i])) status = idm_out_of_memory(error, "the tables' cache");
    if (!cache->announced) idm_backing_end_read_ahead(cache->backing);
    for (idm_cached_shard *shard = cache->shards; shard; shard = shard->next) {
        if (status == IDM_OK) status = bring_in(shard, trains, was_announced, error);
        give_up_missing(shard);
    }
    IDM_TRY(status);
    for_all_entries(cache, lists, count, trains, find_new_slots);
    return cache->announced ? IDM_OK : idm_backing_trim(cache->backing, error);
}

void idm_cache_announce(idm_cache *cache, const idm_wanted_rows *lists, int count,
                        const idm_lease *lease) {
    cache->announced = lease;
    idm_backing_end_read_ahead(cache->backing);
    for (const idm_wanted_rows *list = lists; list < lists + count; list++) {
        for (int64_t i = 0; i < list->count; i++) {
            __builtin_prefetch(entry_of(list, idm_min(i + PREFETCH_DISTANCE, list->count - 1)));
            const uint32_t *entry = entry_of(list, i);
            if (!entry || *entry != IDM_ROW_IS_STORED) continue;
            const idm_cached_shard *shard = list->shards[list->ids[i].shard];
            idm_backing_announce(cache->backing, &shard->segments, entry - shard->directory);
        }
    }
    idm_backing_begin_read_ahead(cache->backing);
}
