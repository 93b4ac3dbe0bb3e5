/* An output appears whole or not at all, with nameless files and without. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/output.h"
#include "tests/data/fixture.h"

static bool has_nameless_files;

/* This takes the place of the C library's, to hide /proc, without which no file can be nameless. */
int access(const char *name, int type) {
    if (!has_nameless_files && !strcmp(name, "/proc/self/fd")) return -1;
    return faccessat(AT_FDCWD, name, type, 0);
}

static void assert_holds(const char *path, const char *text) {
    char bytes[16] = "";
    assert_int_equal(idm_read_start(path, bytes, (int64_t)strlen(text)), 0);
    assert_string_equal(bytes, text);
    assert_int_not_equal(idm_read_start(path, bytes, (int64_t)strlen(text) + 1), 0);
}

static int hidden_files(void) {
    glob_t found = {0};
    const int count = glob(".[!.]*", 0, NULL, &found) == 0 ? (int)found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static idm_output begun(const char *path, const char *text) {
    idm_output output = {0};
    assert_int_equal(idm_output_open(&output, "--out", path, NULL), IDM_OK);
    fputs(text, output.file);
    assert_int_equal(idm_output_flush(&output, NULL), IDM_OK);
    return output;
}

static void write_whole(const char *path, const char *text) {
    idm_output output = begun(path, text);
    assert_int_equal(idm_output_finish(&output, NULL), IDM_OK);
    idm_output_close(&output);
}

static void only_a_finished_file_replaces_the_old_one(void **state) {
    has_nameless_files = *state;
    write_text("f", "old");
    assert_int_equal(chmod("f", 0640), 0);
    idm_output output = begun("f", "unfinished"), scratch = {0};
    assert_int_equal(idm_output_open_scratch(&scratch, &output, NULL), IDM_OK);
    assert_holds("f", "old");
    idm_output_close(&output);
    assert_int_equal(hidden_files(), 0);
    idm_output_close(&scratch);
    assert_holds("f", "old");

    write_whole("f", "new");
    assert_holds("f", "new");
    assert_int_equal(hidden_files(), 0);
    struct stat info;
    assert_int_equal(stat("f", &info), 0);
    assert_int_equal(info.st_mode & ACCESSPERMS, 0640);
}

static void what_a_kill_leaves_does_not_stay(void **state) {
    has_nameless_files = *state;
    write_text("f", "old");
    const pid_t child = fork();
    if (child == 0) {
        (void)begun("f", "a long start");
        raise(SIGKILL);
    }
    waitpid(child, NULL, 0);
    assert_holds("f", "old");
    assert_in_range(hidden_files(), !has_nameless_files, 1);
    write_whole("f", "new");
    assert_holds("f", "new");
    assert_int_equal(hidden_files(), 0);
}

static void two_writers_never_mix(void **state) {
    has_nameless_files = false;
    (void)state;
    idm_output first = begun("f", "first"), second = {0};
    idm_error error;
    assert_int_equal(idm_output_open(&second, "--out", "f", &error), IDM_ERR_INVALID);
    assert_non_null(strstr(error.message, "another command is writing it"));
    idm_output_close(&second);
    assert_int_equal(idm_output_finish(&first, NULL), IDM_OK);
    idm_output_close(&first);
    assert_holds("f", "first");
}

static void links_stay_links(void **state) {
    (void)state;
    has_nameless_files = true;
    assert_int_equal(symlink("second", "first") | symlink("./third", "second"), 0);
    write_whole("first", "made");
    write_whole("first", "replaced");
    assert_holds("third", "replaced");
    struct stat info;
    assert_true(lstat("first", &info) == 0 && S_ISLNK(info.st_mode));

    assert_int_equal(symlink("loop", "loop"), 0);
    idm_output output = {0};
    assert_int_equal(idm_output_open(&output, "--out", "loop", NULL), IDM_ERR_INVALID);
    idm_output_close(&output);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(only_a_finished_file_replaces_the_old_one, "nameless"),
        cmocka_unit_test(only_a_finished_file_replaces_the_old_one),
        cmocka_unit_test_prestate(what_a_kill_leaves_does_not_stay, "nameless"),
        cmocka_unit_test(what_a_kill_leaves_does_not_stay),
        cmocka_unit_test(two_writers_never_mix),
        cmocka_unit_test(links_stay_links)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
