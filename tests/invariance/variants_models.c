/* The matrix's variants of the models beside DLRM and DCNv2. Each has tables of different dims. */
#include "tests/invariance/matrix.h"

#define TASKS "tasks=[{label: a}, {label: b, loss: mse, weight: 0.3}, {label: c, weight: 2}]"
#define HISTORY                                                                                    \
    ("features.2={column: history, table: item, bag: [0, 9], pooling: attention, query: item, "    \
     "max_length: 6}")

MATRIX_TEST(so_has_deepfm_with_dropout_and_layer_norm) {
    const variant v = {{"model={type: deepfm, top: [13, 6, 1], dropout: 0.2, layer_norm: true}",
                        "tables.tag.dim=7", "features.2.bag=[0, 4]", "data.test=70"},
                       0xdf0477e33300cf51,
                       0x455fba08b9f3f7db,
                       0xf079a662f8774076,
                       0xd0611d7a63fd01b5};
    expect_one_result(&v, &(cut){{1, 3}, every_plan, false, 0, engine_count});
}

MATRIX_TEST(so_has_attention_over_a_history) {
    const variant v = {{"model={type: mlp, top: [9, 1], attention_units: 5}", HISTORY,
                        "tables.flag.dim=9", "data.test=70", "train={batch: 350, steps: 3}"},
                       0x97ec6106e7abc78a,
                       0x398e30e10945c617,
                       0x06fe137c19d596d1,
                       0x78a23103d38ad878};
    expect_one_result(&v, &(cut){{1, 3}, every_plan, false, 0, engine_count});
}

MATRIX_TEST(so_has_mmoe_with_a_regression_and_rounded_products) {
    const variant v = {{"model={type: mlp, top: [32, 1], experts: 2, tower: [3], dropout: 0.1}",
                        TASKS, "numerics={products: rounded, group: 64}", "tables.flag.dim=12",
                        "data.weight=w", "features.2.bag=[0, 4]", "data.test=70",
                        "train={batch: 200, steps: 3}"},
                       0x4a625ce2ab54613b,
                       0xaf5aa529c5a9cedf,
                       0x2ac41ac7992d8123,
                       0x0a1d108fa67c1b92};
    expect_one_result(&v, &(cut){{1, 3}, every_plan, false, 0, engine_count});
}
