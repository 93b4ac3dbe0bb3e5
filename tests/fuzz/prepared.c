/* The files of `idembed prepare`. The seeds were prepared for these columns and tables. */
#include <stdlib.h>

#include "data/prepared_format.h"
#include "tests/fuzz/fuzz.h"

#define DATA "format: prepared, label: y, numeric: [x], "

static bool read_file(fuzz_input input) {
    static const char *const sections[] = {
        DATA "train: input, numeric_transform: standardize",
        DATA
        "train: [input, {path: input, rows: [1, 2]}], test: input, numeric_transform: standardize",
        DATA "train: input, test_fraction: 0.5, numeric_transform: log1p",
        DATA "train: input, test: held-out.csv"};
    static const char *const features[] = {
        "{column: a, table: a}, {column: b, table: b, ids: index, weights: w}, {column: a, table: "
        "c}",
        "{column: a, table: c, max_length: 1}, {column: b, table: a, ids: mod, weights: w}, "
        "{column: a, table: b}"};
    static idm_config *configs[IDM_COUNT_OF(sections) + 1];
    write_input("input", input);
    bool accepted = false;
    for (int64_t i = 0; i < IDM_COUNT_OF(configs); i++) {
        const int64_t section = i % IDM_COUNT_OF(sections);
        if (!configs[i]) configs[i] = config_with(sections[section], features[i > section]);
        accepted |= read_samples(configs[i], NULL).status == IDM_OK;
    }
    return accepted;
}

static void sign_record(char *bytes, uint64_t size, uint64_t start, idm_split split, int64_t row) {
    if (start > size - IDM_CHECKSUM_BYTES - sizeof(uint32_t)) return;
    const char *sample = bytes + start + IDM_CHECKSUM_BYTES;
    if (idm_load_u32(sample) > size - start - IDM_CHECKSUM_BYTES) return;
    const uint64_t checksum = idm_record_checksum(idm_packed_hash(sample), split, row);
    memcpy(bytes + start, &checksum, sizeof checksum);
}

/* Puts the file's size and its checksums right. */
static void sign(char *bytes, uint64_t size) {
    idm_prepared_header header;
    memcpy(&header, bytes, sizeof header);
    header.file_bytes = size;
    uint64_t entry = header.index_at;
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++)
        for (uint64_t row = 0; row < header.samples[split] && entry <= size - sizeof entry;
             row++, entry += sizeof entry)
            sign_record(bytes, size, idm_load_u64(bytes + entry), split, (int64_t)row);
    memcpy(bytes, &header, sizeof header);
    if (header.records_at < sizeof header || header.records_at > size) return;
    header.checksum = idm_header_checksum(bytes, header.records_at);
    memcpy(bytes, &header, sizeof header);
}

/* The checksums would stop nearly every change, so the file is also tried with them put right. */
bool fuzz_prepared(fuzz_input input) {
    const bool accepted = read_file(input);
    if (input.size < IDM_SIZE_OF(idm_prepared_header)) return accepted;
    char *mended = copy_of(input);
    sign(mended, (uint64_t)input.size);
    read_file((fuzz_input){mended, input.size});
    free(mended);
    return accepted;
}
