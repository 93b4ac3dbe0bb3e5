/* Separators, quotes, headers and encodings, and the lines that are no samples. */
#include <unistd.h>

#include "kernels/common/random.h"
#include "tests/data/fixture.h"

#define HEADER "y,x,a,b,w\n"
#define ROWS "1,2.5,é,3,1\n0,,p q,4,2\n"
#define COLUMNS "data.columns=[y, x, a, b, w]"

static uint64_t digest_of_text(const char *set, const char *text) {
    write_text("d.csv", text);
    const uint64_t digest = digest_of((request){.sets = SETS(set)});
    assert_int_equal(digest_of((request){.sets = SETS(set), .options = {.piece_bytes = 1}}),
                     digest);
    return digest;
}

static void other_layouts_give_the_same_samples(void **state) {
    (void)state;
    static const char *const forms[][2] = {
        {NULL, "y|x|a|b|w\n1|2.5|é|3|1\n0||p q|4|2\n"},
        {NULL, "y::x::a::b::w\n1::2.5::é::3::1\n0::::p q::4::2"},
        {NULL, "y x a b w\n1 2.5 é 3 1\n0  \"p q\" 4 2\n"},
        {NULL, "  y    x  a     b w\n  1  2.5  é     3 1 \n\n  0   NA  \"p q\" 4 2\n"},
        {NULL, "y x a b w\n1 2.5 é     3 1\n0 NA  \"p q\" 4 2\n"},
        {NULL, " y |  x  |  a  | b | w\n---+-----+-----+---+--\n t | 2.5 | é   | 3 | 1\n f |     | "
               "p q | 4 | 2\n"},
        {"data.separator=→", "y→x→a→b→w\n1→2.5→é→3→1\n0→→p q→4→2\n"},
        {"data.separator=\"\\x01\"", "y\1x\1a\1b\1w\n1\1 2.5\1é\1 3\1 1\n0\1\1p q\1 4\1 2\n"},
        {COLUMNS, ROWS},
        {COLUMNS, "\n1::2.5::é::3::1\n0::::p q::4::2\n"},
        {COLUMNS, "1;2,5;é;3;1;\n0;;p q;4;2;\n"},
        {COLUMNS, HEADER "1,2.5,é,3,1\n" HEADER "0,,p q,4,2\n"},
        {COLUMNS, "W,b,a,x,y\n1,3,é,2.5,1\n2,4,p q,,0\n"},
        {"data.encoding=latin1", HEADER "1,2.5,\xe9,3,1\n0,,p q,4,2\n"},
        {"data.encoding=cp1252", HEADER "1,2.5\x80,\xe9,3,1\n0,,p q,4,2\n"},
        {"data.encoding=latin1", "\xef\xbb\xbf" HEADER ROWS}};
    const uint64_t want = digest_of_text(NULL, HEADER ROWS);
    for (int64_t i = 0; i < IDM_COUNT_OF(forms); i++)
        if (digest_of_text(forms[i][0], forms[i][1]) != want) fail_msg("misread: %s", forms[i][1]);
}

static void what_cannot_be_read_is_named(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {NULL, ROWS, "data.columns"},
        {NULL, "{\"y\": 1, \"x\": 2}\n", "d.csv:1: the file is JSON Lines"},
        {COLUMNS, "{\"y\":1,\"x\":2,\"a\":3,\"b\":4,\"w\":5}\n", "is JSON Lines"},
        {NULL, "[\n {\"y\": 1}\n]\n", "is JSON,"},
        {NULL, "+1 3:0.5 17:1\n", "d.csv:1: the file is libsvm"},
        {COLUMNS, "1 qid:2 3:0.5 17:1 20:1\n", "is libsvm"},
        {COLUMNS, "2.5,é,3,1\n", "d.csv:1: 4 cells, but data.columns names 5"},
        {COLUMNS, "x,a,bb,w,y\n" ROWS, "the header has no column 'b'"},
        {"data.columns=[y, x, a, b, ww]", ROWS, "data.columns has no column 'w'"},
        {NULL, HEADER "1,2.5,\xe9,3,1\n", "d.csv:2: column 3 (a): '...' is not UTF-8"},
        {NULL, HEADER "1,\xa3 2,a,3,1\n", "data.encoding"},
        {NULL, "y,x,\xe4,b,w\n" ROWS, "data.encoding"},
        {"data.encoding=ascii", HEADER ROWS, "d.csv:2: the text is not valid ascii"},
        {NULL, "y x a b w\n1 2 \"p\"\tq\t\" 3 1\n",
         "d.csv:2: column 3: '\"p\" q \"' goes on after"},
        {NULL, HEADER ROWS "(2 rows)\n", "d.csv:4: '(2 rows)' is a database's footer"},
        {NULL, HEADER ROWS "1,2.5,3,1\n" ROWS, "d.csv:4: 4 cells, expected 5, so some may be"},
        {NULL, HEADER "1,2.5,3,1\n0,2,4,1\n", "d.csv:2: 4 cells, expected 5"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++) {
        write_text("d.csv", cases[i][1]);
        assert_refused((request){.sets = SETS(cases[i][0])}, cases[i][2]);
    }
}

static void exact_spelling_pads_any_short_line_and_keeps_to_rfc_4180(void **state) {
    (void)state;
    const char *const exact = "data.spelling=exact";
    assert_int_equal(digest_of_text(exact, HEADER ROWS ROWS "1,2\n" ROWS),
                     digest_of_text(NULL, HEADER ROWS ROWS "1,2,,,\n" ROWS));
    assert_int_equal(digest_of_text(exact, "y\tx\tb\tw\ta\n1\t2\t\t\t\"p\n0\t3\t\t\tq\"\n"),
                     digest_of_text(exact, HEADER "1,2,\"p\n0\t3\t\t\tq\",,\n"));
}

typedef enum quoting { DOUBLED, BACKSLASHED, NONE } quoting;

static void put_cell(FILE *file, const char *cell, const char *separator, quoting how) {
    const bool quoted = how != NONE && (strpbrk(cell, "\"\n") || strstr(cell, separator));
    if (quoted) fputc('"', file);
    for (; *cell; fputc(*cell++, file))
        if (quoted && *cell == '"') fputc(how == DOUBLED ? '"' : '\\', file);
    if (quoted) fputc('"', file);
}

/* Some cells need quoting, and so are left out where the file has none. */
static uint64_t digest_of_random(uint64_t seed, bool plain, const char *separator, quoting how) {
    static const char *const cells[] = {
        "",           "p",           "\"Weird",          "12\"",
        "5\" nail",   "\"Al\" said", "say \"hi\", then", "\"q\"",
        "two\nlines", "a\tb c",      "\"a\nx",           "x, y; z\n\"",
        "u:: v"};
    FILE *file = fopen("d.csv", "w");
    for (uint64_t row = 0; row < 30; row++) {
        const char *line[] = {"y", "x", "a", "note", "b", "w"};
        const uint64_t bits = idm_draw(seed, row), kinds = plain ? 7 : IDM_COUNT_OF(cells);
        if (row > 0) {
            line[0] = line[1] = line[4] = line[5] = bits % 2 ? "1" : "0";
            line[2] = line[3] = "r";
            line[2 + (bits >> 1) % 2] = cells[(bits >> 8) % kinds];
        }
        for (uint64_t i = 0; i < 6; i++) {
            put_cell(file, line[(i + seed) % 6], separator, how);
            fputs(i < 5 ? separator : "\n", file);
        }
    }
    fclose(file);
    return digest_of((request){.options = {.piece_bytes = (int64_t)(seed % 200)}});
}

static void every_way_of_quoting_gives_the_same_samples(void **state) {
    (void)state;
    static const char *const separators[] = {"\t", "|", "::", ",", ";", " "};
    for (uint64_t seed = 0; seed < 60; seed++) {
        const uint64_t plain = digest_of_random(seed, true, ",", DOUBLED);
        const uint64_t any = digest_of_random(seed, false, ",", DOUBLED);
        for (int64_t i = 0; i < IDM_COUNT_OF(separators); i++) {
            if (i < 3) assert_int_equal(digest_of_random(seed, true, separators[i], NONE), plain);
            assert_int_equal(digest_of_random(seed, false, separators[i], DOUBLED), any);
            assert_int_equal(digest_of_random(seed, false, separators[i], BACKSLASHED), any);
        }
    }
}

static void a_backslash_is_text_where_it_escapes_nothing(void **state) {
    (void)state;
    assert_int_equal(digest_of_text(NULL, HEADER "1,2,\"C:\\dir\\\",,\n0,1,\"q\",,\n"),
                     digest_of_text(NULL, HEADER "1,2,C:\\dir\\,,\n0,1,q,,\n"));
    assert_int_equal(digest_of_text(NULL, HEADER "1,2,\"a\\\\b \\\"c\\\"\",,\n"),
                     digest_of_text(NULL, HEADER "1,2,a\\b \"c\",,\n"));
}

static void a_stray_quote_may_be_far_from_the_next(void **state) {
    (void)state;
    enum { LINES = 40000 };
    FILE *file = fopen("d.csv", "w");
    fputs("y\tx\tb\tw\ta\n", file);
    for (int i = 0; i < LINES; i++)
        fprintf(file, "1\t%d\t\t\t%s\n", i, i % 25000 == 1 ? "\"open" : i == 24000 ? "12\"" : "p");
    fclose(file);
    data_set set = must_open((request){0});
    assert_int_equal(idm_data_samples(set.data, IDM_TRAIN), LINES);
    close_set(&set);
}

static void some_parts_may_be_empty(void **state) {
    (void)state;
    const uint64_t want = digest_of_text(NULL, HEADER ROWS);
    write_text("part-0", "");
    write_text("part-1", HEADER ROWS);
    write_text("part-2", HEADER);
    write_text("part-3", "\n");
    assert_int_equal(digest_of((request){.sets = SETS("data.train=part-*")}), want);
    assert_refused((request){.sets = SETS("data.train=[part-1, part-0]")},
                   "part-0: the file is empty");
    unlink("part-1");
    assert_refused((request){.sets = SETS("data.train=part-*")}, "there is no sample");
}

static void kept_cells_are_as_written(void **state) {
    (void)state;
    write_text("d.csv",
               "y,x,a,b,w,note\n?,2,\"True\",,, p \n,,,,,\n\n1,3,q,,,\"a \"\"b\"\",\n\xe9\"\n");
    static const char *const want[][3] = {{" p ", "?", "True"}, {"a \"b\",\né", "1", "q"}};
    for (int64_t memory = 0; memory < 2; memory++) {
        data_set set = must_open((request){.sets = SETS("data.encoding=latin1"),
                                           .options = {.labels_unused = true,
                                                       .keep = SETS("NOTE", "y", "a"),
                                                       .keep_count = 3,
                                                       .memory_bytes = memory,
                                                       .spill_directory = "."}});
        assert_int_equal(idm_data_samples(set.data, IDM_TRAIN), 2);
        for (int64_t sample = 0; sample < 2; sample++) {
            const char *cells[3];
            idm_data_kept_cells(set.data, IDM_TRAIN, sample, cells);
            for (int i = 0; i < 3; i++) assert_string_equal(cells[i], want[sample][i]);
        }
        close_set(&set);
    }
    request how = {.options = {.labels_unused = true, .keep = SETS("note"), .keep_count = 1}};
    assert_refused(how, "d.csv:5: column 6 (--keep): 'a \"b\",...' is not UTF-8");
    write_text("d.csv", HEADER ROWS);
    assert_refused(how, "d.csv: --keep: the file has no column 'note'");
    how.options.keep = SETS("x");
    assert_int_equal(digest_of(how), digest_of((request){.options = {.labels_unused = true}}));
}

static void prediction_skips_no_line_that_may_be_a_sample_unless_cells_are_kept(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {NULL, HEADER ",,,,\n" ROWS, "d.csv:2: every cell is empty"},
        {NULL, HEADER ROWS ",,,,\n", "d.csv:4: every cell is empty"},
        {NULL, "x,a,b,w\n1,p\n\n2,q,1,1\n\n\n", "d.csv:3: every cell is empty"},
        {COLUMNS, "\t\t\t\t\n1\t2\tp\t\t\n0\t2\tp\t\t\n", "d.csv:1: every cell is empty"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++) {
        write_text("d.csv", cases[i][1]);
        request how = {.sets = SETS(cases[i][0]), .options = {.labels_unused = true}};
        assert_refused(how, cases[i][2]);
        assert_refused(how, "--keep");
        how.options.keep = SETS("x");
        how.options.keep_count = 1;
        data_set set = must_open(how);
        assert_int_equal(idm_data_samples(set.data, IDM_TRAIN), 2);
        close_set(&set);
    }
}

static void a_row_of_totals_is_not_predicted_unless_cells_are_kept(void **state) {
    (void)state;
    request how = {.options = {.labels_unused = true}};
    write_text("d.csv", "a,x,b,w\nTotal,1,2,3\nTotal,7,,\n");
    assert_refused(how, "d.csv:3: 'Total,7,,' looks like a row of totals");
    how.options.keep = SETS("a");
    how.options.keep_count = 1;
    data_set set = must_open(how);
    assert_int_equal(idm_data_samples(set.data, IDM_TRAIN), 2);
    close_set(&set);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(other_layouts_give_the_same_samples),
        cmocka_unit_test(what_cannot_be_read_is_named),
        cmocka_unit_test(exact_spelling_pads_any_short_line_and_keeps_to_rfc_4180),
        cmocka_unit_test(every_way_of_quoting_gives_the_same_samples),
        cmocka_unit_test(a_backslash_is_text_where_it_escapes_nothing),
        cmocka_unit_test(a_stray_quote_may_be_far_from_the_next),
        cmocka_unit_test(some_parts_may_be_empty),
        cmocka_unit_test(a_row_of_totals_is_not_predicted_unless_cells_are_kept),
        cmocka_unit_test(kept_cells_are_as_written),
        cmocka_unit_test(prediction_skips_no_line_that_may_be_a_sample_unless_cells_are_kept)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
