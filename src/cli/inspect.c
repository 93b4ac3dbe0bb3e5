/* idembed inspect, and its report as text. */
#include "tools/inspect.h"

#include <string.h>

#include "base/integers.h"
#include "base/text.h"
#include "checkpoint/reader.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "runtime/memory.h"
#include "tools/json.h"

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

enum { WIDEST_COLUMN = 60 };

/* Prints a value on one line, much as YAML would. */
static void put_value(json_t *value) {
    const char *key = NULL, *separator = "";
    json_t *item = NULL;
    if (json_is_object(value)) {
        putchar('{');
        json_object_foreach(value, key, item) {
            fputs(separator, stdout);
            idm_put_text(key);
            fputs(": ", stdout);
            put_value(item);
            separator = ", ";
        }
        putchar('}');
    } else if (json_is_array(value)) {
        putchar('[');
        for (size_t i = 0; i < json_array_size(value); i++) {
            fputs(i ? ", " : "", stdout);
            put_value(json_array_get(value, i));
        }
        putchar(']');
    } else {
        idm_put_setting(value);
    }
}

static void print_entries(json_t *object, int indent);

/* A map of maps and a list of maps take a line for each. */
static void print_entry(const char *key, json_t *value, int indent) {
    printf("%*s", indent, "");
    idm_put_text(key);
    if (json_is_object(json_object_iter_value(json_object_iter(value)))) {
        puts(":");
        print_entries(value, indent + 2);
        return;
    }
    if (json_is_object(json_array_get(value, 0))) {
        putchar(':');
        for (size_t i = 0; i < json_array_size(value); i++) {
            printf("\n%*s- ", indent + 2, "");
            put_value(json_array_get(value, i));
        }
    } else {
        fputs(": ", stdout);
        put_value(value);
    }
    putchar('\n');
}

static void print_entries(json_t *object, int indent) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(object, key, value) print_entry(key, value, indent);
}

static void print_section(json_t *report, const char *key) {
    json_t *section = json_object_get(report, key);
    if (json_object_size(section) == 0) return;
    printf("%s:\n", key);
    print_entries(section, 2);
}

static void print_field(const char *label, json_t *value) {
    if (!json_is_null(value)) print_entry(label, value, 0);
}

static void print_heading(json_t *report) {
    fputs("file: ", stdout);
    idm_put_text(idm_json_text(report, "path"));
    printf(", %s\n", idm_size_as_text(idm_json_integer(report, "bytes")).text);
    if (json_is_null(json_object_get(report, "format_version"))) {
        puts("format: safetensors, not an idembed checkpoint");
        return;
    }
    printf("format: idembed checkpoint %lld\n", idm_json_integer(report, "format_version"));
    print_field("numerics version", json_object_get(report, "numerics_version"));
    print_field("step", json_object_get(report, "step"));
    print_field("nondeterministic mode", json_object_get(report, "nondeterministic"));
    if (!idm_json_text(report, "nondeterministic")) puts("nondeterministic mode: off");
    print_field("parent", json_object_get(report, "parent"));
    print_field("continued after step", json_object_get(report, "parent_step"));
    print_field("splits", json_object_get(report, "splits"));
    print_field("data digest", json_object_get(report, "data_digest"));
}

static int64_t shape_width(const json_t *tensor) {
    return (int64_t)json_dumpb(json_object_get(tensor, "shape"), NULL, 0, 0);
}

static void pad(int64_t used, int64_t width) { printf("%*s", (int)idm_max(width - used, 0), ""); }

typedef struct widths {
    int64_t name, type, shape;
} widths;

static void print_tensor(const json_t *tensor, widths w) {
    static const char *const figures[] = {"min", "max", "mean", "rms"};
    idm_put_text(idm_json_text(tensor, "name"));
    pad(idm_text_width(idm_json_text(tensor, "name")), w.name);
    printf("  %-*s  ", (int)w.type, idm_json_text(tensor, "dtype"));
    put_value(json_object_get(tensor, "shape"));
    pad(shape_width(tensor), w.shape);
    printf(" %12lld", idm_json_integer(tensor, "bytes"));
    for (int64_t i = 0; i < IDM_COUNT_OF(figures); i++) {
        const json_t *figure = json_object_get(tensor, figures[i]);
        printf(" %11s",
               json_is_real(figure) ? idm_real_as_text(json_real_value(figure), 4).text : "-");
    }
    printf("  %s", idm_json_text(tensor, "checksum"));
    if (idm_json_integer(tensor, "not_finite"))
        printf("; %lld not finite", idm_json_integer(tensor, "not_finite"));
    putchar('\n');
}

static void print_tensors(const json_t *tensors) {
    widths w = {(int64_t)strlen("tensor"), (int64_t)strlen("type"), (int64_t)strlen("shape")};
    size_t holding = 0, lacking = 0;
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *tensor = json_array_get(tensors, i);
        w.name =
            idm_max(w.name, idm_min(idm_text_width(idm_json_text(tensor, "name")), WIDEST_COLUMN));
        w.type = idm_max(w.type, (int64_t)strlen(idm_json_text(tensor, "dtype")));
        w.shape = idm_max(w.shape, idm_min(shape_width(tensor), WIDEST_COLUMN));
        holding += !strcmp(idm_json_text(tensor, "checksum"), "ok");
        lacking += !strcmp(idm_json_text(tensor, "checksum"), "none");
    }
    printf("\n%-*s  %-*s  %-*s %12s %11s %11s %11s %11s  checksum\n", (int)w.name, "tensor",
           (int)w.type, "type", (int)w.shape, "shape", "bytes", "min", "max", "mean", "rms");
    for (size_t i = 0; i < json_array_size(tensors); i++)
        print_tensor(json_array_get(tensors, i), w);
    const size_t count = json_array_size(tensors);
    printf("\n%zu tensor%s; ", count, count == 1 ? "" : "s");
    if (lacking == count)
        puts("no checksums");
    else
        printf("%zu of %zu checksums hold\n", holding, count - lacking);
}

/* Takes a PyTorch model's settings out of the metadata, and shows them. The list of tensors stands
 * for each parameter's state. */
static void print_torch_state(json_t *metadata) {
    const char *text = idm_json_text(metadata, IDM_TORCH_STATE_KEY);
    json_t *state = text ? json_loads(text, 0, NULL) : NULL;
    if (json_is_object(state)) {
        const json_t *optimizers = json_object_get(state, "optimizers");
        for (size_t i = 0; i < json_array_size(optimizers); i++)
            json_object_del(json_object_get(json_array_get(optimizers, i), "state_dict"), "state");
        puts("PyTorch model:");
        print_entries(state, 2);
        json_object_del(metadata, IDM_TORCH_STATE_KEY);
    }
    json_decref(state);
}

static void print_report(json_t *report) {
    print_heading(report);
    print_section(report, "config");
    print_torch_state(json_object_get(report, "metadata"));
    print_section(report, "metadata");
    print_tensors(json_object_get(report, "tensors"));
    const json_t *keyed = json_object_get(report, "keyed_tables");
    for (size_t i = 0; i < json_array_size(keyed); i++) {
        const json_t *table = json_array_get(keyed, i);
        idm_put_text(idm_json_text(table, "name"));
        printf(" is keyed: %lld with a row, %lld waiting for one\n",
               idm_json_integer(table, "rows"), idm_json_integer(table, "waiting"));
    }
    const json_t *damage = json_object_get(report, "damage");
    for (size_t i = 0; i < json_array_size(damage); i++)
        print_entry("damaged", json_array_get(damage, i), 0);
}

static idm_status fail_if_damaged(const json_t *report, idm_error *error) {
    const json_t *damage = json_object_get(report, "damage");
    const size_t count = json_array_size(damage);
    if (count == 0) return IDM_OK;
    const char *path = idm_json_text(report, "path"),
               *first = json_string_value(json_array_get(damage, 0));
    if (count == 1) return idm_fail(error, IDM_ERR_DATA, "%s: damaged: %s", path, first);
    return idm_fail(error, IDM_ERR_DATA, "%s: damaged in %zu places; first, %s", path, count,
                    first);
}

static bool as_json;

static idm_status inspect(idm_invocation *call, idm_error *error) {
    json_t *report = NULL;
    IDM_TRY(idm_inspect(call->operands.items[0], &report, error));
    if (as_json)
        idm_put_json(report);
    else
        print_report(report);
    idm_status status = idm_finish_stdout(error);
    if (status == IDM_OK) status = fail_if_damaged(report, error);
    json_decref(report);
    return status;
}

static const idm_option options[] = {{"--json", .flag = &as_json}, {0}};

const idm_command idm_inspect_command = {"inspect",
                                         "CHECKPOINT",
                                         "describe and check a checkpoint",
                                         usage,
                                         options,
                                         .least_operands = 1,
                                         .most_operands = 1,
                                         .needs = "a CHECKPOINT",
                                         .takes = "one CHECKPOINT",
                                         .on_rank_0 = true,
                                         .run = inspect};
