#include "kernels/cpu/forward/bags.h"

#include "kernels/cpu/forward/cuts.h"
#include "kernels/cpu/forward/id_lists.h"

static bool bags_from_offsets(const idm_segments *s, int64_t end_segment, idm_bag_range *bags) {
    const int64_t first = bags->first_segment, base = bags->first_entry;
    const int64_t most = idm_min(first + IDM_WINDOW, end_segment);
    const int64_t count =
        idm_search(s->given, first + 1, most + 1, base + IDM_WINDOW + 1) - first - 1;
    if (!IDM_ISA(idm_given_valid)(s, first, first + idm_max(count, 1) + 1)) return false;
    const idm_integers given = s->given;
    int32_t *restrict offsets = bags->offsets;
    for (int64_t b = 0; b <= count; b++)
        offsets[b] = (int32_t)(idm_integer_at(given, first + b) - base);
    bags->count = count;
    return true;
}

/* Where the id changes, a bag ends and any empty ones after it. Writing a few offsets too many,
 * which later changes overwrite, saves a branch that depends on the data. */
IDM_INLINE void spread_changes(idm_integers ids, const idm_bag_range bags, const int32_t *changes,
                               int64_t change_count, int32_t entries) {
    typedef int32_t quad __attribute__((vector_size(16)));
    int32_t *restrict offsets = bags.offsets;
    int64_t done = 0;
    for (int64_t c = -1; c < change_count; c++) {
        const int32_t at = c < 0 ? 0 : changes[c] + 1;
        const int64_t next = idm_integer_at(ids, bags.first_entry + at) - bags.first_segment + 1;
        const quad copies = {at, at, at, at};
        do {
            memcpy(offsets + done, &copies, sizeof copies);
            done += 4;
        } while (__builtin_expect(done < next, 0));
        done = next;
    }
    while (done <= bags.count) offsets[done++] = entries;
}

static bool bags_from_ids(const idm_segments *s, int64_t end_segment, int64_t end_entry,
                          idm_bag_range *bags) {
    const int64_t first = bags->first_entry, horizon = idm_min(first + IDM_WINDOW, end_entry);
    const int64_t seen = idm_min(horizon + 1, end_entry);
    if (!IDM_ISA(idm_given_valid)(s, first, seen)) return false;
    if (first < seen && (idm_integer_at(s->given, first) < bags->first_segment ||
                         idm_integer_at(s->given, seen - 1) >= end_segment))
        return false;
    const int64_t open = horizon < end_entry ? idm_integer_at(s->given, horizon) : end_segment;
    bags->count = idm_min(open - bags->first_segment, IDM_WINDOW);
    const int64_t stop = idm_search(s->given, first, horizon, bags->first_segment + bags->count);
    if (stop == first) {
        memset(bags->offsets, 0, (size_t)(bags->count + 1) * sizeof *bags->offsets);
        return true;
    }
    int32_t changes[IDM_WINDOW + IDM_LIST_SLACK];
    const int64_t count = IDM_ISA(idm_list_changes)(s->given, first + 1, stop, changes);
    const int32_t entries = (int32_t)(stop - first);
    if (s->given.type == IDM_INT32)
        spread_changes((idm_integers){s->given.data, IDM_INT32}, *bags, changes, count, entries);
    else
        spread_changes((idm_integers){s->given.data, IDM_INT64}, *bags, changes, count, entries);
    return true;
}

bool IDM_ISA(idm_find_bags)(const idm_segments *segments, int64_t end_segment, int64_t end_entry,
                            idm_bag_range *bags) {
    return segments->kind == IDM_OFFSETS ? bags_from_offsets(segments, end_segment, bags)
                                         : bags_from_ids(segments, end_segment, end_entry, bags);
}
