#include "comm/mailbox.h"

#include <string.h>

#include "base/alloc.h"

typedef struct recipient {
    bool is_due, has_one_under_way;
} recipient;

struct idm_mailbox {
    const idm_transport *transport;
    int bytes;
    int open; /* the ranks that are due, plus the messages under way */
    /* By rank. */
    recipient *recipients;
    char *messages;
};

idm_mailbox *idm_mailbox_create(const idm_transport *transport, int bytes) {
    idm_mailbox *self = malloc(sizeof *self);
    if (!self) return NULL;
    *self = (idm_mailbox){.transport = transport,
                          .bytes = bytes,
                          .recipients = idm_calloc(transport->ranks, sizeof(recipient)),
                          .messages = idm_calloc(transport->ranks, (size_t)bytes)};
    if (self->recipients && self->messages) return self;
    idm_mailbox_destroy(self);
    return NULL;
}

void idm_mailbox_destroy(idm_mailbox *mailbox) {
    if (!mailbox) return;
    free(mailbox->messages);
    free(mailbox->recipients);
    free(mailbox);
}

void idm_mailbox_address(idm_mailbox *mailbox, int rank) {
    if (!mailbox->transport->send_note) return;
    mailbox->open += !mailbox->recipients[rank].is_due;
    mailbox->recipients[rank].is_due = true;
}

static bool flush_to(idm_mailbox *self, int rank, const void *message) {
    const idm_transport *t = self->transport;
    recipient *to = &self->recipients[rank];
    if (to->has_one_under_way) {
        if (!t->send_note(t->state, rank, NULL, self->bytes)) return false;
        to->has_one_under_way = false;
        self->open--;
    }
    if (!message || !to->is_due) return true;
    char *copy = self->messages + (int64_t)rank * self->bytes;
    memcpy(copy, message, (size_t)self->bytes);
    if (t->send_note(t->state, rank, copy, self->bytes))
        *to = (recipient){.has_one_under_way = true};
    return false;
}

bool idm_mailbox_flush(idm_mailbox *mailbox, const void *message) {
    bool taken = true;
    for (int rank = 0; mailbox->open > 0 && rank < mailbox->transport->ranks; rank++)
        taken &= flush_to(mailbox, rank, message);
    return taken;
}

int idm_mailbox_take(idm_mailbox *mailbox, void *message) {
    const idm_transport *t = mailbox->transport;
    return t->take_note ? t->take_note(t->state, message, mailbox->bytes) : -1;
}
