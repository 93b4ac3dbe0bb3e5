/* A draft as commented YAML. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/spelling.h"
#include "base/text.h"
#include "config/names.h"
#include "config/reader.h"
#include "data/cells.h"
#include "tools/draft/stages.h"

enum { NAMES_PER_LINE = 8 };

/* The bytes of the character at `text`, which is valid UTF-8. */
static int decode(const char *text, uint32_t *code) {
    const unsigned char *bytes = (const unsigned char *)text;
    const int length = *bytes < 0x80 ? 1 : *bytes < 0xe0 ? 2 : *bytes < 0xf0 ? 3 : 4;
    *code = length == 1 ? *bytes : *bytes & (0x7fu >> length);
    for (int i = 1; i < length; i++) *code = *code << 6 | (bytes[i] & 0x3fu);
    return length;
}

/* YAML forbids these, or ends a line at them. */
static bool needs_escape(uint32_t code) {
    return code < ' ' || (code >= 0x7f && code < 0xa0) || code == 0x2028 || code == 0x2029 ||
           code == 0xfeff || code == 0xfffe || code == 0xffff;
}

/* For a comment, or for between double quotes. What is not UTF-8 becomes '?'. */
static void put_escaped(FILE *out, const char *text, bool quoted) {
    for (const char *end = text + strlen(text); text < end;) {
        const char *valid_end = text + idm_utf8_length(text, end - text);
        while (text < valid_end) {
            uint32_t code = 0;
            const int length = decode(text, &code);
            if (code == '\t')
                fputs("\\t", out);
            else if (needs_escape(code))
                fprintf(out, "\\u%04x", code);
            else
                fprintf(out, "%s%.*s", quoted && strchr("\"\\", *text) ? "\\" : "", length, text);
            text += length;
        }
        if (text == end) break;
        fputc('?', out);
        text++;
    }
}

/* Plain only where every YAML reader takes it for a string. */
static void put_scalar(FILE *out, const char *text) {
    static const char safe[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_/.-";
    const bool plain =
        *text && !text[strspn(text, safe)] && !strchr("0123456789.-", *text) &&
        !idm_is_one_of(text, (int64_t)strlen(text),
                       IDM_WORDS("null", "true", "false", "yes", "no", "on", "off", "y", "n"));
    if (!plain) fputc('"', out);
    put_escaped(out, text, true);
    if (!plain) fputc('"', out);
}

static void put_field(FILE *out, const char *before, const char *value) {
    fputs(before, out);
    put_scalar(out, value);
}

static void put_reason(FILE *out, const idm_column_use *use) {
    put_escaped(out, use->reason, false);
    if (!use->detail) return;
    fputs(": ", out);
    put_escaped(out, use->detail, false);
}

static bool lists_tasks(const idm_column_stats *s) {
    return s->task_count > 1 || s->tasks->loss != IDM_LOSS_BCE;
}

static void put_preamble(FILE *out, const idm_draft *d) {
    const idm_column_stats *s = d->stats;
    fputs("# Written by idembed init. Train with: idembed train THIS_FILE --out DIR\n", out);
    fprintf(out, "# The data has %lld samples", (long long)s->samples);
    if (!lists_tasks(s)) fprintf(out, ", of which %lld are positive", (long long)s->labelled[1]);
    fputs(".\n", out);
    const char *heading = "#\n# Columns left out:\n";
    for (int64_t i = 0; i < s->column_count; i++) {
        if (d->uses[i].role != IDM_ROLE_LEFT_OUT) continue;
        fprintf(out, "%s#   ", heading);
        heading = "";
        if (*s->columns[i].name)
            put_scalar(out, s->columns[i].name);
        else
            fprintf(out, "column %lld", (long long)i + 1);
        fputs(": ", out);
        put_reason(out, &d->uses[i]);
        fputc('\n', out);
    }
    fputs("\nseed: 1\n", out);
}

static void put_split(FILE *out, const idm_draft *d, idm_split split) {
    const idm_split_config *files = &d->data->splits[split];
    if (files->file_count == 0) return;
    fprintf(out, "  %s:", idm_split_name(split));
    for (int64_t i = 0; i < files->file_count; i++)
        put_field(out, files->file_count > 1 ? "\n    - " : " ", files->files[i].path);
    fputc('\n', out);
}

/* Continues a list in brackets that starts in column `indent`. */
static void put_item(FILE *out, int64_t index, int indent, const char *text) {
    if (index % NAMES_PER_LINE > 0)
        fputs(", ", out);
    else if (index > 0)
        fprintf(out, ",\n%*s", indent, "");
    put_scalar(out, text);
}

static void put_names(FILE *out, const char *key, idm_names names) {
    const int indent = fprintf(out, "  %s: [", key);
    for (int64_t i = 0; i < names.count; i++) put_item(out, i, indent, names.items[i]);
    fputs("]\n", out);
}

static bool is_numeric(const idm_column_use *use) { return use->role == IDM_ROLE_NUMERIC; }

static bool splits(const idm_column_use *use) { return use->splits; }

static void put_columns(FILE *out, const char *key, const idm_draft *d,
                        bool (*is_listed)(const idm_column_use *)) {
    const int indent = fprintf(out, "  %s: [", key);
    for (int64_t i = 0, listed = 0; i < d->stats->column_count; i++)
        if (is_listed(&d->uses[i])) put_item(out, listed++, indent, d->stats->columns[i].name);
    fputs("]\n", out);
}

static void put_key(FILE *out, const char *key, const char *value) {
    if (!value) return;
    fprintf(out, "  %s: ", key);
    put_scalar(out, value);
    fputc('\n', out);
}

static void put_held_out(FILE *out, const idm_draft *d) {
    if (d->test_fraction > 0.0)
        fprintf(out, "  test_fraction: %s  # held out at random; or name a file with test: FILE\n",
                idm_real_as_text(d->test_fraction, 2).text);
    if (d->validation_fraction > 0.0)
        fprintf(out, "  validation_fraction: %s  # held out too, to choose the best model by\n",
                idm_real_as_text(d->validation_fraction, 2).text);
    if (d->split_columns > 0) {
        fputs("  # These cells decide a sample's side, so it stays there when the file is sorted, "
              "cut or extended.\n",
              out);
        put_columns(out, "split_by", d, splits);
    } else {
        fputs("  # Too many samples are alike for their cells to decide their side, so their "
              "position does.\n"
              "  # To keep the sides when the file changes, add a column of row ids and name it in "
              "split_by.\n",
              out);
    }
    if (d->split_seed > 0)
        fprintf(out, "  seed: %lld  # spreads the samples and labels fairly over the splits\n",
                (long long)d->split_seed);
}

static void put_data(FILE *out, const idm_draft *d) {
    const idm_data_config *data = d->data;
    fprintf(out, "\ndata:\n  format: %s\n", idm_format_names[d->stats->format]);
    put_split(out, d, IDM_TRAIN);
    put_split(out, d, IDM_TEST);
    put_key(out, "encoding", data->encoding);
    put_key(out, "separator", data->separator);
    if (data->spelling == IDM_SPELLING_EXACT) put_key(out, "spelling", "exact");
    if (data->columns.count > 0) put_names(out, "columns", data->columns);
    if (d->test_fraction > 0.0 || d->validation_fraction > 0.0) put_held_out(out, d);
    if (!lists_tasks(d->stats)) {
        const idm_names positive = d->stats->tasks->positive.values;
        put_key(out, "label", d->stats->tasks->label);
        if (positive.count == 1) put_key(out, "positive", *positive.items);
        if (positive.count > 1) put_names(out, "positive", positive);
    }
    put_columns(out, "numeric", d, is_numeric);
    if (d->numeric_count > 0)
        fprintf(out, "  numeric_transform: %s  # %s\n", idm_transform_names[d->transform],
                d->transform == IDM_TRANSFORM_LOG1P ? "for counts with long tails"
                                                    : "to mean 0 and deviation 1");
}

static void put_tasks(FILE *out, const idm_column_stats *s) {
    fprintf(out, "\n# What the model predicts.%s\ntasks:\n",
            s->task_count > 1 ? " The first task decides which model is the best." : "");
    for (int64_t t = 0; t < s->task_count; t++) {
        const idm_task_config *task = &s->tasks[t];
        const idm_label_stats *seen = &s->labels[t];
        const idm_names positive = task->positive.values;
        put_field(out, "  - {label: ", task->label);
        for (int64_t i = 0; i < positive.count; i++)
            put_field(out,
                      i > 0                ? ", "
                      : positive.count > 1 ? ", positive: ["
                                           : ", positive: ",
                      positive.items[i]);
        if (positive.count > 1) fputc(']', out);
        if (task->loss == IDM_LOSS_MSE)
            fprintf(out, ", loss: mse}  # a number, with the mean %s",
                    idm_real_as_text(seen->sum / (double)seen->count, 4).text);
        else
            fprintf(out, "}  # %lld positive", (long long)seen->positives);
        if (seen->count < s->samples)
            fprintf(out, "; %lld missing", (long long)(s->samples - seen->count));
        fputc('\n', out);
    }
}

static void put_tables(FILE *out, const idm_draft *d) {
    fputs("\n# With no `rows`, a table has a row for each id, and grows as new ones come.\n"
          "tables:\n",
          out);
    for (const idm_draft_table *table = d->tables; table < d->tables + d->table_count; table++) {
        put_field(out, "  ", table->name);
        fprintf(out, ": {%sdim: %lld", table->distinct > 0 ? "" : "rows: 1, ",
                (long long)d->scale.dim);
        if (table->max_rows > 0)
            fprintf(out, ", max_rows: %lld, admit_after: 2", (long long)table->max_rows);
        fputc('}', out);
        if (table->distinct > 0)
            fprintf(out, "  # %s%lld value%s", table->estimated ? "about " : "",
                    (long long)table->distinct, table->distinct == 1 ? "" : "s");
        fputc('\n', out);
    }
}

static void put_features(FILE *out, const idm_draft *d) {
    fputs("\n# The categorical columns. One with pooling has a list of values in a cell.\n"
          "features:\n",
          out);
    for (const idm_draft_feature *f = d->features; f < d->features + d->feature_count; f++) {
        const idm_column_use *use = &d->uses[f->column->position];
        const char *separator = f->column->separator;
        put_field(out, "  - {column: ", f->column->name);
        put_field(out, ", table: ", d->tables[f->table].name);
        if (f->pooling != IDM_SUM) put_field(out, ", pooling: ", idm_pooling_names[f->pooling]);
        if (f->weights) put_field(out, ", weights: ", f->weights->name);
        if (separator) put_field(out, ", separator: ", separator);
        const bool exact = f->exact && d->data->spelling != IDM_SPELLING_EXACT;
        if (exact) fputs(", spelling: exact", out);
        const bool text = exact || (separator && *separator == '|');
        fputs(f->remark || use->reason || text ? "}  # " : "}", out);
        if (f->remark)
            fputs(f->remark, out);
        else if (use->reason)
            put_reason(out, use);
        else if (text)
            fputs("some cells look like lists, but are taken for text", out);
        fputc('\n', out);
    }
}

static void put_recipe(FILE *out, const idm_draft *d) {
    fprintf(out, "\n# The sizes from here on follow the number of samples.\nmodel:\n  type: %s\n",
            idm_model_names[d->model]);
    if (d->model == IDM_MODEL_DCNV2)
        fprintf(out, "  cross_layers: 2\n  cross_rank: %lld\n", 2 * (long long)d->scale.dim);
    if (d->numeric_count > 0)
        fprintf(out, "  bottom: [%s, %lld]  # for the numeric columns; ends in the tables' dim\n",
                d->scale.bottom, (long long)d->scale.dim);
    fprintf(out, "  top: [%s, 1]\n\noptimizer:\n  tables: {type: %s, lr: %s", d->scale.top,
            idm_optimizer_names[d->table_optimizer], idm_real_as_text(d->table_lr, 2).text);
    if (d->table_decay > 0.0)
        fprintf(out, ", weight_decay: %s", idm_real_as_text(d->table_decay, 1).text);
    fprintf(out, "}\n  dense: {type: adagrad, lr: 0.01}\n\ntrain:\n  batch: %lld\n  epochs: %lld",
            (long long)d->batch, (long long)d->scale.epochs);
    if (d->eval_every > 0)
        fprintf(out,
                "  # at most\n  eval_every: %lld\n  patience: 3  # evaluations with no gain, after "
                "which the run ends and keeps its best model",
                (long long)d->eval_every);
    fputc('\n', out);
}

char *idm_draft_text(const idm_draft *draft) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out) return NULL;
    put_preamble(out, draft);
    put_data(out, draft);
    if (lists_tasks(draft->stats)) put_tasks(out, draft->stats);
    put_tables(out, draft);
    put_features(out, draft);
    put_recipe(out, draft);
    const bool failed = ferror(out);
    if (fclose(out) == 0 && !failed) return text;
    free(text);
    return NULL;
}
