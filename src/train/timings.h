/* The time that a trainer's steps take, and the bytes that they send, by phase. */
#ifndef IDM_TRAIN_TIMINGS_H
#define IDM_TRAIN_TIMINGS_H

#include <jansson.h>
#include <stdint.h>

/* On a GPU the other phases only queue work, and IDM_PHASE_WAIT holds the time that it takes. */
typedef enum idm_phase {
    IDM_NO_PHASE = -1,
    IDM_PHASE_DATA,
    IDM_PHASE_EMBEDDING_FORWARD,
    IDM_PHASE_DENSE_FORWARD,
    IDM_PHASE_DENSE_BACKWARD,
    IDM_PHASE_EMBEDDING_BACKWARD,
    IDM_PHASE_DENSE_UPDATE,
    IDM_PHASE_WAIT,
    IDM_PHASE_TRACE,
    IDM_PHASE_COUNT
} idm_phase;

typedef struct idm_timings {
    int64_t steps, samples;
    double phases[IDM_PHASE_COUNT];
    int64_t sent_bytes[IDM_PHASE_COUNT]; /* by this rank */
    double mark;                         /* when the current phase began */
    int64_t bytes_mark;                  /* and the comm's count then */
} idm_timings;

extern const char *const idm_phase_names[IDM_PHASE_COUNT];

/* Returns an object with the phases' names as its keys; NULL without memory. */
json_t *idm_bytes_by_phase(const int64_t bytes[IDM_PHASE_COUNT]);

/* The rate over the steps that the timings cover; 0 without any. */
double idm_samples_per_second(const idm_timings *timings);

#endif
