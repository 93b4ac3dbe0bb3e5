/* Files as people save them give the clean file's samples, or a message. */
#include <signal.h>
#include <sys/resource.h>
#include <uchar.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include "tests/data/fixture.h"

#define HEADER "y,x,a,b,w\n"
#define FIRST "1,2.5,é,3|4,1|0.5\n"
#define SECOND "0,,12,,\n"
#define THIRD "1,-3,,7,2\n"
#define SHARED IDM_SOURCE_DIR "/../shared/data/"

static const char clean[] = HEADER FIRST SECOND THIRD;

static uint64_t digest_of_bytes(const void *bytes, size_t size) {
    write_bytes("d.csv", bytes, size);
    const uint64_t digest = digest_of((request){0});
    assert_int_equal(digest_of((request){.options = {.piece_bytes = 1}}), digest);
    return digest;
}

static uint64_t digest_of_text(const char *text) { return digest_of_bytes(text, strlen(text)); }

static void saved_forms_give_the_same_samples(void **state) {
    (void)state;
    static const char *const forms[] = {
        "y\tx\ta\tb\tw\n1\t2.5\té\t3|4\t1|0.5\n0\t\t12\n1\t-3\t\t7\t2",
        "sep=;\ny;x;a;b;w\n1;2,5;é;3|4;1|0,5\n0;;12;;\n1;-3;;7;2\n",
        "\xef\xbb\xbfy,x,a,b,w\r\n1,2.5,é,3|4,1|0.5\r\n0,,12,,\r\n1,-3,,7,2\r\n",
        "y,x,a,b,w\r1,2.5,é,3|4,1|0.5\r0,,12,,\r1,-3,,7,2\r",
        ("\"y\",\"x\",a,\"n\nb\",b,w\n\"1\", \"2.5\" ,\"é\",\"a,\"\"\n,\",\"3|4\",1|0.5\n"
         "0,\"\",\" 12\",5\" nail,\"\",\"\"\n1,-3,,,7,2\n"),
        ("\n\"Clicks, May\n,,,,\nby x; y\n" HEADER "\n" FIRST ",,,,\n  \n" SECOND THIRD "\n\n"),
        " Y , X ,A,B ,W\n 1 ,\t2.5,é\xc2\xa0, 3 | 4 ,1| .5\n0, , 12 , ,\n1,-3,,7,2\n",
        (HEADER "True,2.50,é,3|4,1|0.5\nFALSE,NaN,12.0,NA,null\n1.0,-3e0,,7.0,2\n"),
        (HEADER "+1,2.5,é,3|4,1|0.5\n-1,null,12,,\n" THIRD),
        (HEADER "1,2.5,é,3|4,1|0.5,\n0,,12,,,\n1,-3,,7,2,\n"),
        ",w,b,a,x,y,Y\n0,1|0.5,3|4,é,2.5,1,9\n1,,,12,,0,9\n2,2,7,,-3,1,9\n",
        (HEADER FIRST HEADER SECOND "\xef\xbb\xbf" HEADER THIRD)};
    const uint64_t want = digest_of_text(clean);
    for (int64_t i = 0; i < IDM_COUNT_OF(forms); i++)
        if (digest_of_text(forms[i]) != want) fail_msg("misread: %s", forms[i]);
    assert_int_not_equal(digest_of_text(HEADER SECOND FIRST THIRD), want);
}

/* Long enough for a surrogate pair and a CRLF to straddle the reader's blocks, at some padding. */
static void utf16_and_crlf_survive_block_boundaries(void **state) {
    (void)state;
    enum { LINES = 7000 };
    static const char16_t head[] = u"\ufeffy,x,a,b,w\r\n", line[] = u"1,,\"😀\r\n.\",,\r\n";
    FILE *file = fopen("d.csv", "w");
    fputs(HEADER, file);
    for (int i = 0; i < LINES; i++) fputs("1,,\"😀\n.\",,\n", file);
    fclose(file);
    const uint64_t want = digest_of((request){0});

    static char16_t text[LINES * IDM_COUNT_OF(line)], swapped[IDM_COUNT_OF(text)];
    size_t size = 0;
    for (int padding = 0; padding < IDM_COUNT_OF(line); padding++) {
        char16_t *at = mempcpy(text, head, sizeof head - sizeof *head);
        for (int i = 0; i < padding; i++) *at++ = u' ';
        for (int i = 0; i < LINES; i++) at = mempcpy(at, line, sizeof line - sizeof *line);
        size = (size_t)(at - text) * sizeof *text;
        swab(text, swapped, (ssize_t)size);
        write_bytes("d.csv", padding % 2 ? text : swapped, size);
        assert_int_equal(digest_of((request){0}), want);
    }
    write_bytes("d.csv", text, size - 1);
    assert_refused((request){0}, "not valid UTF-16");
    write_bytes("d.csv", text + 1, size - 2);
    assert_refused((request){0}, "d.csv:1: a NUL byte");
}

static size_t gzip_member(const char *text, char *out, size_t room) {
    z_stream stream = {.next_in = (Bytef *)text,
                       .avail_in = (uInt)strlen(text),
                       .next_out = (Bytef *)out,
                       .avail_out = (uInt)room};
    assert_int_equal(deflateInit2(&stream, 6, Z_DEFLATED, 31, 8, Z_DEFAULT_STRATEGY), Z_OK);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    deflateEnd(&stream);
    return stream.total_out;
}

static size_t zstd_member(const char *text, char *out, size_t room) {
    return ZSTD_compress(out, room, text, strlen(text), 3);
}

static void archives_are_whole_or_refused(void **state) {
    (void)state;
    const uint64_t want = digest_of_text(clean);
    size_t (*const compressors[])(const char *, char *, size_t) = {gzip_member, zstd_member};
    for (int64_t i = 0; i < IDM_COUNT_OF(compressors); i++) {
        char bytes[512];
        const size_t first = compressors[i](HEADER FIRST "0,,1", bytes, sizeof bytes);
        const size_t size =
            first + compressors[i]("2,,\n" THIRD, bytes + first, sizeof bytes - first);
        assert_int_equal(digest_of_bytes(bytes, size), want);
        for (size_t cut = 4; cut < size; cut++) {
            write_bytes("d.csv", bytes, cut);
            assert_refused((request){0}, "truncated");
        }
        bytes[first + 1] ^= 1;
        write_bytes("d.csv", bytes, size);
        assert_refused((request){0}, i == 0 ? "gzip data is damaged" : "cannot decompress");
    }
}

static void lists_globs_and_ranges_pick_samples_in_order(void **state) {
    (void)state;
    const uint64_t want = digest_of_text(clean);
    write_text("day_1", HEADER FIRST);
    write_text("day_02", "a;y;x;b;w\n12;0;;;\n");
    write_text("day_10", HEADER THIRD);
    write_text("more[1]", HEADER "bad\n\n" SECOND THIRD "bad\n");
    static const char *const entries[] = {
        "data.train=day_*", "data.train=[day_1, day_02, day_10]",
        "data.train=[day_1, {path: 'more[1]', rows: [1, 3]}]",
        "data.train=[{path: day_*, rows: [0, 1]}, {path: day_*, rows: [1, 3]}]"};
    for (int64_t i = 0; i < IDM_COUNT_OF(entries); i++)
        assert_int_equal(digest_of((request){.sets = SETS(entries[i])}), want);
    assert_refused((request){.sets = SETS("data.train={path: day_*, rows: [1, 4]}")},
                   "rows end at 4, but day_* has 3 samples");
    assert_refused((request){.sets = SETS("data.train={path: 'more[1]', rows: [1, 4]}")},
                   "more[1]:6:");
    assert_refused((request){.sets = SETS("data.test=night_*")},
                   "data.test: no file matches night_*");
    assert_refused((request){.sets = SETS("data.test=gone")}, "cannot open gone");
}

static void unusable_files_are_explained(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\n", "d.csv: the file is empty"},
        {HEADER, "c.yaml:1: data.train: there is no sample in d.csv"},
        {"title\ny,x,a,b,ww\n" FIRST,
         "d.csv:2: the header has no column 'w'; the nearest unused one is 'ww'"},
        {FIRST, "d.csv:1: expected a header with 'y'"},
        {"y,x,a,b,w,a\n", "d.csv:1: the header has more than one column 'a'"},
        {HEADER FIRST "0,1,p", "d.csv:3: 3 cells, expected 5, and no line end"},
        {HEADER "r1,1,2,p,3,1\n", "d.csv:2: 6 cells, expected 5; column 6 holds '1'"},
        {"PK\3\4", "d.csv: is a zip archive or a spreadsheet"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++) {
        write_text("d.csv", cases[i][0]);
        assert_refused((request){0}, cases[i][1]);
    }
    write_text("d.csv", clean);
    assert_refused((request){.sets = SETS("data.numeric=Y")}, "column 'Y' is the label");
    assert_refused((request){.sets = SETS("data.test_fraction=1e-9")},
                   "leaves the test split none");
}

static void write_numbered(int samples) {
    FILE *file = fopen("d.csv", "w");
    fputs(HEADER, file);
    for (int i = 0; i < samples; i++) fprintf(file, "1,%d,,,\n", i);
    fclose(file);
}

static void test_fraction_depends_on_data_seed_and_position_alone(void **state) {
    (void)state;
    write_numbered(5000);
    data_set set = must_open((request){.sets = SETS("data.test_fraction=0.1")});
    assert_int_equal(idm_data_samples(set.data, IDM_TEST), 457);
    assert_int_equal(idm_data_samples(set.data, IDM_TRAIN), 5000 - 457);
    write_numbered(6000);
    data_set longer = must_open((request){.sets = SETS("data.test_fraction=0.1", "seed=5")});
    data_set other = must_open((request){.sets = SETS("data.test_fraction=0.1", "data.seed=5")});
    const float *held_out = read_all(&set, IDM_TEST, 0)->numeric;
    assert_memory_equal(read_all(&longer, IDM_TEST, 0)->numeric, held_out, 400 * sizeof(float));
    assert_memory_not_equal(read_all(&other, IDM_TEST, 0)->numeric, held_out, 400 * sizeof(float));
    close_set(&set), close_set(&longer), close_set(&other);
}

static void the_cache_has_no_name_and_a_failed_write_is_an_error(void **state) {
    (void)state;
    write_numbered(5000);
    const request spilling = {.options = {.spill_directory = "cache", .memory_bytes = 1}};
    data_set set = must_open(spilling);
    assert_int_equal(rmdir("cache"), 0);
    assert_true(read_all(&set, IDM_TRAIN, 0)->numeric[4999] == 4999.0f);
    close_set(&set);

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, usual.rlim_max});
    set = try_open(spilling);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(set.status, IDM_ERR_IO);
    assert_non_null(strstr(set.error.message, "cannot write the cache of parsed data in cache"));
    assert_int_equal(rmdir("cache"), 0);
    close_set(&set);
}

static uint64_t test_split_of(request how) {
    data_set set = must_open(how);
    read_all(&set, IDM_TEST, 0);
    const uint64_t digest = batch_digest(&set);
    close_set(&set);
    return digest;
}

static void a_model_in_use_needs_only_its_split_and_statistics(void **state) {
    (void)state;
    write_text("d.csv", HEADER FIRST SECOND THIRD FIRST THIRD SECOND THIRD FIRST);
    const char *const standardize = "data.numeric_transform=standardize";
    const char *const *divided = SETS(standardize, "data.test_fraction=0.5");
    data_set whole = must_open((request){.sets = divided});
    const idm_data_options options = {.means = idm_data_means(whole.data),
                                      .deviations = idm_data_deviations(whole.data),
                                      .skipped = {[IDM_TRAIN] = true}};
    assert_int_equal(test_split_of((request){.sets = divided, .options = options}),
                     test_split_of((request){.sets = divided}));
    data_set set = must_open((request){
        .sets = SETS(standardize, "data.train=absent.csv", "data.test=d.csv"), .options = options});
    assert_int_equal(idm_data_samples(set.data, IDM_TRAIN), 0);
    assert_int_equal(idm_data_samples(set.data, IDM_TEST), 8);
    close_set(&set);
    close_set(&whole);
}

#define NUMBERS "1\t2\t3\t4\t5\t6\t7\t8\t9\t10\t11\t12\t13"
#define FIVE_IDS "\t68fd1e64\t80e26c9b\tfb936136\t7b4723c4\t25c83c98"
#define IDS FIVE_IDS FIVE_IDS FIVE_IDS FIVE_IDS FIVE_IDS

static void unused_labels_may_be_absent(void **state) {
    (void)state;
    request how = {.options = {.labels_unused = true}};
    write_text("d.csv", "y,x,a,b,w\n0,2,k,3,1\n");
    const uint64_t want = digest_of((request){0});
    write_text("d.csv", "x,a,b,w\n2,k,3,1\n");
    assert_int_equal(digest_of(how), want);
    write_text("d.csv", "y,x,a,b,w\n?,2,k,3,1\n");
    assert_int_equal(digest_of(how), want);

    how.sets = SETS("data={train: d.csv, format: criteo, numeric: [I1, I13]}",
                    "features=[{column: C1, table: a}, {column: C25, table: b}]");
    write_text("d.csv", "0\t" NUMBERS IDS "\t\n");
    const uint64_t criteo = digest_of((request){.sets = how.sets});
    static const char *const forms[] = {"1\t" NUMBERS IDS "\t\n", "1\t" NUMBERS IDS "\n",
                                        NUMBERS IDS "\t\n", NUMBERS IDS "\n"};
    for (int64_t i = 0; i < IDM_COUNT_OF(forms); i++) {
        write_text("d.csv", forms[i]);
        assert_int_equal(digest_of(how), criteo);
    }
}

static void criteo_reads_the_same_as_its_pandas_copy(void **state) {
    (void)state;
    if (access(SHARED "criteo/train.tsv.gz", R_OK) != 0) skip();
    char features[2048] = "features=[{column: I2, table: b}";
    for (int c = 1; c <= 26; c++)
        snprintf(strchr(features, '\0'), 64, ", {column: C%d, table: a}%s", c, c == 26 ? "]" : "");
    const char *const data =
        "data={label: label, numeric: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, "
        "I11, I12, I13], train: '" SHARED "criteo/train-pandas.csv.gz'}";
    const char *const original = "data.train=" SHARED "criteo/train.tsv.gz";
    const uint64_t want =
        digest_of((request){.sets = SETS(features, data, "data.format=criteo", original)});
    assert_int_equal(digest_of((request){.sets = SETS(features, data)}), want);
    assert_int_equal(digest_of((request){.sets = SETS(features, data, "data.format=criteo")}),
                     want);
}

static void movielens_has_its_samples(void **state) {
    (void)state;
    if (access(SHARED "movielens/config.yaml", R_OK) != 0) skip();
    data_set set = must_open((request){.config = SHARED "movielens/config.yaml", .threads = 2});
    assert_int_equal(idm_data_samples(set.data, IDM_TRAIN), 89824);
    assert_int_equal(idm_data_samples(set.data, IDM_TEST), 10176);
    close_set(&set);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saved_forms_give_the_same_samples),
        cmocka_unit_test(utf16_and_crlf_survive_block_boundaries),
        cmocka_unit_test(archives_are_whole_or_refused),
        cmocka_unit_test(lists_globs_and_ranges_pick_samples_in_order),
        cmocka_unit_test(unusable_files_are_explained),
        cmocka_unit_test(test_fraction_depends_on_data_seed_and_position_alone),
        cmocka_unit_test(the_cache_has_no_name_and_a_failed_write_is_an_error),
        cmocka_unit_test(a_model_in_use_needs_only_its_split_and_statistics),
        cmocka_unit_test(unused_labels_may_be_absent),
        cmocka_unit_test(criteo_reads_the_same_as_its_pandas_copy),
        cmocka_unit_test(movielens_has_its_samples)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
