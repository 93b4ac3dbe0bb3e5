/* The matrix's variants of the optimizers, of clipping and of the best model. */
#include "tests/invariance/matrix.h"

/* The limit clips every step. Seven ranks have slices of the dense weights with only padding. */
MATRIX_TEST(so_have_clipping_adamw_and_each_tables_own_optimizer) {
    const variant v = {
        {"optimizer.dense={type: adamw, lr: 0.01, weight_decay: 0.3, betas: [0.8, 0.95]}",
         "optimizer.tables={type: adamw, lr: 0.02, weight_decay: 0.2, betas: [0.7, 0.9]}",
         "tables.flag.optimizer={type: rowwise_adagrad, lr: 0.1, warmup_steps: 3}",
         "tables.tag.optimizer={type: sgd, lr: 0.3, decay_steps: 5}", "features.2.bag=[0, 4]",
         "model={bottom: [20], top: [9, 5, 1]}", "data.test=70",
         "train={batch: 350, steps: 3, clip_norm: 0.01}"},
        0xa29897318e9b15ca,
        0x129fd4bfe22283bd,
        0x24af6ef187cfa725,
        0xd5eb4d9d5fdae773};
    expect_one_result(&v, &(cut){{1, 3, 7}, every_plan, false, 0, engine_count});
}

MATRIX_TEST(so_has_a_run_that_stops_after_its_best) {
    const variant v = {{"optimizer.dense={type: adam, lr: 0.3}", "features.2.bag=[0, 4]",
                        "model={bottom: [20], top: [7, 1]}", "data.test=70",
                        "train={batch: 130, steps: 50, eval_every: 1, patience: 1}"},
                       0x9ef342a53e311081,
                       0xb7a3ac24f729ceee,
                       0x0bb5a14f7a3713dc,
                       0xdb0310504fdda486};
    expect_one_result(&v, &(cut){{1, 2}, every_plan, false, 0, engine_count});
}

/* Text, so that there are groups, sample weights and missing labels. */
MATRIX_TEST(so_have_the_figures_of_several_tasks_within_groups) {
    char path[PATH_SIZE], train[2 * PATH_SIZE];
    snprintf(train, sizeof train, "data.train=%s", path_of("visits.csv", path));
    if (world_rank() == 0) {
        FILE *file = fopen(path, "w");
        rng r = {.seed = 3};
        fputs("click,like,seconds,importance,user,item\n", file);
        for (int line = 0; line < 900; line++) {
            const int click = one_in(&r, 3);
            fprintf(file, "%d,%s,", click, !click ? "" : one_in(&r, 2) ? "1" : "0");
            fprintf(file, "%d,", (int)random_in(&r, 0, 500));
            fprintf(file, "0.%d,", (int)random_in(&r, 0, 99));
            fprintf(file, "u%d,", one_in(&r, 2) ? 0 : (int)random_in(&r, 1, 20));
            fprintf(file, "%d\n", (int)random_in(&r, 0, 60));
        }
        fclose(file);
    }
    (void)sum_over_ranks(0);
    const variant v = {
        {"data={weight: importance, group: user, test_fraction: 0.4, validation_fraction: 0.2}",
         train, "tasks=[{label: seconds, loss: mse, weight: 0.3}, {label: click}, {label: like}]",
         "features=[{column: user, table: item}, {column: item, table: flag}]", "tables.tag=null",
         "model={type: mlp, top: [7, 1]}", "train={batch: 200, epochs: 2, patience: 1}"},
        0xd5f3eef3c1c87e99,
        0xb62b0b29d0b85831,
        0xc6d5ed5f06c6db84,
        0x2d463bc1bd650712};
    expect_one_result(&v, &(cut){{1, 3}, every_plan, false, 0, engine_count});
}
