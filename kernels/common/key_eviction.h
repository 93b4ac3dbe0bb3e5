/* The passes of an eviction, for one map or one item of it.
 *
 * Each page of a map knows its oldest step, so a pass reads only the pages that matter. For
 * max_rows, each rank lists enough of its oldest keys to hold the whole excess. The ranks then find
 * the cutoff's step byte by byte, from counts that they gather. They own ranges of the order, so
 * the tie within that step is left to the one rank in whose range it ends. */
#ifndef IDM_KERNELS_COMMON_KEY_EVICTION_H
#define IDM_KERNELS_COMMON_KEY_EVICTION_H

#include <string.h>

#include "kernels/common/key_map.h"

IDM_INLINE const idm_mapped_table *idm_evicting_table(const idm_eviction_args *args, int64_t m) {
    return &args->tables[args->maps[m] / 2];
}

IDM_INLINE const idm_key_map *idm_evicting_map(const idm_eviction_args *args, int64_t m) {
    const idm_mapped_table *table = idm_evicting_table(args, m);
    return args->maps[m] % 2 ? &table->waiting : &table->rows;
}

/* Bins that widen with the distance, eight to each power of two. */
IDM_INLINE int64_t idm_distance_bin(int64_t distance) {
    if (distance < 8) return idm_max(distance, 0);
    const int shift = idm_highest_bit((uint64_t)distance) - 3;
    return 8 * (int64_t)shift + (distance >> shift);
}

IDM_INLINE int64_t idm_last_distance_in(int64_t bin) {
    return bin < 8 ? bin : ((bin % 8 + 9) << (bin / 8 - 1)) - 1;
}

IDM_INLINE int64_t idm_bin_of_ranks(const idm_eviction_args *args, int64_t m, int64_t bin,
                                    int64_t ranks) {
    int64_t sum = 0;
    for (int64_t rank = 0; rank < ranks; rank++)
        sum += args->all_bins[(rank * args->map_count + m) * IDM_KEY_BINS + bin];
    return sum;
}

/* Returns the first bin that brings the sum to `*count`, and takes those before it from that. */
IDM_INLINE int64_t idm_pick_bin(const uint32_t *bins, int64_t *count) {
    int64_t bin = 0;
    for (; bin < IDM_KEY_BINS - 1 && bins[bin] < *count; bin++) *count -= bins[bin];
    return bin;
}

IDM_INLINE void idm_pick_step(const idm_eviction_args *args, int64_t m, idm_key_cutoff *cutoff) {
    int64_t bin = 0;
    for (; bin < IDM_KEY_BINS - 1; bin++) {
        const int64_t keys = idm_bin_of_ranks(args, m, bin, args->ranks);
        if (keys >= cutoff->excess) break;
        cutoff->excess -= keys;
    }
    cutoff->step |= bin << args->shift;
    if (args->shift > 0) return;
    cutoff->floor = cutoff->step;
    cutoff->excess -= idm_bin_of_ranks(args, m, bin, args->rank);
    cutoff->is_found = cutoff->excess <= 0 || cutoff->excess >= args->bins[m * IDM_KEY_BINS + bin];
    cutoff->step -= cutoff->excess <= 0;
    cutoff->order = cutoff->is_found ? UINT64_MAX : 0;
}

IDM_INLINE void idm_pick_order(const uint32_t *bins, int shift, idm_key_cutoff *cutoff) {
    const int64_t bin = idm_pick_bin(bins, &cutoff->excess);
    cutoff->order |= (uint64_t)bin << shift;
    cutoff->is_found = cutoff->excess == bins[bin];
    if (cutoff->is_found) cutoff->order |= ((uint64_t)1 << shift) - 1;
}

/* Hopes for 2^shift keys from each of the oldest pages, of which one is certain. */
IDM_INLINE void idm_find_bound(const uint32_t *bins, int shift, idm_key_cutoff *cutoff) {
    int64_t pages = ((cutoff->excess - 1) >> shift) + 1;
    const int64_t bound = cutoff->floor + idm_last_distance_in(idm_pick_bin(bins, &pages));
    cutoff->lists = cutoff->candidates < cutoff->excess && bound > cutoff->bound;
    if (!cutoff->lists) return;
    cutoff->bound = bound;
    cutoff->candidates = 0;
}

/* The passes that take each map as a whole. Those that read the bins leave them zeros. */
IDM_INLINE void idm_decide_for_map(const idm_eviction_args *args, int64_t m) {
    const idm_mapped_table *table = idm_evicting_table(args, m);
    idm_key_cutoff *cutoff = &args->cutoffs[m];
    uint32_t *bins = args->bins + m * IDM_KEY_BINS;
    if (args->pass == IDM_EVICT_SET_IDLE) {
        cutoff->step = table->evict_after ? idm_max(args->step - table->evict_after, 0) : 0;
        cutoff->floor = idm_max(cutoff->floor, cutoff->step);
        cutoff->order = UINT64_MAX;
        cutoff->evicts = true;
        return;
    }
    if (args->pass == IDM_EVICT_TELL_SIZE) {
        bins[0] = (uint32_t)idm_evicting_map(args, m)->counters->taken;
        return;
    }
    if (args->pass == IDM_EVICT_FIND_EXCESS) {
        cutoff->excess = idm_bin_of_ranks(args, m, 0, args->ranks) - table->max_rows;
        cutoff->evicts = table->max_rows > 0 && cutoff->excess > 0;
        cutoff->is_found = !cutoff->evicts;
        cutoff->step = cutoff->bound = cutoff->candidates = bins[0] = 0;
        return;
    }
    if (cutoff->is_found) return;
    if (args->pass == IDM_EVICT_FIND_BOUND) {
        idm_find_bound(bins, args->shift, cutoff);
        if (args->shift > 0) return;
    } else if (args->pass == IDM_EVICT_PICK_STEP) {
        idm_pick_step(args, m, cutoff);
    } else {
        idm_pick_order(bins, args->shift, cutoff);
    }
    for (int bin = 0; bin < IDM_KEY_BINS; bin++) bins[bin] = 0;
}

/* How many pages or candidates the other passes visit. */
IDM_INLINE int64_t idm_items_to_visit(const idm_eviction_args *args, int64_t m) {
    const idm_key_cutoff *cutoff = &args->cutoffs[m];
    if (args->pass == IDM_EVICT_SWEEP ? !cutoff->evicts : cutoff->is_found) return 0;
    if (args->pass == IDM_EVICT_LIST_CANDIDATES && !cutoff->lists) return 0;
    return args->pass >= IDM_EVICT_COUNT_STEPS ? cutoff->candidates
                                               : idm_evicting_map(args, m)->capacity / IDM_KEY_PAGE;
}

/* Returns a bit for each of a page's keys whose step is `last` or earlier. Less 1, the step of a
 * free number is above all others. This loop and the next function's suit a vectoriser. */
IDM_INLINE uint64_t idm_keys_up_to(const int32_t *steps, int64_t last) {
    const uint32_t end = (uint32_t)idm_min(last, INT32_MAX);
    uint8_t flags[IDM_KEY_PAGE];
    for (int i = 0; i < IDM_KEY_PAGE; i++) flags[i] = (uint32_t)steps[i] - 1 < end;
    uint64_t keys = 0;
    for (int i = 0; i < IDM_KEY_PAGE; i += 8) {
        uint64_t word = 0;
        memcpy(&word, flags + i, sizeof word);
        keys |= word * 0x0102040810204080u >> 56 << i;
    }
    return keys;
}

IDM_INLINE int32_t idm_oldest_step(const int32_t *steps) {
    uint32_t least = UINT32_MAX;
    for (int i = 0; i < IDM_KEY_PAGE; i++)
        least = (uint32_t)steps[i] - 1 < least ? (uint32_t)steps[i] - 1 : least;
    return (int32_t)(least + 1);
}

IDM_INLINE void idm_sweep_page(const idm_key_map *map, int64_t last_step, uint64_t last_order,
                               int64_t page) {
    const int64_t first = page * IDM_KEY_PAGE;
    int32_t *steps = map->steps + first;
    uint64_t gone = last_step > 0 ? idm_keys_up_to(steps, last_step) : 0;
    int64_t count = 0;
    for (uint64_t rest = gone; rest != 0; rest &= rest - 1) {
        const int i = idm_lowest_bit(rest);
        const int64_t key = map->keys[first + i];
        if (steps[i] == last_step && idm_key_order(key) > last_order) {
            gone ^= (uint64_t)1 << i;
            continue;
        }
        idm_fetch_bucket(map, key);
        steps[i] = 0;
        count++;
    }
    map->oldest[page] = idm_oldest_step(steps);
    if (count == 0) return;
    idm_atomic_add64(&map->counters->totals.evicted, count);
    for (uint32_t *place = idm_free_places(map, count); gone != 0; gone &= gone - 1) {
        idm_vacate_bucket(map, first + idm_lowest_bit(gone));
        *place++ = (uint32_t)(first + idm_lowest_bit(gone));
    }
}

/* There are no more candidates than keys, so they fit below the stack of free numbers. */
IDM_INLINE void idm_list_page(const idm_key_map *map, idm_key_cutoff *cutoff, int64_t page) {
    const int64_t first = page * IDM_KEY_PAGE;
    uint64_t chosen = idm_keys_up_to(map->steps + first, cutoff->bound);
    uint32_t count = 0;
    for (uint64_t rest = chosen; rest != 0; rest &= rest - 1) count++;
    for (uint32_t *place = map->free + idm_atomic_add32(&cutoff->candidates, count); chosen != 0;
         chosen &= chosen - 1)
        *place++ = (uint32_t)(first + idm_lowest_bit(chosen));
}

/* `point` is a copy of `*cutoff`, and `tally` counts into the map's bins. */
IDM_INLINE void idm_visit_item(idm_eviction_pass pass, int shift, const idm_key_map *map,
                               const idm_key_cutoff *point, idm_key_cutoff *cutoff, int64_t item,
                               idm_tally tally) {
    if (pass < IDM_EVICT_COUNT_STEPS) {
        const int32_t oldest = map->oldest[item];
        if (oldest == 0) return;
        if (pass == IDM_EVICT_COUNT_PAGES)
            idm_tally_add(tally, idm_distance_bin(oldest - point->floor), 1);
        else if (pass == IDM_EVICT_SWEEP && oldest <= point->step)
            idm_sweep_page(map, point->step, point->order, item);
        else if (pass == IDM_EVICT_LIST_CANDIDATES && oldest <= point->bound)
            idm_list_page(map, cutoff, item);
        return;
    }
    const int64_t number = map->free[item], step = map->steps[number];
    const bool by_step = pass == IDM_EVICT_COUNT_STEPS;
    if (!by_step && step != point->step) return;
    const uint64_t digits = (by_step ? (uint64_t)step : idm_key_order(map->keys[number])) >> shift;
    const uint64_t found = (by_step ? (uint64_t)point->step : point->order) >> shift;
    if (digits / IDM_KEY_BINS == found / IDM_KEY_BINS)
        idm_tally_add(tally, (int64_t)(digits % IDM_KEY_BINS), 1);
}

#endif
