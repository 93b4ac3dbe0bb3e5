#include "tools/scratch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/integers.h"

enum { REMOVAL_TRIES = 3 };

static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
static struct sigaction earlier_actions[IDM_COUNT_OF(endings)];
static idm_scratch doomed;

static void remove_entry(int parent, const char *name);

/* readdir allocates, which a signal handler must not. */
static void empty_directory(int directory) {
    _Alignas(struct dirent64) char entries[2048];
    for (long got = 0; (got = syscall(SYS_getdents64, directory, entries, sizeof entries)) > 0;)
        for (long at = 0; at < got;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
                remove_entry(directory, entry->d_name);
            at += entry->d_reclen;
        }
}

/* It tries again because the other ranks may still be writing when a signal comes. */
static void remove_entry(int parent, const char *name) {
    if (unlinkat(parent, name, 0) == 0) return;
    for (int attempt = 0; attempt < REMOVAL_TRIES; attempt++) {
        const int directory = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (directory < 0) return;
        empty_directory(directory);
        close(directory);
        if (unlinkat(parent, name, AT_REMOVEDIR) == 0) return;
    }
}

void idm_remove_tree(const char *path) { remove_entry(AT_FDCWD, path); }

static void remove_and_end(int number) {
    idm_remove_tree(doomed.path);
    raise(number);
}

static void remove_on_signals(const idm_scratch *scratch) {
    doomed = *scratch;
    struct sigaction action = {.sa_handler = remove_and_end, .sa_flags = (int)SA_RESETHAND};
    sigfillset(&action.sa_mask);
    for (int i = 0; i < IDM_COUNT_OF(endings); i++)
        if (sigaction(endings[i], NULL, &earlier_actions[i]) == 0 &&
            earlier_actions[i].sa_handler != SIG_IGN)
            sigaction(endings[i], &action, NULL);
}

static idm_status make(const char *parent, idm_scratch *scratch, idm_error *error) {
    const int length = snprintf(scratch->path, sizeof scratch->path, "%s/idembed-XXXXXX", parent);
    errno = *parent ? ENAMETOOLONG : ENOENT;
    if (*parent && length < IDM_SIZE_OF(scratch->path) && mkdtemp(scratch->path)) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "%s: cannot hold the scratch files: %s; choose another with --scratch DIR",
                    parent, strerror(errno));
}

static idm_status check_shared(const idm_comm *comm, const char *path, idm_error *error) {
    if (access(path, W_OK | X_OK) == 0) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "%s: rank %d cannot write there (%s); choose a directory that all ranks share "
                    "with --scratch DIR",
                    path, comm->rank, strerror(errno));
}

static const char *default_parent(const idm_comm *comm) {
    const char *temporary = getenv("TMPDIR");
    if (comm->local_size < comm->size) return ".";
    return temporary && *temporary ? temporary : "/tmp";
}

idm_status idm_scratch_create(idm_comm *comm, const char *parent, bool keep, idm_scratch *scratch,
                              idm_error *error) {
    *scratch = (idm_scratch){.is_mine = false};
    idm_status status = IDM_OK;
    if (comm->rank == 0) {
        status = make(parent ? parent : default_parent(comm), scratch, error);
        scratch->is_mine = status == IDM_OK && !keep;
    }
    IDM_TRY(idm_agree(comm, status, error));
    IDM_TRY(idm_comm_broadcast(comm, scratch->path, sizeof scratch->path, 0, error));
    /* On every rank, because mpirun kills the rest as soon as one has ended. */
    scratch->is_guarded = !keep;
    if (scratch->is_guarded) remove_on_signals(scratch);
    return idm_agree(comm, check_shared(comm, scratch->path, error), error);
}

void idm_scratch_remove(idm_scratch *scratch) {
    if (scratch->is_mine) idm_remove_tree(scratch->path);
    for (int i = 0; scratch->is_guarded && i < IDM_COUNT_OF(endings); i++)
        sigaction(endings[i], &earlier_actions[i], NULL);
    scratch->is_mine = scratch->is_guarded = false;
}
