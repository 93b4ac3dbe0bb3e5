/* Eviction by the clock algorithm, whose hand goes round the rows and not the slots. So a sweep's
 * victims are neighbours in the file, and leave in a few large writes. A row that is named only
 * once goes when the hand first reaches it. */
#include "base/error.h"
#include "store/cached_shard.h"

/* A sweep frees up to this many slots to spare, so that not every fetch needs one. */
enum { SPARE_SLOTS = 4096, LEAST_GROWTH = 1024 };

static bool must_stay(const idm_cache *cache, idm_slot_use use) {
    return cache->now - use.used <= cache->used_age ||
           (use.trained && cache->now - use.trained <= cache->trained_age);
}

static void drop_row(idm_cached_shard *self, int64_t row) {
    const uint32_t slot = (uint32_t)idm_slot_in(self->directory[row]);
    self->directory[row] &= IDM_ROW_IS_STORED;
    self->resident[row / 64] &= ~((uint64_t)1 << row % 64);
    self->uses[slot].used = self->first_freed;
    self->first_freed = slot;
    self->freed++;
}

/* Stores and drops the first `count` of the cache's `chunk_rows`. */
static idm_status write_back(idm_cached_shard *self, int64_t count, idm_error *error) {
    idm_cache *cache = self->cache;
    if (count == 0) return IDM_OK;
    idm_chunk chunk;
    IDM_TRY(idm_staging_begin(cache->staging, count, self->stride, &chunk, error));
    for (int64_t i = 0; i < count; i++)
        chunk.slots[i] = idm_slot_in(self->directory[cache->chunk_rows[i]]);
    IDM_TRY(idm_staging_gather(cache->staging, &chunk, self->arrays, error));
    IDM_TRY(idm_cached_store(self, &chunk, error));
    for (int64_t i = 0; i < count; i++) drop_row(self, cache->chunk_rows[i]);
    return IDM_OK;
}

/* The first row from `row` on that has a slot, or the number of rows. */
static int64_t next_resident(const idm_cached_shard *self, int64_t row) {
    int64_t word = row / 64;
    uint64_t bits = self->resident[word] & ~(uint64_t)0 << row % 64;
    while (!bits && word < self->rows / 64) bits = self->resident[++word];
    return bits ? word * 64 + idm_lowest_bit(bits) : self->rows;
}

/* Moves the hand until `wanted` slots are free, or it has passed `*visits` rows. */
static idm_status sweep(idm_cached_shard *self, int64_t wanted, int64_t *visits, idm_error *error) {
    idm_cache *cache = self->cache;
    const int64_t most = idm_chunk_rows(cache->staging, self->stride);
    int64_t changed = 0;
    while (*visits > 0 && changed < most && idm_free_slots(self) + changed < wanted) {
        const int64_t row = next_resident(self, self->hand);
        self->hand = row < self->rows ? row + 1 : 0;
        --*visits;
        if (row == self->rows) break;
        uint32_t *entry = &self->directory[row];
        if (*entry & IDM_ROW_WAS_REUSED) {
            *entry &= ~IDM_ROW_WAS_REUSED;
            continue;
        }
        const idm_slot_use use = self->uses[idm_slot_in(*entry)];
        if (must_stay(cache, use)) continue;
        if (use.trained)
            cache->chunk_rows[changed++] = row;
        else
            drop_row(self, row);
    }
    return write_back(self, changed, error);
}

/* A keyed shard doubles its slots for as long as the pooled budget lasts. */
static idm_status take_budget(idm_cached_shard *self, int64_t count, idm_error *error) {
    idm_cache *cache = self->cache;
    const int64_t wanted = idm_max(idm_max(self->slots, 2 * count), LEAST_GROWTH);
    const int64_t allowed =
        idm_min(cache->pooled_budget / self->stride, IDM_SLOT_BITS - 1 - self->slots);
    const int64_t more = idm_min(wanted, allowed);
    if (more <= self->slots / 64) return IDM_OK;
    IDM_TRY(idm_cached_resize(self, self->slots + more, error));
    cache->pooled_budget -= more * self->stride;
    return IDM_OK;
}

idm_status idm_cached_make_room(idm_cached_shard *self, int64_t count, idm_error *error) {
    if (self->shard->has_zero_row && idm_free_slots(self) < count)
        IDM_TRY(take_budget(self, count, error));
    if (idm_free_slots(self) >= count) return IDM_OK;
    const int64_t wanted = count + idm_min(self->slots / 64, SPARE_SLOTS);
    /* After two rounds, only the rows that must stay are left. */
    int64_t visits = 2 * (self->slots - idm_free_slots(self) + 1);
    while (visits > 0 && idm_free_slots(self) < wanted)
        IDM_TRY(sweep(self, wanted, &visits, error));
    if (idm_free_slots(self) >= count) return IDM_OK;
    const int64_t needed = self->slots - idm_free_slots(self) + count;
    return idm_cached_resize(self, needed + needed / 4, error);
}
