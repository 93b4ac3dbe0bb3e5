/* idembed eval and idembed predict */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "data/inputs.h"
#include "tools/run_files.h"

#define COMMON_USAGE                                                                               \
    "  --split train|validation|test\n"                                                            \
    "                              take that split instead\n"                                      \
    "  --data FILE                 take other samples, in the config's format; repeatable\n"       \
    "  --out FILE                  write there, all or nothing, and not to standard "              \
    "output\n" IDM_TRAINER_USAGE "\n"                                                              \
    "RUN is a run's directory or a checkpoint. Without CONFIG, the run's own is used.\n"           \
    "\n"                                                                                           \
    "Exit status: 0 done, 2 bad usage, config, checkpoint or data, 3 a failure while running.\n"

static const char eval_usage[] =
    "usage: [mpirun -np N] idembed eval [CONFIG] RUN [OPTIONS]\n"
    "\n"
    "Prints a JSON object with the AUC, log loss, normalized entropy and calibration of a trained\n"
    "model, on the test split, or else the validation split.\n"
    "\n" COMMON_USAGE;

static const char predict_usage[] =
    "usage: [mpirun -np N] idembed predict [CONFIG] RUN [--data FILE] [OPTIONS]\n"
    "\n"
    "Prints a trained model's probability for each sample, one per line and in input order. The\n"
    "files need no label column. Without --data, it takes the test split, or else the validation\n"
    "split, or else the training files.\n"
    "\n"
    "  --keep COLUMN               print CSV with a header, and that column before the\n"
    "                              prediction; repeatable\n" COMMON_USAGE;

static idm_predict_options request = {.size = sizeof request};
static idm_texts files, keep;
static const char *out_path;
static idm_output output; /* on rank 0 */

/* eval has all of them but the first. */
static const idm_option options[] = {{"--keep", .texts = &keep},
                                     {"--split", .text = &request.split},
                                     {"--data", .texts = &files},
                                     {"--out", .text = &out_path},
                                     {0}};

/* A figure has the digits that it has in metrics.jsonl. */
static void print_figure(FILE *out, const char *key, double value) {
    fprintf(out, ",\n  \"%s\": %s", key, isnan(value) ? "null" : idm_real_as_text(value, 17).text);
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

static void print_evaluation(FILE *out, const char *split, const idm_event *event) {
    const idm_evaluation *figures = event->evaluation;
    fprintf(out, "{\n  \"split\": \"%s\"", split);
    print_files(out, event);
    fprintf(out,
            ",\n  \"held_out\": %s,\n  \"step\": %" PRId64 ",\n  \"samples\": %" PRId64
            ",\n  \"positives\": %" PRId64,
            event->held_out < 0 ? "null"
            : event->held_out   ? "true"
                                : "false",
            event->step, figures->samples, figures->positives);
    print_figure(out, "auc", figures->auc);
    print_figure(out, "logloss", figures->logloss);
    print_figure(out, "normalized_entropy", figures->normalized_entropy);
    print_figure(out, "calibration", figures->calibration);
    fputs("\n}\n", out);
}

/* A cell is quoted as RFC 4180 asks and is otherwise unchanged, since it is a key to join on. */
static void print_cells(FILE *out, const char *const *cells, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!strpbrk(cells[i], ",\"\r\n")) {
            fputs(cells[i], out);
        } else {
            fputc('"', out);
            for (const char *c = cells[i]; *c; c++) {
                if (*c == '"') fputc('"', out);
                fputc(*c, out);
            }
            fputc('"', out);
        }
        fputc(',', out);
    }
}

static void print_csv_header(FILE *out) {
    bool taken = false;
    for (size_t i = 0; i < keep.count; i++) taken |= !strcmp(keep.items[i], "prediction");
    print_cells(out, keep.items, keep.count);
    fputs(taken ? "idembed_prediction\n" : "prediction\n", out);
}

/* Nine digits give back any fp32 value. */
static idm_status print_row(const char *const *cells, float probability, void *context,
                            idm_error *error) {
    (void)context;
    print_cells(output.file, cells, keep.count);
    fprintf(output.file, "%.9g\n", (double)probability);
    return ferror(output.file) ? idm_output_flush(&output, error) : IDM_OK;
}

static void show_event(const idm_event *event, void *context) {
    (void)context;
    if (event->kind == IDM_EVENT_WARNING) idm_warn(event->text);
    if (event->kind == IDM_EVENT_START) fprintf(stderr, "%s\n", event->text);
    if (event->kind == IDM_EVENT_START && keep.count > 0) print_csv_header(output.file);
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
    if (status == IDM_OK)
        status = strcmp(call->argv[0], "eval")
                     ? idm_predict_rows(call->config, call->world, &call->trainer, &request,
                                        print_row, error)
                     : idm_evaluate(call->config, call->world, &call->trainer, &request, &figures,
                                    error);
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
