// Products of quantised matrices with several rows, on tensor cores that multiply bytes. A block
// takes SIDE pairs of weight rows and SIDE rows of the input. They pass through shared memory a few
// units at a time, and the next few are loaded while those are multiplied. A warp takes a quarter
// of a large block's results, or of a small block's units.
//
// Blocks run along x over the input's rows, so those that share weights run together.

// A strip for each t of a lane. Their order spreads neighbouring rows over the banks.
template <u32 SIDE> struct Strips {
    Strip all[SIDE][4];
    __device__ Strip &at(u32 row, u32 t) { return all[row][t ^ (row & 2)]; }
};

// One unit of each row.
template <u32 SIDE> struct StagedUnit {
    Strips<SIDE> codes, input;
    // Both rows' steps, and then their offsets.
    Quad terms[GROUPS][SIDE];
    // `UnitTerms`. The spare one spreads the units over the banks.
    Strip input_terms[SIDE + 1];
};

// A thread's share of the staging: one unit of a pair of weight rows, and of a row of the input.
template <u32 SIDE> struct Stager {
    static constexpr u32 DEPTH = THREADS / SIDE;
    const u8 *weights[2];
    const Strip *input;
    u32 units;
    bool has_input;
    Packed packed[2];
    Copy<Strip> copies[5];

    __device__ static u32 row() { return threadIdx.x / DEPTH; }
    __device__ static u32 depth() { return threadIdx.x % DEPTH; }

    // Of a plane of `rounded.cuh`.
    __device__ static Strip *place_of(StagedUnit<SIDE> &unit, u32 plane) {
        return plane < 4 ? &unit.input.at(row(), plane) : &unit.input_terms[row()];
    }

    __device__ void begin(StagedUnit<SIDE> (&stage)[DEPTH], u32 first) {
        u32 unit = smaller(first + depth(), units - 1);
        for (u32 side = 0; side < 2; side++) packed[side] = load_packed(weights[side], units, unit);
        for (u32 plane = 0; plane < 5 && has_input; plane++) {
            copies[plane].begin(place_of(stage[depth()], plane), input + plane * units + unit);
        }
    }

    __device__ void end(StagedUnit<SIDE> (&stage)[DEPTH], u32 first) {
        StagedUnit<SIDE> &own = stage[depth()];
        Piece a = decode<true>(packed[0]), b = decode<true>(packed[1]);
        for (u32 t = 0; t < 4; t++) {
            own.codes.at(row(), t) = {{a.codes[t], b.codes[t], a.codes[t + 4], b.codes[t + 4]}};
        }
        for (u32 i = 0; i < GROUPS; i++) {
            Quad terms = {{a.steps[i], b.steps[i], a.offsets[i], b.offsets[i]}};
            // A unit past the end repeats the last, and counts for nothing.
            own.terms[i][row()] = first + depth() < units ? terms : Quad{};
        }
        for (u32 plane = 0; plane < 5 && has_input; plane++) copies[plane].end(place_of(own, plane));
        await_copies();
    }

    // A row past the end is never loaded. Its results are dropped.
    __device__ void clear(StagedUnit<SIDE> (&stage)[DEPTH]) {
        for (u32 plane = 0; plane < 5 && !has_input; plane++) *place_of(stage[depth()], plane) = {};
    }
};

// Converting a product of integers would cost more than the tensor cores took to make it. So each
// starts from the bits of a float whose last place is worth 256 for the high bytes, and 1 for the
// low, and is then a float as it stands. The two add up to the product plus BIAS. A step has at most
// 19 significant bits, so its product with BIAS is exact.
constexpr int LOW_START = 0x4b400000, HIGH_START = 0x4f400000 - 0xc000;
constexpr float BIAS = 0x1.8p31f;

// Adds a unit's products of 16 weight rows with 8 rows of the input.
__device__ inline void add_tile(float (&sums)[4], const Strip &codes, const Quad (&terms)[GROUPS],
                                const Strip &column, const UnitTerms (&inputs)[2]) {
#pragma unroll
    for (u32 group = 0; group < GROUPS; group++) {
        int high[4], low[4];
        for (u32 i = 0; i < 4; i++) high[i] = HIGH_START, low[i] = LOW_START;
        if (GROUPS == 1) {
            multiply_long_tiles(high, codes.at, column[0], column[1]);
            multiply_long_tiles(low, codes.at, column[2], column[3]);
        } else {
            multiply_tiles(high, codes[2 * group], codes[2 * group + 1], column[group]);
            multiply_tiles(low, codes[2 * group], codes[2 * group + 1], column[2 + group]);
        }
        for (u32 i = 0; i < 4; i++) {
            float step = terms[group][i / 2], offset = terms[group][2 + i / 2];
            float product = fmaf(__uint_as_float(high[i]), step, -BIAS * step);
            product = fmaf(__uint_as_float(low[i]), step, product);
            sums[i] = fmaf(product, inputs[i % 2].scale, sums[i]);
            if (TERMS == 2) sums[i] = fmaf(-offset, group_sum(inputs[i % 2], group), sums[i]);
        }
    }
}

// Adds a unit to a warp's tiles, which start at this pair and this row.
template <u32 SIDE, u32 TILES>
__device__ inline void add_unit(float (&sums)[TILES][TILES][4], StagedUnit<SIDE> &unit,
                                u32 first_pair, u32 first_row) {
    u32 g = lane() / 4, t = lane() % 4;
    Strip codes[TILES];
    Quad terms[TILES][GROUPS];
#pragma unroll
    for (u32 down = 0; down < TILES; down++) {
        u32 pair = first_pair + 8 * down + g;
        codes[down] = unit.codes.at(pair, t);
        for (u32 group = 0; group < GROUPS; group++) terms[down][group] = unit.terms[group][pair];
    }
#pragma unroll
    for (u32 across = 0; across < TILES; across++) {
        u32 row = first_row + 8 * across;
        Strip column = unit.input.at(row + g, t);
        const UnitTerms *own = (const UnitTerms *)&unit.input_terms[row + 2 * t];
        UnitTerms inputs[2] = {own[0], own[1]};
#pragma unroll
        for (u32 down = 0; down < TILES; down++) {
            add_tile(sums[down][across], codes[down], terms[down], column, inputs);
        }
    }
}

template <u32 SIDE> __device__ inline void matmul_tile(const Product &args) {
    constexpr bool IS_SMALL = SIDE == 16;
    // The warps that add up each result, and the tiles of the tensor cores along a warp's side.
    constexpr u32 SHARERS = IS_SMALL ? WARPS : 1, TILES = SIDE == 64 ? 4 : 2;
    constexpr u32 DEPTH = Stager<SIDE>::DEPTH;
    __shared__ union {
        StagedUnit<SIDE> stages[2][DEPTH];
        TileResults<SIDE> results[SHARERS];
    } shared;

    admit_next_kernel();
    u32 staged = Stager<SIDE>::row();
    if (IS_SMALL && !args.routes.picks && blockIdx.x == 0 && Stager<SIDE>::depth() < 2) {
        Job job = plain_job(args, blockIdx.y);
        u32 pair = (blockIdx.y - job.first_block) * SIDE + staged;
        prefetch(weight_row(args, job, pair, Stager<SIDE>::depth()), args.row_bytes);
    }
    await_earlier_kernels();

    Job job = own_job(args, blockIdx.y);
    u32 first_pair = (blockIdx.y - job.first_block) * SIDE, first_row = blockIdx.x * SIDE;
    if (first_row >= job.rows) return;
    u32 staged_row = input_row(args, job, first_row + staged);
    Stager<SIDE> stager = {
        {weight_row(args, job, first_pair + staged, 0),
         weight_row(args, job, first_pair + staged, 1)},
        (const Strip *)args.input + strip_index(staged_row, args.pieces, 0, 0),
        args.pieces,
        first_row + staged < job.rows,
    };
    stager.begin(shared.stages[0], 0);
    for (auto &stage : shared.stages) stager.clear(stage);

    u32 corner = IS_SMALL ? 0 : warp(), sharer = warp() % SHARERS;
    u32 own_pairs = corner % 2 * SIDE / 2, own_rows = corner / 2 * SIDE / 2;
    float sums[TILES][TILES][4] = {};
#pragma unroll 1
    for (u32 first = 0, turn = 0; first < args.pieces; first += DEPTH, turn ^= 1) {
        stager.end(shared.stages[turn], first);
        __syncthreads();
        if (first + DEPTH < args.pieces) stager.begin(shared.stages[turn ^ 1], first + DEPTH);
        if (first_row + own_rows >= job.rows) continue;
        constexpr int UNROLLED = SIDE == 64 ? 1 : 4;
#pragma unroll UNROLLED
        for (u32 i = 0; i < DEPTH / SHARERS; i++) {
            add_unit(sums, shared.stages[turn][i * SHARERS + sharer], own_pairs, own_rows);
        }
    }

    __syncthreads();
    put_tiles(shared.results[sharer], sums, own_pairs, own_rows);
    finish_tile(args, job, shared.results, first_pair, first_row);
}

ENTRY(matmul_16, Product, 4) { matmul_tile<16>(args); }

ENTRY(matmul_32, Product, 4) { matmul_tile<32>(args); }

// Turing copies through registers, and has too few for this as well.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
ENTRY(matmul_64, Product, 2) { matmul_tile<64>(args); }
#endif
