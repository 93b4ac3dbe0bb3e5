/* A file that changes while it is read gives an error, and never other samples or a crash. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

#include "data/archive.h"
#include "data/mapping.h"
#include "data/prepare.h"
#include "data/prepared_format.h"
#include "tests/data/fixture.h"

#define PREPARED "data.format=prepared", "data.train=p.bin"

enum { SAMPLES = 3000 };

/* A file's clock can be coarser than these tests, so each file starts out old. */
static void make_old(const char *path) {
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
}

/* All keys give records of the same sizes, so one prepared file's index fits the other's. */
static void prepare_samples(const char *path, uint64_t key) {
    FILE *file = fopen("d.csv", "w");
    fputs("y,x,a,b,w\n", file);
    for (uint64_t i = 0; i < SAMPLES; i++)
        fprintf(file, "%d,1,k%d,%s\n", (int)(i % 2), (int)(idm_draw(key, i) % 9999),
                i % 3 ? "1|2,1|1" : ",");
    fclose(file);
    data_set set = must_open((request){0});
    idm_preparation result;
    assert_int_equal(idm_prepare(set.config, path, 0, set.own_comm, set.threads, &result, NULL),
                     IDM_OK);
    close_set(&set);
    make_old(path);
}

static void copy_over(const char *from, const char *to) {
    idm_mapping source;
    assert_int_equal(idm_map_file(from, &source, NULL), IDM_OK);
    const int fd = open(to, O_WRONLY);
    assert_int_equal(idm_write_at(fd, source.bytes, source.size, 0), 0);
    close(fd);
    idm_unmap_file(&source);
}

static void assert_says(idm_status status, const idm_error *error, const char *expected) {
    assert_int_equal(status, IDM_ERR_DATA);
    if (!strstr(error->message, expected)) fail_msg("'%s' lacks '%s'", error->message, expected);
}

static idm_status read_training(data_set *set) {
    return idm_data_read(set->data, IDM_TRAIN, 0, 0, SAMPLES, &set->batch, &set->error);
}

static void another_prepared_file_copied_in_place_is_never_read(void **state) {
    (void)state;
    prepare_samples("p.bin", 1);
    prepare_samples("q.bin", 2);
    data_set set = must_open((request){.sets = SETS(PREPARED)});
    assert_int_equal(idm_data_check_unchanged(set.data, NULL), IDM_OK);
    copy_over("q.bin", "p.bin");
    assert_says(read_training(&set), &set.error, "p.bin: the file changed while it was read");
    assert_says(idm_data_check_unchanged(set.data, &set.error), &set.error, "modified in place");
    make_old("p.bin");
    assert_says(idm_data_check_unchanged(set.data, &set.error), &set.error, "another header");
    close_set(&set);
}

static void a_cut_is_an_error_on_any_thread(void **state) {
    (void)state;
    static const off_t sizes[] = {0, 100, 40000};
    for (int64_t i = 0; i < IDM_COUNT_OF(sizes); i++) {
        prepare_samples("p.bin", 1);
        data_set set = must_open((request){.sets = SETS(PREPARED), .threads = 1 + (int)i});
        assert_int_equal(read_training(&set), IDM_OK);
        assert_int_equal(truncate("p.bin", sizes[i]), 0);
        assert_says(read_training(&set), &set.error, "it was cut from");
        assert_says(idm_data_check_unchanged(set.data, &set.error), &set.error, "p.bin: ");
        close_set(&set);
    }
}

static void a_rename_or_a_removal_is_harmless(void **state) {
    (void)state;
    prepare_samples("p.bin", 1);
    data_set set = must_open((request){.sets = SETS(PREPARED)});
    assert_int_equal(read_training(&set), IDM_OK);
    const uint64_t want = batch_digest(&set);
    assert_int_equal(chmod("p.bin", 0600), 0);
    prepare_samples("p.bin", 2);
    assert_int_equal(idm_data_check_unchanged(set.data, NULL), IDM_OK);
    unlink("p.bin");
    assert_int_equal(idm_data_check_unchanged(set.data, NULL), IDM_OK);
    assert_int_equal(read_training(&set), IDM_OK);
    assert_int_equal(batch_digest(&set), want);
    close_set(&set);
}

static void more_files_than_descriptors_are_all_watched(void **state) {
    (void)state;
    enum { LIMIT = 64, FILES = 100 };
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, before.rlim_max});
    write_text("m", "some bytes");
    idm_mapping mappings[FILES];
    for (int i = 0; i < FILES; i++) assert_int_equal(idm_map_file("m", &mappings[i], NULL), IDM_OK);
    setrlimit(RLIMIT_NOFILE, &before);
    for (int i = 0; i < FILES; i++)
        assert_int_equal(idm_mapping_check_unchanged(&mappings[i], "m", NULL), IDM_OK);
    assert_int_equal(truncate("m", 3), 0);
    for (int i = 0; i < FILES; i++) {
        assert_int_equal(idm_mapping_check_unchanged(&mappings[i], "m", NULL), IDM_ERR_DATA);
        idm_unmap_file(&mappings[i]);
    }
}

typedef struct scribbler {
    volatile char *bytes;
    uint64_t size;
    atomic_bool stop;
} scribbler;

static void *scribble(void *context) {
    scribbler *s = context;
    for (uint64_t i = 0; !s->stop; i++) {
        volatile char *at = s->bytes + idm_draw(5, i) % s->size;
        const char kept = *at;
        *at = (char)0xff;
        *at = kept;
    }
    return NULL;
}

static void bytes_that_change_during_a_read_never_reach_the_batch(void **state) {
    (void)state;
    prepare_samples("p.bin", 1);
    data_set set = must_open((request){.sets = SETS(PREPARED)});
    assert_int_equal(read_training(&set), IDM_OK);
    const uint64_t want = batch_digest(&set);
    idm_prepared_header header;
    assert_int_equal(idm_read_start("p.bin", &header, sizeof header), 0);
    const int fd = open("p.bin", O_RDWR);
    char *bytes = mmap(NULL, header.file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    scribbler s = {bytes + header.records_at, header.file_bytes - header.records_at, false};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, scribble, &s), 0);
    int wrong = 0;
    for (int trial = 0; trial < 400; trial++)
        wrong += read_training(&set) == IDM_OK && batch_digest(&set) != want;
    s.stop = true;
    pthread_join(thread, NULL);
    munmap(bytes, header.file_bytes);
    assert_int_equal(wrong, 0);
    close_set(&set);
}

enum { HANDLED = 42 };

static void leave(int number) { _exit(number == SIGBUS ? HANDLED : 1); }

/* Gives the wait status of a host program that faults in a mapping of its own. */
static int fault_elsewhere(void (*handler)(int)) {
    write_text("ours", "bytes");
    write_text("theirs", "bytes");
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGBUS, handler);
        idm_mapping mapping;
        const int fd = open("theirs", O_RDWR);
        const volatile char *theirs = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0);
        if (idm_map_file("ours", &mapping, NULL) != IDM_OK || ftruncate(fd, 0) != 0) _exit(1);
        _exit(*theirs);
    }
    int status = 0;
    waitpid(child, &status, 0);
    return status;
}

static void a_host_program_keeps_its_own_bus_errors(void **state) {
    (void)state;
    const int handled = fault_elsewhere(leave), unhandled = fault_elsewhere(SIG_DFL);
    assert_true(WIFEXITED(handled) && WEXITSTATUS(handled) == HANDLED);
    assert_true(WIFSIGNALED(unhandled) && WTERMSIG(unhandled) == SIGBUS);

    struct sigaction before, after;
    sigaction(SIGBUS, NULL, &before);
    idm_mapping mapping;
    assert_int_equal(idm_map_file("ours", &mapping, NULL), IDM_OK);
    idm_unmap_file(&mapping);
    sigaction(SIGBUS, NULL, &after);
    assert_true(before.sa_handler == after.sa_handler);
}

static void write_blocks(const char *path, bool compressed) {
    gzFile file = gzopen(path, compressed ? "w0" : "wT");
    for (int i = 0; i < IDM_BLOCK_BYTES / 2; i++) gzputs(file, "1,2,k,,\n");
    gzclose(file);
    make_old(path);
}

static void cut(void) { assert_int_equal(truncate("t", (off_t)2 * IDM_BLOCK_BYTES), 0); }
static void extend(void) { assert_int_equal(truncate("t", (off_t)9 * IDM_BLOCK_BYTES), 0); }
static void rewrite(void) { copy_over("u", "t"); }
static void replace(void) { assert_int_equal(rename("u", "t"), 0); }

static void text_must_stay_as_it_was_opened(void **state) {
    (void)state;
    static const struct {
        void (*change)(void);
        const char *message;
    } cases[] = {
        {cut, "was cut"}, {extend, "grew"}, {rewrite, "modified in place"}, {replace, NULL}};
    static char block[IDM_BLOCK_BYTES];
    for (int64_t i = 0; i < 2 * IDM_COUNT_OF(cases); i++) {
        write_blocks("t", i % 2);
        write_blocks("u", i % 2);
        idm_archive *archive = NULL;
        idm_error error;
        int64_t got = 0;
        assert_int_equal(idm_archive_open("t", &archive, NULL), IDM_OK);
        idm_status status = idm_archive_read(archive, block, sizeof block, &got, &error);
        cases[i / 2].change();
        while (status == IDM_OK && got == sizeof block)
            status = idm_archive_read(archive, block, sizeof block, &got, &error);
        idm_archive_close(archive);
        if (cases[i / 2].message)
            assert_says(status, &error, cases[i / 2].message);
        else
            assert_int_equal(status, IDM_OK);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_prepared_file_copied_in_place_is_never_read),
        cmocka_unit_test(a_cut_is_an_error_on_any_thread),
        cmocka_unit_test(a_rename_or_a_removal_is_harmless),
        cmocka_unit_test(more_files_than_descriptors_are_all_watched),
        cmocka_unit_test(bytes_that_change_during_a_read_never_reach_the_batch),
        cmocka_unit_test(a_host_program_keeps_its_own_bus_errors),
        cmocka_unit_test(text_must_stay_as_it_was_opened)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
