/* idembed init */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/init/draft.h"
#include "cli/init/flags.h"
#include "cli/init/paths.h"
#include "cli/options.h"
#include "data/inputs.h"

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

enum {
    LABEL = IDM_FIRST_OPTION,
    POSITIVE,
    COLUMNS,
    ENCODING,
    SEPARATOR,
    SPELLING,
    TEST,
    OUT,
    OVERWRITE
};

static const struct option known_options[] = {{"label", required_argument, NULL, LABEL},
                                              {"positive", required_argument, NULL, POSITIVE},
                                              {"columns", required_argument, NULL, COLUMNS},
                                              {"encoding", required_argument, NULL, ENCODING},
                                              {"separator", required_argument, NULL, SEPARATOR},
                                              {"spelling", required_argument, NULL, SPELLING},
                                              {"test", required_argument, NULL, TEST},
                                              {"out", required_argument, NULL, OUT},
                                              {"overwrite", no_argument, NULL, OVERWRITE},
                                              {"help", no_argument, NULL, IDM_HELP},
                                              {NULL, 0, NULL, 0}};

typedef struct arguments {
    idm_data_config data; /* its splits have room for every argument */
    idm_reading_flags reading;
    const char *label, *out;
    bool overwrite, help;
} arguments;

static void add_file(idm_split_config *split, const char *path) {
    static char place[] = "init";
    split->files[split->file_count++] =
        (idm_file_config){.path = (char *)path,
                          .pattern = strpbrk(path, "*?[") ? (char *)path : NULL,
                          .to = -1,
                          .place = place};
}

static idm_status take_option(void *context, int option, const char *value, idm_error *error) {
    arguments *a = context;
    a->overwrite |= option == OVERWRITE;
    a->help |= option == IDM_HELP;
    if (option == OVERWRITE || option == IDM_HELP) return IDM_OK;
    if (option == IDM_OPERAND || option == TEST) {
        if (!*value) return idm_fail(error, IDM_ERR_INVALID, "a file's name is empty");
        add_file(&a->data.splits[option == TEST ? IDM_TEST : IDM_TRAIN], value);
        return IDM_OK;
    }
    const char **slot = option == LABEL       ? &a->label
                        : option == POSITIVE  ? &a->reading.positive
                        : option == COLUMNS   ? &a->reading.columns
                        : option == ENCODING  ? &a->reading.encoding
                        : option == SEPARATOR ? &a->reading.separator
                        : option == SPELLING  ? &a->reading.spelling
                                              : &a->out;
    const char *name = known_options[option - IDM_FIRST_OPTION].name;
    if (!*value) return idm_fail(error, IDM_ERR_INVALID, "the value of --%s is empty", name);
    if (*slot && strcmp(*slot, value) != 0)
        return idm_fail(error, IDM_ERR_INVALID, "--%s is given twice%s", name,
                        option == POSITIVE ? "; list the values between commas" : "");
    *slot = value;
    return IDM_OK;
}

static idm_status deliver(idm_output *out, const char *text, idm_error *error) {
    idm_config *config = NULL;
    IDM_TRY(idm_config_parse(text, "the config", NULL, 0, &config, error));
    idm_config_destroy(config);
    fputs(text, out->file);
    return idm_output_finish(out, error);
}

static void warn_of(const idm_profile *column, const idm_column_use *use) {
    idm_error line; /* which keeps control characters from the terminal */
    idm_describe(&line, "column %lld (%.60s) is %s: %s%s%s", (long long)column->position + 1,
                 column->name, use->role == IDM_ROLE_IDS ? "taken as categorical" : "left out",
                 use->reason, use->detail ? ": " : "", use->detail ? use->detail : "");
    fprintf(stderr, "idembed: warning: %s\n", line.message);
}

static void summarize(const idm_draft *d) {
    const idm_census *s = d->census;
    long long categorical = 0, left_out = 0;
    for (int64_t i = 0; i < s->column_count; i++) {
        if (d->uses[i].surprising) warn_of(&s->columns[i], &d->uses[i]);
        categorical += d->uses[i].role == IDM_ROLE_IDS;
        left_out += d->uses[i].role == IDM_ROLE_LEFT_OUT;
    }
    fprintf(stderr, "%lld samples; columns: %lld numeric, %lld categorical, %lld left out%s\n",
            (long long)s->samples, (long long)d->numeric_count, categorical, left_out,
            left_out ? " (the config says why)" : "");
}

static idm_status draft_config(arguments *a, idm_census *census, idm_output *out,
                               idm_error *error) {
    idm_draft draft = {.census = census, .data = &a->data};
    IDM_TRY(idm_draft_roles(&draft, error));
    IDM_TRY(idm_draft_tables(&draft, error));
    IDM_TRY(idm_draft_split(&draft, error));
    idm_draft_recipe(&draft);
    IDM_TRY(idm_anchor_paths(&a->data, out->target ? a->out : NULL, &census->arena, error));
    char *text = idm_draft_text(&draft);
    const idm_status status =
        text ? deliver(out, text, error) : idm_out_of_memory(error, "the config");
    free(text);
    if (status == IDM_OK) summarize(&draft);
    return status;
}

static idm_status open_output(const arguments *a, idm_output *out, idm_error *error) {
    IDM_TRY(idm_output_open_sparing(out, "--out", a->out, &(idm_inputs){.data = &a->data}, error));
    out->reader_may_leave = true;
    if (!out->target || a->overwrite || access(out->target, F_OK) != 0) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "%s exists; replace it with --overwrite", a->out);
}

static idm_status init(arguments *a, idm_error *error) {
    if (a->help) {
        fputs(usage, stdout);
        return IDM_OK;
    }
    if (a->data.splits[IDM_TRAIN].file_count == 0)
        return idm_fail(error, IDM_ERR_INVALID, "init needs DATA; try 'idembed init --help'");
    a->data.label = (char *)a->label;
    idm_arena *keys = NULL;
    idm_output out = {0};
    idm_census census = {0};
    idm_status status = idm_apply_reading_flags(&a->reading, &a->data, &keys, error);
    if (status == IDM_OK) status = open_output(a, &out, error);
    if (status == IDM_OK) status = idm_take_census(&a->data, &census, error);
    if (status == IDM_OK) status = draft_config(a, &census, &out, error);
    idm_census_release(&census);
    idm_output_close(&out);
    idm_arena_destroy(keys);
    return status;
}

idm_status idm_init_command(int argc, char **argv, idm_comm *world, int *exit_status,
                            idm_error *error) {
    *exit_status = IDM_EXIT_DONE;
    idm_file_config *files = calloc(2 * (size_t)argc, sizeof *files);
    if (!files) return idm_comm_agree(world, idm_out_of_memory(error, "the arguments"), error);
    arguments a = {0};
    a.data.splits[IDM_TRAIN].files = files;
    a.data.splits[IDM_TEST].files = files + argc;
    idm_status status = idm_read_options(argc, argv, known_options, take_option, &a, error);
    if (status == IDM_OK && idm_comm_rank(world) == 0) status = init(&a, error);
    free(files);
    return idm_comm_agree(world, status, error);
}
