// Picks experts, lists each one's picks for the matmul, and sums their results.

struct Route {
    // With `biases`, experts rank by those plus their sigmoids.
    const float *scores, *scales, *biases;
    float *output;
    u32 experts, picks, among_picks, is_sigmoid;
    // `epsilon` is added to a sum of sigmoids.
    float sharpness, scale, epsilon;
};

// A block takes a row. An expert's rank is the number of experts that beat it.
KERNEL(route, Route) {
    __shared__ float scores[MAX_EXPERTS];
    __shared__ u32 picked[THREADS];
    const float *given = args.scores + (u64)blockIdx.y * args.experts;
    auto own_sigmoid = [&](u32 expert) { return sigmoid(given[expert] * args.sharpness); };
    float total = 0;
    for (u32 expert = threadIdx.x; expert < args.experts; expert += THREADS) {
        float score = given[expert];
        // A fault spoils the total, and leaves the experts in an order.
        total = nan_unless_finite(score, total);
        if (args.biases) score = own_sigmoid(expert) + args.biases[expert];
        scores[expert] = fmaxf(score, LOWEST);
    }
    __syncthreads();
    for (u32 expert = threadIdx.x; expert < args.experts; expert += THREADS) {
        float own = scores[expert];
        u32 rank = 0;
        for (u32 i = 0; i < args.experts; i++)
            rank += i < expert ? scores[i] >= own : scores[i] > own;
        if (rank < args.picks) picked[rank] = expert;
    }
    __syncthreads();
    auto power = [&](u32 expert) {
        if (args.is_sigmoid) return own_sigmoid(expert);
        return expf((scores[expert] - scores[picked[0]]) * args.sharpness);
    };
    for (u32 i = threadIdx.x; i < (args.among_picks ? args.picks : args.experts); i += THREADS) {
        total += power(args.among_picks ? picked[i] : i);
    }
    total = over_block<Sum>(total);
    if (args.is_sigmoid) total = args.among_picks ? total + args.epsilon : nan_unless_finite(total, 1);
    if (threadIdx.x >= args.picks) return;
    u32 expert = picked[threadIdx.x];
    float *output = args.output + (u64)blockIdx.y * 2 * args.picks + threadIdx.x;
    output[0] = expert;
    output[args.picks] =
        power(expert) / total * args.scale * (args.scales ? args.scales[expert] : 1);
}

struct ListPicks {
    Routes routes;
    u32 *lists;
    u32 rows;
};

// A block takes an expert, and a thread a row.
KERNEL(list_picks, ListPicks) {
    __shared__ u32 has_pick[THREADS];
    u32 *list = args.lists + list_start(blockIdx.x, args.rows);
    u32 count = 0;
    for (u32 start = 0; start < args.rows; start += THREADS) {
        u32 row = start + threadIdx.x, own = 0, found = 0;
        for (u32 i = 0; row < args.rows && i < args.routes.picks; i++) {
            u32 pick = row * args.routes.picks + i;
            if (expert_of(args.routes, pick) == blockIdx.x) own = pick, found = 1;
        }
        __syncthreads();
        has_pick[threadIdx.x] = found;
        __syncthreads();
        for (u32 i = 0; i < smaller(THREADS, args.rows - start); i++) {
            if (i == threadIdx.x && found) list[1 + count] = own;
            count += has_pick[i];
        }
    }
    if (threadIdx.x == 0) list[0] = count;
}

struct AddBiases {
    Routes routes;
    const float *biases;
    float *output;
    // Of one pick's result.
    u32 width;
};

KERNEL(add_biases, AddBiases) {
    u32 own = place() / args.width, column = place() % args.width;
    if (own >= args.routes.picks) return;
    u32 pick = blockIdx.y * args.routes.picks + own;
    args.output[(u64)pick * args.width + column] +=
        args.biases[(u64)expert_of(args.routes, pick) * args.width + column];
}

struct Blend {
    Routes routes;
    const float *input;
    float *output;
    u32 width, adds;
};

KERNEL(blend, Blend) {
    if (place() >= args.width) return;
    u64 row = blockIdx.y, picks = args.routes.picks;
    const float *shares = args.routes.values + (2 * row + 1) * picks;
    float sum = 0, &output = args.output[row * args.width + place()];
    for (u32 i = 0; i < picks; i++)
        sum += shares[i] * args.input[(row * picks + i) * args.width + place()];
    output = args.adds ? output + sum : sum;
}
