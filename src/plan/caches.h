/* Which tables of a plan go behind a cache, and how large it is. */
#ifndef IDM_PLAN_CACHES_H
#define IDM_PLAN_CACHES_H

#include "plan/room.h"

/* Sets every placement's cache_bytes, so that each rank keeps within `table_memory`, unless that is
 * 0, and within its room if caches can achieve that. A rank's smallest tables stay whole, and the
 * others share the rest equally. Tables in slices, and replicas that may be too large, then go by
 * rows. `costs` is scratch, by rank. */
IDM_NODISCARD idm_status idm_choose_caches(const idm_cost_model *model, const idm_room *room,
                                           int64_t table_memory, idm_placement *plan,
                                           idm_cost *costs, idm_error *error);

#endif
