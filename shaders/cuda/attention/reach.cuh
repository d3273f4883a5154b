// What the kernels of attention share: their arguments, and which slots a row sees.

// Of one head over some slots: the best score, and the sum of exp(score − best).
struct Softmax {
    float best, total;
};

struct Attend {
    Records records;
    Cache cache;
    const Quad *query;
    Quad *output;
    // Where each split's results wait for the merge.
    Quad *split_sums;
    Softmax *split_softmaxes;
    // `window` is the most positions that a row sees, up to its own. If it `sees_ahead`, it
    // sees on from there to its `end_of_sight`.
    u32 rows, query_heads, splits, window, sees_ahead;
    // `cap` is the soft limit on scores, or 0.
    float scale, cap;
    // Whether `prefill` runs too.
    u32 has_tiles;
};

// The slots that a row sees, and how many of them make a split.
struct Reach {
    u32 first, count, span;
};

__device__ inline Reach reach_of(const Attend &args, u32 row) {
    const Record &record = args.records[row];
    u32 own = record.position + 1, end = args.sees_ahead ? record.end_of_sight : own;
    u32 count = smaller(own, args.window) + end - own;
    u32 span = divide_up(divide_up(count, args.splits), SPLIT_SLOTS) * SPLIT_SLOTS;
    return {record.first_slot + end - count, count, span};
}
