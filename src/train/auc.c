/* The ranks sort the samples together, by group and then by key. Rank r takes the samples from the
 * group and probability that have r / ranks of all samples below them, its floor, up to the next
 * rank's. Samples that equal a floor travel as counts, so no rank gets more than an even share,
 * however many tie and however large a group is. */
#include "train/auc.h"

#include "base/alloc.h"
#include "base/error.h"

__extension__ typedef unsigned __int128 uint128;

enum { KEY_BITS = 32, GROUP_BITS = 64, DIGIT_BITS = 4, DIGITS = 1 << DIGIT_BITS };

/* Samples in one half of the arrays of idm_scores. */
typedef struct samples {
    uint32_t *keys;
    uint64_t *groups;
} samples;

/* Adjacent samples of one group. Pairs are counted in halves: 2 for each negative below a positive,
 * 1 for each that ties with it. */
typedef struct pair_tally {
    uint128 halves;
    uint64_t group, negatives, positives;
} pair_tally;

/* Adjacent samples of any groups. Those at its ends may go on in its neighbours, so they stay open.
 * With only one group, `first` is empty. */
typedef struct range_tally {
    pair_tally first, last;
    uint128 areas;    /* over the samples of closed groups: their group's AUC, in units of 2^-53 */
    uint64_t counted; /* those samples */
} range_tally;

/* What one rank has of another's range. */
typedef struct parcel {
    int64_t negatives, positives; /* at its floor */
    int64_t others;
} parcel;

/* The arrays are by rank. */
typedef struct sorter {
    idm_comm *comm;
    int ranks;
    idm_scores *scores;
    uint128 *floors;           /* as positions of negatives */
    int64_t *counts, *counted; /* DIGITS for each rank */
    parcel *sent, *received;
    idm_extent *sends, *receives;
    range_tally *tallies;
} sorter;

static samples half_of(const idm_scores *scores, int half) {
    const int64_t first = half * scores->capacity;
    return (samples){scores->keys + first, scores->groups ? scores->groups + first : NULL};
}

/* A sample's position in the order: its group, and then its key. */
static uint128 position_of(samples s, int64_t i) {
    return s.groups ? (uint128)s.groups[i] << KEY_BITS | s.keys[i] : s.keys[i];
}

static int position_bits(samples s) { return KEY_BITS + (s.groups ? GROUP_BITS : 0); }

static unsigned byte_of(samples s, int64_t i, int shift) {
    return (shift < KEY_BITS ? s.keys[i] >> shift : (uint32_t)(s.groups[i] >> (shift - KEY_BITS))) &
           255;
}

static void sort_by_byte(samples from, samples to, int64_t count, int shift) {
    int64_t starts[257] = {0};
    for (int64_t i = 0; i < count; i++) starts[byte_of(from, i, shift) + 1]++;
    for (int byte = 0; byte < 256; byte++) starts[byte + 1] += starts[byte];
    for (int64_t i = 0; i < count; i++) {
        const int64_t at = starts[byte_of(from, i, shift)]++;
        to.keys[at] = from.keys[i];
        if (from.groups && to.groups) to.groups[at] = from.groups[i];
    }
}

static void sort(samples s, samples spare, int64_t count) {
    for (int shift = 0; shift < position_bits(s); shift += 16) {
        sort_by_byte(s, spare, count, shift);
        sort_by_byte(spare, s, count, shift + 8);
    }
}

static bool is_empty(const pair_tally *t) { return t->negatives + t->positives == 0; }

static double area_of(const pair_tally *t) {
    const uint128 pairs = (uint128)t->positives * t->negatives;
    return pairs ? (double)t->halves / (double)(2 * pairs) : (double)NAN;
}

static void close_group(range_tally *range, const pair_tally *group) {
    if (group->negatives == 0 || group->positives == 0) return;
    const uint64_t size = group->negatives + group->positives;
    range->areas += (uint128)(uint64_t)(area_of(group) * 0x1p53) * size;
    range->counted += size;
}

/* Adds samples that lie above all of the range's. */
static void append(range_tally *range, const pair_tally *next) {
    pair_tally *last = &range->last;
    if (is_empty(next)) return;
    if (last->group != next->group) {
        if (is_empty(&range->first))
            range->first = *last;
        else
            close_group(range, last);
        *last = (pair_tally){.group = next->group};
    }
    last->halves += next->halves + (uint128)(2 * next->positives) * last->negatives;
    last->negatives += next->negatives;
    last->positives += next->positives;
}

static void append_ties(range_tally *range, uint128 position, parcel ties) {
    const uint64_t negatives = (uint64_t)ties.negatives, positives = (uint64_t)ties.positives;
    append(range, &(pair_tally){(uint128)negatives * positives, (uint64_t)(position >> KEY_BITS),
                                negatives, positives});
}

static void append_sorted(range_tally *range, samples s, int64_t count) {
    for (int64_t i = 0; i < count;) {
        const uint128 position = position_of(s, i);
        parcel ties = {0};
        for (; i < count && position_of(s, i) >> 1 == position >> 1; i++) {
            ties.positives += s.keys[i] & 1;
            ties.negatives += ~s.keys[i] & 1;
        }
        append_ties(range, position, ties);
    }
}

/* The ranges are in ascending order. */
static double result_of(const range_tally *ranges, int count, bool grouped) {
    range_tally all = {0};
    for (const range_tally *range = ranges; range < ranges + count; range++) {
        append(&all, &range->first);
        append(&all, &range->last);
        all.areas += range->areas;
        all.counted += range->counted;
    }
    if (!grouped) return area_of(&all.last);
    close_group(&all, &all.first);
    close_group(&all, &all.last);
    return all.counted ? (double)all.areas * 0x1p-53 / (double)all.counted : (double)NAN;
}

static int64_t samples_below(const idm_scores *scores, uint128 position) {
    int64_t low = 0, high = scores->count;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (position_of(half_of(scores, 0), middle) < position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Collective: sends the r-th `bytes` of `send` to rank r. */
static idm_status swap(const sorter *s, const void *send, void *receive, int64_t bytes,
                       idm_error *error) {
    for (int rank = 0; rank < s->ranks; rank++) s->receives[rank] = (idm_extent){rank, 1};
    const idm_transfer transfer = {send, s->receives, receive, s->receives, bytes};
    return idm_comm_exchange(s->comm, &transfer, 1, error);
}

/* Each rank finds its floor a digit at a time, from all ranks' counts below each candidate. */
static idm_status find_floors(sorter *s, idm_error *error) {
    const int me = idm_comm_rank(s->comm), bits = position_bits(half_of(s->scores, 0));
    const int64_t wanted = idm_part_start(s->scores->total, s->ranks, me);
    for (int shift = bits - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        for (int64_t i = 0; i < (int64_t)s->ranks * DIGITS; i++)
            s->counts[i] =
                samples_below(s->scores, s->floors[i / DIGITS] + ((uint128)(i % DIGITS) << shift));
        IDM_TRY(swap(s, s->counts, s->counted, DIGITS * IDM_SIZE_OF(int64_t), error));
        for (int64_t i = DIGITS; i < (int64_t)s->ranks * DIGITS; i++)
            s->counted[i % DIGITS] += s->counted[i];
        uint32_t digit = DIGITS - 1;
        while (digit > 0 && s->counted[digit] > wanted) digit--;
        const uint128 floor = (s->floors[me] + ((uint128)digit << shift)) & ~(uint128)1;
        IDM_TRY(idm_comm_all_gather(s->comm, &floor, s->floors, sizeof floor, error));
    }
    return IDM_OK;
}

/* Of ranks with the same floor, the last takes it. */
static void pack_parcels(sorter *s) {
    for (int rank = 0; rank < s->ranks; rank++) {
        const uint128 floor = s->floors[rank];
        const uint128 ceiling = rank + 1 < s->ranks ? s->floors[rank + 1] : ~(uint128)0;
        if (ceiling == floor) continue;
        const int64_t first = samples_below(s->scores, floor);
        const int64_t positives = samples_below(s->scores, floor + 1);
        const int64_t others = samples_below(s->scores, floor + 2);
        s->sends[rank] = (idm_extent){others, samples_below(s->scores, ceiling) - others};
        s->sent[rank] = (parcel){positives - first, others - positives, s->sends[rank].count};
    }
}

static idm_status count_together(sorter *s, double *auc, idm_error *error) {
    const samples mine = half_of(s->scores, 0), taken = half_of(s->scores, 1);
    IDM_TRY(find_floors(s, error));
    pack_parcels(s);
    IDM_TRY(swap(s, s->sent, s->received, sizeof(parcel), error));
    parcel own = {0};
    for (int rank = 0; rank < s->ranks; rank++) {
        const parcel *part = &s->received[rank];
        s->receives[rank] = (idm_extent){own.others, part->others};
        own.negatives += part->negatives;
        own.positives += part->positives;
        own.others += part->others;
    }
    const idm_transfer transfers[] = {
        {mine.keys, s->sends, taken.keys, s->receives, sizeof *mine.keys},
        {mine.groups, s->sends, taken.groups, s->receives, sizeof *mine.groups}};
    IDM_TRY(idm_comm_exchange(s->comm, transfers, mine.groups ? 2 : 1, error));
    s->scores->count = own.others;
    sort(taken, mine, own.others);
    range_tally tally = {0};
    append_ties(&tally, s->floors[idm_comm_rank(s->comm)], own);
    append_sorted(&tally, taken, own.others);
    IDM_TRY(idm_comm_all_gather(s->comm, &tally, s->tallies, sizeof tally, error));
    *auc = result_of(s->tallies, s->ranks, mine.groups != NULL);
    return IDM_OK;
}

idm_status idm_scores_reserve(idm_scores *scores, int64_t own, int64_t all, int ranks, bool grouped,
                              idm_error *error) {
    *scores = (idm_scores){.capacity = idm_max(own, idm_ceil_div(all, ranks)), .total = all};
    scores->keys = idm_calloc(scores->capacity, 2 * sizeof *scores->keys);
    if (grouped) scores->groups = idm_calloc(scores->capacity, 2 * sizeof *scores->groups);
    if (scores->keys && (scores->groups || !grouped)) return IDM_OK;
    return idm_out_of_memory(error, "the evaluation");
}

void idm_scores_release(idm_scores *scores) {
    free(scores->keys);
    free(scores->groups);
    *scores = (idm_scores){0};
}

idm_status idm_auc(idm_comm *comm, idm_scores *scores, double *auc, idm_error *error) {
    const int ranks = idm_comm_size(comm);
    sort(half_of(scores, 0), half_of(scores, 1), scores->count);
    if (ranks == 1) {
        range_tally tally = {0};
        append_sorted(&tally, half_of(scores, 0), scores->count);
        *auc = result_of(&tally, 1, scores->groups != NULL);
        return IDM_OK;
    }
    sorter s = {.comm = comm,
                .ranks = ranks,
                .scores = scores,
                .floors = idm_calloc(ranks, sizeof(uint128)),
                .counts = idm_calloc(ranks, sizeof(int64_t) * 2 * DIGITS),
                .sent = idm_calloc(ranks, 2 * sizeof(parcel)),
                .sends = idm_calloc(ranks, 2 * sizeof(idm_extent)),
                .tallies = idm_calloc(ranks, sizeof(range_tally))};
    const bool has_memory = s.floors && s.counts && s.sent && s.sends && s.tallies;
    idm_status status =
        idm_agree(comm, has_memory ? IDM_OK : idm_out_of_memory(error, "the evaluation"), error);
    if (status == IDM_OK) {
        s.counted = s.counts + (int64_t)ranks * DIGITS;
        s.received = s.sent + ranks;
        s.receives = s.sends + ranks;
        status = count_together(&s, auc, error);
    }
    free(s.floors);
    free(s.counts);
    free(s.sent);
    free(s.sends);
    free(s.tallies);
    return status;
}
