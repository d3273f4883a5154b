// An RMS-normalised input. Its factor is the same for every column, so it is applied to the finished
// product, and the squares are summed in the same loop.

const NORMED = true;

@group(0) @binding(4) var<storage, read> gains: array<vec4f>;

fn gain(quad: u32) -> vec4f {
    return gains[quad];
}

fn norm_factor(squares: f32) -> f32 {
    // Squares that overflowed would give a factor of zero, and a plausible wrong answer.
    return spoil(inverseSqrt(squares / f32(4u * shape.quads) + shape.epsilon), vec4f(squares));
}
