/* Serving: load a trainer's checkpoint once, and score rows that are in memory.
 *
 * A scorer needs no config and no MPI. Its predictions have the bits that `idembed predict` gives
 * for the same rows in a CSV file, on any threads and device, and however the rows are cut into
 * calls. Any number of threads may use one scorer at once. A struct that begins with `size` may
 * grow: zero it, and set `size` to its sizeof. In an array, do so for every element. */
#ifndef IDEMBED_SCORER_H
#define IDEMBED_SCORER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "idembed/status.h"

IDM_BEGIN_C

typedef struct idm_scorer idm_scorer;

/* NULL and 0 ask for the default. */
typedef struct idm_scorer_options {
    size_t size;
    const char *device; /* "cpu", the default, or as in idm_context_options */
    const char *isa;    /* "portable", "avx2", "avx512" or "neon"; by default the fastest */
    /* The threads that share the rows of a large call, the caller's among them. By default, the
     * cores that this process may use. */
    int64_t threads;
    /* The data.format that the model was trained with: "csv", "criteo" or "torchrec". By default it
     * is that of the run.json beside the checkpoint. It matters only if the columns are Criteo's,
     * whose ids each format reads in its own way, and an error asks for it where it is needed. */
    const char *format;
} idm_scorer_options;

/* Reads and verifies the weights of `path`, which is a checkpoint or a run's directory. The files
 * are not used afterwards. `options` may be NULL, and no argument is kept.
 *
 * Returns IDM_ERR_DATA if the file is missing or damaged, or if no trainer wrote it. */
IDM_API IDM_NODISCARD idm_status idm_scorer_create(const char *path,
                                                   const idm_scorer_options *options,
                                                   idm_scorer **out, idm_error *error);

/* Accepts NULL. No other call on the scorer may be under way. */
IDM_API void idm_scorer_destroy(idm_scorer *scorer);

/* The name of each column that the model reads, from index 0 on, and then NULL. The numeric columns
 * come first. The scorer owns the text. */
IDM_API const char *idm_scorer_column(const idm_scorer *scorer, int64_t index);

/* The predictions for each row, which is 1 unless the config lists several `tasks`. */
IDM_API int64_t idm_scorer_task_count(const idm_scorer *scorer);

/* The name of each of the config's `tasks` in turn, and then NULL. The scorer owns the text. */
IDM_API const char *idm_scorer_task(const idm_scorer *scorer, int64_t index);

/* The training steps that the checkpoint had taken. */
IDM_API int64_t idm_scorer_step(const idm_scorer *scorer);

typedef enum idm_column_type {
    IDM_COLUMN_TEXT, /* const char *, in UTF-8; NULL is a missing value */
    IDM_COLUMN_INT64,
    IDM_COLUMN_UINT64,
    IDM_COLUMN_FP32, /* in these two, NaN is a missing value */
    IDM_COLUMN_FP64
} idm_column_type;

/* Any type suits any column. Text is read as a file's cell is, so "Drama|War" is two ids. */
typedef struct idm_column {
    size_t size;
    const char *name;
    const void *values; /* an array of `type` in host memory, with a value for each row */
    idm_column_type type;
    /* If set, row r is the list of the values from offsets[r] up to offsets[r + 1]. */
    const int64_t *offsets;
    /* If set too, a row of one value that has false here is that value, and not a list of it. */
    const bool *is_list;
} idm_column;

/* Writes `predictions`, [rows][idm_scorer_task_count]: a probability, or for a regression the
 * value. Columns are found by name, and of those that the model does not read, only the name
 * counts. An id that a keyed table lacks reads as zeros. No argument is kept.
 *
 * The scorer keeps scratch memory for as many calls as have run at once. A call allocates only if
 * it needs more of that, or has other names than the call before.
 *
 * Returns IDM_ERR_DATA if a column is missing or a value is bad, and IDM_ERR_NUMERIC if a result is
 * not finite; the message counts rows from 0. The scorer is then still usable, but some of the
 * predictions may not have been written. */
IDM_API IDM_NODISCARD idm_status idm_scorer_predict(idm_scorer *scorer, const idm_column *columns,
                                                    int64_t column_count, int64_t rows,
                                                    float *predictions, idm_error *error);

/* These are the structs of Apache Arrow's C data interface. */
struct ArrowSchema;
struct ArrowArray;

/* The same for a record batch, which stays the caller's to release. Messages call its first row
 * `first_row`, for a caller that has several batches. */
IDM_API IDM_NODISCARD idm_status idm_scorer_predict_arrow(idm_scorer *scorer,
                                                          const struct ArrowSchema *schema,
                                                          const struct ArrowArray *batch,
                                                          int64_t first_row, float *predictions,
                                                          idm_error *error);

IDM_END_C

#endif
