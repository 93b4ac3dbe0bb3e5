/* The footers tell how many rows each file has, so the rows that the config picks can be numbered
 * before any is read. In each wave every rank then gets a stretch of these positions, in the order
 * of the ranks, and reads the row groups that start in it. */
#include "data/parquet/load.h"

#include "config/names.h"
#include "data/shares.h"

enum { LEAST_STRETCH = 1 << 16 }; /* in rows, if there are enough */

/* What one rank finds out about a file, and all then learn by a minimum. */
typedef struct findings {
    int64_t rows, largest_group, stamp;
    int64_t zero_row, minus_row; /* of its first labels 0 and -1 */
} findings;

/* The rows of a file that its entry picks. */
typedef struct picked {
    int64_t from, to;
    int64_t position; /* among those of all files */
} picked;

typedef struct loader {
    const idm_parquet_reading *reading;
    idm_backlog *backlog;
    idm_comm *comm;
    idm_file_list list; /* empty on a rank that does not read */
    int readers;        /* all ranks, or only the first */
    findings *found;
    picked *picks;
    int64_t rows, first_file; /* of all picks; the first that has any still to read */
    idm_parquet_cutter *cutter;
    idm_buffer parsed[IDM_PARQUET_PIECES];
} loader;

static idm_status prepare(loader *l, idm_error *error) {

    l->found = idm_calloc(l->list.count, sizeof *l->found);
    l->picks = idm_calloc(l->list.count, sizeof *l->picks);
    if (!l->found || !l->picks) return idm_out_of_memory(error, "the list of files");
    for (int64_t i = 0; i < l->list.count; i++)
        l->found[i] = (findings){INT64_MAX, INT64_MAX, INT64_MAX, INT64_MAX, INT64_MAX};
    return idm_parquet_cutter_create(l->reading, &l->cutter, error);
}

static int64_t stamp_of(const idm_parquet_file *file) {
    return (int64_t)idm_hash_stamp(&file->stamp, (uint64_t)file->rows);
}

/* Each rank has a range of the files, so the fault of the lowest rank is the first. */
static idm_status read_footers(loader *l, idm_error *error) {
    if (l->list.count == 0) return IDM_OK;
    const int64_t end = idm_part_start(l->list.count, l->readers, l->comm->rank + 1);
    for (int64_t i = idm_part_start(l->list.count, l->readers, l->comm->rank); i < end; i++) {
        const idm_parquet_file *file = NULL;
        IDM_TRY(idm_parquet_cutter_open(l->cutter, &l->list, i, &file, error));
        findings *found = &l->found[i];
        found->rows = file->rows;
        found->stamp = stamp_of(file);
        found->largest_group = 0;
        for (int64_t g = 0; g < file->group_count; g++)
            found->largest_group =
                idm_max(found->largest_group, file->group_starts[g + 1] - file->group_starts[g]);
    }
    return IDM_OK;
}

static idm_status share_findings(loader *l, idm_error *error) {
    if (l->readers == 1) return IDM_OK;
    return idm_comm_minimum(l->comm, (int64_t *)l->found,
                            (int)(l->list.count * IDM_SIZE_OF(findings) / IDM_SIZE_OF(int64_t)),
                            error);
}

static idm_status pick_rows(loader *l, idm_error *error) {
    int64_t seen = 0; /* in the files of this entry */
    for (int64_t i = 0; i < l->list.count; i++) {
        const idm_listed_file *file = &l->list.items[i];
        const idm_file_config *entry = file->entry;
        const int64_t rows = l->found[i].rows, from = idm_min(idm_max(entry->from - seen, 0), rows);
        const int64_t to = entry->to < 0 ? rows : idm_min(idm_max(entry->to - seen, from), rows);
        l->picks[i] = (picked){from, to, l->rows};
        l->rows = idm_size_add(l->rows, to - from);
        seen = idm_size_add(seen, rows);
        if (l->rows > IDM_MAX_COUNT)
            return idm_fail(error, IDM_ERR_DATA, "%s: the files have more than 2^48 rows",
                            file->path);
        if (i + 1 < l->list.count && file[1].entry == entry) continue;
        if (seen < entry->to)
            return idm_fail(error, IDM_ERR_DATA,
                            "%s: data.%s: rows end at %lld, but %s has %lld samples", entry->place,
                            idm_split_name(file->split), (long long)entry->to, entry->path,
                            (long long)seen);
        seen = 0;
    }
    return IDM_OK;
}

/* A multiple of the largest group gives each rank as many groups, where they are alike. */
static int64_t choose_stretch(const loader *l) {
    int64_t largest = 1;
    for (int64_t i = 0; i < l->list.count; i++)
        largest =
            idm_max(largest, idm_min(l->found[i].largest_group, l->picks[i].to - l->picks[i].from));
    return idm_min(idm_round_up(LEAST_STRETCH, largest),
                   idm_max(idm_ceil_div(l->rows, l->readers), 1));
}

static void parse_task(void *context, int64_t task, int worker) {
    (void)worker;
    loader *l = context;
    idm_parse_piece(l->reading->config, idm_parquet_piece(l->cutter, task), &l->parsed[task]);
}

static idm_status parse_batch(loader *l, int64_t pieces, const idm_parquet_file *file,
                              findings *found, idm_error *error) {
    for (int64_t i = 0; i < pieces; i++) {
        l->parsed[i].size = 0;
        IDM_TRY(idm_buffer_reserve(&l->parsed[i], sizeof(idm_parsed), error));
    }
    idm_threads_run(l->reading->threads, pieces, parse_task, l);
    for (int64_t i = 0; i < pieces; i++) {
        const idm_parsed *parsed = (const idm_parsed *)l->parsed[i].bytes;
        if (parsed->status != IDM_OK) {
            IDM_TRY(idm_parquet_check_unchanged(file, error));
            return idm_fail(error, parsed->status, "%s", parsed->error.message);
        }
        if (parsed->zero_line) found->zero_row = idm_min(found->zero_row, parsed->zero_line);
        if (parsed->minus_line) found->minus_row = idm_min(found->minus_row, parsed->minus_line);
        IDM_TRY(idm_backlog_add(l->backlog, parsed, error));
    }
    return IDM_OK;
}

/* Returns the first row, from that at `position` on, at which a group's picked rows start or the
 * picked rows end. */
static int64_t next_bound(const idm_parquet_file *file, picked pick, int64_t position) {
    const int64_t row = pick.from + position - pick.position;
    if (row <= pick.from || row >= pick.to) return row <= pick.from ? pick.from : pick.to;
    return idm_min(file->group_starts[idm_parquet_group_of(file, row - 1) + 1], pick.to);
}

static idm_status read_part(loader *l, int64_t index, int64_t first, int64_t end,
                            idm_error *error) {
    const idm_parquet_file *file = NULL;
    IDM_TRY(idm_parquet_cutter_open(l->cutter, &l->list, index, &file, error));
    if (stamp_of(file) != l->found[index].stamp)
        return idm_fail(error, IDM_ERR_DATA,
                        "%s: the file was changed or replaced while the data was read; run again",
                        file->path);
    const picked pick = l->picks[index];
    IDM_TRY(idm_parquet_cutter_seek(l->cutter, next_bound(file, pick, first),
                                    next_bound(file, pick, end), error));
    for (int64_t pieces = 1; pieces > 0;) {
        IDM_TRY(idm_parquet_cutter_next(l->cutter, &pieces, error));
        IDM_TRY(parse_batch(l, pieces, file, &l->found[index], error));
    }
    return IDM_OK;
}

static idm_status read_stretch(loader *l, int64_t first, int64_t end, idm_error *error) {
    for (int64_t i = l->first_file; i < l->list.count && l->picks[i].position < end; i++) {
        const picked *pick = &l->picks[i];
        if (pick->position + pick->to - pick->from <= first)
            l->first_file = i + 1;
        else if (pick->to > pick->from)
            IDM_TRY(read_part(l, i, first, end, error));
    }
    return IDM_OK;
}

static idm_status read_waves(loader *l, idm_error *error) {
    const int64_t stretch = choose_stretch(l);
    for (int64_t at = 0, done = 0; !done;) {
        const int64_t first = at + l->comm->rank * stretch;
        IDM_TRY(idm_agree(l->comm, read_stretch(l, first, first + stretch, error), error));
        IDM_TRY(idm_backlog_commit(l->backlog, error));
        at += l->readers * stretch;
        done = at >= l->rows;
        IDM_TRY(idm_comm_minimum(l->comm, &done, 1, error));
    }
    return IDM_OK;
}

/* With both 0 and -1 in one file, one of the two is not "no". */
static idm_status check_labels(const loader *l, idm_error *error) {
    for (int64_t i = 0; i < l->list.count; i++) {
        const findings *found = &l->found[i];
        if (found->zero_row < INT64_MAX && found->minus_row < INT64_MAX)
            return idm_fail(
                error, IDM_ERR_DATA,
                "%s: the label '%s' is 0 in row %lld and -1 in row %lld; use 0 and 1, or -1 and 1",
                l->list.items[i].path, l->reading->config->tasks->label, (long long)found->zero_row,
                (long long)found->minus_row);
    }
    return IDM_OK;
}

static idm_status load(loader *l, idm_error *error) {
    idm_comm *comm = l->comm;
    idm_error own = {""};
    const idm_status listed =
        idm_list_files(&l->reading->config->data, &l->list, comm->rank == 0 ? error : &own);
    IDM_TRY(idm_agree(comm, comm->rank == 0 ? listed : IDM_OK, error));
    bool shared = false;
    IDM_TRY(idm_ranks_share_files(comm, listed == IDM_OK ? &l->list : NULL, NULL, &shared, error));
    l->readers = shared ? comm->size : 1;
    if (comm->rank >= l->readers) idm_file_list_release(&l->list);
    IDM_TRY(idm_agree(comm, prepare(l, error), error));
    IDM_TRY(idm_agree(comm, read_footers(l, error), error));
    IDM_TRY(share_findings(l, error));
    IDM_TRY(idm_agree(comm, pick_rows(l, error), error));
    IDM_TRY(read_waves(l, error));
    IDM_TRY(share_findings(l, error));
    return idm_agree(comm, check_labels(l, error), error);
}

idm_status idm_parquet_load_samples(const idm_parquet_reading *reading, idm_backlog *backlog,
                                    idm_error *error) {
    loader l = {.reading = reading, .backlog = backlog, .comm = backlog->comm};
    const idm_status status = load(&l, error);
    idm_parquet_cutter_destroy(l.cutter);
    for (int i = 0; i < IDM_PARQUET_PIECES; i++) idm_buffer_release(&l.parsed[i]);
    idm_file_list_release(&l.list);
    free(l.found);
    free(l.picks);
    return status;
}
