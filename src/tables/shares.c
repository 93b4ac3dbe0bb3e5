#include "tables/shares.h"

#include <inttypes.h>

#include "base/error.h"

void idm_shares_allocate(idm_shares *shares, idm_memory *memory, int ranks) {
    shares->given = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    shares->sends = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    shares->receives = idm_allocate_host(memory, ranks, sizeof(idm_extent));
}

idm_status idm_share_read(idm_share share, int64_t batch, idm_extent *samples, idm_error *error) {
    if (share.count == 0) share.first = 0;
    if (share.count < 0 || share.first < 0 || share.count > batch - share.first)
        return idm_fail(error, IDM_ERR_INVALID,
                        "a share of %" PRId64 " samples from %" PRId64
                        " on does not lie in a batch of %" PRId64,
                        share.count, share.first, batch);
    *samples = (idm_extent){share.first, share.count};
    return IDM_OK;
}

/* The samples that both have, counted from the start of `mine`. */
static idm_extent overlap(idm_extent mine, idm_extent theirs) {
    const int64_t first = idm_max(mine.first, theirs.first),
                  end = idm_min(mine.first + mine.count, theirs.first + theirs.count);
    return first < end ? (idm_extent){first - mine.first, end - first} : (idm_extent){0, 0};
}

idm_status idm_shares_compare(idm_shares *shares, idm_comm *comm, const idm_partition *partition,
                              int64_t batch, idm_extent mine, idm_error *error) {
    IDM_TRY(idm_comm_all_gather(comm, &mine, shares->given, sizeof mine, error));
    const idm_extent my_default = idm_samples_of(partition, comm->rank, batch);
    int64_t covered = 0;
    shares->move = false;
    for (int rank = 0; rank < comm->size; rank++) {
        const idm_extent given = shares->given[rank],
                         usual = idm_samples_of(partition, rank, batch);
        if (given.count > 0 && given.first != covered)
            return idm_fail(error, IDM_ERR_INVALID,
                            "rank %d's share starts at sample %" PRId64
                            ", but the ranks before it have %" PRId64,
                            rank, given.first, covered);
        covered += given.count;
        shares->move |= given.count != usual.count;
        shares->sends[rank] = overlap(mine, usual);
        shares->receives[rank] = overlap(my_default, given);
    }
    if (covered == batch) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "the ranks' shares have %" PRId64 " samples, but the batch has %" PRId64,
                    covered, batch);
}
