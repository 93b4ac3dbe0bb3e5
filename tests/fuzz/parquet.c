/* Parquet files. Arrow parses them; this checks what idembed makes of the arrays that it gives. */
#include <string.h>

#include "tests/fuzz/fuzz.h"

bool fuzz_parquet(fuzz_input input) {
    static idm_config *config;
    if (!config)
        config = config_with("format: parquet, train: input, label: y, numeric: [x], "
                             "test_fraction: 0.5, split_by: [a, b, x]",
                             "{column: a, table: a}, {column: b, table: b, ids: index, weights: "
                             "w}, {column: b, table: c}");
    write_input("input", input);
    const char *const kept[] = {"w"};
    const reading result = read_samples(config, &(idm_data_options){.keep = kept, .keep_count = 1});
    require(result.status == IDM_OK || strstr(result.error.message, "input"));
    return result.status == IDM_OK;
}
