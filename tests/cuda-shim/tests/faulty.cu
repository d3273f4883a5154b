// Kernels with one fault each, for `checks.rs`. They get 64 words, of which the last is unwritten.
#define THREADS 64
#define KERNEL(name, Arguments) ENTRY(name, Arguments, 1)

struct Arguments {
    unsigned *words;
};

struct alignas(16) Wide {
    unsigned at[4];
};

KERNEL(sound, Arguments) {
    __shared__ unsigned staged[THREADS];
    staged[threadIdx.x] = threadIdx.x;
    __syncthreads();
    if (blockIdx.x == 0) args.words[threadIdx.x] = __shfl_xor_sync(~0u, staged[63 - threadIdx.x], 1);
}

KERNEL(past_the_end, Arguments) {
    if (blockIdx.x == 0) args.words[threadIdx.x + 1] = 0;
}

KERNEL(wild, Arguments) { args.words[1ul << 40] = 0; }

KERNEL(misaligned, Arguments) { args.words[0] = ((Wide *)(args.words + 1))->at[0]; }

KERNEL(unwritten, Arguments) { args.words[0] = args.words[63]; }

KERNEL(blocks_race, Arguments) { args.words[threadIdx.x] = 0; }

KERNEL(hasty, Arguments) {
    admit_next_kernel();
    args.words[0] = 0;
    await_earlier_kernels();
}

KERNEL(prefetches_too_far, Arguments) { prefetch(args.words, 4 * 68); }

KERNEL(past_an_array, Arguments) {
    __shared__ volatile unsigned staged[THREADS - 2];
    staged[threadIdx.x] = 0;
}

KERNEL(stale_shared, Arguments) {
    __shared__ unsigned staged[THREADS];
    if (blockIdx.x == 0) staged[threadIdx.x] = threadIdx.x;
    if (blockIdx.x == 1) args.words[threadIdx.x] = staged[threadIdx.x];
}

KERNEL(reads_early, Arguments) {
    __shared__ unsigned staged[THREADS];
    staged[threadIdx.x] = threadIdx.x;
    if (blockIdx.x == 0) args.words[threadIdx.x] = staged[threadIdx.x / 2];
}

KERNEL(writes_early, Arguments) {
    __shared__ unsigned staged[THREADS];
    staged[threadIdx.x] = threadIdx.x;
    __syncthreads();
    staged[threadIdx.x] = staged[63];
}

KERNEL(greedy, Arguments) {
    __shared__ unsigned staged[200][THREADS];
    for (auto &row : staged) row[threadIdx.x] = threadIdx.x;
    if (blockIdx.x == 0) args.words[threadIdx.x] = staged[threadIdx.x][threadIdx.x];
}

KERNEL(split_warp, Arguments) {
    if (threadIdx.x % 2) __shfl_xor_sync(~0u, 0, 1);
}

KERNEL(split_block, Arguments) {
    if (threadIdx.x < 32) __syncthreads();
}

__shared__ Wide copied[THREADS];

KERNEL(never_waits, Arguments) {
    shim_begin_copy(copied + threadIdx.x, args.words);
    __syncthreads();
    unsigned words[4];
    load_squares(words, copied + threadIdx.x);
}

KERNEL(waits_alone, Arguments) {
    shim_begin_copy(copied + threadIdx.x, args.words);
    __syncthreads();
    await_copies();
    unsigned words[4];
    load_squares(words, copied + threadIdx.x);
}

KERNEL(crooked_copy, Arguments) { shim_begin_copy(copied + threadIdx.x, args.words + 1); }

KERNEL(global_squares, Arguments) {
    unsigned words[4];
    load_squares(words, args.words);
}

KERNEL(counts_early, Arguments) {
    __shared__ unsigned count;
    if (threadIdx.x == 0) count = 0;
    atomicAdd(&count, 1);
}

// Word w of row r is 4r + w. Each lane gives a byte of the word that it gets from each square.
KERNEL(squares, Arguments) {
    for (unsigned i = 0; i < 4; i++) copied[threadIdx.x].at[i] = 4 * threadIdx.x + i;
    __syncthreads();
    unsigned words[4];
    load_squares(words, copied + threadIdx.x);
    if (blockIdx.x > 0) return;
    args.words[threadIdx.x] = words[0] | words[1] << 8 | words[2] << 16 | words[3] << 24;
}
