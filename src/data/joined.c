#include "data/joined.h"

#include "data/packed.h"

static int64_t position_of(const idm_joined *joined, idm_split split, int64_t sample) {
    if (!idm_joined_draws(joined, split)) return joined->starts[split] + sample;
    return idm_division_position(&joined->division, split, sample);
}

typedef struct file_row {
    const idm_mapped *file;
    int64_t row;
} file_row;

static file_row row_at(const idm_joined *joined, int64_t position) {
    const idm_stretch *low = joined->stretches;
    for (int64_t count = joined->stretch_count; count > 1; count -= count / 2)
        low += low[count / 2].position <= position ? count / 2 : 0;
    return (file_row){low->file, low->first_row + position - low->position};
}

/* A fault in a file that has changed is only a symptom, so the change is reported instead. */
static idm_status check_row(file_row at, idm_buffer *copies, idm_error *error) {
    const idm_status status = at.file->ops->check(at.file, at.row, copies, error);
    if (status == IDM_ERR_DATA) IDM_TRY(at.file->ops->check_unchanged(at.file, error));
    return status;
}

/* Separate loops, so that the cache misses overlap. Leaves each sample's position. */
static idm_status joined_locate(const idm_source *source, const idm_selection *selection,
                                idm_error *error) {
    const idm_joined *joined = (const idm_joined *)source;
    for (int64_t i = 0; i < selection->count; i++) {
        selection->samples[i] = position_of(joined, selection->split, selection->samples[i]);
        const file_row at = row_at(joined, selection->samples[i]);
        at.file->ops->prefetch(at.file, at.row);
    }
    idm_buffer copies = *selection->copies; /* other threads' buffers share its cache line */
    copies.size = 0;
    idm_status status = IDM_OK;
    for (int64_t i = 0; i < selection->count && status == IDM_OK; i++)
        status = check_row(row_at(joined, selection->samples[i]), &copies, error);
    *selection->copies = copies;
    return status;
}

static int64_t count_copied_ids(const idm_source *source, const idm_selection *selection) {
    (void)source;
    const char *sample = selection->copies->bytes;
    int64_t ids = 0;
    for (int64_t i = 0; i < selection->count; i++, sample += idm_load_u32(sample))
        ids += idm_packed_ids(sample);
    return ids;
}

static void fill_from_copies(const idm_source *source, const idm_selection *selection, int64_t row,
                             int64_t first_id, const idm_batch *batch) {
    const idm_config *config = ((const idm_joined *)source)->config;
    const char *sample = selection->copies->bytes;
    for (int64_t i = 0; i < selection->count; i++, sample += idm_load_u32(sample))
        first_id = idm_unpack_sample(config, sample, row + i, first_id, batch);
}

static int64_t joined_count_ids(const idm_source *source, const idm_selection *selection) {
    int64_t ids = 0;
    for (int64_t i = 0; i < selection->count; i++) {
        const file_row at = row_at((const idm_joined *)source, selection->samples[i]);
        ids += at.file->ops->count_ids(at.file, at.row);
    }
    return ids;
}

static void joined_fill(const idm_source *source, const idm_selection *selection, int64_t row,
                        int64_t first_id, const idm_batch *batch) {
    for (int64_t i = 0; i < selection->count; i++) {
        const file_row at = row_at((const idm_joined *)source, selection->samples[i]);
        at.file->ops->prefetch(at.file, at.row);
    }
    for (int64_t i = 0; i < selection->count; i++) {
        const file_row at = row_at((const idm_joined *)source, selection->samples[i]);
        first_id = at.file->ops->fill(at.file, at.row, row + i, first_id, batch);
    }
}

static void joined_read_numbers(const idm_source *source, int64_t sample, int64_t first,
                                int64_t count, float *out) {
    const idm_joined *joined = (const idm_joined *)source;
    const file_row at = row_at(joined, position_of(joined, IDM_TRAIN, sample));
    at.file->ops->read_numbers(at.file, at.row, first, count, out);
}

bool idm_joined_is_portable(const idm_joined *joined) {
    for (int64_t i = 0; i < joined->stretch_count; i++)
        if (!joined->stretches[i].file->portable) return false;
    return true;
}

idm_status idm_joined_copy(const idm_joined *joined, idm_split split, int64_t sample, bool portable,
                           idm_buffer *out, idm_error *error) {
    const file_row at = row_at(joined, position_of(joined, split, sample));
    out->size = 0;
    if (!portable) return check_row(at, out, error);
    const idm_status status = at.file->ops->copy_portable(at.file, at.row, out, error);
    if (status == IDM_ERR_DATA) IDM_TRY(at.file->ops->check_unchanged(at.file, error));
    return status;
}

idm_status idm_joined_hash(const idm_joined *joined, idm_split split, int64_t sample,
                           idm_buffer *scratch, uint64_t *hash, idm_error *error) {
    const file_row at = row_at(joined, position_of(joined, split, sample));
    scratch->size = 0;
    IDM_TRY(check_row(at, scratch, error));
    *hash =
        at.file->ops->hash ? at.file->ops->hash(at.file, at.row) : idm_packed_hash(scratch->bytes);
    return IDM_OK;
}

static idm_status joined_check_unchanged(const idm_source *source, idm_error *error) {
    const idm_joined *joined = (const idm_joined *)source;
    for (int64_t i = 0; i < joined->stretch_count; i++) {
        const idm_mapped *file = joined->stretches[i].file;
        IDM_TRY(file->ops->check_unchanged(file, error));
    }
    return IDM_OK;
}

static void close_file(idm_mapped *file) {
    if (file) file->ops->close(file);
}

static void joined_destroy(idm_source *source) {
    idm_joined *joined = (idm_joined *)source;
    for (int64_t i = 0; i < joined->stretch_count; i++) close_file(joined->stretches[i].file);
    free(joined->stretches);
    free(joined->division.before);
    free(joined);
}

idm_joined *idm_joined_create(const idm_config *config) {
    static const idm_source_ops in_place = {.destroy = joined_destroy,
                                            .locate = joined_locate,
                                            .count_ids = joined_count_ids,
                                            .fill = joined_fill,
                                            .read_numbers = joined_read_numbers,
                                            .check_unchanged = joined_check_unchanged};
    static const idm_source_ops copying = {.destroy = joined_destroy,
                                           .locate = joined_locate,
                                           .count_ids = count_copied_ids,
                                           .fill = fill_from_copies,
                                           .read_numbers = joined_read_numbers,
                                           .check_unchanged = joined_check_unchanged};
    const idm_source_ops *ops = config->data.format == IDM_FORMAT_PREPARED ? &copying : &in_place;
    idm_joined *joined = malloc(sizeof *joined);
    if (joined)
        *joined = (idm_joined){
            .base = {.ops = ops}, .config = config, .division = idm_division_of(&config->data)};
    return joined;
}

/* `seen` counts the rows of the entry's files so far. */
static void cut_to_rows(idm_stretch *stretch, const idm_file_config *entry, int64_t *seen) {
    const int64_t from = idm_max(entry->from - *seen, 0);
    const int64_t to = entry->to < 0 ? stretch->count : idm_min(entry->to - *seen, stretch->count);
    *seen += stretch->count;
    if (to - from == stretch->count) return;
    *stretch = (idm_stretch){.file = stretch->file,
                             .first_row = stretch->first_row + from,
                             .count = idm_max(to - from, 0)};
}

/* Takes over the stretch's file, unless it fails. */
static idm_status append(idm_joined *joined, idm_stretch stretch, idm_error *error) {
    idm_stretch *all =
        realloc(joined->stretches, (size_t)(joined->stretch_count + 1) * sizeof stretch);
    if (!all) return idm_out_of_memory(error, "the list of files");
    joined->stretches = all;
    if (joined->base.samples[stretch.split] == 0) joined->starts[stretch.split] = joined->rows;
    stretch.position = joined->rows;
    all[joined->stretch_count++] = stretch;
    joined->rows += stretch.count;
    joined->base.samples[stretch.split] += stretch.count;
    return IDM_OK;
}

idm_status idm_join_entry(idm_joined *joined, idm_split split, const idm_file_config *entry,
                          idm_stretch_opener *opener, void *context, idm_error *error) {
    idm_file_list files;
    idm_status status = idm_list_entry(joined->config->data.format, split, entry, &files, error);
    int64_t seen = 0;
    for (int64_t i = 0; i < files.count && status == IDM_OK; i++) {
        idm_stretch stretch = {0};
        status = opener(context, files.items[i].path, &stretch, error);
        cut_to_rows(&stretch, entry, &seen);
        stretch.split = split;
        stretch.place = entry->place;
        if (status == IDM_OK && stretch.count > 0) status = append(joined, stretch, error);
        if (status != IDM_OK || stretch.count == 0) close_file(stretch.file);
    }
    idm_file_list_release(&files);
    if (status != IDM_OK || seen >= entry->to) return status;
    return idm_fail(error, IDM_ERR_DATA, "%s: data.%s: rows end at %lld, but %s has %lld samples",
                    entry->place, idm_split_name(split), (long long)entry->to, entry->path,
                    (long long)seen);
}
