#include "plan/cost.h"

#include "base/alloc.h"
#include "base/error.h"

enum {
    CACHE_LINE = 64,
    LENGTH_BYTES = 4,    /* of a bag */
    PACKING_BYTES = 8,   /* by which its sender finds an outgoing bag */
    KEY_BYTES = 8,       /* or an id */
    REQUEST_BYTES = 12,  /* a key and a block */
    TERM_BYTES = 48,     /* to sort one term and find its group */
    REPORT_BYTES = 56,   /* of a step's status and trace */
    MAP_BYTES = 28,      /* of a keyed row in its key map */
    DIRECTORY_BYTES = 4, /* of a cached table's row, in host memory */
    SLOT_BYTES = 8,      /* of a cache's slot: on the device, and again in host memory */
    KEYS_PER_SLOT = 4,
    MAPPING_BYTES = 72, /* to turn one id into a slot */
    DENSE_SLICE_UNIT = 16,
    /* The stages that a route adds to a step. */
    TABLE_STAGES = 1,
    CROSSING_STAGES = 4,
    ROW_STAGES = 3,
    REPLICA_STAGES = 5
};

#define FLOAT_BYTES 4.0

/* A GPU has to wait to grow a buffer, so it takes this much for each byte that it expects. */
#define GPU_HEADROOM 1.5

int64_t idm_row_bytes(const idm_embedding_spec *spec, int64_t table, int64_t dim) {
    int64_t bytes = dim * idm_dtype_bytes(spec->tables[table].dtype);
    for (int i = 0; i < IDM_MAX_STATES; i++)
        bytes += idm_state_width(idm_optimizer_of(spec, table), i, dim) * IDM_SIZE_OF(float);
    return bytes;
}

double idm_table_bytes(const idm_embedding_spec *spec, int64_t table) {
    return (double)idm_planned_rows(&spec->tables[table]) *
           (double)idm_row_bytes(spec, table, spec->tables[table].dim);
}

void idm_cost_add(idm_cost *sum, const idm_cost *cost, double times) {
    sum->table_bytes += times * cost->table_bytes;
    sum->other_bytes += times * cost->other_bytes;
    sum->lookups += times * cost->lookups;
    for (int i = 0; i < IDM_TABLE_STAGE_COUNT; i++)
        sum->nanoseconds[i] += times * cost->nanoseconds[i];
    for (int i = 0; i < IDM_SENDING_COUNT; i++) sum->sent[i] += times * cost->sent[i];
}

/* Every live lookup has its own buffers for ids and vectors. */
static idm_cost for_all_lookups(const idm_cost_model *model, idm_cost cost) {
    if (model->on_gpus) cost.other_bytes *= 1.0 + model->workload->lookups_ahead;
    return cost;
}

static void add_common(const idm_cost_model *model, idm_cost *total, idm_cost cost, double times) {
    cost = for_all_lookups(model, cost);
    idm_cost_add(total, &cost, times);
}

/* What one global batch asks of some columns of a table. */
typedef struct demand {
    double bags, ids, rows;
    double id_bytes, vector_bytes;     /* of the bags, and of their pooled vectors */
    double spread_bytes;               /* max pooling's gradients */
    double pooling, summing, updating; /* nanoseconds: forward, of its terms, and of its rows */
} demand;

static double time_to_touch(double byte_price, int64_t bytes) {
    return byte_price * (double)idm_max(bytes, CACHE_LINE);
}

static demand demand_on(const idm_cost_model *model, int64_t table, int64_t dim) {
    const idm_prices *prices = &model->prices;
    const idm_embedding_spec *spec = model->workload->spec;
    const idm_table_use *use = &model->workload->uses[table];
    const int64_t batch = model->workload->partition.batch;
    demand d = {.bags = use->bags * (double)batch,
                .ids = use->ids * (double)batch,
                .rows = idm_distinct_rows(use, batch)};
    d.id_bytes = d.bags * LENGTH_BYTES + d.ids * (KEY_BYTES + model->weighted * FLOAT_BYTES);
    d.vector_bytes = (spec->row_per_id ? d.ids : d.bags) * (double)dim * FLOAT_BYTES;
    d.spread_bytes = use->any_max ? d.vector_bytes + d.ids * (double)dim * FLOAT_BYTES : 0.0;
    const double each_way =
        d.ids * (prices->id + time_to_touch(prices->gathered, dim * IDM_SIZE_OF(float))) +
        d.spread_bytes * prices->byte;
    d.pooling = each_way + d.vector_bytes * prices->byte;
    d.summing = each_way;
    d.updating =
        d.rows * (prices->row + 2.0 * time_to_touch(prices->byte, idm_row_bytes(spec, table, dim)) +
                  (double)dim * prices->digested);
    return d;
}

/* The memory of `dim` columns of a table on all its `holders` together. A cache has at least the
 * rows of the lookups in flight. */
static idm_cost storage_cost(const idm_cost_model *model, int64_t table,
                             const idm_placement *placement, int64_t dim, int holders) {
    const idm_workload *workload = model->workload;
    const idm_table_spec *t = &workload->spec->tables[table];
    const double rows = (double)idm_planned_rows(t),
                 row = (double)idm_row_bytes(workload->spec, table, dim);
    idm_cost cost = {.table_bytes = rows * row, .other_bytes = t->keyed * rows * MAP_BYTES};
    if (!placement->cache_bytes) return cost;
    const double in_flight = (model->on_gpus ? 2.0 : 1.0) *
                             idm_distinct_rows(&workload->uses[table], workload->partition.batch);
    double slots = (double)placement->cache_bytes * holders / row;
    if (slots < in_flight) slots = in_flight;
    if (slots > rows) slots = rows;
    cost.table_bytes = slots * row;
    /* A max_rows that is far out of reach must not take the room of the rows that do come. */
    double indexed = (double)idm_likely_rows(t);
    if (indexed < KEYS_PER_SLOT * slots) indexed = KEYS_PER_SLOT * slots;
    if (indexed > rows || !t->keyed) indexed = rows;
    cost.other_bytes = t->keyed * indexed * MAP_BYTES + slots * SLOT_BYTES;
    if (!model->on_gpus) cost.other_bytes += slots * SLOT_BYTES + indexed * DIRECTORY_BYTES;
    return cost;
}

/* The share of a rank's messages that are not for itself. */
static double remote_share(const idm_cost_model *model) { return 1.0 - 1.0 / model->ranks; }

static double time_on_wire(const idm_cost_model *model, double bytes) {
    return bytes * remote_share(model) * model->prices.wire;
}

/* On the table route, the samples' ranks send bags, receive vectors and send their gradients. */
static void add_bags_sent(const idm_cost_model *model, int64_t table, int64_t dim, int64_t slices,
                          idm_common_cost *common) {
    if (model->ranks == 1) return;
    const demand d = demand_on(model, table, dim);
    const idm_cost cost = {
        .other_bytes = d.id_bytes * model->headroom + d.bags * PACKING_BYTES + d.vector_bytes,
        .nanoseconds = {[IDM_LOOKING_UP] = d.bags * model->prices.id / 2.0 +
                                           (d.id_bytes + d.vector_bytes) * model->prices.byte,
                        [IDM_FORWARD_EXCHANGE] = time_on_wire(model, d.id_bytes + d.vector_bytes),
                        [IDM_BACKWARD_EXCHANGE] = time_on_wire(model, d.vector_bytes),
                        [IDM_UPDATING] = d.vector_bytes * model->prices.byte},
        .sent = {[IDM_SEND_FORWARD] = d.id_bytes, [IDM_SEND_BACKWARD] = d.vector_bytes}};
    add_common(model, &common->totals[IDM_BY_SAMPLES], cost, (double)slices);
}

/* A row is requested once for each subtree that names it. */
static double requests_for(const idm_cost_model *model, const idm_table_use *use) {
    double requests = idm_distinct_rows(use, model->last_subtree);
    for (int level = 0; level < IDM_USE_LEVELS; level++)
        requests += (double)model->subtrees[level] * use->rows[level];
    return requests;
}

static void add_sharded_rows(const idm_cost_model *model, int64_t table, bool replicated,
                             idm_common_cost *common) {
    const idm_prices *prices = &model->prices;
    const idm_embedding_spec *spec = model->workload->spec;
    const idm_table_spec *t = &spec->tables[table];
    const demand d = demand_on(model, table, t->dim);
    const double requests = requests_for(model, &model->workload->uses[table]),
                 row = (double)model->max_dim * FLOAT_BYTES, remote = remote_share(model),
                 fetched = replicated ? 0.0 : requests * row,
                 touch = time_to_touch(prices->gathered, model->max_dim * IDM_SIZE_OF(float)),
                 forward = time_on_wire(model, requests * REQUEST_BYTES + fetched),
                 backward = time_on_wire(model, requests * row);
    const idm_cost pooler = {
        .other_bytes =
            model->headroom * (d.ids * (TERM_BYTES + KEY_BYTES + REQUEST_BYTES) + d.spread_bytes),
        .lookups = d.ids,
        .nanoseconds = {
            [IDM_LOOKING_UP] = d.pooling + 2.0 * d.ids * prices->id, [IDM_UPDATING] = d.summing}};
    const idm_cost requester = {
        .other_bytes = model->headroom * requests * row,
        .nanoseconds = {[IDM_LOOKING_UP] = requests * prices->row + fetched * prices->byte,
                        [IDM_FORWARD_EXCHANGE] = forward,
                        [IDM_BACKWARD_EXCHANGE] = backward,
                        [IDM_UPDATING] = requests * touch},
        .sent = {[IDM_SEND_FORWARD] = remote * requests * REQUEST_BYTES,
                 [IDM_SEND_BACKWARD] = remote * requests * row}};
    const idm_cost owner = {
        .other_bytes = model->headroom * requests * (row + REQUEST_BYTES + TERM_BYTES),
        .nanoseconds = {[IDM_LOOKING_UP] = requests * prices->id + 2.0 * fetched * prices->byte,
                        [IDM_FORWARD_EXCHANGE] = forward,
                        [IDM_BACKWARD_EXCHANGE] = backward,
                        [IDM_UPDATING] = requests * (prices->id + touch) + d.updating},
        .sent = {[IDM_SEND_FORWARD] = remote * fetched}};
    add_common(model, &common->totals[IDM_BY_SAMPLES], pooler, 1.0);
    add_common(model, &common->totals[IDM_BY_REQUESTS], requester, 1.0);
    add_common(model, &common->totals[IDM_EVENLY], owner, 1.0);
    if (!replicated || model->ranks == 1) return;

    const double published = d.rows * (KEY_BYTES + row);
    const idm_cost replica = {
        .table_bytes = (double)t->rows * (double)(t->dim * idm_dtype_bytes(t->dtype)),
        .other_bytes = model->headroom * published,
        .nanoseconds = {[IDM_BACKWARD_EXCHANGE] = time_on_wire(model, 2.0 * published),
                        [IDM_UPDATING] = d.rows * (prices->id + 2.0 * touch)},
        .sent = {[IDM_SEND_BACKWARD] = remote * published}};
    add_common(model, &common->totals[IDM_EVENLY], replica, model->ranks);
}

void idm_add_common_cost(const idm_cost_model *model, int64_t table, const idm_placement *placement,
                         idm_common_cost *common) {
    const int64_t dim = model->workload->spec->tables[table].dim;
    if (idm_is_row_sharded(placement)) {
        const idm_cost storage = storage_cost(model, table, placement, dim, model->ranks);
        const idm_workload *workload = model->workload;
        const idm_cost mapping = {.other_bytes = model->headroom * MAPPING_BYTES *
                                                 requests_for(model, &workload->uses[table])};
        idm_cost_add(&common->totals[IDM_EVENLY], &storage, 1.0);
        if (workload->spec->tables[table].keyed || placement->cache_bytes)
            add_common(model, &common->totals[IDM_EVENLY], mapping, 1.0);
        add_sharded_rows(model, table, placement->sharding == IDM_SHARD_REPLICATED, common);
        return;
    }
    const int64_t last = idm_slice_count(placement, dim) - 1;
    if (last > 0) add_bags_sent(model, table, placement->slice_dim, last, common);
    add_bags_sent(model, table, idm_slice_columns(placement, dim, last).count, 1, common);
}

/* In each round, a slice sends every other one a sum for each distinct row. With `norms`, as when
 * any crossing table has max_norm, there is one round forward and one more backward. */
static void add_crossing(const idm_cost_model *model, const demand *d, int64_t slices,
                         int64_t slice, bool norms, bool is_rowwise, idm_cost *cost) {
    const idm_prices *prices = &model->prices;
    const int64_t here = idm_ceil_div(slices - slice % model->ranks, model->ranks);
    const double sums = d->rows * FLOAT_BYTES, sent = sums * (double)(slices - here);
    const int backward = norms + is_rowwise;
    cost->sent[IDM_SEND_FORWARD] += norms * sent;
    cost->sent[IDM_SEND_BACKWARD] += backward * sent;
    cost->other_bytes += model->headroom * 2.0 * sums * (double)slices;
    cost->nanoseconds[IDM_LOOKING_UP] += norms * d->updating / 2.0;
    cost->nanoseconds[IDM_FORWARD_EXCHANGE] += norms * 2.0 * sent * prices->wire;
    cost->nanoseconds[IDM_BACKWARD_EXCHANGE] += backward * 2.0 * sent * prices->wire;
    cost->nanoseconds[IDM_UPDATING] += backward * d->updating / 2.0;
}

static idm_cost slice_cost(const idm_cost_model *model, int64_t table,
                           const idm_placement *placement, int64_t slice, bool norms) {
    const idm_embedding_spec *spec = model->workload->spec;
    const idm_table_spec *t = &spec->tables[table];
    const int64_t slices = idm_slice_count(placement, t->dim),
                  dim = idm_slice_columns(placement, t->dim, slice).count;
    const double headroom = model->headroom;
    const demand d = demand_on(model, table, dim);
    idm_cost cost = {
        .other_bytes = headroom * (d.ids * TERM_BYTES + d.spread_bytes),
        .lookups = d.ids * (double)dim / (double)t->dim,
        .nanoseconds = {[IDM_LOOKING_UP] = d.pooling,
                        [IDM_FORWARD_EXCHANGE] = time_on_wire(model, d.id_bytes + d.vector_bytes),
                        [IDM_BACKWARD_EXCHANGE] = time_on_wire(model, d.vector_bytes),
                        [IDM_UPDATING] = d.summing + d.updating}};
    if (model->ranks > 1) {
        /* The owner's own samples go nowhere, though the common cost has them sent. */
        const double own =
            model->parts[idm_slice_owner(placement, slice, model->ranks)].fractions[IDM_BY_SAMPLES];
        cost.sent[IDM_SEND_FORWARD] = (1.0 - own) * d.vector_bytes - own * d.id_bytes;
        cost.sent[IDM_SEND_BACKWARD] = -own * d.vector_bytes;
        cost.other_bytes += headroom * d.id_bytes + d.bags * KEY_BYTES + d.vector_bytes;
    }
    const bool is_rowwise = idm_optimizer_of(spec, table) == IDM_ROWWISE_ADAGRAD;
    if (slices > 1 && (is_rowwise || t->max_norm > 0.0f)) {
        if (t->max_norm > 0.0f) cost.table_bytes += (double)t->rows * FLOAT_BYTES;
        cost.other_bytes += headroom * d.rows * (double)dim * FLOAT_BYTES;
        add_crossing(model, &d, slices, slice, norms, is_rowwise, &cost);
    }
    if (t->keyed || placement->cache_bytes) cost.other_bytes += headroom * d.ids * MAPPING_BYTES;
    idm_cost all = storage_cost(model, table, placement, dim, 1);
    add_common(model, &all, cost, 1.0);
    return all;
}

idm_cost idm_slice_cost(const idm_cost_model *model, int64_t table, const idm_placement *placement,
                        int64_t slice) {
    return slice_cost(model, table, placement, slice,
                      model->workload->spec->tables[table].max_norm > 0.0f);
}

typedef struct routes {
    bool tables, crossing, rows, replicas;
    bool norms; /* cross between slices */
} routes;

static routes routes_of(const idm_embedding_spec *spec, const idm_placement *plan) {
    routes used = {0};
    for (int64_t t = 0; t < spec->table_count; t++) {
        const bool crosses = idm_slices_cross(spec, plan, t);
        used.tables |= !crosses && !idm_is_row_sharded(&plan[t]);
        used.crossing |= crosses;
        used.rows |= plan[t].sharding == IDM_SHARD_ROW;
        used.replicas |= plan[t].sharding == IDM_SHARD_REPLICATED;
        used.norms |= crosses && spec->tables[t].max_norm > 0.0f;
    }
    return used;
}

/* Of each rank. It tells every other one a count for each route. */
static idm_cost fixed_cost(const idm_cost_model *model, routes used) {
    const int count = used.tables + used.crossing + used.rows + used.replicas;
    const int stages = used.tables * TABLE_STAGES + used.crossing * CROSSING_STAGES +
                       used.norms * 2 + used.rows * ROW_STAGES + used.replicas * REPLICA_STAGES;
    const double each_way = stages * model->prices.stage / 2.0;
    return (idm_cost){.nanoseconds = {[IDM_LOOKING_UP] = each_way, [IDM_UPDATING] = each_way},
                      .sent[IDM_SEND_FORWARD] = (model->ranks - 1.0) * count * sizeof(int64_t)};
}

void idm_plan_costs(const idm_cost_model *model, const idm_placement *plan, idm_cost *costs) {
    const idm_embedding_spec *spec = model->workload->spec;
    const routes used = routes_of(spec, plan);
    const idm_cost fixed = fixed_cost(model, used);
    idm_common_cost common = {0};
    for (int rank = 0; rank < model->ranks; rank++) costs[rank] = model->parts[rank].dense;
    for (int64_t t = 0; t < spec->table_count; t++) {
        idm_add_common_cost(model, t, &plan[t], &common);
        if (idm_is_row_sharded(&plan[t])) continue;
        for (int64_t slice = 0; slice < idm_slice_count(&plan[t], spec->tables[t].dim); slice++) {
            const idm_cost cost = slice_cost(model, t, &plan[t], slice, used.norms);
            idm_cost_add(&costs[idm_slice_owner(&plan[t], slice, model->ranks)], &cost, 1.0);
        }
    }
    for (int rank = 0; rank < model->ranks; rank++) {
        idm_cost_add(&costs[rank], &fixed, 1.0);
        for (int i = 0; i < IDM_DIVISION_COUNT; i++)
            idm_cost_add(&costs[rank], &common.totals[i], model->parts[rank].fractions[i]);
    }
}

/* Of a rank with `own` subtrees, as in src/dense/rank_sum.c. */
static idm_cost dense_cost(const idm_cost_model *model, int64_t samples, int own) {
    const idm_dense_use *dense = &model->workload->dense;
    if (dense->weights == 0) return (idm_cost){0};
    const int64_t units = (dense->weights - 1) / ((int64_t)model->ranks * DENSE_SLICE_UNIT) + 1;
    const double slice = (double)units * DENSE_SLICE_UNIT * FLOAT_BYTES, others = model->ranks - 1;
    int64_t copies = 1 + (own > 1 ? 2 * own : 1);
    for (int i = 0; i < IDM_MAX_STATES; i++) copies += idm_state_width(dense->optimizer, i, 1);
    return (idm_cost){
        .other_bytes =
            slice * (double)(copies * model->ranks + (model->ranks > 1 ? model->all_subtrees : 0)) +
            (double)samples * (double)dense->sample_floats * FLOAT_BYTES,
        .sent = {[IDM_SEND_DENSE] = others * (own + 1) * slice,
                 [IDM_SEND_LOSSES] =
                     others * ((double)idm_blocks_in(samples) * FLOAT_BYTES + REPORT_BYTES)}};
}

/* Adds a rank's subtrees to the model's. Returns the requests that it makes for `use`. */
static double count_subtrees(idm_cost_model *model, int rank, const idm_table_use *use) {
    const idm_partition *partition = &model->workload->partition;
    idm_extent subtrees[IDM_MAX_SUBTREES];
    int count = idm_subtrees_of(partition, rank, partition->batch, subtrees);
    /* A rank's own batch is one subtree, whatever its size. */
    for (; model->workload->spec->own_batches && count > 1; count--)
        subtrees[0].count += subtrees[count - 1].count;
    double requests = 0.0;
    for (int i = 0; i < count; i++) {
        const int64_t left = partition->batch - subtrees[i].first * IDM_BLOCK,
                      samples = idm_min(subtrees[i].count * IDM_BLOCK, left);
        if (samples == left)
            model->last_subtree = samples;
        else
            model->subtrees[idm_bits_for(subtrees[i].count)]++;
        requests += idm_distinct_rows(use, samples);
    }
    return requests;
}

static void divide_among_ranks(idm_cost_model *model, const idm_table_use *all_tables) {
    const idm_partition *partition = &model->workload->partition;
    double requests = 0.0;
    for (int rank = 0; rank < model->ranks; rank++) {
        model->parts[rank].fractions[IDM_BY_REQUESTS] = count_subtrees(model, rank, all_tables);
        requests += model->parts[rank].fractions[IDM_BY_REQUESTS];
    }
    model->all_subtrees = 1;
    for (int level = 0; level < IDM_USE_LEVELS; level++)
        model->all_subtrees += model->subtrees[level];
    for (int rank = 0; rank < model->ranks; rank++) {
        idm_rank_part *part = &model->parts[rank];
        idm_extent subtrees[IDM_MAX_SUBTREES];
        const int own = idm_subtrees_of(partition, rank, partition->batch, subtrees);
        const int64_t samples = idm_samples_of(partition, rank, partition->batch).count;
        part->fractions[IDM_EVENLY] = 1.0 / model->ranks;
        part->fractions[IDM_BY_SAMPLES] = (double)samples / (double)idm_max(partition->batch, 1);
        if (requests > 0.0) part->fractions[IDM_BY_REQUESTS] /= requests;
        part->dense = dense_cost(model, samples, own);
    }
}

/* A byte for another rank stays within the host, or not, in proportion to the ranks there. */
static idm_prices prices_at(const double *rates, int ranks) {
    const double near = rates[IDM_RATE_HOST_RANKS] < ranks
                            ? (rates[IDM_RATE_HOST_RANKS] - 1.0) / (ranks - 1.0)
                            : 1.0;
    return (idm_prices){
        .id = 1e9 / rates[IDM_RATE_IDS],
        .row = 1e9 / rates[IDM_RATE_ROWS],
        .byte = 1e9 / rates[IDM_RATE_MEMORY],
        .gathered = 1e9 / rates[IDM_RATE_GATHER],
        .digested = 1e9 / rates[IDM_RATE_DIGEST],
        .wire = 0.5e9 * (near / rates[IDM_RATE_LINK] + (1.0 - near) / rates[IDM_RATE_NETWORK]),
        .stage = 1e9 * rates[IDM_RATE_LATENCY]};
}

idm_status idm_cost_model_init(idm_cost_model *model, const idm_workload *workload, bool on_gpus,
                               const idm_rates *stated, idm_error *error) {
    const idm_embedding_spec *spec = workload->spec;
    const idm_partition *partition = &workload->partition;
    *model = (idm_cost_model){.workload = workload,
                              .on_gpus = on_gpus,
                              .rates = idm_rates_or_defaults(stated, on_gpus),
                              .headroom = on_gpus ? GPU_HEADROOM : 1.0,
                              .parts = idm_calloc(partition->ranks, sizeof(idm_rank_part)),
                              .ranks = partition->ranks};
    if (!model->parts) return idm_out_of_memory(error, "the plan");
    model->prices = prices_at(model->rates.of, model->ranks);
    idm_table_use all_tables = {0};
    for (int64_t t = 0; t < spec->table_count; t++) {
        model->max_dim = idm_max(model->max_dim, spec->tables[t].dim);
        all_tables.ids += workload->uses[t].ids;
        for (int level = 0; level < IDM_USE_LEVELS; level++)
            all_tables.rows[level] += workload->uses[t].rows[level];
    }
    for (int64_t f = 0; f < spec->feature_count; f++) model->weighted |= spec->features[f].weighted;
    divide_among_ranks(model, &all_tables);
    /* A weight is in three products, with a multiplication and an addition in each. Only
     * rounded products make a rank take more than a block at a time. */
    const idm_rate products =
        partition->unit > IDM_BLOCK ? IDM_RATE_ROUNDED_PRODUCTS : IDM_RATE_PRODUCTS;
    model->dense_nanoseconds = 6e9 * (double)workload->dense.weights / model->rates.of[products] *
                               (double)idm_samples_of(partition, 0, partition->batch).count;
    return IDM_OK;
}

void idm_cost_model_release(idm_cost_model *model) {
    free(model->parts);
    model->parts = NULL;
}
