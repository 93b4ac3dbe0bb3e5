#include "tools/draft/column_stats.h"

#include <strings.h>
#include <sys/stat.h>

#include "base/spelling.h"
#include "config/reader.h"
#include "data/file_list.h"
#include "data/parquet/file.h"
#include "tools/draft/header.h"
#include "tools/draft/labels.h"
#include "tools/draft/lists.h"
#include "tools/draft/meaning.h"
#include "tools/draft/scan.h"

enum {
    /* A first look at this much text finds most lists, so that the whole is usually read once. */
    FIRST_LOOK_BYTES = 4 << 20,
    /* The limits of one column, and of all together, bound the memory. */
    MOST_TALLIED = 40000,
    LEAST_TALLIED = 1000,
    ALL_TALLIED = 2000000,
    MOST_DRAWN = 4096,
    LEAST_DRAWN = 128,
    ALL_DRAWN = 2000000
};

static const char *fault_of_name(const char *name) {
    const int64_t length = (int64_t)strlen(name);
    if (length == 0) return "has no name";
    if (length > IDM_MAX_NAME_BYTES) return "its name is too long for a config";
    for (const unsigned char *c = (const unsigned char *)name; *c; c++)
        if (*c < ' ' || *c == 0x7f || (*c == 0xc2 && c[1] < 0xa0))
            return "its name holds a control character";
    return NULL;
}

/* history_weights goes with history, and item_weights with items or item_ids. */
static void pair_weights(idm_column_stats *s, idm_profile *weights) {
    const size_t stem = (size_t)idm_weights_stem(weights->name);
    for (idm_profile *ids = s->columns; stem && ids < s->columns + s->column_count; ids++) {
        if (ids->weights || strncasecmp(ids->name, weights->name, stem) != 0) continue;
        const char *rest = ids->name + stem;
        if (idm_is_one_of(rest, (int64_t)strlen(rest), IDM_WORDS("", "s", "ids", "_ids", "_id")))
            ids->weights = weights;
    }
}

static idm_status create_columns(idm_column_stats *s, const char *path, const idm_header *header,
                                 idm_error *error) {
    if (header->count > IDM_MAX_INPUTS)
        return idm_fail(error, IDM_ERR_DATA, "%s: the header has %lld columns; init takes %d", path,
                        (long long)header->count, IDM_MAX_INPUTS);
    for (int64_t i = 0; i < header->count; i++)
        if (!idm_is_utf8(idm_span_of(header->names[i])))
            return idm_fail(error, IDM_ERR_DATA, "%s: the name of column %lld %s", path,
                            (long long)i + 1, idm_not_utf8);
    s->format = header->format;
    s->columns = idm_arena_alloc(&s->arena, header->count, sizeof *s->columns);
    if (!s->columns) return idm_out_of_memory(error, "the columns");
    s->column_count = header->count;
    json_t *firsts = json_object();
    bool failed = false;
    for (int64_t i = 0; i < s->column_count; i++) {
        const char *name = header->names[i];
        s->columns[i] =
            (idm_profile){.name = name, .position = i, .unreadable = fault_of_name(name)};
        if (header->unusable && header->unusable[i]) s->columns[i].unreadable = header->unusable[i];
        const json_t *first = json_object_get(firsts, name);
        if (first)
            s->columns[i].unreadable = s->columns[json_integer_value(first)].unreadable =
                "another column has the same name";
        else if (!s->columns[i].unreadable)
            failed |= json_object_set_new_nocheck(firsts, name, json_integer(i)) != 0;
    }
    json_decref(firsts);
    if (failed) return idm_out_of_memory(error, "the columns");
    IDM_TRY(idm_find_label_columns(s, path, header->label, error));
    for (int64_t i = 0; i < s->column_count; i++)
        if (!s->columns[i].unreadable && !s->columns[i].is_label) pair_weights(s, &s->columns[i]);
    return IDM_OK;
}

static bool header_has(const idm_header *header, const idm_profile *column) {
    if (column->position < header->count && !strcmp(header->names[column->position], column->name))
        return true;
    for (int64_t i = 0; i < header->count; i++)
        if (i != header->label && !strcasecmp(header->names[i], column->name)) return true;
    return false;
}

static idm_status drop_absent_columns(idm_column_stats *s, const idm_data_config *data,
                                      const char *path, idm_error *error) {
    idm_arena *names = NULL;
    idm_header header;
    idm_status status =
        (s->format == IDM_FORMAT_PARQUET ? idm_init_find_parquet_header : idm_init_find_csv_header)(
            data, path, s->tasks, &names, &header, error);
    for (idm_profile *c = s->columns;
         status == IDM_OK && header.count > 0 && c < s->columns + s->column_count; c++) {
        if (c->is_label || c->unreadable || header_has(&header, c)) continue;
        const char *slash = strrchr(path, '/');
        c->unreadable = idm_arena_format(&s->arena, "is not in %s", slash ? slash + 1 : path);
        if (!c->unreadable) status = idm_out_of_memory(error, "the columns");
    }
    idm_arena_destroy(names);
    return status;
}

/* The first file that is not blank gives the columns, and the others may take some away. */
static idm_status read_headers(idm_column_stats *s, const idm_data_config *data,
                               const idm_file_list *list, idm_error *error) {
    const bool parquet = idm_is_parquet(list->items->path);
    for (const idm_listed_file *file = list->items; file < list->items + list->count; file++) {
        struct stat info;
        if (stat(file->path, &info) == 0 && !S_ISREG(info.st_mode))
            return idm_fail(error, IDM_ERR_DATA,
                            "%s: is not a regular file; training must be able to read it again",
                            file->path);
        bool blank = false;
        if (!parquet) IDM_TRY(idm_init_is_blank(data, file->path, &blank, error));
        if (blank) continue;
        if (!s->columns) {
            idm_header header;
            IDM_TRY((parquet ? idm_init_find_parquet_header : idm_init_find_header)(
                data, file->path, s->tasks, &s->arena, &header, error));
            if (header.count == 0) continue;
            IDM_TRY(create_columns(s, file->path, &header, error));
            for (int64_t i = 0; i < s->column_count; i++)
                s->columns[i].exact = data->spelling == IDM_SPELLING_EXACT;
        } else if (s->format != IDM_FORMAT_CRITEO) {
            IDM_TRY(drop_absent_columns(s, data, file->path, error));
        }
    }
    if (s->columns) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: the file is empty", list->items->path);
}

static void release_profile(idm_profile *c) {
    free(c->tally.slots);
    idm_list_evidence_destroy(c->list_evidence);
    idm_arena_destroy(c->arena);
}

/* Forgets all samples, and keeps what is known of how to read the columns. */
static idm_status start_counts(idm_column_stats *s, idm_error *error) {
    s->samples = s->test_samples = s->labelled[0] = s->labelled[1] = 0;
    for (int64_t t = 0; t < s->task_count; t++)
        s->labels[t] = (idm_label_stats){.threshold = s->labels[t].threshold};
    const int64_t tallied =
        idm_max(idm_min(ALL_TALLIED / s->column_count, MOST_TALLIED), LEAST_TALLIED);
    s->most_drawn = idm_max(idm_min(ALL_DRAWN / s->column_count, MOST_DRAWN), LEAST_DRAWN);
    bool failed = false;
    for (int label = 0; label < 2; label++) {
        s->drawn_at[label] = idm_arena_alloc(&s->arena, s->most_drawn, sizeof(int64_t));
        failed |= !s->drawn_at[label];
    }
    for (idm_profile *c = s->columns; c < s->columns + s->column_count; c++) {
        release_profile(c);
        *c = (idm_profile){.name = c->name,
                           .position = c->position,
                           .weights = c->weights,
                           .separator = c->separator,
                           .exact = c->exact,
                           .is_label = c->is_label,
                           .unreadable = c->unreadable,
                           .tally = {.limit = tallied}};
        for (int label = 0; label < 2; label++) {
            c->drawn[label] = idm_arena_alloc(&c->arena, s->most_drawn, sizeof(idm_drawn_cell));
            failed |= !c->drawn[label];
        }
    }
    return failed ? idm_out_of_memory(error, "the columns") : IDM_OK;
}

/* A column that the default rules cannot read gets its lists' separator. If it is text, it gets the
 * bar, which declares that nothing else separates values, and failing that the exact spelling. A
 * column of damaged lists keeps its fault. */
static idm_status revise_reading(const idm_column_stats *s, idm_profile *c, bool *changed,
                                 idm_error *error) {
    if (idm_has_list_separator(c)) return IDM_OK;
    const bool numbers =
        c->not_a_number.count == c->ambiguous && idm_hint_of(c->name) != IDM_HINT_ID;
    const char *separator = NULL;
    IDM_TRY(idm_find_list_separator(c->list_evidence, numbers, &separator, error));
    if (!separator && (c->uncut.count == 0 || c->exact)) return IDM_OK;
    idm_meaning meaning = IDM_MEANS_IDS;
    if (!separator && numbers)
        IDM_TRY(idm_find_meaning(s, c, idm_hint_of(c->name), &meaning, error));
    if (meaning != IDM_MEANS_IDS) return IDM_OK;
    if (separator || !c->separator)
        c->separator = separator ? separator : "|";
    else if (3 * (c->bags + c->uncut.count) < idm_filled_cells(c))
        c->exact = true;
    else
        return IDM_OK;
    *changed = true;
    return IDM_OK;
}

static idm_status count_samples(idm_column_stats *s, const idm_data_config *data,
                                idm_error *error) {
    bool whole = false, changed = false;
    for (int64_t bytes = FIRST_LOOK_BYTES; !whole || changed; bytes = INT64_MAX) {
        IDM_TRY(start_counts(s, error));
        IDM_TRY(idm_scan_samples(s, data, bytes, &whole, error));
        IDM_TRY(idm_revise_tasks(s, whole, &changed, error));
        for (int64_t i = 0; i < s->column_count; i++)
            IDM_TRY(revise_reading(s, &s->columns[i], &changed, error));
    }
    return IDM_OK;
}

static idm_status check_counts(const idm_column_stats *s, const idm_data_config *data,
                               idm_error *error) {
    const idm_split_config *train = &data->splits[IDM_TRAIN], *test = &data->splits[IDM_TEST];
    if (s->samples == 0 || (test->file_count > 0 && s->test_samples == 0))
        return idm_fail(error, IDM_ERR_DATA, "%s: there is no sample below the header",
                        (s->samples == 0 ? train : test)->files->path);
    return idm_check_labels_vary(s, train->files->path, error);
}

idm_status idm_gather_column_stats(const idm_config *given, idm_column_stats *stats,
                                   idm_error *error) {
    const idm_data_config *data = &given->data;
    *stats = (idm_column_stats){.tasks = given->tasks, .task_count = given->task_count};
    stats->labels = idm_arena_alloc(&stats->arena, given->task_count, sizeof *stats->labels);
    if (!stats->labels) return idm_out_of_memory(error, "the labels");
    idm_file_list list;
    idm_status status = idm_list_files(data, &list, error);
    if (status == IDM_OK) status = read_headers(stats, data, &list, error);
    idm_file_list_release(&list);
    if (status == IDM_OK) status = count_samples(stats, data, error);
    return status == IDM_OK ? check_counts(stats, data, error) : status;
}

void idm_column_stats_release(idm_column_stats *stats) {
    for (int64_t i = 0; i < stats->column_count; i++) release_profile(&stats->columns[i]);
    idm_arena_destroy(stats->arena);
    *stats = (idm_column_stats){0};
}
