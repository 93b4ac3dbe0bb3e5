/* Plan files: format 1 stays readable, and a faulty file is refused with its fault. */
#include <stdio.h>
#include <unistd.h>

#include "plan/file.h"
#include "tests/support/testing.h"

enum { TABLES = 5, RANKS = 3, TEXT_SIZE = 1024 };

static const idm_table_spec tables[TABLES] = {{.name = "user", .dim = 20},
                                              {.name = "item", .dim = 20},
                                              {.name = "tag", .dim = 20},
                                              {.name = "país \"a\"", .dim = 20},
                                              {.name = "query", .dim = 20}};
static const idm_embedding_spec spec = {.tables = tables, .table_count = TABLES};
static const idm_placement expected[TABLES] = {{IDM_SHARD_TABLE, 2, 0, 0},
                                               {IDM_SHARD_COLUMN, 1, 8, 0},
                                               {IDM_SHARD_ROW, 0, 0, 0},
                                               {IDM_SHARD_REPLICATED, 0, 0, 0},
                                               {IDM_SHARD_ROW, 1, 0, 0}};

static char path[] = "/tmp/idembed-plan-XXXXXX", fixture[TEXT_SIZE];

static void load(const char *from, char text[TEXT_SIZE]) {
    FILE *file = fopen(from, "rb");
    if (!file) abort();
    text[fread(text, 1, TEXT_SIZE - 1, file)] = '\0';
    fclose(file);
}

/* Reads the fixture with every `old` replaced. */
static idm_status read_edited(const char *old, const char *replacement, idm_placement *plan,
                              idm_error *error) {
    assert_contains(fixture, old);
    FILE *file = fopen(path, "wb");
    if (!file) abort();
    const char *rest = fixture;
    for (const char *at; (at = strstr(rest, old)); rest = at + strlen(old))
        fprintf(file, "%.*s%s", (int)(at - rest), rest, replacement);
    fputs(rest, file);
    fclose(file);
    return idm_plan_read(path, &spec, RANKS, plan, error);
}

static void format_1_is_read_as_editors_save_it(void **state) {
    (void)state;
    static const char *const edits[][2] = {
        {"\n", "\n"}, {"\n", "\r\n"},   {"{\n  \"plan", "\xef\xbb\xbf{\"plan"},
        {"  ", "\t"}, {"í", "\\u00ed"}, {": 8", ": 8.0"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(edits); i++) {
        idm_error error;
        idm_placement plan[TABLES];
        assert_ok(read_edited(edits[i][0], edits[i][1], plan, &error));
        assert_memory_equal(plan, expected, sizeof plan);
    }
}

static void format_1_is_written(void **state) {
    (void)state;
    idm_error error;
    char text[TEXT_SIZE];
    idm_output output = {0};
    assert_ok(idm_output_open(&output, "--out", path, &error));
    assert_ok(idm_plan_write(&output, &spec, RANKS, expected, &error));
    idm_output_close(&output);
    load(path, text);
    assert_string_equal(text, fixture);
}

static void a_fault_is_named(void **state) {
    (void)state;
    static const char *const faults[][3] = {
        {"\"plan_format\": 1,", "", "not a plan"},
        {"\"plan_format\": 1", "\"plan_format\": 2, \"new\": 0", "plan_format is 2, must be 1"},
        {"\"ranks\": 3", "\"ranks\": 4", "is for 4 ranks, but this run has 3"},
        {"\"ranks\": 3", "\"ranks\": \"3\"", "ranks is \"3\""},
        {"\"tables\"", "\"table\"", "nearest known key is 'tables'"},
        {"\"query\"", "\"qeury\"", "no table 'qeury', and its table 'query' is missing"},
        {"\"tag\":", "\"more\": {}, \"tag\":", "no table 'more'"},
        {"\"tag\": {\"sharding\": \"row\"},", "", "table 'tag' is missing"},
        {"\"query\"", "\"user\"", ":9: a table or a key is given twice"},
        {"{\"sharding\": \"replicated\"}", "\"replicated\"", "expected an object"},
        {"\"replicated\"", "\"auto\"", "sharding is \"auto\""},
        {"\"row\"", "\"row\", \"rank\": 0", "table 'tag': sharding \"row\" takes no 'rank'"},
        {"\"column\"", "\"table\"", "takes no 'slice_dim'"},
        {", \"rank\": 2", "", "table 'user': the key 'rank' is missing"},
        {"\"rank\": 2", "\"rank\": 3", "rank is 3, must be a whole number from 0 to 2"},
        {"\"rank\": 2", "\"rank\": -1", "rank is -1"},
        {"\"rank\": 2", "\"rank\": 1.5", "rank is 1.5"},
        {"\"rank\": 2", "\"rank\": 4294967296", "rank is 4294967296"},
        {": 8", ": 12", "table 'item': slice_dim is 12, must be a power of two from 4 to 32"},
        {": 8", ": 2", "slice_dim is 2"},
        {": 8", ": 64", "slice_dim is 64"},
        {"slice_dim", "slicedim", "nearest known key is 'slice_dim'"},
        {"8},", "8}", ":7: not valid JSON"},
        {"{\n  \"plan", "\xff\xfe{", "UTF-8"}};
    idm_error error;
    idm_placement plan[TABLES];
    for (int64_t i = 0; i < IDM_COUNT_OF(faults); i++) {
        assert_int_equal(read_edited(faults[i][0], faults[i][1], plan, &error), IDM_ERR_INVALID);
        assert_contains(error.message, path);
        assert_contains(error.message, faults[i][2]);
        assert_int_equal(idm_plan_read(path, &spec, RANKS, plan, NULL), IDM_ERR_INVALID);
    }
    assert_int_equal(read_edited(fixture, "[]", plan, &error), IDM_ERR_INVALID);
    assert_int_equal(read_edited(fixture, "", plan, &error), IDM_ERR_INVALID);
    assert_int_equal(idm_plan_read(IDM_SOURCE_DIR, &spec, RANKS, plan, &error), IDM_ERR_INVALID);
    assert_contains(error.message, "cannot read the plan");
}

int main(void) {
    load(IDM_SOURCE_DIR "/tests/plan/format-1.json", fixture);
    if (close(mkstemp(path)) != 0) abort();
    const struct CMUnitTest tests[] = {cmocka_unit_test(format_1_is_read_as_editors_save_it),
                                       cmocka_unit_test(format_1_is_written),
                                       cmocka_unit_test(a_fault_is_named)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return failed;
}
