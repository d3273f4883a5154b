// Runs a grid: a block at a time, with a fiber for each thread.

#include <cstdio>
#include <cstring>

#include "shim.h"

dim3 threadIdx, blockIdx;
char fault_text[256];

// Saves the registers that a callee must keep and the stack pointer, and resumes another stack.
extern "C" __attribute__((visibility("hidden"))) void switch_stacks(void **save, void *resume);
asm(R"(
    .text
    .hidden switch_stacks
switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
)");

namespace {

constexpr unsigned LANES = 32;

enum Wait { ENDED, BARRIER, SHUFFLE, MATRIX, SQUARES };

struct Thread {
    void *stack;
    Wait wait;
    // What it brings to a warp's instruction.
    TileBytes bytes;
    unsigned bits;
    float value;
    const void *row;
    // What it gets.
    float shuffled;
    TileSums sums;
    SquareWords words;
};

Thread threads[1024];
// The odd size keeps their tops out of each other's cache sets.
alignas(64) char stacks[1024][(32 << 10) + 320];
void *scheduler;
const Kernel *kernel;
const void *arguments;
Status status;
// Plays a device whose tensor cores overflow, for the tests of the self-check.
const bool is_broken = setting("SHIM_BROKEN", 0);

// Goes on to the warp's next lane, and after the last back to the scheduler.
inline Thread &suspend(Wait wait) {
    Thread &own = threads[threadIdx.x];
    own.wait = wait;
    bool is_last = threadIdx.x % LANES == LANES - 1;
    if (!is_last) threadIdx.x++;
    switch_stacks(&own.stack, is_last ? scheduler : threads[threadIdx.x].stack);
    return own;
}

void enter() {
    kernel->run(arguments);
    suspend(ENDED);
}

void describe(Status code, const char *cause) {
    status = code;
    snprintf(fault_text, sizeof fault_text, "%s, in thread %u of block (%u, %u, %u) of `%s`", cause,
             threadIdx.x, blockIdx.x, blockIdx.y, blockIdx.z, kernel->name);
}

// The fragments are those of the PTX manual for mma.m16n8k32 on 8-bit integers.
void multiply(Thread *warp) {
    short a[16][32], b[8][32];
    auto widen = [](short *to, unsigned word, bool is_signed) {
        for (unsigned i = 0; i < 4; i++, word >>= 8) to[i] = is_signed ? int8_t(word) : word & 255;
    };
    for (unsigned lane = 0; lane < LANES; lane++) {
        const TileBytes &own = warp[lane].bytes;
        unsigned group = lane >> 2, first = lane % 4 * 4;
        for (unsigned i = 0; i < 4; i++)
            widen(&a[group + i % 2 * 8][first + i / 2 * 16], own.rows[i], own.has_signed_rows);
        for (unsigned i = 0; i < 2; i++)
            widen(&b[group][first + i * 16], own.column[i], own.has_signed_columns);
    }
    for (unsigned lane = 0; lane < LANES; lane++) {
        for (unsigned i = 0; i < 4; i++) {
            unsigned row = (lane >> 2) + (i < 2 ? 0 : 8), column = lane % 4 * 2 + (i & 1);
            int sum = 0;
            for (unsigned k = 0; k < 32; k++) sum += a[row][k] * b[column][k];
            warp[lane].sums.at[i] = is_broken ? short(sum) : sum;
        }
    }
}

// As the PTX manual has it for ldmatrix.m8n8.x4.b16: each eight lanes give the rows of a matrix, and
// each four get one row of every matrix.
void load_squares(Thread *warp) {
    for (unsigned lane = 0; lane < LANES; lane++) {
        for (unsigned square = 0; square < 4; square++) {
            const char *row = (const char *)warp[8 * square + lane / 4].row;
            memcpy(&warp[lane].words.at[square], row + lane % 4 * 4, 4);
        }
    }
}

// Runs a warp until it ends or comes to a barrier.
Wait run_warp(unsigned first) {
    Thread *warp = threads + first;
    for (;;) {
        threadIdx.x = first;
        switch_stacks(&scheduler, warp->stack);
        for (unsigned lane = 0; lane < LANES && !status; lane++) {
            if (warp[lane].wait != warp->wait)
                describe(LAUNCH_FAILED, "a warp's lanes parted ways");
        }
        if (status || warp->wait <= BARRIER) return warp->wait;
        if (warp->wait == MATRIX) multiply(warp);
        if (warp->wait == SQUARES) load_squares(warp);
        for (unsigned lane = 0; lane < LANES && warp->wait == SHUFFLE; lane++) {
            warp[lane].shuffled = warp[(lane ^ warp[lane].bits) % LANES].value;
        }
    }
}

void run_block(unsigned count) {
    begin_block();
    for (unsigned i = 0; i < count; i++) {
        // Six registers, and then `enter` as though it had been called.
        void **top = (void **)(stacks[i] + sizeof stacks[i]);
        top[-2] = (void *)enter;
        threads[i].stack = top - 8;
    }
    for (Wait wait = BARRIER; wait == BARRIER && !status; pass_barrier()) {
        wait = run_warp(0);
        for (unsigned first = LANES; first < count && !status; first += LANES) {
            if (run_warp(first) != wait && !status)
                describe(LAUNCH_FAILED, "a warp missed a barrier");
        }
    }
}

} // namespace

bool is_on_a_stack(uintptr_t address) { return address - (uintptr_t)stacks < sizeof stacks; }

void fault(Status code, const char *cause) {
    describe(code, cause);
    switch_stacks(&threads[threadIdx.x].stack, scheduler);
    __builtin_unreachable();
}

Status run_grid(const Kernel &launched, dim3 grid, unsigned count, const void *its_arguments) {
    kernel = &launched, arguments = its_arguments, status = SUCCESS;
    begin_grid(launched, its_arguments);
    // A race in global memory shows only if the write comes first, so the order varies.
    static unsigned grids;
    bool backwards = ++grids % 3 == 0;
    uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
    for (uint64_t i = 0; i < blocks && !status; i++) {
        uint64_t at = backwards ? blocks - 1 - i : i;
        blockIdx = {unsigned(at % grid.x), unsigned(at / grid.x % grid.y),
                    unsigned(at / grid.x / grid.y)};
        run_block(count);
    }
    return status;
}

void __syncthreads() { suspend(BARRIER); }

float __shfl_xor_sync(unsigned mask, float value, unsigned bits) {
    if (mask != 0xffffffff) fault(LAUNCH_FAILED, "the shim only shuffles whole warps");
    threads[threadIdx.x].value = value;
    threads[threadIdx.x].bits = bits;
    return suspend(SHUFFLE).shuffled;
}

TileSums shim_multiply_tiles(TileBytes bytes) {
    threads[threadIdx.x].bytes = bytes;
    return suspend(MATRIX).sums;
}

SquareWords shim_load_squares(const void *row) {
    check_square_row(row);
    threads[threadIdx.x].row = row;
    return suspend(SQUARES).words;
}
