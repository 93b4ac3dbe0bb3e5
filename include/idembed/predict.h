/* Using a trained model: what `idembed eval` and `idembed predict` do.
 *
 * The checkpoint and the samples decide every bit of the results. Both functions are collective,
 * give all ranks the same status, and keep no argument. They read the checkpoint's weights and one
 * split, and nothing else. `trainer_options` may be NULL, and has neither `nondeterministic` nor
 * `resume_from`.
 *
 * They return IDM_ERR_INVALID, naming the key, if the config's tables, features, model or numeric
 * columns are not the checkpoint's; IDM_ERR_DATA if that or the data is damaged; IDM_ERR_NUMERIC if
 * a prediction is not finite. A split that data.test_fraction draws is IDM_ERR_INVALID unless it is
 * known to hold no sample that the run trained on. */
#ifndef IDEMBED_PREDICT_H
#define IDEMBED_PREDICT_H

#include "idembed/run.h"

IDM_BEGIN_C

/* The same on all ranks, but for the callback and its context. */
typedef struct idm_predict_options {
    size_t size;
    const char *checkpoint; /* a file, or a run's directory for its best or else its last */
    /* "train", "validation" or "test". NULL takes the test split, else the validation split, else
     * for idm_predict the training split. */
    const char *split;
    /* If there are any, they stand in for that split, or for the test split if it is NULL. They
     * have the config's format, except that CSV and Parquet stand in for each other. */
    const char *const *files;
    size_t file_count;
    /* Called on rank 0 with warnings, with IDM_EVENT_START to say which samples and which step are
     * used, by idm_evaluate with each task's result, and with each keyed table's unknown ids; may
     * be NULL. */
    void (*on_event)(const idm_event *event, void *context);
    void *context;
    /* For idm_predict_rows: the columns whose cells come with each sample. */
    const char *const *keep;
    size_t keep_count;
} idm_predict_options;

/* Gives every rank the figures that idm_trainer_evaluate gave when the checkpoint was saved. They
 * are the first task's; the events have every task's. */
IDM_API IDM_NODISCARD idm_status idm_evaluate(const idm_config *config, idm_comm *comm,
                                              const idm_trainer_options *trainer_options,
                                              const idm_predict_options *options,
                                              idm_evaluation *result, idm_error *error);

/* Receives the predictions for the next `count` samples, [sample][task]: a probability, or for a
 * regression the label's estimate. They are valid during the call only. Any status but IDM_OK ends
 * idm_predict on all ranks, with the message left in `error`. */
typedef idm_status idm_probability_fn(const float *probabilities, int64_t count, void *context,
                                      idm_error *error);

/* Calls `take` on rank 0 for each batch, in the order of the data, with the options' `context`.
 * The files need no label column. */
IDM_API IDM_NODISCARD idm_status idm_predict(const idm_config *config, idm_comm *comm,
                                             const idm_trainer_options *trainer_options,
                                             const idm_predict_options *options,
                                             idm_probability_fn *take, idm_error *error);

/* Receives one sample: the cells of the options' `keep`, in UTF-8 and without their quotes, and a
 * prediction for each task. The cells and the status are as for idm_probability_fn. */
typedef idm_status idm_row_fn(const char *const *cells, const float *predictions, void *context,
                              idm_error *error);

/* As idm_predict, but a sample at a time, so that each can be joined back to its line. */
IDM_API IDM_NODISCARD idm_status idm_predict_rows(const idm_config *config, idm_comm *comm,
                                                  const idm_trainer_options *trainer_options,
                                                  const idm_predict_options *options,
                                                  idm_row_fn *take, idm_error *error);

IDM_END_C

#endif
