/* Where each table's values live. A plan decides speed and memory, never a bit.
 *
 * Planning is local. Its arithmetic is exactly rounded, so equal arguments give equal plans on any
 * host, in the contract's floating-point mode. */
#ifndef IDM_PLAN_PLAN_H
#define IDM_PLAN_PLAN_H

#include "plan/room.h"

/* In the order of idm_sharding, and then NULL. */
extern const char *const idm_sharding_names[];

/* `word` is one of idm_sharding_names; NULL is the first. */
IDM_NODISCARD idm_status idm_read_sharding(const char *word, idm_sharding *sharding,
                                           idm_error *error);

/* Refuses a plan file, if there is one, beside a sharding other than auto. */
IDM_NODISCARD idm_status idm_plan_check_wish(const char *path, idm_sharding sharding,
                                             idm_error *error);

/* The least slice_dim that leaves a table in one slice. */
IDM_INLINE int64_t idm_widest_slice(int64_t dim) {
    return idm_max((int64_t)1 << idm_bits_for(dim), IDM_LEAST_SLICE);
}

/* What takes the place of a placement by columns, for a table that cannot have slices. */
IDM_INLINE idm_placement idm_without_slices(idm_placement placement, int64_t dim) {
    return (idm_placement){idm_slice_count(&placement, dim) > 1 ? IDM_SHARD_ROW : IDM_SHARD_TABLE,
                           placement.owner, 0, placement.cache_bytes};
}

/* Takes keyed and cached tables out of slices and replicas, and sets the owners of the row-sharded
 * tables, which follow from their order. */
void idm_plan_settle(const idm_embedding_spec *spec, int ranks, idm_placement *plan);

/* Fills in one placement per table: a plan that fits, if one is found, or else the nearest. */
IDM_NODISCARD idm_status idm_plan_choose(const idm_workload *workload, const idm_hardware *hardware,
                                         idm_sharding sharding, idm_placement *plan,
                                         idm_error *error);

/* Does the same, and counts how often it computed a rank's load, which is most of its effort. */
IDM_NODISCARD idm_status idm_plan_search(const idm_workload *workload, const idm_hardware *hardware,
                                         idm_sharding sharding, idm_placement *plan,
                                         int64_t *visits, idm_error *error);

/* Puts tables behind caches if the plan passes the hardware's table_memory, or does not fit. */
IDM_NODISCARD idm_status idm_plan_caches(const idm_workload *workload, const idm_hardware *hardware,
                                         idm_placement *plan, idm_error *error);

/* Fails, with a table's name and a cure, unless the plan fits. `costs`, unless NULL, receives each
 * rank's. */
IDM_NODISCARD idm_status idm_plan_check(const idm_workload *workload, const idm_hardware *hardware,
                                        const idm_placement *plan, idm_cost *costs,
                                        idm_error *error);

/* The same for tables whose batches are not known. The first looks at no rank's memory. The second
 * counts the tables alone, and adds caches unless the plan has some. All ranks get the same. */
IDM_NODISCARD idm_status idm_plan_tables(const idm_embedding_spec *spec, idm_sharding sharding,
                                         idm_partition partition, idm_placement *plan,
                                         idm_error *error);
IDM_NODISCARD idm_status idm_plan_fit(const idm_embedding_spec *spec, const idm_context *device,
                                      int64_t table_memory, idm_placement *plan, idm_error *error);

#endif
