/* Turns what a check found on the device into a message. */
#include <inttypes.h>

#include "base/error.h"
#include "segment/call.h"

_Static_assert(sizeof(idm_fault) <= IDM_VERDICT_BYTES, "a verdict holds a fault");

static idm_status describe(idm_fault fault, idm_error *error) {
    static const char *const wording[][2] = {
        [IDM_ID_OUT_OF_RANGE] = {"segment id", "out of range for segment_count"},
        [IDM_ID_FALLS] = {"segment id", "but the ids must be sorted and the one before is"},
        [IDM_FIRST_OFFSET_WRONG] = {"offset", "but the first must be"},
        [IDM_OFFSET_FALLS] = {"offset", "but offsets must not fall and the one before is"},
        [IDM_OFFSET_PAST_ENTRIES] = {"offset", "past the number of entries,"},
        [IDM_LAST_OFFSET_WRONG] = {"offset", "but the last must be the number of entries,"},
        [IDM_INDEX_OUT_OF_RANGE] = {"index", "out of range for rows"}};
    if (fault.kind == IDM_NO_FAULT) return IDM_OK;
    if (fault.kind < 0 || fault.kind >= IDM_COUNT_OF(wording))
        return idm_fail(error, IDM_ERR_INVALID, "no op has written this verdict");
    return idm_fail(
        error, IDM_ERR_INVALID, "%s at position %" PRId64 " is %" PRId64 ", %s %" PRId64,
        wording[fault.kind][0], fault.position, fault.value, wording[fault.kind][1], fault.bound);
}

idm_status idm_verdict_read(const idm_engine *engine, void *stream, const void *verdict,
                            idm_error *error) {
    idm_fault fault;
    if (!verdict) return idm_fail(error, IDM_ERR_INVALID, "verdict is NULL");
    IDM_TRY(idm_engine_download(engine, stream, &fault, verdict, sizeof fault, error));
    return describe(fault, error);
}
