/* A checkpoint's report, for people. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli/inspect/report.h"
#include "cli/terminal.h"
#include "runtime/memory.h"

enum { WIDEST_COLUMN = 60 };

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static long long integer_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

/* A config's reals are stored as strings of 17 digits, where 15 usually say the same. */
static void put_string(const char *text) {
    const double value = strtod(text, NULL);
    const idm_real_text brief = idm_real_as_text(value, 15);
    const bool is_real = strchr(text, '.') && !strcmp(text, idm_real_as_text(value, 17).text);
    idm_put_text(is_real && strtod(brief.text, NULL) == value ? brief.text : text);
}

/* Much as YAML writes it on one line. */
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
    } else if (json_is_string(value)) {
        put_string(json_string_value(value));
    } else {
        json_dumpf(value, stdout, JSON_ENCODE_ANY);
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
    idm_put_text(text_at(report, "path"));
    printf(", %s\n", idm_size_as_text(integer_at(report, "bytes")).text);
    if (json_is_null(json_object_get(report, "format_version"))) {
        puts("format: safetensors, not an idembed checkpoint");
        return;
    }
    printf("format: idembed checkpoint %lld\n", integer_at(report, "format_version"));
    print_field("numerics version", json_object_get(report, "numerics_version"));
    print_field("step", json_object_get(report, "step"));
    print_field("nondeterministic mode", json_object_get(report, "nondeterministic"));
    if (!text_at(report, "nondeterministic")) puts("nondeterministic mode: off");
    print_field("parent", json_object_get(report, "parent"));
    print_field("continued after step", json_object_get(report, "parent_step"));
    print_field("splits", json_object_get(report, "splits"));
    print_field("data digest", json_object_get(report, "data_digest"));
}

static int64_t name_width(const json_t *tensor) {
    int64_t characters = 0;
    for (const char *c = text_at(tensor, "name"); *c; c++) characters += (*c & 0xc0) != 0x80;
    return characters;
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
    idm_put_text(text_at(tensor, "name"));
    pad(name_width(tensor), w.name);
    printf("  %-*s  ", (int)w.type, text_at(tensor, "dtype"));
    put_value(json_object_get(tensor, "shape"));
    pad(shape_width(tensor), w.shape);
    printf(" %12lld", integer_at(tensor, "bytes"));
    for (int64_t i = 0; i < IDM_COUNT_OF(figures); i++) {
        const json_t *figure = json_object_get(tensor, figures[i]);
        printf(" %11s",
               json_is_real(figure) ? idm_real_as_text(json_real_value(figure), 4).text : "-");
    }
    printf("  %s", text_at(tensor, "checksum"));
    if (integer_at(tensor, "not_finite"))
        printf("; %lld not finite", integer_at(tensor, "not_finite"));
    putchar('\n');
}

static void print_tensors(const json_t *tensors) {
    widths w = {(int64_t)strlen("tensor"), (int64_t)strlen("type"), (int64_t)strlen("shape")};
    size_t holding = 0, lacking = 0;
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *tensor = json_array_get(tensors, i);
        w.name = idm_max(w.name, idm_min(name_width(tensor), WIDEST_COLUMN));
        w.type = idm_max(w.type, (int64_t)strlen(text_at(tensor, "dtype")));
        w.shape = idm_max(w.shape, idm_min(shape_width(tensor), WIDEST_COLUMN));
        holding += !strcmp(text_at(tensor, "checksum"), "ok");
        lacking += !strcmp(text_at(tensor, "checksum"), "none");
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

void idm_inspect_print(json_t *report) {
    print_heading(report);
    print_section(report, "config");
    print_section(report, "metadata");
    print_tensors(json_object_get(report, "tensors"));
    const json_t *damage = json_object_get(report, "damage");
    for (size_t i = 0; i < json_array_size(damage); i++)
        print_entry("damaged", json_array_get(damage, i), 0);
}
