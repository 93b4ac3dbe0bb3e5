#include "plan/packing.h"

#include <float.h>

#include "base/alloc.h"
#include "base/error.h"
#include "plan/plan.h"

/* Whole, by rows, replicated, and one for each width of slice. */
enum { MAX_SHAPES = 3 + 11 };

/* No other shape is tried for a table whose cheapest comes this near to the best possible. */
#define NEAR_ENOUGH 1.01

typedef struct queued_table {
    int64_t table;
    idm_placement cheapest;
    double work;   /* of all ranks together, in that shape */
    double weight; /* its share of a rank's time plus its share of a rank's memory */
} queued_table;

typedef struct packer {
    const idm_cost_model *model;
    const idm_packing_rules *rules;
    idm_loads *loads;
    idm_load trial[IDM_DIVISION_COUNT]; /* the common loads with those of the shape on trial */
    double work;          /* of all ranks: so far, and at least to come after the table at hand */
    double bytes_to_come; /* for each rank, if they were row-sharded */
    double least_time, slowest;
} packer;

/* Lower is better, in this order. The first two sum the squares of the bytes over a limit. */
typedef struct verdict {
    double over_room, over_share, time, tiebreak;
} verdict;

static const verdict worst_verdict = {DBL_MAX, DBL_MAX, DBL_MAX, DBL_MAX};

static double larger(double a, double b) { return a > b ? a : b; }

static void add_verdict(verdict *sum, verdict part) {
    sum->over_room += part.over_room;
    sum->over_share += part.over_share;
    sum->time = larger(sum->time, part.time);
}

static bool is_better(const verdict *a, const verdict *b) {
    if (a->over_room != b->over_room) return a->over_room < b->over_room;
    if (a->over_share != b->over_share) return a->over_share < b->over_share;
    return a->time != b->time ? a->time < b->time : a->tiebreak < b->tiebreak;
}

/* The placements that are allowed, but for their owners. There is at least one. */
static int list_shapes(const idm_cost_model *model, unsigned shardings, int64_t table,
                       idm_placement shapes[MAX_SHAPES]) {
    const int64_t dim = model->workload->spec->tables[table].dim;
    const unsigned whole_rows = idm_sharding_bit(IDM_SHARD_TABLE) | idm_sharding_bit(IDM_SHARD_ROW);
    if (model->workload->spec->tables[table].keyed)
        shardings =
            shardings & whole_rows ? shardings & whole_rows : idm_sharding_bit(IDM_SHARD_ROW);
    int count = 0;
    for (idm_sharding kind = IDM_SHARD_TABLE; kind <= IDM_SHARD_REPLICATED; kind++) {
        if (!(shardings & idm_sharding_bit(kind))) continue;
        if (kind != IDM_SHARD_COLUMN) {
            shapes[count++] = (idm_placement){.sharding = kind};
            continue;
        }
        for (int64_t width = idm_widest_slice(dim) / 2;
             width >= IDM_LEAST_SLICE && width * model->ranks >= dim; width /= 2)
            shapes[count++] = (idm_placement){.sharding = kind, .slice_dim = width};
    }
    if (count > 0) return count;
    shapes[0] = (idm_placement){.sharding = IDM_SHARD_COLUMN, .slice_dim = idm_widest_slice(dim)};
    return 1;
}

static double square_over(double bytes, double limit) {
    return bytes > limit ? (bytes - limit) * (bytes - limit) : 0.0;
}

static verdict judge_rank(const packer *p, int rank, idm_load load) {
    const double kept = p->rules->cautious ? p->bytes_to_come : 0.0;
    return (verdict){square_over(load.bytes + kept, p->loads->room->by_rank[rank].share),
                     square_over(load.table_bytes + kept, p->rules->table_bytes), load.time,
                     load.table_bytes};
}

/* Sums what the slices add to the excess of the ranks from `owner` on, and finds the slowest one's
 * time. A verdict only gets worse with more slices, so it stops once that is no better than `best`.
 */
static verdict judge_owner(packer *p, const idm_footprint *print, int owner, const verdict *best) {
    verdict all = {0};
    for (int slice = 0, rank = owner; slice < print->slices && is_better(&all, best); slice++) {
        const idm_load load = idm_load_of_rank(p->loads, rank, p->trial);
        const verdict before = judge_rank(p, rank, load),
                      after = judge_rank(p, rank,
                                         idm_load_plus(load, idm_slice_load(print, slice), 1.0));
        all.over_room += after.over_room - before.over_room;
        all.over_share += after.over_share - before.over_share;
        all.time = larger(all.time, after.time);
        all.tiebreak += after.tiebreak;
        if (++rank == p->model->ranks) rank = 0;
    }
    return all;
}

/* Whether an extreme from `first` on, and before this one, is the same rank. */
static bool is_repeated(const idm_rank_group *group, int first, int extreme) {
    for (int i = first; i < extreme; i++)
        if (group->ranks[i] == group->ranks[extreme]) return true;
    return false;
}

static verdict choose_owner(packer *p, int64_t table, const idm_footprint *print, int *owner) {
    const idm_loads *loads = p->loads;
    const int ranks = p->model->ranks;
    /* Where every rank gets a slice, ties go round. */
    *owner = print->slices == ranks ? (int)(table % ranks) : 0;
    verdict best = judge_owner(p, print, *owner, &worst_verdict);
    for (const idm_rank_group *group = loads->groups; group < loads->groups + loads->group_count;
         group++)
        for (int i = IDM_FASTEST; i < IDM_SLOWEST; i++) {
            if (is_repeated(group, IDM_FASTEST, i)) continue;
            const verdict other = judge_owner(p, print, group->ranks[i], &best);
            if (is_better(&other, &best)) best = other, *owner = group->ranks[i];
        }
    return best;
}

/* Judges all ranks under the trial's common loads. A group counts as if all were like its worst. */
static verdict judge_groups(packer *p) {
    const idm_loads *loads = p->loads;
    verdict all = {0};
    for (const idm_rank_group *group = loads->groups; group < loads->groups + loads->group_count;
         group++) {
        double over_room = 0.0, over_share = 0.0;
        for (int i = IDM_SLOWEST; i < IDM_EXTREME_COUNT; i++) {
            if (is_repeated(group, IDM_SLOWEST, i)) continue;
            const int rank = group->ranks[i];
            const verdict one = judge_rank(p, rank, idm_load_of_rank(p->loads, rank, p->trial));
            over_room = larger(over_room, one.over_room);
            over_share = larger(over_share, one.over_share);
            all.time = larger(all.time, one.time);
        }
        all.over_room += over_room * group->size;
        all.over_share += over_share * group->size;
    }
    return all;
}

/* Sets the shape's owner, unless the shape cannot beat `best` with any. The time is a bound for the
 * finished plan: the slowest rank's now, or the mean if the other tables go as cheaply as they can.
 */
static verdict judge_shape(packer *p, int64_t table, idm_placement *shape, const verdict *best) {
    const idm_footprint print = idm_footprint_of(p->model, table, shape);
    verdict all = {.time = larger((p->work + print.work) / p->model->ranks,
                                  p->rules->slowdown * p->least_time),
                   .tiebreak = print.work};
    if (!is_better(&all, best)) return all;
    for (int i = 0; i < IDM_DIVISION_COUNT; i++)
        p->trial[i] = idm_load_plus(p->loads->common[i], print.common[i], 1.0);
    add_verdict(&all, judge_groups(p));
    if (print.slices > 0 && is_better(&all, best))
        add_verdict(&all, choose_owner(p, table, &print, &shape->owner));
    return all;
}

static idm_placement choose_shape(packer *p, const queued_table *queued) {
    idm_placement chosen = queued->cheapest;
    verdict best = judge_shape(p, queued->table, &chosen, &worst_verdict);
    const double possible = larger(larger(p->slowest, p->rules->slowdown * p->least_time),
                                   (p->work + queued->work) / p->model->ranks);
    if (best.over_room + best.over_share == 0.0 && best.time <= NEAR_ENOUGH * possible)
        return chosen;
    idm_placement shapes[MAX_SHAPES];
    const int count = list_shapes(p->model, p->rules->shardings, queued->table, shapes);
    for (int i = 0; i < count; i++) {
        if (shapes[i].sharding == queued->cheapest.sharding &&
            shapes[i].slice_dim == queued->cheapest.slice_dim)
            continue;
        const verdict other = judge_shape(p, queued->table, &shapes[i], &best);
        if (is_better(&other, &best)) best = other, chosen = shapes[i];
    }
    return chosen;
}

static idm_placement place_table(packer *p, const queued_table *queued) {
    p->work -= queued->work;
    p->bytes_to_come -= idm_table_bytes(p->model->workload->spec, queued->table) / p->model->ranks;
    const idm_placement placement = choose_shape(p, queued);
    const idm_footprint print = idm_footprint_of(p->model, queued->table, &placement);
    idm_loads_add(p->loads, &print, placement.owner);
    memcpy(p->trial, p->loads->common, sizeof p->trial);
    p->slowest = larger(p->slowest, judge_groups(p).time);
    p->work += print.work;
    return placement;
}

/* Row-sharded tables go first, because they would later lift ranks that are already full. The order
 * is total, so that every C library sorts alike. */
static int compare_queued(const void *left, const void *right) {
    const queued_table *a = left, *b = right;
    const bool row_sharded = idm_is_row_sharded(&a->cheapest);
    if (row_sharded != idm_is_row_sharded(&b->cheapest)) return row_sharded ? -1 : 1;
    if (a->weight != b->weight) return a->weight > b->weight ? -1 : 1;
    return a->table < b->table ? -1 : 1;
}

static queued_table at_its_cheapest(const idm_cost_model *model, unsigned shardings,
                                    int64_t table) {
    idm_placement shapes[MAX_SHAPES];
    const int count = list_shapes(model, shardings, table, shapes);
    queued_table queued = {.table = table};
    for (int i = 0; i < count; i++) {
        const double work = idm_footprint_of(model, table, &shapes[i]).work;
        if (i == 0 || work < queued.work) queued.work = work, queued.cheapest = shapes[i];
    }
    return queued;
}

double idm_least_time(const idm_cost_model *model, unsigned shardings) {
    double work = 0.0;
    for (int64_t t = 0; t < model->workload->spec->table_count; t++)
        work += at_its_cheapest(model, shardings, t).work;
    return work / model->ranks;
}

static void fill_queue(packer *p, queued_table *queue) {
    const idm_embedding_spec *spec = p->model->workload->spec;
    const int ranks = p->model->ranks;
    for (int64_t t = 0; t < spec->table_count; t++) {
        queue[t] = at_its_cheapest(p->model, p->rules->shardings, t);
        p->work += queue[t].work;
        p->bytes_to_come += idm_table_bytes(spec, t) / ranks;
    }
    /* Memory weighs against what a rank may hold, so little of it weighs little. */
    const double bytes = larger(p->rules->table_bytes, 1.0);
    p->least_time = larger(p->work / ranks, 1.0);
    for (int64_t t = 0; t < spec->table_count; t++)
        queue[t].weight = queue[t].work / p->least_time + idm_table_bytes(spec, t) / bytes;
    qsort(queue, (size_t)spec->table_count, sizeof *queue, compare_queued);
}

idm_status idm_pack(idm_loads *loads, const idm_packing_rules *rules, idm_placement *plan,
                    double *slowdown, idm_error *error) {
    const int64_t tables = loads->model->workload->spec->table_count;
    queued_table *queue = idm_calloc(tables, sizeof *queue);
    if (!queue) return idm_out_of_memory(error, "the plan");
    packer p = {.model = loads->model, .rules = rules, .loads = loads};
    idm_loads_clear(loads);
    fill_queue(&p, queue);
    for (int64_t i = 0; i < tables; i++) plan[queue[i].table] = place_table(&p, &queue[i]);
    idm_plan_settle(p.model->workload->spec, p.model->ranks, plan);
    *slowdown = p.slowest / p.least_time;
    free(queue);
    return IDM_OK;
}
