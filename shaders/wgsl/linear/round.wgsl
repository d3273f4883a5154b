// Rounds a unit of the input to signed bytes under one f32 scale, as the CPU does.

struct Rounded {
    // A quad in each word.
    halves: array<vec4u, 2>,
    // Of each half's bytes.
    sums: vec2i,
    // NaN or infinite if any value is, which passes that on to every product.
    scale: f32,
    squares: f32,
}

// Beside 1.5 × 2²³ a float has no fraction, so a sum's bits are those of that plus the nearest integer.
// With 128 added too, that is never negative, and the four can be joined without masks.
fn round_quad(x: vec4f, inverse: f32) -> u32 {
    let bits = bitcast<vec4u>(fma(x, vec4f(inverse), vec4f(12582912.0 + 128.0)));
    let joined = bits.x + (bits.y << 8u) + (bits.z << 16u) + (bits.w << 24u);
    return (joined - 0x8b400000u) ^ 0x80808080u;
}

// As signed integers, the bits of positive floats come last, and as unsigned those of negative ones.
struct Peaks {
    positive: i32,
    negative: u32,
}

fn raise(peaks: Peaks, x: vec4f) -> Peaks {
    let a = bitcast<vec4i>(x);
    let b = bitcast<vec4u>(x);
    return Peaks(max(max(max(max(peaks.positive, a.x), a.y), a.z), a.w), max(max(max(max(peaks.negative, b.x), b.y), b.z), b.w));
}

fn round_unit(start: u32, unit: u32) -> Rounded {
    var rounded = Rounded();
    var peaks = Peaks(bitcast<i32>(f32(LEAST_PEAK)), 0u);
    let x_$quad = read_quad(start, 8u * unit + $quad);
    peaks = raise(peaks, x_$quad.gained);
    rounded.squares = add_squares(rounded.squares, x_$quad);
    rounded.scale = bitcast<f32>(max(u32(peaks.positive), peaks.negative & 0x7fffffffu)) * (1.0 / 127.0);
    let inverse = 1.0 / rounded.scale;
    let word_$quad = round_quad(x_$quad.gained, inverse);
    rounded.halves[$quad / 4][$quad % 4] = word_$quad;
    rounded.sums[$quad / 4] += dot4I8Packed(word_$quad, 0x01010101u);
    return rounded;
}

// As a matvec takes it: two halves, and the rest.
fn entries_of(rounded: Rounded) -> array<vec4u, 3> {
    let rest = vec4u(bitcast<vec2u>(-rounded.sums), bitcast<vec2u>(vec2f(rounded.scale, rounded.squares)));
    return array(rounded.halves[0], rounded.halves[1], rest);
}
