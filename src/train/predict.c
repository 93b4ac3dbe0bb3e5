/* A trainer that only predicts: it has a checkpoint's weights, one split and no optimizer state. */
#include "idembed/predict.h"

#include "base/alloc.h"
#include "base/float_mode.h"
#include "base/sized.h"
#include "data/given_files.h"
#include "data/source.h"
#include "train/basis.h"
#include "train/consistency.h"
#include "train/evaluate.h"
#include "train/held_out.h"
#include "train/keys.h"
#include "train/scored.h"

typedef struct predictor {
    idm_predict_options options;
    idm_trainer_options trainer_options;
    bool needs_labels;
    idm_probability_fn *take;
    idm_row_fn *take_row;
    idm_float_mode callers_mode;

    idm_split split;
    idm_config config; /* the caller's, whose memory it shares, without what only training needs */
    idm_table_config *tables;
    idm_file_config *files;
    const char **cells; /* those kept of one sample */
    idm_basis basis;
    idm_scored scored; /* on rank 0 */
    idm_trainer *trainer;
} predictor;

static idm_status choose_split(predictor *p, idm_error *error) {
    const char *name = p->options.split;
    const bool has_files = p->options.file_count > 0;
    for (int split = IDM_TEST; split >= IDM_TRAIN; split--) {
        p->split = (idm_split)split;
        if (name && strcmp(name, idm_split_name(p->split)) != 0) continue;
        if (!name && split == IDM_TRAIN && p->needs_labels)
            return idm_fail(error, IDM_ERR_INVALID,
                            "the config has neither a test nor a validation split; pass --data "
                            "FILE for held-out samples, or --split train");
        if (has_files || idm_data_has_split(&p->config, p->split)) return IDM_OK;
        if (name)
            return idm_fail(error, IDM_ERR_INVALID, "--split is %s, but the config has no data.%s",
                            name, name);
    }
    return idm_fail(error, IDM_ERR_INVALID, "--split is '%s', must be train, validation or test",
                    name);
}

static idm_status use_files(predictor *p, idm_error *error) {
    idm_data_config *data = &p->config.data;
    if (data->format == IDM_FORMAT_SYNTHETIC)
        return idm_fail(error, IDM_ERR_INVALID,
                        "--data takes files in the config's data.format, but that is synthetic");
    data->test_fraction = data->validation_fraction = 0.0;
    return idm_use_given_files(data, p->split, p->options.files, p->options.file_count, &p->files,
                               error);
}

static idm_status check_kept(const predictor *p, idm_error *error) {
    if (p->options.keep_count > 0 && !p->take_row)
        return idm_fail(error, IDM_ERR_INVALID, "only idm_predict_rows keeps columns");
    for (size_t i = 0; i < p->options.keep_count; i++)
        if (!p->options.keep || !p->options.keep[i])
            return idm_fail(error, IDM_ERR_INVALID, "--keep needs a column's name");
    return IDM_OK;
}

/* SGD has no state. */
static idm_status drop_optimizers(predictor *p, idm_error *error) {
    idm_config *config = &p->config;
    const idm_optimizer_config sgd = {
        .type = IDM_SGD, .beta1 = IDM_USUAL_BETA1, .beta2 = IDM_USUAL_BETA2};
    config->table_optimizer = config->dense_optimizer = sgd;
    config->train.clip_norm = 0.0;
    p->tables = idm_calloc(config->table_count, sizeof *p->tables);
    if (!p->tables) return idm_out_of_memory(error, "the config");
    for (int64_t t = 0; t < config->table_count; t++) {
        p->tables[t] = config->tables[t];
        p->tables[t].optimizer = NULL;
    }
    config->tables = p->tables;
    return IDM_OK;
}

static idm_status read_options(predictor *p, const idm_config *config,
                               const idm_trainer_options *trainer_options,
                               const idm_predict_options *options, idm_error *error) {
    IDM_TRY(idm_read_sized("idm_predict_options", options, &p->options, sizeof p->options, error));
    IDM_TRY(idm_trainer_read_options(config, trainer_options, &p->trainer_options, error));
    if (p->trainer_options.nondeterministic || p->trainer_options.resume_from)
        return idm_fail(error, IDM_ERR_INVALID,
                        "nondeterministic and resume_from are for training alone");
    if (!p->options.checkpoint || !*p->options.checkpoint)
        return idm_fail(error, IDM_ERR_INVALID, "the checkpoint has no path");
    IDM_TRY(check_kept(p, error));
    p->config = *config;
    p->config.data.shuffle = false;
    p->config.train.init_from = p->config.train.continue_from = NULL;
    IDM_TRY(drop_optimizers(p, error));
    IDM_TRY(choose_split(p, error));
    if (p->options.file_count > 0) IDM_TRY(use_files(p, error));
    p->cells = idm_calloc((int64_t)p->options.keep_count, sizeof *p->cells);
    p->trainer = calloc(1, sizeof *p->trainer);
    if (!p->cells || !p->trainer) return idm_out_of_memory(error, "the model");
    p->trainer->config = &p->config;
    return IDM_OK;
}

/* The files of other splits are not even compared. */
static idm_status check_ranks(const predictor *p, idm_comm *comm, idm_data_options data_options,
                              idm_error *error) {
    json_t *kept = json_array();
    for (size_t i = 0; i < p->options.keep_count; i++)
        json_array_append_new(kept, idm_path_as_json(p->options.keep[i]));
    json_t *work = json_pack("{ss ss so}", "the command", p->needs_labels ? "eval" : "predict",
                             "--split", idm_split_name(p->split), "--keep", kept);
    IDM_TRY(idm_check_same_settings(comm, work, error));
    data_options.labels_unused = false;
    const idm_config read = idm_config_to_read(&p->config, &data_options);
    return idm_check_same_training(comm, &read, &p->trainer_options, error);
}

static void tell(const predictor *p, idm_event event) {
    if (idm_comm_rank(p->trainer->comm) != 0 || !p->options.on_event) return;
    event.step = event.steps_planned = p->trainer->steps_done;
    event.files = p->scored.paths;
    event.file_count = (size_t)p->scored.files.count;
    event.held_out = p->scored.held_out;
    idm_float_mode_leave(&p->callers_mode);
    p->options.on_event(&event, p->options.context);
    (void)idm_float_mode_enter();
}

static void warn(const predictor *p, const char *text) {
    if (text && *text) tell(p, (idm_event){.kind = IDM_EVENT_WARNING, .text = text});
}

/* Only the digest of a drawn split tells whether it is the run's, and that covers the labels. */
static idm_data_options choose_data(const predictor *p) {
    idm_data_options options = {.spill_directory = p->trainer_options.spill_directory,
                                .labels_unused =
                                    !p->needs_labels && !idm_is_drawn(&p->config, p->split),
                                .keep = p->options.keep,
                                .keep_count = (int64_t)p->options.keep_count};
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++)
        options.skipped[split] = split != p->split;
    return options;
}

static idm_status open_data(predictor *p, idm_comm *comm, idm_error *error) {
    const bool drawn = idm_is_drawn(&p->config, p->split);
    idm_data_options options = choose_data(p);
    /* A checkpoint of format 1 has one digest for all the splits. */
    bool needs_all = drawn && idm_comm_rank(comm) == 0 && !p->basis.run.splits;
    IDM_TRY(idm_comm_broadcast(comm, &needs_all, sizeof needs_all, 0, error));
    for (idm_split split = IDM_TRAIN; needs_all && split < IDM_SPLIT_COUNT; split++)
        options.skipped[split] = false;
    const idm_status status = idm_basis_open_data(&p->basis, p->trainer, options, error);
    if (status == IDM_ERR_DATA && drawn && !p->needs_labels && error)
        idm_describe(error, "%s; to score a file other than the run's own, pass --data FILE",
                     error->message);
    return status;
}

static idm_status identify_samples(predictor *p, idm_error *error) {
    const idm_scoring_request request = {.split = p->split,
                                         .names_split = p->options.split != NULL,
                                         .names_files = p->options.file_count > 0,
                                         .evaluates = p->needs_labels};
    return idm_scored_find(&p->scored, &request, &p->basis.run, p->trainer, error);
}

/* Rank 0 may be the only one that can see the given files. */
static idm_status share_format(predictor *p, idm_comm *comm, idm_error *error) {
    idm_data_format *own = &p->config.data.format, format = *own;
    IDM_TRY(idm_comm_broadcast(comm, &format, sizeof format, 0, error));
    if (p->files && idm_is_csv_or_parquet(*own) && idm_is_csv_or_parquet(format)) *own = format;
    return IDM_OK;
}

static idm_status open_model(predictor *p, idm_comm *comm, idm_error *error) {
    idm_trainer *trainer = p->trainer;
    const idm_trainer_options *options = &p->trainer_options;
    const idm_data_options data = choose_data(p);
    IDM_TRY(share_format(p, comm, error));
    IDM_TRY(check_ranks(p, comm, data, error));
    IDM_TRY(idm_trainer_open_context(trainer, comm, options, error));
    IDM_TRY(idm_basis_open(&p->basis, trainer, p->options.checkpoint, IDM_USE_PREDICTION,
                           data.skipped, error));
    IDM_TRY(idm_trainer_check_plan(trainer, options, error));
    IDM_TRY(open_data(p, comm, error));
    IDM_TRY(idm_agree(comm, idm_comm_rank(comm) == 0 ? identify_samples(p, error) : IDM_OK, error));
    IDM_TRY(idm_trainer_allocate(trainer, options, true, p->basis.run.checkpoint, error));
    IDM_TRY(idm_basis_load(&p->basis, trainer, error));
    warn(p, idm_context_warning(trainer->context));
    warn(p, trainer->model_warning.message);
    warn(p, idm_data_warning(trainer->data));
    warn(p, p->scored.warning.message);
    tell(p, (idm_event){.kind = IDM_EVENT_START, .text = p->scored.description.message});
    return IDM_OK;
}

/* `status` is that of the caller's own checks. Close the predictor even if this fails. */
static idm_status open_predictor(predictor *p, idm_status status, const idm_config *config,
                                 idm_comm *comm, const idm_trainer_options *trainer_options,
                                 const idm_predict_options *options, idm_error *error) {
    p->callers_mode = idm_float_mode_enter();
    if (!comm) return idm_fail(error, IDM_ERR_INVALID, "the group of ranks is NULL");
    if (status == IDM_OK) status = read_options(p, config, trainer_options, options, error);
    IDM_TRY(idm_agree(comm, status, error));
    return open_model(p, comm, error);
}

static void close_predictor(predictor *p) {
    idm_trainer_destroy(p->trainer);
    idm_scored_release(&p->scored);
    idm_basis_close(&p->basis);
    free(p->cells);
    free(p->files);
    free(p->tables);
    idm_float_mode_leave(&p->callers_mode);
}

static void tell_unknown_ids(const predictor *p) {
    for (int64_t t = 0; t < p->config.table_count; t++) {
        if (!p->config.tables[t].keyed) continue;
        tell(p, (idm_event){.kind = IDM_EVENT_TABLE,
                            .text = p->config.tables[t].name,
                            .key_counts = &p->trainer->key_counts[t]});
        const idm_error warning = idm_warning_of_unknown_ids(p->trainer, t, "these samples");
        warn(p, warning.message);
    }
}

static idm_status evaluate(const predictor *p, idm_evaluation *result, idm_error *error) {
    idm_evaluation results[IDM_MAX_TASKS];
    const int64_t tasks = p->config.task_count;
    for (int64_t k = 0; k < tasks; k++) results[k] = (idm_evaluation){.size = sizeof *results};
    IDM_TRY(
        idm_trainer_evaluate_tasks(p->trainer, idm_split_name(p->split), results, tasks, error));
    idm_hand_over_evaluation(results, result);
    for (int64_t k = 0; k < tasks; k++)
        tell(p, (idm_event){.kind = IDM_EVENT_EVALUATION,
                            .text = p->scored.name,
                            .evaluation = &results[k]});
    return IDM_OK;
}

idm_status idm_evaluate(const idm_config *config, idm_comm *comm,
                        const idm_trainer_options *trainer_options,
                        const idm_predict_options *options, idm_evaluation *result,
                        idm_error *error) {
    predictor p = {.needs_labels = true};
    idm_status status = idm_check_evaluation(result, error);
    status = open_predictor(&p, status, config, comm, trainer_options, options, error);
    if (status == IDM_OK) status = evaluate(&p, result, error);
    if (status == IDM_OK) tell_unknown_ids(&p);
    close_predictor(&p);
    return status;
}

static idm_status take_rows(const predictor *p, const idm_predictions *batch, idm_error *error) {
    for (int64_t i = 0; i < batch->count; i++) {
        if (p->options.keep_count > 0)
            idm_data_kept_cells(p->trainer->data, p->split, batch->first + i, p->cells);
        IDM_TRY(p->take_row(p->cells, batch->values + i * p->config.task_count, p->options.context,
                            error));
    }
    return IDM_OK;
}

static idm_status hand_over(void *context, const idm_predictions *batch, idm_error *error) {
    const predictor *p = context;
    idm_error theirs = {"the predictions were not taken"};
    idm_float_mode_leave(&p->callers_mode);
    const idm_status status =
        p->take ? p->take(batch->values, batch->count, p->options.context, &theirs)
                : take_rows(p, batch, &theirs);
    (void)idm_float_mode_enter();
    if (status == IDM_OK) return IDM_OK;
    /* IDM_ERR_COMM would keep this rank from telling the others. */
    return idm_fail(error, status == IDM_ERR_COMM ? IDM_ERR_IO : status, "%s", theirs.message);
}

static idm_status predict(predictor *p, const idm_config *config, idm_comm *comm,
                          const idm_trainer_options *trainer_options,
                          const idm_predict_options *options, idm_error *error) {
    idm_status status = p->take || p->take_row
                            ? IDM_OK
                            : idm_fail(error, IDM_ERR_INVALID, "no function takes the predictions");
    status = open_predictor(p, status, config, comm, trainer_options, options, error);
    if (status == IDM_OK)
        status = idm_trainer_sweep(p->trainer, p->split,
                                   (idm_sweep_hooks){.take = hand_over, .context = p}, error);
    if (status == IDM_OK) tell_unknown_ids(p);
    close_predictor(p);
    return status;
}

idm_status idm_predict(const idm_config *config, idm_comm *comm,
                       const idm_trainer_options *trainer_options,
                       const idm_predict_options *options, idm_probability_fn *take,
                       idm_error *error) {
    return predict(&(predictor){.take = take}, config, comm, trainer_options, options, error);
}

idm_status idm_predict_rows(const idm_config *config, idm_comm *comm,
                            const idm_trainer_options *trainer_options,
                            const idm_predict_options *options, idm_row_fn *take,
                            idm_error *error) {
    return predict(&(predictor){.take_row = take}, config, comm, trainer_options, options, error);
}
