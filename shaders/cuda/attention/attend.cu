// Attention, streamed over the cache with an online softmax. A block takes one row, up to HEADS
// query heads that share a cached head (so it is read once for them all), and along z one split of
// the slots.
//
// The grid never depends on the context's length, which is read from the step. So a graph holds for
// any.

constexpr u32 PASS_SLOTS = THREADS;
static_assert(HEADS == 4 && WARPS == 4, "a quad has a score for each head, and a warp weighs one");

// The slots of a block's split, counted from the first that its row sees.
struct Split {
    u32 begin, end;
};

__device__ inline Split own_split(Reach reach) {
    u32 begin = blockIdx.z * reach.span;
    return {begin, smaller(begin + reach.span, reach.count)};
}

// With few rows, the cache would otherwise be read in several waits, one after another.
__device__ inline void prefetch_split(const Attend &args) {
    if (args.splits == 1) return;
    Reach reach = reach_of(args, blockIdx.y);
    Split split = own_split(reach);
    u32 slot = split.begin + threadIdx.x;
    if (slot >= split.end) return;
    u32 sharing = args.query_heads / args.cache.heads;
    const u8 *entry = (const u8 *)entry_at(args.cache, reach.first + slot,
                                           blockIdx.x / divide_up(sharing, HEADS)).key;
    u32 skew = (u64)entry % 16;
    prefetch(entry - skew, (skew + args.cache.entry_bytes) / 16 * 16);
}

// Adds up each eight lanes' four values. Lanes 2h and 2h + 1 of the eight get the sum of value h.
__device__ inline float sum_each(Quad x) {
    bool late = lane() & 4, odd = lane() & 2;
    float a = (late ? x[2] : x[0]) + exchange(late ? x[0] : x[2], 4);
    float b = (late ? x[3] : x[1]) + exchange(late ? x[1] : x[3], 4);
    float sum = (odd ? b : a) + exchange(odd ? a : b, 2);
    return sum + exchange(sum, 1);
}

// What a query head adds to its score of a slot, for how far that is from the block's row.
__device__ inline float bias(const Attend &args, u32 head, u32 slot) {
    const Record &record = args.records[blockIdx.y];
    u32 own = record.first_slot + record.position, place = slot + args.radius;
    place = smaller(place - smaller(place, own), 2 * args.radius);
    return args.distances[(u64)head * (2 * args.radius + 1) + place];
}

// Eight lanes score a slot.
__device__ inline float score(const Attend &args, const Quad (&queries)[HEADS][THREADS],
                              Entry entry, float bias) {
    Quad sums = {};
#pragma unroll 4
    for (u32 quad = lane() % 8; quad < args.cache.quads; quad += 8) {
        Quad key = widen(entry.key[quad]);
        float scale = entry.key_scales[GROUPS_KEYS ? quad / 8 : 0] * args.scale;
        for (u32 h = 0; h < HEADS; h++) sums[h] += dot(key, queries[h][quad], 0) * scale;
    }
    float sum = sum_each(sums) + bias;
    // Minus infinity would get a weight of zero, and go unnoticed.
    return args.cap ? apply(CAP, sum, args.cap) : nan_unless_finite(sum, sum);
}

EAGER_KERNEL(attend, Attend, 4, prefetch_split(args)) {
    // By head. It holds the queries, and at the end each thread's sums.
    __shared__ Quad staged[HEADS][THREADS];
    // By slot and head. It holds the scores, and then their weights.
    __shared__ Quad shares[PASS_SLOTS];
    __shared__ Quad fades;

    Reach reach = reach_of(args, blockIdx.y);
    auto [begin, end] = own_split(reach);
    if (begin >= end || (args.has_tiles && args.records[blockIdx.y].is_tiled)) return;
    u32 quads = args.cache.quads, sharing = args.query_heads / args.cache.heads;
    u32 cached_head = blockIdx.x / divide_up(sharing, HEADS);
    u32 skipped = blockIdx.x % divide_up(sharing, HEADS) * HEADS;
    u32 heads = smaller(HEADS, sharing - skipped);
    u64 first_head = (u64)blockIdx.y * args.query_heads + cached_head * sharing + skipped;
    if (threadIdx.x < quads) {
        for (u32 h = 0; h < HEADS; h++) {
            u64 head = first_head + smaller(h, heads - 1);
            staged[h][threadIdx.x] = args.query[head * quads + threadIdx.x];
        }
    }

    // A thread sums one quad of the values, over a stripe of the slots.
    u32 quad = threadIdx.x % quads, stripe = threadIdx.x / quads, stripes = THREADS / quads;
    Quad sums[HEADS] = {};
    Softmax softmax = {LOWEST, 0};
    for (u32 start = begin; start < end; start += PASS_SLOTS) {
        u32 count = smaller(PASS_SLOTS, end - start), first_slot = reach.first + start;
        __syncthreads();
        for (u32 base = 4 * warp(); base < count; base += 4 * WARPS) {
            u32 i = base + lane() / 8;
            u32 slot = first_slot + smaller(i, count - 1);
            u32 head = cached_head * sharing + skipped + smaller(lane() % 8 / 2, heads - 1);
            float own = score(args, staged, entry_at(args.cache, slot, cached_head),
                              args.distances ? bias(args, head, slot) : 0);
            if (i < count && lane() % 2 == 0) shares[i][lane() % 8 / 2] = own;
        }
        __syncthreads();

        float best = softmax.best, total = 0;
        for (u32 i = lane(); i < count; i += LANES) best = fmaxf(best, shares[i][warp()]);
        best = over_lanes<Largest>(best);
        for (u32 i = lane(); i < count; i += LANES) {
            // `fmaxf` passed over a NaN, but this keeps it.
            float share = expf(shares[i][warp()] - best);
            total += share;
            shares[i][warp()] =
                share * *entry_at(args.cache, first_slot + i, cached_head).value_scale;
        }
        float fade = expf(softmax.best - best);
        softmax = {best, softmax.total * fade + over_lanes<Sum>(total)};
        if (lane() == 0) fades[warp()] = fade;
        __syncthreads();

        if (stripe >= stripes) continue;
        Quad faded = fades;
        for (u32 i = 0; i < 4 * HEADS; i++) sums[i / 4][i % 4] *= faded[i / 4];
#pragma unroll 8
        for (u32 slot = stripe; slot < count; slot += stripes) {
            Quad value = widen(entry_at(args.cache, first_slot + slot, cached_head).value[quad]);
            Quad share = shares[slot];
            for (u32 i = 0; i < 4 * HEADS; i++) sums[i / 4][i % 4] += share[i / 4] * value[i % 4];
        }
    }

    for (u32 h = 0; h < HEADS; h++) staged[h][threadIdx.x] = sums[h];
    __syncthreads();
    if (warp() >= heads) return;
    u64 head = first_head + warp(), split = head * args.splits + blockIdx.z;
    float divisor = softmax.total;
    // The first split takes the sink, so that the merge counts it once.
    if (args.sinks && blockIdx.z == 0) {
        float sink = args.sinks[head % args.query_heads], best = fmaxf(softmax.best, sink);
        float fade = expf(softmax.best - best);
        softmax = {best, softmax.total * fade + expf(sink - best)};
        divisor = softmax.total / fade;
    }
    if (args.splits > 1 && lane() == 0) args.split_softmaxes[split] = softmax;
    for (quad = lane(); quad < quads; quad += LANES) {
        Quad sum = {};
        for (stripe = 0; stripe < stripes; stripe++) {
            Quad part = staged[warp()][stripe * quads + quad];
            for (u32 i = 0; i < 4; i++) sum[i] += part[i] / divisor;
        }
        (args.splits > 1 ? args.split_sums + split * quads : args.output + head * quads)[quad] =
            sum;
    }
}

// Joins the splits that had slots. A block takes a head, and a thread a quad of a stripe of them.
KERNEL(merge, Attend) {
    __shared__ Quad parts[THREADS];
    u32 quads = args.cache.quads, stripes = THREADS / quads;
    u32 quad = threadIdx.x % quads, stripe = threadIdx.x / quads;
    Reach reach = reach_of(args, blockIdx.y);
    u32 used = divide_up(reach.count, reach.span);
    u64 head = (u64)blockIdx.y * args.query_heads + blockIdx.x;
    const Softmax *softmaxes = args.split_softmaxes + head * args.splits;
    float best = LOWEST, total = 0;
    for (u32 split = lane(); split < used; split += LANES) {
        best = fmaxf(best, softmaxes[split].best);
    }
    best = over_lanes<Largest>(best);
    auto share = [&](u32 split) {
        return softmaxes[split].total * quick_exp(softmaxes[split].best - best);
    };
    Quad sum = {};
#pragma unroll 8
    for (u32 split = stripe; split < used; split += stripes) {
        Quad part = args.split_sums[(head * args.splits + split) * quads + quad];
        for (u32 i = 0; i < 4; i++) sum[i] += share(split) * part[i];
    }
    parts[threadIdx.x] = sum;
    for (u32 split = lane(); split < used; split += LANES) total += share(split);
    total = over_lanes<Sum>(total);
    __syncthreads();
    // The first stripe ends it, but rounding takes whole warps.
    if (threadIdx.x - lane() >= quads) return;
    sum = parts[quad];
    for (u32 other = 1; other < stripes; other++) {
        for (u32 i = 0; i < 4; i++) sum[i] += parts[other * quads + quad][i];
    }
    for (u32 i = 0; i < 4; i++) sum[i] /= total;
    if (stripe == 0) args.output[head * quads + quad] = sum;
    if (!args.rounded) return;
    u32 units = args.query_heads * quads / 8;
    round_quad(args.rounded, blockIdx.y, units, blockIdx.x * quads + quad, sum, stripe == 0);
}
