/* Stacks that take turns on one host thread. */
#ifndef IDM_STANDIN_FIBER_HPP
#define IDM_STANDIN_FIBER_HPP

#include <stddef.h>

/* swapcontext makes a system call for each switch, so it serves only where nothing else does. */
#if !defined(__x86_64__) && !defined(IDM_STANDIN_UCONTEXT)
#define IDM_STANDIN_UCONTEXT
#endif
#ifdef IDM_STANDIN_UCONTEXT
#include <ucontext.h>
#endif

namespace standin {

class Fiber {
  public:
    /* Stands for the stack that the host thread is on. */
    Fiber() = default;
    /* Runs `entry`, which never returns, on a new stack that lasts as long as the process. */
    explicit Fiber(void (*entry)());
    Fiber(const Fiber &) = delete;
    Fiber &operator=(const Fiber &) = delete;

    /* Called on the running fiber; returns when another switches back to it. */
    void switch_to(Fiber &next);

  private:
    static void start();
    void arrive();

    void (*entry_)() = nullptr;
#ifdef IDM_STANDIN_UCONTEXT
    ucontext_t context_ = {};
#else
    void *context_ = nullptr;
#endif
    /* For ASan, which has to be told of each switch. */
    const void *stack_ = nullptr;
    size_t stack_bytes_ = 0;
    [[maybe_unused]] void *fake_stack_ = nullptr;
};

} // namespace standin

#endif
