#include "data/shares.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include "comm/comm.h"

enum {
    STRETCH_PIECES = 32, /* or, if that is more, this many for each thread: */
    STRETCH_PIECES_PER_THREAD = 8,
    LEAST_CUT_PIECES =
        2,           /* in a smaller file, reading its start twice costs more than a cut gains */
    COMPRESSION = 4, /* roughly the text in a byte of a file that cannot be cut */
    WAVES_IN_VIEW = 8,
    DEALING_SPEED = 4 /* roughly the ranks that one can keep busy with what it decompresses */
};

idm_status idm_ranks_share_files(idm_comm *comm, const idm_file_list *list, idm_text_file *files,
                                 bool *shared, idm_error *error) {
    uint64_t hash = 0;
    for (int64_t i = 0; list && i < list->count; i++) {
        const char *path = list->items[i].path;
        idm_file_stamp stamp = {0};
        (void)idm_stamp_file(-1, path, true, &stamp);
        hash = idm_hash_stamp(&stamp, XXH3_64bits_withSeed(path, strlen(path), hash));
        if (files) files[i].stamp = stamp;
    }
    int64_t least[] = {list != NULL, (int64_t)hash, (int64_t)~hash};
    IDM_TRY(idm_comm_minimum(comm, least, (int)IDM_COUNT_OF(least), error));
    *shared = least[0] && least[1] == ~least[2];
    return IDM_OK;
}

/* Each rank looks into its share of the files. */
static idm_status find_units(idm_shares *s, int64_t *units, const char *encoding,
                             idm_error *error) {
    const int64_t count = s->list->count;
    for (int64_t i = 0; i < count; i++) {
        units[i] = INT64_MAX;
        if (i % s->comm->size != s->comm->rank) continue;
        units[i] = s->files[i].stamp.is_regular ? idm_code_unit_of(s->list->items[i].path, encoding)
                                                : IDM_UNCUT;
    }
    IDM_TRY(idm_comm_minimum(s->comm, units, (int)count, error));
    for (int64_t i = 0; i < count; i++) s->files[i].unit = (idm_code_unit)units[i];
    return IDM_OK;
}

idm_status idm_shares_init(idm_shares *shares, const idm_file_list *list, const char *encoding,
                           int64_t piece_bytes, int64_t threads, idm_comm *comm, idm_error *error) {
    const int64_t pieces = idm_max(STRETCH_PIECES, STRETCH_PIECES_PER_THREAD * threads);
    *shares = (idm_shares){.comm = comm,
                           .list = list,
                           .piece_bytes = piece_bytes,
                           .stretch_bytes = pieces * piece_bytes};
    if (comm->size == 1) return IDM_OK;
    const int64_t count = list ? list->count : 0;
    idm_text_file *files = idm_calloc(count, sizeof *files);
    int64_t *units = idm_calloc(count, sizeof *units);
    shares->bounds = idm_calloc(comm->size + 1, sizeof *shares->bounds);
    const bool has_memory = files && units && shares->bounds;
    idm_status status =
        idm_agree(comm, has_memory ? IDM_OK : idm_out_of_memory(error, "the list of files"), error);
    bool shared = false;
    if (status == IDM_OK) status = idm_ranks_share_files(comm, list, files, &shared, error);
    if (shared && list) {
        for (int64_t i = 0; i < count; i++) files[i].fd = -1;
        shares->files = files;
        status = find_units(shares, units, encoding, error);
    } else {
        free(files);
    }
    free(units);
    return status;
}

static void close_file(idm_text_file *file) {
    if (file->fd >= 0) close(file->fd);
    file->fd = -1;
}

void idm_shares_release(idm_shares *shares) {
    for (int64_t i = 0; shares->files && i < shares->list->count; i++)
        close_file(&shares->files[i]);
    free(shares->files);
    free(shares->bounds);
}

/* Estimates the text from a place to the end of its file. */
static int64_t text_after(const idm_shares *s, idm_place at) {
    const idm_text_file *file = &s->files[at.file];
    return file->unit == IDM_UNCUT ? COMPRESSION * file->stamp.size : file->stamp.size - at.offset;
}

/* An entry with `rows` counts samples through its files, so it shares a wave with no other. */
static bool may_share_wave(const idm_shares *s, int64_t first, int64_t file) {
    const idm_file_config *one = s->list->items[first].entry, *other = s->list->items[file].entry;
    return s->files[file].stamp.is_regular && (one == other || (one->to < 0 && other->to < 0));
}

/* Lowers `stop` to the end of the files that this wave and the next few can have, and returns their
 * text. */
static int64_t look_ahead(const idm_shares *s, idm_place from, int64_t *stop) {
    const int64_t ranks = s->comm->size, enough = WAVES_IN_VIEW * ranks * s->stretch_bytes;
    int64_t text = 0;
    idm_place at = from;
    for (; at.file < *stop && may_share_wave(s, from.file, at.file); at.file++, at.offset = 0) {
        if (text >= enough && at.file - from.file >= ranks) break;
        text += text_after(s, at);
    }
    *stop = at.file;
    return text;
}

/* What a wave covers. */
typedef struct load {
    bool is_last;
    int64_t text;
    int64_t largest, largest_text; /* of the files that cannot be cut */
} load;

/* Returns the end of a stretch with about `wanted` text. It mostly rounds down to whole files, or
 * in the last wave to the nearest. */
static idm_place take_stretch(const idm_shares *s, idm_place at, int64_t stop, int64_t wanted,
                              load *wave) {
    const int64_t slack = s->piece_bytes / 2;
    for (int64_t taken = 0; at.file < stop && (taken == 0 || wanted - taken > slack);) {
        const idm_text_file *file = &s->files[at.file];
        const int64_t text = text_after(s, at), room = wanted - taken;
        if (file->unit != IDM_UNCUT && file->stamp.size > LEAST_CUT_PIECES * s->piece_bytes &&
            text > room + slack) {
            wave->text += room;
            return (idm_place){at.file, at.offset + room};
        }
        if (taken > 0 && text - room > text / (wave->is_last ? 2 : 8)) break;
        if (file->unit == IDM_UNCUT && text > wave->largest_text) {
            wave->largest = at.file;
            wave->largest_text = text;
        }
        taken += text;
        wave->text += text;
        at = (idm_place){.file = at.file + 1};
    }
    return at;
}

/* The waves in view are made alike, so that the last has work for all ranks too. */
static load lay_out(idm_shares *s, idm_place from, int64_t stop) {
    const int ranks = s->comm->size;
    const int64_t text = look_ahead(s, from, &stop);
    const int64_t waves = idm_max(idm_ceil_div(text, ranks * s->stretch_bytes), 1);
    const int64_t usual = text / waves / ranks;
    load wave = {.is_last = waves == 1};
    s->bounds[0] = from;
    for (s->count = 0; s->count < ranks && s->bounds[s->count].file < stop; s->count++) {
        const int64_t share = wave.is_last ? (text - wave.text) / (ranks - s->count) : usual;
        const int64_t wanted = idm_max(share, idm_max(usual / 2, s->piece_bytes));
        s->bounds[s->count + 1] = take_stretch(s, s->bounds[s->count], stop, wanted, &wave);
    }
    return wave;
}

/* Whether the other ranks would wait so long for one file that dealing out its pieces is faster. */
static bool is_lopsided(const idm_shares *s, load wave) {
    const double speed = s->comm->size * 0.6 < DEALING_SPEED ? s->comm->size * 0.6 : DEALING_SPEED;
    return wave.largest_text > s->piece_bytes &&
           (double)wave.text < speed * (double)wave.largest_text;
}

/* Returns false if the place cuts a file that is no longer the one that was listed. */
static bool open_file(idm_shares *s, idm_place place) {
    if (place.offset == 0 || s->files[place.file].fd >= 0) return true;
    idm_text_file *file = &s->files[place.file];
    file->fd = open(s->list->items[place.file].path, O_RDONLY | O_CLOEXEC);
    idm_file_stamp now;
    return file->fd >= 0 && idm_stamp_file(file->fd, NULL, true, &now) == 0 &&
           idm_hash_stamp(&now, 0) == idm_hash_stamp(&file->stamp, 0);
}

/* Collective. All ranks open the file in which the wave ends, since any may need it for the next.
 * `replaced` gets the first file that has changed, or INT64_MAX. */
static idm_status open_files(idm_shares *s, int64_t *replaced, idm_error *error) {
    const int rank = s->comm->rank, needed[] = {rank, rank + 1, s->count};
    *replaced = INT64_MAX;
    for (int64_t i = 0; i < IDM_COUNT_OF(needed); i++) {
        const idm_place place = s->bounds[idm_min(needed[i], s->count)];
        if (!open_file(s, place)) *replaced = idm_min(*replaced, place.file);
    }
    return idm_comm_minimum(s->comm, replaced, 1, error);
}

idm_status idm_shares_plan(idm_shares *shares, idm_place from, idm_error *error) {
    while (shares->first_open < from.file) close_file(&shares->files[shares->first_open++]);
    for (int64_t stop = shares->list->count;;) {
        const load wave = lay_out(shares, from, stop);
        if (is_lopsided(shares, wave)) {
            stop = wave.largest;
            continue;
        }
        int64_t replaced = 0;
        IDM_TRY(open_files(shares, &replaced, error));
        if (replaced == INT64_MAX) return IDM_OK;
        /* Nothing of it has been used yet. One rank reads whatever is there now. */
        shares->files[replaced].unit = IDM_UNCUT;
        for (int64_t i = replaced; i < shares->list->count; i++) close_file(&shares->files[i]);
    }
}
