// Products of float matrices with many rows, all in f32. A block takes TILE pairs of weight
// rows and TILE rows of the input, through shared memory, DEPTH quads at a time. A thread
// takes two of the pairs and four of the rows.

constexpr u32 DEPTH = 8;
constexpr u32 ACROSS = TILE / 2;
static_assert(THREADS / DEPTH == ACROSS, "a thread stages two of each");

KERNEL(matmul, Product) {
    // The spare quad spreads the rows over the banks.
    __shared__ Quad weights[2][TILE][DEPTH + 1], inputs[TILE][DEPTH + 1];

    Job job = own_job(args, blockIdx.y);
    u32 first_pair = (blockIdx.y - job.first_block) * TILE, first_row = blockIdx.x * TILE;
    if (first_row >= job.rows) return;
    u32 own_pair = threadIdx.x % ACROSS, own_row = threadIdx.x / ACROSS * 4;
    u32 staged_rows[2] = {input_row(args, job, first_row + threadIdx.x / DEPTH),
                          input_row(args, job, first_row + threadIdx.x / DEPTH + ACROSS)};

    // By row, and then by pair and side.
    float sums[4][4] = {};
    for (u32 start = 0; start < args.pieces; start += DEPTH) {
        u32 quad = threadIdx.x % DEPTH, at = smaller(start + quad, args.pieces - 1);
        __syncthreads();
        for (u32 half = 0; half < 2; half++) {
            u32 i = threadIdx.x / DEPTH + half * ACROSS;
            for (u32 side = 0; side < 2; side++) {
                const u8 *row = weight_row(args, job, first_pair + i, side);
                weights[side][i][quad] = decode(load_packed(row, args.pieces, at));
            }
            inputs[i][quad] = load_piece(args.input, staged_rows[half], args.pieces, at);
        }
        __syncthreads();
        for (quad = 0; quad < smaller(DEPTH, args.pieces - start); quad++) {
            Quad own[4];
            for (u32 i = 0; i < 4; i++) own[i] = weights[i % 2][own_pair + i / 2 * ACROSS][quad];
#pragma unroll
            for (u32 row = 0; row < 4; row++) {
                Quad x = inputs[own_row + row][quad];
                for (u32 i = 0; i < 4; i++) sums[row][i] = dot(own[i], x, sums[row][i]);
            }
        }
    }
#pragma unroll
    for (u32 i = 0; i < 8; i++) {
        u32 pair = first_pair + own_pair + i % 2 * ACROSS, row = first_row + own_row + i / 2;
        finish_pair(args, job, pair, row, sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
    }
}
