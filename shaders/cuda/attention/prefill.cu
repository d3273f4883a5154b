// Attention for the rows of a prompt, on the tensor cores. A block takes one head of TILE_ROWS rows
// that follow one another in one sequence, and a warp 16 of those. Keys and values pass through
// shared memory SLOTS at a time, under an online softmax.
//
// The tensor cores multiply bytes. So queries and the values' weights are rounded to 16 bits, as
// keys and values are, and each product is made of the four products of high and low bytes.
//
// Heads are padded with zeros to HEAD_SIZE. A block makes COLUMNS of the results, since they stay in
// registers, and blocks run along z over the rest.

constexpr u32 SLOTS = HEAD_SIZE <= 128 ? 64 : 32;
// A run is the 32 values that the tensor cores take at once.
constexpr u32 HEAD_RUNS = HEAD_SIZE / 32, SLOT_RUNS = SLOTS / 32;
static_assert(TILE_ROWS == 16 * WARPS && HEAD_SIZE <= 256, "a larger head's product overflows");

// Stands in for the peak of values that are all smaller, so that dividing by it can't overflow.
constexpr float LEAST_PEAK = 1e-33f;

// Four 16-bit integers.
typedef Vector<u32, 2> Wide;

__device__ inline Wide pack(const int (&codes)[4]) {
    return {{__byte_perm(codes[0], codes[1], 0x5410), __byte_perm(codes[2], codes[3], 0x5410)}};
}

__device__ inline u32 high_bytes(Wide x) { return __byte_perm(x[0], x[1], 0x7531); }
__device__ inline u32 low_bytes(Wide x) { return __byte_perm(x[0], x[1], 0x6420); }

// A lane's part of a run of 8 columns: two words of high bytes, and two of low.
__device__ inline Strip column_of(Wide first, Wide second) {
    return {{high_bytes(first), high_bytes(second), low_bytes(first), low_bytes(second)}};
}

// A lane's part of a run of 16 rows. Its eight values of a row are 8t to 8t + 7 of the run.
struct Rows {
    u32 high[4], low[4];

    __device__ void set(u32 side, u32 half, const int (&codes)[4]) {
        high[2 * half + side] = high_bytes(pack(codes));
        low[2 * half + side] = low_bytes(pack(codes));
    }
};

// The products of 16 rows and 8 columns, over 256. Low bytes are unsigned, and so are the rows' high
// ones unless SIGNED.
template <bool SIGNED, u32 RUNS>
__device__ inline Quad products(const Rows (&rows)[RUNS], const Strip *columns) {
    int high[4] = {}, mixed[4] = {}, low[4] = {};
#pragma unroll
    for (u32 run = 0; run < RUNS; run++) {
        Strip column = columns[4 * run];
        multiply_long_tiles<SIGNED, true>(high, rows[run].high, column[0], column[1]);
        multiply_long_tiles<SIGNED, false>(mixed, rows[run].high, column[2], column[3]);
        multiply_long_tiles<false, false>(low, rows[run].low, column[2], column[3]);
        multiply_long_tiles<false, true>(mixed, rows[run].low, column[0], column[1]);
    }
    Quad sums;
    for (u32 i = 0; i < 4; i++) sums[i] = 256 * high[i] + mixed[i] + (low[i] >> 8);
    return sums;
}

// Keys and values as columns for the tensor cores, with a strip for each t of each run. Spare strips
// spread the lanes over the banks.
struct Staged {
    Strip keys[SLOTS][4 * HEAD_RUNS | 4], values[COLUMNS][4 * SLOT_RUNS | 4];
    // The key's, and the value's.
    Vector<float, 2> scales[SLOTS];
};

// Lane t gets the scores of columns 2t and 2t + 1 of each eight. Keys are laid out so that, over a
// run, those are slots 8t to 8t + 7: the ones whose weights it has to bring to the values.
__device__ inline u32 key_column(u32 slot) {
    return slot / 32 * 32 + slot % 8 / 2 * 8 + slot % 32 / 8 * 2 + slot % 2;
}

// The one scale of a key's 16-bit codes.
__device__ inline float key_scale(const Cache &cache, const Entry &entry) {
    if (!GROUPS_KEYS) return entry.key_scales[0];
    float peak = 0;
    for (u32 i = 0; i < cache.key_scales; i++) peak = Peak()(peak, entry.key_scales[i]);
    return peak / 256;
}

// A quad in 16 bits. Codes of 8 bits are multiplied by `gain`.
__device__ inline Wide load_wide(const Codes *codes, u32 quad, u32 quads, float gain) {
    if (quad >= quads) return {};
    if (CODE_BYTES == 2) return ((const Wide *)codes)[quad];
    Quad narrow = widen(codes[quad]);
    int wide[4];
    for (u32 i = 0; i < 4; i++) wide[i] = __float2int_rn(narrow[i] * gain);
    return pack(wide);
}

// Slots past `last` repeat it.
__device__ inline void stage(Staged &staged, const Cache &cache, u32 head, u32 first, u32 last) {
    auto entry_of = [&](u32 slot) { return entry_at(cache, smaller(first + slot, last), head); };
    if (threadIdx.x < SLOTS) {
        Entry entry = entry_of(threadIdx.x);
        float value_scale = *entry.value_scale / (CODE_BYTES == 1 ? 256 : 1);
        staged.scales[threadIdx.x] = {{key_scale(cache, entry), value_scale}};
    }
#pragma unroll
    for (u32 pass = 0; pass < SLOTS * HEAD_SIZE / 8 / THREADS; pass++) {
        u32 job = pass * THREADS + threadIdx.x;
        u32 slot = job / (HEAD_SIZE / 8), strip = job % (HEAD_SIZE / 8);
        Entry entry = entry_of(slot);
        float gain = 1;
        if (GROUPS_KEYS && 2 * strip < cache.quads) {
            gain = entry.key_scales[strip / 4] / fmaxf(key_scale(cache, entry), 1e-45f);
        }
        staged.keys[key_column(slot)][strip] =
            column_of(load_wide(entry.key, 2 * strip, cache.quads, gain),
                      load_wide(entry.key, 2 * strip + 1, cache.quads, gain));
    }
    // A thread turns a quad of eight slots into four columns.
    constexpr u32 JOBS = SLOTS * COLUMNS / 32;
#pragma unroll
    for (u32 pass = 0; pass * THREADS < JOBS; pass++) {
        u32 job = pass * THREADS + threadIdx.x;
        if (JOBS < THREADS && job >= JOBS) break;
        u32 strip = job % (SLOTS / 8), quad = job / (SLOTS / 8);
        Wide quads[8];
#pragma unroll
        for (u32 i = 0; i < 8; i++) {
            const Codes *value = entry_of(8 * strip + i).value;
            quads[i] = load_wide(value, blockIdx.z * COLUMNS / 4 + quad, cache.quads, 256);
        }
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            auto two = [&](u32 slot) {
                return __byte_perm(quads[slot][i / 2], quads[slot + 1][i / 2],
                                   i % 2 ? 0x7632 : 0x5410);
            };
            staged.values[4 * quad + i][strip] = column_of({{two(0), two(2)}}, {{two(4), two(6)}});
        }
    }
}

// Rounds one of the lane's two queries, and gives what its products are to be multiplied by.
__device__ inline float round_query(Rows (&rows)[HEAD_RUNS], u32 side, const Quad *query,
                                    u32 quads) {
    Quad own[2 * HEAD_RUNS];
    float peak = 0;
#pragma unroll
    for (u32 i = 0; i < 2 * HEAD_RUNS; i++) {
        u32 quad = i / 2 * 8 + lane() % 4 * 2 + i % 2;
        own[i] = quad < quads ? query[quad] : Quad{};
        peak = Peak()(peak, peak_of(own[i]));
    }
    peak = over_lanes<Peak, 4>(peak);
    float inverse = 32767 / fmaxf(peak, LEAST_PEAK);
#pragma unroll
    for (u32 i = 0; i < 2 * HEAD_RUNS; i++) {
        int codes[4];
        for (u32 j = 0; j < 4; j++) codes[j] = __float2int_rn(own[i][j] * inverse);
        rows[i / 2].set(side, i % 2, codes);
    }
    return Peak()(peak, LEAST_PEAK) * (256.0f / 32767);
}

// What a lane knows of one of its two rows. `total` is only its own slots' part.
struct Progress {
    Reach reach;
    float query_scale;
    Softmax softmax;
    // What the sums so far are to be multiplied by, and the products with the staged values.
    float fade, weight_scale;
};

// Turns a row's products with the staged keys into the values' weights.
__device__ inline void weigh(Rows (&weights)[SLOT_RUNS], Progress &row, u32 side, float cap,
                             const Quad (&scored)[SLOTS / 8], const Staged &staged, u32 first) {
    auto slot_of = [](u32 i) { return i / 8 * 32 + lane() % 4 * 8 + i % 8; };
    auto is_seen = [&](u32 i) { return first + slot_of(i) - row.reach.first < row.reach.count; };
    float shares[SLOTS / 4], best = row.softmax.best, total = 0, peak = 0;
#pragma unroll
    for (u32 i = 0; i < SLOTS / 4; i++) {
        float score = scored[i / 2][2 * side + i % 2] * row.query_scale;
        score *= staged.scales[slot_of(i)][0];
        // Minus infinity would get a weight of zero, and go unnoticed. This makes it NaN.
        shares[i] = fmaf(score, 0, score);
    }
    if (cap) {
#pragma unroll
        for (u32 i = 0; i < SLOTS / 4; i++) shares[i] = cap * tanhf(shares[i] * (1 / cap));
    }
#pragma unroll
    for (u32 i = 0; i < SLOTS / 4; i++) {
        if (is_seen(i)) best = fmaxf(best, shares[i]);
    }
    best = over_lanes<Largest, 4>(best);
#pragma unroll
    for (u32 i = 0; i < SLOTS / 4; i++) {
        float share = quick_exp(shares[i] - best);
        if (is_seen(i)) total += share;
        shares[i] = is_seen(i) ? share * staged.scales[slot_of(i)][1] : 0;
        peak = Peak()(peak, shares[i]);
    }
    peak = Peak()(over_lanes<Peak, 4>(peak), LEAST_PEAK);
    float inverse = 65535 / peak;
#pragma unroll
    for (u32 quad = 0; quad < SLOTS / 16; quad++) {
        int codes[4];
        // Beside 2²³ a float has no fraction, so its low bits are the nearest integer.
        for (u32 i = 0; i < 4; i++) {
            codes[i] = __float_as_uint(fmaf(shares[4 * quad + i], inverse, 0x1p23f));
        }
        weights[quad / 2].set(side, quad % 2, codes);
    }
    row.fade = quick_exp(row.softmax.best - best);
    row.softmax = {best, row.softmax.total * row.fade + total};
    row.weight_scale = peak * (256.0f / 65535);
}

EAGER_KERNEL(prefill, Attend, 2, ) {
    __shared__ Staged staged;

    // The last rows see the most, so they start first.
    u32 first_row = (divide_up(args.rows, TILE_ROWS) - 1 - blockIdx.y) * TILE_ROWS;
    if (!args.records[first_row].is_tiled) return;
    u32 last_row = smaller(first_row + TILE_ROWS, args.rows) - 1, quads = args.cache.quads;
    u32 head = blockIdx.x, cached_head = head / (args.query_heads / args.cache.heads);
    u32 g = lane() / 4, t = lane() % 4, own_row = first_row + 16 * warp() + g;

    Rows queries[HEAD_RUNS];
    Progress rows[2];
#pragma unroll
    for (u32 side = 0; side < 2; side++) {
        u64 row = smaller(own_row + 8 * side, last_row);
        const Quad *query = args.query + (row * args.query_heads + head) * quads;
        float scale = round_query(queries, side, query, quads) * args.scale;
        rows[side] = {reach_of(args, row), scale, {LOWEST, 0}};
    }

    Reach furthest = reach_of(args, last_row);
    u32 end = furthest.first + furthest.count;
    Quad sums[COLUMNS / 8] = {};
#pragma unroll 1
    for (u32 first = reach_of(args, first_row).first; first < end; first += SLOTS) {
        __syncthreads();
        stage(staged, args.cache, cached_head, first, end - 1);
        __syncthreads();
        if (own_row - g > last_row) continue;

        Quad scored[SLOTS / 8];
#pragma unroll
        for (u32 i = 0; i < SLOTS / 8; i++) {
            scored[i] = products<true>(queries, &staged.keys[8 * i + g][t]);
        }
        Rows weights[SLOT_RUNS];
#pragma unroll
        for (u32 side = 0; side < 2; side++) {
            weigh(weights, rows[side], side, args.cap, scored, staged, first);
        }
#pragma unroll
        for (u32 i = 0; i < COLUMNS / 8; i++) {
            Quad more = products<false>(weights, &staged.values[8 * i + g][t]);
            for (u32 j = 0; j < 4; j++) {
                const Progress &row = rows[j / 2];
                sums[i][j] = fmaf(more[j], row.weight_scale, sums[i][j] * row.fade);
            }
        }
    }

#pragma unroll
    for (u32 side = 0; side < 2; side++) {
        float total = over_lanes<Sum, 4>(rows[side].softmax.total);
        // A share that overflows rightly leaves nothing of the values.
        if (args.sinks) total += expf(args.sinks[head] - rows[side].softmax.best);
        float inverse = 1 / total;
        u64 row = own_row + 8 * side;
        auto *output = (Vector<float, 2> *)(args.output + (row * args.query_heads + head) * quads);
#pragma unroll
        for (u32 i = 0; i < COLUMNS / 8; i++) {
            u32 pair = blockIdx.z * COLUMNS / 2 + 4 * i + t;
            if (row > last_row || pair >= 2 * quads) continue;
            output[pair] = {{sums[i][2 * side] * inverse, sums[i][2 * side + 1] * inverse}};
        }
    }
}
