/* One typed value, and what it would be in the CSV file that pandas writes. */
#ifndef IDM_DATA_DATUM_H
#define IDM_DATA_DATUM_H

#include <locale.h>

#include "data/cells.h"
#include "data/wide.h"

typedef struct idm_array idm_array;

typedef enum idm_datum_kind {
    IDM_DATUM_MISSING,
    IDM_DATUM_TEXT,
    IDM_DATUM_INTEGER,
    IDM_DATUM_FP32,
    IDM_DATUM_FP64,
    IDM_DATUM_DECIMAL,
    IDM_DATUM_DATE,
    IDM_DATUM_TIME,
    IDM_DATUM_UUID,
    IDM_DATUM_LIST,
    IDM_DATUM_BROKEN
} idm_datum_kind;

/* What a time counts from: midnight, or the start of 1970 in no zone or in UTC. */
typedef enum idm_epoch { IDM_MIDNIGHT, IDM_LOCAL_1970, IDM_UTC_1970 } idm_epoch;

typedef struct idm_datum {
    idm_datum_kind kind;
    bool negative; /* of an integer or a decimal */
    int16_t scale; /* of a decimal, from 0 to IDM_MAX_SCALE; of a time, 3, 6 or 9 */
    union {
        idm_span text; /* not trimmed */
        uint64_t magnitude;
        uint64_t halves[2];        /* of a decimal's magnitude, the low one first */
        double real;               /* never NaN */
        int64_t days;              /* since 1970 */
        const unsigned char *uuid; /* 16 bytes */
        struct {
            int64_t ticks; /* of 10^-scale seconds */
            idm_epoch epoch;
        } time;
        struct {
            const idm_array *array;
            int64_t first, count;
        } list;
    };
} idm_datum;

enum { IDM_MAX_SCALE = 38, IDM_DATUM_BYTES = 48 };

/* Writes a value that is neither text nor a list into `room`, which has IDM_DATUM_BYTES. A missing
 * one is empty. */
idm_span idm_write_datum(const idm_datum *datum, locale_t c_locale, char *room);

/* Returns a cell that shows as much of a column's habits (habits.h) as the value would in a file.
 */
idm_span idm_cell_like(const idm_datum *datum);

/* A shortcut for integers and reals: gives the number that their text would, or else NaN to leave
 * the value to its text. */
float idm_datum_as_number(const idm_datum *datum);

#endif
