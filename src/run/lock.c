#include "run/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"

#define LOCK_PATH "%s/.lock"

enum { GRACE_BEATS = 2, SILENT_BEATS = 10, LOOKS_PER_BEAT = 10, MACHINE_SIZE = 64 };

struct idm_lock {
    char *path;
    int fd; /* -1 until the file is ours */
    idm_holder holder;
    double beat_seconds;
    atomic_bool lost;

    pthread_t heart;
    pthread_mutex_t mutex;
    pthread_cond_t released;
    bool beating;
};

static struct timespec as_timespec(double seconds) {
    const time_t whole = (time_t)seconds;
    return (struct timespec){whole, (long)((seconds - (double)whole) * 1e9)};
}

/* Opening the file anew makes NFS ask the server. Returns the descriptor, or -1 and errno. */
static int open_and_read(const char *path, idm_holder *holder) {
    *holder = (idm_holder){""};
    const int flags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    int fd = open(path, O_RDWR | flags); /* as flock on NFS demands */
    if (fd < 0 && errno == EACCES) fd = open(path, O_RDONLY | flags);
    if (fd < 0) return -1;
    const int failure = idm_read_at(fd, holder->text, sizeof holder->text - 1, 0);
    if (!failure || failure == ENODATA) return fd;
    close(fd);
    errno = failure;
    return -1;
}

/* 0 if the file names `holder`, ENOENT if it does not, or the errno that leaves it open. */
static int find_holder(const char *path, const idm_holder *holder) {
    idm_holder found;
    const int fd = open_and_read(path, &found);
    if (fd < 0) return errno;
    close(fd);
    return strcmp(found.text, holder->text) ? ENOENT : 0;
}

/* The same for all processes on one running kernel, in whatever container; empty if unknown. */
static void name_machine(char name[MACHINE_SIZE]) {
    memset(name, 0, MACHINE_SIZE);
    const int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0) return;
    if (read(fd, name, MACHINE_SIZE - 1) < 0) *name = '\0';
    close(fd);
    name[strcspn(name, "\n")] = '\0';
}

/* The first line is for people. The second names the machine only if flock can vouch there. */
static void introduce(idm_holder *holder, bool flocked) {
    char host[256] = "", machine[MACHINE_SIZE] = "";
    (void)gethostname(host, sizeof host - 1);
    if (flocked) name_machine(machine);
    const char *job = getenv("SLURM_JOB_ID");
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(holder->text, sizeof holder->text,
             "process %ld on host %s%s%.32s\nmachine %s\nsince %lld.%09ld\n", (long)getpid(), host,
             job ? ", Slurm job " : "", job ? job : "", machine, (long long)now.tv_sec,
             now.tv_nsec);
}

static bool is_on_this_machine(const idm_holder *holder) {
    char machine[MACHINE_SIZE];
    name_machine(machine);
    return *machine && strstr(holder->text, machine);
}

/* What a contender has seen of one holder. */
typedef struct watch {
    idm_holder holder;
    struct timespec touched;
    double since, last_beat; /* by our clock; that of the file system is never compared with it */
} watch;

typedef enum verdict { UNDECIDED, ALIVE, DEAD } verdict;

static verdict judge(watch *w, int fd, const idm_holder *holder, double beat_seconds) {
    struct stat info;
    const struct timespec touched = fstat(fd, &info) == 0 ? info.st_mtim : w->touched;
    const double now = idm_now();
    if (w->since == 0.0 || strcmp(w->holder.text, holder->text) != 0)
        *w = (watch){*holder, touched, now, now};
    bool alive = touched.tv_sec != w->touched.tv_sec || touched.tv_nsec != w->touched.tv_nsec;
    if (is_on_this_machine(holder)) {
        if (flock(fd, LOCK_EX | LOCK_NB) == 0) return DEAD;
        alive |= errno == EWOULDBLOCK;
    }
    w->touched = touched;
    if (alive) {
        w->last_beat = now;
        return now - w->since >= GRACE_BEATS * beat_seconds ? ALIVE : UNDECIDED;
    }
    /* A holder names itself as soon as it has made the file. */
    const int patience = *holder->text ? SILENT_BEATS : GRACE_BEATS;
    return now - w->last_beat >= patience * beat_seconds ? DEAD : UNDECIDED;
}

/* Returns once the file is gone, which it sees to if the holder is dead. */
static idm_status outlast_holder(const idm_lock *lock, const char *directory, idm_error *error) {
    const struct timespec pause = as_timespec(lock->beat_seconds / LOOKS_PER_BEAT);
    for (watch w = {0};; nanosleep(&pause, NULL)) {
        idm_holder holder;
        const int fd = open_and_read(lock->path, &holder);
        if (fd < 0)
            return idm_written(errno == ENOENT || errno == ESTALE ? 0 : errno, lock->path, error);
        const verdict found = judge(&w, fd, &holder, lock->beat_seconds);
        int failure = 0;
        if (found == DEAD && find_holder(lock->path, &holder) == 0 && unlink(lock->path) != 0)
            failure = errno == ENOENT ? 0 : errno;
        close(fd);
        if (found == DEAD) return idm_written(failure, lock->path, error);
        if (found == ALIVE)
            return idm_fail(error, IDM_ERR_INVALID,
                            "%s is locked by another job that is writing to it: %.*s", directory,
                            (int)strcspn(holder.text, "\n"), holder.text);
    }
}

static idm_status create_file(idm_lock *lock, const char *directory, idm_error *error) {
    while ((lock->fd = open(lock->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0) {
        if (errno != EEXIST) return idm_written(errno, lock->path, error);
        IDM_TRY(outlast_holder(lock, directory, error));
    }
    introduce(&lock->holder, flock(lock->fd, LOCK_EX | LOCK_NB) == 0);
    int failure = idm_write_at(lock->fd, lock->holder.text, (int64_t)strlen(lock->holder.text), 0);
    if (!failure && fsync(lock->fd) != 0) failure = errno;
    if (failure) unlink(lock->path);
    return idm_written(failure, lock->path, error);
}

static void look_for_loss(idm_lock *lock) {
    if (find_holder(lock->path, &lock->holder) == ENOENT) atomic_store(&lock->lost, true);
}

static void *beat(void *argument) {
    idm_lock *lock = argument;
    pthread_mutex_lock(&lock->mutex);
    while (lock->beating) {
        const struct timespec next = as_timespec(idm_now() + lock->beat_seconds);
        if (pthread_cond_timedwait(&lock->released, &lock->mutex, &next) != ETIMEDOUT) continue;
        (void)futimens(lock->fd, NULL);
        look_for_loss(lock);
    }
    pthread_mutex_unlock(&lock->mutex);
    return NULL;
}

/* A thread of its own, since a step, a save or the reading of the data may take any time. */
static idm_status start_beating(idm_lock *lock, idm_error *error) {
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    lock->beating = true;
    const int failure = pthread_create(&lock->heart, NULL, beat, lock);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (!failure) return IDM_OK;
    lock->beating = false;
    return idm_fail(error, IDM_ERR_NOMEM, "cannot start a thread: %s", strerror(failure));
}

idm_status idm_lock_take(const char *directory, double beat_seconds, idm_lock **out,
                         idm_error *error) {
    *out = NULL;
    idm_lock *lock = calloc(1, sizeof *lock);
    if (lock) lock->path = idm_format(LOCK_PATH, directory);
    if (!lock || !lock->path) {
        free(lock);
        return idm_out_of_memory(error, "the lock");
    }
    lock->fd = -1;
    lock->beat_seconds = beat_seconds;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&lock->released, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&lock->mutex, NULL);

    idm_status status = create_file(lock, directory, error);
    if (status == IDM_OK) status = start_beating(lock, error);
    if (status == IDM_OK)
        *out = lock;
    else
        idm_lock_release(lock);
    return status;
}

void idm_lock_release(idm_lock *lock) {
    if (!lock) return;
    if (lock->beating) {
        pthread_mutex_lock(&lock->mutex);
        lock->beating = false;
        pthread_cond_signal(&lock->released);
        pthread_mutex_unlock(&lock->mutex);
        pthread_join(lock->heart, NULL);
    }
    if (lock->fd >= 0) {
        if (find_holder(lock->path, &lock->holder) == 0) unlink(lock->path);
        close(lock->fd);
    }
    pthread_cond_destroy(&lock->released);
    pthread_mutex_destroy(&lock->mutex);
    free(lock->path);
    free(lock);
}

idm_holder idm_lock_holder(const idm_lock *lock) { return lock->holder; }

bool idm_lock_shows(const char *directory, const idm_holder *holder) {
    char *path = idm_format(LOCK_PATH, directory);
    const bool shown = path && find_holder(path, holder) == 0;
    free(path);
    return shown;
}

idm_status idm_lock_check_lately(const idm_lock *lock, idm_error *error) {
    if (!atomic_load(&lock->lost)) return IDM_OK;
    return idm_fail(error, IDM_ERR_IO,
                    "%s: this job has lost the lock, and cannot write there any more; the file was "
                    "removed, or another job took it while this one stood still",
                    lock->path);
}

idm_status idm_lock_check_now(idm_lock *lock, idm_error *error) {
    look_for_loss(lock);
    return idm_lock_check_lately(lock, error);
}
