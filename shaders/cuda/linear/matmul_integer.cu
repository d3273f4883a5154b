// Products of quantised matrices with several rows, on tensor cores that multiply bytes. A block
// takes SIDE pairs of weight rows and SIDE rows of the input. They pass through shared memory in
// stages of a few units, and the next stage is loaded while one is multiplied. A warp takes a
// quarter of a large block's results, or of a small block's units.
//
// Blocks run along x over the input's rows, so those that share weights run together.

// The units of a stage.
template <u32 SIDE> constexpr u32 DEPTH = SIDE == 16 ? 8 : 4;

// Something for each unit of each row. Rows go by eights, each of which covers all the banks. Their
// order differs from unit to unit, so that the lanes that stage a row's units use different banks.
template <class T, u32 SIDE> struct Plane {
    T all[DEPTH<SIDE>][SIDE / 8][8];
    __device__ T &at(u32 unit, u32 eight, u32 row) {
        return all[unit][eight][row ^ unit * (8 / DEPTH<SIDE>)];
    }
};

// Of a pair of weight rows. For each group: both steps, and then any offsets.
typedef Vector<float, 2 * TERMS * GROUPS> PairTerms;

template <u32 SIDE> struct Stage {
    // The first halves of both rows' units, and then the second halves: the order of a tile's words.
    Plane<Strip, SIDE> codes[4];
    Plane<PairTerms, SIDE> terms;
    // The planes of `rounded.cuh`. Stages take turns with these, if copies go straight to them.
    Plane<Strip, SIDE> inputs[COPIES_GO_DIRECT ? 2 : 1][PLANES];
};

// A thread's share of the staging: one unit of a pair of weight rows, and of a row of the input.
template <u32 SIDE> struct Stager {
    // Among the block's pairs, and its rows.
    u32 row;
    const u8 *weights[2];
    const Strip *input;
    Packed packed[2];
    Copy<Strip> copies[PLANES];

    __device__ static u32 depth() { return threadIdx.x % DEPTH<SIDE>; }

    template <class T> __device__ T &own(Plane<T, SIDE> &plane) const {
        return plane.at(depth(), row / 8, row % 8);
    }

    __device__ void begin(Stage<SIDE> &stage, u32 turn, u32 first, u32 units) {
        u32 unit = smaller(first + depth(), units - 1);
        for (u32 side = 0; side < 2; side++) packed[side] = load_packed(weights[side], units, unit);
        for (u32 i = 0; i < PLANES; i++) {
            copies[i].begin(&own(stage.inputs[turn][i]), input + (i * units + unit));
        }
    }

    __device__ void end(Stage<SIDE> &stage, u32 turn, u32 first, u32 units) {
        PairTerms terms;
#pragma unroll
        for (u32 side = 0; side < 2; side++) {
            Piece piece = decode(packed[side]);
            for (u32 half = 0; half < 2; half++) {
                own(stage.codes[2 * half + side]) = piece.codes[half];
            }
            for (u32 i = 0; i < TERMS * GROUPS; i++) {
                float term = i % TERMS ? piece.offsets[i / TERMS] : piece.steps[i / TERMS];
                // A unit past the end repeats the last, and counts for nothing.
                terms[2 * i + side] = first + depth() < units ? term : 0;
            }
        }
        own(stage.terms) = terms;
        for (u32 i = 0; i < PLANES; i++) copies[i].end(&own(stage.inputs[turn][i]));
    }
};

// Converting a product of integers would cost more than the tensor cores took to make it. So each
// starts from the bits of BIAS, a float whose last place is worth 1, and is then a float as it
// stands. A step has at most 19 significant bits, so its product with BIAS is exact. Taking BIAS off
// two groups at once rounds by less than the second's step, which the input's rounding far exceeds.
constexpr float BIAS = 0x1.8p23f;

// Adds a unit's products of 16 weight rows with 8 rows of the input.
__device__ inline void add_tile(float (&sums)[4], const Strip &codes, const PairTerms &terms,
                                const u32 *halves, const UnitTerms (&inputs)[2]) {
    int products[GROUPS][4];
#pragma unroll
    for (u32 group = 0; group < GROUPS; group++) {
        for (int &product : products[group]) product = __float_as_uint(BIAS);
        if (GROUPS == 1) {
            multiply_long_tiles(products[group], codes.at, halves[0], halves[1]);
        } else {
            multiply_tiles(products[group], codes[2 * group], codes[2 * group + 1], halves[group]);
        }
    }
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
        const float *steps = &terms[i / 2], *offsets = steps + 2;
        float unit = -BIAS * (GROUPS == 1 ? steps[0] : steps[0] + steps[2 * TERMS]);
        for (u32 group = 0; group < GROUPS; group++) {
            u32 at = 2 * TERMS * group;
            unit = fmaf(__uint_as_float(products[group][i]), steps[at], unit);
            if (TERMS == 2) sums[i] = fmaf(-offsets[at], group_sum(inputs[i % 2], group), sums[i]);
        }
        sums[i] = fmaf(unit, inputs[i % 2].scale, sums[i]);
    }
}

// Adds a unit to a warp's tiles, which start at these eights of the pairs and of the rows.
template <u32 SIDE, u32 TILES>
__device__ inline void add_unit(float (&sums)[TILES][TILES][4], Stage<SIDE> &stage, u32 turn,
                                u32 unit, u32 pairs, u32 rows) {
    // Each eight lanes name the rows of one of four squares.
    u32 square = lane() / 8, named = lane() % 8;
    Strip codes[TILES], columns[TILES / 2];
    PairTerms terms[TILES];
#pragma unroll
    for (u32 down = 0; down < TILES; down++) {
        load_squares(codes[down].at, &stage.codes[square].at(unit, pairs + down, named));
        terms[down] = stage.terms.at(unit, pairs + down, lane() / 4);
    }
#pragma unroll
    for (u32 two = 0; two < TILES / 2; two++) {
        Plane<Strip, SIDE> &half = stage.inputs[turn][square % 2];
        load_squares(columns[two].at, &half.at(unit, rows + 2 * two + square / 2, named));
    }
#pragma unroll
    for (u32 across = 0; across < TILES; across++) {
        UnitTerms inputs[2];
        for (u32 i = 0; i < 2; i++) {
            Plane<Strip, SIDE> &plane = stage.inputs[turn][TERMS_PLANE];
            inputs[i] = (const UnitTerms &)plane.at(unit, rows + across, lane() % 4 * 2 + i);
        }
        const u32 *halves = &columns[across / 2][across % 2 * 2];
#pragma unroll
        for (u32 down = 0; down < TILES; down++) {
            add_tile(sums[down][across], codes[down], terms[down], halves, inputs);
        }
    }
}

template <u32 SIDE> __device__ inline void matmul_tile(const Product &args) {
    constexpr bool IS_SMALL = SIDE == 16;
    // The warps that add up each result, and the tiles of the tensor cores along a warp's side.
    constexpr u32 SHARERS = IS_SMALL ? WARPS : 1, TILES = SIDE == 64 ? 4 : 2;
    // The rows that the threads stage at once, and how many each then takes.
    constexpr u32 AT_ONCE = THREADS / DEPTH<SIDE>, SHARES = SIDE / AT_ONCE;
    __shared__ union {
        Stage<SIDE> stage;
        TileResults<SIDE> results[SHARERS];
    } shared;

    admit_next_kernel();
    u32 staged = threadIdx.x / DEPTH<SIDE>, units = args.pieces;
    if (IS_SMALL && !args.routes.picks && blockIdx.x == 0 && Stager<SIDE>::depth() < 2) {
        Job job = plain_job(args, blockIdx.y);
        u32 pair = (blockIdx.y - job.first_block) * SIDE + staged;
        prefetch(weight_row(args, job, pair, Stager<SIDE>::depth()), args.row_bytes);
    }
    await_earlier_kernels();

    Job job = own_job(args, blockIdx.y);
    u32 first_pair = (blockIdx.y - job.first_block) * SIDE, first_row = blockIdx.x * SIDE;
    if (first_row >= job.rows) return;
    Stager<SIDE> stagers[SHARES];
#pragma unroll
    for (u32 i = 0; i < SHARES; i++) {
        u32 row = staged + i * AT_ONCE, pair = first_pair + row;
        u64 start = strip_index(input_row(args, job, first_row + row), units, 0, 0);
        stagers[i] = {row,
                      {weight_row(args, job, pair, 0), weight_row(args, job, pair, 1)},
                      (const Strip *)args.input + start};
        stagers[i].begin(shared.stage, 0, 0, units);
    }

    u32 corner = IS_SMALL ? 0 : warp(), sharer = warp() % SHARERS;
    u32 own_pairs = corner % 2 * TILES, own_rows = corner / 2 * TILES;
    float sums[TILES][TILES][4] = {};
#pragma unroll 1
    for (u32 first = 0, turn = 0; first < units; first += DEPTH<SIDE>, turn ^= COPIES_GO_DIRECT) {
#pragma unroll
        for (auto &stager : stagers) stager.end(shared.stage, turn, first, units);
        await_copies();
        __syncthreads();
        if (first + DEPTH<SIDE> < units) {
#pragma unroll
            for (auto &stager : stagers) {
                stager.begin(shared.stage, turn ^ COPIES_GO_DIRECT, first + DEPTH<SIDE>, units);
            }
        }
        if (first_row + 8 * own_rows < job.rows) {
            constexpr int UNROLLED = SIDE == 64 ? 1 : 4;
#pragma unroll UNROLLED
            for (u32 i = 0; i < DEPTH<SIDE> / SHARERS; i++) {
                add_unit(sums, shared.stage, turn, i * SHARERS + sharer, own_pairs, own_rows);
            }
        }
        __syncthreads();
    }

    put_tiles(shared.results[sharer], sums, 8 * own_pairs, 8 * own_rows);
    u32 block = afresh(blockIdx.y);
    job = own_job(args, block);
    finish_tile(args, job, shared.results, (block - job.first_block) * SIDE, first_row);
}

// The blocks of a small tile that a multiprocessor holds. Turing's copies take registers.
constexpr u32 SMALL_BLOCKS = COPIES_GO_DIRECT ? 4 : 3;

ENTRY(matmul_16, Product, SMALL_BLOCKS) { matmul_tile<16>(args); }

ENTRY(matmul_32, Product, SMALL_BLOCKS) { matmul_tile<32>(args); }

ENTRY(matmul_64, Product, 2) { matmul_tile<64>(args); }
