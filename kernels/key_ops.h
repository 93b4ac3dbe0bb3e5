/* The ops that turn the ids of mapped tables into slots, and that keep the key maps of keyed
 * tables. Pointers lead to backend memory. Any count may be 0.
 *
 * Threads race for numbers and buckets, so those differ from run to run. No result depends on
 * them. */
#ifndef IDM_KERNELS_KEY_OPS_H
#define IDM_KERNELS_KEY_OPS_H

#include "kernels/common/key_order.h"
#include "kernels/embedding_ops.h"

typedef struct idm_backend idm_backend;

enum { IDM_KEY_PAGE = 64, IDM_KEY_BINS = 256 };

/* Each is this rank's part. */
typedef struct idm_key_totals {
    int64_t admitted, evicted; /* their difference is the number of rows */
    int64_t ids, unknown_ids;  /* of the batches that were trained */
} idm_key_totals;

typedef struct idm_key_counters {
    int64_t taken;   /* numbers in use */
    int64_t removed; /* numbers that were ever given back */
    idm_key_totals totals;
    int64_t inference_ids, inference_unknown_ids;
} idm_key_counters;

/* A hash map that gives each key a number from 1. A table has one for its rows, where the number is
 * the row's, and one for the keys that wait for admission. */
typedef struct idm_key_map {
    /* Open addressing. A bucket has a number in its low `number_bits`, and hash bits above. */
    uint32_t *buckets;
    int64_t bucket_count;
    int number_bits;

    /* These are by number, and `capacity` long, which is a multiple of IDM_KEY_PAGE. */
    int64_t capacity;
    int64_t *keys;
    /* The last step whose batch had the key, or 0 if the number is free. A row that n lookups have
     * started, and that no update has admitted yet, has -n. */
    int32_t *steps;
    uint32_t *counts; /* of a waiting key's occurrences; NULL in a map of rows */

    /* A stack of free numbers from position `taken` on, where 0 stands for the position plus 1. The
     * positions below are scratch. */
    uint32_t *free;
    /* NULL unless the table evicts. By page of IDM_KEY_PAGE numbers: the least positive step, 0 if
     * there is none, or -1 if it must be found again. */
    int32_t *oldest;
    idm_key_counters *counters;
} idm_key_map;

/* One shard of a mapped route. A fixed table has no maps, and its row is the id over `row_step`. */
typedef struct idm_mapped_table {
    bool keyed;
    int64_t row_step, first_owner; /* row r of a fixed table is on (r + first_owner) % ranks */
    idm_key_map rows, waiting;
    int64_t admit_after, evict_after, max_rows;
    uint64_t init_key;
    float init_center, init_bound;
    int64_t state_widths[IDM_MAX_STATES];
} idm_mapped_table;

/* An id with its shard. A row-wise request is one too, and stands for several occurrences. */
typedef struct idm_named_id {
    int64_t id;
    uint32_t shard, occurrences;
} idm_named_id;

/* What the ops know of a distinct id. */
typedef enum idm_id_mark {
    IDM_ID_KNOWN,
    IDM_ID_UNKNOWN, /* it reads row 0, which is zeros */
    IDM_ID_HELD,    /* it has a row that waits for the update to admit it */
    IDM_ID_ADMITTED,
    IDM_ID_WAITS
} idm_id_mark;

/* A batch's tallies: two for all shards, and then IDM_SHARD_TALLIES for each. */
enum { IDM_TALLY_DISTINCT, IDM_TALLY_FRESH, IDM_BATCH_TALLIES };
enum { IDM_TALLY_KEYS, IDM_TALLY_IDS, IDM_TALLY_UNKNOWN, IDM_TALLY_ADMITTED, IDM_SHARD_TALLIES };

IDM_INLINE int64_t idm_tally_of(int64_t shard, int which) {
    return IDM_BATCH_TALLIES + shard * IDM_SHARD_TALLIES + which;
}

/* A batch's ids on one route, and the distinct ones among them, which are numbered in any order.
 * Every array but `set` and `tallies` has room for `count` items, which is below 2^32. */
typedef struct idm_distinct_ids {
    int64_t count, shard_count;
    const idm_mapped_table *tables;
    uint32_t *tallies;

    /* By id. */
    idm_named_id *named;
    uint32_t *firsts;  /* the place of one equal id, the same for all of them */
    uint32_t *numbers; /* at those places: the distinct id's number */
    uint32_t *set;     /* scratch of idm_id_set_size(count) words */

    /* By number, of which tallies[IDM_TALLY_DISTINCT] are in use. */
    idm_named_id *distinct; /* the occurrences are counted only for admission */
    int64_t *rows;
    int64_t *slots; /* where the rows are in their shards; it may be `rows` itself */
    uint8_t *marks;
    uint32_t *fresh; /* the tallies[IDM_TALLY_FRESH] numbers whose keys go into a map */
} idm_distinct_ids;

IDM_INLINE int64_t idm_id_set_size(int64_t count) {
    return idm_min(2 * count + 1, (int64_t)UINT32_MAX);
}

/* The arguments of every op on a batch. Each reads `ids`, and what its own comment names. */
typedef struct idm_key_args {
    idm_distinct_ids ids;
    idm_bags bags;
    idm_shards shards;
    idm_groups groups;
    idm_key_layout layout;
    bool trains;
    bool none_held; /* no other lookup holds a row, so a row's step need not be read to tell */
    int32_t step;   /* from 1, or 0 in a forward pass */
    void *out;
} idm_key_args;

/* The keys that a map loses: those with an earlier step than `step`, and those with that step and
 * an order up to `order`. The other fields serve the search for that point. */
typedef struct idm_key_cutoff {
    int64_t excess;      /* how many keys must go, among those that match the digits found so far */
    int64_t step, floor; /* no key's step is below the second */
    uint64_t order;
    int64_t bound; /* the candidates are the keys with a step up to this */
    uint32_t candidates;
    bool evicts, lists, is_found;
} idm_key_cutoff;

/* The passes of an eviction. Those that say "all" read `all_bins`. */
typedef enum idm_eviction_pass {
    /* These take each map as a whole. */
    IDM_EVICT_SET_IDLE,    /* sets the cutoff by evict_after */
    IDM_EVICT_TELL_SIZE,   /* puts the map's size into its bins */
    IDM_EVICT_FIND_EXCESS, /* all: starts the search for the cutoff by max_rows */
    IDM_EVICT_FIND_BOUND,  /* widens the bound if need be; with a `shift` of 0, far enough */
    IDM_EVICT_PICK_STEP,   /* all: finds the byte at `shift` of the cutoff's step */
    IDM_EVICT_PICK_ORDER,  /* finds that byte of its order */
    /* These visit the pages. */
    IDM_EVICT_SWEEP, /* removes the keys up to the cutoff */
    IDM_EVICT_COUNT_PAGES,
    IDM_EVICT_LIST_CANDIDATES,
    /* These count the candidates by the byte at `shift`. */
    IDM_EVICT_COUNT_STEPS,
    IDM_EVICT_COUNT_ORDERS
} idm_eviction_pass;

typedef struct idm_eviction_args {
    idm_eviction_pass pass;
    const idm_mapped_table *tables;
    const uint32_t *maps; /* those that evict, as 2 * shard, plus 1 for the waiting keys */
    int64_t map_count, largest_capacity;
    idm_key_cutoff *cutoffs;  /* by map */
    uint32_t *bins;           /* [map][IDM_KEY_BINS], and zeros between evictions */
    const uint32_t *all_bins; /* every rank's `bins`, or with one rank, `bins` itself */
    int64_t rank, ranks;
    int32_t step;
    int shift;
} idm_eviction_args;

typedef void idm_key_op(idm_backend *backend, const idm_key_args *args);

typedef struct idm_key_ops {
    /* Fills `named` from `bags`. */
    idm_key_op *name_ids;
    /* For the rank that has the samples, under row-wise sharding. The first writes an int64_t for
     * each id to `out`, which stands for it in a sort by `layout`. The second turns the `groups` of
     * that sort into requests, and writes an idm_named_id for each to `out`. */
    idm_key_op *make_sort_ids, *name_requests;
    /* Starts the tallies anew, and lists the distinct ids. */
    idm_key_op *list_distinct;

    /* Sets the rows and marks. If the batch `trains`, a key that needs no admission gets a row.
     * With a `step`, every key is admitted, and that is recorded as its last. */
    idm_key_op *find_rows;
    /* Gives the fresh rows of `shards` their starting weights, zero state and names. */
    idm_key_op *start_rows;
    /* Tallies the ids, and writes each one's slot to `out`, in 64 bits. With row_bits in `layout`,
     * the shard is above those. Unless the batch `trains`, the tallies go to the counters. */
    idm_key_op *write_slots;
    /* The same with no tallies, for a new layout. */
    idm_key_op *rewrite_slots;

    /* One of these two ends a batch that `trains`. The first records `step` for its keys, counts
     * those that wait, and admits keys, whose rows are then the fresh ones. The second gives up
     * the rows that it holds. */
    idm_key_op *commit, *release;

    /* Enters every number in use into the buckets, whatever those held. */
    void (*rebuild)(idm_backend *backend, const idm_key_map *map);
    void (*evict)(idm_backend *backend, const idm_eviction_args *args);
} idm_key_ops;

#endif
