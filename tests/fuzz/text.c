/* CSV and Criteo text, plain or compressed. */
#include <string.h>

#include "data/dialect.h"
#include "tests/fuzz/fuzz.h"

enum { CONFIGS = 3 };

/* The input's size picks the config and the options, so that the whole input is the file. Where the
 * text is cut into pieces must change neither the samples nor the message. */
static bool read_text(fuzz_input input, const char *const sections[CONFIGS][2],
                      idm_config *configs[CONFIGS]) {
    const int64_t pick = input.size % CONFIGS;
    if (!configs[pick]) configs[pick] = config_with(sections[pick][0], sections[pick][1]);
    write_input("input", input);
    idm_data_options options = {.labels_unused = input.size % 4 == 3};
    if (options.labels_unused && input.size % 8 == 7) {
        options.keep = (const char *const *)configs[pick]->data.numeric;
        options.keep_count = 1;
    }
    const reading whole = read_samples(configs[pick], &options);
    options.piece_bytes = 1 + input.size / 16;
    const reading cut = read_samples(configs[pick], &options);
    require(whole.status == cut.status && whole.digest == cut.digest);
    require(whole.status == IDM_OK || strcmp(whole.error.message, cut.error.message) == 0);
    return whole.status == IDM_OK;
}

/* The keys that choose how text is read. */
static bool read_declared(fuzz_input input) {
    static const char *const sections[CONFIGS][2] = {
        {"train: input, label: y, numeric: [x], columns: [y, x, a, b, w], positive: '>=1',"
         "test_fraction: 0.5, split_by: [y, x, a, w]",
         "{column: a, table: a, separator: ','}, {column: b, table: b, ids: mod, weights: w},"
         "{column: b, table: c, separator: ' '}"},
        {"train: input, label: y, numeric: [x], separator: '::', encoding: cp1258,"
         "positive: [1, é]",
         "{column: a, table: a, separator: '--'}, {column: b, table: b, weights: w},"
         "{column: a, table: c, spelling: exact}"},
        {"train: input, label: y, numeric: [x], spelling: exact",
         "{column: a, table: a}, {column: b, table: b, ids: index, weights: w},"
         "{column: a, table: c, spelling: canonical}"}};
    static idm_config *configs[CONFIGS];
    return read_text(input, sections, configs);
}

/* The parser takes on trust that a record, rewritten or not, ends where RFC 4180 ends it. */
static void cut_in_every_dialect(fuzz_input input) {
    idm_buffer rewritten = {0};
    for (const char *const *separator = idm_separators; *separator; separator++) {
        idm_dialect dialect = idm_dialect_of(*separator, false);
        dialect.columns = input.size % 5;
        idm_record record;
        for (idm_span text = {input.bytes, (int64_t)strnlen(input.bytes, (size_t)input.size)};;
             text = idm_span_after(text, record.bytes)) {
            require(idm_cut_record(text, true, &dialect, &rewritten, &record, NULL) == IDM_OK);
            if (!record.end) break;
            int64_t lines = 0;
            const int64_t length = record.end + 1 - record.start;
            require(idm_record_end(record.start, length, dialect.separator, &lines) == record.end);
            require(lines == record.lines);
        }
    }
    idm_buffer_release(&rewritten);
}

bool fuzz_csv(fuzz_input input) {
    static const char *const sections[CONFIGS][2] = {
        {"train: input, label: y, numeric: [x], numeric_transform: standardize",
         "{column: a, table: a}, {column: b, table: b, ids: index, weights: w},"
         "{column: a, table: c}"},
        {"train: input, label: y, numeric: [x], numeric_transform: log1p, test_fraction: 0.5",
         "{column: b, table: c, ids: mod}, {column: b, table: b, ids: mod},"
         "{column: a, table: a}"},
        {"train: input, test: {path: input, rows: [1, 3]}, label: y, numeric: [x, b]",
         "{column: b, table: c, ids: index}, {column: a, table: a, weights: x},"
         "{column: w, table: b}"}};
    static idm_config *configs[CONFIGS];
    cut_in_every_dialect(input);
    const bool declared = read_declared(input);
    return read_text(input, sections, configs) || declared;
}

bool fuzz_criteo(fuzz_input input) {
    static const char *const sections[CONFIGS][2] = {
        {"format: criteo, train: input, numeric: [I1, I2, I13], numeric_transform: log1p",
         "{column: C1, table: a}, {column: C2, table: b}, {column: C26, table: c}"},
        {"format: criteo, train: input, numeric: [I2], numeric_transform: standardize",
         "{column: C1, table: a, ids: mod}, {column: I1, table: b, ids: mod},"
         "{column: C26, table: c, ids: mod}"},
        {"format: criteo, train: input, test: {path: input, rows: [1, 2]}, numeric: [I1]",
         "{column: C1, table: c, ids: index}, {column: I2, table: b, ids: index},"
         "{column: C2, table: a, ids: mod, weights: I1}"}};
    static idm_config *configs[CONFIGS];
    return read_text(input, sections, configs);
}
