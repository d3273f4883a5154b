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
