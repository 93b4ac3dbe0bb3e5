#include "cli/predict/results.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "config/config.h"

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

void idm_print_evaluation(FILE *out, const char *split, const idm_event *event) {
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

void idm_print_csv_header(FILE *out, const char *const *columns, size_t count) {
    bool taken = false;
    for (size_t i = 0; i < count; i++) taken |= !strcmp(columns[i], "prediction");
    print_cells(out, columns, count);
    fputs(taken ? "idembed_prediction\n" : "prediction\n", out);
}

/* Nine digits give back any fp32 value. */
void idm_print_prediction(FILE *out, const char *const *cells, size_t count, float probability) {
    print_cells(out, cells, count);
    fprintf(out, "%.9g\n", (double)probability);
}
