/* The CPU backend's memory, and its choice of instruction set. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/host.h"
#include "kernels/callers_memory.h"
#include "kernels/cpu/keys.h"
#include "kernels/store_ops.h"

enum { HUGE_PAGE = 2 << 20, SPARE_BYTES = 64 << 20 };

typedef struct byte_job {
    char *to;
    const char *from; /* NULL to write zeros */
    int64_t bytes;
} byte_job;

static void write_page(void *context, int64_t page, int worker) {
    (void)worker;
    const byte_job *job = context;
    const int64_t first = page * HUGE_PAGE;
    const size_t bytes = (size_t)idm_min(job->bytes - first, HUGE_PAGE);
    if (job->from)
        memcpy(job->to + first, job->from + first, bytes);
    else
        memset(job->to + first, 0, bytes);
}

static void write_bytes(idm_backend *backend, void *to, const void *from, int64_t bytes) {
    byte_job job = {to, from, bytes};
    idm_threads_run(idm_cpu_of(backend)->threads, idm_ceil_div(bytes, HUGE_PAGE), write_page, &job);
}

static void *take_from_system(int64_t bytes) {
    const bool huge = bytes >= HUGE_PAGE;
    void *memory = NULL;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : IDM_ALLOCATION_ALIGNMENT,
                       (size_t)idm_max(bytes, 1)) != 0)
        return NULL;
    /* Random rows of a table would otherwise miss the TLB as often as the cache. */
    if (huge) (void)madvise(memory, (size_t)bytes, MADV_HUGEPAGE);
    return memory;
}

static void *allocate(idm_backend *backend, int64_t bytes) {
    if (bytes > INT64_MAX / 2) return NULL;
    void *memory = backend->allocator ? idm_take_callers_memory(backend, IDM_DEVICE_MEMORY, bytes)
                                      : take_from_system(bytes);
    /* Touched now and by all threads: no faults in the step, and pages on every memory node. */
    if (memory) write_bytes(backend, memory, NULL, bytes);
    return memory;
}

static void release(idm_backend *backend, void *memory) {
    const idm_allocator *allocator = backend->allocator;
    if (!allocator)
        free(memory);
    else if (memory)
        allocator->release(allocator->state, IDM_DEVICE_MEMORY, memory);
}

static int64_t available_bytes(idm_backend *backend) {
    const idm_allocator *allocator = backend->allocator;
    return allocator && allocator->available_bytes ? allocator->available_bytes(allocator->state)
                                                   : idm_host_available_bytes();
}

/* A large array is a mapping, whose pages move without a copy and take memory once they are used.
 * The system would grant more than it has, so this asks first. */
static bool extend(idm_backend *backend, idm_growing *array, int64_t bytes) {
    if (backend->allocator || bytes <= idm_max(array->bytes, HUGE_PAGE))
        return idm_extend_by_copy(backend, array, bytes);
    if (bytes - array->bytes > idm_host_available_bytes() - SPARE_BYTES) return false;
    const size_t size = (size_t)idm_round_up(bytes, HUGE_PAGE);
    void *data = array->own
                     ? mremap(array->data, (size_t)array->bytes, size, MREMAP_MAYMOVE)
                     : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return false;
    (void)madvise(data, size, MADV_HUGEPAGE);
    if (!array->own) {
        write_bytes(backend, data, array->data, array->bytes);
        release(backend, array->data);
    }
    *array = (idm_growing){data, (int64_t)size, data};
    return true;
}

static void release_growing(idm_backend *backend, idm_growing *array) {
    if (array->own)
        (void)munmap(array->data, (size_t)array->bytes);
    else
        release(backend, array->data);
    *array = (idm_growing){0};
}

static idm_status synchronize(idm_backend *backend, idm_error *error) {
    return idm_check_callers_memory(backend, error);
}

/* Ops have finished when they return, so a marker holds nothing and any address will do. */
static idm_marker *create_marker(idm_backend *backend) { return (idm_marker *)backend; }

static void ignore_marker(idm_backend *backend, idm_marker *marker) { (void)backend, (void)marker; }

static idm_status synchronize_marker(idm_backend *backend, idm_marker *marker, idm_error *error) {
    (void)marker;
    return synchronize(backend, error);
}

/* Ops keep nothing in the backend, so it is its own view. */
static idm_backend *open_view(idm_backend *backend, void *stream, idm_view *storage) {
    (void)stream, (void)storage;
    return backend;
}

static idm_backend *side_stream(idm_backend *backend, idm_side_stream which) {
    (void)which;
    return backend;
}

static void stream_wait(idm_backend *later, idm_backend *earlier) { (void)later, (void)earlier; }

static void run_captured(idm_backend *backend, idm_captured_graph *captured, void (*queue)(void *),
                         void *context) {
    (void)backend, (void)captured;
    queue(context);
}

static void release_captured(idm_backend *backend, idm_captured_graph *captured) {
    (void)backend, (void)captured;
}

static void destroy(idm_backend *backend) { free(backend); }

static const idm_instruction_set *runnable_set(int index) {
    for (const idm_instruction_set *set = idm_instruction_sets; set->name; set++)
        if (set->runs_here() && index-- == 0) return set;
    return NULL;
}

const char *idm_cpu_isa(int index) {
    const idm_instruction_set *set = runnable_set(index);
    return set ? set->name : NULL;
}

static idm_status choose_set(const char *isa, const idm_instruction_set **out, idm_error *error) {
    char names[128] = "";
    *out = NULL;
    const idm_instruction_set *set = NULL;
    for (int i = 0; (set = runnable_set(i)); i++) {
        if (!isa || !strcmp(isa, set->name)) *out = set;
        const size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", set->name);
    }
    if (*out) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "instruction set '%s' is not available on this CPU; it has %s", isa, names);
}

static int64_t l1_bytes(void) {
#ifdef _SC_LEVEL1_DCACHE_SIZE
    const int64_t reported = sysconf(_SC_LEVEL1_DCACHE_SIZE);
    if (reported > 0) return reported;
#endif
    return 32768;
}

idm_status idm_cpu_backend_create(const char *isa, idm_threads *threads, idm_backend **out,
                                  idm_error *error) {
    *out = NULL;
    const idm_instruction_set *set = NULL;
    IDM_TRY(choose_set(isa, &set, error));
    idm_cpu *cpu = malloc(sizeof *cpu);
    if (!cpu) return idm_out_of_memory(error, "the CPU backend");
    *cpu =
        (idm_cpu){.base = {.ops = &cpu->ops, .device = "cpu", .identity = "host", .is_host = true},
                  .ops = {.destroy = destroy,
                          .allocate = allocate,
                          .release = release,
                          .allocate_pinned = allocate,
                          .release_pinned = release,
                          .available_bytes = available_bytes,
                          .extend = extend,
                          .release_growing = release_growing,
                          .upload = write_bytes,
                          .download = write_bytes,
                          .copy = write_bytes,
                          .synchronize = synchronize,
                          .open_view = open_view,
                          .close_view = synchronize,
                          .side_stream = side_stream,
                          .stream_wait = stream_wait,
                          .run_captured = run_captured,
                          .release_captured = release_captured,
                          .create_marker = create_marker,
                          .destroy_marker = ignore_marker,
                          .record_marker = ignore_marker,
                          .wait_marker = ignore_marker,
                          .synchronize_marker = synchronize_marker,
                          .fill = idm_cpu_fill,
                          .repack = idm_cpu_repack},
                  .threads = threads,
                  .workers = idm_threads_count(threads),
                  .l1_bytes = l1_bytes()};
    cpu->ops.input = idm_cpu_input_ops;
    cpu->ops.keys = &idm_cpu_key_ops;
    cpu->ops.store = &idm_cpu_store_ops;
    set->install(&cpu->ops);
    snprintf(cpu->base.description, sizeof cpu->base.description, "%s", set->name);
    *out = &cpu->base;
    return IDM_OK;
}
