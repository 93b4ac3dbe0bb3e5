/* idembed init */
#include <inttypes.h>
#include <string.h>

#include "cli/command.h"
#include "cli/terminal.h"
#include "tools/draft.h"

static const char usage[] =
    "usage: idembed init DATA... --label COLUMN [--test FILE] [--out FILE] [options]\n"
    "\n"
    "Reads the data and prints a commented config that trains as it is: numeric, categorical\n"
    "and multi-valued columns, table sizes, a model and a held-out split. DATA is one or more\n"
    "files, globs or folders of CSV, TSV or Criteo text, plain or with gzip or zstd.\n"
    "\n"
    "  idembed init clicks.csv --label click > config.yaml\n"
    "  idembed train config.yaml --out run\n"
    "\n"
    "  --label COLUMN    the column to predict; not needed for Criteo's layout\n"
    "  --positive EXPR   which labels count as 1, if they are not 0 and 1, -1 and 1, or false\n"
    "                    and true: a comparison such as '>=4', a value, or values such as 4,5\n"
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

static idm_draft_request request = {.warn = idm_warn};
static idm_texts test_files;

/* A second value would silently replace the first, where the user may have meant both. */
static idm_status take_once(const idm_option *option, const char *value, idm_error *error) {
    const char **text = option->target;
    if (!*value) return idm_fail(error, IDM_ERR_INVALID, "the value of %s is empty", option->name);
    if (*text && strcmp(*text, value) != 0)
        return idm_fail(error, IDM_ERR_INVALID, "%s is given twice%s", option->name,
                        text == &request.positive ? "; list the values between commas" : "");
    *text = value;
    return IDM_OK;
}

static const idm_option options[] = {
    {"--label", .take = take_once, .target = &request.label},
    {"--positive", .take = take_once, .target = &request.positive},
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
