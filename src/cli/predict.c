/* idembed eval and idembed predict */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "config/config.h"
#include "data/inputs.h"
#include "tools/run_files.h"
#include "train/keys.h"

#define COMMON_USAGE                                                                               \
    "  --split train|validation|test\n"                                                            \
    "                              take that split instead\n"                                      \
    "  --data FILE                 take other samples, in the config's format, though CSV and\n"   \
    "                              Parquet may replace each other; repeatable\n"                   \
    "  --out FILE                  write there, all or nothing, and not to standard "              \
    "output\n" IDM_TRAINER_USAGE "\n"                                                              \
    "RUN is a checkpoint, or a run's directory for its best model or else its last. Without\n"     \
    "CONFIG, the run's own is used.\n"                                                             \
    "\n"                                                                                           \
    "Exit status: 0 done, 2 bad usage, config, checkpoint or data, 3 a failure while running.\n"

static const char eval_usage[] =
    "usage: [mpirun -np N] idembed eval [CONFIG] RUN [OPTIONS]\n"
    "\n"
    "Prints a JSON object with the AUC, log loss, normalized entropy and calibration of a trained\n"
    "model, or its RMSE, on the test split, or else the validation split.\n"
    "\n" COMMON_USAGE;

static const char predict_usage[] =
    "usage: [mpirun -np N] idembed predict [CONFIG] RUN [--data FILE] [OPTIONS]\n"
    "\n"
    "Prints a trained model's probability for each sample, one per line and in input order. The\n"
    "files need no label column. Without --data, it takes the test split, or else the validation\n"
    "split, or else the training files. With tasks, it prints CSV with a column for each.\n"
    "\n"
    "  --keep COLUMN               print CSV with a header, and that column before the\n"
    "                              prediction; repeatable\n" COMMON_USAGE;

static idm_predict_options request = {.size = sizeof request};
static idm_texts files, keep;
static const char *out_path;
static bool prints_csv;
static const idm_config *config;
static idm_output output; /* on rank 0 */
static int open_objects;  /* of eval's JSON */

/* eval has all of them but the first. */
static const idm_option options[] = {{"--keep", .texts = &keep},
                                     {"--split", .text = &request.split},
                                     {"--data", .texts = &files},
                                     {"--out", .text = &out_path},
                                     {0}};

/* Prints text as it stands between the quotes of a JSON string. */
static void print_escaped(FILE *out, const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == '"' || *c == '\\')
            fprintf(out, "\\u%04x", *c);
        else
            fputc(*c, out);
    }
}

static void print_key(FILE *out, const char *task, const char *key) {
    fputs(",\n  \"", out);
    if (task) print_escaped(out, task);
    fprintf(out, "%s%s\": ", task ? "_" : "", key);
}

static void print_count(FILE *out, const char *task, const char *key, int64_t count) {
    print_key(out, task, key);
    fprintf(out, "%" PRId64, count);
}

/* A figure has the digits that it has in metrics.jsonl. */
static void print_figure(FILE *out, const char *task, const char *key, double value) {
    print_key(out, task, key);
    fputs(isnan(value) ? "null" : idm_real_as_text(value, 17).text, out);
}

static void print_files(FILE *out, const idm_event *event) {
    fputs(",\n  \"files\": [", out);
    for (size_t i = 0; i < event->file_count; i++) {
        json_t *path = idm_path_as_json(event->files[i]);
        fputs(i ? ", " : "", out);
        if (json_dumpf(path, out, JSON_ENCODE_ANY | JSON_ENSURE_ASCII) != 0) fputs("null", out);
        json_decref(path);
    }
    fputc(']', out);
}

static void open_object(FILE *out, const char *split, const idm_event *event) {
    fprintf(out, "{\n  \"split\": \"%s\"", split);
    print_files(out, event);
    print_key(out, NULL, "held_out");
    fputs(event->held_out < 0 ? "null" : event->held_out ? "true" : "false", out);
    print_count(out, NULL, "step", event->step);
    print_count(out, NULL, "samples", event->evaluation->samples);
    open_objects = 1;
}

static void print_evaluation(FILE *out, const char *split, const idm_event *event) {
    const idm_evaluation *figures = event->evaluation;
    const char *task = figures->task;
    if (open_objects == 0) open_object(out, split, event);
    if (task) print_count(out, task, "samples", figures->labelled);
    if (figures->is_regression) {
        print_figure(out, task, "rmse", figures->rmse);
        return;
    }
    print_count(out, task, "positives", figures->positives);
    print_figure(out, task, "auc", figures->auc);
    print_figure(out, task, "logloss", figures->logloss);
    if (config->data.group) print_figure(out, task, "gauc", figures->gauc);
    print_figure(out, task, "normalized_entropy", figures->normalized_entropy);
    print_figure(out, task, "calibration", figures->calibration);
}

/* A cell is quoted as RFC 4180 asks and is otherwise unchanged, since it is a key to join on. The
 * words around it need no quotes. */
static void print_cell(FILE *out, const char *before, const char *cell, const char *after) {
    const char *quote = strpbrk(cell, ",\"\r\n") ? "\"" : "";
    fputs(quote, out);
    fputs(before, out);
    for (const char *c = cell; *c; c++) {
        if (*c == '"') fputc('"', out);
        fputc(*c, out);
    }
    fputs(after, out);
    fputs(quote, out);
}

static void print_kept(FILE *out, const char *const *cells) {
    for (size_t i = 0; i < keep.count; i++) {
        print_cell(out, "", cells[i], "");
        fputc(',', out);
    }
}

static bool is_kept(const char *name, const char *suffix) {
    for (size_t i = 0; i < keep.count; i++)
        if (!strncmp(keep.items[i], name, strlen(name)) &&
            !strcmp(keep.items[i] + strlen(name), suffix))
            return true;
    return false;
}

static void print_csv_header(FILE *out) {
    print_kept(out, keep.items);
    for (int64_t task = 0; task < config->task_count; task++) {
        const char *name = config->lists_tasks ? config->tasks[task].name : "",
                   *suffix = config->lists_tasks ? "_prediction" : "prediction";
        print_cell(out, is_kept(name, suffix) ? "idembed_" : "", name, suffix);
        fputc(task + 1 < config->task_count ? ',' : '\n', out);
    }
}

/* Nine digits give back any fp32 value. */
static idm_status print_row(const char *const *cells, const float *predictions, void *context,
                            idm_error *error) {
    (void)context;
    print_kept(output.file, cells);
    for (int64_t task = 0; task < config->task_count; task++)
        fprintf(output.file, "%.9g%c", (double)predictions[task],
                task + 1 < config->task_count ? ',' : '\n');
    return ferror(output.file) ? idm_output_flush(&output, error) : IDM_OK;
}

/* eval adds the share to its JSON, and predict says it on standard error. */
static void show_unknown_ids(FILE *out, const char *table, const idm_key_counts *counts) {
    const double share = idm_unknown_share(counts->inference_unknown_ids, counts->inference_ids);
    if (open_objects == 0) {
        idm_error line;
        idm_describe(&line, "table '%s': %" PRId64 " of %" PRId64 " ids are unknown (%.1f%%)",
                     table, counts->inference_unknown_ids, counts->inference_ids,
                     isnan(share) ? 0.0 : 100.0 * share);
        fprintf(stderr, "%s\n", line.message);
        return;
    }
    if (open_objects == 1) print_key(out, NULL, "unknown");
    fputs(open_objects == 1 ? "{\"" : ", \"", out);
    print_escaped(out, table);
    fprintf(out, "\": %s", isnan(share) ? "null" : idm_real_as_text(share, 17).text);
    open_objects = 2;
}

static void show_event(const idm_event *event, void *context) {
    (void)context;
    if (event->kind == IDM_EVENT_WARNING) idm_warn(event->text);
    if (event->kind == IDM_EVENT_START) fprintf(stderr, "%s\n", event->text);
    if (event->kind == IDM_EVENT_START && prints_csv) print_csv_header(output.file);
    if (event->kind == IDM_EVENT_TABLE)
        show_unknown_ids(output.file, event->text, event->key_counts);
    if (event->kind == IDM_EVENT_EVALUATION)
        print_evaluation(output.file, files.count == 0 || request.split ? event->text : "data",
                         event);
}

static idm_status open_files(idm_invocation *call, idm_error *error) {
    char *own_config = NULL;
    idm_status status =
        call->operands.count == 1
            ? idm_find_own_config(request.checkpoint, call->argv[0], &own_config, error)
            : IDM_OK;
    const char *config_path = own_config ? own_config : call->operands.items[0];
    if (status == IDM_OK) status = idm_load_config(call, config_path, error);
    const idm_inputs inputs = {.config_path = config_path,
                               .config = call->config,
                               .plan = call->trainer.plan,
                               .checkpoint = request.checkpoint,
                               .files = files.items,
                               .file_count = files.count};
    if (status == IDM_OK && call->is_rank_0)
        status = idm_output_open_sparing(&output, "--out", out_path, &inputs, error);
    free(own_config);
    return status;
}

static idm_status eval_or_predict(idm_invocation *call, idm_error *error) {
    request.checkpoint = call->operands.items[call->operands.count - 1];
    request.files = files.items;
    request.file_count = files.count;
    request.keep = keep.items;
    request.keep_count = keep.count;
    request.on_event = show_event;
    idm_evaluation figures = {.size = sizeof figures};
    idm_status status = idm_comm_agree(call->world, open_files(call, error), error);
    config = call->config;
    const bool predicts = strcmp(call->argv[0], "eval") != 0;
    prints_csv = status == IDM_OK && predicts && (keep.count > 0 || config->lists_tasks);
    if (status == IDM_OK)
        status = predicts ? idm_predict_rows(call->config, call->world, &call->trainer, &request,
                                             print_row, error)
                          : idm_evaluate(call->config, call->world, &call->trainer, &request,
                                         &figures, error);
    if (status == IDM_OK && open_objects > 0)
        fputs(open_objects > 1 ? "}\n}\n" : "\n}\n", output.file);
    if (status == IDM_OK)
        status = idm_comm_agree(
            call->world, call->is_rank_0 ? idm_output_finish(&output, error) : IDM_OK, error);
    idm_output_close(&output);
    return status;
}

#define COMMON_MEMBERS                                                                             \
    .least_operands = 1, .most_operands = 2, .needs = "a RUN",                                     \
    .takes = "a CONFIG and a RUN, with each file of samples after its own --data",                 \
    .has_set = true, .has_trainer_options = true, .run = eval_or_predict

const idm_command idm_eval_command = {
    "eval",     "[CONFIG] RUN", "measure a model on held-out data",
    eval_usage, options + 1,    COMMON_MEMBERS};
const idm_command idm_predict_command = {
    "predict",     "[CONFIG] RUN", "print a probability for each sample",
    predict_usage, options,        COMMON_MEMBERS};
