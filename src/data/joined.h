/* Reads samples from ranges of memory-mapped files, called stretches, as if they were one data set.
 * Every rank maps the files itself, and checks each sample as it is read, so that opening them
 * reads next to nothing. */
#ifndef IDM_DATA_JOINED_H
#define IDM_DATA_JOINED_H

#include "data/buffer.h"
#include "data/division.h"
#include "data/file_list.h"
#include "data/mapping.h"
#include "data/source.h"

typedef struct idm_mapped idm_mapped;

/* Any number of threads may call these at once, while the file may be changing. */
typedef struct idm_mapped_ops {
    void (*close)(idm_mapped *file);
    idm_status (*check_unchanged)(const idm_mapped *file, idm_error *error);
    void (*prefetch)(const idm_mapped *file, int64_t row);
    void (*read_numbers)(const idm_mapped *file, int64_t row, int64_t first, int64_t count,
                         float *out);
    /* Checks the row, and appends it as a portable sample. Only for a file that is `portable`. */
    idm_status (*copy_portable)(const idm_mapped *file, int64_t row, idm_buffer *out,
                                idm_error *error);
    /* A format whose bytes say how to read on cannot trust them twice. It appends the row to
     * `copies` as a packed sample, checks that copy, and leaves the ops below NULL. */
    idm_status (*check)(const idm_mapped *file, int64_t row, idm_buffer *copies, idm_error *error);
    int64_t (*count_ids)(const idm_mapped *file, int64_t row);
    /* Writes sample `at` of the batch, with its ids from `first_id` on; returns where they end. */
    int64_t (*fill)(const idm_mapped *file, int64_t row, int64_t at, int64_t first_id,
                    const idm_batch *batch);
    uint64_t (*hash)(const idm_mapped *file, int64_t row);
} idm_mapped_ops;

/* Numbered samples in one format. Its own struct begins with this one. */
struct idm_mapped {
    const idm_mapped_ops *ops;
    char *path;
    idm_file_identity identity;
    uint64_t fingerprint; /* the same for a copy */
    bool portable;        /* it has its ids, and not only their rows in certain tables */
};

typedef struct idm_stretch {
    idm_mapped *file;
    int64_t first_row, count;
    /* What the file knows of just these rows, or NULL. */
    const uint64_t *digest;
    const double *statistics;
    /* Set as it is joined. */
    idm_split split;
    const char *place;
    int64_t position; /* among the rows of all stretches */
} idm_stretch;

typedef struct idm_joined {
    idm_source base;
    const idm_config *config;
    bool sampled; /* the digest covers a bounded part of the samples */
    idm_stretch *stretches;
    int64_t stretch_count, rows;
    int64_t starts[IDM_SPLIT_COUNT]; /* positions */
    bool divided;                    /* the fractions are applied here */
    idm_division division;
} idm_joined;

/* Gives the rows that `path` stands for. It sets the stretch's file, if it made one, even when it
 * fails. */
typedef idm_status idm_stretch_opener(void *context, const char *path, idm_stretch *stretch,
                                      idm_error *error);

/* Joins the files of one entry to `split`, cut to its `rows`. Splits must come in their order. */
IDM_NODISCARD idm_status idm_join_entry(idm_joined *joined, idm_split split,
                                        const idm_file_config *entry, idm_stretch_opener *opener,
                                        void *context, idm_error *error);

/* Each format's part: local, and joins the entries of all splits that are needed. */
IDM_NODISCARD idm_status idm_join_prepared(idm_joined *joined, const idm_data_options *options,
                                           idm_error *error);
IDM_NODISCARD idm_status idm_join_torchrec(idm_joined *joined, const idm_data_options *options,
                                           idm_error *error);

/* Returns NULL without memory. Destroy the result through its idm_source. */
idm_joined *idm_joined_create(const idm_config *config);

/* Whether the samples of `split` are drawn here from those of data.train. */
static inline bool idm_joined_draws(const idm_joined *joined, idm_split split) {
    return joined->divided &&
           (split == IDM_TRAIN || idm_fraction_of(&joined->config->data, split) > 0.0);
}

/* Whether all the files are portable. */
bool idm_joined_is_portable(const idm_joined *joined);

/* Checks a sample of a split, and replaces what `out` holds by it, portable or packed. */
IDM_NODISCARD idm_status idm_joined_copy(const idm_joined *joined, idm_split split, int64_t sample,
                                         bool portable, idm_buffer *out, idm_error *error);

/* Checks a sample of a split, and gives its hash. `scratch` is the calling thread's own. */
IDM_NODISCARD idm_status idm_joined_hash(const idm_joined *joined, idm_split split, int64_t sample,
                                         idm_buffer *scratch, uint64_t *hash, idm_error *error);

#endif
