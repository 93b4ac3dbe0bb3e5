/* The rows of one route that an update will change on this rank, and the terms of their gradients.
 * The terms come from bags or from other ranks' requests, of one batch or of several; from there
 * on every update takes the same steps. */
#ifndef IDM_EMBEDDING_OWNED_ROWS_H
#define IDM_EMBEDDING_OWNED_ROWS_H

#include "embedding/crossing.h"
#include "embedding/replicas.h"
#include "embedding/slots.h"

typedef struct idm_owned_rows {
    const idm_route *route;
    idm_terms terms;
    idm_crossing *crossing; /* or NULL */
    idm_slots *slots;       /* for one batch on a mapped route; otherwise NULL */
    idm_key_layout layout;  /* of the terms; a mapped route's own widens as its tables grow */
    idm_bags bags;          /* has no slots if the terms come from keys */
    idm_device_buffer group_of_id;
    int64_t *published; /* by rank: its distinct rows of replicated tables, or -1 if it failed */
    bool is_arranged;   /* the same on all ranks: each has prepared, and has told the others */
} idm_owned_rows;

void idm_owned_init(idm_owned_rows *rows, const idm_route *route, idm_workspace *space);

/* Make room for the terms of the bags of a whole global batch, or of so many keys. Without
 * `trains`, they make room for pooling alone. */
void idm_owned_reserve_bags(idm_owned_rows *rows, const idm_bags *bags, bool trains);
void idm_owned_reserve_keys(idm_owned_rows *rows, int64_t count);

/* For a batch on a mapped route. The first queues the listing of its distinct ids, which must then
 * be arranged if it trains. The second queues the finding of their slots, which take the place of
 * the bags' ids, or are the keys of the requests. */
void idm_owned_list_ids(idm_owned_rows *rows, bool trains);
void idm_owned_resolve(idm_owned_rows *rows);

/* Queue the sort on the routing stream, and the download of the counts that exchanges depend on.
 * The bags' gradients will be `stride` apart. */
void idm_owned_sort_bags(idm_owned_rows *rows, int64_t stride, bool trains);
void idm_owned_sort_keys(idm_owned_rows *rows, const uint64_t *keys);

/* Queues the download of the number of distinct rows, which the second function reads after it. */
void idm_owned_download_count(const idm_owned_rows *rows);
int64_t idm_owned_count(const idm_owned_rows *rows);

/* Collective, with one status on all ranks. Crossing slices and replicas exchange a value for each
 * distinct row, and keyed tables may gain one, so for them this makes room. `rows` holds `count`
 * routes' rows in one workspace. Unless they are arranged already, it waits for their sort, and
 * takes one exchange between the hosts. A rank that has already failed passes that `status`. */
IDM_NODISCARD idm_status idm_owned_arrange(idm_owned_rows *const *rows, int count,
                                           idm_status status, idm_error *error);

/* The local steps of arranging, for a caller that has an exchange under way anyhow. The first waits
 * for the sort, makes room for crossing slices, and gives the number of rows that this rank will
 * publish. Each rank's number, or -1 if it failed, then goes into the array that the second
 * returns. The third returns whether the rows are now arranged. */
IDM_NODISCARD idm_status idm_owned_prepare(idm_owned_rows *const *rows, int count,
                                           int64_t *published, idm_error *error);
int64_t *idm_owned_published(idm_owned_rows *const *rows, int count);
bool idm_owned_conclude(idm_owned_rows *const *rows, int count);

/* Whether these rows need idm_owned_arrange before their update. */
bool idm_owned_awaits_room(const idm_owned_rows *rows);

/* Returns where the bags' terms find their vectors in `gradient`. With max pooling, it first queues
 * the op that gives each id a gradient of its own. */
idm_sources idm_owned_sources(const idm_owned_rows *rows, const float *gradient, int64_t stride);

/* Collective: queues the sums and the optimizer. */
IDM_NODISCARD idm_status idm_owned_update(idm_owned_rows *rows, const idm_sources *sources,
                                          const idm_row_step *step, idm_error *error);

#endif
