/* The cost model: what a placement takes of each rank's memory, time and network in one step. Its
 * terms mirror the stages and exchanges of src/embedding. */
#ifndef IDM_PLAN_COST_H
#define IDM_PLAN_COST_H

#include "plan/rates.h"
#include "plan/workload.h"
#include "runtime/memory.h"

/* The phases of a step that send anything. */
typedef enum idm_sending {
    IDM_SEND_FORWARD,
    IDM_SEND_BACKWARD,
    IDM_SEND_DENSE,
    IDM_SEND_LOSSES,
    IDM_SENDING_COUNT
} idm_sending;

/* The parts of the tables' time. */
typedef enum idm_table_stage {
    IDM_LOOKING_UP,
    IDM_FORWARD_EXCHANGE,
    IDM_BACKWARD_EXCHANGE,
    IDM_UPDATING,
    IDM_TABLE_STAGE_COUNT
} idm_table_stage;

typedef struct idm_cost {
    double table_bytes; /* weights, replicas and optimizer state, on the device */
    double other_bytes; /* the dense layers, key maps, caches' directories and a step's buffers */
    double lookups;     /* ids pooled; in a slice, each counts as its part of a row */
    double nanoseconds[IDM_TABLE_STAGE_COUNT];
    double sent[IDM_SENDING_COUNT];
} idm_cost;

/* How a cost that all ranks bear is divided among them. */
typedef enum idm_cost_basis {
    IDM_EVENLY,
    IDM_BY_SAMPLES,
    IDM_BY_REQUESTS,
    IDM_DIVISION_COUNT
} idm_cost_basis;

typedef struct idm_common_cost {
    idm_cost totals[IDM_DIVISION_COUNT];
} idm_common_cost;

typedef struct idm_rank_part {
    double fractions[IDM_DIVISION_COUNT];
    idm_cost dense;
} idm_rank_part;

/* The rates as the tables' costs use them, in nanoseconds. */
typedef struct idm_prices {
    double id;       /* to handle one, forward or backward */
    double row;      /* to find a distinct one in memory */
    double byte;     /* read or written in order */
    double gathered; /* a byte of a vector that an id selects */
    double digested; /* a value */
    double wire;     /* a byte for another rank, to its sender and again to its receiver */
    double stage;    /* a round of kernels with its exchange, however small */
} idm_prices;

typedef struct idm_cost_model {
    const idm_workload *workload;
    bool on_gpus;
    idm_rates rates;
    idm_prices prices;
    double headroom;      /* the memory that a buffer takes for each byte in use */
    idm_rank_part *parts; /* by rank */
    int ranks;
    /* All ranks' subtrees but the last, by level, and the samples of the last. */
    int64_t subtrees[IDM_USE_LEVELS], last_subtree;
    int64_t all_subtrees; /* their number, with the last */
    int64_t max_dim;
    bool weighted;
    double dense_nanoseconds; /* of the rank with the most samples */
} idm_cost_model;

/* `workload` must outlive the model. Rates that are not `stated` take their defaults. Release it
 * either way. */
IDM_NODISCARD idm_status idm_cost_model_init(idm_cost_model *model, const idm_workload *workload,
                                             bool on_gpus, const idm_rates *stated,
                                             idm_error *error);
void idm_cost_model_release(idm_cost_model *model);

/* These return the bytes of weights and optimizer state, in `dim` columns of a row, and in all. */
int64_t idm_row_bytes(const idm_embedding_spec *spec, int64_t table, int64_t dim);
double idm_table_bytes(const idm_embedding_spec *spec, int64_t table);

void idm_cost_add(idm_cost *sum, const idm_cost *cost, double times);

/* Adds the part of a table's cost that all ranks bear. If it is row-sharded, that is all of it. */
void idm_add_common_cost(const idm_cost_model *model, int64_t table, const idm_placement *placement,
                         idm_common_cost *common);

/* Returns the other part of the cost: what a slice, or a whole table, costs its owner. */
idm_cost idm_slice_cost(const idm_cost_model *model, int64_t table, const idm_placement *placement,
                        int64_t slice);

/* Fills in each rank's cost under a plan, with the dense layers and the routes' fixed costs. */
void idm_plan_costs(const idm_cost_model *model, const idm_placement *plan, idm_cost *costs);

IDM_INLINE double idm_table_time(const idm_cost *cost) {
    double sum = 0.0;
    for (int i = 0; i < IDM_TABLE_STAGE_COUNT; i++) sum += cost->nanoseconds[i];
    return sum;
}

/* A cost's count as a whole number; INT64_MAX if it is larger. */
IDM_INLINE int64_t idm_whole(double count) {
    return count < 0x1p63 ? (int64_t)(count + 0.5) : INT64_MAX;
}

static inline idm_size_text idm_cost_as_size(double bytes) {
    return idm_size_as_text(idm_whole(bytes));
}

#endif
