#include "kernels/cpu/forward/cuts.h"

/* Both searches widen from the entry, since most segments are short. */
int64_t idm_segment_end(const idm_segments *s, int64_t segment, int64_t inside) {
    if (s->kind == IDM_OFFSETS) return idm_integer_at(s->given, segment + 1);
    int64_t reach = 1;
    while (inside + reach < s->entries && idm_integer_at(s->given, inside + reach) <= segment)
        reach *= 2;
    return idm_search(s->given, inside + reach / 2 + 1, idm_min(inside + reach, s->entries),
                      segment + 1);
}

static int64_t segment_start(const idm_segments *s, int64_t segment, int64_t inside) {
    int64_t reach = 1;
    while (reach <= inside && idm_integer_at(s->given, inside - reach) >= segment) reach *= 2;
    return idm_search(s->given, idm_max(inside - reach, 0), inside - reach / 2, segment);
}

static bool locate_in_ids(const idm_segments *s, int64_t tasks, int64_t task, idm_cut *cut) {
    cut->entry = idm_part_start(s->entries, tasks, task);
    if (cut->entry == s->entries) {
        *cut = (idm_cut){s->entries, s->count, s->entries, s->entries, 0};
        return true;
    }
    cut->segment = idm_integer_at(s->given, cut->entry);
    if (cut->segment < 0 || cut->segment >= s->count) return false;
    cut->start = segment_start(s, cut->segment, cut->entry);
    cut->end = idm_segment_end(s, cut->segment, cut->entry);
    return true;
}

/* A segment counts as one more entry, so that empty ones are shared out too. */
static bool locate_in_offsets(const idm_segments *s, int64_t tasks, int64_t task, idm_cut *cut) {
    const int64_t target = idm_part_start(s->entries + s->count, tasks, task);
    int64_t low = 0, high = s->count - 1;
    while (low < high) {
        const int64_t middle = high - (high - low) / 2;
        if (idm_integer_at(s->given, middle) <= target - middle)
            low = middle;
        else
            high = middle - 1;
    }
    cut->segment = low;
    cut->start = idm_integer_at(s->given, low);
    cut->end = idm_integer_at(s->given, low + 1);
    if (cut->start < 0 || cut->end < cut->start || cut->end > s->entries) return false;
    cut->entry = idm_max(idm_min(target - low, cut->end - 1), cut->start);
    return true;
}

static bool follows(const idm_cut *before, const idm_cut *cut) {
    if (cut->segment != before->segment)
        return cut->segment > before->segment &&
               cut->start >= (idm_is_inside(before) ? before->end : before->start);
    return cut->start == before->start && cut->entry >= before->entry &&
           (!idm_is_inside(before) || cut->end == before->end);
}

bool idm_cut_segments(const idm_segments *s, int64_t tasks, int64_t span, idm_cut *cuts) {
    const bool offsets = s->kind == IDM_OFFSETS;
    if (offsets && (idm_fault_in_given(s, 0).kind || idm_fault_in_given(s, s->count).kind))
        return false;
    cuts[0] = (idm_cut){0};
    for (int64_t task = 1; task <= tasks; task++) {
        idm_cut *cut = &cuts[task];
        const idm_cut *before = cut - 1;
        if (task == tasks || s->count == 0)
            *cut = (idm_cut){s->entries, s->count, s->entries, s->entries, 0};
        else if (!(offsets ? locate_in_offsets : locate_in_ids)(s, tasks, task, cut))
            return false;
        cut->entry -= (cut->entry - cut->start) % span;
        cut->first =
            idm_is_inside(before) && before->segment == cut->segment ? before->first : task;
        if (!follows(before, cut)) return false;
    }
    return true;
}
