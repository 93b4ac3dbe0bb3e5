/* The matrix's variants of keyed tables. */
#include "tests/invariance/matrix.h"

/* Rows and waiting ids are evicted both ways within four steps. The third table stays fixed. */
MATRIX_TEST(so_have_keyed_tables_that_admit_and_evict) {
    const variant v = {
        {"tables.item={dim: 20, dtype: bf16, admit_after: 2, evict_after: 2, max_rows: 90}",
         "tables.flag={dim: 20, max_norm: 0.1, max_rows: 300}", "data.keys=2000",
         "features.2.bag=[0, 4]", "model={bottom: [20], top: [9, 1]}", "data.test=70"},
        0x40c727c0a38e66ba,
        0x410b5fb5703be433,
        0x068b0e0d873461a8,
        0xff239dee37fd9b82};
    expect_one_result(&v, &(cut){{1, 3}, every_plan, false, 0, engine_count});
}
