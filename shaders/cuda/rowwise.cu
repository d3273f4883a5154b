// The ops that only pass along rows.

struct Normalise {
    const Quad *input;
    Norm norm;
    // Makes it a layer norm.
    const Quad *shift;
    const float *scale;
    Quad *output;
    // `gains_stride` is from one stretch's gains to the next's.
    u32 stretches, quads, adds, gains_stride;
};

// A block takes one stretch of a row.
EAGER_KERNEL(normalise, Normalise, 1, prefetch_gains(args.norm, args.quads)) {
    u64 start = ((u64)blockIdx.y * args.stretches + blockIdx.x) * args.quads;
    const Quad *input = args.input + start;
    Quad *output = args.output + start;
    float mean = 0, scale = args.scale ? *args.scale : 1;
    if (args.shift) {
        for (u32 quad = threadIdx.x; quad < args.quads; quad += THREADS) {
            mean = dot(input[quad], Quad{{1, 1, 1, 1}}, mean);
        }
        mean = over_block<Sum>(mean) / (4 * args.quads);
    }
    float factor = inverse_rms(input, args.quads, mean, args.norm.epsilon);
    for (u32 quad = threadIdx.x; quad < args.quads; quad += THREADS) {
        Quad x = input[quad], shift = {}, before = {};
        if (args.shift) shift = args.shift[quad];
        if (args.adds) before = output[quad];
        for (u32 i = 0; i < 4; i++) x[i] -= mean;
        x = with_gains(x, factor, args.norm.gains[blockIdx.x * args.gains_stride + quad]);
        for (u32 i = 0; i < 4; i++) x[i] = (x[i] + shift[i] + before[i]) * scale;
        output[quad] = x;
    }
}

struct Round {
    const Quad *input;
    Norm norm;
    Strip *output;
    u32 units;
};

// Normalises and rounds the input of quantised matrices.
EAGER_KERNEL(round_input, Round, 1, prefetch_gains(args.norm, 8 * args.units)) {
    u32 row = blockIdx.y, quads = 8 * args.units;
    const Quad *input = args.input + (u64)row * quads;
    u32 quad = smaller(place(), quads - 1);
    Quad x = input[quad];
    if (args.norm.gains) {
        Quad gains = args.norm.gains[quad];
        x = with_gains(x, inverse_rms(input, quads, 0, args.norm.epsilon), gains);
    }
    if (place() - lane() >= quads) return;
    round_quad(args.output, row, args.units, quad, x, place() < quads);
}

struct Map {
    float *values;
    // The bounds of a clamp, if it is one.
    const float *least, *most;
    u32 width, function;
    float limit;
};

KERNEL(map, Map) {
    if (place() >= args.width) return;
    float &x = args.values[(u64)blockIdx.y * args.width + place()];
    x = apply(args.function, x, args.limit);
    if (args.least) x = nan_unless_finite(x, fminf(fmaxf(x, *args.least), *args.most));
}

struct Gate {
    const float *gates;
    float *values;
    // `gate_width` is `width` or 1.
    u32 width, gate_width, function;
};

KERNEL(gate, Gate) {
    if (place() >= args.width) return;
    float gate = args.gates[(u64)blockIdx.y * args.gate_width + place() % args.gate_width];
    args.values[(u64)blockIdx.y * args.width + place()] *= apply(args.function, gate, 0);
}

struct ClampedGate {
    const float *gates;
    float *values;
    u32 width;
    float slope, limit;
};

KERNEL(clamped_gate, ClampedGate) {
    if (place() >= args.width) return;
    u64 at = (u64)blockIdx.y * args.width + place();
    float gate = args.gates[at], x = args.values[at];
    float held = fminf(gate, args.limit), own = fmaxf(fminf(x, args.limit), -args.limit);
    float result = (own + 1) * (held * sigmoid(args.slope * held));
    args.values[at] = nan_unless_finite(gate, nan_unless_finite(x, result));
}

struct KeepAdapter {
    Records records;
    const float *owners;
    float *values;
    u32 width;
};

KERNEL(keep_adapter, KeepAdapter) {
    if (place() < args.width && args.owners[place()] != (float)args.records[blockIdx.y].adapter) {
        args.values[(u64)blockIdx.y * args.width + place()] = 0;
    }
}

struct Slice {
    const float *input;
    // `size` is that of the input's groups.
    u32 size, start, len;
};

struct Splice {
    Slice first, second;
    float *output;
    u32 groups;
};

KERNEL(splice, Splice) {
    u32 size = args.first.len + args.second.len, at = place() % size;
    if (place() / size >= args.groups) return;
    u64 group = (u64)blockIdx.y * args.groups + place() / size;
    auto read = [&](Slice slice, u32 i) {
        return slice.input[group * slice.size + slice.start + i];
    };
    bool is_first = at < args.first.len;
    args.output[group * size + at] =
        is_first ? read(args.first, at) : read(args.second, at - args.first.len);
}

struct TurnHeads {
    Records records;
    float *values;
    u32 heads, size, first_turn, pairs, adjacent;
};

// A thread takes a pair.
KERNEL(turn_heads, TurnHeads) {
    u32 head = place() / args.pairs, pair = place() % args.pairs;
    if (head >= args.heads) return;
    float *values = args.values + ((u64)blockIdx.y * args.heads + head) * args.size;
    u32 first = args.adjacent ? 2 * pair : pair, second = first + (args.adjacent ? 1 : args.pairs);
    Turn turn = args.records.turns(blockIdx.y)[args.first_turn + pair];
    float a = values[first], b = values[second];
    values[first] = a * turn[0] - b * turn[1];
    values[second] = a * turn[1] + b * turn[0];
}

struct Select {
    Records records;
    const float *input;
    float *output;
    // `stride` is the input's width, and the mean is taken of `averaged` rows.
    u32 width, stride, averaged;
};

KERNEL(select_rows, Select) {
    if (place() >= args.width) return;
    u64 from = args.records[blockIdx.y].index, to = blockIdx.y;
    const float *input = args.input + from * args.stride + place();
    float sum = *input;
    for (u32 row = 1; row < args.averaged; row++) sum += input[(u64)row * args.stride];
    args.output[to * args.width + place()] = args.averaged > 1 ? sum / args.averaged : sum;
}
