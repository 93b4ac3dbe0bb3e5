/* Keeps best.safetensors, which is the checkpoint of a run's best step. All functions are local.
 *
 * A step that gains is saved first as the run's checkpoint, which then gets the second name. So the
 * best is never of a later step than the checkpoint, and after a kill either the old best still
 * stands or the checkpoint is the new one.
 *
 * The evaluation after the last step may be off the schedule, and is then dropped if the run is
 * extended. So if it gains, the best before it stays too, under a hidden name. */
#ifndef IDM_RUN_BEST_H
#define IDM_RUN_BEST_H

#include <stdbool.h>
#include <stdint.h>

#include "base/files.h"
#include "idembed/status.h"

#define IDM_EARLIER_BEST_FILE ".earlier-" IDM_BEST_FILE

/* Start it zeroed. */
typedef struct idm_best_files {
    char *path, *partial_path, *earlier_path;
} idm_best_files;

/* It gives false without memory. Release the files either way. */
bool idm_best_files_name(idm_best_files *files, const char *directory);
void idm_best_files_release(idm_best_files *files);

/* Steps, as the logs and the checkpoint give them. */
typedef struct idm_best_wish {
    int64_t best; /* -1 for none */
    int64_t saved;
    bool on_schedule; /* an evaluation after step `saved` is */
} idm_best_wish;

/* The step in a file's metadata; -1 if the file is missing or damaged. */
int64_t idm_step_of_file(const char *path);

/* The step of best.safetensors; -1 if it is missing or damaged. */
int64_t idm_best_step(const idm_best_files *files);

/* Whether the files, with the checkpoint, still have what idm_best_put_in_place needs. */
bool idm_best_is_at_hand(const idm_best_files *files, idm_best_wish wish);

/* Makes best.safetensors the one of `wish.best`. Where the file system has no hard links, it sets
 * `must_save` instead, and the caller saves its state there. */
IDM_NODISCARD idm_status idm_best_put_in_place(const idm_best_files *files, idm_best_wish wish,
                                               const char *checkpoint, bool *must_save,
                                               idm_error *error);

#endif
