/* Messages that pass beside a group's collectives. No call waits for another rank. */
#ifndef IDM_COMM_MAILBOX_H
#define IDM_COMM_MAILBOX_H

#include <mpi.h>
#include <stdbool.h>

typedef struct idm_mailbox idm_mailbox;

/* Local: every message has `bytes` and travels under `tag`. NULL without memory. */
idm_mailbox *idm_mailbox_create(MPI_Comm handle, int tag, int bytes);

/* Call it once idm_mailbox_flush has returned true. Accepts NULL. */
void idm_mailbox_destroy(idm_mailbox *mailbox);

/* Marks `rank` as due for a message. */
void idm_mailbox_address(idm_mailbox *mailbox, int rank);

/* Sends a copy of `message` to each rank that is due and has taken its last one, so that a stopped
 * rank costs no memory. With NULL it sends nothing. Returns whether all sent ones were taken. */
bool idm_mailbox_flush(idm_mailbox *mailbox, const void *message);

/* Takes one message and returns its sender, or -1 if none has come. MPI makes progress meanwhile.
 */
int idm_mailbox_take(idm_mailbox *mailbox, void *message);

#endif
