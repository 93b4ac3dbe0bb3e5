/* A typed column in memory, in one of Apache Arrow's layouts or as C strings, and its values. */
#ifndef IDM_DATA_ARRAY_H
#define IDM_DATA_ARRAY_H

#include "data/datum.h"

typedef enum idm_array_kind {
    IDM_ARRAY_NULLS,
    IDM_ARRAY_BOOLEANS, /* bits */
    IDM_ARRAY_SIGNED,   /* with `inner`, these two are indices into it */
    IDM_ARRAY_UNSIGNED,
    IDM_ARRAY_REALS,
    IDM_ARRAY_DATES, /* days since 1970 */
    IDM_ARRAY_TIMES,
    IDM_ARRAY_DECIMALS,
    IDM_ARRAY_UUIDS,
    IDM_ARRAY_FIXED_STRINGS,
    IDM_ARRAY_C_STRINGS,
    IDM_ARRAY_STRINGS, /* offsets into the text in `more` */
    IDM_ARRAY_STRING_VIEWS,
    IDM_ARRAY_LISTS,      /* offsets into `inner` */
    IDM_ARRAY_LIST_VIEWS, /* the same, with the lists' sizes in `more` */
    IDM_ARRAY_FIXED_LISTS
} idm_array_kind;

/* A column is at most this many arrays, such as lists of indices into strings. */
enum { IDM_ARRAY_DEPTH = 4 };

/* It owns no memory. */
struct idm_array {
    idm_array_kind kind;
    int scale;            /* of decimals and times: the digits after the point */
    idm_epoch epoch;      /* of times */
    int64_t width;        /* the bytes of one of `values`, or the size of a fixed list */
    int64_t first, count; /* value i is at first + i in `valid` and `values` */
    const uint8_t *valid; /* a bit for each value, or NULL if none is missing */
    const void *values, *more;
    const void *const *texts; /* the buffers that string views point into */
    int64_t text_count;
    const bool *is_list; /* if set, a list of one value that has false here is just that value */
    const idm_array *inner;
};

/* An index or an offset that is out of range gives IDM_DATUM_BROKEN. NaN counts as missing. */
idm_datum idm_datum_at(const idm_array *array, int64_t index);

#endif
