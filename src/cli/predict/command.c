/* idembed eval and idembed predict */
#include "base/alloc.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/predict/results.h"
#include "cli/train_options.h"
#include "comm/comm.h"
#include "data/inputs.h"
#include "train/saved_run.h"

static const char eval_usage[] =
    "usage: [mpirun -np N] idembed eval [CONFIG] RUN [OPTIONS]\n"
    "\n"
    "Prints a JSON object with the AUC, log loss, normalized entropy and calibration of a trained\n"
    "model, on the test split, or else the validation split.\n"
    "\n";

static const char predict_usage[] =
    "usage: [mpirun -np N] idembed predict [CONFIG] RUN [--data FILE] [OPTIONS]\n"
    "\n"
    "Prints a trained model's probability for each sample, one per line and in input order. The\n"
    "files need no label column. Without --data, it takes the test split, or else the validation\n"
    "split, or else the training files.\n"
    "\n"
    "  --keep COLUMN               print CSV with a header, and that column before the\n"
    "                              prediction; repeatable\n";

static const char common_usage[] =
    "  --split train|validation|test\n"
    "                              take that split instead\n"
    "  --data FILE                 take other samples, in the config's format; repeatable\n"
    "  --out FILE                  write there, all or nothing, and not to standard "
    "output\n" IDM_SHARED_USAGE "\n"
    "RUN is a run's directory or a checkpoint. Without CONFIG, the run's own is used.\n"
    "\n"
    "Exit status: 0 done, 2 bad usage, config, checkpoint or data, 3 a failure while running.\n";

enum { SPLIT = IDM_FIRST_OWN_OPTION, DATA, OUT, KEEP };

static const struct option known_options[] = {{"split", required_argument, NULL, SPLIT},
                                              {"data", required_argument, NULL, DATA},
                                              {"out", required_argument, NULL, OUT},
                                              {"keep", required_argument, NULL, KEEP},
                                              IDM_SHARED_OPTIONS};

typedef struct command {
    const char *name, *out;
    const char *operands[2];
    const char **files, **keep;
    char *summary_path; /* the run's own config, where no other is given */
    idm_shared_arguments shared;
    idm_predict_options options;
    idm_config *config;
    idm_output output; /* on rank 0 */
} command;

static idm_status take_operand(command *c, const char *text, idm_error *error) {
    if (c->operands[1])
        return idm_fail(error, IDM_ERR_INVALID,
                        "%s takes a CONFIG and a RUN, but got '%s' too; each file of samples goes "
                        "after its own --data",
                        c->name, text);
    c->operands[c->operands[0] != NULL] = c->options.checkpoint = text;
    return IDM_OK;
}

static idm_status take_option(void *context, int option, const char *value, idm_error *error) {
    command *c = context;
    switch (option) {
    case IDM_OPERAND:
        return take_operand(c, value, error);
    case SPLIT:
        c->options.split = value;
        return IDM_OK;
    case DATA:
        c->files[c->options.file_count++] = value;
        return IDM_OK;
    case KEEP:
        if (strcmp(c->name, "predict") != 0)
            return idm_fail(error, IDM_ERR_INVALID, "only predict has --keep");
        c->keep[c->options.keep_count++] = value;
        return IDM_OK;
    case OUT:
        c->out = value;
        return IDM_OK;
    default:
        return idm_take_shared_option(&c->shared, option, value, error);
    }
}

/* A lone operand must be a run or a checkpoint, with the config that trained it in run.json. */
static idm_status find_own_config(command *c, idm_error *error) {
    char *checkpoint = idm_checkpoint_in(c->options.checkpoint);
    c->summary_path = checkpoint ? idm_summary_beside(checkpoint) : NULL;
    idm_saved_run run = {0};
    idm_status status = c->summary_path ? idm_saved_run_open(&run, checkpoint, error)
                                        : idm_out_of_memory(error, "paths");
    if (status == IDM_ERR_DATA)
        idm_describe(error, "%s; %s needs a RUN, or a CONFIG and a RUN", error->message, c->name);
    if (status == IDM_OK && !run.config)
        status = idm_fail(error, IDM_ERR_INVALID,
                          "%s is missing, damaged or of another run than %s; name the config "
                          "too: idembed %s CONFIG RUN",
                          c->summary_path, checkpoint, c->name);
    idm_saved_run_close(&run);
    free(checkpoint);
    return status;
}

static idm_status set_up(command *c, int argc, char **argv, bool leads, idm_error *error) {
    if (!c->files || !c->keep) return idm_out_of_memory(error, "the arguments");
    IDM_TRY(idm_read_options(argc, argv, known_options, take_option, c, error));
    if (c->shared.help) return IDM_OK;
    if (!c->options.checkpoint)
        return idm_fail(error, IDM_ERR_INVALID, "%s needs a RUN; try 'idembed %s --help'", c->name,
                        c->name);
    if (!c->operands[1]) IDM_TRY(find_own_config(c, error));
    const char *config_path = c->operands[1] ? c->operands[0] : c->summary_path;
    const idm_status status = idm_config_load(config_path, c->shared.overrides,
                                              c->shared.override_count, &c->config, error);
    if (status != IDM_OK || !leads) return status;
    const idm_inputs inputs = {.config_path = config_path,
                               .config = c->config,
                               .plan = c->shared.trainer.plan,
                               .checkpoint = c->options.checkpoint,
                               .files = c->files,
                               .file_count = c->options.file_count};
    return idm_output_open_sparing(&c->output, "--out", c->out, &inputs, error);
}

static void show_event(const idm_event *event, void *context) {
    const command *c = context;
    const bool is_split = c->options.file_count == 0 || c->options.split;
    if (event->kind == IDM_EVENT_WARNING) fprintf(stderr, "idembed: warning: %s\n", event->text);
    if (event->kind == IDM_EVENT_START) fprintf(stderr, "%s\n", event->text);
    if (event->kind == IDM_EVENT_START && c->options.keep_count > 0)
        idm_print_csv_header(c->output.file, c->keep, c->options.keep_count);
    if (event->kind == IDM_EVENT_EVALUATION)
        idm_print_evaluation(c->output.file, is_split ? event->text : "data", event);
}

static idm_status evaluate(command *c, idm_comm *world, idm_error *error) {
    idm_evaluation figures = {.size = sizeof figures};
    return idm_evaluate(c->config, world, &c->shared.trainer, &c->options, &figures, error);
}

static idm_status print_row(const char *const *cells, float probability, void *context,
                            idm_error *error) {
    command *c = context;
    idm_print_prediction(c->output.file, cells, c->options.keep_count, probability);
    return ferror(c->output.file) ? idm_output_flush(&c->output, error) : IDM_OK;
}

static idm_status predict(command *c, idm_comm *world, idm_error *error) {
    return idm_predict_rows(c->config, world, &c->shared.trainer, &c->options, print_row, error);
}

typedef idm_status work_fn(command *c, idm_comm *world, idm_error *error);

static idm_status carry_out(int argc, char **argv, idm_comm *world, const char *usage,
                            work_fn *work, idm_error *error) {
    const bool leads = world->rank == 0;
    command c = {.name = argv[0],
                 .files = idm_calloc(argc, sizeof(char *)),
                 .keep = idm_calloc(argc, sizeof(char *)),
                 .shared = idm_shared_arguments_start(argc)};
    c.options = (idm_predict_options){.size = sizeof c.options,
                                      .files = c.files,
                                      .keep = c.keep,
                                      .on_event = show_event,
                                      .context = &c};
    idm_status status = idm_agree(world, set_up(&c, argc, argv, leads, error), error);
    if (status == IDM_OK && c.shared.help && leads) printf("%s%s", usage, common_usage);
    if (status == IDM_OK && !c.shared.help) status = work(&c, world, error);
    if (status == IDM_OK && !c.shared.help)
        status = idm_agree(world, leads ? idm_output_finish(&c.output, error) : IDM_OK, error);
    idm_output_close(&c.output);
    idm_config_destroy(c.config);
    free(c.shared.overrides);
    free(c.summary_path);
    free(c.keep);
    free(c.files);
    return status;
}

idm_status idm_eval_command(int argc, char **argv, idm_comm *world, int *exit_status,
                            idm_error *error) {
    *exit_status = IDM_EXIT_DONE;
    return carry_out(argc, argv, world, eval_usage, evaluate, error);
}

idm_status idm_predict_command(int argc, char **argv, idm_comm *world, int *exit_status,
                               idm_error *error) {
    *exit_status = IDM_EXIT_DONE;
    return carry_out(argc, argv, world, predict_usage, predict, error);
}
