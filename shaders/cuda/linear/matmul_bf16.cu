// Products of quantised matrices with many rows, on tensor cores that multiply BF16. With the scales
// already in the weights, the tensor cores keep the sums from the first column to the last.
//
// A block takes LARGE_TILE pairs of weight rows, and as many rows of the input. Only the input passes
// through shared memory. The order of a sum's terms is free, so lane 4g + t decodes whole units: of
// each four, unit t of pair g.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800

// A warp's tiles of 8 pairs, and of 8 rows of the input.
constexpr u32 DOWN = LARGE_TILE / 8 / WARPS, ACROSS = LARGE_TILE / 8;
// A stage is four units of each row, and a unit four strips.
constexpr u32 STAGE_STRIPS = 16, COPIES = LARGE_TILE * STAGE_STRIPS / THREADS;

struct InputStage {
    Strip all[LARGE_TILE][STAGE_STRIPS];
    // In this order, neither eight lanes that copy nor eight that read share a bank.
    __device__ Strip &at(u32 row, u32 unit, u32 strip) {
        return all[row][(4 * strip + unit) ^ (strip & 2) ^ row % 2 * 4];
    }
};

// Converting a code would be slow, so it is put into the bits of a float that is then the code plus
// this.
constexpr float CODE_BIAS = HAS_SMALL_CODES ? 128 : 32768 + 128;

// A quad of a unit, as two pairs of BF16.
__device__ inline Vector<u32, 2> narrow_quad(const Piece &piece, u32 quad) {
    u32 group = 4 * quad / GROUP, codes = piece.codes[quad];
    float step = piece.steps[group], base = fmaf(-CODE_BIAS, step, -piece.offsets[group]);
    Quad values;
    for (u32 i = 0; i < 4; i++) {
        u32 bits = HAS_SMALL_CODES
                       ? __byte_perm(codes, 0x43000000, 0x7044 | i << 8)
                       : __byte_perm(codes ^ 128 * EACH_BYTE, 0x47000000, 0x7404 | i << 4);
        values[i] = fmaf(__uint_as_float(bits), step, base);
    }
    return to_bf16(values);
}

__device__ inline void add_stage(float (&sums)[DOWN][ACROSS][4], const Piece (&pieces)[DOWN][2],
                                 InputStage &stage) {
#pragma unroll
    for (u32 strip = 0; strip < 4; strip++) {
        u32 weights[2][DOWN][4];
#pragma unroll
        for (u32 i = 0; i < 4 * DOWN; i++) {
            u32 side = i % 2, half = i / 2 % 2, down = i / 4;
            Vector<u32, 2> words = narrow_quad(pieces[down][side], 2 * strip + half);
            weights[half][down][side] = words[0], weights[half][down][2 + side] = words[1];
        }
#pragma unroll
        for (u32 across = 0; across < ACROSS; across++) {
            Strip x = stage.at(8 * across + lane() / 4, lane() % 4, strip);
#pragma unroll
            for (u32 i = 0; i < 2 * DOWN; i++) {
                u32 down = i % DOWN, half = i / DOWN;
                multiply_bf16(sums[down][across], weights[half][down], x[2 * half], x[2 * half + 1]);
            }
        }
    }
}

EAGER_KERNEL(matmul_bf16, Product, 2, ) {
    __shared__ union {
        InputStage stages[2];
        TileResults<LARGE_TILE> results[1];
    } shared;

    Job job = own_job(args, blockIdx.y);
    u32 first_pair = (blockIdx.y - job.first_block) * LARGE_TILE;
    u32 first_row = blockIdx.x * LARGE_TILE, units = args.pieces;
    if (first_row >= job.rows) return;
    u32 own_pair = 8 * DOWN * warp() + lane() / 4;
    const u8 *weights[2 * DOWN];
    for (u32 i = 0; i < 2 * DOWN; i++) {
        weights[i] = weight_row(args, job, first_pair + own_pair + i / 2 * 8, i % 2);
    }
    auto copied_row = [](u32 i) { return (i * THREADS + threadIdx.x) / STAGE_STRIPS; };
    auto copied_to = [&](u32 turn, u32 i) {
        return &shared.stages[turn].at(copied_row(i), threadIdx.x / 4 % 4, threadIdx.x % 4);
    };
    const Strip *inputs[COPIES];
    for (u32 i = 0; i < COPIES; i++) {
        u64 row = input_row(args, job, first_row + copied_row(i));
        inputs[i] = global((const Strip *)args.input) + row * 4 * units + threadIdx.x % 4;
    }

    // A unit past the end repeats the last, and counts for nothing.
    Packed packed[2 * DOWN];
    Copy<Strip> copies[COPIES];
    auto begin = [&](u32 turn, u32 first) {
        u32 unit = smaller(first + lane() % 4, units - 1);
        for (u32 i = 0; i < 2 * DOWN; i++) packed[i] = load_packed(weights[i], units, unit);
        unit = smaller(first + threadIdx.x / 4 % 4, units - 1);
        for (u32 i = 0; i < COPIES; i++) copies[i].begin(copied_to(turn, i), inputs[i] + 4 * unit);
    };
    begin(0, 0);
    float sums[DOWN][ACROSS][4] = {};
#pragma unroll 1
    for (u32 first = 0, turn = 0; first < units; first += 4, turn ^= 1) {
        Piece pieces[DOWN][2];
        for (u32 i = 0; i < 2 * DOWN; i++) {
            Piece &piece = pieces[i / 2][i % 2] = decode(packed[i]);
            for (u32 group = 0; group < GROUPS && first + lane() % 4 >= units; group++) {
                piece.steps[group] = piece.offsets[group] = 0;
            }
        }
        for (u32 i = 0; i < COPIES; i++) copies[i].end(copied_to(turn, i));
        await_copies();
        __syncthreads();
        if (first + 4 < units) begin(turn ^ 1, first + 4);
        add_stage(sums, pieces, shared.stages[turn]);
    }

    __syncthreads();
    put_tiles(shared.results[0], sums, 8 * DOWN * warp(), 0);
    finish_tile(args, job, shared.results, first_pair, first_row);
}

#endif
