// What the survey and the shortlist share. Token `id` is in stripe `id % STRIPES` of block
// `id % BLOCKS`, so that lanes read neighbouring logits, and tokens that are alike seldom share a block.
//
// Logits are compared as keys: integers in the same order, which no compiler's view of floats upsets.

struct Shape {
    width: u32,
}

// Of some tokens. Where there are none, a key is 0.
struct Summary {
    best: u32,
    forbidden: u32,
    // The sum of `share` over the allowed ones.
    mass: f32,
    // The largest `magnitude_bits`.
    magnitude: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(3) var<storage, read> logits: array<u32>;
@group(0) @binding(5) var<storage, read> masks: array<u32>;
@group(0) @binding(10) var<storage, read_write> kept: array<u32>;
@group(0) @binding(11) var<storage, read_write> stripes: array<Summary>;

const SIGN = 0x80000000u;

fn logit_bits(question: Question, id: u32) -> u32 {
    if question.row == NONE {
        return kept[question.kept * shape.width + id];
    }
    return logits[question.row * shape.width + id];
}

fn is_allowed(question: Question, id: u32) -> bool {
    return question.mask == NONE || ((masks[question.mask + id / 32u] >> (id % 32u)) & 1u) == 1u;
}

// Both zeros get the same key.
fn key_of(bits: u32) -> u32 {
    return select(SIGN + bits, 0u - bits, bits >= SIGN);
}

// No key stands for minus infinity.
fn bits_of(key: u32) -> u32 {
    return select(select(0u - key, key - SIGN, key >= SIGN), SIGN | INFINITY_BITS, key == 0u);
}

// How likely a token is beside the best.
fn share(key: u32, best: u32, coldness: f32) -> f32 {
    if key == 0u {
        return 0.0;
    }
    // Halves, since the difference of two finite logits may not be finite.
    let gap = 0.5 * bitcast<f32>(bits_of(key)) - 0.5 * bitcast<f32>(bits_of(best));
    return exp(max(max(gap, -1e30) * 2.0 * coldness, -80.0));
}

fn joined(a: Summary, b: Summary, coldness: f32) -> Summary {
    let best = max(a.best, b.best);
    var mass = 0.0;
    if coldness > 0.0 {
        mass = a.mass * share(a.best, best, coldness) + b.mass * share(b.best, best, coldness);
    }
    return Summary(best, max(a.forbidden, b.forbidden), mass, max(a.magnitude, b.magnitude));
}
