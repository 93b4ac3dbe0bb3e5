#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/files.h"
#include "config/config.h"
#include "config/settings.h"

#include <cmocka.h>

#define SETS(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char example[] = "seed: 7\n"
                              "data:\n"
                              "  train: a.csv\n"
                              "  label: y\n"
                              "  numeric: [age]\n"
                              "tables:\n"
                              "  user: &small {rows: 1_000, dim: 8}\n"
                              "  item.v2: {<<: *small, rows: 1e6}\n"
                              "  tag: *small\n"
                              "features:\n"
                              "  - {column: u, table: user}\n"
                              "  - {column: i, table: item.v2, ids: index}\n"
                              "  - {column: t, table: tag, pooling: mean, weights: w}\n"
                              "model: {bottom: [16, 8], top: [4, 1]}\n"
                              "optimizer:\n"
                              "  tables: {type: rowwise_adagrad, lr: 0.05}\n"
                              "  dense: {type: adam, lr: 1e-3, eps: 1.0e-6}\n"
                              "train: {batch: 64, epochs: 3}\n";

static idm_status parse(const char *text, const char *const *sets, idm_config **config,
                        idm_error *error) {
    size_t count = 0;
    while (sets && sets[count]) count++;
    return idm_config_parse(text, "/in[1]/c.yaml", sets, count, config, error);
}

static idm_config *accepted(const char *text, const char *const *sets) {
    idm_config *config = NULL;
    idm_error error;
    if (parse(text, sets, &config, &error) != IDM_OK) fail_msg("%s", error.message);
    return config;
}

static void assert_refused(const char *text, const char *const *sets, const char *expected) {
    idm_config *config = NULL;
    idm_error error = {""};
    const idm_status status = parse(text, sets, &config, &error);
    if (!strstr(error.message, expected)) fail_msg("'%s' lacks '%s'", error.message, expected);
    assert_int_equal(status, IDM_ERR_INVALID);
    assert_null(config);
}

static void assert_edit_refused(const char *old, const char *new, const char *expected) {
    const char *at = strstr(example, old);
    assert_non_null(at);
    char *text = idm_format("%.*s%s%s", (int)(at - example), example, new, at + strlen(old));
    assert_refused(text, NULL, expected);
    free(text);
}

static void values_defaults_and_aliases_resolve(void **state) {
    (void)state;
    idm_config *config = accepted(example, NULL);
    assert_true(config->init_seed == 7 && config->shuffle_seed == 7 && config->data.seed == 0);
    assert_true(config->data.format == IDM_FORMAT_CSV && config->data.shuffle);
    assert_string_equal(config->data.splits[IDM_TRAIN].files[0].path, "/in[1]/a.csv");
    assert_null(config->data.splits[IDM_TRAIN].files[0].pattern);
    assert_true(config->tables[1].rows == 1000000 && config->tables[1].dim == 8);
    assert_int_equal(config->tables[2].rows, 1000);
    assert_string_equal(config->tables[2].place, "/in[1]/c.yaml:9");
    assert_true(config->features[0].ids == IDM_IDS_HASH && !config->features[0].weights);
    assert_true(config->features[2].table == 2 && config->features[2].pooling == IDM_MEAN);
    assert_true(config->table_optimizer.lr == 0.05 && config->table_optimizer.eps == 1e-8);
    assert_true(config->dense_optimizer.type == IDM_ADAM && config->dense_optimizer.eps == 1e-6);
    assert_true(config->train.epochs == 3 && config->train.steps == -1);
    idm_config_destroy(config);
}

static void overrides_apply_in_order_and_leave_aliases_alone(void **state) {
    (void)state;
    idm_config *config = accepted(
        example, SETS("tables.user.rows=5", "tables.item.v2.rows=6", "train.steps=0", "seed=8",
                      "seeds.shuffle=9", "features.2.weights=null", "model.top.0=32",
                      "features.3={column: v, table: user}", "data.test=t.csv", "data.numeric=[]"));
    assert_true(config->tables[0].rows == 5 && config->tables[1].rows == 6);
    assert_int_equal(config->tables[2].rows, 1000);
    assert_true(config->train.steps == 0 && config->train.epochs == -1);
    assert_true(config->init_seed == 8 && config->shuffle_seed == 9);
    assert_true(config->feature_count == 4 && !config->features[2].weights);
    assert_true(config->model.top.items[0] == 32 && config->model.bottom.count == 0);
    assert_string_equal(config->data.splits[IDM_TEST].files[0].path, "t.csv");
    idm_config_destroy(config);

    config = accepted(example, SETS("train.steps=5", "train.epochs=2", "train.epochs=null"));
    assert_true(config->train.steps == -1 && config->train.epochs == 1);
    idm_config_destroy(config);
}

static void faults_in_the_file_name_line_and_key(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"  label:", "  lable:",
         "c.yaml:4: data.lable: unknown key; the nearest known key is 'label'"},
        {"batch:", "batch_size:",
         "c.yaml:18: train.batch_size: unknown key; the nearest known key is 'batch'"},
        {"  tag:", "  user:", "c.yaml:9: duplicate key 'user', first given on line 7"},
        {"lr: 0.05", "eps: 1", "c.yaml:16: optimizer.tables: the key 'lr' is missing"},
        {"table: tag", "table: tga",
         "c.yaml:13: features.2.table: unknown table 'tga'; the nearest is 'tag'"},
        {"table: tag", "table: user", "c.yaml:9: tables.tag: no feature uses"},
        {"rows: 1e6", "dim: 12", "model.bottom: ends in 8, must end in 12"},
        {"[16, 8]", "[16, 9]", "c.yaml:14: model.bottom: ends in 9, must end in 8"},
        {"[4, 1]", "[4, 2]", "model.top: ends in 2, must end in 1"},
        {"adam", "rowwise_adagrad",
         "c.yaml:17: optimizer.dense.type: rowwise_adagrad is for tables"},
        {"column: u", "column: y", "c.yaml:11: features.0.column: 'y' is the label"},
        {"[age]", "[age, age]", "data.numeric.1: 'age' is listed twice"},
        {"epochs: 3", "epochs: 3, steps: 1", "not both"},
        {"tag: *small", "tag: *large", "c.yaml:9: *large names no anchor"},
        {"  tag:", "  t\xff:", "c.yaml:9: invalid leading UTF-8"},
        {"  tag:", "  \"t\\n\":", "no control character"},
        {"  train", "\ttrain", "c.yaml:3: not valid YAML: a tab"},
        {"a.csv", "!include a.csv", "c.yaml:3: the tag !include"},
        {"train: {", "---\ntrain: {", "a second YAML document"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++)
        assert_edit_refused(cases[i][0], cases[i][1], cases[i][2]);
    assert_refused("", NULL, "c.yaml:1: expected a mapping");
}

static void faults_in_an_override_name_it(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"train.batch=0", "--set train.batch=0: train.batch: expected a whole number from 1 to"},
        {"train.batch=1.5", "found '1.5'"},
        {"train.batch=10.000", "found '10.000'"},
        {"train.batch=[1]", "found a list"},
        {"seed=99999999999999999999", "a whole number"},
        {"train.batch", "expected KEY=VALUE"},
        {"train..batch=1", "is empty"},
        {"train.btach=null", "nearest known key is 'batch'"},
        {"seed.x=1", "has no key 'x'"},
        {"features.9.ids=mod", "'9' is no index into a list of 3"},
        {"features.0.bag=3", "only data.format synthetic"},
        {"model.top=[1", "not valid YAML"},
        {"optimizer.dense.lr=0", "must be positive"},
        {"optimizer.dense.lr=1e39", "fp32's range"},
        {"optimizer.dense.lr=1e-50", "fp32's range"},
        {"optimizer.dense.lr=nan", "expected a number"},
        {"optimizer.dense.lr=0,1", "expected a number"},
        {"optimizer.dense.eps=1e-39", "fp32's normal range"},
        {"optimizer.dense.weight_decay=-0.1", "weight_decay: is -0.1, must be 0, or positive"},
        {"optimizer.tables.weight_decay=1e-50", "fp32's range"},
        {"optimizer.tables.weight_decay=1e39", "fp32's range"},
        {"optimizer.tables.warmup_steps=-1", "warmup_steps: expected a whole number from 0"},
        {"optimizer.tables.decay_start=7", "decay_start: needs decay_steps"},
        {"tables.tag.dtype=fp64", "tables.tag.dtype: "},
        {"tables.tag.max_norm=0", "tables.tag.max_norm: is 0, must be positive"},
        {"tables.tag.max_norm=1e39", "fp32's normal range"},
        {"features.0.pooling=min", "features.0.pooling: "},
        {"data.separator='\"'", "no double quote"},
        {"features.0.separator=''", "1 to 8 bytes"},
        {"features.0.spelling=loose", "canonical or exact"},
        {"data.encoding=klingon", "unknown encoding"},
        {"data.encoding=utf-8//IGNORE", "unknown encoding"},
        {"data.columns=[a, b, a]", "'a' is listed twice"},
        {"data.positive='==4'", "list the values"},
        {"data.positive=['>=4', 1]", "one comparison"},
        {"data={format: synthetic, train: 9, spelling: exact}", "has no text"},
        {"train={batch: 1, init_from: a, continue_from: b}", "not both"},
        {"data.shuffle=maybe", "true or false"},
        {"data.test_fraction=1", "below 1"},
        {"data.train={path: a, rows: [5, 5]}", "data.train.rows.1: expected a whole number from 6"},
        {"data.format=criteo", "the criteo format's label"},
        {"tables.\xff.rows=1", "UTF-8"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++)
        assert_refused(example, SETS(cases[i][0]), cases[i][1]);
    assert_refused(example, SETS("data.test=b", "data.test_fraction=0.1"), "not both");
    assert_refused(example,
                   SETS("data.numeric=null", "tables={a: {rows: 1, dim: 1}}",
                        "features=[{column: a, table: a}]"),
                   "at least two features");
}

static void positive_is_a_comparison_only_with_a_number(void **state) {
    (void)state;
    idm_config *config = accepted(example, SETS("data.positive='<= -2.5'"));
    assert_true(config->tasks->positive.comparison == IDM_AT_MOST &&
                config->tasks->positive.threshold == -2.5);
    idm_config_destroy(config);
    config = accepted(example, SETS("data.positive=['>50K', '>50K.']"));
    assert_true(config->tasks->positive.comparison == IDM_NO_COMPARISON &&
                config->tasks->positive.values.count == 2);
    idm_config_destroy(config);
}

static void expect_seeds(const char *seeds, const char *const *sets, uint64_t init,
                         uint64_t shuffle) {
    char *text = idm_format("%sseeds: %s\n", example, seeds);
    idm_config *config = accepted(text, sets);
    assert_int_equal(config->init_seed, init);
    assert_int_equal(config->shuffle_seed, shuffle);
    idm_config_destroy(config);
    free(text);
}

static void an_override_of_the_seed_always_has_an_effect(void **state) {
    (void)state;
    expect_seeds("{init: 1, shuffle: 2}", SETS("seed=9"), 9, 9);
    expect_seeds("{init: 1, shuffle: 2}", SETS("seeds.init=4", "seed=9"), 4, 9);
    expect_seeds("{init: 1, shuffle: 2}", SETS("seed=9", "seeds.shuffle=4"), 9, 4);
    expect_seeds("{shuffle: 2}", SETS("seed=9"), 9, 2);
}

static void a_decay_starts_after_the_warmup(void **state) {
    (void)state;
    const char *const warmup = "optimizer.dense.warmup_steps=5",
                      *const decay = "optimizer.dense.decay_steps=9";
    idm_config *config = accepted(example, SETS(warmup, decay));
    assert_true(config->dense_optimizer.decay_start == 5 &&
                config->dense_optimizer.decay_steps == 9);
    assert_true(config->table_optimizer.warmup_steps == 0 &&
                config->table_optimizer.decay_steps == 0);
    idm_config_destroy(config);
    assert_refused(example, SETS(warmup, decay, "optimizer.dense.decay_start=4"),
                   "optimizer.dense.decay_start: is 4, must be at least warmup_steps, which is 5");
}

static void a_target_auc_needs_samples_to_evaluate(void **state) {
    (void)state;
    assert_refused(example, SETS("train.target_auc=0.8"), "needs samples to evaluate");
    assert_refused(example, SETS("data.test=t", "train.target_auc=0.5"), "must be above 0.5");
    assert_refused(example, SETS("data.test=t", "train.target_auc=80"), "at most 1");
    static const char *const splits[] = {"data.validation=v", "data.test_fraction=0.1",
                                         "data={format: synthetic, train: 9, test: 9}"};
    for (int64_t i = 0; i < IDM_COUNT_OF(splits); i++) {
        idm_config *config = accepted(example, SETS(splits[i], "train.target_auc=1"));
        assert_true(config->train.target_auc == 1.0);
        idm_config_destroy(config);
    }
}

static void numerics_need_their_products_and_a_power_of_two(void **state) {
    (void)state;
    assert_refused(example, SETS("numerics.products=bf16"), "fp32 or rounded");
    assert_refused(example, SETS("numerics.group=256"), "'products' is missing");
    assert_refused(example, SETS("numerics={products: rounded, group: 192}"), "a power of two");
    assert_refused(example, SETS("numerics={products: rounded, group: 8192}"), "64 to 4096");
}

static void dcnv2_needs_its_keys_and_no_other_model_has_them(void **state) {
    (void)state;
    assert_refused(example, SETS("model.type=dcnv2", "model.cross_layers=3"),
                   "'cross_rank' is missing");
    assert_refused(example, SETS("model.type=dcnv2", "model.cross_layers=0", "model.cross_rank=8"),
                   "from 1 to 64");
    assert_refused(example, SETS("model.cross_rank=8"), "only model.type dcnv2");
}

static char *dumped(const idm_config *config, bool paths) {
    json_t *json = idm_config_to_json(config, paths);
    char *text = json_dumps(json, 0);
    json_decref(json);
    assert_non_null(text);
    return text;
}

static void assert_json_round_trips(const char *const *sets, const char *expected) {
    idm_config *config = accepted(example, sets);
    char *first = dumped(config, true), *pathless = dumped(config, false);
    idm_config *again = accepted(first, NULL);
    char *second = dumped(again, true);
    assert_string_equal(first, second);
    assert_non_null(strstr(first, expected));
    assert_null(strchr(pathless, '/'));
    free(first), free(second), free(pathless);
    idm_config_destroy(config);
    idm_config_destroy(again);
}

static void json_loads_as_the_same_config(void **state) {
    (void)state;
    assert_json_round_trips(SETS("data.train=[/d/day_*, {path: /d/x, rows: [2, 9]}]",
                                 "data.test_fraction=0.1", "train.init_from=w",
                                 "data.label='null'"),
                            "[\"/d/day_*\", {\"path\": \"/d/x\", \"rows\": [2, 9]}]");
    assert_json_round_trips(SETS("data={format: synthetic, train: 9, distribution: zipf}",
                                 "features.0.bag=[0, 300]", "features.1.column=null"),
                            "\"bag\": [0, 300]");
    assert_json_round_trips(
        SETS("tables.tag.dtype=bf16", "tables.tag.max_norm=0.5", "features.2.pooling=max"),
        "\"dim\": 8, \"dtype\": \"bf16\", \"max_norm\": 0.5}");
    assert_json_round_trips(SETS("numerics.products=rounded"),
                            "\"numerics\": {\"products\": \"rounded\", \"group\": 1024}");
    assert_json_round_trips(SETS("model.type=dcnv2", "model.cross_layers=3", "model.cross_rank=8"),
                            "\"cross_layers\": 3, \"cross_rank\": 8");
    assert_json_round_trips(SETS("data.test_fraction=0.1", "data.split_by=[u, i]",
                                 "data.separator='::'", "data.encoding=latin1",
                                 "data.columns=[y, u]", "data.positive='>= 4'",
                                 "data.spelling=exact", "features.0.spelling=canonical",
                                 "features.2.separator=^", "train.continue_from=runs"),
                            "\"pooling\": \"sum\", \"spelling\": \"canonical\"}");
    assert_json_round_trips(SETS("data.test=t", "train.target_auc=0.75"), "\"target_auc\": 0.75");
    assert_json_round_trips(
        SETS("optimizer.tables.weight_decay=0.5", "optimizer.tables.warmup_steps=2",
             "optimizer.tables.decay_steps=3"),
        "\"weight_decay\": 0.5, \"warmup_steps\": 2, \"decay_start\": 2, \"decay_steps\": 3}");
    assert_json_round_trips(SETS("tables.user.dtype=fp16"), "\"rounding\": 7");
}

#define TASKS                                                                                      \
    "data.label=null", "tasks=[{label: y, positive: '0.5'}, {label: y, loss: mse, weight: 0.1}]"
#define HISTORY "features.3={column: h, table: item.v2, pooling: attention, query: i}"

static void tasks_keyed_tables_and_their_like_are_written_back(void **state) {
    (void)state;
    assert_json_round_trips(
        SETS(TASKS, "data.weight=k", "data.group=u", "model.experts=2"),
        "{\"label\": \"y\", \"loss\": \"bce\", \"weight\": 1.0, \"positive\": [\"0.5\"]}");
    assert_json_round_trips(
        SETS("tables.tag={dim: 4, max_rows: 1e8, admit_after: 3, evict_after: 9}"),
        "{\"dim\": 4, \"max_rows\": 100000000, \"admit_after\": 3, \"evict_after\": 9}");
    assert_json_round_trips(
        SETS("tables.tag.optimizer={type: adamw, lr: 1, weight_decay: 0, betas: [0.5, 0.75]}"),
        "\"betas\": [0.5, 0.75], \"weight_decay\": 0.0}");
    assert_json_round_trips(SETS(HISTORY, "model.dropout=0.5"),
                            "\"pooling\": \"attention\", \"query\": \"i\", \"max_length\": 50}");
    assert_json_round_trips(SETS("data.validation_fraction=0.25", "data.split_by=[u]",
                                 "train.patience=2", "train.clip_norm=0.5"),
                            "\"validation_fraction\": 0.25, \"split_by\"");

    idm_config *config =
        accepted(example, SETS(TASKS, "tasks.0.weight=0.5", "optimizer.dense.betas=[0.1, 0.3]"));
    assert_string_equal(config->tasks[1].name, "y_mse");
    json_t *json = idm_config_to_json(config, false), *stored = json_deep_copy(json);
    assert_true(idm_reals_to_strings(stored));
    assert_true(json_is_string(
        json_object_get(json_array_get(json_object_get(stored, "tasks"), 1), "weight")));
    assert_true(idm_reals_from_strings(stored) && json_equal(stored, json));
    json_decref(json), json_decref(stored);
    idm_config_destroy(config);
}

static void keys_that_contradict_each_other_are_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"data.label=y", "data.label: with `tasks`, each task has its own label"},
        {"tasks.1.positive=1", "tasks.1.positive: loss: mse predicts the number itself"},
        {"tasks.1.loss=bce", "tasks.1: an earlier task has the label 'y' and the same loss"},
        {"tasks.1.label=age", "'age' is the label"},
        {"tasks.0.weight=0", "tasks.0.weight: is 0, must be positive"},
        {"tables.tag.max_rows=5", "tables.tag.max_rows: only a keyed table has this key"},
        {"tables.tag={dim: 8, admit_after: 0}", "tables.tag.admit_after: expected a whole number"},
        {"optimizer.tables.betas=[0.9, 0.99]", "only adam and adamw"},
        {"optimizer.dense.betas=[0.9, 1]", "optimizer.dense.betas.1: is 1"},
        {"features.3.query=h", "features.3.query: 'h' is not the column of a feature without"},
        {"features.3.query=null", "the key 'query' is missing"},
        {"features.3.weights=w", "takes none from the data"},
        {"features.0.query=i", "only pooling: attention"},
        {"train.patience=2", "never chosen on the test split"},
        {"data.validation_fraction=0.5", "leaves nothing to train on"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(cases); i++)
        assert_refused(example, SETS(TASKS, HISTORY, "data.test_fraction=0.5", cases[i][0]),
                       cases[i][1]);
}

/* A checkpoint's header has this JSON, and must keep its bytes. */
static void keys_that_do_nothing_stay_out_of_the_json(void **state) {
    (void)state;
    idm_config *config =
        accepted(example, SETS("tables.tag.dtype=fp32", "seeds.rounding=3",
                               "optimizer.dense.weight_decay=0", "optimizer.dense.warmup_steps=0",
                               "optimizer.dense.decay_start=8", "optimizer.dense.decay_steps=0"));
    char *text = dumped(config, false);
    assert_true(!strstr(text, "cross_") && !strstr(text, "decay") && !strstr(text, "warmup"));
    assert_true(!strstr(text, "dtype") && !strstr(text, "max_norm") && !strstr(text, "rounding"));
    free(text);
    idm_config_destroy(config);
}

static char *repeated(const char *head, const char *item, int count) {
    char *text = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    fputs(head, file);
    for (int i = 0; i < count; i++) fprintf(file, item, i + 1, i, i);
    fclose(file);
    return text;
}

static void limits_refuse(void **state) {
    (void)state;
    char *texts[] = {repeated("a: ", "[", 100000),
                     repeated("a0: &a0 [1, 1]\n", "a%1$d: &a%1$d [*a%2$d, *a%3$d]\n", 28),
                     repeated("a: ", "x", 5000), repeated("", "# sixteen bytes\n", (1 << 20) + 1)};
    const char *const expected[] = {"nested more than 32", "with aliases expanded",
                                    "longer than 4096", "at most 16 MiB"};
    for (int64_t i = 0; i < IDM_COUNT_OF(texts); i++) {
        assert_refused(texts[i], NULL, expected[i]);
        free(texts[i]);
    }
}

static void ten_thousand_tables_resolve(void **state) {
    (void)state;
    char *tables = repeated("tables:\n", "  t%d: {rows: 10, dim: 8}\n", 10000);
    char *features = repeated("features:\n", "  - {table: t%d}\n", 10000);
    char *text = idm_format("data: {format: synthetic, train: 1}\n%s%s%s", tables, features,
                            strstr(example, "model:"));
    idm_config *config = accepted(text, NULL);
    assert_int_equal(config->feature_count, 10000);
    for (int64_t f = 0; f < config->feature_count; f++)
        assert_int_equal(config->features[f].table, f);
    idm_config_destroy(config);
    free(tables), free(features), free(text);
}

static void a_missing_file_is_named(void **state) {
    (void)state;
    idm_config *config = NULL;
    idm_error error;
    assert_int_equal(idm_config_load("no/such.yaml", NULL, 0, &config, &error), IDM_ERR_INVALID);
    assert_non_null(strstr(error.message, "no/such.yaml: cannot read the config"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_defaults_and_aliases_resolve),
        cmocka_unit_test(overrides_apply_in_order_and_leave_aliases_alone),
        cmocka_unit_test(faults_in_the_file_name_line_and_key),
        cmocka_unit_test(faults_in_an_override_name_it),
        cmocka_unit_test(positive_is_a_comparison_only_with_a_number),
        cmocka_unit_test(an_override_of_the_seed_always_has_an_effect),
        cmocka_unit_test(a_decay_starts_after_the_warmup),
        cmocka_unit_test(a_target_auc_needs_samples_to_evaluate),
        cmocka_unit_test(numerics_need_their_products_and_a_power_of_two),
        cmocka_unit_test(dcnv2_needs_its_keys_and_no_other_model_has_them),
        cmocka_unit_test(json_loads_as_the_same_config),
        cmocka_unit_test(tasks_keyed_tables_and_their_like_are_written_back),
        cmocka_unit_test(keys_that_contradict_each_other_are_refused),
        cmocka_unit_test(keys_that_do_nothing_stay_out_of_the_json),
        cmocka_unit_test(limits_refuse),
        cmocka_unit_test(ten_thousand_tables_resolve),
        cmocka_unit_test(a_missing_file_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
