// Picks each row's experts. A workgroup takes one row, and a lane finds an expert's rank by counting
// those that beat it.

struct Shape {
    experts: u32,
    picks: u32,
    among_picks: u32,
    // Where each expert's factor starts in `vectors`.
    scales: u32,
    sharpness: f32,
    scale: f32,
    // Whether shares are sigmoids, and not a softmax. Then what is added to their sum, and where the
    // biases start that the experts rank with.
    is_sigmoid: u32,
    epsilon: f32,
    biases: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(3) var<storage, read> input: array<f32>;
@group(0) @binding(20) var<storage, read_write> output: array<f32>;

// What the experts rank by.
var<workgroup> scores: array<f32, MAX_EXPERTS>;
var<workgroup> picked: array<u32, MAX_PICKS>;

// Orders as the scores do, and gives NaN a place too, so that no two experts get one rank.
fn order(score: f32) -> i32 {
    let bits = bitcast<i32>(score);
    return select(bits, -(bits & 0x7fffffff), bits < 0);
}

fn power(row: u32, expert: u32) -> f32 {
    if shape.is_sigmoid != 0u {
        return sigmoid(input[row * shape.experts + expert] * shape.sharpness);
    }
    return exp(max((scores[expert] - scores[picked[0]]) * shape.sharpness, -80.0));
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let row = batch.first_row + group.y;
    for (var expert = lane; expert < shape.experts; expert += LANES) {
        var score = input[row * shape.experts + expert];
        if shape.biases != NO_VECTOR {
            score = spoil(power(row, expert) + vector_value(shape.biases, expert), vec4f(score));
        }
        scores[expert] = score;
    }
    workgroupBarrier();
    var largest = 0u;
    for (var expert = lane; expert < shape.experts; expert += LANES) {
        let own = order(scores[expert]);
        var rank = 0u;
        for (var other = 0u; other < shape.experts; other++) {
            let theirs = order(scores[other]);
            rank += u32(theirs > own || (theirs == own && other < expert));
            largest = max(largest, u32(abs(theirs)));
        }
        if rank < shape.picks {
            picked[rank] = expert;
        }
    }
    workgroupBarrier();
    if lane < shape.picks {
        let among_picks = shape.among_picks != 0u;
        var total = shape.epsilon;
        for (var i = 0u; i < select(shape.experts, shape.picks, among_picks); i++) {
            total += power(row, select(i, picked[i % MAX_PICKS], among_picks));
        }
        total = select(total, 1.0, shape.is_sigmoid != 0u && !among_picks);
        var share = power(row, picked[lane]) / total * shape.scale;
        if shape.scales != NO_VECTOR {
            share *= vector_value(shape.scales, picked[lane]);
        }
        let at = 2u * row * shape.picks + lane;
        output[at] = f32(picked[lane]);
        output[at + shape.picks] = spoil(share, vec4f(bitcast<f32>(largest)));
    }
}
