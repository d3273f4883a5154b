// Online softmax: attention over some of the slots, in a form that can be joined with the rest.

@group(0) @binding(20) var<storage, read_write> output: array<vec4f>;
// What each split leaves for the merge: the sums of a head, then its best score and its total.
@group(0) @binding(21) var<storage, read_write> splits: array<vec4f>;

// Below any score. WGSL has no infinity. A slot that a row doesn't see has this score and a value of
// zero, and what it adds to a total fades to nothing beside the first real score.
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

// The first position that a row sees, and the one after its last.
fn reach_of(row: u32) -> vec2u {
    let own = record(row).y + 1u;
    return vec2u(own - min(own, shape.window), own + min(end_of_sight(row) - own, shape.ahead));
}

// Whether `prefill.wgsl` takes a row, or `attend.wgsl`.
fn is_tiled(row: u32) -> bool {
    return (record_entry(row, 1u).w & 1u) != 0u;
}

// In a small step `batch.splits` cuts no row shorter than another such step would. So a row's sums
// are taken in one order, whatever rows go with it.
fn splits_of(row: u32) -> u32 {
    let reach = reach_of(row);
    let pages = divide_up(reach.y, PAGE_SLOTS) - reach.x / PAGE_SLOTS;
    let own = select(min(pages, batch.splits), 1u, reach.y - reach.x <= UNSPLIT_SLOTS);
    return select(own, batch.splits, is_tiled(row));
}

// `head` is counted through all rows.
fn split_index(head: u32, split: u32) -> u32 {
    return (head * batch.splits + split) * (QUADS + 1u);
}

// Stores what one split of so many has found.
fn finish(head: u32, quad: u32, split: u32, count: u32, found: Attended) {
    if count == 1u {
        output[head * QUADS + quad] = found.sum / found.total;
        return;
    }
    let at = split_index(head, split);
    splits[at + quad] = found.sum;
    if quad == 0u {
        splits[at + QUADS] = vec4f(found.best, found.total, 0.0, 0.0);
    }
}
