/* The rows of one route that an update will change on this rank, and the terms of their gradients.
 * The terms come from bags, from other ranks' requests, or from the sums of several batches; from
 * there on every update takes the same steps. */
#ifndef IDM_EMBEDDING_OWNED_ROWS_H
#define IDM_EMBEDDING_OWNED_ROWS_H

#include "embedding/crossing.h"
#include "embedding/replicas.h"

typedef struct idm_owned_rows {
    const idm_route *route;
    idm_terms terms;
    idm_crossing *crossing; /* or NULL */
    idm_bags bags;          /* has no slots if the terms come from keys */
    idm_device_buffer group_of_id;
    bool is_arranged;
} idm_owned_rows;

void idm_owned_init(idm_owned_rows *rows, const idm_route *route, idm_workspace *space);

/* Make room for the terms of the bags of a whole global batch, or of so many keys. Without
 * `trains`, they make room for pooling alone. */
void idm_owned_reserve_bags(idm_owned_rows *rows, const idm_bags *bags, bool trains);
void idm_owned_reserve_keys(idm_owned_rows *rows, int64_t count);

/* Queue the sort on the routing stream, and the download of the counts that exchanges depend on.
 * The bags' gradients will be `stride` apart. */
void idm_owned_sort_bags(idm_owned_rows *rows, int64_t stride, bool trains);
void idm_owned_sort_keys(idm_owned_rows *rows, const uint64_t *keys);

/* Queues the download of the number of distinct rows, which the second function reads after it. */
void idm_owned_download_count(const idm_owned_rows *rows);
int64_t idm_owned_count(const idm_owned_rows *rows);

/* Collective, with one status on all ranks. Crossing slices and replicas exchange a value for each
 * distinct row, so for them this waits for the sort and makes room. `rows` holds `count` routes'
 * rows in one workspace. A rank that has already failed passes that `status`. */
IDM_NODISCARD idm_status idm_owned_arrange(idm_owned_rows *const *rows, int count,
                                           idm_status status, idm_error *error);

/* Whether these rows need that call before their update. */
bool idm_owned_awaits_room(const idm_owned_rows *rows);

/* Where the terms of bags find their vectors in `gradient`; queues the spreading of max pooling. */
idm_sources idm_owned_sources(const idm_owned_rows *rows, const float *gradient, int64_t stride);

/* Collective: queues the sums and the optimizer. */
IDM_NODISCARD idm_status idm_owned_update(idm_owned_rows *rows, const idm_sources *sources,
                                          const idm_row_step *step, idm_error *error);

#endif
