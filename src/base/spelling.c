#include "base/spelling.h"

#include <limits.h>
#include <string.h>

#include "base/integers.h"

enum { COMPARED_BYTES = 64 };

bool idm_is_one_of(const char *text, int64_t length, const char *const *words) {
    for (; *words; words++) {
        const char *word = *words;
        int64_t same = 0;
        while (same < length && word[same] && idm_lower(text[same]) == word[same]) same++;
        if (same == length && !word[same]) return true;
    }
    return false;
}

int idm_edit_distance(const char *a, const char *b) {
    const int a_length = (int)strnlen(a, COMPARED_BYTES),
              b_length = (int)strnlen(b, COMPARED_BYTES);
    int cost[COMPARED_BYTES + 1][COMPARED_BYTES + 1] = {{0}};
    for (int i = 0; i <= COMPARED_BYTES; i++) cost[i][0] = cost[0][i] = i;
    for (int i = 1; i <= a_length; i++) {
        for (int j = 1; j <= b_length; j++) {
            const char x = idm_lower(a[i - 1]), y = idm_lower(b[j - 1]);
            int64_t best = idm_min(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = idm_min(best, cost[i - 1][j - 1] + (x != y));
            if (i > 1 && j > 1 && x == idm_lower(b[j - 2]) && y == idm_lower(a[i - 2]))
                best = idm_min(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (int)best;
        }
    }
    return cost[a_length][b_length];
}

const char *idm_nearest(const char *name, const char *const *names) {
    const char *nearest = "";
    int least = INT_MAX;
    for (; *names; names++) {
        /* "batch_size" is far from "batch" in edits, but it is what was meant. */
        const bool overlap = *name && (strstr(name, *names) || strstr(*names, name));
        const int edits = idm_edit_distance(name, *names);
        const int distance = overlap && edits > 2 ? 2 : edits;
        if (distance >= least) continue;
        least = distance;
        nearest = *names;
    }
    return nearest;
}
