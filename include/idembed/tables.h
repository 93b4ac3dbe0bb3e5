/* Embedding tables sharded over a group of ranks, under a model of the caller's own.
 *
 * The config and the arguments decide every bit of the results; the ranks and the options decide
 * only the speed. A collective function is called by every rank of the group, in the same order,
 * and gives all the same status and message, whichever rank had the bad argument. Only a NULL
 * handle is an error for its rank alone. One thread at a time may use a set of tables.
 *
 * A call that returns IDM_ERR_INVALID or IDM_ERR_NOMEM has changed no row; after the latter,
 * further steps may fail too, but the tables can still be saved. After IDM_ERR_DEVICE or
 * IDM_ERR_COMM they refuse all work, and can only be destroyed.
 *
 * A call returns with no transfer between GPUs left queued, so the caller may use NCCL itself.
 * idembed/lookup.h has the general form of the forward and the backward call.
 *
 * A struct that begins with `size` may grow: zero it, and set `size` to its sizeof. In an array,
 * do so for every element. */
#ifndef IDEMBED_TABLES_H
#define IDEMBED_TABLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "idembed/context.h"
#include "idembed/types.h"

IDM_BEGIN_C

typedef struct idm_tables idm_tables;

/* Block b holds the samples of the global batch from b * IDM_BLOCK_SAMPLES on. */
enum { IDM_BLOCK_SAMPLES = 64 };

typedef struct idm_table_optimizer {
    size_t size;
    idm_optimizer type;
    double eps;          /* 0 for 1e-8 */
    double weight_decay; /* times a row, it is added to the row's gradient */
    bool has_betas;      /* for Adam; without it they are 0.9 and 0.999 */
    double beta1, beta2;
    /* The decay stays out of the gradient: a row first loses lr * weight_decay of itself. */
    bool decoupled_decay;
} idm_table_optimizer;

typedef struct idm_table { // NOLINT(clang-analyzer-optin.performance.Padding)
    size_t size;
    const char *name; /* up to 255 bytes of UTF-8; it keys the starting weights */
    int64_t rows;     /* up to 2^40; 0 for a keyed table */
    int64_t dim;      /* up to 4096 */
    idm_dtype dtype;  /* fp32, fp16 or bf16 */
    double max_norm;  /* pooling scales a longer row down to this; 0 for none */
    const idm_table_optimizer *optimizer; /* NULL for the config's */
    const char *origin;  /* where the user described the table, for messages; may be NULL */
    bool has_init_range; /* the starting weights are uniform in it, not in ±1/sqrt(rows) */
    double init_low, init_high;
    /* The table has a row for each distinct id, which may be any 64-bit value. Its rows start in
     * ±0.01 by default, also under start_at_zero. The three limits below are 0 for none. */
    bool keyed;
    int64_t admit_after; /* an id gets its row with this occurrence, and reads zeros till then */
    int64_t evict_after; /* a row, or a waiting id's count, goes after so many idle updates */
    int64_t max_rows;    /* over all ranks; the longest idle go first. As many ids may wait. */
} idm_table;

/* One bag of ids in every sample. Features may share a table, and every table needs one. */
typedef struct idm_feature {
    size_t size;
    int64_t table;         /* an index into the tables */
    idm_reduction pooling; /* sum, mean, sqrtn or max */
    bool weighted;
} idm_feature;

/* The same on all ranks. */
typedef struct idm_tables_config {
    size_t size;
    const idm_table *tables;
    int64_t table_count;
    const idm_feature *features;
    int64_t feature_count;
    idm_optimizer optimizer;
    double eps;        /* 0 for 1e-8 */
    uint64_t seed;     /* of the starting weights, and of the rounding of fp16 and bf16 rows */
    int64_t max_batch; /* the most samples in a global batch, up to 2^24; it changes no bit */
    double weight_decay;
    const uint64_t *rounding_seed; /* if set, it takes the place of `seed` for the rounding */
    bool start_at_zero;            /* no weights are drawn, which saves time before a load */
    /* Nothing is pooled: the output has one row for each id, in the order of the ids. The tables
     * must then have one dim, and the features no weights and IDM_SUM. */
    bool row_per_id;
    /* There is no global batch: each rank brings a batch of its own to a lookup, which is one part
     * of the update's sum. `max_batch` is then only the planner's estimate of the samples over all
     * ranks, and the limit of the sums over samples. */
    bool own_batches;
} idm_tables_config;

/* NULL, 0 and "auto" let the library choose. From `comm` on, they are the same on all ranks. */
typedef struct idm_tables_options {
    size_t size;
    const char *device;   /* "cpu" or "cuda" */
    const char *isa;      /* "portable", "avx2", "avx512" or "neon"; implies the CPU */
    int64_t threads;      /* of this rank */
    const char *comm;     /* "mpi" or "nccl" */
    const char *sharding; /* "table", "column", "row" or "replicated" */
    /* The nondeterministic mode, and the one option that changes bits: "atomics" for the rows'
     * gradients, "allreduce" for the sums over samples, or "all". NULL for neither. */
    const char *nondeterministic;
    /* In place of `sharding`: a plan file, which rank 0 reads, or one placement for each table. */
    const char *plan;
    const idm_placement *placements;
    /* The caller vouches for the ids, the gradients and the ranks' agreement; see idembed/lookup.h.
     */
    bool unchecked;
    /* The most bytes of rows and their state that a rank keeps on its device; the largest tables go
     * behind a cache. With 0, that happens only if they do not fit. */
    int64_t table_memory;
    /* This rank's directory for the other rows. With NULL, a GPU's are in host memory for as long
     * as that lasts, and a CPU's in $TMPDIR or /var/tmp. */
    const char *table_dir;
} idm_tables_options;

/* Where an array is. On the CPU the two are the same. */
typedef enum idm_place { IDM_ON_HOST, IDM_ON_DEVICE } idm_place;

/* The samples of a global batch that one rank has. The ranks' shares follow each other in rank
 * order, and cover the batch. `first` is not read if `count` is 0. */
typedef struct idm_share {
    int64_t first, count;
} idm_share;

/* This rank's bags of one batch. A bag is one feature of one sample.
 *
 * Set one of `offsets`, `lengths` and `lengths64`, and one of `ids` and `ids32`. With `offsets`,
 * the bags are sample-major: bag sample * feature_count + feature has the ids from its offset to
 * the next. With lengths they are feature-major, as in TorchRec: bag feature * samples + sample has
 * that many ids, after those of the bag before. A rank with no samples needs no arrays. */
typedef struct idm_tables_input {
    size_t size;
    /* The samples over all ranks, from 1 to max_batch. With own_batches, those of this rank alone,
     * from 0 to 2^24. */
    int64_t batch;
    const int64_t *offsets; /* from 0 to id_count */
    int64_t id_count;
    const int64_t *ids;   /* row numbers, or for a keyed table, keys */
    const float *weights; /* one per id, read for weighted features only, and finite there */
    const int32_t *lengths;
    const int64_t *lengths64;
    const int32_t *ids32;
    const idm_share *share; /* on all ranks or none; NULL for that of idm_tables_share */
    idm_place place;        /* of the arrays; a GPU's are read in the order of the stream */
    bool pinned;            /* for unchecked tables: the host arrays are page-locked */
    bool inference_only;    /* the same on all ranks: no backward call will follow */
    /* The place of this lookup in the sum of an update, each from 0 to 32767, and the same on all
     * ranks. With own_batches they are this rank's own: among the ranks that have samples, parts
     * rise with the rank, unless the input is inference_only. */
    int64_t part, number;
    /* The gradient that idm_lookup_backward gets will stay as it is until its update has run, so
     * the handle need not copy it. */
    bool gradient_stays;
} idm_tables_input;

/* Collective: shards the tables, and draws their starting weights from ±1/sqrt(rows).
 *
 * `comm` must outlive the tables. Nothing else is kept, and `options` may be NULL. */
IDM_API IDM_NODISCARD idm_status idm_tables_create(const idm_tables_config *config, idm_comm *comm,
                                                   const idm_tables_options *options,
                                                   idm_tables **out, idm_error *error);

/* The same in the caller's context, which must outlive the tables. The context decides the device,
 * the instruction set, the threads and the transport, so leave those options 0. */
IDM_API IDM_NODISCARD idm_status idm_tables_create_in(idm_context *context,
                                                      const idm_tables_config *config,
                                                      const idm_tables_options *options,
                                                      idm_tables **out, idm_error *error);

/* Collective: destroys the tables, and any of their lookups that are left. Accepts NULL. */
IDM_API void idm_tables_destroy(idm_tables *tables);

/* What the user should hear about the options, the same on all ranks; usually empty. */
IDM_API const char *idm_tables_warning(const idm_tables *tables);

/* The floats in one sample's pooled vectors, which lie side by side in feature order. With
 * row_per_id, the floats in one row. */
IDM_API int64_t idm_tables_width(const idm_tables *tables);

/* One for each table, which the tables own. */
IDM_API const idm_placement *idm_tables_placements(const idm_tables *tables);

/* The updates so far, those before a loaded file was saved included. */
IDM_API int64_t idm_tables_steps_done(const idm_tables *tables);

/* This rank's CUDA device and the cudaStream_t that its work is queued on; on the CPU, -1
 * and NULL. */
IDM_API int idm_tables_gpu(const idm_tables *tables);
IDM_API void *idm_tables_stream(const idm_tables *tables);

/* Local: by default, this rank has the `count` samples from `first` on of a global batch of
 * `batch`. Any other share costs more exchanges.
 *
 * They are whole blocks, but for the batch's last. A rank may have none; it still joins every
 * collective call, and may pass NULL for its arrays of samples. */
IDM_API IDM_NODISCARD idm_status idm_tables_share(const idm_tables *tables, int64_t batch,
                                                  int64_t *first, int64_t *count, idm_error *error);

/* Collective: pools this rank's bags into `pooled`, [its samples][idm_tables_width].
 *
 * All of the input is checked, and is free again on return. Output on the host is complete then;
 * on a GPU it is queued on the stream. Set inference_only if no backward call will follow; such a
 * call may come at any time, also between a forward call and its backward call. */
IDM_API IDM_NODISCARD idm_status idm_tables_forward(idm_tables *tables,
                                                    const idm_tables_input *input, float *pooled,
                                                    idm_place place, idm_error *error);

/* Collective: takes one step of the optimizer, at the learning rate `lr`, on the rows that the last
 * forward call named, inference_only ones aside. `gradient` is that of the loss, laid out like that
 * call's output. The gradients that lookups have left for an update join in.
 *
 * A gradient on the host is free on return; one on a GPU is read in the stream's order, also after
 * the return. The call waits for the check of the gradient and queues the update, so a failure of
 * the GPU may be reported by a later call. Returns IDM_ERR_INVALID unless the last forward call
 * succeeded, and has had no change of the rows after it. It does so too if that call looks like an
 * evaluation that came between another forward call and this one; see docs/reference/tables.md.
 *
 * Returns IDM_ERR_NUMERIC, naming the first such sample, if a value of the gradient is not finite,
 * or reaches 2^64 in size by itself or once its bag's weights have scaled it. No row, optimizer
 * state or step count has then changed. Call it again with another gradient, or skip the step. */
IDM_API IDM_NODISCARD idm_status idm_tables_backward(idm_tables *tables, const float *gradient,
                                                     idm_place place, double lr, idm_error *error);

/* Collective: sums a vector of `width` floats over the samples of a global batch, in host memory.
 *
 * `values` is [this rank's samples][width]. Every rank receives the same `sum`, whose bits no rank
 * count changes: use it for the loss, and for the gradients of dense parameters. */
IDM_API IDM_NODISCARD idm_status idm_tables_sum_samples(idm_tables *tables, int64_t batch,
                                                        const float *values, int64_t width,
                                                        float *sum, idm_error *error);

/* The same for the samples of `share`, with the same bits. */
IDM_API IDM_NODISCARD idm_status idm_tables_sum_share(idm_tables *tables, int64_t batch,
                                                      idm_share share, const float *values,
                                                      int64_t width, float *sum, idm_error *error);

/* The same, from one vector for each block of this rank's default share, which the caller has
 * summed in any way that depends on that block alone. Adding its samples in order gives the bits of
 * the calls above. */
IDM_API IDM_NODISCARD idm_status idm_tables_sum_blocks(idm_tables *tables, int64_t batch,
                                                       const float *values, int64_t width,
                                                       float *sum, idm_error *error);

/* Collective: copies `count` rows of a table to `out`, [count][dim] in host memory.
 *
 * All ranks name one table, and each any rows, or none. They come as stored, widened to fp32 and
 * not scaled by max_norm. A keyed table's rows are named by their keys, and an unknown key gives
 * zeros. */
IDM_API IDM_NODISCARD idm_status idm_tables_read_rows(idm_tables *tables, int64_t table,
                                                      const int64_t *rows, int64_t count,
                                                      float *out, idm_error *error);

/* Collective: replaces `count` rows of a table by `values`, [count][dim] in host memory.
 *
 * All ranks pass the same arguments. Values are rounded to the nearest of the table's type, and
 * must be finite there. Of a row that is named twice, the last values count. The optimizer's state
 * stays. Returns IDM_ERR_INVALID while a gradient waits for its update.
 *
 * A keyed table admits the keys that it lacks, and all count as used in the last update. The next
 * update enforces max_rows. If memory runs out meanwhile, only some rows may have been written. */
IDM_API IDM_NODISCARD idm_status idm_tables_write_rows(idm_tables *tables, int64_t table,
                                                       const int64_t *rows, int64_t count,
                                                       const float *values, idm_error *error);

/* Collective: gives every rank all of a keyed table's keys, in the order of a checkpoint. `count`
 * must be the rows that idm_tables_key_counts gives. */
IDM_API IDM_NODISCARD idm_status idm_tables_read_keys(idm_tables *tables, int64_t table,
                                                      int64_t *keys, int64_t count,
                                                      idm_error *error);

/* Collective: takes a keyed table's rows and waiting ids away, and starts its totals anew. Returns
 * IDM_ERR_INVALID while a gradient waits for its update. */
IDM_API IDM_NODISCARD idm_status idm_tables_clear(idm_tables *tables, int64_t table,
                                                  idm_error *error);

/* Collective: from now on, the new rows of keyed tables start from `seed`, as after the load of a
 * run that had it. Returns IDM_ERR_INVALID while a gradient waits for its update. */
IDM_API IDM_NODISCARD idm_status idm_tables_reseed(idm_tables *tables, uint64_t seed,
                                                   idm_error *error);

/* A keyed table's counts over all ranks. An id is unknown if it had no row when its step began. */
typedef struct idm_key_counts {
    int64_t rows, waiting;
    /* These are totals over all updates, those before a loaded file was saved included. */
    int64_t admitted, evicted;
    int64_t ids, unknown_ids;
    /* These are totals over the inference_only lookups of this set of tables. */
    int64_t inference_ids, inference_unknown_ids;
} idm_key_counts;

/* Collective: waits for the device, and fills one element of `counts` for each table. Those of
 * fixed tables are zeros. */
IDM_API IDM_NODISCARD idm_status idm_tables_key_counts(idm_tables *tables, idm_key_counts *counts,
                                                       idm_error *error);

enum { IDM_TRACE_CELLS = 64 };

/* Collective: from now on, each update adds a digest of its rows' new weights to the wrapping sum
 * of `cells`, which are IDM_TRACE_CELLS words of device memory. Pass NULL to use the tables' own,
 * and read them with idm_tables_digest. */
IDM_API IDM_NODISCARD idm_status idm_tables_trace(idm_tables *tables, uint64_t *cells,
                                                  idm_error *error);

/* Collective: the digest of the rows that were updated since the last call, over all ranks. Called
 * after each update, it is the `updated_rows` of a trainer's trace. */
IDM_API IDM_NODISCARD idm_status idm_tables_digest(idm_tables *tables, uint64_t *digest,
                                                   idm_error *error);

/* Collective: writes the rows, the optimizer's state and the step to the safetensors file `path`,
 * replacing any file there atomically.
 *
 * Every rank passes the same path, on a file system they share. Returns IDM_ERR_IO if the file
 * cannot be written, IDM_ERR_NUMERIC if a weight is not finite; the tables are then
 * still usable. */
IDM_API IDM_NODISCARD idm_status idm_tables_save(idm_tables *tables, const char *path,
                                                 idm_error *error);

/* Collective: continues from a file that any number of ranks saved, or from a trainer's checkpoint,
 * if it has these tables and their optimizer's state.
 *
 * Returns IDM_ERR_DATA if not, and nothing has changed. So it does for damage that shows only once
 * the rows are read; the tables then refuse all work until a load succeeds. */
IDM_API IDM_NODISCARD idm_status idm_tables_load(idm_tables *tables, const char *path,
                                                 idm_error *error);

/* Collective: takes pretrained rows from any safetensors file that has a tensor
 * "tables.NAME.weight" of each table's shape, in fp32, fp16 or bf16. They are rounded to the
 * nearest of the table's type. The optimizers' state and the step stay as they are. It fails as
 * idm_tables_load does.
 *
 * A keyed table needs "tables.NAME.keys" too, in the order of a checkpoint. Those keys take the
 * place of its own, with a fresh optimizer's state. */
IDM_API IDM_NODISCARD idm_status idm_tables_load_weights(idm_tables *tables, const char *path,
                                                         idm_error *error);

IDM_END_C

#endif
