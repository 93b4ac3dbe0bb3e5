/* Exchanges that go on while the caller computes. */
#include "comm/channel.h"

idm_status idm_channel_begin_exchange(idm_channel *channel, const idm_transfer *transfers,
                                      int count, idm_error *error) {
    return channel->ops->begin_exchange(channel, transfers, count, error);
}

void idm_channel_advance(idm_channel *channel) { channel->comm->ops->advance(channel->comm); }

idm_status idm_channel_end_exchange(idm_channel *channel, idm_error *error) {
    return channel->comm->ops->end_exchange(channel->comm, error);
}
