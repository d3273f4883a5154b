// What every decoder returns: four columns (a quad) of eight rows (a band) of a weight.
// `src/bands.rs` describes the layout that decoders read.

const BAND_ROWS = 8u;

struct Patch {
    top: mat4x4f,
    bottom: mat4x4f,
}

@group(0) @binding(10 + $part) var<storage, read> weight_$part: array<vec4u>;

// Eight f16 values, one for each row: the top four in the low halves of the words.
fn unpack_halves(words: vec4u) -> mat2x4f {
    let a = unpack2x16float(words.x);
    let b = unpack2x16float(words.y);
    let c = unpack2x16float(words.z);
    let d = unpack2x16float(words.w);
    return mat2x4f(vec4f(a.x, b.x, c.x, d.x), vec4f(a.y, b.y, c.y, d.y));
}

// The signed integer in the top `bits` of each word.
fn leading(words: vec4u, bits: u32) -> vec4f {
    return vec4f(bitcast<vec4i>(words) >> vec4u(32u - bits));
}

// Four rows of four codes, each in the top `bits` of its byte, times each row's scale.
fn scale_codes(words: vec4u, bits: u32, scales: vec4f) -> mat4x4f {
    return mat4x4f(
        leading(words << vec4u(24u), bits) * scales,
        leading(words << vec4u(16u), bits) * scales,
        leading(words << vec4u(8u), bits) * scales,
        leading(words, bits) * scales,
    );
}
