#include "plan/packing.h"

#include "base/alloc.h"
#include "base/error.h"
#include "plan/plan.h"

/* Whole, by rows, replicated, and one for each width of slice. */
enum { MAX_SHAPES = 3 + 11 };

/* A table of n slices is tried at this many of every n owners. */
enum { STARTS_PER_SPAN = 8 };

/* No other shape is tried for a table whose cheapest comes this near to the best possible. */
#define NEAR_ENOUGH 1.01

typedef struct load {
    double time, table_bytes, bytes;
} load;

typedef struct queued_table {
    int64_t table;
    idm_placement cheapest;
    double work;   /* of all ranks together, in that shape */
    double weight; /* its share of a rank's time plus its share of a rank's memory */
} queued_table;

typedef struct packer {
    const idm_cost_model *model;
    const idm_room *room;
    const idm_packing_rules *rules;
    load *loads, *trial;  /* by rank: so far, and with the common cost of the shape on trial */
    double work;          /* of all ranks: so far, and at least to come after the table at hand */
    double bytes_to_come; /* for each rank, if they were row-sharded */
    double least_time, slowest;
} packer;

/* Lower is better, in this order. The first two sum the squares of the bytes over a limit. */
typedef struct verdict {
    double over_room, over_share, time, tiebreak;
} verdict;

static double larger(double a, double b) { return a > b ? a : b; }

static bool is_better(const verdict *a, const verdict *b) {
    if (a->over_room != b->over_room) return a->over_room < b->over_room;
    if (a->over_share != b->over_share) return a->over_share < b->over_share;
    return a->time != b->time ? a->time < b->time : a->tiebreak < b->tiebreak;
}

/* The placements that are allowed, but for their owners. There is at least one. */
static int list_shapes(const idm_cost_model *model, unsigned shardings, int64_t table,
                       idm_placement shapes[MAX_SHAPES]) {
    const int64_t dim = model->workload->spec->tables[table].dim;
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

static load load_of(const idm_cost *cost) {
    return (load){cost->nanoseconds, cost->table_bytes, cost->table_bytes + cost->other_bytes};
}

static load plus(load a, load b, double times) {
    return (load){a.time + times * b.time, a.table_bytes + times * b.table_bytes,
                  a.bytes + times * b.bytes};
}

/* A placement's loads, which do not depend on its owner. */
typedef struct footprint {
    load common[IDM_DIVISION_COUNT];
    load slice, last_slice;
    int64_t slices; /* 0 if it is row-sharded */
    double work;
} footprint;

static footprint footprint_of(const idm_cost_model *model, int64_t table,
                              const idm_placement *shape) {
    footprint print = {0};
    idm_common_cost common = {0};
    idm_add_common_cost(model, table, shape, &common);
    for (int i = 0; i < IDM_DIVISION_COUNT; i++) {
        print.common[i] = load_of(&common.totals[i]);
        print.work += print.common[i].time;
    }
    if (idm_is_row_sharded(shape)) return print;
    print.slices = idm_slice_count(shape, model->workload->spec->tables[table].dim);
    const idm_cost first = idm_slice_cost(model, table, shape, 0),
                   last = idm_slice_cost(model, table, shape, print.slices - 1);
    print.slice = load_of(&first);
    print.last_slice = load_of(&last);
    print.work += (double)(print.slices - 1) * first.nanoseconds + last.nanoseconds;
    return print;
}

static load slice_load(const footprint *print, int64_t slice) {
    return slice + 1 < print->slices ? print->slice : print->last_slice;
}

static void add_common_load(const packer *p, const footprint *print, load *to) {
    for (int rank = 0; rank < p->model->ranks; rank++) {
        load sum = p->loads[rank];
        for (int i = 0; i < IDM_DIVISION_COUNT; i++)
            sum = plus(sum, print->common[i], p->model->parts[rank].fractions[i]);
        to[rank] = sum;
    }
}

static double square_over(double bytes, double limit) {
    return bytes > limit ? (bytes - limit) * (bytes - limit) : 0.0;
}

static verdict judge_rank(const packer *p, int rank, load l) {
    const double kept = p->rules->cautious ? p->bytes_to_come : 0.0;
    return (verdict){square_over(l.bytes + kept, p->room->by_rank[rank].share),
                     square_over(l.table_bytes + kept, p->rules->table_bytes), l.time,
                     l.table_bytes};
}

/* What the slices add to the excess of the ranks from `owner` on, and the slowest one's time. */
static verdict judge_owner(const packer *p, const footprint *print, int owner) {
    verdict all = {0};
    for (int slice = 0, rank = owner; slice < print->slices; slice++) {
        const verdict before = judge_rank(p, rank, p->trial[rank]),
                      after =
                          judge_rank(p, rank, plus(p->trial[rank], slice_load(print, slice), 1.0));
        all.over_room += after.over_room - before.over_room;
        all.over_share += after.over_share - before.over_share;
        all.time = larger(all.time, after.time);
        all.tiebreak += after.tiebreak;
        if (++rank == p->model->ranks) rank = 0;
    }
    return all;
}

static verdict choose_owner(const packer *p, int64_t table, const footprint *print, int *owner) {
    const int ranks = p->model->ranks, step = (int)idm_max(print->slices / STARTS_PER_SPAN, 1);
    /* Where every rank gets a slice, ties go round. */
    const int first = *owner = print->slices == ranks ? (int)(table % ranks) : 0;
    verdict best = judge_owner(p, print, first);
    for (int offset = step; offset < ranks; offset += step) {
        const int start = first + offset < ranks ? first + offset : first + offset - ranks;
        const verdict other = judge_owner(p, print, start);
        if (is_better(&other, &best)) best = other, *owner = start;
    }
    return best;
}

/* Sets the shape's owner. The time is a bound for the finished plan: the slowest rank's now, or
 * the mean if the other tables go as cheaply as they can. */
static verdict judge_shape(const packer *p, int64_t table, idm_placement *shape) {
    const footprint print = footprint_of(p->model, table, shape);
    add_common_load(p, &print, p->trial);
    verdict all = print.slices ? choose_owner(p, table, &print, &shape->owner) : (verdict){0};
    for (int rank = 0; rank < p->model->ranks; rank++) {
        const verdict one = judge_rank(p, rank, p->trial[rank]);
        all.over_room += one.over_room;
        all.over_share += one.over_share;
        all.time = larger(all.time, one.time);
    }
    all.time = larger(all.time, (p->work + print.work) / p->model->ranks);
    all.time = larger(all.time, p->rules->slowdown * p->least_time);
    all.tiebreak = print.work;
    return all;
}

static idm_placement choose_shape(const packer *p, const queued_table *queued) {
    idm_placement chosen = queued->cheapest;
    verdict best = judge_shape(p, queued->table, &chosen);
    const double possible = larger(larger(p->slowest, p->rules->slowdown * p->least_time),
                                   (p->work + queued->work) / p->model->ranks);
    if (best.over_room + best.over_share == 0.0 && best.time <= NEAR_ENOUGH * possible)
        return chosen;
    idm_placement shapes[MAX_SHAPES];
    const int count = list_shapes(p->model, p->rules->shardings, queued->table, shapes);
    for (int i = 0; count > 1 && i < count; i++) {
        const verdict other = judge_shape(p, queued->table, &shapes[i]);
        if (is_better(&other, &best)) best = other, chosen = shapes[i];
    }
    return chosen;
}

static idm_placement place_table(packer *p, const queued_table *queued) {
    const int ranks = p->model->ranks;
    p->work -= queued->work;
    p->bytes_to_come -= idm_table_bytes(p->model->workload->spec, queued->table) / ranks;
    const idm_placement placement = choose_shape(p, queued);
    const footprint print = footprint_of(p->model, queued->table, &placement);
    add_common_load(p, &print, p->loads);
    for (int64_t slice = 0; slice < print.slices; slice++) {
        load *owners = &p->loads[idm_slice_owner(&placement, slice, ranks)];
        *owners = plus(*owners, slice_load(&print, slice), 1.0);
    }
    for (int rank = 0; rank < ranks; rank++) p->slowest = larger(p->slowest, p->loads[rank].time);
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
        const double work = footprint_of(model, table, &shapes[i]).work;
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

idm_status idm_pack(const idm_cost_model *model, const idm_room *room,
                    const idm_packing_rules *rules, idm_placement *plan, double *slowdown,
                    idm_error *error) {
    const int64_t tables = model->workload->spec->table_count;
    load *loads = idm_calloc(2 * (int64_t)model->ranks, sizeof *loads);
    queued_table *queue = idm_calloc(tables, sizeof *queue);
    const idm_status status = loads && queue ? IDM_OK : idm_out_of_memory(error, "the plan");
    if (status == IDM_OK) {
        packer p = {model, room, rules, .loads = loads, .trial = loads + model->ranks};
        for (int rank = 0; rank < model->ranks; rank++)
            loads[rank] = load_of(&model->parts[rank].dense);
        fill_queue(&p, queue);
        for (int64_t i = 0; i < tables; i++) plan[queue[i].table] = place_table(&p, &queue[i]);
        idm_plan_deal_rows(tables, model->ranks, plan);
        *slowdown = p.slowest / p.least_time;
    }
    free(loads);
    free(queue);
    return status;
}
