/* A whole training run into a directory: what `idembed train` does. */
#ifndef IDEMBED_RUN_H
#define IDEMBED_RUN_H

#include "idembed/trainer.h"

IDM_BEGIN_C

/* Later versions may add kinds; ignore those you do not know. */
typedef enum idm_event_kind {
    IDM_EVENT_WARNING = 0,    /* `text` says what slows the run, or lets its bits vary */
    IDM_EVENT_START = 1,      /* `text` says what the run runs on */
    IDM_EVENT_STEP = 2,       /* `loss` is the step's */
    IDM_EVENT_EVALUATION = 3, /* `text` is the split, `evaluation` the result */
    IDM_EVENT_SAVED = 4       /* `text` is the checkpoint's path */
} idm_event_kind;

/* Valid during the call only. Later versions may add fields at the end. */
typedef struct idm_event {
    idm_event_kind kind;
    const char *text;
    const idm_evaluation *evaluation;
    int64_t step, steps_planned;
    double loss;
    double samples_per_second, seconds_left; /* 0 until they are known */
} idm_event;

typedef struct idm_run_options {
    size_t size;
    const char *directory; /* made if missing; the same for all ranks, and shared by them */
    int64_t overwrite;     /* not 0: a checkpoint there may be replaced */
    void (*on_event)(const idm_event *event, void *context); /* called on rank 0; may be NULL */
    void *context;
} idm_run_options;

/* Collective: trains as the config says, and writes checkpoint.safetensors, metrics.jsonl and
 * run.json. Unless `trainer_options` names another, the directory is also the one to spill to.
 * `trainer_options` may be NULL; no argument is kept. */
IDM_API IDM_NODISCARD idm_status idm_run(const idm_config *config, idm_comm *comm,
                                         const idm_trainer_options *trainer_options,
                                         const idm_run_options *options, idm_error *error);

IDM_END_C

#endif
