// Device memory, and the checks on each access to it and to shared memory.
//
// Kernels are compiled with GCC's thread and undefined-behaviour instrumentation, but linked with
// the hooks here in place of the sanitizers' libraries.

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "shim.h"

namespace {

constexpr size_t ARENA_BYTES = size_t(64) << 30, PAGE = 4096, MOST_SHARED_BYTES = 48 << 10;

// When a word was touched, and by which thread: `time << 10 | thread`. Time passes at each barrier.
typedef uint64_t Stamp;
constexpr Stamp UNALLOCATED = 0, UNWRITTEN = 1, FROM_HOST = 2;

template <class T> T *reserve(size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return (T *)mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
}

const uintptr_t arena = (uintptr_t)reserve<char>(ARENA_BYTES);
// The last write of each word.
Stamp *const stamps = reserve<Stamp>(2 * ARENA_BYTES);
std::map<uintptr_t, size_t> allocations;
size_t next_offset = PAGE, used;

struct SharedWord {
    Stamp written, read;
    bool has_many_readers;
};

SharedWord *const shared_words = reserve<SharedWord>(64 << 20);
uintptr_t shared_start, shared_bytes, arguments_start, argument_bytes;
size_t shared_in_use;
Stamp grid_start, block_start, now = 1 << 10;

// Of the running thread. No thread gives way to another while it is.
bool is_early;

Stamp *stamp_of(uintptr_t address) { return stamps + (address - arena) / 4; }

void check_global(Stamp &last, Stamp own, bool writes) {
    if (last == UNALLOCATED) fault(ILLEGAL_ADDRESS, "an access outside any allocation");
    if (last == UNWRITTEN && !writes) fault(LAUNCH_FAILED, "a read of memory that nothing wrote");
    if (is_early && (writes || last != FROM_HOST))
        fault(LAUNCH_FAILED, "a race with an earlier kernel");
    bool is_ordered = last < grid_start || (last >= block_start && last < now) || last == own;
    if (!is_ordered) fault(LAUNCH_FAILED, "a race in global memory");
    if (writes) last = own;
}

void check_shared(SharedWord &word, Stamp own, bool writes) {
    if (word.written < block_start) {
        if (!writes) fault(LAUNCH_FAILED, "a read of shared memory that nothing wrote");
        if ((shared_in_use += 4) > MOST_SHARED_BYTES)
            fault(LAUNCH_FAILED, "too much shared memory");
    }
    bool others_read = word.read >= now && (word.read != own || word.has_many_readers);
    if ((word.written >= now && word.written != own) || (writes && others_read)) {
        fault(LAUNCH_FAILED, "a race in shared memory");
    }
    if (writes) {
        word.written = own;
    } else {
        word.has_many_readers = others_read;
        word.read = own;
    }
}

inline void check(const void *pointer, size_t bytes, bool writes) {
    uintptr_t address = (uintptr_t)pointer;
    if (is_on_a_stack(address) || address - arguments_start < argument_bytes) return;
    Stamp own = now | threadIdx.x;
    for (uintptr_t word = address & ~uintptr_t(3); word < address + bytes; word += 4) {
        if (word - arena < ARENA_BYTES) {
            check_global(*stamp_of(word), own, writes);
        } else if (word - shared_start < shared_bytes) {
            check_shared(shared_words[(word - shared_start) / 4], own, writes);
        } else if (pointer != &threadIdx.x && word - (uintptr_t)&blockIdx >= sizeof blockIdx) {
            fault(ILLEGAL_ADDRESS, "an access outside the device's memory");
        }
    }
}

} // namespace

size_t total_bytes() { return size_t(setting("SHIM_MEBIBYTES", 8192)) << 20; }

size_t free_bytes() { return total_bytes() - used; }

uintptr_t allocate(size_t bytes) {
    if ((void *)arena == MAP_FAILED || stamps == MAP_FAILED) return 0;
    if (bytes > free_bytes() || next_offset + bytes + 3 * PAGE > ARENA_BYTES) return 0;
    // It is aligned to no more than the driver promises, and a gap follows.
    uintptr_t address = arena + next_offset + 256;
    next_offset += (bytes / PAGE + 3) * PAGE;
    used += allocations[address] = bytes;
    std::fill_n(stamp_of(address), (bytes + 3) / 4, UNWRITTEN);
    return address;
}

bool release(uintptr_t address) {
    auto found = allocations.find(address);
    if (found == allocations.end()) return false;
    uintptr_t start = address - 256;
    size_t room = (found->second / PAGE + 3) * PAGE;
    madvise((void *)start, room, MADV_DONTNEED);
    madvise(stamp_of(start), 2 * room, MADV_DONTNEED);
    used -= found->second;
    allocations.erase(found);
    return true;
}

bool is_allocated(uintptr_t address, size_t bytes) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return false;
    --after;
    return address + bytes <= after->first + after->second;
}

void mark_written(uintptr_t address, size_t bytes) {
    std::fill_n(stamp_of(address), (bytes + 3) / 4, FROM_HOST);
}

void copy_on_device(uintptr_t to, uintptr_t from, size_t bytes) {
    memcpy((void *)to, (void *)from, bytes);
    std::copy_n(stamp_of(from), (bytes + 3) / 4, stamp_of(to));
}

void begin_grid(const Kernel &kernel, const void *arguments) {
    shared_start = (uintptr_t)kernel.shared_start & ~uintptr_t(3);
    shared_bytes = (uintptr_t)kernel.shared_end - shared_start;
    arguments_start = (uintptr_t)arguments;
    argument_bytes = kernel.argument_bytes;
    pass_barrier();
    grid_start = now;
    is_early = false;
}

void begin_block() {
    pass_barrier();
    block_start = now;
    shared_in_use = 0;
}

void pass_barrier() { now += 1 << 10; }

#define HOOKS(bytes)                                                                               \
    void __tsan_read##bytes(void *at) { check(at, bytes, false); }                                 \
    void __tsan_write##bytes(void *at) { check(at, bytes, true); }

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void *at, size_t bytes) { check(at, bytes, false); }
void __tsan_write_range(void *at, size_t bytes) { check(at, bytes, true); }
void shim_run_early(bool early) { is_early = early; }
void shim_prefetch(const void *start, unsigned bytes) {
    if (((uintptr_t)start | bytes) % 16) fault(MISALIGNED_ADDRESS, "a misaligned prefetch");
    if (!is_allocated((uintptr_t)start, bytes))
        fault(ILLEGAL_ADDRESS, "a prefetch outside any allocation");
}
void __tsan_init() {}
void __ubsan_handle_type_mismatch_v1_abort() { fault(MISALIGNED_ADDRESS, "a misaligned access"); }
void __ubsan_handle_out_of_bounds_abort() { fault(ILLEGAL_ADDRESS, "an index outside its array"); }
void __ubsan_handle_divrem_overflow_abort() { fault(LAUNCH_FAILED, "a division by zero"); }
}
