#include "data/cutter.h"

#include "base/spelling.h"
#include "data/habits.h"

struct idm_cutter {
    const idm_config *config;
    int64_t piece_bytes;
    bool predicting;
    idm_names kept;
    idm_file_list files;
    int64_t file;          /* the one that is open, or next */
    int64_t entry_samples; /* seen so far in the files of its entry */
    int64_t bytes_read;    /* of the files that it has closed, and in search of cuts */

    /* What idm_cutter_seek has asked for. */
    const idm_text_file *text_files;
    idm_bookmark from;
    idm_place end;
    bool must_seek, is_at_end;

    /* Of the open file. */
    idm_stream stream;
    bool has_layout;
    idm_layout layout;
    idm_names keys; /* data.split_by, if the file is divided */
    idm_buffer positions, marks, header;
    int64_t untrimmed_line, unterminated_line;
};

idm_status idm_cutter_create(const idm_config *config, int64_t piece_bytes, idm_cutter **out,
                             idm_error *error) {
    *out = NULL;
    idm_cutter *cutter = malloc(sizeof *cutter);
    if (!cutter) return idm_out_of_memory(error, "the data");
    *cutter = (idm_cutter){.config = config, .piece_bytes = piece_bytes};
    const idm_status status = idm_list_files(&config->data, &cutter->files, error);
    cutter->end.file = cutter->files.count;
    if (status == IDM_OK)
        *out = cutter;
    else
        idm_cutter_destroy(cutter);
    return status;
}

void idm_cutter_destroy(idm_cutter *cutter) {
    if (!cutter) return;
    idm_stream_close(&cutter->stream);
    idm_file_list_release(&cutter->files);
    idm_buffer_release(&cutter->header);
    idm_buffer_release(&cutter->positions);
    idm_buffer_release(&cutter->marks);
    free(cutter);
}

const idm_file_list *idm_cutter_files(const idm_cutter *cutter) { return &cutter->files; }

int64_t idm_cutter_bytes_read(const idm_cutter *cutter) {
    const idm_archive *archive = cutter->stream.archive;
    return cutter->bytes_read + (archive ? idm_archive_bytes_read(archive) : 0);
}

static void close_stream(idm_cutter *cutter) {
    cutter->bytes_read = idm_cutter_bytes_read(cutter);
    cutter->has_layout = false;
    idm_stream_close(&cutter->stream);
}

void idm_cutter_seek(idm_cutter *cutter, const idm_text_file *files, const idm_bookmark *from,
                     idm_place end) {
    cutter->must_seek = from->place.offset > 0;
    if (!cutter->must_seek || !cutter->has_layout || cutter->file != from->place.file)
        close_stream(cutter);
    cutter->text_files = files;
    cutter->from = *from;
    cutter->end = end;
    cutter->is_at_end = false;
    cutter->file = from->place.file;
    cutter->entry_samples = from->entry_samples;
}

int64_t idm_cutter_first_skip(const idm_cutter *cutter) { return cutter->from.skip; }

idm_bookmark idm_cutter_bookmark(const idm_cutter *cutter) {
    if (!cutter->is_at_end)
        return (idm_bookmark){
            .place.file = cutter->file, .line = 1, .entry_samples = cutter->entry_samples};
    return (idm_bookmark){.place = cutter->end,
                          .skip = idm_stream_past_limit(&cutter->stream),
                          .line = cutter->stream.line,
                          .untrimmed_line = cutter->untrimmed_line,
                          .entry_samples = cutter->entry_samples};
}

bool idm_cutter_is_done(const idm_cutter *cutter) {
    return cutter->is_at_end || cutter->file >= cutter->end.file + (cutter->end.offset > 0);
}

void idm_cutter_use_for_prediction(idm_cutter *cutter) { cutter->predicting = true; }

void idm_cutter_keep(idm_cutter *cutter, idm_names kept) { cutter->kept = kept; }

static bool is_divided(const idm_cutter *cutter) {
    return cutter->files.items[cutter->file].split == IDM_TRAIN &&
           idm_has_fractions(&cutter->config->data);
}

static idm_status find_columns(idm_cutter *cutter, idm_error *error) {
    const idm_config *config = cutter->config;
    const idm_layout *layout = &cutter->layout;
    const char *path = cutter->stream.path;
    cutter->keys = is_divided(cutter) ? config->data.split_by : (idm_names){0};
    const int64_t inputs = idm_input_count(config), keys = cutter->keys.count;
    const int64_t bytes = (inputs + keys + cutter->kept.count) * IDM_SIZE_OF(int64_t);
    cutter->positions.size = cutter->marks.size = 0;
    IDM_TRY(idm_buffer_reserve(&cutter->positions, bytes, error));
    cutter->positions.size = bytes;
    int64_t *positions = (int64_t *)cutter->positions.bytes;
    IDM_TRY(idm_read_header(config, &cutter->stream, &cutter->layout, positions, &cutter->header,
                            error));
    if (config->data.weight && !config->labels_unused &&
        cutter->files.items[cutter->file].split == IDM_TRAIN)
        IDM_TRY(idm_find_columns(path, layout, &cutter->header, "data.weight",
                                 (idm_names){(char **)&config->data.weight, 1},
                                 positions + idm_weight_input(config), error));
    IDM_TRY(idm_find_columns(path, layout, &cutter->header, "data.split_by", cutter->keys,
                             positions + inputs, error));
    IDM_TRY(idm_find_columns(path, layout, &cutter->header, "--keep", cutter->kept,
                             positions + inputs + keys, error));
    IDM_TRY(idm_buffer_reserve(&cutter->marks, layout->columns, error));
    cutter->marks.size = layout->columns;
    idm_habits habits;
    return idm_find_habits(&cutter->stream, &layout->dialect, layout->named, &habits,
                           cutter->marks.bytes, error);
}

/* Moves the open file's stream to the cut for that offset, or sets its limit there. */
static idm_status use_cut(idm_cutter *cutter, int64_t offset, bool as_limit, idm_error *error) {
    idm_stream *stream = &cutter->stream;
    IDM_TRY(idm_find_cut(&cutter->text_files[cutter->file], stream->path, &offset,
                         &cutter->bytes_read, error));
    if (!as_limit) return idm_stream_seek(stream, offset, error);
    idm_stream_set_limit(stream, offset);
    return IDM_OK;
}

static idm_status set_limit(idm_cutter *cutter, idm_error *error) {
    if (cutter->file != cutter->end.file) return IDM_OK;
    return use_cut(cutter, cutter->end.offset, true, error);
}

static idm_status go_to_first_record(idm_cutter *cutter, idm_error *error) {
    idm_bookmark *from = &cutter->from;
    idm_stream *stream = &cutter->stream;
    IDM_TRY(use_cut(cutter, from->place.offset, false, error));
    IDM_TRY(set_limit(cutter, error));
    if (from->skip == IDM_UNKNOWN_SKIP)
        IDM_TRY(idm_guess_skip(stream, &cutter->layout, &from->skip, error));
    for (int64_t left = from->skip, step = 1; left > 0 && step > 0; left -= step) {
        step = idm_stream_ahead(stream, idm_min(left, IDM_BLOCK_BYTES)).length;
        stream->position += step;
    }
    stream->line = from->line;
    cutter->untrimmed_line = from->untrimmed_line;
    cutter->unterminated_line = 0;
    return IDM_OK;
}

static idm_status open_stream(idm_cutter *cutter, idm_error *error) {
    const char *path = cutter->files.items[cutter->file].path;
    const char *encoding = cutter->config->data.encoding;
    const idm_text_file *file = cutter->text_files ? &cutter->text_files[cutter->file] : NULL;
    if (!file || file->fd < 0) return idm_stream_open_as(&cutter->stream, path, encoding, error);
    IDM_TRY(idm_stream_reopen(&cutter->stream, path, encoding, file->fd, &file->stamp, error));
    return cutter->must_seek ? IDM_OK : set_limit(cutter, error);
}

/* Programs that write a file for each partition leave some empty. */
static idm_status open_file(idm_cutter *cutter, bool *empty_part, idm_error *error) {
    const idm_listed_file *file = &cutter->files.items[cutter->file];
    cutter->untrimmed_line = cutter->unterminated_line = 0;
    IDM_TRY(open_stream(cutter, error));
    if ((cutter->file > 0 && file[-1].entry == file->entry) ||
        (cutter->file + 1 < cutter->files.count && file[1].entry == file->entry))
        IDM_TRY(idm_stream_is_blank(&cutter->stream, empty_part, error));
    if (*empty_part) return IDM_OK;
    IDM_TRY(find_columns(cutter, error));
    cutter->has_layout = true;
    return IDM_OK;
}

/* Moves on to the next file that has samples to give. */
static idm_status close_file(idm_cutter *cutter, idm_error *error) {
    close_stream(cutter);
    const idm_listed_file *files = cutter->files.items, *file = &files[cutter->file++];
    const idm_file_config *entry = file->entry;
    for (; cutter->file < cutter->files.count && files[cutter->file].entry == entry; cutter->file++)
        if (cutter->entry_samples != entry->to) return IDM_OK;
    if (cutter->entry_samples < entry->to)
        return idm_fail(error, IDM_ERR_DATA,
                        "%s: data.%s: rows end at %lld, but %s has %lld samples", entry->place,
                        idm_split_name(file->split), (long long)entry->to, entry->path,
                        (long long)cutter->entry_samples);
    cutter->entry_samples = 0;
    return IDM_OK;
}

/* Files that were joined end to end repeat their header, perhaps with its byte-order mark. */
static bool repeats_header(const idm_buffer *header, const idm_record *record) {
    const char *start = record->start;
    if (record->end - start == header->size + 3 && memcmp(start, "\xef\xbb\xbf", 3) == 0)
        start += 3;
    return header->size > 0 && record->end - start == header->size &&
           memcmp(start, header->bytes, (size_t)header->size) == 0;
}

/* Without kept cells, predictions are matched to lines by their order. Then no line may be in
 * doubt, unless samples are counted as they were in training. */
static bool lines_must_match(const idm_cutter *cutter) {
    if (!cutter->predicting) return false;
    const idm_file_config *entry = cutter->files.items[cutter->file].entry;
    return cutter->kept.count == 0 && !cutter->layout.dialect.exact && !is_divided(cutter) &&
           entry->from == 0 && entry->to < 0;
}

/* As psql and sqlcmd end a table: (20 rows), or (1 row affected). */
static bool is_footer(const idm_record *record) {
    if (*record->start != '(' || record->end[-1] != ')') return false;
    const char *at = record->start + 1 + strspn(record->start + 1, "0123456789");
    return idm_is_digit(at[-1]) && (*at == ' ' || *at == '\t') &&
           idm_starts_with((idm_span){at + 1, record->end - at - 1}, "row") &&
           record->end - at <= IDM_SIZE_OF(" row(s) affected");
}

/* A spreadsheet's row of sums, such as Total,,,1234, which only its missing label would give away.
 */
static bool is_total(const idm_cutter *cutter, const idm_record *record) {
    static const char *const words[] = {"total", "totals", "grand total", "sum", NULL};
    const char separator = cutter->layout.separator, gap[] = {separator, separator};
    const idm_span line = {record->start, record->end - record->start};
    const char *stop = memchr(line.text, separator, (size_t)line.length);
    if (!stop || !idm_is_one_of(line.text, stop - line.text, words)) return false;
    return record->end[-1] == separator || memmem(line.text, (size_t)line.length, gap, sizeof gap);
}

static idm_status copy_record(idm_cutter *cutter, const idm_record *record, idm_buffer *out,
                              idm_error *error) {
    const idm_stream *stream = &cutter->stream;
    if (!cutter->layout.dialect.exact && is_footer(record))
        return idm_fail(error, IDM_ERR_DATA,
                        "%s:%lld: '%.*s' is a database's footer, not a sample; delete the line",
                        stream->path, (long long)stream->line,
                        idm_shown_length(record->start, record->end - record->start),
                        record->start);
    if (lines_must_match(cutter) && is_total(cutter, record))
        return idm_fail(error, IDM_ERR_DATA,
                        "%s:%lld: '%.*s' looks like a row of totals; delete it or, if it is a "
                        "sample, give --keep COLUMN",
                        stream->path, (long long)stream->line,
                        idm_shown_length(record->start, record->end - record->start),
                        record->start);
    if (!cutter->untrimmed_line && record->end[-1] == cutter->layout.separator)
        cutter->untrimmed_line = stream->line;
    if (stream->unterminated && stream->position + record->bytes == stream->text.size)
        cutter->unterminated_line = stream->line;
    return idm_buffer_append(out, record->start, record->end + 1 - record->start, error);
}

/* Spoils the blank record's text. A line with no separator is a sample's only if samples may look
 * like that, and if more follow. */
static bool may_be_sample(idm_cutter *cutter, const idm_record *record) {
    enum { LOOKED_AT = 1 << 12 };
    const idm_layout *layout = &cutter->layout;
    if (idm_span_has((idm_span){record->start, record->end - record->start}, layout->separator))
        return true;
    if (layout->named > 1 && !layout->trimmed) return false;
    const idm_span ahead = idm_stream_ahead(&cutter->stream, LOOKED_AT);
    return idm_trim(ahead).length > 1;
}

static idm_status copy_records(idm_cutter *cutter, idm_buffer *out, bool *ended, idm_error *error) {
    const idm_file_config *entry = cutter->files.items[cutter->file].entry;
    /* However short its line, a sample is packed into a few bytes for each input. */
    const int64_t least_cost = 2 * idm_input_count(cutter->config);
    for (int64_t cost = 0; cost < cutter->piece_bytes;) {
        cutter->is_at_end = idm_stream_past_limit(&cutter->stream) >= 0;
        if (cutter->is_at_end) break;
        idm_record record = {0};
        if (cutter->entry_samples != entry->to)
            IDM_TRY(idm_read_record(&cutter->stream, &cutter->layout.dialect, &record, error));
        *ended = !record.start;
        if (*ended) break;
        const bool blank = idm_record_is_blank(record.start, record.end, cutter->layout.separator);
        if (blank && lines_must_match(cutter) && may_be_sample(cutter, &record))
            return idm_fail(
                error, IDM_ERR_DATA,
                "%s:%lld: every cell is empty: is the line a sample, or a gap? Delete it, or give "
                "--keep COLUMN, which skips it and prints that column beside each prediction",
                cutter->stream.path, (long long)cutter->stream.line);
        if (!blank && !repeats_header(&cutter->header, &record) &&
            cutter->entry_samples++ >= entry->from) {
            IDM_TRY(copy_record(cutter, &record, out, error));
            cost += idm_max(record.end - record.start, least_cost);
        } else {
            for (int64_t i = 0; i < record.lines; i++, cost++)
                IDM_TRY(idm_buffer_append(out, "\n", 1, error));
        }
        idm_stream_skip(&cutter->stream, &record);
    }
    return IDM_OK;
}

static idm_status cut_piece(idm_cutter *cutter, idm_buffer *out, bool *ended, idm_error *error) {
    const idm_listed_file *file = &cutter->files.items[cutter->file];
    const int64_t start = out->size;
    idm_piece piece = {.split = file->split,
                       .file = cutter->file,
                       .layout = cutter->layout,
                       .first_line = cutter->stream.line,
                       .inputs = idm_input_count(cutter->config),
                       .keys = cutter->keys.count,
                       .kept = cutter->kept.count,
                       .label_key = idm_label_among_keys(cutter->config, cutter->keys)};
    piece.marks_start = IDM_SIZE_OF(piece) + cutter->positions.size;
    piece.path_start = piece.marks_start + cutter->marks.size;
    piece.text_start = piece.path_start + (int64_t)strlen(file->path) + 1;
    IDM_TRY(idm_buffer_reserve(out, piece.text_start, error));
    out->size += piece.text_start;

    const idm_status status = copy_records(cutter, out, ended, error);
    piece.untrimmed_line = cutter->untrimmed_line;
    piece.unterminated_line = cutter->unterminated_line;
    piece.text_end = out->size - start;
    piece.bytes = idm_round_up(piece.text_end + IDM_RECORD_SLACK, sizeof(int64_t));
    out->size = start;
    IDM_TRY(idm_buffer_reserve(out, piece.bytes, error));
    char *bytes = out->bytes + start;
    memcpy(bytes, &piece, sizeof piece);
    memcpy(bytes + sizeof piece, cutter->positions.bytes, (size_t)cutter->positions.size);
    memcpy(bytes + piece.marks_start, cutter->marks.bytes, (size_t)cutter->marks.size);
    memcpy(bytes + piece.path_start, file->path, (size_t)(piece.text_start - piece.path_start));
    memset(bytes + piece.text_end, 0, (size_t)(piece.bytes - piece.text_end));
    out->size += piece.bytes;
    return status;
}

idm_status idm_cutter_next(idm_cutter *cutter, idm_buffer *out, idm_error *error) {
    bool ended = false;
    if (!cutter->stream.archive) IDM_TRY(open_file(cutter, &ended, error));
    if (!ended && cutter->must_seek) IDM_TRY(go_to_first_record(cutter, error));
    cutter->must_seek = false;
    if (!ended) IDM_TRY(cut_piece(cutter, out, &ended, error));
    return ended ? close_file(cutter, error) : IDM_OK;
}
