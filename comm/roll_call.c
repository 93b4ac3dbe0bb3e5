#include "comm/roll_call.h"

#include <math.h>

#include "base/error.h"

#define NOTICE_SECONDS 30.0

enum {
    REPORTS_PER_NOTICE = 6,
    MISSED_REPORTS = 3, /* make a rank silent */
    TIMEOUTS_WHILE_BUSY = 20
};

/* In the order in which a notice prefers them. */
typedef enum lateness { SILENT, STUCK, BUSY, NOT_LATE } lateness;

typedef struct survey {
    lateness worst;
    int late_rank, late_count; /* the lowest rank that is that late, and how many are */
    int waiter;                /* the lowest rank that waits, or -1 */
    bool speaks;
    double silence; /* the longest of any rank during this stall */
} survey;

static double first_notice(const idm_roll_call *roll) {
    return roll->timeout > 0.0 ? fmin(NOTICE_SECONDS, roll->timeout / 2.0) : NOTICE_SECONDS;
}

double idm_roll_call_interval(const idm_roll_call *roll) {
    return first_notice(roll) / REPORTS_PER_NOTICE;
}

void idm_roll_call_hear(idm_roll_call *roll, int rank, const idm_rank_report *report, double now) {
    roll->entries[rank] = (idm_roll_entry){*report, now};
    if (rank == roll->rank) return;
    if (report->state == IDM_RANK_MOVES) roll->moved_at = now;
    if (report->state == IDM_RANK_BUSY) roll->busy_at = now;
}

static lateness lateness_of(const idm_roll_call *roll, const idm_roll_entry *entry, double now) {
    if (now - entry->heard_at > MISSED_REPORTS * idm_roll_call_interval(roll)) return SILENT;
    if (entry->report.state == IDM_RANK_STUCK) return STUCK;
    return entry->report.state == IDM_RANK_BUSY ? BUSY : NOT_LATE;
}

static survey survey_ranks(const idm_roll_call *roll, double now) {
    survey s = {.worst = NOT_LATE, .waiter = -1, .speaks = true};
    for (int rank = roll->size - 1; rank >= 0; rank--) {
        const idm_roll_entry *entry = &roll->entries[rank];
        const lateness late = lateness_of(roll, entry, now);
        if (late < s.worst) s.worst = late, s.late_count = 0;
        if (late == s.worst) s.late_rank = rank, s.late_count++;
        s.silence = fmax(s.silence, now - fmax(entry->heard_at, roll->stalled_at));
        if (late == SILENT) continue;
        if (entry->report.state == IDM_RANK_WAITS) s.waiter = rank;
        if (rank < roll->rank && idm_is_stalled(entry->report.state)) s.speaks = false;
    }
    return s;
}

static void describe(const idm_roll_call *roll, const survey *s, double seconds, idm_error *text) {
    const char *waiting = roll->entries[s->waiter < 0 ? roll->rank : s->waiter].report.place;
    if (s->worst == NOT_LATE) {
        idm_describe(text, "all ranks have waited %.0f s %s, for the network or a GPU", seconds,
                     waiting);
        return;
    }
    const char *verb = s->late_count == 1 ? "is" : "are";
    idm_describe(text, "rank %d on %s", s->late_rank, roll->hosts[s->late_rank]);
    if (s->late_count > 1) idm_describe(text, "%s and %d more", text->message, s->late_count - 1);
    if (s->worst == SILENT)
        idm_describe(text, "%s %s not answering; the others have waited %.0f s %s", text->message,
                     verb, seconds, waiting);
    else
        idm_describe(text, "%s %s still %s; that has taken %.0f s", text->message, verb,
                     roll->entries[s->late_rank].report.place, seconds);
}

/* Without reports every waiting rank speaks for itself, and nothing excuses a long wait. */
static idm_finding judge_alone(idm_roll_call *roll, double now, idm_error *text) {
    const double seconds = now - roll->stalled_at;
    const bool times_out = roll->timeout > 0.0 && seconds >= roll->timeout;
    if (!times_out && seconds < fmax(first_notice(roll), 2.0 * roll->noticed))
        return IDM_NOTHING_TO_SAY;
    roll->noticed = seconds;
    idm_describe(text, "%srank %d on %s has waited %.0f s for the others %s",
                 times_out ? "timed out: " : "", roll->rank, roll->hosts[roll->rank], seconds,
                 roll->entries[roll->rank].report.place);
    return times_out ? IDM_TIMEOUT : IDM_NOTICE;
}

idm_finding idm_roll_call_judge(idm_roll_call *roll, double now, idm_error *text) {
    if (roll->hears_nobody) return judge_alone(roll, now, text);
    const survey s = survey_ranks(roll, now);
    const double standstill = now - fmax(roll->stalled_at, roll->moved_at);
    const double unexcused = fmax(s.silence, fmin(standstill, now - roll->busy_at));
    const double seconds = fmax(standstill, s.silence);
    const double limit = roll->timeout + (s.speaks ? 0.0 : first_notice(roll));
    if (roll->timeout > 0.0 && fmax(unexcused, standstill / TIMEOUTS_WHILE_BUSY) >= limit) {
        describe(roll, &s, seconds, text);
        idm_describe(text, "timed out: %s", text->message);
        return IDM_TIMEOUT;
    }
    /* Where all ranks are in one long computation, nobody is late. */
    const bool someone_is_late = s.waiter >= 0 || s.worst == SILENT;
    if (!s.speaks || !someone_is_late || seconds < fmax(first_notice(roll), 2.0 * roll->noticed))
        return IDM_NOTHING_TO_SAY;
    roll->noticed = seconds;
    describe(roll, &s, seconds, text);
    return IDM_NOTICE;
}
