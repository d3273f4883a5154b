// What a compiled kernel and the driver know of each other.
#pragma once

struct dim3 {
    unsigned x, y, z;
};

// What a module exports under a kernel's name.
struct Kernel {
    const char *name;
    unsigned long argument_bytes;
    unsigned most_threads;
    void (*run)(const void *arguments);
    // The module's static variables, which are its shared memory.
    const char *shared_start, *shared_end;
};

// What a lane brings to a matrix instruction.
struct TileBytes {
    unsigned rows[4], column[2];
    bool has_signed_rows, has_signed_columns;
};

// A lane's registers after a matrix instruction.
struct TileSums {
    int at[4];
};

// A lane's registers after `ldmatrix`.
struct SquareWords {
    unsigned at[4];
};

extern "C" {
extern dim3 threadIdx, blockIdx;

// Each suspends the thread until the rest of its block, or of its warp, has made the same call.
void __syncthreads();
float __shfl_xor_sync(unsigned mask, float value, unsigned bits);
TileSums shim_multiply_tiles(TileBytes bytes);
SquareWords shim_load_squares(const void *row);

// `cp.async` of 16 bytes, and `cp.async.wait_all`.
void shim_begin_copy(void *to, const void *from);
void shim_await_copies();
// Only in shared memory.
unsigned atomicAdd(unsigned *sum, unsigned addend);

// While a thread is early, the kernels before its own may still be running.
void shim_run_early(bool is_early);
void shim_prefetch(const void *start, unsigned bytes);
}
