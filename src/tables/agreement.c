#include "tables/agreement.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/integers.h"
#include "kernels/common/random.h"

/* The first few values, which the arguments follow. */
enum { OF_FAILURE, OF_CALL, OF_FLAG, OF_ARGUMENTS };

/* What one rank tells another. */
typedef struct note {
    int64_t values[OF_ARGUMENTS + IDM_MAX_COMMON];
    char rider[IDM_MAX_RIDER_BYTES];
} note;

_Static_assert(sizeof(note) <= IDM_NOTE_BYTES, "the group has no room for a note");

typedef struct range {
    int64_t least, most;
} range;

static range range_of(const idm_comm *comm, int value) {
    const note *notes = comm->received_notes;
    range r = {notes[0].values[value], notes[0].values[value]};
    for (int rank = 1; rank < comm->size; rank++)
        r = (range){idm_min(r.least, notes[rank].values[value]),
                    idm_max(r.most, notes[rank].values[value])};
    return r;
}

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
                                        [IDM_CALL_READ_KEYS] = "read_keys",
                                        [IDM_CALL_CLEAR] = "clear",
                                        [IDM_CALL_RESEED] = "reseed",
                                        [IDM_CALL_TRACE] = "trace",
                                        [IDM_CALL_DIGEST] = "digest",
                                        [IDM_CALL_KEY_COUNTS] = "key_counts",
                                        [IDM_CALL_SUM] = "sum",
                                        [IDM_CALL_READ_ROWS] = "read_rows",
                                        [IDM_CALL_SAVE] = "save",
                                        [IDM_CALL_LOAD] = "load"};
    return idm_fail(error, IDM_ERR_INVALID, "one rank calls %s while another calls %s",
                    names[calls.least], names[calls.most]);
}

static idm_status refuse_argument(const idm_common *argument, range values, idm_error *error) {
    if (argument->is_digest)
        return idm_fail(error, IDM_ERR_INVALID, "%s must be the same on all ranks", argument->name);
    return idm_fail(error, IDM_ERR_INVALID,
                    "%s must be the same on all ranks, but is %" PRId64 " on one and %" PRId64
                    " on another",
                    argument->name, values.least, values.most);
}

static idm_status compare_notes(idm_comm *comm, idm_status status, const idm_common *arguments,
                                int count, idm_error *error) {
    const range calls = range_of(comm, OF_CALL);
    if (calls.least != calls.most) return refuse_calls(calls, error);
    if (range_of(comm, OF_FAILURE).most) {
        if (status != IDM_OK && error)
            idm_describe(error, "rank %d: %s", comm->rank, error->message);
        return idm_comm_agree(comm, status, error);
    }
    for (int i = 0; i < count; i++) {
        const range values = range_of(comm, OF_ARGUMENTS + i);
        if (values.least != values.most) return refuse_argument(&arguments[i], values, error);
    }
    return IDM_OK;
}

idm_status idm_agree_on_arguments(idm_comm *comm, idm_tables_call call, idm_status status,
                                  const idm_common *arguments, int count, idm_rider *rider,
                                  idm_error *error) {
    const size_t bytes = rider ? (size_t)rider->bytes : 0;
    if (comm->size == 1 && bytes > 0) memcpy(rider->received, rider->sent, bytes);
    if (comm->size == 1 || status == IDM_ERR_COMM) return status;
    note mine = {
        .values = {
            [OF_FAILURE] = status != IDM_OK, [OF_CALL] = call, [OF_FLAG] = rider && rider->flag}};
    for (int i = 0; i < count; i++) mine.values[OF_ARGUMENTS + i] = arguments[i].value;
    note *sent = comm->sent_notes;
    const note *received = comm->received_notes;
    for (size_t rank = 0; rank < (size_t)comm->size; rank++) {
        if (bytes > 0) memcpy(mine.rider, (const char *)rider->sent + rank * bytes, bytes);
        sent[rank] = mine;
    }
    IDM_TRY(idm_comm_swap_notes(comm, sizeof mine, error));
    IDM_TRY(compare_notes(comm, status, arguments, count, error));
    for (size_t rank = 0; bytes > 0 && rank < (size_t)comm->size; rank++)
        memcpy((char *)rider->received + rank * bytes, received[rank].rider, bytes);
    if (rider) rider->flag = range_of(comm, OF_FLAG).most != 0;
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
