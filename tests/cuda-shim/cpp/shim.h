// What the driver's files share. One lock covers all of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "warp.h"

#pragma GCC visibility push(hidden)

// The driver API's numbers.
enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700,
    MISALIGNED_ADDRESS = 716,
    LAUNCH_FAILED = 719,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
};

// Tests set these in another process, to play another machine.
inline int setting(const char *name, int usual) {
    return getenv(name) ? atoi(getenv(name)) : usual;
}

// threads.cpp

// Runs a grid to its end or its first fault, which `fault_text` then describes.
Status run_grid(const Kernel &kernel, dim3 grid, unsigned threads, const void *arguments);
// Ends the running kernel.
[[noreturn]] void fault(Status status, const char *cause);
extern char fault_text[256];
bool is_on_a_stack(uintptr_t address);

// memory.cpp

size_t total_bytes();
size_t free_bytes();
// Gives 0 when it is full. No address is given twice, so a stale one always faults.
uintptr_t allocate(size_t bytes);
bool release(uintptr_t address);
bool is_allocated(uintptr_t address, size_t bytes);
void mark_written(uintptr_t address, size_t bytes);
// Copies the bytes, and which of them were ever written.
void copy_on_device(uintptr_t to, uintptr_t from, size_t bytes);

// Checks 16 bytes of shared memory that a lane names, and that other lanes of its warp get.
void check_square_row(const void *row);

// Whatever came before one of these is visible after it: to the grid, and to the block.
void begin_grid(const Kernel &kernel, const void *arguments);
void begin_block();
void pass_barrier();

#pragma GCC visibility pop
