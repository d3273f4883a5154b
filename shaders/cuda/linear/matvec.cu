// Products with a few rows. A warp takes a pair of weight rows, with neighbouring lanes on
// neighbouring pieces, and decodes them once for ROWS rows of the input. A row's sum is taken in the
// same order whatever ROWS is.

// Adds COUNT of the lane's pieces, whose loads all start before the first is needed.
template <u32 ROWS, u32 COUNT>
__device__ inline void add_pieces(float (&sums)[ROWS][2], const Product &args,
                                  const u8 *(&weights)[2], const u32 (&rows)[ROWS], u32 first) {
    Packed packed[COUNT][2];
#pragma unroll
    for (u32 i = 0; i < 2 * COUNT; i++) {
        packed[i / 2][i % 2] = load_packed(weights[i % 2], args.pieces, first + i / 2 * LANES);
    }
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) {
        Piece pieces[2] = {decode(packed[i][0]), decode(packed[i][1])};
#pragma unroll
        for (u32 row = 0; row < ROWS; row++) {
            InputPiece x = load_piece(args.input, rows[row], args.pieces, first + i * LANES);
            for (u32 side = 0; side < 2; side++) {
                sums[row][side] = dot(pieces[side], x, sums[row][side]);
            }
        }
    }
}

template <u32 ROWS, bool HAS_PICKS> __device__ inline void matvec_rows(const Product &args) {
    admit_next_kernel();
    if (HAS_PICKS) await_earlier_kernels();
    // The blocks that share weights are neighbours, so all but the first find them in the L2 cache.
    u32 sharers = ROWS == 1 ? 1 : divide_up(args.rows, ROWS), block = blockIdx.x / sharers;
    u32 first_row = blockIdx.x % sharers * ROWS + blockIdx.y;
    Job job = HAS_PICKS ? own_job(args, block) : plain_job(args, block);
    u32 pair = (block - job.first_block) * WARPS + warp();
    const u8 *weights[2] = {weight_row(args, job, pair, 0), weight_row(args, job, pair, 1)};
    u32 rows[ROWS];
    for (u32 i = 0; i < ROWS; i++) {
        rows[i] = HAS_PICKS ? input_row(args, job, first_row + i) : output_row(job, first_row + i);
    }
    if (!HAS_PICKS) {
        // The weights set out while the kernels before this one run, so the memory is seldom idle.
        if (lane() == 0 && first_row == 0) {
            for (const u8 *row : weights) prefetch(row, args.row_bytes);
        }
        await_earlier_kernels();
    }

    float sums[ROWS][2] = {};
    u32 at = lane();
    if constexpr (ROWS == 1) {
#pragma unroll 1
        for (; at + (PIECES_IN_FLIGHT - 1) * LANES < args.pieces; at += PIECES_IN_FLIGHT * LANES) {
            add_pieces<ROWS, PIECES_IN_FLIGHT>(sums, args, weights, rows, at);
        }
    }
#pragma unroll 1
    for (; at < args.pieces; at += LANES) add_pieces<ROWS, 1>(sums, args, weights, rows, at);
    // Lane i ends row i.
    float own[2] = {};
#pragma unroll
    for (u32 i = 0; i < 2 * ROWS; i++) {
        float sum = over_lanes<Sum>(sums[i / 2][i % 2]);
        if (lane() == i / 2) own[i % 2] = sum;
    }
    if (lane() < ROWS) finish_pair(args, job, pair, first_row + lane(), own[0], own[1]);
}

ENTRY(matvec, Product, 4) { matvec_rows<1, false>(args); }

ENTRY(matvec_picks, Product, 6) { matvec_rows<1, true>(args); }

ENTRY(matvec_few, Product, 4) { matvec_rows<FEW_ROWS, false>(args); }
