// Device memory, and the checks on each access to it and to shared memory.
//
// Kernels are compiled with GCC's thread and undefined-behaviour instrumentation, but linked with
// the hooks here in place of the sanitizers' libraries.

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "shim.h"

namespace {

constexpr size_t ARENA_BYTES = size_t(64) << 30, PAGE = 4096, MOST_SHARED_BYTES = 48 << 10;

// When a word was touched, and by which thread: `time * TICK | thread`. Time passes at each barrier.
typedef uint64_t Stamp;
constexpr Stamp UNALLOCATED = 0, UNWRITTEN = 1, FROM_HOST = 2, TICK = 1 << 11;
// These stand for a thread in what a whole warp reads, and in atomic additions. So either races with
// the thread's own plain accesses too.
constexpr Stamp A_WARP = 1024, ATOMICS = 1025;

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
    bool has_many_readers, awaits_copy;
};

// One that a thread has begun and not waited for.
struct Copy {
    void *to;
    const void *from;
};

std::vector<Copy> copies[1024];
size_t copies_pending;

SharedWord *const shared_words = reserve<SharedWord>(64 << 20);
uintptr_t shared_start, shared_bytes, arguments_start, argument_bytes;
size_t shared_in_use;
Stamp grid_start, block_start, now = TICK;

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
    if (word.awaits_copy) fault(LAUNCH_FAILED, "a race with a copy that was not waited for");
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

// The words of an operand that has to be in shared memory, and aligned to its size.
SharedWord *shared_operand(const void *pointer, size_t bytes) {
    uintptr_t offset = (uintptr_t)pointer - shared_start;
    if (offset >= shared_bytes || offset + bytes > shared_bytes)
        fault(ILLEGAL_ADDRESS, "an operand outside shared memory");
    if ((uintptr_t)pointer % bytes) fault(MISALIGNED_ADDRESS, "a misaligned operand");
    return shared_words + offset / 4;
}

void mark_awaited(const Copy &copy, bool awaits) {
    SharedWord *words = shared_words + ((uintptr_t)copy.to - shared_start) / 4;
    for (int i = 0; i < 4; i++) words[i].awaits_copy = awaits;
    copies_pending += awaits ? 1 : -1;
}

// Those of a block that has ended, or faulted.
void abandon_copies() {
    for (size_t thread = 0; copies_pending; thread++) {
        for (const Copy &copy : copies[thread]) mark_awaited(copy, false);
        copies[thread].clear();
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

void check_square_row(const void *row) {
    SharedWord *words = shared_operand(row, 16);
    for (int i = 0; i < 4; i++) check_shared(words[i], now | A_WARP, false);
}

void begin_grid(const Kernel &kernel, const void *arguments) {
    abandon_copies();
    shared_start = (uintptr_t)kernel.shared_start & ~uintptr_t(3);
    shared_bytes = (uintptr_t)kernel.shared_end - shared_start;
    arguments_start = (uintptr_t)arguments;
    argument_bytes = kernel.argument_bytes;
    pass_barrier();
    grid_start = now;
    is_early = false;
}

void begin_block() {
    abandon_copies();
    pass_barrier();
    block_start = now;
    shared_in_use = 0;
}

void pass_barrier() { now += TICK; }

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
// A device may write at any time up to the wait. So it counts as a write at both ends, and between
// them nothing may touch those bytes.
void shim_begin_copy(void *to, const void *from) {
    shared_operand(to, 16);
    if ((uintptr_t)from % 16) fault(MISALIGNED_ADDRESS, "a misaligned operand");
    if ((uintptr_t)from - arena >= ARENA_BYTES) fault(ILLEGAL_ADDRESS, "a copy from outside global memory");
    check(from, 16, false);
    check(to, 16, true);
    mark_awaited(copies[threadIdx.x].emplace_back(Copy{to, from}), true);
}
void shim_await_copies() {
    for (std::vector<Copy> &own = copies[threadIdx.x]; !own.empty();) {
        Copy copy = own.back();
        own.pop_back();
        mark_awaited(copy, false);
        check(copy.to, 16, true);
        memcpy(copy.to, copy.from, 16);
    }
}
unsigned atomicAdd(unsigned *sum, unsigned addend) {
    SharedWord &word = *shared_operand(sum, 4);
    for (bool writes : {false, true}) check_shared(word, now | ATOMICS, writes);
    return (*sum += addend) - addend;
}
void __tsan_init() {}
void __ubsan_handle_type_mismatch_v1_abort() { fault(MISALIGNED_ADDRESS, "a misaligned access"); }
void __ubsan_handle_out_of_bounds_abort() { fault(ILLEGAL_ADDRESS, "an index outside its array"); }
void __ubsan_handle_divrem_overflow_abort() { fault(LAUNCH_FAILED, "a division by zero"); }
}
