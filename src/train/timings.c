#include "train/timings.h"

const char *const idm_phase_names[IDM_PHASE_COUNT] = {"data",
                                                      "embedding_forward",
                                                      "dense_forward",
                                                      "dense_backward",
                                                      "embedding_backward",
                                                      "dense_update",
                                                      "wait",
                                                      "trace"};

double idm_samples_per_second(const idm_timings *timings) {
    double seconds = 0.0;
    for (int phase = 0; phase < IDM_PHASE_COUNT; phase++) seconds += timings->phases[phase];
    return seconds > 0.0 ? (double)timings->samples / seconds : 0.0;
}

json_t *idm_bytes_by_phase(const int64_t bytes[IDM_PHASE_COUNT]) {
    json_t *phases = json_object();
    for (int phase = 0; phase < IDM_PHASE_COUNT; phase++)
        json_object_set_new(phases, idm_phase_names[phase], json_integer(bytes[phase]));
    return phases;
}
