// ptx.h on a CPU, so that the kernels can be tested without a card. Each thread is a coroutine.
//
// It is as unhelpful as the PTX rules allow: a warp runs as far ahead of the others as barriers let it,
// a copy leaves NaNs until its thread waits for it, and misaligned or divergent instructions are errors.

// Switching with longjmp saves swapcontext's system calls, but the fortified one refuses other stacks.
#undef _FORTIFY_SOURCE

#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

#include <vector>

#define IN_DEVICE inline
#define DEVICE static inline
#define __shared__ static
#define __ldg(address) (*(address))

// Returns what went wrong, or null. The caller runs one kernel at a time.
#define KERNEL(name, Arguments, threads)                                                                \
    static void name##_thread(const Arguments& a);                                                      \
    extern "C" const char* name(const void* arguments, size_t bytes, unsigned blocks, unsigned count) { \
        if (bytes != sizeof(Arguments) || count != threads) return "the launch does not fit the kernel"; \
        static Arguments copy;                                                                          \
        memcpy(&copy, arguments, bytes);                                                                \
        return emulator::launch([] { name##_thread(copy); }, blocks, count);                            \
    }                                                                                                   \
    static void name##_thread(const Arguments& a)

static struct { unsigned x; } threadIdx, blockIdx;

namespace emulator {

enum Stop { AT_WARP_INSTRUCTION, AT_BARRIER, FINISHED };

struct Copy {
    void* to;
    const void* from;  // null for zeros
};

struct Thread {
    jmp_buf paused;
    Stop stop;
    unsigned exchanges;
    std::vector<Copy> copies;
    char stack[1 << 16];
};

static Thread threads[1024];
static jmp_buf scheduler;
static void (*kernel)();
static const char* fault;

static __attribute__((noinline)) void switch_to(jmp_buf there, jmp_buf here) {
    if (!_setjmp(here)) _longjmp(there, 1);
}

static void pause(Stop stop) {
    threads[threadIdx.x].stop = stop;
    switch_to(scheduler, threads[threadIdx.x].paused);
}

// Every thread runs the kernel for one block after another.
static void serve() {
    for (;;) {
        pause(FINISHED);
        kernel();
    }
}

static void start(Thread& thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = thread.stack, context.uc_stack.ss_size = sizeof thread.stack;
    makecontext(&context, serve, 0);
    thread.exchanges = 0, thread.copies.clear();
    if (!_setjmp(scheduler)) setcontext(&context);
}

// Runs a warp up to its next barrier, or its end.
static Stop run_warp(unsigned first) {
    do {
        for (threadIdx.x = first; threadIdx.x < first + 32; threadIdx.x++) {
            switch_to(threads[threadIdx.x].paused, scheduler);
            if (threads[threadIdx.x].stop != threads[first].stop) fault = "a warp diverged";
        }
    } while (threads[first].stop == AT_WARP_INSTRUCTION && !fault);
    return threads[first].stop;
}

static const char* launch(void (*thread)(), unsigned blocks, unsigned count) {
    kernel = thread, fault = nullptr;
    for (threadIdx.x = 0; threadIdx.x < count; threadIdx.x++) start(threads[threadIdx.x]);
    for (blockIdx.x = 0; blockIdx.x < blocks && !fault; blockIdx.x++) {
        for (Stop stop = AT_BARRIER; stop == AT_BARRIER && !fault;) {
            stop = run_warp(0);
            for (unsigned first = 32; first < count; first += 32) {
                if (run_warp(first) != stop) fault = "some warps missed a barrier";
            }
        }
    }
    return fault;
}

// Gives each lane the values of all 32. They stay valid until its next exchange.
template <class T>
static const T* exchange(T own) {
    static T values[2][32];
    T* all = values[threads[threadIdx.x].exchanges++ % 2];
    all[threadIdx.x % 32] = own;
    pause(AT_WARP_INSTRUCTION);
    return all;
}

static void require_aligned(const void* address) {
    if ((uintptr_t)address % 16) fault = "an address is not a multiple of 16";
}

// Element (row, column) of an 8 x 8 matrix is in lane 4 * row + column / 2, in the half column % 2.
static void load_matrices(unsigned (&m)[4], const void* own_row, bool transposed) {
    require_aligned(own_row);
    const uint16_t* const* rows = exchange((const uint16_t*)own_row);
    const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    for (int i = 0; i < 4; i++) {
        const auto at = [&](int c) -> unsigned { return transposed ? rows[8 * i + c][row] : rows[8 * i + row][c]; };
        m[i] = at(column) | at(column + 1) << 16;
    }
}

}  // namespace emulator

DEVICE float __int_as_float(unsigned bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

#define rsqrtf(x) (1.0f / sqrtf(x))

DEVICE void __syncthreads() { emulator::pause(emulator::AT_BARRIER); }

DEVICE unsigned pack(float first, float second) {
    const auto nearest_even = [](float x) -> unsigned {
        unsigned bits;
        memcpy(&bits, &x, sizeof x);
        return isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return nearest_even(first) | nearest_even(second) << 16;
}

DEVICE float power_of_two(float x) { return x < -126.0f ? 0.0f : exp2f(x); }

DEVICE float from_lane_xor(float x, int bits) { return emulator::exchange(x)[threadIdx.x % 32 ^ bits]; }

DEVICE bool in_any_lane(bool condition) { return memchr(emulator::exchange(condition), true, 32); }

DEVICE void start_copy(void* shared, const void* global, bool present) {
    emulator::require_aligned(shared);
    emulator::require_aligned(global);
    memset(shared, 0xff, 16);
    emulator::threads[threadIdx.x].copies.push_back({shared, present ? global : nullptr});
}

DEVICE void finish_copies() {
    auto& copies = emulator::threads[threadIdx.x].copies;
    for (auto copy : copies) copy.from ? memcpy(copy.to, copy.from, 16) : memset(copy.to, 0, 16);
    copies.clear();
}

DEVICE void load_matrices(unsigned (&m)[4], const void* row) { emulator::load_matrices(m, row, false); }

DEVICE void load_matrices_transposed(unsigned (&m)[4], const void* row) { emulator::load_matrices(m, row, true); }

// The fragments of mma.m16n8k16. With t = k % 8 / 2, in the half k % 2:
//   a(row, k) is in lane 4 * (row % 8) + t, register row / 8 + 2 * (k / 8);
//   b(k, column) is in lane 4 * column + t, register k / 8.
// c(row, column) is in lane 4 * (row % 8) + column / 2, register 2 * (row / 8) + column % 2.
static void multiply_add(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    struct Operands { unsigned a[4], b[2]; };
    const Operands* lanes = emulator::exchange(Operands{{a[0], a[1], a[2], a[3]}, {b0, b1}});
    _Pragma("GCC unroll 4") for (unsigned i = 0; i < 4; i++) {
        const unsigned row = threadIdx.x % 32 / 4 + i / 2 * 8, column = threadIdx.x % 4 * 2 + i % 2;
        _Pragma("GCC unroll 16") for (unsigned k = 0; k < 16; k++) {
            const auto number = [&](unsigned pair) { return __int_as_float(pair >> k % 2 * 16 << 16); };
            c[i] += number(lanes[4 * (row % 8) + k % 8 / 2].a[row / 8 + 2 * (k / 8)]) *
                    number(lanes[4 * column + k % 8 / 2].b[k / 8]);
        }
    }
}
