#include "tools/draft/tally.h"

#include "base/alloc.h"

enum { FIRST_CAPACITY = 16 };

static bool is_kept(uint64_t hash, int level) { return hash <= UINT64_MAX >> level; }

static idm_tallied *slot_of(const idm_tally *tally, uint64_t hash) {
    const uint64_t mask = (uint64_t)tally->capacity - 1;
    uint64_t at = hash & mask;
    while (tally->slots[at].count > 0 && tally->slots[at].hash != hash) at = (at + 1) & mask;
    return &tally->slots[at];
}

static idm_status rebuild(idm_tally *tally, int64_t capacity, int level, idm_error *error) {
    idm_tally built = *tally;
    built.slots = idm_calloc(capacity, sizeof *built.slots);
    if (!built.slots) return idm_out_of_memory(error, "a column's values");
    built.capacity = capacity;
    built.level = level;
    built.kept = 0;
    for (int64_t i = 0; i < tally->capacity; i++) {
        if (tally->slots[i].count == 0 || !is_kept(tally->slots[i].hash, level)) continue;
        *slot_of(&built, tally->slots[i].hash) = tally->slots[i];
        built.kept++;
    }
    free(tally->slots);
    *tally = built;
    return IDM_OK;
}

idm_status idm_tally_add(idm_tally *tally, idm_tallied value, idm_error *error) {
    tally->occurrences++;
    if (!is_kept(value.hash, tally->level)) return IDM_OK;
    if (4 * tally->kept >= 3 * tally->capacity)
        IDM_TRY(rebuild(tally, idm_max(2 * tally->capacity, FIRST_CAPACITY), tally->level, error));
    idm_tallied *slot = slot_of(tally, value.hash);
    if (slot->count > 0) {
        slot->count += value.count;
        slot->positives += value.positives;
        return IDM_OK;
    }
    *slot = value;
    tally->kept++;
    while (tally->kept > tally->limit)
        IDM_TRY(rebuild(tally, tally->capacity, tally->level + 1, error));
    return IDM_OK;
}

int64_t idm_tally_distinct(const idm_tally *tally) {
    return idm_min(idm_size_mul(tally->kept, (int64_t)1 << tally->level), tally->occurrences);
}

static int64_t count_kept(const idm_tally *tally, int level) {
    int64_t count = 0;
    for (int64_t i = 0; i < tally->capacity; i++)
        count += tally->slots[i].count > 0 && is_kept(tally->slots[i].hash, level);
    return count;
}

double idm_tally_overlap(const idm_tally *a, const idm_tally *b) {
    if (a->kept > b->kept) return idm_tally_overlap(b, a);
    int64_t both = 0;
    for (int64_t i = 0; i < a->capacity; i++)
        both += a->slots[i].count > 0 && slot_of(b, a->slots[i].hash)->count > 0;
    if (both == 0) return 0.0;
    return (double)both / (double)(count_kept(a, b->level) + count_kept(b, a->level) - both);
}
