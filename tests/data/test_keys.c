/* Keys of keyed tables, and prepared files that serve tables of any size. */
#include <inttypes.h>
#include <xxhash.h>

#include "data/id_texts.h"
#include "kernels/common/random.h"
#include "tests/data/fixture.h"

#define PREPARED "data.format=prepared", "data.train=p.bin"
#define KEYED "tables.a.rows=null"
#define FIXTURES IDM_SOURCE_DIR "/tests/fixtures/"

static uint64_t hash_of(const char *text) { return XXH3_64bits(text, strlen(text)); }

/* Alone in a bare record, alone in another, and in a list: each has its own path in the parser. */
static void assert_key(const char *id, const char *ids, uint64_t wanted) {
    static const char *const forms[] = {"y,x,a,b,w\n1,2,%s,,\n", "y,x,a,b,w\n1,2.5, %s,,\n",
                                        "y,x,a,b,w\n1,2,%s|7,,\n"};
    for (int64_t i = 0; i < IDM_COUNT_OF(forms); i++) {
        const char *at = strstr(forms[i], "%s");
        char *text = idm_format("%.*s%s%s", (int)(at - forms[i]), forms[i], id, at + 2);
        write_text("d.csv", text);
        free(text);
        data_set set = must_open((request){.sets = SETS(KEYED, ids)});
        if ((uint64_t)read_all(&set, IDM_TRAIN, 0)->ids[0] != wanted)
            fail_msg("%s has another key in form %d", id, (int)i);
        close_set(&set);
    }
}

static void an_integer_is_its_own_key_and_text_is_hashed(void **state) {
    (void)state;
    static const struct {
        const char *id;
        uint64_t key;
    } integers[] = {{"0", 0},
                    {"-1", UINT64_MAX},
                    {"12.0", 12},
                    {"1e+05", 100000},
                    {"12345678", 12345678},
                    {"-1234567", (uint64_t)-1234567},
                    {"9223372036854775807", INT64_MAX},
                    {"-9223372036854775808", (uint64_t)1 << 63},
                    {"18446744073709551615", UINT64_MAX}};
    for (int64_t i = 0; i < IDM_COUNT_OF(integers); i++) {
        assert_key(integers[i].id, "features.0.ids=hash", integers[i].key);
        assert_key(integers[i].id, "features.0.ids=index", integers[i].key);
    }
    static const char *const texts[] = {"007",
                                        "01234567",
                                        "+7",
                                        "-0",
                                        "1.5",
                                        "7e091613",
                                        "a1234567",
                                        "New York",
                                        "18446744073709551616",
                                        "-9223372036854775809"};
    for (int64_t i = 0; i < IDM_COUNT_OF(texts); i++)
        assert_key(texts[i], "features.0.ids=hash", hash_of(texts[i]));
    assert_key("True", "features.0.ids=hash", hash_of("true"));
    assert_key("007", "features.0.ids=mod", 7);
    write_text("d.csv", "y,x,a,b,w\n1,2,18446744073709551616,,\n");
    assert_refused((request){.sets = SETS(KEYED, "features.0.ids=mod")},
                   "d.csv:2: column 3 (a): '18446744073709551616' does not fit");
    write_text("d.csv", "y,x,a,b,w\n1,2,k,,\n");
    assert_refused((request){.sets = SETS(KEYED, "features.0.ids=index")}, "'k' is not an integer");
}

static void put_id(FILE *file, uint64_t bits, bool integers) {
    const uint64_t value = idm_draw(bits, 1) >> (bits >> 8) % 64;
    switch (bits % (integers ? 6 : 11)) {
    case 0:
        fprintf(file, "%" PRIu64, value);
        break;
    case 1:
        fprintf(file, "-%" PRIu64, value >> 1);
        break;
    case 2:
        fprintf(file, "%08" PRIu64, value % 100000000);
        break;
    case 3:
        fprintf(file, "%" PRIu64 ".0", value % 1000);
        break;
    case 4:
        fprintf(file, "+%" PRIu64, value);
        break;
    case 5:
        break;
    case 6:
        fprintf(file, "%08" PRIx64, bits >> 32);
        break;
    case 7:
        fprintf(file, "%08" PRIX64, bits >> 32);
        break;
    case 8:
        fprintf(file, "%" PRIu64 "%" PRIu64, bits, value);
        break;
    case 9:
        fputs(bits >> 9 & 1 ? "Some Words" : "TRUE", file);
        break;
    default:
        fprintf(file, "é%" PRIu64, value);
    }
}

/* Column a has ids of every kind, and b has integers of every kind with weights. */
static void write_samples(int count) {
    FILE *file = fopen("d.csv", "w");
    fputs("y,x,a,b,w\n", file);
    for (uint64_t i = 0; i < (uint64_t)count; i++) {
        const uint64_t bits = idm_draw(1, i),
                       bag = i % 100 == 99 ? 400 : 1 + (bits >> 8) % 5 / 3 * 3;
        fprintf(file, "%d,%d,", (int)(bits & 1), (int)(bits >> 60));
        for (uint64_t j = 0; j < bag; j++) {
            if (j > 0) fputc('|', file);
            put_id(file, idm_draw(bits, j), false);
        }
        fputc(',', file);
        for (uint64_t j = 0; j < bag; j++) {
            put_id(file, idm_draw(bits, j), true);
            fputc('|', file);
        }
        fputc(',', file);
        for (uint64_t j = 0; j < bag; j++)
            fputs(idm_draw(bits, j) % 6 == 5 ? "|" : j % 2 ? "2|" : "0.3|", file);
        fputc('\n', file);
    }
    fclose(file);
}

static void one_prepared_file_gives_every_config_what_the_text_does(void **state) {
    (void)state;
    write_samples(500);
    static const char *const tables[][3] = {
        {KEYED, "tables.b.rows=null", "features.1.ids=mod"},
        {KEYED, "tables.b.rows=null", "features.1.ids=hash"},
        {"tables.a.rows=1009", "features.0.max_length=2", "features.1.ids=mod"},
        {"tables.a.rows=7e9", "tables.b.rows=1e12", "features.1.ids=hash"},
        {"features.0.max_length=300", "features.1.max_length=3", "features.1.ids=mod"}};
#define OF(i)                                                                                      \
    "data.test_fraction=0.2", "data.numeric_transform=standardize", tables[i][0], tables[i][1],    \
        tables[i][2]
    for (int made = 0; made <= 2; made += 2) {
        must_prepare((request){.sets = SETS(OF(made))}, "p.bin");
        for (int64_t i = 0; i < IDM_COUNT_OF(tables); i++) {
            const uint64_t wanted = digest_of((request){.sets = SETS(OF(i))});
            assert_int_equal(digest_of((request){.sets = SETS(OF(i), PREPARED), .threads = 2}),
                             wanted);
            must_prepare((request){.sets = SETS(OF(i), PREPARED)}, "q.bin");
            assert_int_equal(
                digest_of((request){.sets = SETS(OF(i), PREPARED, "data.train=q.bin")}), wanted);
            assert_int_equal(
                digest_of((request){.sets = SETS(OF(0), PREPARED, "data.train=q.bin")}),
                digest_of((request){.sets = SETS(OF(0))}));
        }
    }
}

static void criteo_s_ids_are_text_unless_they_are_declared_integers(void **state) {
    (void)state;
    static const char *const ids[] = {"68fd1e64", "", "00000012", "12345678", "68FD1E64", "abc"};
    static const uint64_t values[] = {0x68fd1e64, 0x12, 0x12345678, 0x68fd1e64, 0xabc};
    FILE *file = fopen("d.csv", "w");
    for (int64_t i = 0; i < IDM_COUNT_OF(ids); i++) {
        fputs("1", file);
        for (int column = 1; column < IDM_CRITEO_COLUMNS; column++)
            fprintf(file, "\t%s", column < IDM_CRITEO_FIRST_ID ? "3" : ids[i]);
        fputc('\n', file);
    }
    fclose(file);
#define CRITEO                                                                                     \
    "data.format=criteo", "data.label=null", "data.numeric=[I1]",                                  \
        "features=[{column: C1, table: a}, {column: C2, table: b, ids: mod}]"
#define BOTH_KEYED KEYED, "tables.b.rows=null"
    data_set set = must_open((request){.sets = SETS(CRITEO, BOTH_KEYED)});
    const int64_t *keys = read_all(&set, IDM_TRAIN, 0)->ids;
    for (int64_t i = 0; i < IDM_COUNT_OF(values); i++) assert_int_equal(keys[2 * i + 1], values[i]);
    assert_int_equal(keys[0], hash_of("68fd1e64"));
    assert_int_equal(keys[4], 12345678);
    close_set(&set);
    must_prepare((request){.sets = SETS(CRITEO)}, "p.bin");
    assert_int_equal(digest_of((request){.sets = SETS(CRITEO, PREPARED, BOTH_KEYED)}),
                     digest_of((request){.sets = SETS(CRITEO, BOTH_KEYED)}));
#define SWAPPED "features.0.ids=mod", "features.1.ids=hash"
    assert_int_equal(digest_of((request){.sets = SETS(CRITEO, PREPARED, SWAPPED)}),
                     digest_of((request){.sets = SETS(CRITEO, SWAPPED)}));
}

static void a_file_of_format_1_has_only_rows(void **state) {
    (void)state;
    const char *config = FIXTURES "prepared-1/config.yaml";
#define OLD "data.format=prepared", "data.train=" FIXTURES "prepared-1/data.bin"
    assert_not_opened((request){.config = config, .sets = SETS(OLD, "tables.user.rows=null")},
                      "tables.user.rows is not set, but");
    assert_not_opened((request){.config = config, .sets = SETS(OLD, "features.1.max_length=2")},
                      "features.1.max_length is 2, but");
    must_prepare((request){.config = config, .sets = SETS(OLD)}, "p.bin");
    assert_not_opened((request){.config = config, .sets = SETS(PREPARED, "tables.user.rows=7")},
                      "tables.user.rows is 7, but");
}

static void max_length_keeps_the_last_ids_with_their_weights(void **state) {
    (void)state;
    write_text("d.csv", "y,x,a,b,w\n1,2,,1|2|NA|3|4,5|6|7|8|9\n0,2,,1,3\n");
    data_set set = must_open((request){.sets = SETS("features.1.max_length=3")});
    const idm_batch *batch = read_all(&set, IDM_TRAIN, 0);
    static const int64_t offsets[] = {0, 0, 3, 3, 4}, ids[] = {2, 3, 4, 1};
    static const float weights[] = {6, 8, 9, 3};
    assert_memory_equal(batch->offsets, offsets, sizeof offsets);
    assert_memory_equal(batch->ids, ids, sizeof ids);
    assert_memory_equal(batch->weights, weights, sizeof weights);
    close_set(&set);
}

static idm_status print_id(void *context, int64_t key, const char *text, int64_t length,
                           idm_error *error) {
    (void)error;
    idm_error *line = context;
    const bool hashed = (uint64_t)key == XXH3_64bits(text, (size_t)length);
    idm_describe(line, "%s%.*s=%lld ", line->message, (int)length, text,
                 hashed ? 0 : (long long)key);
    return IDM_OK;
}

static void every_id_of_a_table_is_visited_with_its_text(void **state) {
    (void)state;
    write_text("d.csv", "x,a,b,w\n2,-5.0|True,1|2,3|4\n,,,\n2,007,3,1\n");
    write_text("t.csv", "x,a,b,w\n2,Zoë,4,1\n");
    data_set set = configure(
        (request){.sets = SETS(KEYED, "data.test=t.csv", "data.validation_fraction=0.001")});
    static const char *const wanted[] = {"-5=-5 true=0 007=0 Zoë=0 ", "1=1 2=2 3=3 4=4 "};
    for (int table = 0; table < 2; table++) {
        idm_error line = {""};
        assert_int_equal(idm_data_visit_ids(set.config, table, 2, print_id, &line, NULL), IDM_OK);
        assert_string_equal(line.message, wanted[table]);
    }
    close_set(&set);
}

static int compare_keys(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static void synthetic_keys_are_as_many_as_asked_and_scattered(void **state) {
    (void)state;
    enum { SAMPLES = 4000, KEYS = 40 };
    data_set set = must_open((request){
        .sets = SETS("data={format: synthetic, train: 4000, keys: 40, distribution: zipf}",
                     "tables={a: {dim: 4}}", "features=[{table: a}, {table: a, bag: 0}]")});
    int64_t *keys = read_all(&set, IDM_TRAIN, 0)->ids;
    qsort(keys, SAMPLES, sizeof *keys, compare_keys);
    int distinct = 1, longest = 0;
    for (int i = 1, run = 1; i < SAMPLES; i++) {
        run = keys[i] == keys[i - 1] ? run + 1 : 1;
        distinct += run == 1;
        longest = run > longest ? run : longest;
    }
    assert_int_equal(distinct, KEYS);
    assert_in_range(longest, SAMPLES / 5, SAMPLES / 3);
    assert_true(keys[0] < INT64_MIN / 2 && keys[SAMPLES - 1] > INT64_MAX / 2);
    close_set(&set);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_integer_is_its_own_key_and_text_is_hashed),
        cmocka_unit_test(one_prepared_file_gives_every_config_what_the_text_does),
        cmocka_unit_test(criteo_s_ids_are_text_unless_they_are_declared_integers),
        cmocka_unit_test(a_file_of_format_1_has_only_rows),
        cmocka_unit_test(max_length_keeps_the_last_ids_with_their_weights),
        cmocka_unit_test(every_id_of_a_table_is_visited_with_its_text),
        cmocka_unit_test(synthetic_keys_are_as_many_as_asked_and_scattered)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
