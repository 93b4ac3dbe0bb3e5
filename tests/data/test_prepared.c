/* A prepared file gives what its text gives, or a message. */
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "data/buffer.h"
#include "data/prepare.h"
#include "data/prepared_format.h"
#include "data/prepared_splits.h"
#include "tests/data/fixture.h"

#define PREPARED "data.format=prepared", "data.train=p.bin"
#define STANDARDIZE "data.numeric_transform=standardize"
#define FIXTURES IDM_SOURCE_DIR "/tests/fixtures/"

/* Numbers of many sizes, gaps, and now and then a bag too long for a one-byte count. */
static void write_samples(const char *path, int count, uint64_t key) {
    FILE *file = fopen(path, "w");
    fputs("y,x,a,b,w\n", file);
    for (uint64_t i = 0; i < (uint64_t)count; i++) {
        const uint64_t bits = idm_draw(key, i);
        const int bag = i % 100 == 99 ? 300 : (int)(bits >> 8 & 3);
        fprintf(file, "%d,", (int)(bits & 1));
        if (bits >> 1 & 7)
            fprintf(file, "%de%d", (int)(bits >> 16 & 0xffff), (int)(bits >> 32 & 15) - 8);
        fprintf(file, ",k%d,", (int)(bits >> 40));
        for (int j = 0; j < bag; j++) fprintf(file, "%d|", (int)(idm_draw(bits, (uint64_t)j) % 50));
        fputc(',', file);
        for (int j = 0; j < bag; j++) fprintf(file, "0.%d|", j);
        fputc('\n', file);
    }
    fclose(file);
}

static idm_status try_prepare(request how, const char *path, idm_error *error) {
    data_set set = must_open(how);
    idm_preparation result;
    const idm_status status = idm_prepare(set.config, path, how.options.piece_bytes, set.own_comm,
                                          set.threads, &result, error);
    if (status == IDM_OK) assert_int_equal(result.digest, idm_data_digest(set.data));
    close_set(&set);
    return status;
}

static void prepare(request how, const char *path) {
    idm_error error;
    if (try_prepare(how, path, &error) != IDM_OK) fail_msg("%s", error.message);
}

static idm_buffer read_file(const char *path) {
    idm_buffer buffer = {0};
    FILE *file = fopen(path, "rb");
    char bytes[4096];
    for (size_t got = 0; (got = fread(bytes, 1, sizeof bytes, file)) > 0;)
        assert_int_equal(idm_buffer_append(&buffer, bytes, (int64_t)got, NULL), IDM_OK);
    fclose(file);
    if (!buffer.bytes) abort();
    return buffer;
}

static void assert_same_files(const char *one, const char *other) {
    idm_buffer a = read_file(one), b = read_file(other);
    assert_int_equal(a.size, b.size);
    assert_memory_equal(a.bytes, b.bytes, (size_t)a.size);
    idm_buffer_release(&a);
    idm_buffer_release(&b);
}

static uint64_t digest_with(const char *const *sets) { return digest_of((request){.sets = sets}); }

static void assert_message(const char *const *sets, const char *expected) {
    assert_not_opened((request){.sets = sets}, expected);
}

static void held_out_splits_may_be_named_in_any_way(void **state) {
    (void)state;
    write_samples("d.csv", 700, 1);
    write_samples("v.csv", 30, 2);
    write_samples("t.csv", 50, 3);
#define FREE STANDARDIZE, "data.shuffle=true", "tables.a.rows=5000000000"
#define NAMED "data.validation=v.csv", "data.test={path: t.csv, rows: [5, 45]}"
    const uint64_t want = digest_with(SETS(FREE, NAMED));
    prepare((request){.sets = SETS("tables.a.rows=5000000000", NAMED)}, "p.bin");
    prepare((request){.sets = SETS(FREE, NAMED), .threads = 3, .options = {.piece_bytes = 99}},
            "q.bin");
    assert_same_files("p.bin", "q.bin");
    assert_int_equal(digest_with(SETS(FREE, PREPARED)), want);
    assert_int_equal(digest_with(SETS(FREE, PREPARED, NAMED)), want);
    assert_int_equal(digest_with(SETS(FREE, PREPARED, "data.validation=q.bin", "data.test=p.bin")),
                     want);
    prepare((request){.sets = SETS(FREE, PREPARED)}, "q.bin");
    assert_int_equal(digest_with(SETS(FREE, PREPARED, "data.train=q.bin")), want);

    assert_message(SETS(FREE, PREPARED, "data.test=v.csv"), "v.csv is neither a prepared file nor");
    write_samples("t.csv", 51, 3);
    assert_message(SETS(FREE, PREPARED, NAMED), "--set data.test=p.bin");
    unlink("t.csv");
    assert_int_equal(digest_with(SETS(FREE, PREPARED, NAMED)), want);
}

static void test_fraction_is_applied_once(void **state) {
    (void)state;
    write_samples("d.csv", 900, 4);
#define DIVIDED STANDARDIZE, "data.test_fraction=0.3", "data.seed=5"
    const uint64_t want = digest_with(SETS(DIVIDED));
    prepare((request){0}, "p.bin");
    assert_int_equal(digest_with(SETS(DIVIDED, PREPARED)), want);
    prepare((request){.sets = SETS(DIVIDED)}, "p.bin");
    assert_int_equal(digest_with(SETS(DIVIDED, PREPARED)), want);
    assert_int_equal(digest_with(SETS(STANDARDIZE, PREPARED)), want);
    assert_message(SETS(DIVIDED, PREPARED, "data.seed=6"), "data.seed is 6, but");
    assert_message(SETS(DIVIDED, PREPARED, "data.test_fraction=0.1"), "prepared with 0.3");
    assert_message(SETS(PREPARED, "data.validation=p.bin"), "p.bin has no validation split");

    data_set set = must_open((request){.sets = SETS(PREPARED), .options = {.skipped = {true}}});
    assert_true(idm_data_has_split(set.config, IDM_TEST));
    assert_false(idm_data_has_split(set.config, IDM_VALIDATION));
    assert_int_equal(idm_data_samples(set.data, IDM_TRAIN), 0);
    assert_in_range(idm_data_samples(set.data, IDM_TEST), 200, 340);
    close_set(&set);
}

static void lists_and_rows_pick_what_they_pick_from_text(void **state) {
    (void)state;
    write_samples("day_2.csv", 120, 5);
    write_samples("day_10.csv", 90, 6);
    prepare((request){.sets = SETS("data.train=day_2.csv")}, "day_2.bin");
    prepare((request){.sets = SETS("data.train=day_10.csv")}, "day_10.bin");
    for (uint64_t trial = 0; trial < 12; trial++) {
        const int from = (int)(idm_draw(7, trial) % 210);
        const int to = from + 1 + (int)(idm_draw(8, trial) % (uint64_t)(210 - from));
        uint64_t digests[2];
        for (int binary = 0; binary < 2; binary++) {
            const char *type = binary ? "bin" : "csv";
            char train[99], test[99];
            snprintf(train, sizeof train,
                     "data.train=[day_10.%s, {path: 'day_*.%s', rows: [%d, %d]}]", type, type, from,
                     to);
            snprintf(test, sizeof test, "data.test=day_2.%s", type);
            digests[binary] =
                digest_with(SETS(STANDARDIZE, train, trial % 2 ? test : "data.test_fraction=0.4",
                                 binary ? "data.format=prepared" : NULL));
        }
        assert_int_equal(digests[0], digests[1]);
    }
    assert_message(SETS(PREPARED, "data.train={path: day_2.bin, rows: [0, 121]}"),
                   "has 120 samples");
}

static void what_was_baked_in_is_refused_by_key(void **state) {
    (void)state;
    write_samples("d.csv", 5, 9);
    prepare((request){0}, "p.bin");
    static const char *const cases[][2] = {
        {"data.label=z", "data.label is z, but p.bin was prepared with y"},
        {"data.numeric=[z]", "data.numeric.0 is z"},
        {"data.numeric=[x, z]", "data.numeric is a list of 2"},
        {"features.0.column=z", "features.0.column is z"},
        {"features.0.ids=mod", "column 'a' has an id that is not an integer for table 'a'"},
        {"features.0.weights=w", "features.0.weights is w, but p.bin was prepared with none"},
        {"tables.b.rows=1", "column 'b' has an id that is not a row of table 'b'"},
        {"data.train=d.csv", "d.csv: it is not a prepared file"},
        {"data.train=/dev/null", "must be a regular file"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++)
        assert_message(SETS(PREPARED, cases[i][0]), cases[i][1]);
}

/* Reads all of p.bin with the config of `like`. What it gives must be safe to train on. */
static idm_status read_everything(data_set *like) {
    idm_data *data = NULL;
    idm_batch *batch = &like->batch;
    idm_status status =
        idm_data_open(like->config, NULL, like->own_comm, like->threads, &data, NULL);
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT && status == IDM_OK; split++) {
        status = idm_data_read(data, split, 0, 0, idm_data_samples(data, split), batch, NULL);
        for (int64_t bag = 0; status == IDM_OK && bag < 2 * batch->samples; bag++)
            for (int64_t i = batch->offsets[bag]; i < batch->offsets[bag + 1]; i++)
                assert_in_range(batch->ids[i], 0, like->config->tables[bag % 2].rows - 1);
    }
    idm_data_close(data);
    return status;
}

static void any_damage_is_an_error(void **state) {
    (void)state;
    write_samples("d.csv", 6, 10);
    prepare((request){.sets = SETS("data.test_fraction=0.5")}, "p.bin");
    data_set set = must_open((request){.sets = SETS(PREPARED)});
    idm_buffer file = read_file("p.bin");
    idm_prepared_header header;
    memcpy(&header, file.bytes, sizeof header);
    int64_t unnoticed = 0;
    for (int64_t at = 0; at < file.size; at++) {
        unlink("p.bin");
        write_bytes("p.bin", file.bytes, (size_t)at);
        assert_int_equal(read_everything(&set), IDM_ERR_DATA);
        file.bytes[at] = (char)(file.bytes[at] ^ 1 << at % 8);
        unlink("p.bin");
        write_bytes("p.bin", file.bytes, (size_t)file.size);
        if (read_everything(&set) != IDM_ERR_DATA) {
            assert_in_range(at, header.index_at - 7, header.index_at - 1);
            assert_int_equal(file.bytes[at], (char)(1 << at % 8)); /* padding */
            unnoticed++;
        }
        file.bytes[at] = (char)(file.bytes[at] ^ 1 << at % 8);
    }
    assert_in_range(unnoticed, 0, 7);
    idm_buffer_release(&file);
    close_set(&set);
}

static void a_right_checksum_cannot_bring_in_a_wrong_id(void **state) {
    (void)state;
    write_text("d.csv", "y,x,a,b,w\n1,2,k,3|4,5|6\n");
    prepare((request){0}, "p.bin");
    data_set set = must_open((request){.sets = SETS(PREPARED)});
    idm_buffer file = read_file("p.bin");
    char *record = file.bytes + idm_load_u64(file.bytes + file.size - 8);
    char *sample = record + IDM_CHECKSUM_BYTES;
    const int64_t size = idm_load_u32(sample);
    int refused = 0;
    for (int64_t at = IDM_PACKED_IDS_AT; at < size; at++) {
        sample[at] = (char)~sample[at];
        const uint64_t checksum = idm_record_checksum(idm_packed_hash(sample), IDM_TRAIN, 0);
        memcpy(record, &checksum, sizeof checksum);
        unlink("p.bin");
        write_bytes("p.bin", file.bytes, (size_t)file.size);
        refused += read_everything(&set) == IDM_ERR_DATA;
        sample[at] = (char)~sample[at];
    }
    assert_in_range(refused, 17, 18); /* the counts and the ids, but not the floats */
    idm_buffer_release(&file);
    close_set(&set);
}

static void a_failed_write_leaves_the_old_file(void **state) {
    (void)state;
    write_samples("d.csv", 300, 11);
    write_text("p.bin", "old");
    write_text("q.bin", "old");
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, before.rlim_max});
    idm_error error;
    const idm_status status = try_prepare((request){0}, "p.bin", &error);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_int_equal(status, IDM_ERR_IO);
    assert_non_null(strstr(error.message, "p.bin: cannot write"));
    assert_same_files("p.bin", "q.bin");
}

static bool warns(const char *const *sets) {
    data_set set = must_open((request){.sets = sets});
    const char *warning = idm_data_warning(set.data);
    const bool warned = warning && strstr(warning, "overlap");
    close_set(&set);
    return warned;
}

static void rows_both_trained_on_and_held_out_get_a_warning(void **state) {
    (void)state;
    write_samples("d.csv", 20, 12);
    const char *const train = "data.train={path: d.csv, rows: [0, 10]}";
    assert_true(warns(SETS("data.validation=./d.csv")));
    assert_true(warns(SETS("data.train=[d.c*]", "data.test=d.csv")));
    assert_true(warns(SETS(train, "data.test={path: d.csv, rows: [9, 20]}")));
    assert_false(warns(SETS(train, "data.test={path: d.csv, rows: [10, 20]}")));
    assert_false(warns(SETS("data.test_fraction=0.5")));
    prepare((request){0}, "p.bin");
    assert_true(warns(SETS(PREPARED, "data.test=p.bin")));
    assert_false(warns(SETS(PREPARED, "data.train={path: p.bin, rows: [0, 10]}",
                            "data.test={path: p.bin, rows: [10, 20]}")));
    prepare((request){.sets = SETS("data.test_fraction=0.5")}, "p.bin");
    assert_false(warns(SETS(PREPARED, "data.test=p.bin")));
    prepare((request){.sets = SETS("data.test=d.csv")}, "p.bin");
    assert_true(warns(SETS(PREPARED)));
}

static void another_reading_is_refused_by_key(void **state) {
    (void)state;
    write_samples("d.csv", 5, 13);
#define READING "features.0.spelling=exact", "features.0.separator=^", "data.positive=1"
    const uint64_t want = digest_with(SETS(READING));
    prepare((request){.sets = SETS(READING)}, "p.bin");
    assert_int_equal(digest_with(SETS(PREPARED)), want);
    assert_int_equal(digest_with(SETS(PREPARED, READING, "data.spelling=canonical")), want);
    static const char *const cases[][2] = {
        {"data.spelling=exact", "data.spelling is \"exact\", but p.bin was prepared with \"canon"},
        {"features.0.spelling=canonical", "features.0.spelling is \"canonical\", but"},
        {"features.0.separator='|'", "features.0.separator is \"|\", but"},
        {"features.1.separator=^",
         "features.1.separator is \"^\", but p.bin was prepared with none"},
        {"data.positive=0", "data.positive is [\"0\"], but p.bin was prepared with [\"1\"]"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++)
        assert_message(SETS(PREPARED, cases[i][0]), cases[i][1]);

    prepare((request){.sets = SETS(PREPARED)}, "copy.bin");
    assert_same_files("copy.bin", "p.bin");
    prepare((request){.sets = SETS("features.0.spelling=exact", "data.positive=1")}, "q.bin");
    assert_message(SETS(PREPARED, "data.train=[q.bin, p.bin]"),
                   "features.0.separator is \"|\" in q.bin, but \"^\" in p.bin");
    assert_message(SETS(PREPARED, "data.test=q.bin"), "prepare both with one value");
}

static void a_file_lends_its_reading_to_an_open_config(void **state) {
    (void)state;
    write_samples("d.csv", 5, 14);
    prepare((request){0}, "p.bin");
    prepare((request){.sets = SETS("data.spelling=exact", "features.0.spelling=canonical",
                                   "features.0.separator=^")},
            "q.bin");
    const idm_data_options test_alone = {.skipped = {true, true, false}};
    data_set set =
        must_open((request){.sets = SETS(PREPARED, "data.test=q.bin"), .options = test_alone});
    idm_config *config = set.config;
    assert_int_equal(idm_prepared_lend_reading(config, NULL, &config->arena, NULL), IDM_OK);
    assert_int_equal(config->data.spelling, IDM_SPELLING_OPEN);
    assert_int_equal(config->features[0].spelling, IDM_SPELLING_OPEN);
    assert_int_equal(idm_prepared_lend_reading(config, test_alone.skipped, &config->arena, NULL),
                     IDM_OK);
    assert_int_equal(config->data.spelling, IDM_SPELLING_EXACT);
    assert_int_equal(config->features[0].spelling, IDM_SPELLING_CANONICAL);
    assert_int_equal(config->features[1].spelling, IDM_SPELLING_EXACT);
    assert_string_equal(config->features[0].separator, "^");
    assert_null(config->features[1].separator);
    close_set(&set);
}

static void split_by_is_never_replaced_by_positions(void **state) {
    (void)state;
    write_samples("d.csv", 200, 15);
#define BY_CELLS "data.test_fraction=0.3", "data.split_by=[a]"
    prepare((request){0}, "p.bin");
    assert_message(SETS(PREPARED, BY_CELLS), "data.split_by needs the text");
    prepare((request){.sets = SETS("data.test_fraction=0.3")}, "p.bin");
    assert_message(SETS(PREPARED, BY_CELLS), "data.split_by is [\"a\"], but p.bin");
    prepare((request){.sets = SETS(BY_CELLS)}, "p.bin");
    assert_int_equal(digest_with(SETS(PREPARED, BY_CELLS)), digest_with(SETS(BY_CELLS)));
    assert_int_equal(digest_with(SETS(PREPARED)), digest_with(SETS(BY_CELLS)));
    assert_message(SETS(PREPARED, BY_CELLS, "data.split_by=[x]"), "prepared with [\"a\"]");
    assert_message(SETS(PREPARED, "data.test_fraction=0.3"), "data.split_by is not set");
}

#define STORED(folder, ...)                                                                        \
    (request) {                                                                                    \
        .config = FIXTURES folder "/config.yaml",                                                  \
        .sets = SETS(PREPARED, "data.train=" FIXTURES folder "/data.bin", __VA_ARGS__)             \
    }

static void format_1_is_read_as_exact(void **state) {
    (void)state;
    const request text = {.config = FIXTURES "prepared-1/config.yaml",
                          .sets = SETS("data.spelling=exact")};
    const uint64_t want = digest_of(text);
    assert_int_equal(digest_of(STORED("prepared-1", NULL)), want);
    assert_int_equal(digest_of(STORED("prepared-1", "features.1.separator='|'")), want);
    data_set set = try_open(STORED("prepared-1", "data.spelling=canonical"));
    assert_non_null(strstr(set.error.message, "was prepared with \"exact\""));
    close_set(&set);

    prepare(STORED("prepared-1", NULL), "p.bin");
    const request copy = {.config = text.config, .sets = SETS(PREPARED, "data.spelling=exact")};
    assert_int_equal(digest_of(copy), want);
}

static void format_2_is_read_and_written(void **state) {
    (void)state;
    const request text = {.config = FIXTURES "prepared-2/config.yaml"};
    assert_int_equal(digest_of(STORED("prepared-2", NULL)), digest_of(text));
    prepare(text, "p.bin");
    assert_same_files("p.bin", FIXTURES "prepared-2/data.bin");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(held_out_splits_may_be_named_in_any_way),
        cmocka_unit_test(test_fraction_is_applied_once),
        cmocka_unit_test(lists_and_rows_pick_what_they_pick_from_text),
        cmocka_unit_test(what_was_baked_in_is_refused_by_key),
        cmocka_unit_test(any_damage_is_an_error),
        cmocka_unit_test(a_right_checksum_cannot_bring_in_a_wrong_id),
        cmocka_unit_test(a_failed_write_leaves_the_old_file),
        cmocka_unit_test(rows_both_trained_on_and_held_out_get_a_warning),
        cmocka_unit_test(another_reading_is_refused_by_key),
        cmocka_unit_test(a_file_lends_its_reading_to_an_open_config),
        cmocka_unit_test(split_by_is_never_replaced_by_positions),
        cmocka_unit_test(format_1_is_read_as_exact),
        cmocka_unit_test(format_2_is_read_and_written)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
