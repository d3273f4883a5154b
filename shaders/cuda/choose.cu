// Shortlists of logits, and steps that go on from a guess. The questions and the ledger of answers
// lie as `shaders/wgsl/control/questions.wgsl` describes. Blocks run along y over the questions.
//
// Token `id` is in stripe `id % stripes`, so that lanes read neighbouring logits, and tokens that are
// alike seldom share a stripe.

constexpr u32 NONE = 0xffffffff, SIGN = 0x80000000;
constexpr u32 GUESS = 1, ANSWER_WORDS = 6;

struct Question {
    u32 row, kept, mask, answer, count, capacity, top_k, unused;
    float coldness, top_p, min_p, point;
};

// Of some tokens.
struct Summary {
    // The best that is allowed, the best that is not, and the largest magnitude.
    float best, forbidden, peak;
    // The sum of `share` over the allowed ones.
    float mass;
};

struct Choose {
    const Question *questions;
    const float *logits;
    const u32 *masks;
    float *kept;
    // What the survey leaves: each stripe's best allowed logit, and each block's summary.
    float *bests;
    Summary *summaries;
    u32 *ledger;
    // `stripes` is a multiple of THREADS.
    u32 width, stripes;
};

// Stands for the best of no tokens.
__device__ inline float no_logit() { return __uint_as_float(0xff800000); }

// Whether the row is to be kept, and its guess may be followed.
__device__ inline bool is_new(const Question &question) {
    return question.row != NONE && question.kept != NONE;
}

__device__ inline const float *logits_of(const Choose &args, const Question &question) {
    if (question.row == NONE) return args.kept + (u64)question.kept * args.width;
    return args.logits + (u64)question.row * args.width;
}

__device__ inline bool is_allowed(const Choose &args, const Question &question, u32 id) {
    return question.mask == NONE || args.masks[question.mask + id / 32] >> id % 32 & 1;
}

// How likely a token is beside the best.
__device__ inline float share(float logit, float best, float coldness) {
    if (logit == no_logit()) return 0;
    // Halves, since the difference of two finite logits may not be finite.
    float gap = fmaxf(0.5f * logit - 0.5f * best, -1e30f);
    return expf(fmaxf(gap * 2 * coldness, -80));
}

// A thread takes a stripe.
KERNEL(survey, Choose) {
    const Question question = args.questions[blockIdx.y];
    const float *logits = logits_of(args, question);
    float best = no_logit(), forbidden = no_logit(), peak = 0, mass = 0;
#pragma unroll 4
    for (u32 id = place(); id < args.width; id += args.stripes) {
        float logit = logits[id];
        bool allowed = is_allowed(args, question, id);
        if (is_new(question)) args.kept[(u64)question.kept * args.width + id] = logit;
        best = fmaxf(best, allowed ? logit : no_logit());
        forbidden = fmaxf(forbidden, allowed ? no_logit() : logit);
        peak = Peak()(peak, logit);
    }
    args.bests[blockIdx.y * args.stripes + place()] = best;
    best = over_block<Largest>(best);
    if (question.coldness > 0) {
#pragma unroll 4
        for (u32 id = place(); id < args.width; id += args.stripes) {
            if (is_allowed(args, question, id)) mass += share(logits[id], best, question.coldness);
        }
        mass = over_block<Sum>(mass);
    }
    Summary summary = {best, over_block<Largest>(forbidden), over_block<Peak>(peak), mass};
    if (threadIdx.x == 0) args.summaries[blockIdx.y * args.stripes / THREADS + blockIdx.x] = summary;
}

// The whole block calls each of the next four together.

__device__ inline Summary whole_row(const Choose &args, float coldness) {
    static_assert(MOST_STRIPES <= THREADS * THREADS, "a thread takes a summary");
    u32 count = args.stripes / THREADS;
    Summary own = {no_logit(), no_logit(), 0, 0};
    if (threadIdx.x < count) own = args.summaries[blockIdx.y * count + threadIdx.x];
    float best = over_block<Largest>(own.best);
    return {best, over_block<Largest>(own.forbidden), over_block<Peak>(own.peak),
            over_block<Sum>(own.mass * share(own.best, best, coldness))};
}

// If `count` sets of stripes each have a token that reaches some floor, the `count` best tokens reach
// it too. This finds the highest such floor a bit at a time, among integers in the floats' order.
__device__ inline float find_floor(const float *bests, u32 stripes, u32 count) {
    // For each thread. There are twice as many in all as the longest list has tokens, so that few of
    // those share one.
    constexpr u32 SETS = 2 * MAX_COUNT / THREADS;
    u32 keys[SETS];
#pragma unroll
    for (u32 set = 0; set < SETS; set++) {
        float best = no_logit();
#pragma unroll
        for (u32 first = set * THREADS; first < MOST_STRIPES; first += SETS * THREADS) {
            if (first < stripes) best = fmaxf(best, bests[first + threadIdx.x]);
        }
        u32 bits = __float_as_uint(best);
        keys[set] = bits >= SIGN ? 0 - bits : SIGN + bits;
    }
    u32 floor = 0;
#pragma unroll 1
    for (u32 bit = SIGN; bit > 0; bit /= 2) {
        u32 reaching = 0;
        for (u32 key : keys) reaching += key >= (floor | bit);
        if (over_block<Sum>(reaching) >= count) floor |= bit;
    }
    return __uint_as_float(floor >= SIGN ? floor - SIGN : 0 - floor);
}

// In no order.
struct List {
    u32 ids[CAPACITY];
    float logits[CAPACITY];
};

// Lists the allowed tokens that reach the floor, and gives their number, or 0 if there are too many.
__device__ inline u32 gather_tokens(List &list, const Choose &args, const Question &question,
                                    const float *bests, float floor) {
    __shared__ u32 stripes[CAPACITY], stripe_count, token_count;
    if (threadIdx.x == 0) stripe_count = token_count = 0;
    __syncthreads();
    floor = fmaxf(floor, LOWEST);
#pragma unroll 8
    for (u32 stripe = threadIdx.x; stripe < args.stripes; stripe += THREADS) {
        if (bests[stripe] < floor) continue;
        u32 at = atomicAdd(&stripe_count, 1);
        if (at < question.capacity) stripes[at] = stripe;
    }
    __syncthreads();
    if (stripe_count > question.capacity) return 0;
    const float *logits = logits_of(args, question);
    u32 depth = divide_up(args.width, args.stripes), places = stripe_count * depth;
    for (u32 i = threadIdx.x; i < places; i += THREADS) {
        u32 id = i % depth * args.stripes + stripes[i / depth];
        if (id >= args.width || logits[id] < floor || !is_allowed(args, question, id)) continue;
        u32 at = atomicAdd(&token_count, 1);
        if (at < question.capacity) list.ids[at] = id, list.logits[at] = logits[id];
    }
    __syncthreads();
    return token_count > question.capacity ? 0 : token_count;
}

// Guesses which of the listed tokens the sampler will pick, so that the next step need not wait to be
// told. A wrong guess costs time and nothing else, so this can be rough.
__device__ inline u32 foresee(const List &list, u32 count, const Question &question, Summary whole,
                              u32 width) {
    // Each token's share, the sum of those of the better tokens, and its share if it may be drawn.
    __shared__ float shares[CAPACITY], aheads[CAPACITY], chances[CAPACITY];
    for (u32 at = threadIdx.x; at < count; at += THREADS) {
        shares[at] = share(list.logits[at], whole.best, question.coldness);
    }
    __syncthreads();
    u32 top_k = question.coldness == 0 ? 1 : question.top_k ? question.top_k : NONE;
    float total = 0;
    for (u32 at = threadIdx.x; at < count; at += THREADS) {
        float logit = list.logits[at], ahead = 0;
        u32 id = list.ids[at], rank = 0;
        for (u32 i = 0; i < count; i++) {
            bool is_better = list.ids[i] < id ? list.logits[i] >= logit : list.logits[i] > logit;
            if (is_better) rank++, ahead += shares[i];
        }
        aheads[at] = ahead;
        total += chances[at] = rank < top_k ? shares[at] : 0;
    }
    total = over_block<Sum>(total);
    float enough = question.top_p * (top_k <= count ? total : whole.mass);
    total = 0;
    for (u32 at = threadIdx.x; at < count; at += THREADS) {
        bool is_out = aheads[at] >= enough || shares[at] < question.min_p;
        if (is_out && aheads[at] > 0) chances[at] = 0;
        total += chances[at];
    }
    float point = question.point * over_block<Sum>(total);
    u32 guess = width - 1;
    for (u32 at = threadIdx.x; at < count; at += THREADS) {
        if (chances[at] == 0) continue;
        float reached = 0;
        for (u32 i = 0; i < count; i++) reached += list.ids[i] <= list.ids[at] ? chances[i] : 0;
        if (reached >= point) guess = smaller(guess, list.ids[at]);
    }
    // A float holds any id below 2²⁴.
    return smaller(-over_block<Largest>(-(float)guess), width - 1);
}

// One block lists the best allowed tokens of a surveyed row, with no sorting.
KERNEL(shortlist, Choose) {
    __shared__ List list;
    const Question question = args.questions[blockIdx.y];
    const float *bests = args.bests + blockIdx.y * args.stripes;
    Summary whole = whole_row(args, question.coldness);
    float floor = find_floor(bests, args.stripes, question.count);
    bool is_finite = nan_unless_finite(whole.peak, 0) == 0;
    u32 count = is_finite ? gather_tokens(list, args, question, bests, floor) : 0;
    u32 guess = foresee(list, count, question, whole, args.width);

    u32 *answer = args.ledger + question.answer;
    for (u32 at = threadIdx.x; at < count; at += THREADS) {
        answer[ANSWER_WORDS + 2 * at] = list.ids[at];
        answer[ANSWER_WORDS + 2 * at + 1] = __float_as_uint(list.logits[at]);
    }
    if (threadIdx.x > 0) return;
    answer[0] = count, answer[1] = guess;
    float figures[] = {floor, whole.forbidden, whole.best, whole.mass};
    for (u32 i = 0; i < 4; i++) answer[2 + i] = __float_as_uint(figures[i]);
    if (is_new(question)) args.ledger[GUESS] = guess;
}

struct Follow {
    Records records;
    const u32 *ledger;
};

// Makes the last guess the token of a step of one row, in the body's record and in the head's.
KERNEL(follow, Follow) {
    if (threadIdx.x < 2) const_cast<Record &>(args.records[threadIdx.x]).token = args.ledger[GUESS];
}
