/* The lock of a directory, also where flock cannot say whether its holder lives. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "run/lock.h"
#include "tests/support/testing.h"

#define BEAT 0.02
#define ELSEWHERE "process 7 on host far\nmachine another\nsince 1.0\n"

static char directory[] = "/tmp/idembed-lock-XXXXXX", path[64];

static int make_directory(void **state) {
    (void)state;
    if (!mkdtemp(directory)) return 1;
    snprintf(path, sizeof path, "%s/.lock", directory);
    return 0;
}

static int remove_directory(void **state) {
    (void)state;
    return rmdir(directory);
}

/* Returns the open file. */
static int leave_lock(const char *text) {
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0666);
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    return fd;
}

static void a_holder_is_named_until_it_lets_go(void **state) {
    (void)state;
    idm_error error;
    idm_lock *first = NULL, *second = NULL;
    assert_ok(idm_lock_take(directory, BEAT, &first, &error));
    assert_int_equal(idm_lock_take(directory, BEAT, &second, &error), IDM_ERR_INVALID);
    char holder[64];
    snprintf(holder, sizeof holder, "process %ld on host", (long)getpid());
    assert_contains(error.message, holder);
    assert_ok(idm_lock_check_now(first, &error));
    idm_lock_release(first);
    assert_ok(idm_lock_take(directory, BEAT, &second, &error));
    idm_lock_release(second);
}

static void a_holder_beats(void **state) {
    (void)state;
    idm_error error;
    idm_lock *lock = NULL;
    assert_ok(idm_lock_take(directory, BEAT, &lock, &error));
    const struct timespec long_ago[2] = {{1, 0}, {1, 0}};
    struct stat info = {0};
    assert_int_equal(utimensat(AT_FDCWD, path, long_ago, 0), 0);
    for (int looks = 0; looks < 10000 && stat(path, &info) == 0 && info.st_mtime == 1; looks++)
        usleep(2000);
    assert_true(info.st_mtime > 1);
    idm_lock_release(lock);
}

static atomic_bool beating;

static void *beat(void *unused) {
    for (; atomic_load(&beating); usleep(1000)) utimensat(AT_FDCWD, path, NULL, 0);
    return unused;
}

static void on_another_machine_the_beat_decides_and_not_flock(void **state) {
    (void)state;
    idm_error error;
    idm_lock *lock = NULL;
    const int fd = leave_lock(ELSEWHERE);
    pthread_t heart;
    atomic_store(&beating, true);
    assert_int_equal(pthread_create(&heart, NULL, beat, NULL), 0);
    const idm_status status = idm_lock_take(directory, 5 * BEAT, &lock, &error);
    atomic_store(&beating, false);
    pthread_join(heart, NULL);
    assert_int_equal(status, IDM_ERR_INVALID);
    assert_contains(error.message, "process 7 on host far");

    assert_int_equal(flock(fd, LOCK_EX), 0); /* as a server keeps it for a dead client */
    assert_ok(idm_lock_take(directory, BEAT, &lock, &error));
    idm_lock_release(lock);
    close(fd);
}

static void a_holder_that_died_before_it_gave_its_name_is_no_obstacle(void **state) {
    (void)state;
    idm_error error;
    idm_lock *lock = NULL;
    close(leave_lock(""));
    assert_ok(idm_lock_take(directory, BEAT, &lock, &error));
    idm_lock_release(lock);
}

static void a_holder_that_was_replaced_learns_of_it_and_leaves_the_new_lock(void **state) {
    (void)state;
    idm_error error;
    idm_lock *lock = NULL;
    assert_ok(idm_lock_take(directory, BEAT, &lock, &error));
    unlink(path);
    close(leave_lock(ELSEWHERE));
    assert_int_equal(idm_lock_check_now(lock, &error), IDM_ERR_IO);
    assert_contains(error.message, "lost the lock");
    idm_lock_release(lock);
    assert_int_equal(unlink(path), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_holder_is_named_until_it_lets_go), cmocka_unit_test(a_holder_beats),
        cmocka_unit_test(on_another_machine_the_beat_decides_and_not_flock),
        cmocka_unit_test(a_holder_that_died_before_it_gave_its_name_is_no_obstacle),
        cmocka_unit_test(a_holder_that_was_replaced_learns_of_it_and_leaves_the_new_lock)};
    return cmocka_run_group_tests(tests, make_directory, remove_directory);
}
