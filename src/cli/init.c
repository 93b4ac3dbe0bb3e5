/* idembed init */
#include <inttypes.h>
#include <string.h>

#include "cli/command.h"
#include "cli/terminal.h"
#include "config/config.h"
#include "tools/draft.h"

static const char usage[] =
    "usage: idembed init DATA... --label COLUMN [--test FILE] [--out FILE] [options]\n"
    "\n"
    "Reads the data and prints a commented config that trains as it is: numeric, categorical\n"
    "and multi-valued columns, tables, a model and held-out splits. DATA is one or more\n"
    "files, globs or folders of Parquet, or of CSV, TSV or Criteo text, plain or compressed.\n"
    "\n"
    "  idembed init clicks.csv --label click > config.yaml\n"
    "  idembed train config.yaml --out run\n"
    "\n"
    "  --label COLUMN    the column to predict; not needed for Criteo's layout. Repeat it for\n"
    "                    several tasks. A label with many numbers is predicted as a number\n"
    "  --positive EXPR   which values of the --label before it count as 1, if it is not binary:\n"
    "                    a comparison such as '>=4', a value, or values such as 4,5\n"
    "  --columns A,B,C   the names of the columns, for files with no header\n"
    "  --encoding NAME   the files' encoding, such as latin1, if it is not UTF-8\n"
    "  --separator TEXT  what stands between cells, where it is not found by itself\n"
    "  --spelling exact  read lines and cells as data.spelling: exact does\n"
    "  --test FILE       a file, glob or folder to test on, in place of a share of DATA;\n"
    "                    repeatable\n"
    "  --out FILE        write the config there, with relative paths for data in or below its\n"
    "                    directory; other paths are absolute\n"
    "  --overwrite       let --out replace a file, but never the data or a run's own file\n"
    "\n"
    "Exit status: 0 done, 2 bad usage or data, 3 the config could not be written.\n";

static idm_draft_label labels[IDM_MAX_TASKS];
static idm_draft_request request = {.labels = labels, .label_count = 1, .warn = idm_warn};
static idm_texts test_files;

/* A second value would silently replace the first, where the user may have meant both. */
static idm_status take_once(const idm_option *option, const char *value, idm_error *error) {
    const char **text = option->target;
    if (!*value) return idm_fail(error, IDM_ERR_INVALID, "the value of %s is empty", option->name);
    if (*text && strcmp(*text, value) != 0)
        return idm_fail(error, IDM_ERR_INVALID, "%s is given twice%s", option->name,
                        strcmp(option->name, "--positive") == 0 ? "; list the values between commas"
                                                                : "");
    *text = value;
    return IDM_OK;
}

static idm_status take_label(const idm_option *option, const char *value, idm_error *error) {
    if (labels->column && request.label_count == IDM_MAX_TASKS)
        return idm_fail(error, IDM_ERR_INVALID, "--label is given more than %d times",
                        IDM_MAX_TASKS);
    request.label_count += labels->column != NULL;
    return take_once(&(idm_option){option->name, .target = &labels[request.label_count - 1].column},
                     value, error);
}

/* It belongs to the label before it, or else to the first. */
static idm_status take_positive(const idm_option *option, const char *value, idm_error *error) {
    return take_once(
        &(idm_option){option->name, .target = &labels[request.label_count - 1].positive}, value,
        error);
}

static const idm_option options[] = {
    {"--label", .take = take_label},
    {"--positive", .take = take_positive},
    {"--columns", .take = take_once, .target = &request.columns},
    {"--encoding", .take = take_once, .target = &request.encoding},
    {"--separator", .take = take_once, .target = &request.separator},
    {"--spelling", .take = take_once, .target = &request.spelling},
    {"--out", .take = take_once, .target = &request.out},
    {"--test", .texts = &test_files},
    {"--overwrite", .flag = &request.overwrite},
    {0}};

static idm_status init(idm_invocation *call, idm_error *error) {
    request.train_files = call->operands.items;
    request.train_count = call->operands.count;
    request.test_files = test_files.items;
    request.test_count = test_files.count;
    idm_draft_summary found = {0};
    IDM_TRY(idm_write_draft(&request, &found, error));
    fprintf(stderr,
            "%" PRId64 " samples; columns: %" PRId64 " numeric, %" PRId64 " categorical, %" PRId64
            " left out%s\n",
            found.samples, found.numeric, found.categorical, found.left_out,
            found.left_out ? " (the config says why)" : "");
    return IDM_OK;
}

const idm_command idm_init_command = {"init",
                                      "DATA --label COLUMN",
                                      "print a config that suits a file",
                                      usage,
                                      options,
                                      .least_operands = 1,
                                      .most_operands = SIZE_MAX,
                                      .needs = "DATA",
                                      .on_rank_0 = true,
                                      .run = init};
