#include "tests/segment/rig.h"

#include <stdio.h>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"

enum { MAX_ENGINES = 40 };

static engine engines[MAX_ENGINES];
static int engine_count;

static engine *add_if_wanted(const char *name, idm_engine_options options) {
    const char *word = getenv("IDM_ENGINE");
    if (word && !strstr(name, word)) return NULL;
    engine *added = &engines[engine_count++];
    idm_error error;
    options.size = sizeof options;
    assert_ok(idm_engine_create(&options, &added->handle, &error));
    snprintf(added->name, sizeof added->name, "%s", name);
    added->variants = 1;
    print_message(" %s", name);
    return added;
}

static void add_instruction_set(const char *isa) {
    static const int thread_counts[] = {1, 2, 3, 7};
    const int first = engine_count;
    for (int t = 0; t < IDM_COUNT_OF(thread_counts); t++) {
        char name[sizeof engines->name];
        snprintf(name, sizeof name, "%s/%d", isa, thread_counts[t]);
        add_if_wanted(name, (idm_engine_options){.isa = isa, .threads = thread_counts[t]});
    }
    for (int i = first; i < engine_count; i++) {
        engines[i].standin = strstr(isa, "standin") != NULL;
        engines[i].variants = engine_count - first;
        /* Shifted, so that one turn has different thread counts. */
        engines[i].variant = (i + first / engines[i].variants) % engines[i].variants;
    }
}

int rig_open(void **state) {
    (void)state;
    print_message("running on");
    for (int isa = 0; idm_cpu_isa(isa); isa++) add_instruction_set(idm_cpu_isa(isa));
    idm_error why_not;
    if (idm_cuda_device_count(&why_not) > 0) {
        engine *gpu = add_if_wanted("cuda", (idm_engine_options){.device = "cuda"});
        if (gpu) {
            gpu->cuda = true;
            gpu->standin = strstr(idm_engine_description(gpu->handle), "stand-in") != NULL;
            print_message(" (%s)", idm_engine_description(gpu->handle));
        }
    } else {
        print_message("; not on CUDA: %s", why_not.message);
    }
    print_message("\n");
    return engine_count > 0 ? 0 : -1;
}

int rig_close(void **state) {
    (void)state;
    for (int i = 0; i < engine_count; i++) idm_engine_destroy(engines[i].handle);
    return 0;
}

void rig_filter_tests(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
}

const engine *rig_engines(void) { return engines; }

bool rig_has_turn(const engine *on, int64_t turn) { return turn % on->variants == on->variant; }

bool rig_thins_out(int64_t turn) { return getenv("IDM_MATRIX_THIN") && idm_draw(0, turn) % 5 != 0; }

int64_t rig_setting(const char *variable, int64_t fallback) {
    const char *text = getenv(variable);
    return text && *text ? strtoll(text, NULL, 10) : fallback;
}
