/* A config's samples. Any rank can read any of them, in an order that the config alone decides. */
#ifndef IDM_DATA_DATA_H
#define IDM_DATA_DATA_H

#include "base/agree.h"
#include "base/threads.h"
#include "data/batch_digest.h"

typedef struct idm_data idm_data;

/* Whether every rank maps the files itself. Text need be readable by rank 0 alone. */
static inline bool idm_is_binary(idm_data_format format) {
    return format == IDM_FORMAT_PREPARED || format == IDM_FORMAT_TORCHREC;
}

/* Whether a format's files are parsed at the start, and have cells. */
static inline bool idm_has_cells(idm_data_format format) {
    return !idm_is_binary(format) && format != IDM_FORMAT_SYNTHETIC;
}

typedef struct idm_data_options {
    const char *spill_directory; /* for text too large to keep in memory; NULL: $TMPDIR or /tmp */
    int64_t memory_bytes;        /* parsed data beyond this spills; 0 for the default */
    int64_t piece_bytes;         /* text that one thread parses at a time; 0 for the default */
    /* The rest is for using a trained model. */
    const double *means, *deviations; /* if set, `standardize` takes these and computes none */
    bool skipped[IDM_SPLIT_COUNT];    /* these get no samples, and their files need not exist */
    bool labels_unused;      /* every label is 0, and a file needs no labels, weights or groups */
    const char *const *keep; /* columns of text files whose cells idm_data_kept_cells gives */
    int64_t keep_count;
} idm_data_options;

/* Collective, with one status on all ranks: reads and checks all text; binary data is checked as it
 * is read. Unless it is skipped, the training split has at least one sample. `config` and `threads`
 * must outlive the result. */
IDM_NODISCARD idm_status idm_data_open(const idm_config *config, const idm_data_options *options,
                                       idm_comm *comm, idm_threads *threads, idm_data **out,
                                       idm_error *error);
/* Opens the data as idm_data_open does, on a context's ranks and threads. */
IDM_NODISCARD idm_status idm_data_open_in(const idm_context *context, const idm_config *config,
                                          const idm_data_options *options, idm_data **out,
                                          idm_error *error);
void idm_data_close(idm_data *data);

/* Local, and before the data is open: whether the config gives `split` samples. It may look into
 * a prepared file, and says yes if it cannot, so that opening the data explains why. */
bool idm_data_has_split(const idm_config *config, idm_split split);

/* Returns the number of samples, which is 0 for a split that the config does not have. */
int64_t idm_data_samples(const idm_data *data, idm_split split);

/* Local: for each column of the options' `keep`, the sample's cell as it was written, but unquoted
 * and in UTF-8. `sample` counts in the files' order. The strings last as long as the data. */
void idm_data_kept_cells(const idm_data *data, idm_split split, int64_t sample, const char **cells);

/* What one rank did to open text. */
typedef struct idm_text_work {
    int64_t read_bytes;    /* from the files */
    int64_t parsed_bytes;  /* of UTF-8 */
    int64_t backlog_bytes; /* the most parsed data that waited for its place in the cache */
    int64_t cached_bytes;  /* that it put into its host's copy of the cache */
} idm_text_work;

idm_text_work idm_data_text_work(const idm_data *data);

/* One line for the user about data that is valid but suspect, the same on all ranks; or NULL. */
const char *idm_data_warning(const idm_data *data);

/* Returns the digest of the parsed samples of all splits, not of the files' bytes. */
uint64_t idm_data_digest(const idm_data *data);

/* Returns the digest of one split's parsed samples and their order. It does not depend on which
 * split they are. */
uint64_t idm_data_split_digest(const idm_data *data, idm_split split);

/* Local: IDM_ERR_DATA if a file that this rank still reads has changed since it was opened. */
IDM_NODISCARD idm_status idm_data_check_unchanged(const idm_data *data, idm_error *error);

/* What `standardize` subtracts from each numeric column, and then divides by; NULL without it. */
const double *idm_data_means(const idm_data *data);
const double *idm_data_deviations(const idm_data *data);

/* Local: reads `count` samples, perhaps none, from position `first` of the order of `epoch`, which
 * counts from 0. Only the training split is ever shuffled. A faulty sample is IDM_ERR_DATA. */
IDM_NODISCARD idm_status idm_data_read(idm_data *data, idm_split split, int64_t epoch,
                                       int64_t first, int64_t count, idm_batch *batch,
                                       idm_error *error);

/* The same in two halves, between which the other threads fill the batch. The first finds any
 * fault, and the second may follow even then. Unless `digest` is NULL, each part of the batch is
 * added to it while that is in the cache. */
IDM_NODISCARD idm_status idm_data_begin_read(idm_data *data, idm_split split, int64_t epoch,
                                             int64_t first, int64_t count, idm_batch *batch,
                                             idm_batch_digest *digest, idm_error *error);
void idm_data_end_read(idm_data *data);

#endif
