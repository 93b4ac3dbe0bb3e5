/* How often the values of a column occur, and with which label, in bounded memory.
 *
 * A tally that outgrows its limit keeps only the values whose hash starts with `level` zero bits.
 * These are a fair sample of the distinct values, whatever the rows' order, with exact counts. */
#ifndef IDM_TOOLS_DRAFT_TALLY_H
#define IDM_TOOLS_DRAFT_TALLY_H

#include "base/error.h"
#include "base/integers.h"

typedef struct idm_tallied {
    uint64_t hash;
    int64_t count; /* 0 in a free slot */
    int64_t positives;
    double number; /* NaN if the value is none */
} idm_tallied;

/* Start it zeroed but for the limit, and free `slots`. */
typedef struct idm_tally {
    idm_tallied *slots;
    int64_t capacity, kept, limit;
    int level;
    int64_t occurrences; /* of all values, kept or not */
} idm_tally;

/* Counts one occurrence of a value. */
IDM_NODISCARD idm_status idm_tally_add(idm_tally *tally, idm_tallied value, idm_error *error);

/* Returns the number of distinct values, which is an estimate if the level is above 0. */
int64_t idm_tally_distinct(const idm_tally *tally);

/* Returns the number of values that are in both tallies, over the number that are in either. */
double idm_tally_overlap(const idm_tally *a, const idm_tally *b);

#endif
