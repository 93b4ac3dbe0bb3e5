/* Every fuzz target holds on its seeds, among which are the inputs that once broke it. Each seed
 * is also tried a little shorter, since an input's size may pick the config that reads it. */
#include <glob.h>
#include <stdio.h>

#include "base/files.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/testing.h"

enum { LARGEST_SEED = 1 << 16, CUTS = 4 };

typedef struct target {
    const char *name;
    bool (*run)(fuzz_input input);
} target;

static void replay(void **state) {
    const target *t = *state;
    char *pattern = idm_format(SEEDS "/%s/*", t->name);
    glob_t seeds;
    int accepted = 0;
    assert_int_equal(glob(pattern, 0, NULL, &seeds), 0);
    for (size_t i = 0; i < seeds.gl_pathc; i++) {
        static char bytes[LARGEST_SEED];
        FILE *file = fopen(seeds.gl_pathv[i], "rb");
        assert_non_null(file);
        const int64_t size = (int64_t)fread(bytes, 1, sizeof bytes, file);
        assert_true(feof(file));
        fclose(file);
        print_message("%s\n", seeds.gl_pathv[i]);
        for (int64_t cut = 0; cut < CUTS && cut <= size; cut++)
            accepted += t->run((fuzz_input){bytes, size - cut});
    }
    assert_int_not_equal(accepted, 0); /* or the fuzzer would never get past the first check */
    globfree(&seeds);
    free(pattern);
}

#define SEEDS_OF(name)                                                                             \
    {                                                                                              \
#name, replay, .initial_state = &(target) { #name, fuzz_##name }                           \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        SEEDS_OF(csv),      SEEDS_OF(criteo), SEEDS_OF(npy),        SEEDS_OF(npz),
        SEEDS_OF(prepared), SEEDS_OF(config), SEEDS_OF(checkpoint), SEEDS_OF(cgroup),
        SEEDS_OF(frame),    SEEDS_OF(scorer), SEEDS_OF(rates),      SEEDS_OF(metrics),
#ifdef IDM_HAVE_PARQUET
        SEEDS_OF(parquet),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
