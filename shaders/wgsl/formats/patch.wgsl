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

// Unsigned numbers, of which `zero` stands for zero, and how their bits are dealt to two planes.
struct Field {
    low_bits: u32,
    high_bits: u32,
    zero: f32,
}

// As in `tokenrail-quant`, with lengths in quads.
struct Scheme {
    block_quads: u32,
    group_quads: u32,
    factor_quads: u32,
    terms: u32,
    codes: Field,
    factors: Field,
}

// A quad of numbers from each row of a band, one in each byte.
struct Bytes {
    top: vec4u,
    bottom: vec4u,
}

fn entries(field: Field, quads: u32) -> u32 {
    return quads * (field.low_bits + field.high_bits) / 4u;
}

fn byte_of(words: vec4u, index: u32) -> vec4f {
    return vec4f((words >> vec4u(8u * index)) & vec4u(0xffu));
}

fn times_factors(scales: mat2x4f, factors: Bytes, index: u32, zero: f32) -> mat2x4f {
    return mat2x4f(
        scales[0] * (byte_of(factors.top, index) - zero),
        scales[1] * (byte_of(factors.bottom, index) - zero),
    );
}

// Four rows of four codes. No product has more than 24 bits, so fusing changes no result.
fn scale_codes(words: vec4u, steps: vec4f, offsets: vec4f) -> mat4x4f {
    return mat4x4f(
        byte_of(words, 0u) * steps - offsets,
        byte_of(words, 1u) * steps - offsets,
        byte_of(words, 2u) * steps - offsets,
        byte_of(words, 3u) * steps - offsets,
    );
}
