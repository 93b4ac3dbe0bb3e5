#include "data/cutter.h"

#include "data/cells.h"
#include "data/file_list.h"

struct idm_cutter {
    const idm_config *config;
    int64_t piece_bytes;
    idm_file_list files;
    int64_t file;          /* the one that is open, or next */
    int64_t entry_samples; /* seen so far in the files of its entry */

    /* Of the open file. */
    idm_stream stream;
    idm_layout layout;
    int64_t *positions;
    idm_buffer header;
    int64_t untrimmed_line, unterminated_line;
};

idm_status idm_cutter_create(const idm_config *config, int64_t piece_bytes, idm_cutter **out,
                             idm_error *error) {
    *out = NULL;
    idm_cutter *cutter = malloc(sizeof *cutter);
    if (!cutter) return idm_out_of_memory(error, "the data");
    *cutter = (idm_cutter){.config = config, .piece_bytes = piece_bytes};
    cutter->positions = idm_calloc(idm_input_count(config), sizeof *cutter->positions);
    idm_status status = cutter->positions ? IDM_OK : idm_out_of_memory(error, "the data");
    if (status == IDM_OK) status = idm_list_files(&config->data, &cutter->files, error);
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
    free(cutter->positions);
    free(cutter);
}

bool idm_cutter_is_done(const idm_cutter *cutter) { return cutter->file == cutter->files.count; }

static idm_status open_file(idm_cutter *cutter, idm_error *error) {
    cutter->untrimmed_line = cutter->unterminated_line = 0;
    IDM_TRY(idm_stream_open(&cutter->stream, cutter->files.items[cutter->file].path, error));
    return idm_read_header(cutter->config, &cutter->stream, &cutter->layout, cutter->positions,
                           &cutter->header, error);
}

/* Moves on to the next file that has samples to give. */
static idm_status close_file(idm_cutter *cutter, idm_error *error) {
    idm_stream_close(&cutter->stream);
    const idm_listed_file *files = cutter->files.items, *file = &files[cutter->file++];
    const idm_file_config *entry = file->entry;
    for (; !idm_cutter_is_done(cutter) && files[cutter->file].entry == entry; cutter->file++)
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

static idm_status copy_record(idm_cutter *cutter, const idm_record *record, idm_buffer *out,
                              idm_error *error) {
    const idm_stream *stream = &cutter->stream;
    if (!cutter->untrimmed_line && record->end[-1] == cutter->layout.separator)
        cutter->untrimmed_line = stream->line;
    if (stream->unterminated && record->end + 1 == stream->text.bytes + stream->text.size)
        cutter->unterminated_line = stream->line;
    return idm_buffer_append(out, record->start, record->end + 1 - record->start, error);
}

static idm_status copy_records(idm_cutter *cutter, idm_buffer *out, bool *ended, idm_error *error) {
    const idm_file_config *entry = cutter->files.items[cutter->file].entry;
    const char separator = cutter->layout.separator;
    /* However short its line, a sample is packed into a few bytes for each input. */
    const int64_t least_cost = 2 * idm_input_count(cutter->config);
    for (int64_t cost = 0; cost < cutter->piece_bytes;) {
        idm_record record = {0};
        if (cutter->entry_samples != entry->to)
            IDM_TRY(idm_stream_peek(&cutter->stream, separator, &record, error));
        *ended = !record.start;
        if (*ended) break;
        const bool sample = !idm_record_is_blank(record.start, record.end, separator) &&
                            !repeats_header(&cutter->header, &record);
        if (sample && cutter->entry_samples++ >= entry->from) {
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
                       .first_line = cutter->stream.line};
    const int64_t position_bytes = idm_input_count(cutter->config) * IDM_SIZE_OF(int64_t);
    piece.path_start = IDM_SIZE_OF(piece) + position_bytes;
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
    memcpy(bytes + sizeof piece, cutter->positions, (size_t)position_bytes);
    memcpy(bytes + piece.path_start, file->path, (size_t)(piece.text_start - piece.path_start));
    memset(bytes + piece.text_end, 0, (size_t)(piece.bytes - piece.text_end));
    out->size += piece.bytes;
    return status;
}

idm_status idm_cutter_next(idm_cutter *cutter, idm_buffer *out, idm_error *error) {
    if (!cutter->stream.archive) IDM_TRY(open_file(cutter, error));
    bool ended = false;
    IDM_TRY(cut_piece(cutter, out, &ended, error));
    return ended ? close_file(cutter, error) : IDM_OK;
}
