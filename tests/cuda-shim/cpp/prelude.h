// What makes a kernel's source C++ for the CPU: CUDA's keywords and functions, and `device.cuh`
// again.
#include "warp.h"

#define __device__
// One block runs at a time.
#define __shared__ static

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

#define ENTRY(name, Arguments, BLOCKS)                                                             \
    static void enter_##name(const Arguments &args);                                               \
    static void cast_##name(const void *args) { enter_##name(*(const Arguments *)args); }          \
    extern "C" __attribute__((visibility("default")))                                              \
    const Kernel kernel_##name = {#name, sizeof(Arguments), THREADS, cast_##name, __bss_start, _end}; \
    static void enter_##name(const Arguments &args)

#define expf __builtin_expf
#define erfcf __builtin_erfcf
#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define log1pf __builtin_log1pf
#define sqrtf __builtin_sqrtf
#define tanhf __builtin_tanhf

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

// It saturates, and NaN gives 0.
inline int __float2int_rn(float x) {
    if (x != x) return 0;
    return x >= 0x1p31f ? 0x7fffffff : x <= -0x1p31f ? -0x7fffffff - 1 : (int)__builtin_rintf(x);
}

// Each of the selector's four low nibbles picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned long bytes = (unsigned long)high << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

inline void admit_next_kernel() { shim_run_early(true); }
inline void await_earlier_kernels() { shim_run_early(false); }
inline void prefetch(const void *start, unsigned bytes) { shim_prefetch(start, bytes); }
inline void add_to(float *value, float addend) { *value += addend; }
inline float quick_exp(float x) { return expf(x); }
inline unsigned afresh(unsigned value) { return value; }

constexpr bool COPIES_GO_DIRECT = SHIM_ARCHITECTURE >= 80;

template <class T> struct Copy {
    T held;
    void begin(T *to, const T *from) {
        if (COPIES_GO_DIRECT) return shim_begin_copy(to, from);
        held = *from;
    }
    void end(T *to) {
        if (!COPIES_GO_DIRECT) *to = held;
    }
};

inline void await_copies() { shim_await_copies(); }

inline void load_squares(unsigned (&words)[4], const void *row) {
    SquareWords loaded = shim_load_squares(row);
    for (int i = 0; i < 4; i++) words[i] = loaded.at[i];
}

template <class T> T *global(T *pointer) { return pointer; }

inline float half_to_float(unsigned short bits) {
    unsigned magnitude = (bits & 0x7fffu) << 13;
    float value = __uint_as_float(magnitude) * 0x1p112f;
    if ((bits & 0x7c00) == 0x7c00) value = __uint_as_float(magnitude | 0x7f800000);
    return bits & 0x8000 ? -value : value;
}

inline int dot_bytes(unsigned a, unsigned b, int sum) {
    for (int i = 0; i < 32; i += 8) sum += (signed char)(a >> i) * (signed char)(b >> i);
    return sum;
}

template <bool SIGNED_ROWS = true, bool SIGNED_COLUMNS = true>
void multiply_long_tiles(int (&sums)[4], const unsigned (&rows)[4], unsigned first,
                         unsigned second) {
    TileSums products = shim_multiply_tiles(
        {{rows[0], rows[1], rows[2], rows[3]}, {first, second}, SIGNED_ROWS, SIGNED_COLUMNS});
    for (int i = 0; i < 4; i++) sums[i] += products.at[i];
}

inline void multiply_tiles(int (&sums)[4], unsigned upper, unsigned lower, unsigned column) {
    multiply_long_tiles(sums, {upper, lower, 0, 0}, column, 0);
}
