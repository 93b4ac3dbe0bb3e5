#include "tests/standin/fiber.hpp"

#include <sys/mman.h>

#include "tests/standin/runtime.hpp"

#ifdef IDM_STANDIN_ASAN
#include <sanitizer/common_interface_defs.h>
#endif

#ifndef IDM_STANDIN_UCONTEXT
/* Saves the registers that a call must keep on the old stack, and takes them from the new one. */
extern "C" void idm_standin_switch_stack(void **old_stack, void *new_stack);
asm(R"(
    .pushsection .text
    .globl idm_standin_switch_stack
    .hidden idm_standin_switch_stack
    .type idm_standin_switch_stack, @function
idm_standin_switch_stack:
    pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp
    ret
    .size idm_standin_switch_stack, . - idm_standin_switch_stack
    .popsection
)");
#endif

namespace standin {
namespace {

constexpr size_t guard_bytes = size_t{64} << 10, mapping_bytes = size_t{512} << 10;

Fiber *leaving, *arriving;

} // namespace

Fiber::Fiber(void (*entry)()) : entry_(entry) {
    void *mapping = mmap(nullptr, mapping_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED || mprotect(mapping, guard_bytes, PROT_NONE) != 0)
        fault("no memory for a fiber");
    /* Staggered tops, or all stacks would compete for the same few cache sets. */
    static size_t created = 0;
    char *stack = static_cast<char *>(mapping) + guard_bytes;
    stack_ = stack;
    stack_bytes_ = mapping_bytes - guard_bytes - created++ * 17 % 1024 * 64;
#ifdef IDM_STANDIN_UCONTEXT
    getcontext(&context_);
    context_.uc_stack.ss_sp = stack;
    context_.uc_stack.ss_size = stack_bytes_;
    makecontext(&context_, start, 0);
#else
    /* Six registers, the address to return to, and a null one for `start` itself. */
    void **frame = reinterpret_cast<void **>(stack + stack_bytes_) - 8;
    frame[6] = reinterpret_cast<void *>(start);
    context_ = frame;
#endif
}

void Fiber::start() {
    arriving->arrive();
    arriving->entry_();
}

void Fiber::arrive() {
#ifdef IDM_STANDIN_ASAN
    __sanitizer_finish_switch_fiber(fake_stack_, &leaving->stack_, &leaving->stack_bytes_);
#endif
}

void Fiber::switch_to(Fiber &next) {
    leaving = this;
    arriving = &next;
#ifdef IDM_STANDIN_ASAN
    __sanitizer_start_switch_fiber(&fake_stack_, next.stack_, next.stack_bytes_);
#endif
#ifdef IDM_STANDIN_UCONTEXT
    swapcontext(&context_, &next.context_);
#else
    idm_standin_switch_stack(&context_, next.context_);
#endif
    arrive();
}

} // namespace standin
