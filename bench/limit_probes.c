#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/threads.h"
#include "bench/probes.h"

enum { CHAINS = 12, STEPS = 1 << 22, TRIES = 7, PART_BYTES = 1 << 28, ROWS = 1 << 18, LINE = 64 };
enum { BYTES_AHEAD = 64 * LINE };

typedef struct job {
    char *memory; /* PART_BYTES for each thread */
    int64_t row_bytes;
    uint64_t seed;
    int lanes;
} job;

static volatile float result;

/* Enough chains to hide an fma's latency. */
#define CHAIN_KERNEL(name, attributes, bytes, fma)                                                 \
    attributes static int name(void) {                                                             \
        typedef float vector __attribute__((vector_size(bytes)));                                  \
        static volatile float one = 1.0f;                                                          \
        const vector factor = (vector){0} + one;                                                   \
        vector sums[CHAINS];                                                                       \
        for (int c = 0; c < CHAINS; c++) sums[c] = factor * (float)c;                              \
        for (int step = 0; step < STEPS; step++)                                                   \
            _Pragma("GCC unroll 12") for (int c = 0; c < CHAINS; c++) sums[c] =                    \
                fma(factor, factor, sums[c]);                                                      \
        for (int c = 0; c < CHAINS; c++) result = sums[c][0];                                      \
        return (int)(sizeof(vector) / sizeof(float));                                              \
    }

#ifdef __x86_64__
#include <immintrin.h>
CHAIN_KERNEL(wide_chains, __attribute__((target("avx512f"))), 64, _mm512_fmadd_ps)
CHAIN_KERNEL(narrow_chains, __attribute__((target("avx2,fma"))), 32, _mm256_fmadd_ps)

static int chains(void) {
    if (__builtin_cpu_supports("avx512f")) return wide_chains();
    return __builtin_cpu_supports("avx2") ? narrow_chains() : 0;
}
#elif defined(__aarch64__)
#include <arm_neon.h>
#define NEON_FMA(a, b, sum) vfmaq_f32(sum, a, b)
CHAIN_KERNEL(chains, , 16, NEON_FMA)
#else
static int chains(void) { return 0; }
#endif

static void run_chains(void *context, int64_t task, int worker) {
    (void)worker;
    const int lanes = chains();
    if (task == 0) ((job *)context)->lanes = lanes;
}

static void copy_half(void *context, int64_t task, int worker) {
    (void)worker;
    char *part = ((job *)context)->memory + task * PART_BYTES;
    memcpy(part + PART_BYTES / 2, part, PART_BYTES / 2);
}

static uint64_t next_row(uint64_t *state, uint64_t row_bytes) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (*state >> 32) % PART_BYTES & -row_bytes;
}

/* Each line is prefetched and later read, because a busy core may drop a prefetch. */
static void touch_rows(void *context, int64_t task, int worker) {
    (void)worker;
    const job *j = context;
    const char *part = j->memory + task * PART_BYTES;
    const uint64_t row_bytes = (uint64_t)j->row_bytes;
    uint64_t state = j->seed, ahead = j->seed;
    for (uint64_t at = 0; at < BYTES_AHEAD; at += row_bytes) next_row(&ahead, row_bytes);
    for (int i = 0; i < ROWS; i++) {
        const char *later = part + next_row(&ahead, row_bytes);
        const volatile char *row = part + next_row(&state, row_bytes);
        for (uint64_t at = 0; at < row_bytes; at += LINE) {
            __builtin_prefetch(later + at, 0, 2);
            (void)row[at];
        }
    }
}

/* The least of several tries, or a negative number. */
static double seconds_of(int64_t threads, idm_task_fn *task, job *j) {
    const size_t bytes = (size_t)threads * PART_BYTES;
    idm_threads *team = NULL;
    double least = -1.0;
    j->memory = aligned_alloc(PART_BYTES, bytes);
    if (j->memory && idm_threads_create((int)threads, true, &team, NULL) == IDM_OK) {
        (void)madvise(j->memory, bytes, MADV_HUGEPAGE);
        memset(j->memory, 1, bytes);
        for (j->seed = 0; j->seed < TRIES; j->seed++) {
            const double start = idm_now();
            idm_threads_run(team, threads, task, j);
            const double seconds = idm_now() - start;
            if (least < 0 || seconds < least) least = seconds;
        }
    }
    idm_threads_destroy(team);
    free(j->memory);
    return least;
}

double limit_flops(int64_t threads) {
    job j = {0};
    const double seconds = seconds_of(threads, run_chains, &j);
    return 2.0 * CHAINS * STEPS * j.lanes * (double)threads / seconds;
}

double limit_copy(int64_t threads) {
    return (double)threads * PART_BYTES / seconds_of(threads, copy_half, &(job){0});
}

double limit_rows(int64_t threads, int64_t row_bytes) {
    return (double)(threads * ROWS * row_bytes) /
           seconds_of(threads, touch_rows, &(job){.row_bytes = row_bytes});
}
