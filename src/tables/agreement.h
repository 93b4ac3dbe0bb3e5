/* Compares the ranks' arguments at the start of every collective call. Ranks that went on with
 * different ones would wait for each other forever. */
#ifndef IDM_TABLES_AGREEMENT_H
#define IDM_TABLES_AGREEMENT_H

#include "comm/comm.h"

typedef enum idm_tables_call {
    IDM_CALL_CREATE,
    IDM_CALL_TABLES_FORWARD,
    IDM_CALL_TABLES_BACKWARD,
    IDM_CALL_CREATE_LOOKUP,
    IDM_CALL_DISTRIBUTE,
    IDM_CALL_FORWARD,
    IDM_CALL_WEIGHT_GRADIENT,
    IDM_CALL_BACKWARD,
    IDM_CALL_DISCARD,
    IDM_CALL_UPDATE,
    IDM_CALL_SUM,
    IDM_CALL_READ_ROWS,
    IDM_CALL_WRITE_ROWS,
    IDM_CALL_READ_KEYS,
    IDM_CALL_CLEAR,
    IDM_CALL_RESEED,
    IDM_CALL_TRACE,
    IDM_CALL_DIGEST,
    IDM_CALL_KEY_COUNTS,
    IDM_CALL_SAVE,
    IDM_CALL_LOAD
} idm_tables_call;

/* An argument that is the same on all ranks: its value, or a digest of it. */
typedef struct idm_common {
    const char *name;
    int64_t value;
    bool is_digest;
} idm_common;

enum { IDM_MAX_COMMON = 20, IDM_MAX_RIDER_BYTES = 96 };

/* What else may travel with an agreement, to spare an exchange of its own. */
typedef struct idm_rider {
    const void *sent; /* `bytes` for each rank */
    void *received;
    int64_t bytes;
    bool flag; /* afterwards, whether any rank had set it */
} idm_rider;

/* Collective: agrees on `status`, whose message then names its rank; on the call; and on up to
 * IDM_MAX_COMMON arguments, which are ignored if a rank has failed. `rider` may be NULL. The
 * messages have one size, so they match whichever calls the ranks make. */
IDM_NODISCARD idm_status idm_agree_on_arguments(idm_comm *comm, idm_tables_call call,
                                                idm_status status, const idm_common *arguments,
                                                int count, idm_rider *rider, idm_error *error);

/* The same with no rider, in a form that shows analysers that a local failure stays a failure. */
static inline IDM_NODISCARD idm_status idm_agree_on_call(idm_comm *comm, idm_tables_call call,
                                                         idm_status status,
                                                         const idm_common *arguments, int count,
                                                         idm_error *error) {
    const idm_status agreed =
        idm_agree_on_arguments(comm, call, status, arguments, count, NULL, error);
    return agreed != IDM_OK ? agreed : status;
}

/* Each continues `digest`, which starts at 0. */
int64_t idm_digest_integer(int64_t digest, int64_t value);
int64_t idm_digest_real(int64_t digest, double value);
int64_t idm_digest_text(int64_t digest, const char *text);

#endif
