/* Each device's memory is a mapping of its own, which the host cannot touch. */
#include <stdlib.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <set>

#include "tests/standin/runtime.hpp"

#ifdef IDM_STANDIN_ASAN
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes)
#endif

namespace standin {

uintptr_t device_begin, device_bytes;

namespace {

constexpr size_t alignment = 256, huge_page_bytes = size_t{2} << 20;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

/* An allocation and the guard that follows it. */
size_t footprint(size_t bytes) { return round_up(bytes, alignment) + alignment; }

size_t capacity() { return static_cast<size_t>(setting("IDM_STANDIN_MEMORY", int64_t{4} << 30)); }

struct Arena {
    unsigned char *base = nullptr;
    size_t reserved = 0, touched = 0, in_use = 0;
    std::map<size_t, size_t> allocations; /* offset to bytes */
    std::set<size_t> ranges;              /* the offsets of those that are only addresses */

    size_t offset_of(const void *memory) const {
        return reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(base);
    }

    /* The start of the allocation that holds the bytes, or SIZE_MAX. */
    size_t holder_of(const void *memory, size_t bytes) const {
        const size_t offset = offset_of(memory);
        const auto next = allocations.upper_bound(offset);
        if (next == allocations.begin()) return SIZE_MAX;
        const auto &[start, size] = *std::prev(next);
        return offset - start <= size && bytes <= size - (offset - start) ? start : SIZE_MAX;
    }

    /* Returns NULL if the addresses have run out. */
    unsigned char *place(size_t bytes) {
        const size_t offset = first_gap(footprint(bytes)), end = offset + footprint(bytes);
        if (end > reserved) return nullptr;
        allocations[offset] = bytes;
        touched = std::max(touched, round_up(end, huge_page_bytes));
        return base + offset;
    }

    size_t first_gap(size_t bytes) const {
        size_t gap = 0;
        for (const auto &[offset, size] : allocations) {
            if (offset - gap >= bytes) break;
            gap = offset + footprint(size);
        }
        return gap;
    }

    void protect(int protection) const {
        if (touched > 0 && mprotect(base, touched, protection) != 0) fault("mprotect failed");
    }
};

std::map<int, Arena> arenas;
std::map<uintptr_t, size_t> pinned; /* address to bytes */
int accessible_device = -1;

/* Address space to spare, so that gaps do not count against the capacity. */
bool reserve(Arena &arena) {
    if (arena.base) return true;
    const size_t bytes = 2 * std::max(capacity(), size_t{4} << 30);
    void *base =
        mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED) return false;
    /* Huge pages make the mprotect around each wait cheap. */
    madvise(base, bytes, MADV_HUGEPAGE);
    arena.base =
        static_cast<unsigned char *>(base) + -reinterpret_cast<uintptr_t>(base) % huge_page_bytes;
    arena.reserved = bytes - 2 * huge_page_bytes;
    return true;
}

size_t available(const Arena &arena) { return capacity() - std::min(arena.in_use, capacity()); }

} // namespace

DeviceAccess::DeviceAccess(int device) : device_(device) {
    const Arena &arena = arenas[device];
    arena.protect(PROT_READ | PROT_WRITE);
    accessible_device = device;
    device_begin = reinterpret_cast<uintptr_t>(arena.base);
    device_bytes = arena.touched;
}

DeviceAccess::~DeviceAccess() {
    arenas[device_].protect(PROT_NONE);
    device_bytes = 0;
}

bool is_device_memory(int device, const void *memory, size_t bytes) {
    const Arena &arena = arenas[device];
    const size_t start = arena.holder_of(memory, bytes);
    return start != SIZE_MAX && (!arena.ranges.count(start) || is_mapped(memory, bytes));
}

void *reserve_addresses(size_t bytes) {
    const auto lock = lock_runtime();
    Arena &arena = arenas[current_device()];
    void *first = reserve(arena) ? arena.place(bytes) : nullptr;
    if (first) arena.ranges.insert(arena.offset_of(first));
    return first;
}

void free_addresses(const void *first) {
    Arena &arena = arenas[current_device()];
    arena.ranges.erase(arena.offset_of(first));
    arena.allocations.erase(arena.offset_of(first));
}

bool is_reserved(const void *memory, size_t bytes) {
    const Arena &arena = arenas[current_device()];
    return arena.ranges.count(arena.holder_of(memory, bytes));
}

size_t available_on(int device) { return available(arenas[device]); }

bool is_pinned(const void *memory) {
    const auto address = reinterpret_cast<uintptr_t>(memory);
    const auto next = pinned.upper_bound(address);
    return next != pinned.begin() && address - std::prev(next)->first < std::prev(next)->second;
}

void occupy(int device, ptrdiff_t bytes) {
    const auto lock = lock_runtime();
    arenas[device].in_use += static_cast<size_t>(bytes);
}

void require_device_memory(const void *memory, size_t bytes, const char *what) {
    if (!is_device_memory(accessible_device, memory, bytes))
        fault("%s: %zu bytes at %p are not in one allocation of the device", what, bytes, memory);
}

} // namespace standin

using namespace standin;

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    IDM_STANDIN_CALL();
    count(&idm_standin_counts::allocations);
    const auto lock = lock_runtime();
    Arena &arena = arenas[current_device()];
    if (bytes > available(arena) || !reserve(arena)) return record(cudaErrorMemoryAllocation);
    unsigned char *first = arena.place(bytes);
    if (!first) return record(cudaErrorMemoryAllocation);
    arena.in_use += bytes;

    const DeviceAccess access(current_device());
    *memory = memset(first, poison, footprint(bytes));
    ASAN_POISON_MEMORY_REGION(first + bytes, footprint(bytes) - bytes);
    return cudaSuccess;
}

/* Like the other calls that release something, it does so even if it fails, so that one process can
 * meet many faults. */
cudaError_t cudaFree(void *memory) {
    const cudaError_t refused = begin_call(__func__), waited = synchronize_device(current_device());
    const auto lock = lock_runtime();
    Arena &arena = arenas[current_device()];
    const auto found = arena.allocations.find(arena.offset_of(memory));
    if (found == arena.allocations.end()) return record(cudaErrorInvalidValue);

    const DeviceAccess access(current_device());
    const size_t bytes = found->second;
    unsigned char *begin = arena.base + found->first, *end = begin + footprint(bytes);
    ASAN_UNPOISON_MEMORY_REGION(begin, footprint(bytes));
    if (std::any_of(begin + bytes, end, [](unsigned char byte) { return byte != poison; }))
        fault("something wrote past the end of an allocation of %zu bytes", bytes);
    memset(begin, poison, bytes);
    arena.in_use -= bytes;
    arena.allocations.erase(found);
    return refused ? refused : waited;
}

cudaError_t cudaMemGetInfo(size_t *available_bytes, size_t *total) {
    IDM_STANDIN_CALL();
    const auto lock = lock_runtime();
    *available_bytes = available(arenas[current_device()]);
    *total = capacity();
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **memory, size_t bytes) {
    IDM_STANDIN_CALL();
    count(&idm_standin_counts::allocations);
    constexpr size_t most_pinned = size_t{4} << 30;
    if (bytes > most_pinned || posix_memalign(memory, alignment, bytes) != 0)
        return record(cudaErrorMemoryAllocation);
    memset(*memory, poison, bytes);
    const auto lock = lock_runtime();
    pinned[reinterpret_cast<uintptr_t>(*memory)] = bytes;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory) {
    const cudaError_t refused = begin_call(__func__), waited = synchronize_device(current_device());
    const auto lock = lock_runtime();
    pinned.erase(reinterpret_cast<uintptr_t>(memory));
    free(memory);
    return refused ? refused : waited;
}
