// All that the kernels need of the card, with no NVIDIA header. emulator.h is the same on a CPU.

#define IN_DEVICE __device__ __forceinline__
#define DEVICE [[maybe_unused]] static IN_DEVICE
#define KERNEL(name, Arguments, threads) \
    extern "C" __global__ void __launch_bounds__(threads) name(const __grid_constant__ Arguments a)

// Two numbers rounded to bf16, the first in the low half.
DEVICE unsigned pack(float first, float second) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

DEVICE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// The `x` of the lane whose number differs from this one's in `bits`.
DEVICE float from_lane_xor(float x, int bits) { return __shfl_xor_sync(0xffffffff, x, bits); }

DEVICE bool in_any_lane(bool condition) { return __any_sync(0xffffffff, condition); }

// Starts copying 16 bytes to shared memory, or zeros if not `present`.
DEVICE void start_copy(void* shared, const void* global, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"((unsigned)__cvta_generic_to_shared(shared)), "l"(__cvta_generic_to_global(global)),
                   "r"(present ? 16 : 0)
                 : "memory");
}

// Waits for this thread's copies.
DEVICE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Loads four 8 x 8 matrices of bf16. Lane 8 * m + r gives row r of matrix m.
DEVICE void load_matrices(unsigned (&m)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"((unsigned)__cvta_generic_to_shared(row))
                 : "memory");
}

DEVICE void load_matrices_transposed(unsigned (&m)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"((unsigned)__cvta_generic_to_shared(row))
                 : "memory");
}

// c (16 x 8) += a (16 x 16) times b (16 x 8), each spread over the warp.
DEVICE void multiply_add(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// On Hopper four warps can multiply together, in the background and straight from shared memory.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define WARP_GROUPS

// Lets products see what this thread wrote to shared memory.
DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until no more than the latest PENDING commits are unfinished, and `c` may be read.
template <int PENDING>
DEVICE void await_products(float (&c)[8][4]) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
    _Pragma("unroll") for (int i = 0; i < 32; i++) asm volatile("" : "+f"(c[i / 4][i % 4])::"memory");
}

#define FOUR(c, i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])

// Starts c (64 x 64) = a (64 x 16) times b, plus c if `adding`. Each warp holds 16 rows of both, as for
// `multiply_add`. b starts `offset` bytes into a tile with swizzled rows of 128 bytes. It is 16 of those
// rows, or if TRANSPOSED 16 columns of 64 rows.
template <bool TRANSPOSED>
DEVICE void start_product(float (&c)[8][4], const unsigned (&a)[4], const void* tile, int offset, bool adding) {
    const unsigned eight_rows = 1024 >> 4, swizzled = 1 << 30;
    const unsigned start = ((unsigned)__cvta_generic_to_shared(tile) >> 4 & 0x3fff | eight_rows << 16) + offset / 16;
    const unsigned long long matrix = (unsigned long long)(swizzled | eight_rows) << 32 | start;
    asm volatile("{ .reg .pred adding; setp.ne.b32 adding, %37, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
                 "{%32, %33, %34, %35}, %36, adding, 1, 1, %38; }"
                 : FOUR(c, 0), FOUR(c, 1), FOUR(c, 2), FOUR(c, 3), FOUR(c, 4), FOUR(c, 5), FOUR(c, 6), FOUR(c, 7)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(matrix), "r"((int)adding), "n"(TRANSPOSED ? 0 : 1));
}
#endif
