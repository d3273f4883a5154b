// What the decoders share. `src/bands.rs` describes the layout that they read.
//
// A decoder works on a strip, and each component of its vectors belongs to one of the four rows.
// Strips are counted on through a binding's bands. Every decoder has `spot_N`, which finds a unit, and
// `decode_N`, which gives one of its quads as a matrix with a column for each column of the weight.

const STRIPS = 4u;
const BAND_ROWS = 4u * STRIPS;

// Numbers of so many bits, each of which is unpacked to a byte.
struct Field {
    bits: u32,
    signed: bool,
    // The byte that stands for zero.
    zero: u32,
    // Whether each integer `n` stands for `(2n + 1) / 8`.
    eighths: bool,
    // Whether the table's entries are 16 apart, so that each is the first XOR 16 times its index.
    even: bool,
    // The byte that each is first replaced by, or zeros.
    table: vec4u,
}

// As in `tokenrail-quant`.
struct Scheme {
    // In a unit: 1 or 2.
    groups: u32,
    terms: u32,
    // Whether scales are powers of two, and not f16.
    powers: bool,
    codes: Field,
    factors: Field,
}

// Where a unit of a strip is. A block's units are taken in pairs. Float formats need only `codes`.
struct Spot {
    // The entries at which the pair's codes and the block's terms start.
    codes: u32,
    terms: u32,
    // Within the band, the block and the pair.
    strip: u32,
    pair: u32,
    odd: u32,
}

// A unit of a quantised strip. Its values are `step × code − offset`, and each of those two terms is
// one of the block's scales times a factor.
struct Coded {
    // A code in each byte.
    quads: array<vec4u, 8>,
    // For each group, the step's and then the offset's.
    factors: array<mat2x4f, 2>,
}

fn bytes_as_floats(words: vec4u, places: vec4u, signed: bool) -> vec4f {
    if signed {
        return vec4f(bitcast<vec4i>(words << (24u - 8u * places)) >> vec4u(24u));
    }
    return vec4f((words >> (8u * places)) & vec4u(0xffu));
}

// One quad's codes, a column at a time.
fn codes_as_floats(codes: vec4u, field: Field) -> mat4x4f {
    return mat4x4f(
        bytes_as_floats(codes, vec4u(0u), field.signed),
        bytes_as_floats(codes, vec4u(1u), field.signed),
        bytes_as_floats(codes, vec4u(2u), field.signed),
        bytes_as_floats(codes, vec4u(3u), field.signed),
    );
}

fn factors_as_floats(word: u32, field: Field) -> vec4f {
    let integers = bytes_as_floats(vec4u(word), vec4u(0u, 1u, 2u, 3u), field.signed) - f32(field.zero);
    if field.eighths {
        return integers * 0.25 + 0.125;
    }
    return integers;
}

// Two f16 scales. A GPU may unpack a subnormal as zero, and small scales are subnormal. So each of
// those gets the least normal exponent, and what that added is taken off again in f32.
fn unpack_scales(word: u32) -> vec2f {
    let lift = ((0x80008000u - (word & 0x7c007c00u)) >> 5u) & 0x04000400u;
    return unpack2x16float(word | lift) - unpack2x16float((word & 0x80008000u) | lift);
}

// Four bytes `e`, as 2 to the power of e - 128. Those that would be subnormal are zero.
fn unpack_powers(word: u32) -> vec4f {
    let exponents = (vec4u(word) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(0xffu);
    return bitcast<vec4f>((max(exponents, vec4u(1u)) - 1u) << vec4u(23u));
}

// Each byte of `a`, or of `b` where that byte of `codes` has this bit set.
fn by_bit(a: vec4u, b: vec4u, codes: vec4u, bit: u32) -> vec4u {
    let ones = (codes >> vec4u(bit)) & vec4u(0x01010101u);
    return a ^ ((a ^ b) & ((ones << vec4u(8u)) - ones));
}

fn look_up_among_four(codes: vec4u, entries: u32) -> vec4u {
    let each = ((vec4u(entries) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(0xffu)) * 0x01010101u;
    let low = by_bit(each.xxxx, each.yyyy, codes, 0u);
    return by_bit(low, by_bit(each.zzzz, each.wwww, codes, 0u), codes, 1u);
}

// The table is searched for all bytes at once, a bit at a time. An array could end up in memory.
fn look_up(codes: vec4u, field: Field) -> vec4u {
    let table = field.table;
    if table.x == 0u {
        return codes;
    }
    if field.even {
        return (codes << vec4u(4u)) ^ vec4u((table.x & 0xffu) * 0x01010101u);
    }
    let first = look_up_among_four(codes, table.x);
    if field.bits == 2u {
        return first;
    }
    let low = by_bit(first, look_up_among_four(codes, table.y), codes, 2u);
    if field.bits == 3u {
        return low;
    }
    let high = by_bit(look_up_among_four(codes, table.z), look_up_among_four(codes, table.w), codes, 2u);
    return by_bit(low, high, codes, 3u);
}

// By selects, for the same reason.
fn one_of_eight(all: array<vec4u, 8>, index: u32) -> vec4u {
    let odd = index % 2u == 1u;
    let late = index % 4u >= 2u;
    return select(
        select(select(all[0], all[1], odd), select(all[2], all[3], odd), late),
        select(select(all[4], all[5], odd), select(all[6], all[7], odd), late),
        index >= 4u,
    );
}
