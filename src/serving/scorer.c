/* A scorer's life, and how a call's rows are shared among threads. */
#include "idembed/scorer.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/files.h"
#include "base/float_mode.h"
#include "base/sized.h"
#include "data/arrow.h"
#include "serving/stored_config.h"
#include "serving/worker.h"

enum { FEWEST_TASK_ROWS = 256 }; /* fewer are not worth waking a thread for */

struct idm_scorer {
    idm_config *config;
    bool needs_text; /* as in idm_stored_config */
    int64_t step;
    const char **columns;
    int64_t column_count;
    pid_t process; /* the one that has the context's threads */
    idm_context *context;
    idm_served_weights weights;
    idm_worker_pool workers;
};

static idm_status list_columns(idm_scorer *scorer, idm_error *error) {
    const int64_t inputs = idm_model_inputs_end(scorer->config);
    json_t *seen = json_object();
    scorer->columns = (const char **)idm_calloc(inputs, sizeof *scorer->columns);
    bool failed = !seen || !scorer->columns;
    for (int64_t input = IDM_FIRST_NUMERIC_INPUT; input < inputs && !failed; input++) {
        const char *name = idm_input_name(scorer->config, input);
        if (!name || json_object_get(seen, name)) continue;
        scorer->columns[scorer->column_count++] = name;
        failed = json_object_set_new_nocheck(seen, name, json_null()) != 0;
    }
    json_decref(seen);
    return failed ? idm_out_of_memory(error, "the columns") : IDM_OK;
}

static idm_status load(idm_scorer *scorer, const idm_saved_run *run,
                       const idm_scorer_options *options, idm_error *error) {
    IDM_TRY(idm_stored_config(run, options->format, &scorer->config, &scorer->needs_text, error));
    IDM_TRY(list_columns(scorer, error));
    scorer->step = idm_checkpoint_number(run->checkpoint, "step");
    scorer->process = getpid();
    const idm_context_options request = {.size = sizeof request,
                                         .device = options->device ? options->device : "cpu",
                                         .isa = options->isa,
                                         .threads = options->threads};
    IDM_TRY(idm_context_create(NULL, &request, &scorer->context, error));
    IDM_TRY(idm_served_weights_load(&scorer->weights, scorer->config, scorer->context,
                                    run->checkpoint, error));
    /* With a worker ready, the first call is nearly as quick as the others. */
    idm_scoring_worker *worker = NULL;
    scorer->workers.weights = &scorer->weights;
    IDM_TRY(idm_borrow_worker(&scorer->workers, &worker, error));
    idm_return_worker(worker);
    return IDM_OK;
}

idm_status idm_scorer_create(const char *path, const idm_scorer_options *options, idm_scorer **out,
                             idm_error *error) {
    if (!out) return idm_fail(error, IDM_ERR_INVALID, "out is NULL");
    *out = NULL;
    if (!path || !*path) return idm_fail(error, IDM_ERR_INVALID, "the checkpoint has no path");
    idm_scorer_options known;
    IDM_TRY(idm_read_sized("idm_scorer_options", options, &known, sizeof known, error));
    const idm_float_mode mode = idm_float_mode_enter();
    idm_scorer *scorer = calloc(1, sizeof *scorer);
    char *checkpoint = idm_checkpoint_in(path);
    idm_saved_run run = {0};
    idm_status status = scorer && checkpoint ? idm_saved_run_open(&run, checkpoint, error)
                                             : idm_out_of_memory(error, "the scorer");
    if (status == IDM_OK) status = load(scorer, &run, &known, error);
    idm_saved_run_close(&run);
    free(checkpoint);
    if (status == IDM_OK)
        *out = scorer;
    else
        idm_scorer_destroy(scorer);
    idm_float_mode_leave(&mode);
    return status;
}

void idm_scorer_destroy(idm_scorer *scorer) {
    if (!scorer) return;
    idm_worker_pool_release(&scorer->workers);
    idm_served_weights_release(&scorer->weights);
    /* Servers load a model and then fork. A child has none of the threads, so it cannot join them.
     */
    if (scorer->context && scorer->process != getpid()) scorer->context->threads = NULL;
    idm_context_destroy(scorer->context);
    free((void *)scorer->columns);
    idm_config_destroy(scorer->config);
    free(scorer);
}

const char *idm_scorer_column(const idm_scorer *scorer, int64_t index) {
    return index >= 0 && index < scorer->column_count ? scorer->columns[index] : NULL;
}

int64_t idm_scorer_task_count(const idm_scorer *scorer) { return scorer->config->task_count; }

const char *idm_scorer_task(const idm_scorer *scorer, int64_t index) {
    const idm_config *config = scorer->config;
    return config->lists_tasks && index >= 0 && index < config->task_count
               ? config->tasks[index].name
               : NULL;
}

int64_t idm_scorer_step(const idm_scorer *scorer) { return scorer->step; }

/* One call, whose tasks are runs of rows. Of the tasks that fail, the first has the last word. */
typedef struct call {
    idm_worker_pool *workers;
    idm_scoring_worker *own; /* the calling thread's, which has the frame */
    int64_t task_rows;
    float *predictions;
    pthread_mutex_t failure_lock;
    atomic_llong failed_task;
    idm_status status;
    idm_error *error;
} call;

static void score_task(void *context, int64_t task, int thread) {
    call *c = context;
    if (task > atomic_load(&c->failed_task)) return;
    idm_frame *frame = &c->own->frame;
    const int64_t first = task * c->task_rows;
    const idm_extent rows = {first, idm_min(c->task_rows, frame->rows - first)};
    idm_error error;
    idm_scoring_worker *worker = c->own;
    idm_status status = thread == 0 ? IDM_OK : idm_borrow_worker(c->workers, &worker, &error);
    if (status == IDM_OK) {
        status = idm_worker_score(worker, frame, rows,
                                  c->predictions + first * frame->config->task_count, &error);
        if (thread != 0) idm_return_worker(worker);
    }
    if (status == IDM_OK) return;
    pthread_mutex_lock(&c->failure_lock);
    if (task < atomic_load(&c->failed_task)) {
        atomic_store(&c->failed_task, task);
        c->status = status;
        if (c->error) *c->error = error;
    }
    pthread_mutex_unlock(&c->failure_lock);
}

static idm_status check_ids_are_text(const idm_frame *frame, idm_error *error) {
    for (int64_t f = 0; f < frame->config->feature_count; f++) {
        const idm_array *array = idm_frame_array(frame, idm_ids_input(frame->config, f));
        while (array->inner) array = array->inner;
        for (int64_t i = 0; i < array->count; i++) {
            const idm_datum_kind kind = idm_datum_at(array, i).kind;
            if (kind == IDM_DATUM_TEXT) break;
            if (kind != IDM_DATUM_MISSING)
                return idm_fail(error, IDM_ERR_INVALID,
                                "column '%s' has numbers, and " IDM_NAME_THE_FORMAT,
                                frame->config->features[f].column);
        }
    }
    return IDM_OK;
}

static idm_status score_frame(idm_scorer *scorer, idm_scoring_worker *own, float *predictions,
                              idm_error *error) {
    const int64_t rows = own->frame.rows;
    if (rows == 0) return IDM_OK;
    if (!predictions) return idm_fail(error, IDM_ERR_INVALID, "predictions is NULL");
    if (scorer->needs_text) IDM_TRY(check_ids_are_text(&own->frame, error));
    idm_threads *threads = scorer->context->threads;
    const int64_t tasks = idm_round_up(idm_ceil_div(rows, idm_worker_capacity(&scorer->weights)),
                                       idm_threads_count(threads));
    call c = {.workers = &scorer->workers,
              .own = own,
              .task_rows = idm_max(idm_ceil_div(rows, tasks), FEWEST_TASK_ROWS),
              .failure_lock = PTHREAD_MUTEX_INITIALIZER,
              .failed_task = INT64_MAX,
              .error = error};
    c.predictions = predictions;
    const idm_float_mode mode = idm_float_mode_enter();
    idm_threads_run(threads, idm_ceil_div(rows, c.task_rows), score_task, &c);
    idm_float_mode_leave(&mode);
    return c.status;
}

/* `arrays` has room for two. */
static idm_status describe_column(const idm_column *column, int64_t rows, idm_array *arrays,
                                  idm_error *error) {
    static const idm_array of_type[] = {[IDM_COLUMN_TEXT] = {.kind = IDM_ARRAY_C_STRINGS},
                                        [IDM_COLUMN_INT64] = {IDM_ARRAY_SIGNED, .width = 8},
                                        [IDM_COLUMN_UINT64] = {IDM_ARRAY_UNSIGNED, .width = 8},
                                        [IDM_COLUMN_FP32] = {IDM_ARRAY_REALS, .width = 4},
                                        [IDM_COLUMN_FP64] = {IDM_ARRAY_REALS, .width = 8}};
    if ((unsigned)column->type >= IDM_COUNT_OF(of_type))
        return idm_fail(error, IDM_ERR_INVALID, "column '%s': its type is unknown", column->name);
    idm_array *flat = column->offsets ? arrays + 1 : arrays;
    *flat = of_type[column->type];
    flat->values = column->values;
    flat->count = column->offsets ? idm_max(column->offsets[rows], 0) : rows;
    if (flat->count > 0 && !flat->values)
        return idm_fail(error, IDM_ERR_INVALID, "column '%s': its values are NULL", column->name);
    if (column->offsets)
        *arrays = (idm_array){.kind = IDM_ARRAY_LISTS,
                              .width = sizeof *column->offsets,
                              .count = rows,
                              .values = column->offsets,
                              .is_list = column->is_list,
                              .inner = flat};
    return IDM_OK;
}

static idm_status read_column(const idm_column *columns, int64_t index, idm_column *column,
                              idm_error *error) {
    const char *given = (const char *)columns + (size_t)index * columns->size;
    IDM_TRY(idm_read_sized("idm_column", given, column, sizeof *column, error));
    if (column->name) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "column %" PRId64 " has no name", index);
}

static idm_status take_columns(idm_frame *frame, const idm_column *columns, int64_t count,
                               int64_t rows, idm_error *error) {
    if (count < 0 || rows < 0 || rows > IDM_MAX_COUNT)
        return idm_fail(error, IDM_ERR_INVALID, "there are %" PRId64 " columns of %" PRId64 " rows",
                        count, rows);
    if (count > 0 && !columns) return idm_fail(error, IDM_ERR_INVALID, "columns is NULL");
    idm_column column;
    idm_frame_begin(frame, rows, 0);
    for (int64_t i = 0; i < count; i++) {
        IDM_TRY(read_column(columns, i, &column, error));
        IDM_TRY(idm_frame_add_name(frame, column.name, error));
    }
    IDM_TRY(idm_frame_match(frame, error));
    for (int64_t input = 0; input < idm_model_inputs_end(frame->config) && columns; input++) {
        if (frame->positions[input] < 0) continue;
        IDM_TRY(read_column(columns, frame->positions[input], &column, error));
        IDM_TRY(describe_column(&column, rows, idm_frame_array(frame, input), error));
    }
    return IDM_OK;
}

static idm_status begin_call(idm_scorer *scorer, idm_scoring_worker **own, idm_error *error) {
    if (!scorer) return idm_fail(error, IDM_ERR_INVALID, "the scorer is NULL");
    return idm_borrow_worker(&scorer->workers, own, error);
}

idm_status idm_scorer_predict(idm_scorer *scorer, const idm_column *columns, int64_t column_count,
                              int64_t rows, float *predictions, idm_error *error) {
    idm_scoring_worker *own = NULL;
    IDM_TRY(begin_call(scorer, &own, error));
    idm_status status = take_columns(&own->frame, columns, column_count, rows, error);
    if (status == IDM_OK) status = score_frame(scorer, own, predictions, error);
    idm_return_worker(own);
    return status;
}

idm_status idm_scorer_predict_arrow(idm_scorer *scorer, const struct ArrowSchema *schema,
                                    const struct ArrowArray *batch, int64_t first_row,
                                    float *predictions, idm_error *error) {
    if (first_row < 0 || first_row > IDM_MAX_COUNT)
        return idm_fail(error, IDM_ERR_INVALID, "first_row is %" PRId64, first_row);
    idm_scoring_worker *own = NULL;
    IDM_TRY(begin_call(scorer, &own, error));
    idm_status status = idm_frame_take_arrow(&own->frame, schema, batch, first_row, error);
    if (status == IDM_OK) status = score_frame(scorer, own, predictions, error);
    idm_return_worker(own);
    return status;
}
