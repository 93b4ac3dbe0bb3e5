#include "run/best.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "idembed/checkpoint.h"

bool idm_best_files_name(idm_best_files *files, const char *directory) {
    files->path = idm_format("%s/" IDM_BEST_FILE, directory);
    files->partial_path = idm_format("%s/" IDM_BEST_FILE ".partial", directory);
    files->earlier_path = idm_format("%s/" IDM_EARLIER_BEST_FILE, directory);
    return files->path && files->partial_path && files->earlier_path;
}

void idm_best_files_release(idm_best_files *files) {
    free(files->path);
    free(files->partial_path);
    free(files->earlier_path);
}

int64_t idm_step_of_file(const char *path) {
    idm_checkpoint_file *file = NULL;
    const int64_t step =
        idm_checkpoint_open(path, &file, NULL) == IDM_OK ? idm_checkpoint_number(file, "step") : -1;
    idm_checkpoint_close(file);
    return step;
}

int64_t idm_best_step(const idm_best_files *files) { return idm_step_of_file(files->path); }

/* Another best than the wanted one may only go if it is older, or the checkpoint's twin. */
bool idm_best_is_at_hand(const idm_best_files *files, idm_best_wish wish) {
    const int64_t kept = idm_best_step(files);
    if (kept == wish.best) return true;
    if (wish.best == wish.saved) return kept < wish.saved;
    return (kept < 0 || kept == wish.saved) && idm_step_of_file(files->earlier_path) == wish.best;
}

static idm_status remove_file(const char *path, idm_error *error) {
    return idm_written(unlink(path) == 0 || errno == ENOENT ? 0 : errno, path, error);
}

static idm_status move(const char *from, const char *to, idm_error *error) {
    return idm_written(idm_replace_file(from, to), to, error);
}

idm_status idm_best_put_in_place(const idm_best_files *files, idm_best_wish wish,
                                 const char *checkpoint, bool *must_save, idm_error *error) {
    const int64_t kept = idm_best_step(files);
    const bool needs_earlier = wish.best == wish.saved && !wish.on_schedule;
    *must_save = false;
    IDM_TRY(remove_file(files->partial_path, error));
    if (kept != wish.best && wish.best != wish.saved)
        return wish.best < 0 ? remove_file(files->path, error)
                             : move(files->earlier_path, files->path, error);
    if (!needs_earlier) IDM_TRY(remove_file(files->earlier_path, error));
    if (kept == wish.best) return IDM_OK;
    if (needs_earlier && kept >= 0) IDM_TRY(move(files->path, files->earlier_path, error));
    *must_save =
        linkat(AT_FDCWD, checkpoint, AT_FDCWD, files->partial_path, AT_SYMLINK_FOLLOW) != 0;
    return *must_save ? IDM_OK : move(files->partial_path, files->path, error);
}
