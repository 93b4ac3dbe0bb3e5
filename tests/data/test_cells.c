/* What cells mean. Changing an expected value here changes the numerics version. */
#include <xxhash.h>

#include "data/values.h"
#include "kernels/common/random.h"
#include "tests/data/fixture.h"

#define assert_items(got, type, ...)                                                               \
    assert_memory_equal(got, ((type[]){__VA_ARGS__}), sizeof((type[]){__VA_ARGS__}))

static int64_t hashed(const char *text, uint64_t rows) {
    return (int64_t)(XXH3_64bits(text, strlen(text)) % rows);
}

static void cells_become_labels_numbers_and_bags(void **state) {
    (void)state;
    write_text("d.csv", "y,x,a,b,w\n"
                        "1,-0.0,p| q |,3|49.0,0.5|-2\n"
                        "0,NA,,NaN,NaN\n"
                        "1,1e2,12.0|NA|1.50|\"x,007,1\n");
    data_set set = must_open((request){0});
    const idm_batch *batch = read_all(&set, IDM_TRAIN, 0);
    assert_items(batch->labels, float, 1, 0, 1);
    assert_items(batch->numeric, float, 0, 0, 100);
    assert_items(batch->offsets, int64_t, 0, 2, 4, 4, 4, 7, 8);
    assert_items(batch->ids, int64_t, hashed("p", 1000), hashed("q", 1000), 3, 49,
                 hashed("12", 1000), hashed("1.50", 1000), hashed("\"x", 1000), 7);
    assert_items(batch->weights, float, 1, 1, 0.5f, -2, 1, 1, 1, 1);
    close_set(&set);
}

static void hashed_ids_are_xxh3_modulo_any_row_count(void **state) {
    (void)state;
    static const uint64_t sizes[] = {1, 3, 64, 1000003, 1ull << 32, (1ull << 32) + 1, 1ull << 40};
    char text[300][24];
    FILE *file = fopen("d.csv", "w");
    fputs("y,x,a,b,w\n", file);
    for (int i = 0; i < IDM_COUNT_OF(text); i++) {
        snprintf(text[i], sizeof text[i], "%llx", (unsigned long long)(idm_draw(1, i) >> i % 60));
        fprintf(file, "0,0,%s,,\n", text[i]);
    }
    fclose(file);
    for (int64_t s = 0; s < IDM_COUNT_OF(sizes); s++) {
        char *rows = idm_format("tables.a.rows=%llu", (unsigned long long)sizes[s]);
        data_set set = must_open((request){.sets = SETS(rows)});
        const idm_batch *batch = read_all(&set, IDM_TRAIN, 0);
        for (int i = 0; i < IDM_COUNT_OF(text); i++)
            assert_int_equal(batch->ids[i], hashed(text[i], sizes[s]));
        close_set(&set);
        free(rows);
    }
}

static void mod_ids_have_any_length_and_sign(void **state) {
    (void)state;
    write_text("d.csv", "y,x,a,b,w\n0,0,-1|-997|+998|123456789012345678901234567890|null,,\n");
    data_set set = must_open((request){.sets = SETS("features.0.ids=mod", "tables.a.rows=997")});
    const int64_t long_id =
        (123456789012345 % 997 * (1000000000000000 % 997) + 678901234567890) % 997;
    assert_items(read_all(&set, IDM_TRAIN, 0)->ids, int64_t, 996, 0, 1, long_id);
    assert_int_equal(set.batch.offsets[1], 4);
    close_set(&set);
}

static void criteo_ids_are_hexadecimal(void **state) {
    (void)state;
    write_text("d.csv", "1\t5\t10\t\t\t\t\t\t\t\t\t\t\t\t68fd1e64\t0000001F\n");
    data_set set = must_open((request){
        .sets =
            SETS("data={format: criteo, train: d.csv, numeric: [I1]}",
                 "features=[{column: C1, table: a, ids: mod}, {column: C2, table: b, ids: index},"
                 " {column: I2, table: b, ids: index}, {column: C26, table: b}]")});
    assert_items(read_all(&set, IDM_TRAIN, 0)->ids, int64_t, 0x68fd1e64 % 1000, 31, 10);
    assert_items(set.batch.offsets, int64_t, 0, 1, 2, 3, 3);
    assert_null(set.batch.weights);
    close_set(&set);
}

static void assert_rounds_as_strtof(const char *text, const idm_notation *notation) {
    const float want = strtof(text, NULL) + 0.0f;
    float got = NAN;
    assert_null(idm_parse_number((idm_span){text, (int64_t)strlen(text)}, notation, &got));
    assert_memory_equal(&got, &want, sizeof want);
}

static void decimals_round_correctly(void **state) {
    (void)state;
    const idm_notation notation = {.c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0)};
    /* The first lies just above a tie, which rounding through fp64 would lose. */
    static const char *const edges[] = {"1.00000005960464477539062500001",
                                        "16777217",
                                        "1677721.7",
                                        "1e-45",
                                        "1e-60",
                                        "-.5",
                                        "5.",
                                        "3.4028235e38",
                                        "9007199791611905",
                                        "18446744073709551617"};
    for (int64_t i = 0; i < IDM_COUNT_OF(edges); i++) assert_rounds_as_strtof(edges[i], &notation);
    for (uint64_t i = 0; i < 200000; i++) {
        char digits[32], text[64];
        const int length = snprintf(digits, sizeof digits, "%0*llu", (int)(i % 13),
                                    (unsigned long long)(idm_draw(2, i) >> idm_draw(3, i) % 64));
        const int whole = (int)(idm_draw(4, i) % (uint64_t)(length + 1));
        snprintf(text, sizeof text, "%s%.*s.%s", i % 2 ? "-" : "", whole, digits, digits + whole);
        assert_rounds_as_strtof(text, &notation);
    }
    freelocale(notation.c_locale);
}

static void transforms_leave_out_missing_numbers(void **state) {
    (void)state;
    write_text("d.csv", "y,x,k,a,b,w\n0,-1,5,,,\n0,,5,,,\n0,3,,,,\n");
    write_text("t.csv", "y,x,k,a,b,w\n0,7,8,,,\n");
    data_set set =
        must_open((request){.sets = SETS("data.numeric=[x, k]",
                                         "data.numeric_transform=standardize", "data.test=t.csv")});
    assert_items(idm_data_means(set.data), double, 1, 5);
    assert_items(idm_data_deviations(set.data), double, 2, 1);
    assert_items(read_all(&set, IDM_TRAIN, 0)->numeric, float, -1, 0, 0, 0, 1, 0);
    assert_items(read_all(&set, IDM_TEST, 0)->numeric, float, 3, 3);
    close_set(&set);

    set = must_open((request){.sets = SETS("data.numeric_transform=log1p")});
    assert_items(read_all(&set, IDM_TRAIN, 0)->numeric, float, 0, 0, 1.3862943611198906f);
    assert_null(idm_data_means(set.data));
    close_set(&set);
}

static void bad_cells_are_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"2,0,p,1,1", "d.csv:4: column 1 (y): '2' is not a label"},
        {",0,p,1,1", "column 1 (y): '' is a missing label"},
        {"-1,0,p,1,1", "d.csv:4: column 1 (y): the label is -1, but 0 on line 2"},
        {"1,12kg,p,1,1", "column 2 (x): '12kg' is not a number"},
        {"1,0x10,p,1,1", "'0x10' is not a number"},
        {"1,1e,p,1,1", "'1e' is not a number"},
        {"1,\"1,5,6\",p,1,1", "'1,5,6' is not a number"},
        {"1,-inf,p,1,1", "'-inf' is not finite"},
        {"1,1e39,p,1,1", "too large for fp32"},
        {"1,0,p,50,1", "column 4 (b): '50' is out of range: table 'b' (c.yaml:2) has rows 0 to 49"},
        {"1,0,p,-1,1", "'-1' is out of range"},
        {"1,0,p,18446744073709551617,1", "is out of range"},
        {"1,0,p,1.5,1", "'1.5' is not an integer"},
        {"1,0,p,1|2,1", "column 5 (w): '1' does not have one weight for each id of b, '1|2'"},
        {"1,0,p,1,1|2", "one weight for each id"},
        {"1,0,p,1||2,1|2|", "one weight for each id"},
        {"1,0,p,1,nan", "'nan' is not a finite weight"},
        {"1,0,caf\xe9,1,1", "column 3 (a): 'caf...' is not UTF-8"},
        {"1,0,\"p\"q,1,1", "d.csv:4: column 3: '\"p\"q' goes on after its closing quote"},
        {"1,0,\"p,1,1", "d.csv:4: a quote is not closed"},
        {"1,0,p,q,1,", "d.csv:4: 6 cells, expected 5"},
        {"1,0,p", "d.csv:4: 3 cells, expected 5"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++) {
        char *text = idm_format("y,x,a,b,w\n0,0,\"two\nlines\",,\n%s\n9,9,9,9,9\n", cases[i][0]);
        write_text("d.csv", text);
        free(text);
        assert_refused((request){0}, cases[i][1]);
    }
    write_text("d.csv", "y;x;a;b;w\n1;1,234;p;;\n");
    assert_refused((request){0}, "'1,234' is ambiguous");
}

static void write_long_bag(int64_t ids) {
    FILE *file = fopen("d.csv", "w");
    fputs("y,x,b,w,a\n1,0,4,2,p", file);
    for (int64_t i = 1; i < ids; i++) fputs("|p", file);
    fclose(file);
}

static void bags_and_lines_may_be_long_up_to_their_limits(void **state) {
    (void)state;
    static const int64_t sizes[] = {254, 255, 256, IDM_MAX_BAG};
    for (int64_t i = 0; i < IDM_COUNT_OF(sizes); i++) {
        write_long_bag(sizes[i]);
        data_set set = must_open((request){0});
        assert_items(read_all(&set, IDM_TRAIN, 0)->offsets, int64_t, 0, sizes[i], sizes[i] + 1);
        assert_items(set.batch.ids + sizes[i] - 1, int64_t, hashed("p", 1000), 4);
        close_set(&set);
    }
    write_long_bag(IDM_MAX_BAG + 1);
    assert_refused((request){0}, "has more than 1048576 ids");
    write_long_bag(9 << 20);
    assert_refused((request){0}, "d.csv:2: the line is longer than 16 MiB");
}

/* Padding keeps a cell from every shortcut. */
static void shortcuts_give_what_the_general_rules_give(void **state) {
    (void)state;
    static const char *const mappings[] = {"features.0.ids=hash", "features.0.ids=mod"};
    FILE *files[] = {fopen("bare.tsv", "w"), fopen("padded.tsv", "w")};
    for (uint64_t line = 0; line < 600; line++) {
        for (uint64_t column = 0; column < IDM_CRITEO_COLUMNS; column++) {
            const uint64_t bits = idm_draw(line, column);
            char cell[16] = "";
            if (column == 0)
                cell[0] = (char)('0' + bits % 2);
            else if (column < IDM_CRITEO_FIRST_ID && bits % 5)
                snprintf(cell, sizeof cell, "%s%.*s", bits & 8 ? "-" : "",
                         (int)(1 + (bits >> 4) % 8), &"0095173846209999999"[(bits >> 8) % 12]);
            else if (bits % 5)
                snprintf(cell, sizeof cell, bits & 8 ? "%08x" : "%X", (unsigned)(bits >> 32));
            for (int padded = 0; padded < 2; padded++)
                fprintf(files[padded], "%s%s%c", cell, padded ? " " : "",
                        column + 1 < IDM_CRITEO_COLUMNS ? '\t' : '\n');
        }
    }
    fclose(files[0]);
    fclose(files[1]);
#define CRITEO                                                                                     \
    "data={format: criteo, train: bare.tsv, numeric: [I1, I7, I13]}",                              \
        "features=[{column: C26, table: a}, {column: C1, table: b}]"
    for (int64_t i = 0; i < IDM_COUNT_OF(mappings); i++)
        assert_int_equal(
            digest_of((request){.sets = SETS(CRITEO, mappings[i])}),
            digest_of((request){.sets = SETS(CRITEO, mappings[i], "data.train=padded.tsv")}));

    for (const char *near = "/:@G`g"; *near; near++) {
        char *text = idm_format("label,I1,I7,I13,C1,C26\n1,1,1,1,0,0123%cabc\n", *near);
        write_text("bare.tsv", text);
        free(text);
        assert_refused((request){.sets = SETS(CRITEO, mappings[1])}, "is not a hexadecimal");
    }
    static const char *const no_numbers[] = {"+", "--1", "1-", "1:", "/1", "1\x7f"};
    for (int64_t i = 0; i < IDM_COUNT_OF(no_numbers); i++) {
        char *text = idm_format("y,x,a,b,w\n1,%s,,,\n", no_numbers[i]);
        write_text("d.csv", text);
        free(text);
        assert_refused((request){0}, "is not a number");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cells_become_labels_numbers_and_bags),
        cmocka_unit_test(hashed_ids_are_xxh3_modulo_any_row_count),
        cmocka_unit_test(mod_ids_have_any_length_and_sign),
        cmocka_unit_test(criteo_ids_are_hexadecimal),
        cmocka_unit_test(decimals_round_correctly),
        cmocka_unit_test(transforms_leave_out_missing_numbers),
        cmocka_unit_test(bad_cells_are_named),
        cmocka_unit_test(shortcuts_give_what_the_general_rules_give),
        cmocka_unit_test(bags_and_lines_may_be_long_up_to_their_limits)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
