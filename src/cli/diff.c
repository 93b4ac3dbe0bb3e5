/* idembed diff, and its report as text. */
#include "tools/diff.h"

#include <string.h>

#include "base/integers.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "config/settings.h"
#include "tools/json.h"

static const char usage[] =
    "usage: idembed diff DIR_A DIR_B [--json]\n"
    "\n"
    "Compares two runs, PyTorch traces or checkpoint files, bit for bit. It reports the\n"
    "first step and stage that differ, how many values of each tensor differ and by how many "
    "ULPs,\n"
    "and what differs in the configs. Ranks, threads, plan and device are no difference.\n"
    "\n"
    "  --json   print the report as JSON\n"
    "\n"
    "Exit status: 0 equal, 1 different, 2 bad usage or a file that cannot be read.\n";

enum { WIDEST_NAME = 60 };

static const char *const side_names[2] = {"A", "B"};

static void put_value(const json_t *value) {
    if (json_is_null(value))
        fputs("(none)", stdout);
    else
        idm_put_setting(value);
}

static void put_sides(const json_t *entry) {
    fputs("A ", stdout);
    put_value(json_object_get(entry, "a"));
    fputs(", B ", stdout);
    put_value(json_object_get(entry, "b"));
}

static bool has(const json_t *section, int side) {
    return idm_json_member(section, idm_diff_side(side)) != NULL;
}

/* Begins a section, and returns whether there is more to say than that a side lacks the file. */
static bool begin_section(const json_t *section, const char *title) {
    if (!has(section, 0) && !has(section, 1)) return false;
    printf("\n%s: ", title);
    if (has(section, 0) && has(section, 1)) return true;
    printf("only in %s, so not compared\n", side_names[has(section, 1)]);
    return false;
}

static void print_first_difference(const json_t *first) {
    const json_t *stages = json_object_get(first, "stages");
    printf("  first at step %lld, ", idm_json_integer(first, "step"));
    idm_put_text(idm_json_text(first, "stage"));
    fputs(": ", stdout);
    put_sides(first);
    for (size_t i = 1; i < json_array_size(stages); i++) {
        fputs(i == 1 ? "\n  in that step also: " : ", ", stdout);
        put_value(json_array_get(stages, i));
    }
    putchar('\n');
}

static void print_coverage(const json_t *log, int side, long long compared) {
    const long long steps = idm_json_integer(log, "steps");
    if (steps > compared)
        printf("  %s has steps %lld to %lld, of which %s lacks %lld\n", side_names[side],
               idm_json_integer(log, "first_step"), idm_json_integer(log, "last_step"),
               side_names[!side], steps - compared);
    if (json_is_true(json_object_get(log, "torn")))
        printf("  %s ends in part of a line, which was left out\n", side_names[side]);
}

static void print_log(const json_t *section, const char *title) {
    if (!begin_section(section, title)) return;
    const long long compared = idm_json_integer(section, "compared_steps");
    const json_t *first = idm_json_member(section, "first_difference"),
                 *unmatched = idm_json_member(section, "first_unmatched");
    printf("%lld of %lld steps differ\n", idm_json_integer(section, "differing_steps"), compared);
    if (first) print_first_difference(first);
    for (int side = 0; side < 2; side++)
        print_coverage(json_object_get(section, idm_diff_side(side)), side, compared);
    if (!unmatched) return;
    printf("  the first value that only one has: step %lld, ", idm_json_integer(unmatched, "step"));
    idm_put_text(idm_json_text(unmatched, "stage"));
    printf(", in %s\n", side_names[!strcmp(idm_json_text(unmatched, "only_in"), "b")]);
}

static void put_figure(const json_t *figure) {
    if (json_is_integer(figure))
        printf(" %11lld", (long long)json_integer_value(figure));
    else if (json_is_real(figure))
        printf(" %11.4g", json_real_value(figure));
    else
        printf(" %11s", json_is_string(figure) ? json_string_value(figure) : "-");
}

static void put_first_place(const json_t *tensor) {
    const json_t *first = json_object_get(tensor, "first");
    const char *dtype = idm_json_text(tensor, "dtype");
    const bool is_single = strchr(dtype, 'F') && strcmp(dtype, "F64") != 0;
    fputs("  ", stdout);
    put_value(json_object_get(first, "index"));
    for (int side = 0; side < 2 && has(first, side); side++) {
        json_t *value = json_object_get(first, idm_diff_side(side));
        printf("%s %s ", side ? "," : ":", side_names[side]);
        if (json_is_real(value))
            fputs(idm_shortest_real(json_real_value(value), is_single).text, stdout);
        else
            put_value(value);
    }
}

static void print_tensor(const json_t *tensor, int width) {
    static const char *const figures[] = {"differing", "values", "max_ulps", "mean_ulps",
                                          "max_abs"};
    const char *name = idm_json_text(tensor, "name");
    fputs("  ", stdout);
    idm_put_text(name);
    printf("%*s %-4s", (int)idm_max(width - (int64_t)strlen(name), 0), "",
           idm_json_text(tensor, "dtype"));
    for (int64_t i = 0; i < IDM_COUNT_OF(figures); i++)
        put_figure(json_object_get(tensor, figures[i]));
    put_first_place(tensor);
    const long long nans = idm_json_integer(tensor, "nans"),
                    zeros = idm_json_integer(tensor, "signed_zeros");
    if (nans) printf("; %lld with a NaN", nans);
    if (zeros) printf("; %lld only in the sign of a zero", zeros);
    for (int side = 0; side < 2; side++)
        if (json_is_true(json_object_get(json_object_get(tensor, "damaged"), idm_diff_side(side))))
            printf("; %s does not match its checksum", side_names[side]);
    putchar('\n');
}

static void print_tensors(const json_t *tensors) {
    if (json_array_size(tensors) == 0) return;
    int64_t width = (int64_t)strlen("tensor");
    for (size_t i = 0; i < json_array_size(tensors); i++)
        width = idm_max(width, (int64_t)strlen(idm_json_text(json_array_get(tensors, i), "name")));
    width = idm_min(width, WIDEST_NAME);
    printf("  %-*s type %11s %11s %11s %11s %11s  first\n", (int)width, "tensor", "differing", "of",
           "max ULPs", "mean ULPs", "max |A-B|");
    for (size_t i = 0; i < json_array_size(tensors); i++)
        print_tensor(json_array_get(tensors, i), (int)width);
}

static void print_unmatched(const json_t *tensor) {
    fputs("  ", stdout);
    idm_put_text(idm_json_text(tensor, "name"));
    for (int side = 0; side < 2; side++) {
        const json_t *form = idm_json_member(tensor, idm_diff_side(side));
        printf("%s %s %s", side ? "," : ":", side_names[side],
               form ? idm_json_text(form, "dtype") : "lacks it");
        if (!form) continue;
        putchar(' ');
        put_value(json_object_get(form, "shape"));
    }
    putchar('\n');
}

static void print_keyed_table(const json_t *table) {
    const json_t *only = json_object_get(table, "only_in");
    fputs("  by key, ", stdout);
    idm_put_text(idm_json_text(table, "name"));
    printf(": %lld only in A, %lld only in B; the rows of %lld of the %lld in both differ\n",
           idm_json_integer(only, "a"), idm_json_integer(only, "b"),
           idm_json_integer(table, "differing"), idm_json_integer(table, "shared"));
}

static void print_checkpoints(const json_t *section) {
    if (!begin_section(section, "checkpoint")) return;
    const json_t *tensors = json_object_get(section, "tensors"),
                 *unmatched = json_object_get(section, "unmatched");
    long long all = idm_json_integer(json_object_get(section, "a"), "tensors");
    for (size_t i = 0; i < json_array_size(unmatched); i++)
        all += !has(json_array_get(unmatched, i), 0);
    printf("%zu of %lld tensors differ\n", json_array_size(tensors) + json_array_size(unmatched),
           all);
    print_tensors(tensors);
    for (size_t i = 0; i < json_array_size(unmatched); i++)
        print_unmatched(json_array_get(unmatched, i));
    const json_t *keyed = json_object_get(section, "keyed_tables");
    for (size_t i = 0; i < json_array_size(keyed); i++) print_keyed_table(json_array_get(keyed, i));
}

static void print_settings(const json_t *settings) {
    for (size_t i = 0; i < json_array_size(settings); i++) {
        const json_t *setting = json_array_get(settings, i);
        fputs(i == 0 ? "\nsettings that differ:\n  " : "  ", stdout);
        idm_put_text(idm_json_text(setting, "key"));
        fputs(": ", stdout);
        put_sides(setting);
        putchar('\n');
    }
}

static void print_report(const json_t *report) {
    if (!idm_diff_is_equal(report)) fputs("different: ", stdout);
    idm_put_text(idm_diff_summary(report));
    for (int side = 0; side < 2; side++) {
        printf("\n  %s is ", side_names[side]);
        idm_put_text(idm_json_text(report, idm_diff_side(side)));
    }
    putchar('\n');
    print_log(json_object_get(report, "trace"), "trace");
    print_log(json_object_get(report, "metrics"), "metrics");
    print_checkpoints(json_object_get(report, "checkpoint"));
    print_settings(json_object_get(report, "settings"));
}

static bool as_json;

static idm_status diff(idm_invocation *call, idm_error *error) {
    json_t *report = NULL;
    IDM_TRY(idm_diff_runs(call->operands.items[0], call->operands.items[1], &report, error));
    if (!idm_diff_is_equal(report)) call->exit_status = IDM_EXIT_DIFFERENT;
    (as_json ? idm_put_json : print_report)(report);
    const idm_status status = idm_finish_stdout(error);
    json_decref(report);
    return status;
}

static const idm_option options[] = {{"--json", .flag = &as_json}, {0}};

const idm_command idm_diff_command = {"diff",
                                      "DIR_A DIR_B",
                                      "find where two runs part",
                                      usage,
                                      options,
                                      .least_operands = 2,
                                      .most_operands = 2,
                                      .needs = "two runs or checkpoints",
                                      .takes = "two runs",
                                      .on_rank_0 = true,
                                      .run = diff};
