/* Least-significant-digit radix sort over the bits in which the keys differ. */
#include "kernels/cpu/backward/sort.h"

enum { MAX_DIGIT_BITS = 11, MIN_DIGIT_BITS = 6, FEW_RECORDS = 32 };

static void insertion_sort(idm_sort_record *records, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        const idm_sort_record moved = records[i];
        int64_t at = i;
        for (; at > 0 && records[at - 1].key > moved.key; at--) records[at] = records[at - 1];
        records[at] = moved;
    }
}

/* Each pass works on both halves at once, with a cursor per half. A hot key would otherwise make
 * every record wait for the store of the cursor before it. */
static void radix_pass(const idm_sort_record *from, idm_sort_record *to, int64_t count, int shift,
                       int bits) {
    int64_t cursors[1 << MAX_DIGIT_BITS][2];
    const uint64_t mask = ((uint64_t)1 << bits) - 1;
    const int64_t half = count / 2;
    const idm_sort_record *upper = from + half;
    memset(cursors, 0, sizeof *cursors << bits);
    for (int64_t i = 0; i < half; i++) {
        cursors[from[i].key >> shift & mask][0]++;
        cursors[upper[i].key >> shift & mask][1]++;
    }
    const uint64_t last_digit = from[count - 1].key >> shift & mask;
    cursors[last_digit][1] += count % 2;

    int64_t start = 0;
    for (uint64_t digit = 0; digit <= mask; digit++) {
        const int64_t in_lower = cursors[digit][0], in_upper = cursors[digit][1];
        cursors[digit][0] = start;
        cursors[digit][1] = start + in_lower;
        start += in_lower + in_upper;
    }
    for (int64_t i = 0; i < half; i++) {
        to[cursors[from[i].key >> shift & mask][0]++] = from[i];
        to[cursors[upper[i].key >> shift & mask][1]++] = upper[i];
    }
    if (count % 2) to[cursors[last_digit][1]] = from[count - 1];
}

static void radix_sort(idm_sort_record *records, idm_sort_record *spare, int64_t count) {
    uint64_t differing = 0;
    for (int64_t i = 1; i < count; i++) differing |= records[i].key ^ records[0].key;
    if (!differing) return;
    const int low = idm_lowest_bit(differing), bits = idm_highest_bit(differing) + 1 - low;
    /* No more cursors than records. */
    const int64_t widest =
        idm_min(idm_max(idm_bits_for(count) - 1, MIN_DIGIT_BITS), MAX_DIGIT_BITS);
    const int digit_bits = (int)idm_ceil_div(bits, idm_ceil_div(bits, widest));
    idm_sort_record *from = records, *to = spare;
    for (int shift = low; shift < low + bits; shift += digit_bits) {
        radix_pass(from, to, count, shift, digit_bits);
        idm_sort_record *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != records) memcpy(records, from, (size_t)count * sizeof *records);
}

int64_t idm_sort_records(idm_sort_record *records, idm_sort_record *spare, int64_t count) {
    if (count <= FEW_RECORDS)
        insertion_sort(records, count);
    else
        radix_sort(records, spare, count);
    int64_t different = count > 0;
    for (int64_t i = 1; i < count; i++) different += records[i].key != records[i - 1].key;
    return different;
}
