/* The interface that every data format implements. Its callers shuffle the samples and transform
 * their numbers. */
#ifndef IDM_DATA_SOURCE_H
#define IDM_DATA_SOURCE_H

#include "data/data.h"
#include "kernels/common/random.h"

typedef struct idm_source idm_source;

/* A few samples of one split. */
typedef struct idm_selection {
    idm_split split;
    int64_t *samples; /* their numbers; each op may replace them by whatever helps the next */
    int64_t count;
    struct idm_buffer *copies; /* its own; `locate` may keep samples there for the next ops */
} idm_selection;

/* Any number of threads may call these at once. A missing number is a NaN. */
typedef struct idm_source_ops {
    void (*destroy)(idm_source *source);
    /* Comes first, and fails on a faulty sample. NULL if all were checked at the start. */
    idm_status (*locate)(const idm_source *source, const idm_selection *selection,
                         idm_error *error);
    int64_t (*count_ids)(const idm_source *source, const idm_selection *selection);
    /* Writes the samples from `row` of the batch on, and their ids from `first_id` on. Of the
     * offsets, it writes where each of their bags ends. */
    void (*fill)(const idm_source *source, const idm_selection *selection, int64_t row,
                 int64_t first_id, const idm_batch *batch);
    /* `count` numeric columns of one training sample, from column `first` on. */
    void (*read_numbers)(const idm_source *source, int64_t sample, int64_t first, int64_t count,
                         float *out);
    /* Fails if a file has changed since it was opened. NULL if no file is read after the start. */
    idm_status (*check_unchanged)(const idm_source *source, idm_error *error);
} idm_source_ops;

/* An implementation's own struct begins with this one. */
struct idm_source {
    const idm_source_ops *ops;
    int64_t samples[IDM_SPLIT_COUNT];
    uint64_t digest, split_digests[IDM_SPLIT_COUNT];
    const double *statistics; /* the means and then the deviations, if it knows them */
    idm_error warning;        /* empty for none */
    bool overlaps;            /* some rows are both trained on and held out */
    idm_text_work work;       /* this rank's own */
};

/* What a sample with this hash adds to the digest of its split. */
static inline uint64_t idm_sample_term(uint64_t hash, int64_t sample) {
    return idm_draw(hash, (uint64_t)sample);
}

/* Adds to the warning, unless that says so already. */
void idm_source_warn(idm_source *source, const char *message);
void idm_source_warn_of_overlap(idm_source *source, const char *message);

/* Collective: gives all ranks rank 0's counts, split digests and warning, and sets the digest. */
IDM_NODISCARD idm_status idm_source_share(idm_source *source, idm_comm *comm, idm_error *error);

/* `listed` counts the samples of data.train before the fractions take some. */
IDM_NODISCARD idm_status idm_check_no_split_is_empty(const idm_source *source,
                                                     const idm_data_config *data,
                                                     const bool *skipped, int64_t listed,
                                                     idm_error *error);

/* `config` with only what the options leave to read: no files in a split that is not needed, and
 * its labels_unused. It shares all its memory with `config`. */
idm_config idm_config_to_read(const idm_config *config, const idm_data_options *options);

/* Local: opens the generator of synthetic samples. */
IDM_NODISCARD idm_status idm_synthetic_open(const idm_config *config, idm_source **out,
                                            idm_error *error);

/* Takes the next sample of `split`. */
typedef idm_status idm_sample_taker(void *context, idm_split split, const char *sample,
                                    idm_error *error);

typedef struct idm_drain {
    idm_sample_taker *take;
    void *context;
    idm_id_form id_form; /* of the samples that it takes */
} idm_drain;

/* Collective, with one status on all ranks: parses the text. Unless `drain` is NULL, the samples go
 * to it on rank 0, and the source only counts and digests them. */
IDM_NODISCARD idm_status idm_text_open(const idm_config *config, const idm_data_options *options,
                                       const idm_drain *drain, idm_comm *comm, idm_threads *threads,
                                       idm_source **out, idm_error *error);

/* Collective, with one status on all ranks: maps prepared or TorchRec files. */
IDM_NODISCARD idm_status idm_binary_open(const idm_config *config, const idm_data_options *options,
                                         idm_comm *comm, idm_threads *threads, idm_source **out,
                                         idm_error *error);

/* Whether the config leaves its held-out splits to its prepared files, and they have this one. */
bool idm_prepared_implies_split(const idm_config *config, idm_split split);

#endif
