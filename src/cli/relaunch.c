#include "cli/relaunch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/host.h"
#include "tools/scratch.h"

#define DIRECTORY_VARIABLE "IDEMBED_VERIFY_DIRECTORY"
#define OUTCOME_PATH "%s/outcome"

enum { LAUNCHER_WORDS = 6 };

/* More than this many ranks on one host, beyond its cores, is more likely a slip than a wish. */
enum { MAX_SPARE_RANKS = 64 };

typedef struct outcome {
    idm_status status;
    int exit_status;
    idm_error error;
} outcome;

/* Any user may start any number of ranks, whose threads may use every core, and which yield while
 * they wait. Variables, unlike options, do no harm to another MPI, and give way to the user's. */
static const char *const settings[][2] = {
    {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
    {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
    {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
    {"OMPI_MCA_hwloc_base_binding_policy", "none"},
    {"OMPI_MCA_mpi_yield_when_idle", "1"},
    {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
    {"PRTE_MCA_hwloc_default_binding_policy", "none"}};

static bool find_on_path(const char *name, char path[PATH_MAX]) {
    for (const char *rest = getenv("PATH"); rest && *rest;) {
        const int length = (int)strcspn(rest, ":");
        struct stat info;
        if (length > 0 && snprintf(path, PATH_MAX, "%.*s/%s", length, rest, name) < PATH_MAX &&
            stat(path, &info) == 0 && S_ISREG(info.st_mode) && access(path, X_OK) == 0)
            return true;
        rest += length + (rest[length] == ':');
    }
    return false;
}

static _Noreturn void become_launcher(char **words, const char *directory, const sigset_t *mask) {
    for (int i = 0; i < IDM_COUNT_OF(settings); i++) setenv(settings[i][0], settings[i][1], 0);
    setenv(DIRECTORY_VARIABLE, directory, 1);
    /* mpirun would otherwise eat the input of a shell loop. */
    const int nothing = open("/dev/null", O_RDONLY);
    if (nothing > STDIN_FILENO && dup2(nothing, STDIN_FILENO) >= 0) close(nothing);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execv(words[0], words);
    perror("idembed: mpirun");
    _exit(127);
}

/* Returns the signal that ended the wait early, or 0. The ranks are gone either way. */
static int wait_for(pid_t launcher, const sigset_t *awaited, int *wait_status) {
    int ending = 0;
    while (waitpid(launcher, wait_status, WNOHANG) == 0) {
        siginfo_t info;
        const int number = sigwaitinfo(awaited, &info);
        if (number < 0 || number == SIGCHLD || ending) continue;
        ending = number;
        /* A terminal has told mpirun too, which on a second signal leaves its ranks behind. */
        if (info.si_code != SI_KERNEL) kill(launcher, SIGTERM);
    }
    return ending;
}

static idm_status run_launcher(char **words, const char *directory, int *wait_status,
                               idm_error *error) {
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    sigset_t awaited, earlier;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    for (int i = 0; i < IDM_COUNT_OF(endings); i++) {
        struct sigaction action;
        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&awaited, endings[i]);
    }
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &awaited, &earlier);
    const pid_t launcher = fork();
    if (launcher == 0) become_launcher(words, directory, &earlier);
    const int failure = errno,
              ending = launcher > 0 ? wait_for(launcher, &awaited, wait_status) : 0;
    sigprocmask(SIG_SETMASK, &earlier, NULL);
    if (ending) raise(ending);
    if (launcher > 0) return IDM_OK;
    return idm_fail(error, IDM_ERR_NOMEM, "cannot start mpirun: %s", strerror(failure));
}

static idm_status read_outcome(const char *path, const char *launcher, int wait_status,
                               idm_invocation *call, idm_error *error) {
    outcome theirs;
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const bool is_whole = fd >= 0 && idm_read_at(fd, &theirs, sizeof theirs, 0) == 0;
    if (fd >= 0) close(fd);
    if (!is_whole)
        return idm_fail(error, IDM_ERR_COMM,
                        "%s ended with %s %d before the cells were done; start it yourself, or "
                        "pass --ranks 1",
                        launcher, WIFEXITED(wait_status) ? "status" : "signal",
                        WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : WTERMSIG(wait_status));
    call->exit_status = theirs.exit_status;
    *error = theirs.error;
    return theirs.status;
}

static idm_status launch(char *launcher, idm_invocation *call, int64_t ranks, const char *directory,
                         idm_error *error) {
    char program[PATH_MAX] = "", outcome_path[PATH_MAX], count[24], host[40];
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return idm_fail(error, IDM_ERR_IO,
                        "cannot find this program's file (%s); start it with mpirun",
                        strerror(errno));
    snprintf(outcome_path, sizeof outcome_path, OUTCOME_PATH, directory);
    snprintf(count, sizeof count, "%" PRId64, ranks);
    snprintf(host, sizeof host, "localhost:%" PRId64, ranks);
    char *const first[LAUNCHER_WORDS] = {launcher, "-n", count, "-host", host, program};
    char **words = idm_calloc(LAUNCHER_WORDS + call->argc + 1, sizeof(char *));
    if (!words) return idm_out_of_memory(error, "the arguments");
    memcpy(words, first, sizeof first);
    memcpy(words + LAUNCHER_WORDS, call->argv, (size_t)call->argc * sizeof(char *));
    int wait_status = 0;
    const idm_status status = run_launcher(words, directory, &wait_status, error);
    free(words);
    return status == IDM_OK ? read_outcome(outcome_path, launcher, wait_status, call, error)
                            : status;
}

idm_status idm_relaunch(idm_invocation *call, int64_t ranks, const char *scratch_parent,
                        bool *launched, idm_error *error) {
    const idm_cores cores = idm_host_cores();
    if (ranks > idm_cores_count(&cores) + MAX_SPARE_RANKS)
        return idm_fail(error, IDM_ERR_INVALID,
                        "%" PRId64 " ranks are too many for this host's %d cores; "
                        "start them with 'mpirun -np %" PRId64 " idembed verify ...'",
                        ranks, idm_cores_count(&cores), ranks);
    char launcher[PATH_MAX];
    *launched = find_on_path("mpirun", launcher) || find_on_path("mpiexec", launcher);
    if (!*launched) return IDM_OK;
    /* mpirun takes a lone colon for the start of another program. */
    for (int i = 0; i < call->argc; i++)
        if (!strcmp(call->argv[i], ":"))
            return idm_fail(error, IDM_ERR_INVALID, "mpirun cannot pass on ':'; write './:'");
    idm_scratch scratch = {.is_mine = false};
    idm_status status = idm_scratch_create(call->world, scratch_parent, false, &scratch, error);
    if (status == IDM_OK) status = launch(launcher, call, ranks, scratch.path, error);
    idm_scratch_remove(&scratch);
    return status;
}

const char *idm_relaunch_directory(void) { return getenv(DIRECTORY_VARIABLE); }

idm_status idm_hand_back(idm_invocation *call, idm_status status, const idm_error *error) {
    const char *directory = idm_relaunch_directory();
    if (!directory || status == IDM_ERR_COMM) return status;
    if (call->is_rank_0) {
        const outcome ours = {status, call->exit_status, *error};
        char path[PATH_MAX];
        snprintf(path, sizeof path, OUTCOME_PATH, directory);
        const int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        const bool written = fd >= 0 && idm_write_at(fd, &ours, sizeof ours, 0) == 0;
        if (fd < 0 || close(fd) != 0 || !written) return status;
    }
    call->exit_status = IDM_EXIT_DONE;
    return IDM_OK;
}
