/* The matrix's variants of fixed tables, DLRM and DCNv2. */
#include "tests/invariance/matrix.h"

MATRIX_TEST(the_workload_has_one_result) {
    const variant v = {
        {NULL}, 0x18c538e0a4e524b3, 0xe0a5ae036a2dd780, 0x49cc7af34dc92d99, 0x50355393366ab409};
    expect_one_result(&v, &(cut){{1, 2, 3, 4, 7}, every_plan, !thin, 0, engine_count});
}

MATRIX_TEST(so_has_rowwise_adagrad_with_an_odd_dim_and_no_bottom) {
    const variant v = {
        {"optimizer={tables: {type: rowwise_adagrad, lr: 0.1}, dense: {type: sgd, lr: 0.1}}",
         "tables={item: {rows: 40, dim: 5}, flag: {rows: 3, dim: 5}, tag: {rows: 1, dim: 5}}",
         "data.numeric=[]", "model.top=[9, 1]", "model.init=torch", "features.2.bag=[0, 9]"},
        0x4ec63cd7bc25fb25,
        0x216b329f0813567a,
        0xd7f132e23d7f2984,
        0xdb3c53ccc70d35e5};
    expect_one_result(&v, &(cut){{1, 3, 7}, every_plan, false, 0, engine_count});
}

MATRIX_TEST(so_has_adam_with_many_blocks) {
    const variant v = {
        {"optimizer={tables: {type: adam, lr: 0.01}, dense: {type: adagrad, lr: 0.01}}",
         "data.train=2900", "train={batch: 2200, steps: 3}", "model={bottom: [20], top: [7, 1]}",
         "features.2.bag=[0, 3]"},
        0x2f87be9febeb4a97,
        0x9c24c7dec9854e98,
        0x1ddd90f706b9806d,
        0x062a0e497d8c490b};
    expect_one_result(&v, &(cut){{1, 3, 4}, every_plan, false, 0, engine_count});
}

/* Max pooling shares one table with a mean, and has ties in another. Some rows pass max_norm. */
MATRIX_TEST(so_have_short_tables_max_norm_and_max_pooling) {
    const variant v = {
        {"tables.item={rows: 1003, dim: 20, dtype: bf16, max_norm: 0.1}", "tables.flag.dtype=fp16",
         "tables.tag.max_norm=0.4",
         "features.0={column: item, table: item, bag: [0, 70], pooling: max, weights: w}",
         "features.1.pooling=max", "features.2.bag=[0, 9]", "data.test=70",
         "train={batch: 350, steps: 3}", "seeds.rounding=3", "model={bottom: [20], top: [7, 1]}"},
        0xe742925eb7fcb24f,
        0x528aa2bbfc879289,
        0xa9a0286d9cbca8f6,
        0x165a0f52a5f573d5};
    expect_one_result(&v, &(cut){{1, 3, 7}, every_plan, false, 0, engine_count});
}

/* Slices of these tables need all three sums from each other, the last with weight decay. */
MATRIX_TEST(so_has_dcnv2_on_tables_whose_slices_cross) {
    const variant v = {
        {"model={type: dcnv2, cross_layers: 2, cross_rank: 5, bottom: [20], top: [7, 1]}",
         "optimizer.tables={type: rowwise_adagrad, lr: 0.05, weight_decay: 0.01, decay_steps: 4}",
         "optimizer.dense={type: adam, lr: 0.01, weight_decay: 0.001, warmup_steps: 3}",
         "tables.item.max_norm=0.08", "tables.item.dtype=fp16", "features.2.bag=[0, 4]",
         "data.test=70", "train={batch: 200, steps: 3}"},
        0xd6196f4c3311581a,
        0x9348503ceb57b660,
        0x757dc228e1057c50,
        0x874dd00e93b398ee};
    expect_one_result(&v, &(cut){{2, 3}, every_plan, false, 0, engine_count});
}

/* One table is too large to balance, so the planner splits it. */
MATRIX_TEST(so_has_a_plan_with_both_shardings) {
    const variant v = {{"optimizer.tables.type=sgd", "tables.item.rows=3400000", "train.steps=2"},
                       0xf9cd9a638e396731,
                       0x657c6eff5320cd63,
                       0x416c353056f41383,
                       0xc50e75c463f4f434};
    /* Each cell writes 270 MB, so the fastest instruction set and one kind of CUDA must do, and
     * a slow build takes only the split. */
    const int end = cpu_engines + (gpus > 0 && !thin);
    expect_one_result(
        &v, &(cut){{3, !thin}, (const char *[]){"auto", NULL}, false, cpu_engines - 1, end});
}

MATRIX_TEST(so_has_the_start_of_torchrec) {
    const variant v = {{"model={type: dcnv2, init: torchrec, cross_layers: 2, cross_rank: 5, "
                        "bottom: [20], top: [7, 1]}",
                        "features.2.bag=[0, 4]", "data.test=70", "train={batch: 200, steps: 2}"},
                       0x97f7f332613b85f9,
                       0x050ea76d3b59f193,
                       0xc2f28eedb9b1e433,
                       0x5668b5ccfcdfc93e};
    expect_one_result(&v, &(cut){{1, 3}, every_plan, false, 0, engine_count});
}

/* A batch is three groups, the last of them short, so the fourth rank has no samples and the second
 * of two has one group. The first and the last layer stay in fp32. */
MATRIX_TEST(so_have_rounded_products) {
    const variant v = {
        {"numerics={products: rounded, group: 128}",
         "model={type: dcnv2, cross_layers: 2, cross_rank: 32, bottom: [20], top: [33, 1]}",
         "features=[{table: item}, {column: flag, table: flag, bag: [1, 6]}, {table: tag}]",
         "data.train=370", "data.test=70", "train={batch: 300, steps: 3}"},
        0xc283360f852d46fe,
        0xb7e4760dfff411e6,
        0xf65e0f9d96b2f4de,
        0xe17ec1fe780e4656};
    expect_one_result(&v, &(cut){{1, 2, 3, 4}, every_plan, false, 0, engine_count});
}

/* Each kind of cell has several spellings, and the label is a rating. */
static void write_day(const char *name, uint64_t seed) {
    static const char *const users[] = {"True", "true", "1e+05", "100000", "NA", "e\xcc\x81", "u7"};
    static const char *const lists[] = {"[1, 2]", "1|2", "['a', 'b', 'c']", "", "9", "[]"};
    char path[PATH_SIZE];
    FILE *file = fopen(path_of(name, path), "w");
    rng r = {.seed = seed};
    for (int line = 0; line < 420; line++) {
        fprintf(file, "%d::", (int)random_in(&r, 1, 5));
        fprintf(file, "%s::", users[random_in(&r, 0, 6)]);
        fprintf(file, "%s::", lists[random_in(&r, 0, 5)]);
        fprintf(file, "$1,%03d.50\n", (int)random_in(&r, 0, 999));
    }
    fclose(file);
}

MATRIX_TEST(so_has_text_split_by_its_cells_and_continued_from_a_parent) {
    char monday[2 * PATH_SIZE], tuesday[2 * PATH_SIZE], from[2 * PATH_SIZE], parent[PATH_SIZE];
    snprintf(monday, sizeof monday, "data.train=%s/monday", directory);
    snprintf(tuesday, sizeof tuesday, "data.train=%s/tuesday", directory);
    snprintf(from, sizeof from, "train.continue_from=%s", path_of("parent", parent));
    const variant v = {
        {"data={columns: [stars, user, tags, price], separator: '::', label: stars, "
         "positive: '>=4', numeric: [price], numeric_transform: standardize, "
         "test_fraction: 0.2, split_by: [user, price]}",
         "features=[{column: user, table: item}, {column: user, table: flag, spelling: exact}, "
         "{column: tags, table: tag, pooling: mean}]",
         "train={batch: 200, steps: 2}", "model={bottom: [20], top: [7, 1]}", monday, tuesday,
         from},
        0x409d0f854805b475,
        0xe4f2499be18feea1,
        0x591b6892650dedd0,
        0x4fbaaea0f37745b1};
    idm_comm *alone = first_ranks(1);
    idm_config *config = NULL;
    idm_trainer *trainer = NULL;
    int faults = 0;
    if (alone) {
        write_day("monday", 1);
        write_day("tuesday", 2);
        faults = idm_config_load(WORKLOAD, v.overrides, 5, &config, NULL) != IDM_OK ||
                 idm_trainer_create(config, alone, &engines[0], &trainer, NULL) != IDM_OK;
        for (int step = 0; step < PARENT_STEPS && !faults; step++)
            faults = idm_trainer_step(trainer, NULL, NULL) != IDM_OK;
        faults = faults || idm_trainer_save(trainer, parent, NULL) != IDM_OK;
    }
    idm_trainer_destroy(trainer);
    idm_config_destroy(config);
    idm_comm_destroy(alone);
    assert_int_equal(sum_over_ranks(faults), 0);
    expect_one_result(&v, &(cut){{1, 3, 4}, every_plan, false, 0, engine_count});
}
