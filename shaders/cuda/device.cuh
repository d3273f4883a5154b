// All that is not plain CUDA C++. The shim that runs kernels on the CPU has its own of each.
#ifdef __CUDA_ARCH__

// A kernel takes one struct, `args`, which the host packs in the order of its fields. It is given
// few enough registers for a multiprocessor to hold BLOCKS of its blocks.
#define ENTRY(name, Arguments, BLOCKS)                                                             \
    static_assert(sizeof(Arguments) <= ARGUMENT_BYTES, "the host passes no more");                 \
    extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) name(const Arguments args)

// From Hopper on, a kernel may start while those before it run. This lets the next one do so.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns once those have ended, and all that they wrote can be read.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts to bring bytes into the L2 cache. Both ends are multiples of 16. It is only worth it in a
// kernel that starts early.
__device__ inline void prefetch(const void *start, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

// Says that a pointer is to global memory, which the compiler forgets of one that was chosen at run
// time.
template <class T> __device__ inline T *global(T *pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// Hides where a value came from. What follows from it is then worked out again, and not kept in
// registers from an earlier use.
__device__ inline unsigned afresh(unsigned value) {
    asm volatile("" : "+r"(value));
    return value;
}

// Adds to a value without waiting to read it. No other thread may touch that value.
__device__ inline void add_to(float *value, float addend) {
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"(value), "f"(addend));
}

// Whether a `Copy` may write at any time after `begin`. Turing's waits in registers until `end`.
constexpr bool COPIES_GO_DIRECT = __CUDA_ARCH__ >= 800;

// Copies 16 bytes from global to shared memory while the thread does other work. They are there
// after `end` and then `await_copies`, and for other threads after a barrier as well.
template <class T> struct Copy {
#if __CUDA_ARCH__ >= 800
    __device__ void begin(T *to, const T *from) {
        unsigned address = __cvta_generic_to_shared(to);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from)
                     : "memory");
    }
    __device__ void end(T *to) {}
#else
    T held;
    __device__ void begin(T *to, const T *from) { held = *from; }
    __device__ void end(T *to) { *to = held; }
#endif
};

__device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// A warp loads four squares of 8 rows by 16 bytes from shared memory. Lane 8s + r names row r of
// square s, and lane 4g + t gets bytes 4t to 4t + 3 of each square's row g.
__device__ inline void load_squares(unsigned (&words)[4], const void *row) {
    unsigned address = __cvta_generic_to_shared(row);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
}

__device__ inline float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

// Within 2⁻²² of exp(x) for small x, and never subnormal.
__device__ inline float quick_exp(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504f));
    return power;
}

// Adds the products of four pairs of signed bytes.
__device__ inline int dot_bytes(unsigned a, unsigned b, int sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

#define WITH_SIGNS(INSTRUCTION)                                                                    \
    if constexpr (SIGNED_ROWS && SIGNED_COLUMNS) INSTRUCTION("s8.s8");                             \
    if constexpr (SIGNED_ROWS && !SIGNED_COLUMNS) INSTRUCTION("s8.u8");                            \
    if constexpr (!SIGNED_ROWS && SIGNED_COLUMNS) INSTRUCTION("u8.s8");                            \
    if constexpr (!SIGNED_ROWS && !SIGNED_COLUMNS) INSTRUCTION("u8.u8")

// On the tensor cores, a warp adds the products of 16 rows and 8 columns of 16 bytes each. Lane
// 4g + t holds bytes 4t to 4t + 3 of row g, of row g + 8 and of column g. Its sums are row g's with
// columns 2t and 2t + 1, and then row g + 8's.
template <bool SIGNED_ROWS = true, bool SIGNED_COLUMNS = true>
__device__ inline void multiply_tiles(int (&sums)[4], unsigned upper, unsigned lower,
                                      unsigned column) {
#if __CUDA_ARCH__ >= 800
#define SHORT_PRODUCT(types)                                                                       \
    asm("mma.sync.aligned.m16n8k16.row.col.s32." types ".s32"                                      \
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                                     \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                               \
        : "r"(upper), "r"(lower), "r"(column))
    WITH_SIGNS(SHORT_PRODUCT);
#else
#define SHORT_PRODUCT(types)                                                                       \
    asm("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};"       \
        : "+r"(sums[2 * half]), "+r"(sums[2 * half + 1])                                           \
        : "r"(half ? lower : upper), "r"(column))
    for (int half = 0; half < 2; half++) {
        WITH_SIGNS(SHORT_PRODUCT);
    }
#endif
}

// Two of those in one: `rows` is the upper and the lower word for `first`, and then for `second`.
template <bool SIGNED_ROWS = true, bool SIGNED_COLUMNS = true>
__device__ inline void multiply_long_tiles(int (&sums)[4], const unsigned (&rows)[4],
                                           unsigned first, unsigned second) {
#if __CUDA_ARCH__ >= 800
#define LONG_PRODUCT(types)                                                                        \
    asm("mma.sync.aligned.m16n8k32.row.col.s32." types ".s32"                                      \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                         \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                               \
        : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(first), "r"(second))
    WITH_SIGNS(LONG_PRODUCT);
#else
    multiply_tiles<SIGNED_ROWS, SIGNED_COLUMNS>(sums, rows[0], rows[1], first);
    multiply_tiles<SIGNED_ROWS, SIGNED_COLUMNS>(sums, rows[2], rows[3], second);
#endif
}

#endif
