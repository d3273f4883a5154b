// The end of a product on the tensor cores. A block's results pass through shared memory, so that a
// warp writes neighbouring pairs.

template <u32 SIDE> struct TileResults {
    Vector<float, 2> all[SIDE][SIDE];
    // The order of the pairs spreads neighbouring rows over the banks.
    __device__ Vector<float, 2> &at(u32 row, u32 pair) { return all[row][pair ^ (row & 6) * 2]; }
};

// Puts down a warp's tiles, which start at this pair and this row.
template <u32 SIDE, u32 DOWN, u32 ACROSS>
__device__ inline void put_tiles(TileResults<SIDE> &results, const float (&sums)[DOWN][ACROSS][4],
                                 u32 first_pair, u32 first_row) {
#pragma unroll
    for (u32 i = 0; i < 2 * DOWN * ACROSS; i++) {
        u32 down = i / 2 / ACROSS, across = i / 2 % ACROSS;
        u32 row = first_row + 8 * across + lane() % 4 * 2 + i % 2;
        const float(&own)[4] = sums[down][across];
        results.at(row, first_pair + 8 * down + lane() / 4) = {{own[i % 2], own[2 + i % 2]}};
    }
}

// Adds up the parts, and writes them. The whole block calls it together.
template <u32 SIDE, u32 PARTS>
__device__ inline void finish_tile(const Product &args, const Job &job,
                                   TileResults<SIDE> (&parts)[PARTS], u32 first_pair,
                                   u32 first_row) {
    __syncthreads();
    u32 pair = threadIdx.x % SIDE;
#pragma unroll 1
    for (u32 row = threadIdx.x / SIDE; row < SIDE; row += THREADS / SIDE) {
        float first = 0, second = 0;
        for (auto &part : parts) first += part.at(row, pair)[0], second += part.at(row, pair)[1];
        finish_pair(args, job, first_pair + pair, first_row + row, first, second);
    }
}
