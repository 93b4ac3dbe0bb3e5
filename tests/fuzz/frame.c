/* Columns in memory. The input has the cells x, a, b and w of each row, between tabs and LFs. If a
 * CSV file of these cells can be read, the columns must give the same batch. */
#include "data/arrow.h"
#include "data/frame_reader.h"
#include "data/transform.h"
#include "tests/fuzz/fuzz.h"

enum { COLUMNS = 4, MOST_ROWS = 16, CONFIGS = 3 };

static const char *const names[COLUMNS] = {"x", "a", "b", "w"};

typedef struct table {
    const char *cells[COLUMNS][MOST_ROWS];
    int64_t rows;
} table;

static void cut(char *text, table *t) {
    for (; text && *text && t->rows < MOST_ROWS; t->rows++) {
        char *line = strsep(&text, "\n");
        for (int c = 0; c < COLUMNS; c++) t->cells[c][t->rows] = strsep(&line, "\t");
    }
}

static void append(idm_buffer *csv, const char *text) {
    require(idm_buffer_append(csv, text, (int64_t)strlen(text), NULL) == IDM_OK);
}

static void write_csv(const table *t) {
    idm_buffer csv = {0};
    append(&csv, "y,x,a,b,w\n");
    for (int64_t row = 0; row < t->rows; row++) {
        append(&csv, "1");
        for (int c = 0; c < COLUMNS; c++) {
            append(&csv, ",\"");
            for (const char *at = t->cells[c][row]; at && *at; at++)
                append(&csv, *at == '"' ? "\"\"" : (const char[]){*at, '\0'});
            append(&csv, "\"");
        }
        append(&csv, "\n");
    }
    write_input("input", (fuzz_input){csv.bytes, csv.size});
    idm_buffer_release(&csv);
}

static bool read_file(const idm_config *config, int64_t rows, idm_batch *batch) {
    idm_threads *threads = NULL;
    idm_data *data = NULL;
    require(idm_threads_create(1, false, &threads, NULL) == IDM_OK);
    const bool opened = idm_data_open(config, NULL, lone_comm(), threads, &data, NULL) == IDM_OK;
    if (opened) require(idm_data_read(data, IDM_TRAIN, 0, 0, rows, batch, NULL) == IDM_OK);
    idm_data_close(data);
    idm_threads_destroy(threads);
    return opened;
}

static bool read_columns(idm_frame *frame, const table *t, idm_batch *batch) {
    idm_frame_begin(frame, t->rows, 0);
    for (int c = 0; c < COLUMNS; c++) require(idm_frame_add_name(frame, names[c], NULL) == IDM_OK);
    require(idm_frame_match(frame, NULL) == IDM_OK);
    for (int64_t input = 0; input < idm_model_inputs_end(frame->config); input++)
        if (frame->positions[input] >= 0)
            *idm_frame_array(frame, input) = (idm_array){
                IDM_ARRAY_C_STRINGS, .count = t->rows, .values = t->cells[frame->positions[input]]};
    idm_frame_reader reader;
    idm_error error = {""};
    require(idm_frame_reader_init(&reader, frame->config, NULL) == IDM_OK);
    const idm_status status =
        idm_frame_read(&reader, frame, (idm_extent){0, t->rows}, batch, &error);
    idm_frame_reader_release(&reader);
    if (status == IDM_OK)
        idm_transform_numbers(&frame->config->data, NULL, batch->numeric, t->rows);
    else
        require_refusal(status, IDM_ERR_DATA, &error);
    return status == IDM_OK;
}

static void require_same(const idm_config *config, const idm_batch *a, const idm_batch *b) {
    const int64_t bags = a->samples * config->feature_count;
    require(memcmp(a->offsets, b->offsets, (size_t)(bags + 1) * sizeof *a->offsets) == 0);
    const size_t ids = (size_t)a->offsets[bags];
    require(memcmp(a->ids, b->ids, ids * sizeof *a->ids) == 0);
    require(memcmp((const void *)a->weights, b->weights, ids * sizeof *a->weights) == 0);
    require(memcmp((const void *)a->numeric, b->numeric, (size_t)a->samples * sizeof(float)) == 0);
}

static void keep_schema(struct ArrowSchema *schema) { (void)schema; }

static void keep_array(struct ArrowArray *array) { (void)array; }

/* Takes the first row's cells for the formats of Arrow arrays that have no row. */
static void read_formats(idm_frame *frame, const table *t) {
    const void *buffers[3] = {0};
    struct ArrowArray empty = {.n_buffers = 3, .buffers = buffers}, *arrays[COLUMNS];
    struct ArrowSchema fields[COLUMNS], *schemas[COLUMNS];
    for (int c = 0; c < COLUMNS; c++) {
        fields[c] = (struct ArrowSchema){.format = t->cells[c][0], .name = names[c]};
        schemas[c] = &fields[c];
        arrays[c] = &empty;
    }
    const struct ArrowSchema schema = {
        .format = "+s", .n_children = COLUMNS, .children = schemas, .release = keep_schema};
    const struct ArrowArray batch = {
        .n_children = COLUMNS, .children = arrays, .release = keep_array};
    idm_error error = {""};
    const idm_status status = idm_frame_take_arrow(frame, &schema, &batch, 0, &error);
    if (status != IDM_OK)
        require_refusal(status, status == IDM_ERR_INVALID ? status : IDM_ERR_DATA, &error);
}

bool fuzz_frame(fuzz_input input) {
    static const char *const sections[CONFIGS][2] = {
        {"train: input, label: y, numeric: [x], shuffle: false",
         "{column: a, table: a}, {column: b, table: b, ids: mod, weights: w},"
         "{column: b, table: c}"},
        {"train: input, label: y, numeric: [x], shuffle: false, spelling: exact",
         "{column: a, table: a}, {column: b, table: b, weights: w},"
         "{column: a, table: c, spelling: canonical}"},
        {"train: input, label: y, numeric: [x], shuffle: false",
         "{column: a, table: a, separator: ','}, {column: b, table: c, weights: w},"
         "{column: a, table: b, spelling: exact}"}};
    static idm_config *configs[CONFIGS];
    const int64_t pick = input.size % CONFIGS;
    if (!configs[pick]) configs[pick] = config_with(sections[pick][0], sections[pick][1]);
    char *text = copy_of(input);
    table t = {0};
    cut(text, &t);
    write_csv(&t);
    idm_frame frame;
    idm_batch of_file = {0}, of_columns = {0};
    require(idm_frame_init(&frame, configs[pick], NULL) == IDM_OK);
    read_formats(&frame, &t);
    const bool accepted = read_columns(&frame, &t, &of_columns);
    if (read_file(configs[pick], t.rows, &of_file)) {
        require(accepted);
        require_same(configs[pick], &of_file, &of_columns);
    }
    idm_batch_release(&of_file);
    idm_batch_release(&of_columns);
    idm_frame_release(&frame);
    free(text);
    return accepted;
}
