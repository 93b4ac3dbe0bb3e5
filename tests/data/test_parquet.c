/* Damage to a Parquet file. tests/cli/test_parquet.py has the files that other programs write. */
#include <string.h>

#include "data/packed.h"
#include "tests/data/fixture.h"
#include "tests/support/testing.h"

enum { LARGEST = 1 << 13, TAIL_BYTES = 8 };

static const request how = {.sets = SETS("data.format=parquet", "data.train=d.parquet")};

static int64_t read_seed(const char *name, char *bytes) {
    char *path = idm_format(IDM_SOURCE_DIR "/tests/fuzz/seeds/parquet/%s", name);
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    const size_t size = fread(bytes, 1, LARGEST, file);
    assert_true(feof(file));
    fclose(file);
    free(path);
    write_bytes("d.parquet", bytes, size);
    return (int64_t)size;
}

/* Returns the samples' digest, or 0 if the file is refused by name. */
static uint64_t read_or_refuse(const char *bytes, int64_t size) {
    write_bytes("d.parquet", bytes, (size_t)size);
    data_set set = try_open(how);
    if (set.status != IDM_OK) assert_contains(set.error.message, "d.parquet");
    const uint64_t digest = set.status == IDM_OK ? digest_of_set(&set) : 0;
    close_set(&set);
    return digest;
}

static void a_truncated_file_is_refused(void **state) {
    (void)state;
    char bytes[LARGEST];
    const int64_t size = read_seed("checksums", bytes);
    for (int64_t length = 0; length < size; length += length < 16 || size - length < 64 ? 1 : 37)
        assert_int_equal(read_or_refuse(bytes, length), 0);
}

/* A checksum covers a page's data, but not its header. Nearly all changes to that contradict the
 * footer; one to this page's count of values can take in just the rows of the last page. */
static void no_change_to_a_checked_page_gives_other_samples(void **state) {
    (void)state;
    enum { UNCHECKED_COUNT_AT = 1730 };
    char bytes[LARGEST];
    const int64_t size = read_seed("checksums", bytes);
    const int64_t footer = size - TAIL_BYTES - idm_load_u32(bytes + size - TAIL_BYTES);
    const uint64_t sound = digest_of(how);
    rng random = {.seed = 1};
    for (int64_t at = 0; at < footer; at++) {
        const char kept = bytes[at];
        bytes[at] = (char)(kept ^ 1 << random_in(&random, 0, 7));
        const uint64_t digest = read_or_refuse(bytes, size);
        if (digest && digest != sound && at != UNCHECKED_COUNT_AT)
            fail_msg("byte %lld changed the samples", (long long)at);
        bytes[at] = kept;
    }
}

static void random_damage_is_refused_by_name_or_read(void **state) {
    (void)state;
    rng random = {.seed = 2};
    const char *const more = getenv("IDM_DAMAGE_TRIALS");
    const int64_t trials = more ? strtoll(more, NULL, 10) : 150;
    for (const char *const *name = SETS("checksums", "version-2", "polars", "duckdb"); *name;
         name++) {
        char sound[LARGEST], bytes[LARGEST];
        const int64_t size = read_seed(*name, sound);
        int64_t refused = 0;
        for (int64_t trial = 0; trial < trials; trial++) {
            memcpy(bytes, sound, (size_t)size);
            for (int64_t changes = random_in(&random, 1, 3); changes > 0; changes--)
                bytes[random_in(&random, 0, size - 1)] = (char)random_bits(&random);
            refused += read_or_refuse(bytes, size) == 0;
        }
        assert_in_range(refused, trials / 5, trials - 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_truncated_file_is_refused),
        cmocka_unit_test(no_change_to_a_checked_page_gives_other_samples),
        cmocka_unit_test(random_damage_is_refused_by_name_or_read)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
