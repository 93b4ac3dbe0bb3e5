/* The flags become the nodes of a `data` section, which the config's own reader checks. */
#include "tools/draft/flags.h"

#include "config/reader.h"
#include "data/buffer.h"
#include "data/cells.h"

static const idm_origin origin = {.text = "init"};

static idm_node *add_node(idm_config_reader *reader, idm_node *parent, const char *key,
                          idm_node_kind kind, idm_span text) {
    idm_node *node = idm_allocated(reader, idm_arena_alloc(reader->arena, 1, sizeof *node));
    const char *copy =
        idm_allocated(reader, idm_arena_format(reader->arena, "%.*s", (int)text.length, text.text));
    if (reader->status != IDM_OK) return NULL;
    *node = (idm_node){.kind = kind, .key = key, .text = copy, .origin = origin, .line = 1};
    idm_node_append(parent, node);
    if (!idm_is_utf8(text)) idm_refuse(reader, node, "is not UTF-8");
    return node;
}

static void add_text(idm_config_reader *reader, idm_node *map, const char *key, const char *text) {
    if (text) add_node(reader, map, key, IDM_NODE_SCALAR, idm_span_of(text));
}

/* `text` is a line of CSV, and may stand in brackets. */
static void add_list(idm_config_reader *reader, idm_node *map, const char *key, const char *text) {
    idm_node *list = text ? add_node(reader, map, key, IDM_NODE_LIST, idm_span_of("")) : NULL;
    if (!list) return;
    idm_span line = idm_span_of(text);
    if (*text == '[' && text[line.length - 1] == ']') line = (idm_span){text + 1, line.length - 2};
    int64_t quotes = 0;
    for (const char *c = text; *c; c++) quotes += *c == '"';
    const bool whole = quotes % 2 == 0 && !strpbrk(text, "\r\n");
    idm_split_copy copy = {0};
    if (whole) reader->status = idm_split_a_copy(line, ',', &copy, reader->error);
    if (!whole || copy.cells.malformed)
        idm_refuse(reader, list, "expected values between commas, with any quotes as in CSV");
    for (int64_t i = 0; i < idm_min(copy.cells.count, copy.cells.capacity); i++)
        add_node(reader, list, NULL, IDM_NODE_SCALAR, copy.cells.items[i]);
    idm_split_copy_release(&copy);
}

static idm_status read_flags(const idm_draft_request *flags, const char *positive,
                             idm_data_config *data, idm_task_config *task, idm_arena **arena,
                             idm_error *error) {
    idm_config_reader reader = {
        .arena = arena, .c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0), .error = error};
    if (!reader.c_locale) return idm_out_of_memory(error, "the arguments");
    idm_node map = {.kind = IDM_NODE_MAP, .key = "data", .text = "", .origin = origin, .line = 1};
    idm_node root = {.kind = IDM_NODE_MAP, .text = "", .origin = origin, .line = 1};
    idm_node_append(&root, &map);
    add_text(&reader, &map, "format", "csv");
    add_text(&reader, &map, "train", "file");
    add_text(&reader, &map, "label", "label");
    add_list(&reader, &map, "columns", flags->columns);
    add_list(&reader, &map, "positive", positive);
    add_text(&reader, &map, "encoding", flags->encoding);
    add_text(&reader, &map, "separator", flags->separator);
    add_text(&reader, &map, "spelling", flags->spelling);
    idm_config config = {0};
    if (reader.status == IDM_OK) idm_read_data_and_tasks(&reader, &root, &config);
    const idm_data_config read = config.data;
    freelocale(reader.c_locale);
    /* After its place, a message starts with the dotted key, whose end is the flag's name. */
    const size_t place = strlen(idm_place_of(origin, 1).text) + strlen(": data.");
    if (reader.status == IDM_ERR_INVALID) idm_describe(error, "--%s", error->message + place);
    data->columns = read.columns;
    if (reader.status == IDM_OK) *task = *config.tasks;
    data->encoding = read.encoding;
    data->separator = read.separator;
    data->spelling = read.spelling;
    return reader.status;
}

static bool is_same_text(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

idm_status idm_apply_reading_flags(const idm_draft_request *flags, idm_config *config,
                                   idm_arena **arena, idm_error *error) {
    config->tasks = idm_arena_alloc(arena, (int64_t)flags->label_count, sizeof *config->tasks);
    if (!config->tasks) return idm_out_of_memory(error, "the arguments");
    for (const idm_draft_label *label = flags->labels; label < flags->labels + flags->label_count;
         label++) {
        bool repeated = false;
        for (const idm_draft_label *earlier = flags->labels; earlier < label; earlier++)
            repeated |= is_same_text(earlier->column, label->column) &&
                        is_same_text(earlier->positive, label->positive);
        if (repeated) continue;
        idm_task_config *task = &config->tasks[config->task_count++];
        IDM_TRY(read_flags(flags, label->positive, &config->data, task, arena, error));
        task->name = task->label = (char *)label->column;
    }
    return IDM_OK;
}
