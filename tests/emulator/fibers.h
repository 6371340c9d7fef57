// Threads that take turns on one real thread.

constexpr int FIBER_STACK_BYTES = 128 << 10;
alignas(64) static char fiber_stacks[1024][FIBER_STACK_BYTES + 320];  // the extra spreads them over the cache's sets

#ifdef __x86_64__

struct Fiber { void* stack_pointer; };

extern "C" void switch_fiber(Fiber& from, Fiber& to);
asm(".text\n.hidden switch_fiber\nswitch_fiber:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n");

static void start_fiber(Fiber& fiber, int index, void (*body)()) {
    void** top = reinterpret_cast<void**>(fiber_stacks[index] + FIBER_STACK_BYTES);
    top[-2] = reinterpret_cast<void*>(body);  // where the first switch returns to, below six saved registers
    fiber.stack_pointer = top - 8;
}

#else  // portable, but ten times slower

#include <ucontext.h>

using Fiber = ucontext_t;

static void switch_fiber(Fiber& from, Fiber& to) { swapcontext(&from, &to); }

static void start_fiber(Fiber& fiber, int index, void (*body)()) {
    getcontext(&fiber);
    fiber.uc_stack = {fiber_stacks[index], 0, FIBER_STACK_BYTES};
    makecontext(&fiber, body, 0);
}

#endif
