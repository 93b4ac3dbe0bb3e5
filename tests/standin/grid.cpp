/* Runs a kernel. Thread blocks go one after another in a shuffled order. Within one, a thread
 * chosen at random runs until it ends or has to wait, so a missing barrier shows at once. */
#include <fenv.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/common/random.h"
#include "tests/standin/fiber.hpp"
#include "tests/standin/runtime.hpp"

namespace {

constexpr unsigned warp_lanes = 32, max_threads = 1024;
constexpr size_t max_shared_bytes = size_t{48} << 10, shared_guard_bytes = 256;

} // namespace

dim3 threadIdx, blockIdx, blockDim, gridDim;
uint4 idm_shared_memory[(max_shared_bytes + shared_guard_bytes) / sizeof(uint4)];

namespace standin {
namespace {

constexpr unsigned ballot = warp_lanes; /* in place of a shuffle's source lane */

struct Thread {
    Fiber *fiber;          /* NULL until it starts */
    unsigned mask, source; /* of the warp operation that it waits in; the mask is 0 if none */
    uint64_t offered, received;
};

class Scheduler {
  public:
    void run(const cudaLaunchConfig_t &config, const Work &kernel) {
        kernel_ = &kernel;
        gridDim = config.gridDim;
        blockDim = config.blockDim;
        shared_bytes_ = config.dynamicSmemBytes;
        blocks_left_ = gridDim.x;
        blockIdx = dim3(random_below(gridDim.x), 0, 0);
        do block_step_ = 1 + random_below(gridDim.x);
        while (std::gcd(block_step_, gridDim.x) != 1);
        start_block();
        resume(host_, choose());
    }

    void barrier() {
        if (++at_barrier_ == blockDim.x) {
            at_barrier_ = 0;
            make_all_ready();
        }
        wait();
    }

    uint64_t meet_in_warp(unsigned mask, uint64_t value, unsigned source) {
        const unsigned lane = threadIdx.x % warp_lanes, first = threadIdx.x - lane;
        if (!(mask >> lane & 1) || (source != ballot && !(mask >> source & 1)))
            fault("a warp operation uses a lane outside its mask %08x", mask);
        Thread &self = threads_[threadIdx.x];
        self = {self.fiber, mask, source, value, 0};
        unsigned &waiting = waiting_lanes_[first / warp_lanes];
        waiting |= 1u << lane;
        if ((waiting & mask) == mask && complete(first, mask)) waiting &= ~mask;
        wait();
        return self.received;
    }

  private:
    unsigned random_below(unsigned bound) {
        return static_cast<unsigned>((idm_draw(0, draws_++) >> 32) * bound >> 32);
    }

    unsigned char *shared() const { return reinterpret_cast<unsigned char *>(idm_shared_memory); }

    void make_all_ready() {
        ready_count_ = blockDim.x;
        std::iota(ready_, ready_ + ready_count_, 0u);
    }

    void start_block() {
        blocks_left_--;
        blockIdx.x = (blockIdx.x + block_step_) % gridDim.x;
        memset(shared(), poison, shared_bytes_ + shared_guard_bytes);
        unfinished_ = blockDim.x;
        make_all_ready();
    }

    /* The thread to run next, which becomes the current one; NULL when the kernel is done. */
    Thread *choose() {
        if (unfinished_ == 0) {
            const unsigned char *guard = shared() + shared_bytes_;
            if (*guard != poison || memcmp(guard, guard + 1, shared_guard_bytes - 1) != 0)
                fault("a kernel wrote past its %zu bytes of shared memory", shared_bytes_);
            if (blocks_left_ == 0) return nullptr;
            start_block();
        }
        if (ready_count_ == 0) fault("threads wait at a barrier that others never reach");
        unsigned &place = ready_[random_below(ready_count_)];
        threadIdx = dim3(place, 0, 0);
        place = ready_[--ready_count_];
        return &threads_[threadIdx.x];
    }

    void resume(Fiber &running, Thread *next) {
        if (next && !next->fiber) {
            if (idle_.empty()) idle_.push_back(&fibers_.emplace_back(serve));
            next->fiber = idle_.back();
            idle_.pop_back();
        }
        Fiber &target = next ? *next->fiber : host_;
        if (&target != &running) running.switch_to(target);
    }

    void wait() {
        Fiber &running = *threads_[threadIdx.x].fiber;
        resume(running, choose());
    }

    /* A fiber runs thread after thread, and is set aside only when one has to wait. */
    static void serve();

    void finish_thread() {
        Fiber &running = *std::exchange(threads_[threadIdx.x].fiber, nullptr);
        unfinished_--;
        idle_.push_back(&running);
        resume(running, choose());
    }

    /* Fails while a lane of the mask still waits in an operation with another one. */
    bool complete(unsigned first, unsigned mask) {
        Thread *warp = threads_ + first;
        uint64_t votes = 0;
        for (unsigned rest = mask; rest; rest &= rest - 1) {
            const int lane = idm_lowest_bit(rest);
            if (warp[lane].mask != mask) return false;
            votes |= uint64_t{warp[lane].offered != 0} << lane;
        }
        for (unsigned rest = mask; rest; rest &= rest - 1) {
            const auto lane = static_cast<unsigned>(idm_lowest_bit(rest));
            Thread &thread = warp[lane];
            thread.received = thread.source == ballot ? votes : warp[thread.source].offered;
            thread.mask = 0;
            ready_[ready_count_++] = first + lane;
        }
        return true;
    }

    const Work *kernel_ = nullptr;
    size_t shared_bytes_ = 0;
    uint64_t draws_ = 0;
    unsigned blocks_left_ = 0, block_step_ = 0;
    unsigned unfinished_ = 0, at_barrier_ = 0, ready_count_ = 0;
    unsigned ready_[max_threads] = {}, waiting_lanes_[max_threads / warp_lanes] = {};
    Thread threads_[max_threads] = {};
    Fiber host_;
    std::deque<Fiber> fibers_;
    std::vector<Fiber *> idle_;
};

Scheduler scheduler;

void Scheduler::serve() {
    for (;;) {
        (*scheduler.kernel_)();
        scheduler.finish_thread();
    }
}

} // namespace

cudaError_t launch(const cudaLaunchConfig_t &config, void (*run)(const void *), const void *closure,
                   size_t bytes) {
    if (const cudaError_t refused = begin_call("cudaLaunchKernelEx")) return refused;
    const dim3 grid = config.gridDim, block = config.blockDim;
    if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1)
        fault("only one-dimensional launches are modelled");
    if (grid.x < 1 || grid.x > INT32_MAX || block.x < 1 || block.x > max_threads)
        return record(cudaErrorInvalidConfiguration);
    if (config.dynamicSmemBytes > max_shared_bytes) return record(cudaErrorInvalidValue);
    count(&idm_standin_counts::launches);
    std::vector<uint4> copy(bytes / sizeof(uint4) + 1);
    memcpy(copy.data(), closure, bytes);
    return enqueue(config.stream, [config, run, copy] {
        /* A GPU knows nothing of the host's rounding mode. */
        fenv_t hosts;
        fegetenv(&hosts);
        fesetenv(FE_DFL_ENV);
        scheduler.run(config, [&] { run(copy.data()); });
        fesetenv(&hosts);
    });
}

uint64_t shuffle(unsigned mask, uint64_t value, unsigned source_lane) {
    return scheduler.meet_in_warp(mask, value, source_lane);
}

} // namespace standin

void __syncthreads() { standin::scheduler.barrier(); }

unsigned __ballot_sync(unsigned mask, int predicate) {
    return static_cast<unsigned>(
        standin::scheduler.meet_in_warp(mask, predicate != 0, standin::ballot));
}

bool standin::is_shared_memory(const void *pointer) {
    return reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(idm_shared_memory) <
           max_shared_bytes;
}
