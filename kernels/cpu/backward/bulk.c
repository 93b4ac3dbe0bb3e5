#include "kernels/cpu/backward/bulk.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { TASK_BYTES = 1 << 18, ZERO_BYTES = 4096 };

typedef struct clear_job {
    char *memory;
    int64_t bytes;
} clear_job;

void idm_bulk_copy(void *to, const void *from, int64_t bytes, bool past_cache) {
    char *target = to;
    const char *source = from;
    int64_t done = 0;
#ifdef __SSE2__
    if (past_cache) {
        done = idm_min((int64_t)(-(uintptr_t)to % IDM_LINE), bytes);
        if (done > 0) memcpy(to, from, (size_t)done);
        for (; done + IDM_LINE <= bytes; done += IDM_LINE)
            for (int at = 0; at < IDM_LINE; at += (int)sizeof(__m128i))
                _mm_stream_si128((void *)(target + done + at),
                                 _mm_loadu_si128((const void *)(source + done + at)));
    }
#else
    (void)past_cache;
#endif
    if (done < bytes) memcpy(target + done, source + done, (size_t)(bytes - done));
}

void idm_finish_bulk(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

static void clear_part(void *context, int64_t task, int worker) {
    static const char zeros[ZERO_BYTES];
    (void)worker;
    const clear_job *job = context;
    const int64_t first = task * TASK_BYTES, end = idm_min(first + TASK_BYTES, job->bytes);
    if (!idm_outgrows_cache(job->bytes)) {
        memset(job->memory + first, 0, (size_t)(end - first));
        return;
    }
    for (int64_t at = first; at < end; at += ZERO_BYTES)
        idm_bulk_copy(job->memory + at, zeros, idm_min(end - at, ZERO_BYTES), true);
    idm_finish_bulk();
}

void idm_cpu_clear(const idm_cpu *cpu, void *memory, int64_t bytes) {
    clear_job job = {memory, bytes};
    idm_threads_run(cpu->threads, idm_ceil_div(bytes, TASK_BYTES), clear_part, &job);
}
