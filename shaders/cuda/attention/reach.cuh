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
    // Where the merge also leaves its output for a quantised matrix, if it does.
    Strip *rounded;
    // Any biases of each head for distances up to `radius`, and any sinks.
    const float *distances, *sinks;
    // `window` is the most positions that a row sees up to its own, and `ahead` the most after it,
    // short of its `end_of_sight`.
    u32 rows, query_heads, splits, window, ahead, radius;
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
    u32 own = record.position + 1, end = own + smaller(record.end_of_sight - own, args.ahead);
    u32 count = smaller(own, args.window) + end - own;
    u32 span = divide_up(divide_up(count, args.splits), SPLIT_SLOTS) * SPLIT_SLOTS;
    return {record.first_slot + end - count, count, span};
}
