/* The matrix's variants with tables behind caches. The cells that have none pin the same bytes. */
#include "tests/invariance/matrix.h"

/* From a cache that holds only the rows in flight, to one that holds most of the largest table. */
static void vary_caches(idm_trainer_options *options, int turn) {
    static const int64_t sizes[] = {1, 0, 30000, 200000, 700000};
    options->table_memory = sizes[turn % IDM_COUNT_OF(sizes)];
    options->table_dir = turn % 3 == 0 ? directory : NULL;
}

/* Random rounding and the trace would show a row that goes by its slot's number. */
MATRIX_TEST(so_have_fixed_tables_in_caches_of_any_size) {
    const variant v = {{"tables.item={rows: 6007, dim: 20, dtype: bf16, max_norm: 0.05}",
                        "tables.tag.rows=900", "features.2.bag=[0, 4]",
                        "model={bottom: [20], top: [7, 1]}", "data.test=70",
                        "train={batch: 130, steps: 9, eval_every: 4}"},
                       0xc67bab1853856cde,
                       0x9f7c977c32da8aaa,
                       0x6923858ed014a863,
                       0xa63ffc54aafd2db2};
    expect_one_result_with(&v, &(cut){{1, 3}, every_plan, false, 0, engine_count}, vary_caches);
}

MATRIX_TEST(so_have_keyed_tables_in_caches_of_any_size) {
    const variant v = {{"tables.item={dim: 20, dtype: fp16, max_rows: 700}",
                        "tables.tag={dim: 20, admit_after: 2, evict_after: 3}",
                        "tables.flag.rows=400", "features.2.bag=[0, 4]",
                        "model={bottom: [20], top: [7, 1]}", "data.test=70",
                        "train={batch: 130, steps: 9, eval_every: 4}"},
                       0x5e35ad1c8773f878,
                       0x1de0b2d5871b96ce,
                       0x7f8be4da185299da,
                       0xd8f625fbd3819d5f};
    expect_one_result_with(&v, &(cut){{1, 3}, every_plan, false, 0, engine_count}, vary_caches);
}
