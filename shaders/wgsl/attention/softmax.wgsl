// Online softmax: attention over some of the slots, in a form that can be joined with the rest.

// Below any score. WGSL has no infinity.
const NO_SCORE = -1e38f;

// One quad of one head.
struct Attended {
    // The values, each weighted by exp(score - best).
    sum: vec4f,
    best: f32,
    // The sum of those weights.
    total: f32,
}

fn join(a: Attended, b: Attended) -> Attended {
    let best = max(a.best, b.best);
    let fade = exp(vec2f(a.best, b.best) - best);
    return Attended(a.sum * fade.x + b.sum * fade.y, best, a.total * fade.x + b.total * fade.y);
}

// Where a split's result waits for the merge. `head` is counted through all rows.
fn split_index(head: u32, split: u32, quad: u32) -> u32 {
    return (head * batch.splits + split) * QUADS + quad;
}
