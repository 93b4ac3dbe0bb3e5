/* What the key ops do for one item of a batch: an id, a distinct id, a fresh one or a shard. Each
 * backend runs these over all the items of a pass, in any order. */
#ifndef IDM_KERNELS_COMMON_KEY_BATCH_H
#define IDM_KERNELS_COMMON_KEY_BATCH_H

#include "kernels/common/key_map.h"

/* Names the ids lane, lane + lanes, ... of a bag, whose slot is `slot`. */
IDM_INLINE void idm_name_ids_of_bag(const idm_key_args *args, int64_t bag, int64_t slot,
                                    int64_t lane, int64_t lanes) {
    const idm_bags *bags = &args->bags;
    const uint32_t shard = (uint32_t)bags->slots[slot].shard;
    const int64_t end = bags->offsets[bag + 1];
    for (int64_t i = bags->offsets[bag] + lane; i < end; i += lanes) {
        const idm_named_id named = {bags->ids[i], shard, 1};
        args->ids.named[i] = named;
    }
}

IDM_INLINE int64_t idm_place_in_set(const idm_distinct_ids *ids, idm_named_id named) {
    return idm_hash_place(idm_draw(named.shard, (uint64_t)named.id), idm_id_set_size(ids->count));
}

/* Returns the place of the first id to enter the set, of those that equal id `i`. */
IDM_INLINE uint32_t idm_first_equal(const idm_distinct_ids *ids, int64_t i) {
    const idm_named_id named = ids->named[i];
    for (int64_t place = idm_place_in_set(ids, named);;
         place = idm_next_place(place, idm_id_set_size(ids->count))) {
        uint32_t entry = idm_atomic_load(ids->set + place);
        if (entry == 0) entry = idm_atomic_swap_if(ids->set + place, 0, (uint32_t)i + 1);
        if (entry == 0) return (uint32_t)i;
        const idm_named_id other = ids->named[entry - 1];
        if (other.id == named.id && other.shard == named.shard) return entry - 1;
    }
}

IDM_INLINE void idm_list_id(const idm_distinct_ids *ids, int64_t i, uint32_t number,
                            idm_tally tally) {
    const idm_named_id named = {ids->named[i].id, ids->named[i].shard, 0};
    ids->numbers[i] = number;
    ids->distinct[number] = named;
    idm_tally_add(tally, idm_tally_of(named.shard, IDM_TALLY_KEYS), 1);
}

/* idm_key_of gives the result the id's owner, and as its row the place of an equal id. */
IDM_INLINE void idm_make_sort_id(const idm_key_args *args, int64_t i, idm_tally tally) {
    (void)tally;
    const idm_named_id named = args->ids.named[i];
    const idm_mapped_table *table = &args->ids.tables[named.shard];
    const uint32_t owners = (uint32_t)args->layout.owners;
    const int64_t owner = table->keyed ? idm_key_owner(idm_key_order(named.id), owners)
                                       : (named.id + table->first_owner) % owners;
    ((int64_t *)args->out)[i] = (int64_t)idm_first_equal(&args->ids, i) * owners +
                                ((uint32_t)owner + owners - named.shard % owners) % owners;
}

IDM_INLINE void idm_name_request(const idm_key_args *args, int64_t group, idm_tally tally) {
    (void)tally;
    const idm_groups *groups = &args->groups;
    idm_named_id request = args->ids.named[idm_key_row(&args->layout, groups->keys[group])];
    request.occurrences = (uint32_t)(groups->starts[group + 1] - groups->starts[group]);
    ((idm_named_id *)args->out)[group] = request;
}

IDM_INLINE void idm_mark_fresh(const idm_distinct_ids *ids, int64_t number, idm_id_mark mark) {
    ids->marks[number] = (uint8_t)mark;
    ids->fresh[idm_atomic_add32(ids->tallies + IDM_TALLY_FRESH, 1)] = (uint32_t)number;
}

/* A row that is written from outside skips the wait for admission. */
IDM_INLINE void idm_admit_at_once(const idm_key_args *args, int64_t number, int64_t row) {
    const idm_named_id named = args->ids.distinct[number];
    const idm_mapped_table *table = &args->ids.tables[named.shard];
    if (row != 0) {
        idm_set_key_step(&table->rows, row, args->step);
        return;
    }
    const int64_t waiting = table->admit_after > 1 ? idm_find_key(&table->waiting, named.id) : 0;
    if (waiting != 0) idm_remove_key(&table->waiting, waiting);
    idm_mark_fresh(&args->ids, number, IDM_ID_ADMITTED);
}

IDM_INLINE void idm_find_row(const idm_key_args *args, int64_t number, idm_tally tally) {
    (void)tally;
    const idm_distinct_ids *ids = &args->ids;
    const idm_named_id named = ids->distinct[number];
    const idm_mapped_table *table = &ids->tables[named.shard];
    const int64_t row =
        table->keyed ? idm_find_key(&table->rows, named.id) : named.id / table->row_step;
    ids->rows[number] = row;
    ids->marks[number] = IDM_ID_KNOWN;
    if (!table->keyed) return;
    if (args->step > 0) {
        idm_admit_at_once(args, number, row);
    } else if (row != 0 && (args->none_held || table->rows.steps[row] > 0)) {
        return;
    } else if (!args->trains || table->admit_after > 1) {
        ids->rows[number] = 0;
        ids->marks[number] = IDM_ID_UNKNOWN;
    } else if (row != 0) {
        table->rows.steps[row]--;
        ids->marks[number] = IDM_ID_HELD;
    } else {
        idm_mark_fresh(ids, number, IDM_ID_HELD);
    }
}

IDM_INLINE void idm_insert_fresh(const idm_key_args *args, int64_t fresh, idm_tally tally) {
    (void)tally;
    const idm_distinct_ids *ids = &args->ids;
    const int64_t number = ids->fresh[fresh];
    const idm_named_id named = ids->distinct[number];
    const idm_mapped_table *table = &ids->tables[named.shard];
    const uint8_t mark = ids->marks[number];
    const idm_key_map *map = mark == IDM_ID_WAITS ? &table->waiting : &table->rows;
    const int64_t taken = idm_insert_key(map, named.id);
    if (mark == IDM_ID_HELD)
        map->steps[taken] = -1;
    else
        idm_set_key_step(map, taken, args->step);
    if (mark == IDM_ID_WAITS)
        map->counts[taken] = named.occurrences;
    else
        ids->rows[number] = taken;
    if (mark == IDM_ID_ADMITTED) idm_atomic_add64(&map->counters->totals.admitted, 1);
}

/* Starts the columns lane, lane + lanes, ... of a fresh row. */
IDM_INLINE void idm_start_row(const idm_key_args *args, int64_t fresh, int64_t lane,
                              int64_t lanes) {
    const idm_distinct_ids *ids = &args->ids;
    const int64_t number = ids->fresh[fresh];
    if (ids->marks[number] == IDM_ID_WAITS) return;
    const idm_named_id named = ids->distinct[number];
    const idm_mapped_table *table = &ids->tables[named.shard];
    const idm_shard *shard = &args->shards.items[named.shard];
    const int64_t slot = ids->slots[number], dim = shard->dim;
    const uint64_t key = idm_draw(table->init_key, (uint64_t)named.id);
    const float center = table->init_center, bound = table->init_bound;
    const idm_dtype dtype = shard->dtype;
    void *weights = shard->weights;
    const bool is_plain = dtype == IDM_FP32 && center == 0.0f && bound != 0.0f;
    for (int64_t column = lane; is_plain && column < dim; column += lanes)
        ((float *)weights)[slot * dim + column] = idm_initial_weight(key, column, bound);
    for (int64_t column = lane; !is_plain && column < dim; column += lanes) {
        const float drawn = bound != 0.0f ? idm_initial_weight(key, column, bound) : 0.0f;
        idm_narrow(weights, dtype, slot * dim + column, idm_centered(drawn, center));
    }
    for (int i = 0; i < IDM_MAX_STATES; i++) {
        const int64_t width = table->state_widths[i];
        float *state = shard->state[i];
        for (int64_t column = lane; column < width; column += lanes)
            state[slot * width + column] = 0.0f;
    }
    if (lane == 0) shard->names[slot] = named.id;
}

IDM_INLINE void idm_rewrite_slot(const idm_key_args *args, int64_t i, idm_tally tally) {
    (void)tally;
    const idm_distinct_ids *ids = &args->ids;
    const int bits = args->layout.row_bits;
    const uint64_t shard = bits ? (uint64_t)ids->named[i].shard << bits : 0;
    ((uint64_t *)args->out)[i] = shard | (uint64_t)ids->slots[ids->numbers[ids->firsts[i]]];
}

IDM_INLINE void idm_write_slot(const idm_key_args *args, int64_t i, idm_tally tally) {
    const idm_distinct_ids *ids = &args->ids;
    const idm_named_id named = ids->named[i];
    const int64_t number = ids->numbers[ids->firsts[i]];
    const uint8_t mark = ids->marks[number];
    idm_rewrite_slot(args, i, tally);
    idm_tally_add(tally, idm_tally_of(named.shard, IDM_TALLY_IDS), named.occurrences);
    if (mark == IDM_ID_KNOWN) return;
    idm_tally_add(tally, idm_tally_of(named.shard, IDM_TALLY_UNKNOWN), named.occurrences);
    if (mark == IDM_ID_UNKNOWN && args->trains)
        idm_atomic_add32(&ids->distinct[number].occurrences, named.occurrences);
}

/* Counts a key that had no row in the forward pass. */
IDM_INLINE void idm_count_waiting(const idm_key_args *args, int64_t number) {
    const idm_named_id named = args->ids.distinct[number];
    const idm_mapped_table *table = &args->ids.tables[named.shard];
    const idm_key_map *map = &table->waiting;
    const int64_t waiting = idm_find_key(map, named.id);
    /* Another lookup of this update may have admitted it. */
    if (waiting == 0 && idm_find_key(&table->rows, named.id) != 0) return;
    const int64_t count = (int64_t)named.occurrences + (waiting != 0 ? map->counts[waiting] : 0);
    if (count >= table->admit_after) {
        if (waiting != 0) idm_remove_key(map, waiting);
        idm_mark_fresh(&args->ids, number, IDM_ID_ADMITTED);
    } else if (waiting != 0) {
        map->counts[waiting] = (uint32_t)count;
        idm_set_key_step(map, waiting, args->step);
    } else {
        idm_mark_fresh(&args->ids, number, IDM_ID_WAITS);
    }
}

IDM_INLINE void idm_commit_id(const idm_key_args *args, int64_t number, idm_tally tally) {
    const idm_distinct_ids *ids = &args->ids;
    const uint32_t shard = ids->distinct[number].shard;
    const idm_mapped_table *table = &ids->tables[shard];
    if (!table->keyed) return;
    if (ids->marks[number] == IDM_ID_UNKNOWN)
        idm_count_waiting(args, number);
    else if (idm_set_key_step(&table->rows, ids->rows[number], args->step) < 0)
        idm_tally_add(tally, idm_tally_of(shard, IDM_TALLY_ADMITTED), 1);
}

IDM_INLINE void idm_release_id(const idm_key_args *args, int64_t number, idm_tally tally) {
    (void)tally;
    const idm_distinct_ids *ids = &args->ids;
    if (ids->marks[number] != IDM_ID_HELD) return;
    const idm_key_map *map = &ids->tables[ids->distinct[number].shard].rows;
    const int64_t row = ids->rows[number];
    /* Another lookup's update may have admitted the row. */
    if (map->steps[row] < 0 && ++map->steps[row] == 0) idm_remove_key(map, row);
}

IDM_INLINE void idm_add_tallies(const idm_key_args *args, int64_t shard, idm_tally tally) {
    (void)tally;
    const idm_mapped_table *table = &args->ids.tables[shard];
    if (!table->keyed) return;
    const uint32_t *mine = args->ids.tallies + idm_tally_of(shard, 0);
    idm_key_counters *counters = table->rows.counters;
    counters->totals.admitted += mine[IDM_TALLY_ADMITTED];
    *(args->trains ? &counters->totals.ids : &counters->inference_ids) += mine[IDM_TALLY_IDS];
    *(args->trains ? &counters->totals.unknown_ids : &counters->inference_unknown_ids) +=
        mine[IDM_TALLY_UNKNOWN];
}

#endif
