/* The memory that the ranks have, and whether a plan fits in it. */
#ifndef IDM_PLAN_ROOM_H
#define IDM_PLAN_ROOM_H

#include "plan/cost.h"

/* The ranks to plan for. With `peers` they are running, and without, they are hypothetical and all
 * alike. */
typedef struct idm_hardware {
    const idm_rank_info *peers;
    bool on_gpus;
    int64_t rank_bytes;   /* INT64_MAX for no limit */
    int64_t table_memory; /* the most that a rank should give to rows and their state, or 0 */
    bool over_nccl;       /* hypothetical ranks on several GPUs always use NCCL */
    idm_rates rates;      /* those that are known */
} idm_hardware;

idm_hardware idm_hardware_of(const idm_context *device, int64_t table_memory);

/* The ranks on one GPU, or on one host's CPU, draw on one pool of memory. */
typedef struct idm_rank_room {
    int pool;      /* its lowest rank */
    int next;      /* the next rank in the pool, or 0 */
    int64_t bytes; /* in the pool; only its lowest rank has this */
    double share;  /* of those bytes, if all of its ranks take equally many */
} idm_rank_room;

typedef struct idm_room {
    const idm_rank_info *peers;
    idm_rank_room *by_rank;
    int ranks;
    bool beside_nccl; /* the bytes leave room for its buffers */
} idm_room;

/* Finds the pools and their memory. Release the room even after a failure. */
IDM_NODISCARD idm_status idm_room_init(idm_room *room, const idm_hardware *hardware, int ranks,
                                       idm_error *error);
void idm_room_release(idm_room *room);

/* The most bytes that a pool lacks for the ranks' `costs`; 0 if they fit. */
double idm_room_lacking(const idm_room *room, const idm_cost *costs);

/* Fails unless the ranks' costs fit. The message names the fullest pool's largest table and a cure.
 * Returns IDM_ERR_NOMEM if the dense layers alone are too large. */
IDM_NODISCARD idm_status idm_room_check(const idm_room *room, const idm_cost_model *model,
                                        const idm_placement *plan, const idm_cost *costs,
                                        idm_error *error);

#endif
