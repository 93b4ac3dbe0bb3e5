/* How a batch's rows get their slots in the cache.
 *
 * A training batch's rows are fetched when the ranks make room for it, which under a look-ahead is
 * while the step before runs. An update may still change a keyed table's rows, so with any keyed
 * table the forward pass fetches again, and finds nearly all of them there. */
#ifndef IDM_EMBEDDING_FETCH_H
#define IDM_EMBEDDING_FETCH_H

#include "embedding/slots.h"

/* Follows the listing of a training batch's ids: queues the finding of their rows as they are now.
 */
void idm_foresee_rows(idm_slots *slots);

/* Follows that for all of a batch's routes: a CPU starts to read their rows from the file. */
void idm_announce_rows(idm_slots *const *all, int count);

/* Local: waits for the rows that the routing stream has found for some of a batch's routes, and
 * queues their way into slots. The `sorted` marker then covers that. */
IDM_NODISCARD idm_status idm_fetch_rows(idm_slots *const *all, int count, idm_error *error);

#endif
