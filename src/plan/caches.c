#include "plan/caches.h"

#include "base/alloc.h"
#include "base/error.h"
#include "plan/plan.h"

/* What a cache that nobody asked for takes of the memory that is left. The rest is for the data,
 * the page cache and the model's errors. */
#define ROOM_SHARE 0.75
/* A choice stands if it would fit with its rows this much larger. */
#define MARGIN 1.25
#define UNLIMITED 0x1p62

enum { BISECTIONS = 64, MOST_ROUNDS = 16 };

/* A level is the most bytes that any one table keeps on a rank. */
typedef struct rank_search {
    double budget, low, high, load;
} rank_search;

typedef struct chooser {
    const idm_embedding_spec *spec;
    idm_placement *plan;
    int ranks;
    bool is_capped;
    rank_search *by_rank;
} chooser;

static double smaller(double a, double b) { return a < b ? a : b; }

/* The bytes of a table on one rank that holds it. Under a cap, one that may grow without end counts
 * as endless. */
static double held_bytes(const chooser *c, int64_t t) {
    const idm_table_spec *table = &c->spec->tables[t];
    if (c->is_capped && table->keyed && !table->max_rows) return 2.0 * UNLIMITED;
    const int64_t rows = idm_planned_rows(table);
    if (!idm_is_row_sharded(&c->plan[t])) return idm_table_bytes(c->spec, t);
    const bool has_copy = c->plan[t].sharding == IDM_SHARD_REPLICATED && c->ranks > 1;
    return (double)idm_ceil_div(rows, c->ranks) * (double)idm_row_bytes(c->spec, t, table->dim) +
           has_copy * (double)rows * (double)(table->dim * idm_dtype_bytes(table->dtype));
}

static double middle(const rank_search *s) { return (s->low + s->high) / 2.0; }

/* Sets each rank's load, with its own level for whole tables, and `common` for the others. */
static void measure(const chooser *c, double common) {
    double on_all = 0.0;
    for (int rank = 0; rank < c->ranks; rank++) c->by_rank[rank].load = 0.0;
    for (int64_t t = 0; t < c->spec->table_count; t++) {
        rank_search *owner = &c->by_rank[c->plan[t].owner];
        if (idm_is_row_sharded(&c->plan[t]))
            on_all += smaller(held_bytes(c, t), common);
        else
            owner->load += smaller(held_bytes(c, t), middle(owner));
    }
    for (int rank = 0; rank < c->ranks; rank++) c->by_rank[rank].load += on_all;
}

/* The highest level that suits all ranks. */
static double find_common_level(const chooser *c) {
    rank_search all = {.high = UNLIMITED};
    for (int i = 0; i < BISECTIONS; i++) {
        const double level = middle(&all);
        for (int rank = 0; rank < c->ranks; rank++)
            c->by_rank[rank].low = c->by_rank[rank].high = level;
        measure(c, level);
        bool fits = true;
        for (int rank = 0; rank < c->ranks; rank++)
            fits &= c->by_rank[rank].load <= c->by_rank[rank].budget;
        *(fits ? &all.low : &all.high) = level;
    }
    return all.low;
}

/* Leaves in `low` the highest level that each rank can give its whole tables. */
static void find_own_levels(const chooser *c, double common) {
    for (int rank = 0; rank < c->ranks; rank++) {
        c->by_rank[rank].low = common;
        c->by_rank[rank].high = UNLIMITED;
    }
    for (int i = 0; i < BISECTIONS; i++) {
        measure(c, common);
        for (rank_search *s = c->by_rank; s < c->by_rank + c->ranks; s++)
            *(s->load <= s->budget ? &s->low : &s->high) = middle(s);
    }
}

static bool spread_large_replicas(const chooser *c, double level) {
    bool any = false;
    for (int64_t t = 0; t < c->spec->table_count; t++) {
        if (c->plan[t].sharding != IDM_SHARD_REPLICATED || held_bytes(c, t) <= level) continue;
        c->plan[t].sharding = IDM_SHARD_ROW;
        any = true;
    }
    return any;
}

static void divide_budgets(const chooser *c) {
    for (int64_t t = 0; t < c->spec->table_count; t++)
        if (c->plan[t].sharding == IDM_SHARD_COLUMN)
            c->plan[t] = idm_without_slices(c->plan[t], c->spec->tables[t].dim);
    double common = find_common_level(c);
    while (spread_large_replicas(c, common)) common = find_common_level(c);
    find_own_levels(c, common);
    for (int64_t t = 0; t < c->spec->table_count; t++) {
        idm_placement *placement = &c->plan[t];
        const double level =
            idm_is_row_sharded(placement) ? common : c->by_rank[placement->owner].low;
        placement->cache_bytes = held_bytes(c, t) > level ? idm_max((int64_t)level, 1) : 0;
    }
    idm_plan_settle(c->spec, c->ranks, c->plan);
}

static bool passes_cap(const chooser *c, const idm_cost *costs, int64_t table_memory) {
    bool passes = false;
    for (int64_t t = 0; t < c->spec->table_count; t++) passes |= held_bytes(c, t) > UNLIMITED;
    for (int rank = 0; rank < c->ranks; rank++)
        passes |= costs[rank].table_bytes > (double)table_memory;
    return passes;
}

idm_status idm_choose_caches(const idm_cost_model *model, const idm_room *room,
                             int64_t table_memory, idm_placement *plan, idm_cost *costs,
                             idm_error *error) {
    const chooser c = {model->workload->spec, plan, model->ranks, table_memory > 0,
                       idm_calloc(model->ranks, sizeof(rank_search))};
    if (!c.by_rank) return idm_out_of_memory(error, "the plan");
    const double cap = c.is_capped ? (double)table_memory : UNLIMITED;
    for (int rank = 0; rank < c.ranks; rank++) c.by_rank[rank].budget = cap;
    for (int64_t t = 0; t < c.spec->table_count; t++) plan[t].cache_bytes = 0;
    idm_plan_settle(c.spec, c.ranks, plan);
    idm_plan_costs(model, plan, costs);
    if (c.is_capped && passes_cap(&c, costs, table_memory)) {
        divide_budgets(&c);
        idm_plan_costs(model, plan, costs);
    }
    /* A cache has costs of its own. The first round shows those that do not depend on its size, and
     * the rounds after the second shrink it until the others fit too. */
    bool lacks = idm_room_lacking(room, costs) > 0.0;
    for (int round = 0; lacks && round < MOST_ROUNDS; round++) {
        for (int rank = 0; rank < c.ranks; rank++) {
            double *budget = &c.by_rank[rank].budget;
            const double left = room->by_rank[rank].share - costs[rank].other_bytes;
            if (round == 0 || round == MOST_ROUNDS - 1)
                *budget = 0.0;
            else
                *budget = round == 1 ? smaller(cap, ROOM_SHARE * left) : ROOM_SHARE * *budget;
        }
        divide_budgets(&c);
        idm_plan_costs(model, plan, costs);
        for (int rank = 0; rank < c.ranks; rank++) costs[rank].table_bytes *= MARGIN;
        lacks = round == 0 || idm_room_lacking(room, costs) > 0.0;
    }
    free(c.by_rank);
    return IDM_OK;
}
