#include "comm/place.h"

#include <inttypes.h>
#include <stdio.h>

bool idm_place_is_timed(const idm_place_in_work *place) {
    return place->phase || place->activity >= IDM_STARTING_DEVICE;
}

void idm_describe_place(const idm_place_in_work *place, idm_rank_report *report) {
    static const char *const names[] = {
        [IDM_WORKING] = "busy",           [IDM_READING_DATA] = "reading the data",
        [IDM_SAVING] = "saving",          [IDM_STARTING_DEVICE] = "starting the devices",
        [IDM_TRAINING] = "between steps", [IDM_EVALUATING] = "evaluating"};
    const idm_activity activity = place->activity;
    const char *phase = place->phase;
    const int64_t step = place->step;
    const bool waits = report->state == IDM_RANK_WAITS;
    const char *prefix = waits ? "while " : "";
    char *text = report->place;
    const size_t size = sizeof report->place;
    if (phase && activity == IDM_TRAINING)
        snprintf(text, size, "in step %" PRId64 " (%s)", step, phase);
    else if (phase)
        snprintf(text, size, "%s%s (%s)", prefix, names[IDM_EVALUATING], phase);
    else if (waits && (activity == IDM_WORKING || activity == IDM_TRAINING))
        snprintf(text, size, step > 0 ? "after step %" PRId64 : "outside a step", step);
    else
        snprintf(text, size, step > 0 ? "%s%s (after step %" PRId64 ")" : "%s%s", prefix,
                 names[activity], step);
}
