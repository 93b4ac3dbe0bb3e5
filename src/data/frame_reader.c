/* Most text means the same in any file. So a cell is first read with no knowledge of its column,
 * and only one that fails is read again with what the frame's first rows show. */
#include "data/frame_reader.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>

#include "data/habits.h"

#include "data/typed_cells.h"
#include "kernels/common/scalar.h"

enum { NO_MARKS = IDM_MARK_EITHER }; /* under these, every text with two readings fails */

idm_status idm_frame_reader_init(idm_frame_reader *reader, const idm_config *config,
                                 idm_error *error) {
    *reader =
        (idm_frame_reader){.config = config,
                           .bags_at = idm_packed_bags_at(config),
                           .notation = {.c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0),
                                        .exact = config->data.spelling == IDM_SPELLING_EXACT}};
    if (!reader->notation.c_locale) return idm_out_of_memory(error, "parsing");
    for (int64_t f = 0; f < config->feature_count; f++)
        reader->weighted |= config->features[f].weights != NULL;
    return idm_bag_packer_init(&reader->bags, config, error);
}

void idm_frame_reader_release(idm_frame_reader *reader) {
    if (reader->notation.c_locale) freelocale(reader->notation.c_locale);
    idm_buffer_release(&reader->packed);
    idm_buffer_release(&reader->block.values);
    idm_buffer_release(&reader->id_text);
    idm_buffer_release(&reader->weight_text);
    idm_buffer_release(&reader->known_weights);
    idm_bag_packer_release(&reader->bags);
}

/* Gives the trimmed text of one value, which may be added to `room`. */
static idm_status text_of(idm_frame_reader *r, int64_t input, const idm_datum *datum,
                          idm_buffer *room, idm_span *text) {
    idm_cell_fault *fault = &r->bags.fault;
    *text = datum->kind == IDM_DATUM_TEXT ? datum->text : (idm_span){"", 0};
    if (datum->kind == IDM_DATUM_TEXT) {
        if (idm_span_has(*text, '\r')) {
            const int64_t start = room->size;
            IDM_TRY(idm_append_with_plain_line_ends(room, *text, &fault->why));
            *text = (idm_span){room->bytes + start, room->size - start};
        }
        *text = idm_trim(*text);
        return IDM_OK;
    }
    if (datum->kind == IDM_DATUM_LIST)
        return idm_refuse_value(fault, input, idm_span_of("[...]"),
                                "is a list, where one value is expected");
    if (datum->kind == IDM_DATUM_BROKEN)
        return idm_refuse_value(fault, input, idm_span_of("?"),
                                "has an offset or an index that is out of range");
    IDM_TRY(idm_buffer_reserve(room, IDM_DATUM_BYTES, &fault->why));
    *text = idm_write_datum(datum, r->notation.c_locale, room->bytes + room->size);
    room->size += IDM_DATUM_BYTES;
    return IDM_OK;
}

/* NaN leaves the value to its text. TorchRec's files hold the numbers themselves. */
static float number_of(const idm_frame_reader *r, const idm_datum *datum) {
    const bool is_binary = r->config->data.format == IDM_FORMAT_TORCHREC &&
                           datum->kind == IDM_DATUM_FP64 && fabs(datum->real) <= FLT_MAX;
    return is_binary ? (float)datum->real + 0.0f : idm_datum_as_number(datum);
}

static const idm_notation *notation_with(idm_frame_reader *r, int marks) {
    r->notation.mark = (idm_decimal_mark)(marks & IDM_MARK_EITHER);
    return &r->notation;
}

static idm_status read_number(idm_frame_reader *r, idm_frame *frame, int64_t input, int64_t row,
                              float *number) {
    const idm_datum datum = idm_datum_at(idm_frame_array(frame, input), row);
    *number = number_of(r, &datum);
    if (!isnan(*number)) return IDM_OK;
    idm_span text;
    r->id_text.size = 0;
    IDM_TRY(text_of(r, input, &datum, &r->id_text, &text));
    const int marks = datum.kind == IDM_DATUM_TEXT ? NO_MARKS : IDM_MARK_POINT;
    const char *why = idm_parse_number(text, notation_with(r, marks), number);
    if (why) why = idm_parse_number(text, notation_with(r, idm_frame_marks(frame, input)), number);
    return why ? idm_refuse_value(&r->bags.fault, input, text, why) : IDM_OK;
}

/* How the values of a list become text. */
typedef struct list_rule {
    int64_t input;
    const char *missing; /* what stands for a missing value */
    idm_buffer *room;
    float *numbers; /* if set, it receives the values that need no text */
} list_rule;

static idm_status write_items(idm_frame_reader *r, const idm_datum *list, list_rule rule,
                              idm_span *items) {
    rule.room->size = 0;
    for (int64_t i = 0; i < list->list.count; i++) {
        const idm_datum item = idm_datum_at(list->list.array, list->list.first + i);
        if (rule.numbers) rule.numbers[i] = number_of(r, &item);
        if (rule.numbers && !isnan(rule.numbers[i]))
            items[i] = idm_span_of("0");
        else if (item.kind == IDM_DATUM_MISSING)
            items[i] = idm_span_of(rule.missing);
        else
            IDM_TRY(text_of(r, rule.input, &item, rule.room, &items[i]));
    }
    return IDM_OK;
}

/* The values of a list are never split again, as in a cell that has them in brackets and quotes. */
static idm_status take_list(idm_frame_reader *r, const idm_datum *list, list_rule rule,
                            idm_bag_cell *cell) {
    idm_values *values = &cell->values;
    IDM_TRY(idm_buffer_reserve(
        &values->spans, idm_size_mul(list->list.count, IDM_SIZE_OF(idm_span)), &r->bags.fault.why));
    values->items = (idm_span *)values->spans.bytes;
    values->count = list->list.count;
    cell->text = idm_span_of(values->count > 0 ? "[...]" : "[]");
    /* If the room has grown, the items that were written before point to where it was. */
    for (int64_t capacity = -1; capacity != rule.room->capacity;) {
        capacity = rule.room->capacity;
        IDM_TRY(write_items(r, list, rule, values->items));
    }
    return IDM_OK;
}

static idm_status take_ids(idm_frame_reader *r, int64_t feature, const idm_datum *datum,
                           int marks) {
    const idm_bag_rule *rule = &r->bags.rules[feature];
    const int64_t input = idm_ids_input(r->config, feature);
    if (datum->kind == IDM_DATUM_LIST) {
        r->bags.ids.values.separator = rule->separator ? rule->separator : "|";
        const list_rule how = {input, rule->exact ? "" : "None", &r->id_text, NULL};
        return take_list(r, datum, how, &r->bags.ids);
    }
    idm_span text;
    r->id_text.size = 0;
    IDM_TRY(text_of(r, input, datum, &r->id_text, &text));
    return idm_split_ids(&r->bags, feature, text, marks & IDM_SHOWS_LISTS);
}

static idm_status take_weights(idm_frame_reader *r, int64_t feature, const idm_array *array,
                               int64_t row, int marks) {
    const int64_t input = idm_ids_input(r->config, feature) + 1;
    idm_datum datum = idm_datum_at(array, row);
    if (datum.kind == IDM_DATUM_TEXT || datum.kind == IDM_DATUM_MISSING) {
        idm_span text;
        r->weight_text.size = 0;
        IDM_TRY(text_of(r, input, &datum, &r->weight_text, &text));
        return idm_split_weights(&r->bags, feature, text, marks & IDM_SHOWS_LISTS);
    }
    if (datum.kind != IDM_DATUM_LIST)
        datum = (idm_datum){.kind = IDM_DATUM_LIST, .list = {array, row, 1}};
    IDM_TRY(idm_buffer_reserve(
        &r->known_weights, idm_size_mul(datum.list.count, IDM_SIZE_OF(float)), &r->bags.fault.why));
    const list_rule how = {input, "None", &r->weight_text, (float *)r->known_weights.bytes};
    r->bags.known_weights = how.numbers;
    return take_list(r, &datum, how, &r->bags.weights);
}

static idm_status pack_bag(idm_frame_reader *r, idm_frame *frame, int64_t feature, int64_t row,
                           bool with_marks, idm_buffer *out, int64_t *ids) {
    const int64_t input = idm_ids_input(r->config, feature);
    const idm_datum datum = idm_datum_at(idm_frame_array(frame, input), row);
    IDM_TRY(take_ids(r, feature, &datum, with_marks ? idm_frame_marks(frame, input) : NO_MARKS));
    const int marks = with_marks ? idm_frame_marks(frame, input + 1) : NO_MARKS;
    if (r->bags.rules[feature].weighted)
        IDM_TRY(take_weights(r, feature, idm_frame_array(frame, input + 1), row, marks));
    return idm_pack_bag(&r->bags, feature, notation_with(r, marks), out, ids);
}

/* Returns false to leave the cell to the general rules. There is room for one id. */
static bool pack_single_id(idm_frame_reader *r, const idm_frame *frame, int64_t feature,
                           int64_t row, idm_buffer *out, int64_t *ids) {
    const idm_bag_rule *rule = &r->bags.rules[feature];
    const int64_t input = idm_ids_input(r->config, feature);
    if (rule->simple_end == feature) return false;
    const idm_datum datum = idm_datum_at(idm_frame_array(frame, input), row);
    idm_span text;
    uint64_t id = 0;
    r->id_text.size = 0;
    if (datum.kind == IDM_DATUM_LIST || text_of(r, input, &datum, &r->id_text, &text) != IDM_OK ||
        !idm_parse_single_id(text, rule, &id))
        return false;
    char *start = out->bytes + out->size;
    out->size += idm_put_single_id(start, rule, text.length > 0, id) - start;
    *ids += text.length > 0;
    return true;
}

/* `known` is the row in the reader's block, or NULL. */
static idm_status pack_numbers(idm_frame_reader *r, idm_frame *frame, const idm_known *known,
                               int64_t row, char *at) {
    const int64_t numbers = r->config->data.numeric_count;
    for (int64_t i = 0; i < numbers; i++) {
        if (known && known[i].size != IDM_UNKNOWN) {
            at = idm_store_u32(at, idm_load_u32(known[i].bytes));
            continue;
        }
        float number = 0.0f;
        IDM_TRY(read_number(r, frame, IDM_FIRST_NUMERIC_INPUT + i, row, &number));
        at = idm_store_u32(at, idm_float_bits(number));
    }
    return IDM_OK;
}

static idm_status find_known(idm_frame_reader *r, const idm_frame *frame, int64_t row,
                             const idm_known **known) {
    const idm_extent *rows = &r->block.rows;
    if (row < rows->first || row >= rows->first + rows->count)
        IDM_TRY(idm_gather_known(&r->block, frame->known, r->config, row, &r->bags.fault.why));
    *known = (const idm_known *)r->block.values.bytes +
             (row - rows->first) * (r->config->data.numeric_count + r->config->feature_count);
    return IDM_OK;
}

idm_status idm_frame_pack_inputs(idm_frame_reader *reader, idm_frame *frame, int64_t row,
                                 idm_buffer *out, int64_t *ids) {
    idm_frame_reader *r = reader;
    const int64_t features = r->config->feature_count;
    const idm_known *known = NULL;
    if (frame->known) IDM_TRY(find_known(r, frame, row, &known));
    IDM_TRY(pack_numbers(r, frame, known, row, out->bytes + out->size + IDM_PACKED_NUMBERS_AT));
    out->size += r->bags_at;
    *ids = 0;
    for (int64_t f = 0; f < features; f++) {
        if (known)
            f = idm_pack_known_bags(frame->known, known + r->config->data.numeric_count, &r->bags,
                                    row, f, out, ids);
        if (f == features || pack_single_id(r, frame, f, row, out, ids)) continue;
        idm_status status = pack_bag(r, frame, f, row, false, out, ids);
        if (status == IDM_ERR_DATA) status = pack_bag(r, frame, f, row, true, out, ids);
        IDM_TRY(status);
        if (*ids > IDM_MAX_SAMPLE_IDS)
            return idm_refuse_value(&r->bags.fault, idm_ids_input(r->config, f), r->bags.ids.text,
                                    "gives the row more than 16777216 ids");
    }
    return IDM_OK;
}

/* A failure is described in the packer's fault. */
static idm_status pack_row(idm_frame_reader *r, idm_frame *frame, int64_t row, int64_t *ids) {
    const int64_t start = r->packed.size, targets_at = idm_packed_targets_at(r->config);
    IDM_TRY(idm_buffer_reserve(
        &r->packed, r->bags_at + r->config->feature_count * IDM_LONGEST_ENTRY, &r->bags.fault.why));
    memset(r->packed.bytes + start + targets_at, 0, (size_t)(r->bags_at - targets_at));
    IDM_TRY(idm_frame_pack_inputs(r, frame, row, &r->packed, ids));
    idm_finish_sample(r->packed.bytes + start, r->packed.size - start, *ids, false);
    return IDM_OK;
}

static idm_status report_fault(idm_frame_reader *r, int64_t row, idm_status status,
                               idm_error *error) {
    idm_cell_fault *fault = &r->bags.fault;
    if (status != IDM_ERR_DATA) return idm_fail(error, status, "%s", fault->why.message);
    if (!idm_is_utf8(fault->value))
        return idm_fail(error, status, "row %" PRId64 ", column '%s': the text is not UTF-8", row,
                        idm_input_name(r->config, fault->input));
    return idm_fail(error, status, "row %" PRId64 ", column '%s': %s", row,
                    idm_input_name(r->config, fault->input), idm_fault_sentence(fault));
}

idm_status idm_frame_read(idm_frame_reader *reader, idm_frame *frame, idm_extent rows,
                          idm_batch *batch, idm_error *error) {
    int64_t all_ids = 0;
    reader->packed.size = 0;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        int64_t ids = 0;
        const idm_status status = pack_row(reader, frame, row, &ids);
        if (status != IDM_OK) return report_fault(reader, frame->first_row + row, status, error);
        all_ids += ids;
    }
    IDM_TRY(idm_batch_reserve_samples(batch, reader->config, rows.count, error));
    IDM_TRY(idm_batch_reserve_ids(batch, all_ids, reader->weighted, error));
    batch->samples = rows.count;
    batch->offsets[0] = 0;
    const char *sample = reader->packed.bytes;
    for (int64_t row = 0, next_id = 0; row < rows.count; row++, sample += idm_load_u32(sample))
        next_id = idm_unpack_sample(reader->config, sample, row, next_id, batch);
    return IDM_OK;
}
