/* The pieces of a round are cut into cells side by side. Then the columns are profiled side by
 * side, each in the order of the samples. */
#include "tools/draft/scan.h"

#include <math.h>

#include "base/host.h"
#include "base/threads.h"
#include "data/cutter.h"
#include "data/parquet/cutter.h"
#include "data/records.h"
#include "data/wide.h"
#include "kernels/common/random.h"
#include "tools/draft/labels.h"

enum { PIECE_BYTES = 1 << 17, ROUND_PIECES = 32, MOST_THREADS = 16, AHEAD = 8 };

typedef struct sample {
    int64_t line, slot;
    bool label; /* whether the first task's is positive */
} sample;

typedef struct outcome {
    idm_status status;
    idm_error error;
} outcome;

typedef struct part {
    idm_buffer piece;
    idm_records records;
    idm_buffer samples, cells; /* the cells are spans, one for each numeric input of each sample */
    idm_buffer labels;         /* a span for each task of each sample */
    outcome outcome;
} part;

typedef struct worker {
    idm_profile_scratch scratch;
    outcome outcome;              /* its earliest failure */
    int64_t sample, failed_input; /* where that lies in the round */
} worker;

typedef struct scan {
    idm_column_stats *stats;
    idm_config config;     /* has each readable column as a numeric one, to learn where it is */
    idm_profile **columns; /* of each of these */
    int64_t *inputs;       /* the place among them of each column of the stats */
    idm_cutter *cutter;
    idm_parquet_cutter *parquet; /* in its place, with these files */
    idm_file_list files;
    int64_t next_file;
    bool is_in_file, done;
    idm_threads *threads;
    part parts[ROUND_PIECES];
    int64_t part_count;
    worker workers[MOST_THREADS];
} scan;

static const idm_piece *piece_of(const part *p) { return (const idm_piece *)p->piece.bytes; }

static const char *path_of(const part *p) { return idm_piece_path(piece_of(p)); }

/* This is a copy, since several threads read one piece. */
static idm_notation notation_of(const part *p, int64_t input) {
    idm_notation notation = p->records.notation;
    notation.mark = idm_piece_mark(piece_of(p), input);
    return notation;
}

static int64_t count_samples(const part *p) { return p->samples.size / IDM_SIZE_OF(sample); }

static idm_status cut_cells(const scan *s, part *p, idm_error *error) {
    const int64_t columns = s->config.data.numeric_count, bytes = columns * IDM_SIZE_OF(idm_span);
    p->samples.size = p->cells.size = p->labels.size = 0;
    IDM_TRY(idm_records_open(&p->records, (idm_piece *)p->piece.bytes, error));
    for (bool found = false;;) {
        IDM_TRY(idm_records_next(&p->records, &found, error));
        if (!found) return IDM_OK;
        sample next = {.line = p->records.line, .slot = -1};
        for (int64_t t = 0; t < s->config.task_count; t++) {
            const idm_span label = idm_input_cell(&p->records, idm_label_input(&s->config, t));
            IDM_TRY(idm_buffer_append(&p->labels, &label, sizeof label, error));
        }
        IDM_TRY(idm_buffer_reserve(&p->cells, bytes, error));
        idm_span *cells = (idm_span *)(p->cells.bytes + p->cells.size);
        for (int64_t i = 0; i < columns; i++)
            cells[i] = idm_input_cell(&p->records, IDM_FIRST_NUMERIC_INPUT + i);
        p->cells.size += bytes;
        IDM_TRY(idm_buffer_append(&p->samples, &next, sizeof next, error));
    }
}

static void cut_cells_task(void *context, int64_t task, int worker_number) {
    (void)worker_number;
    scan *s = context;
    part *p = &s->parts[task];
    p->outcome.status = cut_cells(s, p, &p->outcome.error);
}

static idm_status observe_labels(scan *s, const part *p, int64_t index, sample *at,
                                 idm_error *error) {
    const idm_span *cells = (const idm_span *)p->labels.bytes + index * s->config.task_count;
    bool labelled = false;
    for (int64_t t = 0; t < s->config.task_count; t++) {
        const int64_t input = idm_label_input(&s->config, t);
        const idm_cell_place place = {.notation = notation_of(p, input),
                                      .path = path_of(p),
                                      .line = at->line,
                                      .position = piece_of(p)->positions[input],
                                      .training = piece_of(p)->split == IDM_TRAIN};
        float value = 0.0f;
        IDM_TRY(idm_observe_label(s->stats, t, cells[t], &place, piece_of(p)->file, &value, error));
        if (t == 0) at->label = value > s->stats->labels->threshold;
        labelled |= !isnan(value);
    }
    if (labelled) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA,
                    "%s:%lld: the label of every task is missing; a sample needs at least one",
                    path_of(p), (long long)at->line);
}

/* This is reservoir sampling, for each label apart, so that a rare label is well represented. */
static void draw_sample(idm_column_stats *stats, sample *at) {
    const int label = at->label;
    const int64_t before = stats->labelled[label]++;
    const uint64_t bits = idm_draw((uint64_t)label, (uint64_t)before);
    const int64_t slot =
        before < stats->most_drawn ? before : (int64_t)idm_below(bits, (uint64_t)before + 1);
    if (slot < stats->most_drawn) {
        at->slot = slot;
        stats->drawn_at[label][slot] = stats->samples;
    }
    stats->samples++;
}

static idm_status count_part(scan *s, part *p, idm_error *error) {
    sample *samples = (sample *)p->samples.bytes;
    for (int64_t i = 0; i < count_samples(p); i++) {
        IDM_TRY(observe_labels(s, p, i, &samples[i], error));
        if (piece_of(p)->split == IDM_TRAIN)
            draw_sample(s->stats, &samples[i]);
        else
            s->stats->test_samples++;
    }
    if (p->outcome.status != IDM_OK) *error = p->outcome.error;
    return p->outcome.status;
}

/* `*done` counts the samples of the round that were profiled without a failure. */
static idm_status profile_part(const scan *s, const part *p, int64_t input, worker *w,
                               int64_t *done, idm_error *error) {
    idm_profile *column = s->columns[input];
    const bool weighted = column->weights && !column->weights->unreadable;
    const int64_t weights = weighted ? s->inputs[column->weights->position] : input;
    const idm_notation of_weights = notation_of(p, IDM_FIRST_NUMERIC_INPUT + weights);
    idm_cell_place at = {.notation = notation_of(p, IDM_FIRST_NUMERIC_INPUT + input),
                         .path = path_of(p),
                         .position = piece_of(p)->positions[IDM_FIRST_NUMERIC_INPUT + input],
                         .training = piece_of(p)->split == IDM_TRAIN};
    const int64_t width = s->config.data.numeric_count;
    const sample *samples = (const sample *)p->samples.bytes;
    for (int64_t i = 0; i < count_samples(p); i++, ++*done) {
        const idm_span *cells = (const idm_span *)p->cells.bytes + i * width;
        /* A column's cells lie a row apart, where the processor does not look ahead by itself. */
        if (i + 2 * (int64_t)AHEAD < count_samples(p)) {
            __builtin_prefetch(&cells[2 * width * AHEAD + input]);
            __builtin_prefetch(cells[AHEAD * width + input].text);
        }
        at.line = samples[i].line;
        at.label = samples[i].label;
        at.slot = samples[i].slot;
        IDM_TRY(idm_profile_cell(column, cells[input], &at, &w->scratch, error));
        if (!weighted) continue;
        idm_cell_place beside = at;
        beside.notation = of_weights;
        IDM_TRY(
            idm_profile_weights(column, cells[input], cells[weights], &beside, &w->scratch, error));
    }
    return IDM_OK;
}

static bool failed_earlier(const worker *w, int64_t sample_number, int64_t input) {
    return w->outcome.status != IDM_OK &&
           (w->sample < sample_number || (w->sample == sample_number && w->failed_input < input));
}

static void profile_task(void *context, int64_t input, int worker_number) {
    scan *s = context;
    worker *w = &s->workers[worker_number];
    outcome result = {.status = IDM_OK};
    int64_t done = 0;
    w->scratch.turn++;
    for (int64_t i = 0; i < s->part_count && result.status == IDM_OK; i++)
        result.status = profile_part(s, &s->parts[i], input, w, &done, &result.error);
    if (result.status == IDM_OK || failed_earlier(w, done, input)) return;
    w->outcome = result;
    w->sample = done;
    w->failed_input = input;
}

static idm_status profile_round(scan *s, idm_error *error) {
    idm_threads_run(s->threads, s->part_count, cut_cells_task, s);
    for (int64_t i = 0; i < s->part_count; i++) IDM_TRY(count_part(s, &s->parts[i], error));
    idm_threads_run(s->threads, s->config.data.numeric_count, profile_task, s);
    const worker *first = s->workers;
    for (const worker *w = s->workers; w < s->workers + MOST_THREADS; w++)
        if (w->outcome.status != IDM_OK && !failed_earlier(first, w->sample, w->failed_input))
            first = w;
    if (first->outcome.status != IDM_OK) *error = first->outcome.error;
    return first->outcome.status;
}

/* A round is one batch. A cell counts as so many bytes of text. */
static idm_status cut_parquet(scan *s, int64_t *bytes, idm_error *error) {
    enum { CELL_BYTES = 8 };
    _Static_assert((int)IDM_PARQUET_PIECES <= (int)ROUND_PIECES, "a round holds a batch");
    if (!s->is_in_file) {
        const idm_parquet_file *file = NULL;
        IDM_TRY(idm_parquet_cutter_open(s->parquet, &s->files, s->next_file++, &file, error));
        IDM_TRY(idm_parquet_cutter_seek(s->parquet, 0, file->rows, error));
    }
    int64_t pieces = 0;
    IDM_TRY(idm_parquet_cutter_next(s->parquet, &pieces, error));
    s->is_in_file = pieces > 0;
    s->done = !s->is_in_file && s->next_file == s->files.count;
    for (; s->part_count < pieces; s->part_count++) {
        const idm_piece *piece = idm_parquet_piece(s->parquet, s->part_count);
        idm_buffer *copy = &s->parts[s->part_count].piece;
        copy->size = 0;
        IDM_TRY(idm_buffer_append(copy, piece, piece->bytes, error));
        *bytes += piece->typed->count * piece->typed->column_count * CELL_BYTES;
    }
    return IDM_OK;
}

static idm_status cut_text(scan *s, int64_t *bytes, idm_error *error) {
    idm_status cut = IDM_OK;
    while (cut == IDM_OK && s->part_count < ROUND_PIECES && !idm_cutter_is_done(s->cutter)) {
        idm_buffer *piece = &s->parts[s->part_count].piece;
        piece->size = 0;
        cut = idm_cutter_next(s->cutter, piece, error);
        s->part_count += piece->size > 0;
        *bytes += piece->size;
        if (piece->size > ROUND_PIECES * (int64_t)PIECE_BYTES) break;
    }
    s->done = idm_cutter_is_done(s->cutter);
    return cut;
}

static idm_status read_round(scan *s, int64_t *bytes, idm_error *error) {
    s->part_count = 0;
    const idm_status cut = s->parquet ? cut_parquet(s, bytes, error) : cut_text(s, bytes, error);
    /* A failure of the cutter lies after these pieces, so one in them comes first. */
    const idm_status status = profile_round(s, error);
    for (int64_t i = 0; i < s->part_count; i++) idm_records_close(&s->parts[i].records);
    return status != IDM_OK ? status : cut;
}

static idm_status start_scan(scan *s, idm_error *error) {
    const idm_column_stats *stats = s->stats;
    idm_data_config *data = &s->config.data;
    data->format = stats->format;
    s->config.tasks = stats->tasks;
    s->config.task_count = stats->task_count;
    data->numeric = idm_calloc(stats->column_count, sizeof(char *));
    s->columns = idm_calloc(stats->column_count, sizeof(idm_profile *));
    s->inputs = idm_calloc(stats->column_count, sizeof *s->inputs);
    if (!data->numeric || !s->columns || !s->inputs) return idm_out_of_memory(error, "the columns");
    for (idm_profile *c = stats->columns; c < stats->columns + stats->column_count; c++) {
        if (c->is_label || c->unreadable) continue;
        s->inputs[c->position] = data->numeric_count;
        s->columns[data->numeric_count] = c;
        data->numeric[data->numeric_count++] = (char *)c->name;
    }
    const idm_cores cores = idm_host_cores();
    const int64_t threads = idm_min(idm_cores_count(&cores), idm_host_core_quota());
    IDM_TRY(idm_threads_create((int)idm_max(idm_min(threads, MOST_THREADS), 1), false, &s->threads,
                               error));
    if (data->format != IDM_FORMAT_PARQUET)
        return idm_cutter_create(&s->config, PIECE_BYTES, &s->cutter, error);
    IDM_TRY(idm_list_files(data, &s->files, error));
    const idm_parquet_reading reading = {
        .config = &s->config, .all_cells = true, .threads = s->threads};
    return idm_parquet_cutter_create(&reading, &s->parquet, error);
}

static void destroy_scan(scan *s) {
    idm_cutter_destroy(s->cutter);
    idm_parquet_cutter_destroy(s->parquet);
    idm_file_list_release(&s->files);
    idm_threads_destroy(s->threads);
    for (part *p = s->parts; p < s->parts + ROUND_PIECES; p++) {
        idm_buffer_release(&p->piece);
        idm_buffer_release(&p->samples);
        idm_buffer_release(&p->cells);
        idm_buffer_release(&p->labels);
    }
    for (int i = 0; i < MOST_THREADS; i++) idm_profile_scratch_release(&s->workers[i].scratch);
    free(s->config.data.numeric);
    free(s->columns);
    free(s->inputs);
    free(s);
}

idm_status idm_scan_samples(idm_column_stats *stats, const idm_data_config *data,
                            int64_t most_bytes, bool *whole, idm_error *error) {
    scan *s = idm_calloc(1, sizeof *s);
    if (!s) return idm_out_of_memory(error, "the columns");
    s->stats = stats;
    s->config.data = *data;
    idm_status status = start_scan(s, error);
    *whole = false;
    for (int64_t bytes = 0; status == IDM_OK && !*whole && bytes < most_bytes;) {
        status = read_round(s, &bytes, error);
        *whole = s->done;
    }
    destroy_scan(s);
    return status;
}
