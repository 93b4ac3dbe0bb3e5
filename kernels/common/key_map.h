/* Finds, inserts and removes the keys of an idm_key_map, for many threads at once.
 *
 * The threads have distinct keys. Finds and removals may share a pass. Insertions take a pass of
 * their own, since they fill a bucket and its key in two steps. */
#ifndef IDM_KERNELS_COMMON_KEY_MAP_H
#define IDM_KERNELS_COMMON_KEY_MAP_H

#include "kernels/common/atomics.h"
#include "kernels/key_ops.h"

#define IDM_EMPTY_BUCKET 0u
#define IDM_VACATED_BUCKET UINT32_MAX
#define IDM_STALE_PAGE UINT32_MAX

/* Keys that are close in the canonical order, as those of one rank or one part of a file are, must
 * not be close in the buckets. So this is another mix than idm_key_order. */
IDM_INLINE uint64_t idm_key_hash(int64_t key) {
    return idm_draw(0x6a09e667f3bcc908u, (uint64_t)key);
}

IDM_INLINE int64_t idm_hash_place(uint64_t hash, int64_t places) {
    return (int64_t)((hash >> 32) * (uint64_t)places >> 32);
}

IDM_INLINE int64_t idm_next_place(int64_t place, int64_t places) {
    return place + 1 < places ? place + 1 : 0;
}

IDM_INLINE uint32_t idm_bucket_tag(const idm_key_map *map, uint64_t hash) {
    return (uint32_t)(hash << map->number_bits);
}

/* Goes on from `place` to the next bucket with the hash's tag, and returns its number, or 0. */
IDM_INLINE int64_t idm_probe(const idm_key_map *map, uint64_t hash, int64_t *place) {
    const uint32_t tag = idm_bucket_tag(map, hash);
    for (;; *place = idm_next_place(*place, map->bucket_count)) {
        const uint32_t bucket = idm_atomic_load(map->buckets + *place);
        if (bucket == IDM_EMPTY_BUCKET) return 0;
        if ((uint64_t)(bucket ^ tag) >> map->number_bits == 0 && bucket != IDM_VACATED_BUCKET)
            return bucket ^ tag;
    }
}

/* A CPU starts to fetch the key's bucket. A GPU has other threads to run meanwhile. */
IDM_INLINE void idm_fetch_bucket(const idm_key_map *map, int64_t key) {
#ifdef __CUDA_ARCH__
    (void)map, (void)key;
#else
    if (map->buckets)
        __builtin_prefetch(map->buckets + idm_hash_place(idm_key_hash(key), map->bucket_count));
#endif
}

/* Returns the key's number, or 0. */
IDM_INLINE int64_t idm_find_key(const idm_key_map *map, int64_t key) {
    const uint64_t hash = idm_key_hash(key);
    for (int64_t place = idm_hash_place(hash, map->bucket_count);;
         place = idm_next_place(place, map->bucket_count)) {
        const int64_t number = idm_probe(map, hash, &place);
        if (number == 0 || map->keys[number] == key) return number;
    }
}

IDM_INLINE void idm_fill_bucket(const idm_key_map *map, int64_t key, int64_t number) {
    const uint64_t hash = idm_key_hash(key);
    const uint32_t mine = idm_bucket_tag(map, hash) | (uint32_t)number;
    for (int64_t place = idm_hash_place(hash, map->bucket_count);;
         place = idm_next_place(place, map->bucket_count)) {
        const uint32_t bucket = idm_atomic_load(map->buckets + place);
        if ((bucket == IDM_EMPTY_BUCKET || bucket == IDM_VACATED_BUCKET) &&
            idm_atomic_swap_if(map->buckets + place, bucket, mine) == bucket)
            return;
    }
}

/* Sets a key's step to 0 or to the latest, and returns the one that it had. */
IDM_INLINE int32_t idm_set_key_step(const idm_key_map *map, int64_t number, int32_t step) {
    const int32_t old = map->steps[number];
    map->steps[number] = step;
    if (!map->oldest) return old;
    uint32_t *page = (uint32_t *)map->oldest + number / IDM_KEY_PAGE;
    const uint32_t oldest = idm_atomic_load(page);
    if (oldest == 0 || oldest == (uint32_t)old) idm_atomic_store(page, IDM_STALE_PAGE);
    return old;
}

/* Returns the new key's number. Its step is still 0. */
IDM_INLINE int64_t idm_insert_key(const idm_key_map *map, int64_t key) {
    const int64_t position = idm_atomic_add64(&map->counters->taken, 1);
    const int64_t number = map->free[position] ? map->free[position] : position + 1;
    map->keys[number] = key;
    idm_fill_bucket(map, key, number);
    return number;
}

/* Takes `count` places on the stack of free numbers, and returns the first. */
IDM_INLINE uint32_t *idm_free_places(const idm_key_map *map, int64_t count) {
    idm_atomic_add64(&map->counters->removed, count);
    return map->free + idm_atomic_add64(&map->counters->taken, -count) - count;
}

IDM_INLINE void idm_vacate_bucket(const idm_key_map *map, int64_t number) {
    const uint64_t hash = idm_key_hash(map->keys[number]);
    const uint32_t mine = idm_bucket_tag(map, hash) | (uint32_t)number;
    int64_t place = idm_hash_place(hash, map->bucket_count);
    while (idm_atomic_load(map->buckets + place) != mine)
        place = idm_next_place(place, map->bucket_count);
    idm_atomic_store(map->buckets + place, IDM_VACATED_BUCKET);
}

IDM_INLINE void idm_remove_key(const idm_key_map *map, int64_t number) {
    idm_vacate_bucket(map, number);
    idm_set_key_step(map, number, 0);
    *idm_free_places(map, 1) = (uint32_t)number;
}

/* One number's part in a rebuild, which starts from empty buckets. */
IDM_INLINE void idm_reenter_key(const idm_key_map *map, int64_t number) {
    if (map->steps[number] == 0) return;
    idm_fill_bucket(map, map->keys[number], number);
    uint32_t *page = map->oldest ? (uint32_t *)map->oldest + number / IDM_KEY_PAGE : NULL;
    if (page && idm_atomic_load(page) == 0) idm_atomic_store(page, IDM_STALE_PAGE);
}

#endif
