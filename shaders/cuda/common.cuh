// Types and sums that every kernel uses. A block is always THREADS threads along x. Blocks run
// along x over a row's work, and along y over the rows of the step.

typedef signed char i8;
typedef short i16;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

constexpr u32 LANES = 32;
constexpr u32 WARPS = THREADS / LANES;
constexpr float LOWEST = -3.4028235e38f;

// A kernel that may start before the last has ended. Until it has waited, it runs only `ahead`,
// which may read nothing but what the host wrote.
#define EAGER_KERNEL(name, Arguments, BLOCKS, ahead)                                               \
    __device__ inline void run_##name(const Arguments &args);                                      \
    ENTRY(name, Arguments, BLOCKS) {                                                               \
        admit_next_kernel();                                                                       \
        ahead;                                                                                     \
        await_earlier_kernels();                                                                   \
        run_##name(args);                                                                          \
    }                                                                                              \
    __device__ inline void run_##name(const Arguments &args)

#define KERNEL(name, Arguments) EAGER_KERNEL(name, Arguments, 1, )

// Aligned to its size, so that one instruction loads it.
template <class T, u32 N> struct alignas(sizeof(T) * N) Vector {
    T at[N];
    __device__ T &operator[](u32 i) { return at[i]; }
    __device__ const T &operator[](u32 i) const { return at[i]; }
};

// Every width is a multiple of four values.
typedef Vector<float, 4> Quad;

// What a step says of one row. The cosines and sines of its rotations follow.
struct Record {
    // `end_of_sight` is the position after the last that it may see.
    u32 token, position, first_slot, end_of_sight, before, after;
    // Its place among the rows of the body.
    u32 index;
    // Whether the TILE_ROWS rows that it is among follow one another in one sequence.
    u32 is_tiled;
    // The spare word keeps the rotations aligned.
    u32 adapter, spare;
};

typedef Vector<float, 2> Turn;

struct Records {
    const u8 *bytes;
    u64 stride;
    __device__ const Record &operator[](u32 row) const {
        return *(const Record *)(bytes + row * stride);
    }
    __device__ const Turn *turns(u32 row) const { return (const Turn *)(&(*this)[row] + 1); }
};

// Without gains there is no norm.
struct Norm {
    const Quad *gains;
    float epsilon;
};

__device__ inline u32 lane() { return threadIdx.x % LANES; }
__device__ inline u32 warp() { return threadIdx.x / LANES; }
// The thread's place along a row.
__device__ inline u32 place() { return blockIdx.x * THREADS + threadIdx.x; }
__device__ inline u32 divide_up(u32 a, u32 b) { return (a + b - 1) / b; }
__device__ inline u32 smaller(u32 a, u32 b) { return a < b ? a : b; }

__device__ inline float nan_unless_finite(float test, float value) {
    const u32 EXPONENT = 0x7f800000;
    return (__float_as_uint(test) & EXPONENT) == EXPONENT ? __uint_as_float(0x7fc00000) : value;
}

__device__ inline float dot(Quad a, Quad b, float sum) {
    return sum + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

struct Sum {
    __device__ float operator()(float a, float b) const { return a + b; }
};

struct Largest {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// The larger magnitude. It compares bits, since `fmaxf` would drop a NaN.
struct Peak {
    __device__ float operator()(float a, float b) const {
        u32 x = __float_as_uint(a) & 0x7fffffff, y = __float_as_uint(b) & 0x7fffffff;
        return __uint_as_float(x > y ? x : y);
    }
};

__device__ inline float peak_of(Quad x) { return Peak()(Peak()(x[0], x[1]), Peak()(x[2], x[3])); }

// What the lane whose number differs by these bits holds. The whole warp calls it together.
__device__ inline float exchange(float x, u32 bits) { return __shfl_xor_sync(0xffffffff, x, bits); }

// Joins the values of each WIDTH neighbouring lanes, and gives all of them the result.
template <class Join, u32 WIDTH = LANES> __device__ inline float over_lanes(float x) {
    for (u32 bits = WIDTH / 2; bits > 0; bits /= 2) x = Join()(x, exchange(x, bits));
    return x;
}

// The same for the whole block.
template <class Join> __device__ inline float over_block(float x) {
    __shared__ float parts[WARPS];
    x = over_lanes<Join>(x);
    if (lane() == 0) parts[warp()] = x;
    __syncthreads();
    x = parts[0];
    for (u32 i = 1; i < WARPS; i++) x = Join()(x, parts[i]);
    __syncthreads();
    return x;
}

// What an RMS norm multiplies a row by, once `mean` is taken off. The whole block calls it
// together. Squares that overflow give NaN, where they would give a row of zeros.
__device__ inline float inverse_rms(const Quad *row, u32 quads, float mean, float epsilon) {
    float squares = 0;
#pragma unroll 8
    for (u32 quad = threadIdx.x; quad < quads; quad += THREADS) {
        Quad x = row[quad];
        for (u32 i = 0; i < 4; i++) x[i] -= mean;
        squares = dot(x, x, squares);
    }
    squares = over_block<Sum>(squares);
    return nan_unless_finite(squares, 1.0f / sqrtf(squares / (4 * quads) + epsilon));
}

__device__ inline void prefetch_gains(Norm norm, u32 quads) {
    if (norm.gains && threadIdx.x + blockIdx.x + blockIdx.y == 0) prefetch(norm.gains, 16 * quads);
}

__device__ inline Quad with_gains(Quad x, float factor, Quad gains) {
    for (u32 i = 0; i < 4; i++) x[i] = x[i] * factor * gains[i];
    return x;
}

// The integer that is to `limit` as `x` is to `peak`. A peak that is not finite is kept as the
// scale, and spoils whatever reads the codes.
__device__ inline int to_code(float x, float peak, int limit) {
    return __float2int_rn(x / fmaxf(peak, 1.2e-38f) * limit);
}

__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

// A function of a value, by the number that the host gives it. None makes a value finite that was
// not.
__device__ inline float apply(u32 function, float x, float limit) {
    float y = x;
    if (function == SIGMOID) y = sigmoid(x);
    if (function == SILU) y = x * sigmoid(x);
    if (function == GELU_TANH) y = x * sigmoid(1.5957691f * x * (1.0f + 0.044715f * x * x));
    if (function == GELU) y = 0.5f * x * erfcf(-0.70710678f * x);
    if (function == CAP) y = limit * tanhf(x / limit);
    if (function == RELU) y = fmaxf(x, 0);
    return nan_unless_finite(x, y);
}
