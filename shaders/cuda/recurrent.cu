// The ops that carry a state. A thread keeps its part of one in registers, and goes through the
// rows in order. No other thread touches that part of any cell.

struct Cells {
    Records records;
    Quad *quads;
    // Of one cell.
    u64 len;
    u32 rows;
};

// Calls `advance(row, part)` for each row. Quad i of the part lies at `first + i × stride` in a
// cell, if i is below `count`.
template <u32 N, class Advance>
__device__ inline void carry(const Cells &cells, u32 first, u32 stride, u32 count,
                             Advance advance) {
    Quad part[N] = {};
    for (u32 row = 0; row < cells.rows; row++) {
        const Record &record = cells.records[row];
        bool is_new = record.position == 0;
        if (is_new || row == 0 || record.before != cells.records[row - 1].after) {
            const Quad *cell = cells.quads + record.before * cells.len + first;
#pragma unroll
            for (u32 i = 0; i < N; i++) part[i] = is_new || i >= count ? Quad{} : cell[i * stride];
        }
        advance(row, part);
        if (row + 1 == cells.rows || record.after != cells.records[row + 1].after) {
            Quad *cell = cells.quads + record.after * cells.len + first;
#pragma unroll
            for (u32 i = 0; i < N; i++) {
                if (i < count) cell[i * stride] = part[i];
            }
        }
    }
}

struct Convolve {
    Cells cells;
    const Quad *taps, *bias;
    Quad *values;
    // The oldest rows that are `lacking` have no taps.
    u32 quads, lacking, function;
};

// A thread takes a quad.
KERNEL(convolve, Convolve) {
    if (place() >= args.quads) return;
    Quad taps[TAPS] = {}, bias = {};
#pragma unroll
    for (u32 tap = 0; tap < TAPS; tap++) {
        if (tap >= args.lacking) taps[tap] = args.taps[(tap - args.lacking) * args.quads + place()];
    }
    if (args.bias) bias = args.bias[place()];
    carry<TAPS - 1>(
        args.cells, place(), args.quads, TAPS - 1, [&](u32 row, Quad(&earlier)[TAPS - 1]) {
            Quad &value = args.values[(u64)row * args.quads + place()], own = value, sum = bias;
#pragma unroll
            for (u32 tap = 0; tap < TAPS; tap++) {
                Quad x = own;
                if (tap < TAPS - 1) x = earlier[tap];
                if (tap > 0) earlier[tap - 1] = x;
                for (u32 i = 0; i < 4; i++) sum[i] += x[i] * taps[tap][i];
            }
            for (u32 i = 0; i < 4; i++) sum[i] = apply(args.function, sum[i], 0);
            value = sum;
        });
}

struct DeltaRule {
    Cells cells;
    const float *input, *decays, *strengths, *rates, *shifts;
    Quad *output;
    u32 keys, values, key_size, value_quads, alternate;
    float epsilon;
};

constexpr u32 KEY_PLACES = MAX_DELTA_SIZE / LANES;

__device__ inline float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fmaxf(x, -x))); }

// A lane's places of a query or key, divided by its length.
__device__ inline void load_unit(const DeltaRule &args, const float *head,
                                 float (&own)[KEY_PLACES]) {
    float squares = 0;
#pragma unroll
    for (u32 i = 0; i < KEY_PLACES; i++) {
        own[i] = i * LANES + lane() < args.key_size ? head[i * LANES + lane()] : 0;
        squares += own[i] * own[i];
    }
    squares = over_lanes<Sum>(squares);
    float factor = nan_unless_finite(squares, 1.0f / sqrtf(squares + args.epsilon));
    for (float &x : own) x *= factor;
}

// The product of the transposed matrix with a query or key.
__device__ inline Quad recall(const Quad (&matrix)[KEY_PLACES], const float (&by)[KEY_PLACES]) {
    Quad sums = {};
#pragma unroll
    for (u32 i = 0; i < 4 * KEY_PLACES; i++) sums[i % 4] += matrix[i / 4][i % 4] * by[i / 4];
#pragma unroll
    for (u32 i = 0; i < 4; i++) sums[i] = over_lanes<Sum>(sums[i]);
    return sums;
}

// Along y a block takes a value head. A warp takes four columns of its matrix, and a lane every
// 32nd row.
KERNEL(delta_rule, DeltaRule) {
    u32 head = blockIdx.y, quad = blockIdx.x * WARPS + warp(), quads = args.value_quads;
    if (quad >= quads) return;
    u32 key_head = args.alternate ? head % args.keys : head / (args.values / args.keys);
    u32 all_keys = args.keys * args.key_size, width = 2 * all_keys + 4 * args.values * quads;
    u32 first = (head * args.key_size + lane()) * quads + quad;
    u32 count = (args.key_size + LANES - 1 - lane()) / LANES;
    carry<KEY_PLACES>(
        args.cells, first, LANES * quads, count, [&](u32 row, Quad(&matrix)[KEY_PLACES]) {
            const float *input = args.input + (u64)row * width;
            u64 gate = (u64)row * args.values + head;
            float decay = args.decays[gate], strength = args.strengths[gate];
            Quad change = ((const Quad *)(input + 2 * all_keys))[head * quads + quad];
            float query[KEY_PLACES], key[KEY_PLACES];
            load_unit(args, input + key_head * args.key_size, query);
            load_unit(args, input + all_keys + key_head * args.key_size, key);

            float rise = softplus(decay + args.shifts[head]);
            float kept = nan_unless_finite(decay + strength, expf(args.rates[head] * rise));
            Quad known = recall(matrix, key);
            for (u32 i = 0; i < 4; i++)
                change[i] = (change[i] - known[i] * kept) * sigmoid(strength);
#pragma unroll
            for (u32 i = 0; i < 4 * KEY_PLACES; i++) {
                matrix[i / 4][i % 4] = matrix[i / 4][i % 4] * kept + key[i / 4] * change[i % 4];
            }
            Quad result = recall(matrix, query);
            for (u32 i = 0; i < 4; i++) result[i] /= sqrtf((float)args.key_size);
            if (lane() == 0) args.output[gate * quads + quad] = result;
        });
}

struct Scan {
    Cells cells;
    const float *input, *steps, *rates, *shifts, *skips;
    Quad *output;
    u32 keys, values, key_size, value_quads;
    float least, most;
};

// Mamba-2's selective scan, shared out as the delta rule is.
KERNEL(scan, Scan) {
    u32 head = blockIdx.y, quad = blockIdx.x * WARPS + warp(), quads = args.value_quads;
    if (quad >= quads) return;
    u32 all_keys = args.keys * args.key_size, all_values = 4 * args.values * quads;
    u32 first_key = all_values + head / (args.values / args.keys) * args.key_size + lane();
    u32 first = (head * args.key_size + lane()) * quads + quad;
    u32 count = (args.key_size + LANES - 1 - lane()) / LANES;
    carry<KEY_PLACES>(
        args.cells, first, LANES * quads, count, [&](u32 row, Quad(&matrix)[KEY_PLACES]) {
            const float *input = args.input + (u64)row * (all_values + 2 * all_keys);
            u64 gate = (u64)row * args.values + head;
            float step = args.steps[gate] + args.shifts[head];
            float delta = fminf(fmaxf(softplus(step), args.least), args.most);
            float kept = nan_unless_finite(step, expf(args.rates[head] * delta));
            Quad value = ((const Quad *)input)[head * quads + quad];
            float query[KEY_PLACES];
#pragma unroll
            for (u32 i = 0; i < KEY_PLACES; i++) {
                float key = i < count ? input[first_key + i * LANES] * delta : 0;
                query[i] = i < count ? input[first_key + all_keys + i * LANES] : 0;
                for (u32 j = 0; j < 4; j++) {
                    matrix[i][j] = i < count ? matrix[i][j] * kept + key * value[j] : 0;
                }
            }
            Quad result = recall(matrix, query);
            for (u32 i = 0; i < 4; i++) result[i] += args.skips[head] * value[i];
            if (lane() == 0) args.output[gate * quads + quad] = result;
        });
}
