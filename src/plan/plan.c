/* Packs the tables under several rules, and keeps the best plan. */
#include "plan/plan.h"

#include <float.h>

#include "base/alloc.h"
#include "base/choice.h"
#include "base/error.h"
#include "plan/caches.h"
#include "plan/packing.h"

/* A rank's tables may pass an even share of all by the larger of these. */
#define SLACK_SHARE 0.15
#define SLACK_BYTES 0x1p27

/* The model is rough, so each sharding beside whole tables must save this much of the tables' time
 * and this much of the dense layers'. */
#define TABLES_MARGIN 0.10
#define DENSE_MARGIN 0.02

enum { ASSUMED_BATCH = 1024 };

const char *const idm_sharding_names[] = {"auto", "table", "column", "row", "replicated", NULL};

idm_status idm_read_sharding(const char *word, idm_sharding *sharding, idm_error *error) {
    int index = 0;
    IDM_TRY(idm_choose("sharding", word, idm_sharding_names, &index, error));
    *sharding = (idm_sharding)index;
    return IDM_OK;
}

idm_status idm_plan_check_wish(const char *path, idm_sharding sharding, idm_error *error) {
    if (!path || sharding == IDM_SHARD_AUTO) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "give a plan or sharding '%s', not both",
                    idm_sharding_names[sharding]);
}

void idm_plan_settle(const idm_embedding_spec *spec, int ranks, idm_placement *plan) {
    int64_t by_rows[2] = {0, 0}, replicated = 0;
    for (int64_t t = 0; t < spec->table_count; t++) {
        const bool is_mapped = idm_is_mapped(spec, plan, t);
        if (is_mapped && plan[t].sharding == IDM_SHARD_COLUMN)
            plan[t] = idm_without_slices(plan[t], spec->tables[t].dim);
        if (is_mapped && plan[t].sharding == IDM_SHARD_REPLICATED) plan[t].sharding = IDM_SHARD_ROW;
        if (plan[t].sharding == IDM_SHARD_ROW) plan[t].owner = (int)(by_rows[is_mapped]++ % ranks);
        if (plan[t].sharding == IDM_SHARD_REPLICATED) plan[t].owner = (int)(replicated++ % ranks);
    }
}

/* Lower is better, in this order. */
typedef struct score {
    double lacking_bytes, uneven_bytes, nanoseconds;
} score;

typedef struct planner {
    idm_cost_model model;
    idm_room room;
    idm_loads loads;
    idm_cost *costs; /* by rank */
    idm_placement *trial;
    double table_bytes;      /* of all tables */
    double most_table_bytes; /* that a rank holds in a balanced plan */
    score best;
} planner;

static idm_status planner_init(planner *p, const idm_workload *workload,
                               const idm_hardware *hardware, idm_error *error) {
    const int ranks = workload->partition.ranks;
    *p = (planner){.costs = idm_calloc(ranks, sizeof(idm_cost)),
                   .trial = idm_calloc(workload->spec->table_count, sizeof(idm_placement)),
                   .best = {DBL_MAX, DBL_MAX, DBL_MAX}};
    if (!p->costs || !p->trial) return idm_out_of_memory(error, "the plan");
    for (int64_t t = 0; t < workload->spec->table_count; t++)
        p->table_bytes += idm_table_bytes(workload->spec, t);
    const double share = p->table_bytes / ranks;
    p->most_table_bytes =
        share + (share * SLACK_SHARE > SLACK_BYTES ? share * SLACK_SHARE : SLACK_BYTES);
    IDM_TRY(idm_cost_model_init(&p->model, workload, hardware->on_gpus, &hardware->rates, error));
    return idm_room_init(&p->room, hardware, ranks, error);
}

static void planner_release(planner *p) {
    idm_cost_model_release(&p->model);
    idm_room_release(&p->room);
    idm_loads_release(&p->loads);
    free(p->costs);
    free(p->trial);
}

static double with_margins(const planner *p, double nanoseconds, unsigned shardings) {
    const int others = __builtin_popcount(shardings & ~idm_sharding_bit(IDM_SHARD_TABLE));
    return nanoseconds +
           others * (TABLES_MARGIN * nanoseconds + DENSE_MARGIN * p->model.dense_nanoseconds);
}

static score score_trial(const planner *p) {
    idm_plan_costs(&p->model, p->trial, p->costs);
    score s = {.lacking_bytes = idm_room_lacking(&p->room, p->costs)};
    for (const idm_cost *cost = p->costs; cost < p->costs + p->model.ranks; cost++) {
        const double over = cost->table_bytes - p->most_table_bytes;
        if (over > s.uneven_bytes) s.uneven_bytes = over;
        if (idm_table_time(cost) > s.nanoseconds) s.nanoseconds = idm_table_time(cost);
    }
    unsigned used = 0;
    for (int64_t t = 0; t < p->model.workload->spec->table_count; t++)
        used |= idm_sharding_bit(p->trial[t].sharding);
    s.nanoseconds = with_margins(p, s.nanoseconds, used);
    return s;
}

static bool is_better(score a, score b) {
    if (a.lacking_bytes != b.lacking_bytes) return a.lacking_bytes < b.lacking_bytes;
    if (a.uneven_bytes != b.uneven_bytes) return a.uneven_bytes < b.uneven_bytes;
    return a.nanoseconds < b.nanoseconds;
}

/* Without a batch, any plan that fits will do. */
static bool may_improve(const planner *p, unsigned shardings) {
    if (p->best.lacking_bytes > 0.0) return true;
    if (p->model.workload->partition.batch == 0) return false;
    return p->best.uneven_bytes > 0.0 ||
           with_margins(p, idm_least_time(&p->model, shardings), shardings) < p->best.nanoseconds;
}

/* The first tables may split so far that the last find no rank free, so a pass that ends slow is
 * repeated with less ambition. */
static idm_status try_rules(planner *p, idm_packing_rules rules, idm_placement *plan,
                            idm_error *error) {
    static const double slowdowns[] = {1.0, 1.1, 1.25, 1.5, 2.0, 3.0};
    if (!may_improve(p, rules.shardings)) return IDM_OK;
    const bool has_choice = __builtin_popcount(rules.shardings) > 1 ||
                            rules.shardings == idm_sharding_bit(IDM_SHARD_COLUMN);
    double reached = DBL_MAX;
    for (int64_t i = 0; i < IDM_COUNT_OF(slowdowns) && slowdowns[i] < reached; i++) {
        rules.slowdown = slowdowns[i];
        IDM_TRY(idm_pack(&p->loads, &rules, p->trial, &reached, error));
        const score s = score_trial(p);
        if (is_better(s, p->best)) {
            p->best = s;
            memcpy(plan, p->trial, (size_t)p->model.workload->spec->table_count * sizeof *plan);
        }
        if (!has_choice || s.lacking_bytes > 0.0) break;
    }
    return IDM_OK;
}

/* A route has a fixed cost that no single table repays, so auto tries each set of them. */
static idm_status try_shardings(planner *p, idm_sharding wish, idm_packing_rules rules,
                                idm_placement *plan, idm_error *error) {
    if (wish != IDM_SHARD_AUTO) {
        rules.shardings = idm_sharding_bit(wish);
        return try_rules(p, rules, plan, error);
    }
    const unsigned whole = idm_sharding_bit(IDM_SHARD_TABLE);
    for (rules.shardings = whole; rules.shardings < 2 * idm_sharding_bit(IDM_SHARD_REPLICATED);
         rules.shardings += 2 * whole)
        IDM_TRY(try_rules(p, rules, plan, error));
    rules.shardings = idm_sharding_bit(IDM_SHARD_ROW);
    return try_rules(p, rules, plan, error);
}

/* Whether the tables and the dense layers need more than all ranks have together. */
static bool is_hopeless(const planner *p) {
    double left = 0.0;
    for (int rank = 0; rank < p->model.ranks; rank++)
        left += p->room.by_rank[rank].share - p->model.parts[rank].dense.other_bytes;
    return left < p->table_bytes;
}

static idm_status search(planner *p, idm_sharding wish, idm_placement *plan, idm_error *error) {
    /* Balanced twice; then as the room allows, which may differ among ranks; then by memory. */
    const idm_packing_rules attempts[] = {{.table_bytes = p->most_table_bytes},
                                          {.table_bytes = p->most_table_bytes, .cautious = true},
                                          {.table_bytes = DBL_MAX},
                                          {.table_bytes = 0.0}};
    if (wish == IDM_SHARD_AUTO && p->model.ranks == 1) wish = IDM_SHARD_TABLE;
    if (is_hopeless(p))
        return try_shardings(p, wish == IDM_SHARD_AUTO ? IDM_SHARD_ROW : wish, attempts[0], plan,
                             error);
    for (int64_t i = 0; i < IDM_COUNT_OF(attempts); i++) {
        IDM_TRY(try_shardings(p, wish, attempts[i], plan, error));
        if (p->best.lacking_bytes == 0.0 && (p->best.uneven_bytes == 0.0 || i > 0)) break;
    }
    return IDM_OK;
}

idm_status idm_plan_search(const idm_workload *workload, const idm_hardware *hardware,
                           idm_sharding sharding, idm_placement *plan, int64_t *visits,
                           idm_error *error) {
    planner p;
    idm_status status = planner_init(&p, workload, hardware, error);
    if (status == IDM_OK) status = idm_loads_init(&p.loads, &p.model, &p.room, error);
    if (status == IDM_OK) status = search(&p, sharding, plan, error);
    *visits = p.loads.visits;
    planner_release(&p);
    return status;
}

idm_status idm_plan_choose(const idm_workload *workload, const idm_hardware *hardware,
                           idm_sharding sharding, idm_placement *plan, idm_error *error) {
    int64_t visits = 0;
    return idm_plan_search(workload, hardware, sharding, plan, &visits, error);
}

idm_status idm_plan_caches(const idm_workload *workload, const idm_hardware *hardware,
                           idm_placement *plan, idm_error *error) {
    planner p;
    idm_status status = planner_init(&p, workload, hardware, error);
    if (status == IDM_OK)
        status = idm_choose_caches(&p.model, &p.room, hardware->table_memory, plan, p.costs, error);
    planner_release(&p);
    return status;
}

idm_status idm_plan_check(const idm_workload *workload, const idm_hardware *hardware,
                          const idm_placement *plan, idm_cost *costs, idm_error *error) {
    planner p;
    idm_status status = planner_init(&p, workload, hardware, error);
    if (status == IDM_OK) {
        if (!costs) costs = p.costs;
        idm_plan_costs(&p.model, plan, costs);
        status = idm_room_check(&p.room, &p.model, plan, costs, error);
    }
    planner_release(&p);
    return status;
}

idm_status idm_plan_tables(const idm_embedding_spec *spec, idm_sharding sharding,
                           idm_partition partition, idm_placement *plan, idm_error *error) {
    const idm_hardware unlimited = {.rank_bytes = INT64_MAX};
    /* With own batches the caller has estimated the batch. Otherwise it has only bounded it. */
    if (!spec->own_batches)
        partition = (idm_partition){.batch = ASSUMED_BATCH, .ranks = partition.ranks};
    idm_workload workload;
    idm_status status = idm_workload_init(&workload, spec, partition, error);
    if (status == IDM_OK) {
        idm_workload_follow_law(&workload, IDM_ASSUMED_EXPONENT);
        status = idm_plan_choose(&workload, &unlimited, sharding, plan, error);
    }
    idm_workload_release(&workload);
    return status;
}

idm_status idm_plan_fit(const idm_embedding_spec *spec, const idm_context *device,
                        int64_t table_memory, idm_placement *plan, idm_error *error) {
    const idm_hardware hardware = idm_hardware_of(device, table_memory);
    idm_workload workload;
    idm_status status =
        idm_workload_init(&workload, spec, (idm_partition){.ranks = device->comm->size}, error);
    if (status == IDM_OK && !idm_has_caches(plan, spec->table_count))
        status = idm_plan_caches(&workload, &hardware, plan, error);
    if (status == IDM_OK) status = idm_plan_check(&workload, &hardware, plan, NULL, error);
    idm_workload_release(&workload);
    return status;
}
