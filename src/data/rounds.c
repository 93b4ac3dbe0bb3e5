#include "data/rounds.h"

void idm_rounds_release(idm_rounds *rounds) {
    idm_cutter_destroy(rounds->cutter);
    idm_buffer_release(&rounds->current.pieces);
    idm_buffer_release(&rounds->next.pieces);
    for (int i = 0; i < IDM_MAX_PIECES; i++) idm_buffer_release(&rounds->parsed[i]);
}

static void cut_next_round(idm_rounds *r) {
    idm_round *round = &r->next;
    idm_round_plan *plan = &round->plan;
    round->pieces.size = plan->count = 0;
    round->status = IDM_OK;
    plan->last = idm_cutter_is_done(r->cutter);
    while (!plan->last && plan->count < r->wanted) {
        round->status = idm_cutter_next(r->cutter, &round->pieces, &round->error);
        if (round->pieces.size > plan->starts[plan->count])
            plan->starts[++plan->count] = round->pieces.size;
        plan->last = round->status != IDM_OK || idm_cutter_is_done(r->cutter);
    }
}

void idm_rounds_start(idm_rounds *rounds, const idm_text_file *files, const idm_bookmark *from,
                      idm_place end, int64_t threads) {
    idm_cutter_seek(rounds->cutter, files, from, end);
    rounds->label_file = from->place.file;
    rounds->zero_line = from->zero_line;
    rounds->minus_line = from->minus_line;
    rounds->wanted = idm_min(IDM_PIECES_PER_THREAD * threads, IDM_MAX_PIECES);
    cut_next_round(rounds);
}

void idm_rounds_advance(idm_rounds *rounds) {
    const idm_round used = rounds->current;
    rounds->current = rounds->next;
    rounds->next = used;
}

/* `index` counts from this rank's first piece. */
static idm_piece *piece_at(const idm_rounds *r, int64_t index) {
    const int64_t *starts = r->current.plan.starts + r->first_piece;
    return (idm_piece *)(r->current.pieces.bytes + starts[index] - starts[0]);
}

const idm_piece *idm_rounds_piece(const idm_rounds *rounds, int64_t piece) {
    return piece_at(rounds, piece);
}

static void round_task(void *context, int64_t task, int worker) {
    (void)worker;
    idm_rounds *r = context;
    if (task > 0)
        idm_parse_piece(r->config, piece_at(r, task - 1), &r->parsed[task - 1]);
    else if (r->wanted > 0 && !r->current.plan.last)
        cut_next_round(r);
}

idm_status idm_rounds_parse(idm_rounds *rounds, int64_t first, int64_t count, idm_error *error) {
    rounds->first_piece = first;
    for (int64_t i = 0; i < count; i++) {
        rounds->parsed[i].size = 0;
        IDM_TRY(idm_buffer_reserve(&rounds->parsed[i], sizeof(idm_parsed), error));
        rounds->parsed_bytes += piece_at(rounds, i)->text_end - piece_at(rounds, i)->text_start;
    }
    idm_threads_run(rounds->threads, count + 1, round_task, rounds);
    return IDM_OK;
}

/* With both 0 and -1 in one file, one of the two is not "no". */
static idm_status check_labels(idm_rounds *r, const idm_piece *piece, const idm_parsed *parsed,
                               idm_error *error) {
    if (piece->file != r->label_file) r->zero_line = r->minus_line = 0;
    r->label_file = piece->file;
    if (!r->zero_line) r->zero_line = parsed->zero_line;
    if (!r->minus_line) r->minus_line = parsed->minus_line;
    if (!r->zero_line || !r->minus_line) return IDM_OK;
    const bool minus_first = r->minus_line < r->zero_line;
    return idm_fail(error, IDM_ERR_DATA,
                    "%s:%lld: column %lld (%s): the label is %d, but %d on line %lld; use 0 and 1, "
                    "or -1 and 1",
                    idm_piece_path(piece), (long long)idm_max(r->zero_line, r->minus_line),
                    (long long)piece->positions[IDM_LABEL_INPUT] + 1, r->config->tasks->label,
                    minus_first ? 0 : -1, minus_first ? -1 : 0,
                    (long long)idm_min(r->zero_line, r->minus_line));
}

idm_status idm_rounds_check(idm_rounds *rounds, int64_t piece, const idm_parsed *parsed,
                            idm_error *error) {
    IDM_TRY(check_labels(rounds, piece_at(rounds, piece), parsed, error));
    if (parsed->status == IDM_OK) return IDM_OK;
    return idm_fail(error, parsed->status, "%s", parsed->error.message);
}

idm_bookmark idm_rounds_bookmark(const idm_rounds *rounds) {
    idm_bookmark bookmark = idm_cutter_bookmark(rounds->cutter);
    if (bookmark.place.offset > 0) {
        bookmark.zero_line = rounds->zero_line;
        bookmark.minus_line = rounds->minus_line;
    }
    return bookmark;
}
