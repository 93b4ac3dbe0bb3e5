/* Each fast path for cells gives what the general rule gives, on random text made of the pieces
 * that the rules look for. */
#include <ctype.h>

#include "data/bags.h"
#include "data/sides.h"
#include "tests/data/fixture.h"
#include "tests/support/testing.h"

enum { TRIALS = 60000, ROOM = 256 };

typedef struct text {
    char bytes[ROOM];
    idm_span span;
} text;

static void draw_text(rng *r, text *t) {
    static const char *const pieces[] = {
        "0", "1", "7", "12", "000", "e",    "E",  "a",   "N",     "word", "New York", " ", " ",
        "-", "+", ".", ".0", "e+0", "true", "NA", "set", "array", "c",    "(",        ")", "[",
        "]", "{", "}", "|",  ",",   ";",    "^",  "\t",  "é",     "_",    "?",        "'", "/"};
    const int64_t kinds = random_in(r, 6, IDM_COUNT_OF(pieces));
    char *at = memset(t->bytes, 0, ROOM);
    for (int64_t count = random_in(r, 1, one_in(r, 4) ? 12 : 4); count > 0; count--)
        at = stpcpy(at, pieces[random_in(r, one_in(r, 3) ? 0 : 5, kinds - 1)]);
    t->span = idm_trim(idm_span_of(t->bytes));
}

static void traits_are_those_of_the_bytes(void **state) {
    (void)state;
    static const char *const of_bit[] = {"0123456789", " ", ".+", "-", "|", ",;^", "[({"};
    char bytes[40];
    for (int byte = 1; byte < 256; byte++) {
        int wanted = byte & IDM_HAS_NON_ASCII;
        for (int bit = 0; bit < 7; bit++) wanted |= (strchr(of_bit[bit], byte) != NULL) << bit;
        const int listing = IDM_HAS_SPACE | IDM_HAS_LIST_MARK | IDM_HAS_BRACKET;
        for (int64_t length = 1; length < IDM_SIZE_OF(bytes); length++) {
            for (int64_t at = 0; at <= length; at++) {
                memset(bytes, 'x', sizeof bytes);
                bytes[at] = (char)byte;
                const idm_span span = {bytes, length};
                assert_int_equal(idm_traits_of(span), at < length ? wanted : 0);
                if (at < length && wanted & listing) assert_false(idm_has_no_list_marks(span));
                if (length >= 4)
                    assert_int_equal(idm_has_only_words(span),
                                     at == length || isalpha(byte) || strchr(" -", byte));
            }
        }
    }
}

static void a_single_id_has_the_row_that_the_general_rules_give(void **state) {
    (void)state;
    rng r = {1, 0};
    idm_values values = {0};
    idm_buffer scratch = {0};
    idm_error error;
    int64_t taken = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        text t;
        draw_text(&r, &t);
        const idm_id_mapping mapping = one_in(&r, 2) ? IDM_IDS_HASH : (idm_id_mapping)(trial % 3);
        const idm_bag_rule rule = {
            .ids = {mapping, one_in(&r, 8), one_in(&r, 3), 997, UINT64_MAX / 997}};
        uint64_t row = 0, wanted = 0;
        if (t.span.length == 0 || !idm_parse_single_id(t.span, &rule, &row)) continue;
        taken++;
        assert_ok(idm_split_values(t.span, NULL, false, &values, &error));
        assert_true(values.count == 1 && !values.listed);
        assert_ok(idm_canonical_id(values.items, &scratch, &error));
        assert_true(values.items->length > 0);
        assert_null(idm_parse_id(*values.items, &rule.ids, &wanted));
        assert_int_equal(row, wanted);
    }
    assert_in_range(taken, TRIALS / 10, TRIALS * 9 / 10);
    idm_values_release(&values);
    idm_buffer_release(&scratch);
}

/* By docs/reference/data.md, for a cell that is one value in its canonical spelling. */
static uint64_t documented_key(const char *cell) {
    char *end = NULL;
    const double number = strtod(cell, &end) + 0.0;
    if (!*end && fabs(number) < 0x1p53) return idm_key_with_number(0, number);
    return idm_draw(0, XXH3_64bits(cell, strlen(cell)));
}

static void hexadecimal_ids_and_decimals_have_their_documented_keys(void **state) {
    (void)state;
    static const char *const alphabets[] = {"0123456789abcdef", "0001e", "019eE_B", "0123456789"};
    rng r = {2, 0};
    idm_key_scratch scratch = {0};
    idm_error error;
    const idm_notation notation = {.c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0)};
    for (int trial = 0; trial < TRIALS; trial++) {
        const char *alphabet = alphabets[trial % 4];
        char bytes[32] = "";
        const bool has_point = trial % 8 == 7;
        const idm_span cell = {bytes, has_point       ? random_in(&r, 2, 16)
                                      : one_in(&r, 3) ? random_in(&r, 1, 9)
                                                      : 8};
        for (int64_t i = 0; i < cell.length; i++)
            bytes[i] = alphabet[random_in(&r, 0, (int64_t)strlen(alphabet) - 1)];
        if (has_point) bytes[random_in(&r, 0, cell.length - 1)] = '.';
        uint64_t key = 0;
        assert_ok(idm_cell_key(cell, NULL, &notation, &scratch, &key, &error));
        assert_int_equal(key, documented_key(bytes));
        if (!has_point && (idm_bare_id_key(cell, &key) || idm_bare_number_key(cell, &key)))
            assert_int_equal(key, documented_key(bytes));
    }
    idm_key_scratch_release(&scratch);
    freelocale(notation.c_locale);
}

/* The values outnumber the cache's entries, and differ only in their last bytes or in length. */
static void cached_ids_keep_apart_their_values_and_their_features(void **state) {
    (void)state;
    enum { SAMPLES = 6000 };
    static char cells[SAMPLES][48];
    rng r = {3, 0};
    FILE *file = fopen("d.csv", "we");
    assert_non_null(file);
    fputs("y,x,a\n", file);
    for (int i = 0; i < SAMPLES; i++) {
        const int value = (int)random_in(&r, 0, one_in(&r, 4) ? 3000 : 20);
        snprintf(cells[i], sizeof *cells, "%.*s%d", 1 + value % 37,
                 "the same words begin every one of these", value / 37);
        fprintf(file, "1,0.5,%s\n", cells[i]);
    }
    fclose(file);
    data_set set = must_open(
        (request){.sets = SETS("features=[{column: a, table: a}, {column: a, table: b}]")});
    const idm_batch *batch = read_all(&set, IDM_TRAIN, 0);
    for (int64_t i = 0; i < SAMPLES; i++) {
        const uint64_t hash = XXH3_64bits(cells[i], strlen(cells[i]));
        assert_int_equal(batch->ids[2 * i], hash % 1000);
        assert_int_equal(batch->ids[2 * i + 1], hash % 50);
    }
    close_set(&set);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(traits_are_those_of_the_bytes),
        cmocka_unit_test(a_single_id_has_the_row_that_the_general_rules_give),
        cmocka_unit_test(hexadecimal_ids_and_decimals_have_their_documented_keys),
        cmocka_unit_test(cached_ids_keep_apart_their_values_and_their_features)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
