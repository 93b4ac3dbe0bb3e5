/* With data.split_by, a sample's values decide its side. */
#include <xxhash.h>

#include "kernels/common/random.h"
#include "tests/data/fixture.h"

enum { SAMPLES = 600 };

#define DIVIDED "data.test_fraction=0.3", "data.seed=9", "data.split_by=[y, user, price, a]"

/* Sample i has x = i. `line` gets y, x, user, the thousands and the rest of price, and two tags. */
static void write_samples(const char *header, const char *line, const char *const labels[2],
                          int first, int step) {
    FILE *file = fopen("d.csv", "w");
    fputs(header, file);
    for (int i = first; i >= 0 && i < SAMPLES; i += step)
        fprintf(file, line, labels[i % 2], i, 0xabc00000u + (unsigned)i * 77, 1 + i % 9, 100 + i,
                i % 7, i % 11);
    fclose(file);
}

static uint64_t with_number(uint64_t key, double number) {
    uint64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return idm_draw(key, bits);
}

/* The formula of docs/reference/data.md. */
static bool is_held(int i) {
    char user[9];
    snprintf(user, sizeof user, "%x", 0xabc00000u + (unsigned)i * 77);
    uint64_t bits = idm_draw(idm_stream_key(9, IDM_PURPOSE_SPLIT, ""), with_number(0, i % 2));
    bits = idm_draw(bits, idm_draw(0, XXH3_64bits(user, 8)));
    bits = idm_draw(bits, with_number(0, (1 + i % 9) * 1000 + 100 + i));
    bits = idm_draw(bits, with_number(with_number(0, i % 7), i % 11));
    return bits >> 11 < (uint64_t)(0.3 * 0x1p53);
}

static void assert_sides(request how) {
    data_set set = must_open(how);
    for (idm_split split = IDM_TRAIN; split <= IDM_TEST; split += IDM_TEST - IDM_TRAIN) {
        const idm_batch *batch = read_all(&set, split, 0);
        assert_true(batch->samples > 20);
        for (int64_t i = 0; i < batch->samples; i++)
            assert_int_equal(is_held((int)batch->numeric[i * set.config->data.numeric_count]),
                             split == IDM_TEST);
    }
    close_set(&set);
}

static const char header[] = "y,x,user,price,a,b,w\n", clean[] = "%s,%d,%x,%d%d,%d|%d,,\n";
static const char *const binary[] = {"0", "1"};

static void a_sample_keeps_its_side_when_the_file_is_sorted_or_cut(void **state) {
    (void)state;
    static const int orders[][2] = {{0, 1}, {SAMPLES - 1, -1}, {100, 3}};
    for (int64_t i = 0; i < IDM_COUNT_OF(orders); i++) {
        write_samples(header, clean, binary, orders[i][0], orders[i][1]);
        assert_sides(
            (request){.sets = SETS(DIVIDED), .threads = 2, .options = {.piece_bytes = 99}});
    }
}

static void sides_do_not_depend_on_the_model_or_the_labels_use(void **state) {
    (void)state;
    write_samples(header, ",,,,,,\n%s,%d,%x,%d%d,%d|%d,,\n", binary, 0, 1);
    assert_sides((request){.sets = SETS(DIVIDED, "tables.a.rows=3", "data.numeric=[x, price]")});
    assert_sides((request){.sets = SETS(DIVIDED, "features.0.column=user", "data.spelling=exact")});
    assert_sides((request){.sets = SETS(DIVIDED),
                           .options = {.labels_unused = true, .keep = SETS("a"), .keep_count = 1}});
}

static void sides_do_not_depend_on_how_values_are_written(void **state) {
    (void)state;
    static const char *const forms[][4] = {
        {"%s,%d, %x ,%d%d.0,\"[%d, %d.0]\",,\n", "f", "t", NULL},
        {"%s,%d,%x,\"$%d,%d.00\",%d^NA^%d,,\n", "-1", "1", "features.0.separator=^"},
        {"%s,%d,%x,%d.%de+03,\"['%d' '%d']\",,\n", "2", "5", "data.positive='>=4'"},
        {"%s,%d,%x,\"%d.%d,0\",\"%d,%d\",,\n", "no", "yes", "features.0.separator=','"},
        {"%s,%d,%x,%d%d,%d %d,,\n", "0", "1", "features.0.column=user"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(forms); i++) {
        write_samples(header, forms[i][0], forms[i] + 1, 0, 1);
        assert_sides((request){.sets = SETS(DIVIDED, forms[i][3])});
    }
}

/* Padding keeps a cell from every shortcut. */
static void shortcuts_give_the_general_keys(void **state) {
    (void)state;
    const request how = {.sets = SETS("data.test_fraction=0.5", "data.split_by=[x, k]")};
    uint64_t digests[2];
    for (int padded = 0; padded < 2; padded++) {
        static const char *const cells[] = {
            "",         "-0",       "007",      "-12",      "-",        "NA", "True",
            "68fd1e64", "12345678", "1234e567", "12e00002", "ABCDEF12", "abc"};
        FILE *file = fopen("d.csv", "w");
        fputs("y,x,k,a,b,w\n", file);
        for (int i = 0; i < SAMPLES; i++)
            fprintf(file, "1,%d,%s%s,,,\n", i, cells[i % IDM_COUNT_OF(cells)], padded ? " " : "");
        fclose(file);
        digests[padded] = digest_of(how);
    }
    assert_int_equal(digests[0], digests[1]);
}

static void only_the_divided_files_need_the_columns(void **state) {
    (void)state;
    write_samples(header, clean, binary, 0, 1);
    write_text("v.csv", "y,x,a,b,w\n1,1,,,\n");
    assert_sides((request){.sets = SETS(DIVIDED, "data.validation=v.csv")});
    assert_refused((request){.sets = SETS(DIVIDED, "data.split_by=[usr]")},
                   "d.csv: data.split_by: the file has no column 'usr'; the nearest is 'user'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sample_keeps_its_side_when_the_file_is_sorted_or_cut),
        cmocka_unit_test(sides_do_not_depend_on_the_model_or_the_labels_use),
        cmocka_unit_test(sides_do_not_depend_on_how_values_are_written),
        cmocka_unit_test(shortcuts_give_the_general_keys),
        cmocka_unit_test(only_the_divided_files_need_the_columns)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
