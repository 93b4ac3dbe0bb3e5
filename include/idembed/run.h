/* A whole training run into a directory: what `idembed train` does. */
#ifndef IDEMBED_RUN_H
#define IDEMBED_RUN_H

#include "idembed/tables.h"
#include "idembed/trainer.h"

IDM_BEGIN_C

/* Later versions may add kinds; ignore those you do not know. */
typedef enum idm_event_kind {
    IDM_EVENT_WARNING = 0,    /* `text` says what slows the run, lets its bits vary or is missing */
    IDM_EVENT_START = 1,      /* `text` says what the run runs on, or what is scored */
    IDM_EVENT_STEP = 2,       /* `loss` is the step's; the next step may be queued already */
    IDM_EVENT_EVALUATION = 3, /* `text` is the split, `evaluation` one task's result */
    IDM_EVENT_SAVED = 4,      /* the run's last save; `text` is the checkpoint's path */
    IDM_EVENT_CHECKPOINT = 5, /* an earlier save, with the same `text` */
    IDM_EVENT_NOTE = 6, /* `text` says where the run resumes or stops, or that it has no work */
    IDM_EVENT_BEST = 7, /* after the last save: `text` gives the best model and its figures */
    IDM_EVENT_TABLE = 8 /* once at the end, for each keyed table: `text` is its name */
} idm_event_kind;

/* Valid during the call only. Later versions may add fields at the end. */
typedef struct idm_event {
    idm_event_kind kind;
    const char *text;
    const idm_evaluation *evaluation;
    int64_t step, steps_planned;
    double loss;
    double samples_per_second, seconds_left; /* 0 until they are known */
    /* The next three are set by idm_evaluate and idm_predict alone. */
    const char *const *files; /* that the samples come from */
    size_t file_count;
    int64_t
        held_out; /* 1 if the run held them out, 0 if it trained on some, -1 if that is unknown */
    /* With IDM_EVENT_TABLE. The inference counts are those of the samples that were scored last. */
    const idm_key_counts *key_counts;
} idm_event;

/* The numbers are the same on all ranks. */
typedef struct idm_run_options {
    size_t size;
    const char *directory; /* made if missing; the same for all ranks, and shared by them */
    int64_t overwrite;     /* not 0: a checkpoint there may be replaced */
    void (*on_event)(const idm_event *event, void *context); /* called on rank 0; may be NULL */
    void *context;
    /* Not 0: continues from the directory's checkpoint, starts at step 0 without one, and changes
     * nothing if no step is left. It excludes `overwrite`. */
    int64_t resume;
    int64_t checkpoint_every; /* also saves after every multiple of this step, unless it is 0 */
    int64_t stop_after;       /* saves and returns IDM_OK after this step; 0: after the last */
    int64_t no_trace;         /* not 0: computes no digests, and writes no trace.jsonl */
    /* Called on every rank between steps, with `context`; may be NULL. Once it returns not 0 on any
     * rank, all finish the step that is queued, save, and return IDM_STOPPED, unless that is their
     * last step anyway. The library installs no handler for such signals: let yours set a flag for
     * this to read. */
    int (*should_stop)(void *context);
    /* Also saves after so many seconds, or later if saving would take over 5% of the time. 0 means
     * 600, or with `checkpoint_every` no such save. */
    int64_t checkpoint_seconds;
} idm_run_options;

/* Collective: trains as the config says, and writes checkpoint.safetensors, metrics.jsonl,
 * trace.jsonl and run.json. With train.patience it also keeps best.safetensors. Where it was
 * stopped or killed and resumed changes no byte of any but run.json. It is finished after its last
 * step, at train.target_auc, or when train.patience is used up. Unless `trainer_options` names
 * another, the directory is also the one to spill to.
 *
 * `trainer_options` may be NULL, and has no `resume_from`; no argument is kept. Returns
 * IDM_ERR_INVALID if another run is writing to the directory. */
IDM_API IDM_NODISCARD idm_status idm_run(const idm_config *config, idm_comm *comm,
                                         const idm_trainer_options *trainer_options,
                                         const idm_run_options *options, idm_error *error);

IDM_END_C

#endif
