/* idembed inspect */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/files.h"
#include "cli/commands.h"
#include "cli/inspect/report.h"
#include "cli/options.h"

static const char usage[] =
    "usage: idembed inspect CHECKPOINT [--json]\n"
    "\n"
    "Shows a checkpoint's versions, step, nondeterministic mode, data digest and config, and for "
    "each\n"
    "tensor its type, shape, bytes, min, max, mean, root mean square and whether its checksum\n"
    "holds. CHECKPOINT is a run's directory, or any safetensors file.\n"
    "\n"
    "  --json    print the same as one JSON object\n"
    "\n"
    "Exit status: 0 the file is whole, 2 it is damaged or unreadable, or bad usage.\n";

enum { JSON = IDM_FIRST_OPTION };

static const struct option known_options[] = {
    {"json", no_argument, NULL, JSON}, {"help", no_argument, NULL, IDM_HELP}, {NULL, 0, NULL, 0}};

typedef struct arguments {
    const char *path;
    bool json, help;
} arguments;

static idm_status take_option(void *context, int option, const char *value, idm_error *error) {
    arguments *a = context;
    if (option == IDM_OPERAND && a->path)
        return idm_fail(error, IDM_ERR_INVALID,
                        "inspect takes one CHECKPOINT, but got '%s' and '%s'", a->path, value);
    if (option == IDM_OPERAND) a->path = value;
    a->json |= option == JSON;
    a->help |= option == IDM_HELP;
    return IDM_OK;
}

static idm_status open_checkpoint(const char *path, idm_reader **reader, idm_error *error) {
    char *file = idm_checkpoint_in(path);
    const idm_status status =
        file ? idm_reader_open_unverified(file, reader, error) : idm_out_of_memory(error, "a path");
    free(file);
    return status;
}

static idm_status show(json_t *report, bool json, idm_error *error) {
    if (json) {
        json_dumpf(report, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
        putchar('\n');
    } else {
        idm_inspect_print(report);
    }
    const bool written = fflush(stdout) == 0 && !ferror(stdout);
    /* A reader that left early, as `head` does, has what it wanted. */
    return idm_written(written || errno == EPIPE ? 0 : errno, "standard output", error);
}

static idm_status judge(const char *path, const json_t *damage, idm_error *error) {
    const size_t count = json_array_size(damage);
    if (count == 0) return IDM_OK;
    const char *first = json_string_value(json_array_get(damage, 0));
    if (count == 1) return idm_fail(error, IDM_ERR_DATA, "%s: damaged: %s", path, first);
    return idm_fail(error, IDM_ERR_DATA, "%s: damaged in %zu places; first, %s", path, count,
                    first);
}

static idm_status inspect(const arguments *a, idm_error *error) {
    if (a->help) {
        fputs(usage, stdout);
        return IDM_OK;
    }
    if (!a->path)
        return idm_fail(error, IDM_ERR_INVALID,
                        "inspect needs a CHECKPOINT; try 'idembed inspect --help'");
    idm_reader *reader = NULL;
    json_t *report = NULL;
    IDM_TRY(open_checkpoint(a->path, &reader, error));
    idm_status status = idm_inspect_report(reader, &report, error);
    if (status == IDM_OK) status = show(report, a->json, error);
    if (status == IDM_OK) status = judge(reader->path, json_object_get(report, "damage"), error);
    json_decref(report);
    idm_reader_close(reader);
    return status;
}

idm_status idm_inspect_command(int argc, char **argv, idm_comm *world, int *exit_status,
                               idm_error *error) {
    *exit_status = IDM_EXIT_DONE;
    arguments a = {0};
    idm_status status = idm_read_options(argc, argv, known_options, take_option, &a, error);
    if (status == IDM_OK && idm_comm_rank(world) == 0) status = inspect(&a, error);
    return idm_comm_agree(world, status, error);
}
