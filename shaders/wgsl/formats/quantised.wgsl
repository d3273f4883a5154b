// Every quantised format, from its scheme. That is a constant, so the branches and sizes fold away.
// `src/bands.rs` writes it, and the two functions that unpack words into bytes.

const CODE_ENTRIES_$part = UNITS_$part * CODE_WORDS_$part * STRIPS;
const BLOCK_ENTRIES_$part = CODE_ENTRIES_$part + TERM_WORDS_$part;

@group(0) @binding(10 + $part) var<storage, read> weight_$part: array<vec4u>;

fn spot_$part(strip: u32, unit: u32) -> Spot {
    let block = strip / STRIPS * (shape.quads / (8u * UNITS_$part)) + unit / UNITS_$part;
    let in_block = unit % UNITS_$part;
    let start = block * BLOCK_ENTRIES_$part;
    let codes = start + in_block / 2u * 2u * CODE_WORDS_$part * STRIPS + strip % STRIPS;
    return Spot(codes, start + CODE_ENTRIES_$part, strip % STRIPS, in_block / 2u, in_block % 2u);
}

fn code_entry_$part(spot: Spot, word: u32) -> u32 {
    return spot.codes + (spot.odd * CODE_WORDS_$part + word) * STRIPS;
}

fn term_word_$part(spot: Spot, word: u32) -> u32 {
    return weight_$part[spot.terms + word][spot.strip];
}

fn scale_$part(spot: Spot, term: u32) -> vec4f {
    if term >= SCHEME_$part.terms {
        return vec4f();
    }
    let first = term_word_$part(spot, 2u * term);
    if SCHEME_$part.powers {
        return unpack_powers(first);
    }
    return vec4f(unpack_scales(first), unpack_scales(term_word_$part(spot, 2u * term + 1u)));
}

fn scales_$part(spot: Spot) -> mat2x4f {
    return mat2x4f(scale_$part(spot, 0u), scale_$part(spot, 1u));
}

fn group_factors_$part(spot: Spot, group: u32) -> mat2x4f {
    let scheme = SCHEME_$part;
    let field = scheme.factors;
    if field.bits == 0u {
        return mat2x4f(vec4f(1.0), vec4f(1.0));
    }
    // Factors are counted from the first of the pair of units, which often starts a set of four.
    let each = 2u * scheme.groups * scheme.terms;
    let index = (spot.odd * scheme.groups + group % scheme.groups) * scheme.terms;
    let first = 2u * scheme.terms + (spot.pair * each / 4u + index / 4u) * (field.bits / 2u);
    var words = array<u32, 8>();
    if $quad < field.bits / 2u { words[$quad] = term_word_$part(spot, first + $quad); }
    let four = unpack_factors_$part(words);
    let late = index % 4u >= 2u || (each == 2u && spot.pair % 2u == 1u);
    let two = select(vec2u(four[0], four[1]), vec2u(four[2], four[3]), late);
    let step = select(two.x, two.y, index % 2u == 1u);
    return mat2x4f(factors_as_floats(step, field), factors_as_floats(two.y, field));
}

fn factors_$part(spot: Spot) -> array<mat2x4f, 2> {
    return array(group_factors_$part(spot, 0u), group_factors_$part(spot, 1u));
}

// Before any table.
fn numbers_$part(spot: Spot) -> array<vec4u, 8> {
    var words = array<vec4u, 8>();
    if $quad < SCHEME_$part.codes.bits { words[$quad] = weight_$part[code_entry_$part(spot, $quad)]; }
    return unpack_codes_$part(words);
}

fn coded_$part(spot: Spot) -> Coded {
    var quads = numbers_$part(spot);
    quads[$quad] = look_up(quads[$quad], SCHEME_$part.codes);
    return Coded(quads, factors_$part(spot));
}

// The quads of one row alone, as two halves.
fn row_codes_$part(spot: Spot, row: u32) -> array<vec4u, 2> {
    var words = array<vec4u, 8>();
    if $quad < SCHEME_$part.codes.bits { words[$quad].x = weight_$part[code_entry_$part(spot, $quad)][row]; }
    let quads = unpack_codes_$part(words);
    var halves = array<vec4u, 2>();
    halves[$quad / 4][$quad % 4] = quads[$quad].x;
    return array(look_up(halves[0], SCHEME_$part.codes), look_up(halves[1], SCHEME_$part.codes));
}

// No product has more than 24 bits, so fusing changes no result.
fn decode_$part(spot: Spot, quad: u32) -> mat4x4f {
    let field = SCHEME_$part.codes;
    var numbers = vec4u();
    if 8u % field.bits == 0u {
        let word = weight_$part[code_entry_$part(spot, quad * field.bits / 8u)];
        numbers = (word >> vec4u(quad * field.bits % 8u)) & vec4u(((1u << field.bits) - 1u) * 0x01010101u);
    } else {
        numbers = one_of_eight(numbers_$part(spot), quad);
    }
    let codes = codes_as_floats(look_up(numbers, field), field);
    let scales = scales_$part(spot);
    let factors = group_factors_$part(spot, quad / 4u);
    let step = scales[0] * factors[0];
    var offset = f32(field.zero) * step;
    if SCHEME_$part.terms == 2u {
        offset += scales[1] * factors[1];
    }
    return mat4x4f(
        codes[0] * step - offset,
        codes[1] * step - offset,
        codes[2] * step - offset,
        codes[3] * step - offset,
    );
}
