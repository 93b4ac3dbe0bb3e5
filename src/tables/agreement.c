#include "tables/agreement.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "kernels/common/random.h"

/* One minimum over the ranks finds a value's range, since ~value falls as it rises. */
typedef struct range {
    int64_t least, not_most;
} range;

enum { OF_FAILURE, OF_CALL, OF_ARGUMENTS, RANGES = OF_ARGUMENTS + IDM_MAX_COMMON };

static range range_of(int64_t value) { return (range){value, ~value}; }

static bool varies(range r) { return r.least != ~r.not_most; }

static idm_status refuse_calls(range calls, idm_error *error) {
    static const char *const names[] = {[IDM_CALL_CREATE] = "create",
                                        [IDM_CALL_TABLES_FORWARD] = "forward",
                                        [IDM_CALL_FORWARD] = "lookup_forward",
                                        [IDM_CALL_TABLES_BACKWARD] = "backward",
                                        [IDM_CALL_BACKWARD] = "lookup_backward",
                                        [IDM_CALL_CREATE_LOOKUP] = "lookup_create",
                                        [IDM_CALL_DISTRIBUTE] = "distribute",
                                        [IDM_CALL_WEIGHT_GRADIENT] = "weight_gradient",
                                        [IDM_CALL_DISCARD] = "discard",
                                        [IDM_CALL_UPDATE] = "update",
                                        [IDM_CALL_WRITE_ROWS] = "write_rows",
                                        [IDM_CALL_TRACE] = "trace",
                                        [IDM_CALL_DIGEST] = "digest",
                                        [IDM_CALL_SUM] = "sum",
                                        [IDM_CALL_READ_ROWS] = "read_rows",
                                        [IDM_CALL_SAVE] = "save",
                                        [IDM_CALL_LOAD] = "load"};
    return idm_fail(error, IDM_ERR_INVALID, "one rank calls %s while another calls %s",
                    names[calls.least], names[~calls.not_most]);
}

static idm_status refuse_argument(const idm_common *argument, range values, idm_error *error) {
    if (argument->is_digest)
        return idm_fail(error, IDM_ERR_INVALID, "%s must be the same on all ranks", argument->name);
    return idm_fail(error, IDM_ERR_INVALID,
                    "%s must be the same on all ranks, but is %" PRId64 " on one and %" PRId64
                    " on another",
                    argument->name, values.least, ~values.not_most);
}

idm_status idm_agree_on_arguments(idm_comm *comm, idm_tables_call call, idm_status status,
                                  const idm_common *arguments, int count, idm_error *error) {
    if (comm->size == 1 || status == IDM_ERR_COMM) return status;
    range ranges[RANGES] = {[OF_FAILURE] = range_of(status != IDM_OK), [OF_CALL] = range_of(call)};
    for (int i = 0; i < count; i++) ranges[OF_ARGUMENTS + i] = range_of(arguments[i].value);
    IDM_TRY(idm_comm_minimum(comm, (int64_t *)ranges, 2 * RANGES, error));

    if (varies(ranges[OF_CALL])) return refuse_calls(ranges[OF_CALL], error);
    if (~ranges[OF_FAILURE].not_most) {
        if (status != IDM_OK && error)
            idm_describe(error, "rank %d: %s", comm->rank, error->message);
        return idm_comm_agree(comm, status, error);
    }
    for (int i = 0; i < count; i++)
        if (varies(ranges[OF_ARGUMENTS + i]))
            return refuse_argument(&arguments[i], ranges[OF_ARGUMENTS + i], error);
    return IDM_OK;
}

int64_t idm_digest_integer(int64_t digest, int64_t value) {
    return (int64_t)idm_draw((uint64_t)digest, (uint64_t)value);
}

int64_t idm_digest_real(int64_t digest, double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return idm_digest_integer(digest, bits);
}

int64_t idm_digest_text(int64_t digest, const char *text) {
    for (; *text; text++) digest = idm_digest_integer(digest, (unsigned char)*text);
    return idm_digest_integer(digest, 0);
}
