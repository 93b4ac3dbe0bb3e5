/* The ways in which people write one id, list, number or label. */
#include <xxhash.h>

#include "tests/data/fixture.h"

#define ROWS "tables.a.rows=1099511627776"

/* A file of one sample for each cell, which stands, quoted, in the place of `@` in `line`. */
static void write_cells(char separator, const char *line, const char *const *cells) {
    FILE *file = fopen("d.csv", "w");
    fprintf(file, "y%cx%ca%cb%cw\n", separator, separator, separator, separator);
    for (; *cells; cells++) {
        for (const char *at = line; *at; at++) {
            fputc(*at == '@' ? '"' : *at == ',' ? separator : *at, file);
            if (*at != '@') continue;
            for (const char *c = *cells; *c; c++) fprintf(file, *c == '"' ? "%c\"" : "%c", *c);
            fputc('"', file);
        }
        fputc('\n', file);
    }
    fclose(file);
}

/* `ids` is the text that is hashed for each, with a tab after it. */
static void assert_last_bag(const char *const *sets, const char *cell, const char *ids) {
    data_set set = must_open((request){.sets = sets});
    const idm_batch *batch = read_all(&set, IDM_TRAIN, 0);
    const int64_t *bag = batch->offsets + 2 * (batch->samples - 1);
    int64_t at = bag[0];
    for (const char *end = NULL; (end = strchr(ids, '\t')); ids = end + 1, at++)
        if (at == bag[1] ||
            (uint64_t)batch->ids[at] != XXH3_64bits(ids, (size_t)(end - ids)) % (1ull << 40))
            fail_msg("'%s' lacks the id '%.*s'", cell, (int)(end - ids), ids);
    if (at != bag[1]) fail_msg("'%s' has too many ids", cell);
    close_set(&set);
}

static void assert_bag(const char *set, const char *cell, const char *ids) {
    write_cells(',', "1,0,@,,", SETS(cell));
    assert_last_bag(SETS(ROWS, set), cell, ids);
}

static void assert_whole(const char *set, const char *cell) {
    char *ids = idm_format("%s\t", cell);
    assert_bag(set, cell, ids);
    free(ids);
}

static const char *const respelled[][2] = {
    {"True", "true\t"},
    {"FALSE", "false\t"},
    {"1e+05", "100000\t"},
    {"-1.50E+07", "-15000000\t"},
    {"1e-04", "0.0001\t"},
    {"1.25e+01", "12.5\t"},
    {"1.2e+14", "120000000000000\t"},
    {"1.234567890000000000e+08", "123456789\t"},
    {"0.000e+00", "0\t"},
    {"NA", ""},
    {"None", ""},
    {"#n/a", ""},
    {"\\N", ""},
    {"-", ""},
    {"—", ""},
    {"Malmo\u0308", "Malm\u00f6\t"},
    {"\u1112\u1161\u11ab", "\ud55c\t"},
    {"q\u0307\u0323", "q\u0323\u0307\t"},
    {"\u212b", "\u00c5\t"},
    {"São\u00a0Paulo", "São Paulo\t"},
    {"it’s “Ａ１”", "it's \"A1\"\t"},
    {"[1, 2]", "1\t2\t"},
    {"[]", ""},
    {"[7]", "7\t"},
    {"[ 1  2\n 30]", "1\t2\t30\t"},
    {"[1. 2.]", "1\t2\t"},
    {"[1.0, nan, None, True]", "1\ttrue\t"},
    {"['a' 'b c']", "a\tb c\t"},
    {"['a, b', \"it's\", 'x\\'\\\\', '...']", "a, b\tit's\tx'\\\t...\t"},
    {"[\"\\u00e9\",\"\\ud83d\\ude00\",null,\"a\\/b\"]", "é\t😀\ta/b\t"},
    {"[np.int64(1), np.str_('a)')]", "1\ta)\t"},
    {"array([1, 2], dtype=int32)", "1\t2\t"},
    {"(1, 2)", "1\t2\t"},
    {"('a',)", "a\t"},
    {"()", ""},
    {"{'a', 'b'}", "a\tb\t"},
    {"set()", ""},
    {"{1,2,NULL}", "1\t2\t"},
    {"{}", ""},
    {"c(1L, 1e+05, NA)", "1\t100000\t"},
    {"c(\"a\", \"b\")", "a\tb\t"},
    {"character(0)", ""},
    {"4^2^8", "4\t2\t8\t"}};

static const char *const refused[][2] = {
    {"1.23457E+17", "d.csv:2: column 3 (a): '1.23457E+17' is an id of 18 digits rounded to 6"},
    {"1,23457E+17", "digits"},
    {"1.2E+11", "digits"},
    {"1.23457e+06", "digits"},
    {"1.2345678901234568e+16", "digits"},
    {"[1.23457E+17]", "digits"},
    {"1,2", "d.csv:2: column 3 (a): '1,2' looks like a list; give the feature separator: \",\""},
    {"1, 2, 3", "separator: \",\""},
    {"1;2", "separator: \";\""},
    {"1 2 3", "separator: \" \""},
    {"N12 N7", "separator: \" \""},
    {"68fd1e64 80e26c9b", "separator: \" \""},
    {"Action,Sci-Fi", "separator: \",\""},
    {"New York^Paris", "separator: \"^\""},
    {"[a, b]", "separator: \",\""},
    {"{a,\"b c\"}", "separator: \",\""},
    {"[1 2 ... 8 9]", "with ... in place"},
    {"[1, 2, ..., 9]", "with ... in place"},
    {"[[1, 2], [3]]", "list of lists"},
    {"[{'id': 1}]", "list of lists"},
    {"[1, 2, 3", "cut short"}};

static void an_id_or_a_list_has_one_reading(void **state) {
    (void)state;
    for (int64_t i = 0; i < IDM_COUNT_OF(respelled); i++)
        assert_bag(NULL, respelled[i][0], respelled[i][1]);
    assert_bag(NULL, "['a|b']", "a|b\t");
    assert_bag(NULL, "True|NA|1e+05|[1]", "true\t100000\t[1]\t");
}

static void ordinary_text_is_hashed_as_it_is(void **state) {
    (void)state;
    static const char *const cells[] = {"7e091613",
                                        "1234e-05",
                                        "1e5",
                                        "007",
                                        "1.10",
                                        "-5",
                                        "123456789012345678901",
                                        "T",
                                        "Nan King",
                                        "New York",
                                        "Smith, John",
                                        "2024-05-31",
                                        "2024-05-31 10:00",
                                        "May 31, 2024",
                                        "31.05.2024",
                                        "[REC]",
                                        "[Live Version]",
                                        "(500) Days of Summer",
                                        "Heat (1995)",
                                        "(1995)",
                                        "(not set)",
                                        "(Hello, World)",
                                        "[1] and [2]",
                                        "[0, 10)",
                                        "(0, 10]",
                                        "{\"a\": 1}",
                                        "[...]",
                                        "[[wiki]]",
                                        "{3F2504E0-4F89}",
                                        "^GSPC",
                                        "SW1A 1AA",
                                        "10.0.0.1",
                                        "http://a.b/c,d",
                                        "東京，大阪",
                                        "한국",
                                        "µm ℃"};
    for (int64_t i = 0; i < IDM_COUNT_OF(cells); i++) assert_whole(NULL, cells[i]);
}

static void a_doubtful_cell_is_refused_with_its_cure(void **state) {
    (void)state;
    for (int64_t i = 0; i < IDM_COUNT_OF(refused); i++) {
        write_cells(',', "1,0,@,,", SETS(refused[i][0]));
        assert_refused((request){0}, refused[i][1]);
        assert_refused((request){0}, "spelling: exact");
    }
}

static void exact_spelling_hashes_every_cell_as_it_is(void **state) {
    (void)state;
    for (int64_t i = 0; i < IDM_COUNT_OF(respelled); i++)
        assert_whole(i % 2 ? "features.0.spelling=exact" : "data.spelling=exact", respelled[i][0]);
    for (int64_t i = 0; i < IDM_COUNT_OF(refused); i++)
        assert_whole("features.0.spelling=exact", refused[i][0]);
}

/* Cells of eight bytes in a line with no quote take the parser's shortest way. */
static void no_shortcut_passes_over_a_spelling(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"12^34^56", "12\t34\t56\t"}, {"[123456]", "123456\t"},
                                           {"{123456}", "123456\t"},     {"1.20e+05", "120000\t"},
                                           {"-1e-03", "-0.001\t"},       {"null", ""}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++) {
        char *text = idm_format("y,x,a,b,w\n1,0,%s,,\n", cases[i][0]);
        write_text("d.csv", text);
        assert_last_bag(SETS(ROWS), text, cases[i][1]);
        free(text);
    }
    write_text("d.csv", "y,x,a,b,w\n1,0,12;34;56,,\n");
    assert_refused((request){0}, "looks like a list");
    write_text("d.csv", "y,x,a,b,w\n1,0,12:34:56,,\n");
    assert_last_bag(SETS(ROWS, "features.0.separator=':'"), "12:34:56", "12\t34\t56\t");
}

static void a_declared_separator_decides(void **state) {
    (void)state;
    static const char *const cases[][3] = {{",", "a, b c,,NA", "a\tb c\t"},
                                           {",", "[a, b c]", "a\tb c\t"},
                                           {",", "{a}", "a\t"},
                                           {",", "{a,\"b,c\"}", "a\tb,c\t"},
                                           {",", "(a),(b)", "(a)\t(b)\t"},
                                           {" ", "1  2", "1\t2\t"},
                                           {" ", "[a b]", "a\tb\t"},
                                           {"::", "a::b:c|d", "a\tb:c|d\t"},
                                           {"^", "[1, 2]", "1\t2\t"},
                                           {"|", "1,2", "1,2\t"},
                                           {"|", "[a, b]", "[a, b]\t"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++) {
        char *set = idm_format("features.0.separator='%s'", cases[i][0]);
        assert_bag(set, cases[i][1], cases[i][2]);
        free(set);
    }
    write_cells(',', "1,0,@,,", SETS("1|2"));
    assert_refused((request){.sets = SETS("features.0.separator=^")}, "a list between bars");
}

static void a_column_that_shows_its_lists_may_hold_words_with_commas(void **state) {
    (void)state;
    write_cells(',', "1,0,@,,", SETS("é,ü", "a|b", "é,ü"));
    assert_last_bag(SETS(ROWS), "é,ü", "é,ü\t");
    write_cells(',', "1,0,@,,", SETS("1|2", "1,2"));
    assert_refused((request){0}, "d.csv:3: column 3 (a): '1,2' looks like a list");
}

static void indices_and_weights_follow_the_same_rules(void **state) {
    (void)state;
    write_text("d.csv", "y,x,a,b,w\n1,0,,10|4,0.5|2\n");
    const uint64_t want = digest_of((request){0});
    static const char *const forms[] = {"[10, 4];[0.5, 2.0]", "[10  4];[0.5 2. ]", "1e+01^4;0,5^2",
                                        "10|NA|4;50%|7|2", "c(10, 4);0.5|2"};
    for (int64_t i = 0; i < IDM_COUNT_OF(forms); i++) {
        char *text = idm_format("y;x;a;b;w\n1;0;;%s\n", forms[i]);
        write_text("d.csv", text);
        free(text);
        assert_int_equal(digest_of((request){0}), want);
    }
    write_text("d.csv", "y,x,a,b,w\n1,0,,\"[1, 2]\",[1]\n");
    assert_refused((request){0}, "one weight for each id");
}

static void assert_last_number(char separator, const char *const *cells, float want) {
    write_cells(separator, "1,@,,,", cells);
    data_set set = must_open((request){0});
    const idm_batch *batch = read_all(&set, IDM_TRAIN, 0);
    assert_memory_equal(&batch->numeric[batch->samples - 1], &want, sizeof want);
    close_set(&set);
}

static void formatted_numbers_give_their_value(void **state) {
    (void)state;
    static const struct {
        const char *text;
        float value;
    } cases[] = {{"1,234.56", 1234.56f},
                 {"1.234,56", 1234.56f},
                 {"1\u00a0234,56", 1234.56f},
                 {"1'234.56", 1234.56f},
                 {"1,234,567", 1234567},
                 {"1.234.567", 1234567},
                 {"12,34,567.5", 1234567.5f},
                 {"1 234", 1234},
                 {"12,5", 12.5f},
                 {"0,125", 0.125f},
                 {"1,5E-03", 1.5e-3f},
                 {"$12", 12},
                 {"-$3", -3},
                 {"$-3", -3},
                 {"$1,234", 1234},
                 {"12 €", 12},
                 {"R$ 7,50", 7.5f},
                 {"($1,234.50)", -1234.5f},
                 {"−4", -4},
                 {"12.3%", 0.123f},
                 {"-$0.00", 0},
                 {"1.234", 1.234f}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++)
        for (const char *separator = ",;\t"; *separator; separator++)
            assert_last_number(*separator, SETS(cases[i].text), cases[i].value);
    write_cells(',', "1,@,,,", SETS("", "", "7"));
    const uint64_t want = digest_of((request){0});
    write_cells(',', "1,@,,,", SETS("-", "–", "7"));
    assert_int_equal(digest_of((request){0}), want);

    static const char *const others[] = {"1,23.5", "1234,567.5", "1,234.567,8", "$",         "$1 €",
                                         "-(1)",   "1 2",        "12 kg",       "31.05.2024"};
    for (int64_t i = 0; i < IDM_COUNT_OF(others); i++) {
        write_cells(';', "1,@,,,", SETS(others[i]));
        assert_refused((request){0}, "is not a number");
    }
}

static void a_column_decides_between_decimals_and_thousands(void **state) {
    (void)state;
    assert_last_number(';', SETS("2.5", "1,234"), 1234);
    assert_last_number(';', SETS("2,5", "1,234"), 1.234f);
    assert_last_number(';', SETS("2,5", "1.234"), 1234);
    assert_last_number(',', SETS("25", "1,234"), 1234);
    assert_last_number(',', SETS("0", "1.500", "1.234"), 1.234f);
    const char *const *const doubtful[] = {SETS("25", "1,234"), SETS("2.5", "2,5", "1.234"),
                                           SETS("25", "1.990"),
                                           SETS("7", "1.234", "2.345", "3.456")};
    for (int64_t i = 0; i < IDM_COUNT_OF(doubtful); i++) {
        write_cells(';', "1,@,,,", doubtful[i]);
        assert_refused((request){0}, "is ambiguous");
    }
    write_text("d.csv", "y;x;a;b;w;price\n1;1.234;;;;2,5\n");
    assert_refused((request){0}, "'1.234' is ambiguous");

    const char *late[1003] = {[1001] = "1.234,5"};
    for (int i = 0; i < 1001; i++) late[i] = "1.234";
    write_cells(';', "1,@,,,", late);
    assert_refused((request){0}, "d.csv:1003: column 2 (x): '1.234,5' has points between");
}

static void labels_are_words_or_what_positive_says(void **state) {
    (void)state;
    write_cells(';', "@,0,,,", SETS("1", "0", "1", "0"));
    const uint64_t want = digest_of((request){0});
    static const char *const cases[][6] = {{NULL, "t", "f", "Y", "n"},
                                           {"data.positive='>=4'", "4", "3,5", "5.0", "-1"},
                                           {"data.positive='>0.1'", "0.2", "0.1", "1", "0"},
                                           {"data.positive='<0'", "-2", "0", "-$1", "1"},
                                           {"data.positive='<=2'", "2", "3", "0", "2.5"},
                                           {"data.positive=[4, 5]", "4.0", "3", "5", "45"},
                                           {"data.positive=-1", "-1", "0", "-1.0", "1"},
                                           {"data.positive=true", "t", "f", "1", "maybe"},
                                           {"data.positive=sí", "Sí", "si", "si\u0301", "no"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++) {
        write_cells(';', "@,0,,,", cases[i] + 1);
        assert_int_equal(digest_of((request){.sets = SETS(cases[i][0])}), want);
    }
    write_cells(';', "@,0,,,", SETS("buy", "NA"));
    assert_refused((request){.sets = SETS("data.positive=buy")},
                   "d.csv:3: column 1 (y): 'NA' is a missing label");
    assert_refused((request){.sets = SETS("data.positive='>1'")}, "'buy' is not a number");
    assert_refused((request){0}, "data.positive");
    write_cells(';', "@,0,,,", SETS("buy", "view"));
    assert_refused((request){.sets = SETS("data.positive=bought")},
                   "data.positive ('bought') matches the label 'y' of no training sample");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_id_or_a_list_has_one_reading),
        cmocka_unit_test(ordinary_text_is_hashed_as_it_is),
        cmocka_unit_test(a_doubtful_cell_is_refused_with_its_cure),
        cmocka_unit_test(exact_spelling_hashes_every_cell_as_it_is),
        cmocka_unit_test(no_shortcut_passes_over_a_spelling),
        cmocka_unit_test(a_declared_separator_decides),
        cmocka_unit_test(a_column_that_shows_its_lists_may_hold_words_with_commas),
        cmocka_unit_test(indices_and_weights_follow_the_same_rules),
        cmocka_unit_test(formatted_numbers_give_their_value),
        cmocka_unit_test(a_column_decides_between_decimals_and_thousands),
        cmocka_unit_test(labels_are_words_or_what_positive_says)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
