// The decoder of every quantised format, which its scheme specialises as constants.
//
// A row is four planes: the low bits of the codes, their high bits, each block's scales, and each
// unit's factors. A unit is 32 values, and its codes take as many words as they have bits. A byte
// of such a word has the bits of one value from each of several quads, so a shift and a mask give a
// quad.

constexpr u32 EACH_BYTE = 0x01010101;
constexpr u32 GROUPS = 32 / GROUP;
static_assert(HAS_TABLE || HAS_SIGNED_CODES || CODE_ZERO == 0, "a code has no other zero");

// A unit: `step × code − offset`.
struct Piece {
    // Each half of its signed bytes.
    Strip codes[2];
    float steps[GROUPS], offsets[GROUPS];
};

// A unit as it lies in memory. Loading it apart from decoding it lets several loads be on their way.
struct Packed {
    u32 low_bits[LOW_BITS], high_bits[HIGH_BITS ? HIGH_BITS : 1];
    u32 scales, factors;
};

constexpr u32 PIECE_VALUES = 32;
constexpr u32 PIECES_IN_FLIGHT = 2;

template <u32 BITS> __device__ inline void load_bits(u32 (&bits)[BITS], const u8 *plane, u32 unit) {
    constexpr u32 WORDS = BITS < 4 ? BITS : 4, LOADS = BITS / WORDS;
    for (u32 load = 0; load < LOADS; load++) {
        Vector<u32, WORDS> words = ((const Vector<u32, WORDS> *)plane)[unit * LOADS + load];
        for (u32 i = 0; i < WORDS; i++) bits[load * WORDS + i] = words[i];
    }
}

template <u32 BYTES> __device__ inline u32 load_integer(const u8 *plane, u32 index) {
    if (BYTES == 4) return ((const u32 *)plane)[index];
    if (BYTES == 2) return ((const u16 *)plane)[index];
    return BYTES ? plane[index] : 0;
}

__device__ inline Packed load_packed(const u8 *row, u32 units, u32 unit) {
    const u8 *high_bits = row + 4 * LOW_BITS * units;
    const u8 *scales = high_bits + 4 * HIGH_BITS * units;
    const u8 *factors = scales + units / BLOCK_UNITS * TERMS * SCALE_BYTES;
    Packed packed = {};
    load_bits(packed.low_bits, row, unit);
    if (HIGH_BITS) load_bits(packed.high_bits, high_bits, unit);
    packed.scales = load_integer<TERMS * SCALE_BYTES>(scales, unit / BLOCK_UNITS);
    packed.factors = load_integer<FACTOR_BYTES>(factors, unit);
    return packed;
}

// A quad's bits, from bit `place` of each byte up.
template <u32 BITS> __device__ inline u32 bits_of(const u32 (&words)[BITS], u32 quad, u32 place) {
    constexpr u32 SHARERS = 8 / BITS;
    u32 word = words[quad / SHARERS], from = quad % SHARERS * BITS;
    u32 moved = from < place ? word << (place - from) : word >> (from - place);
    return moved & (((1u << BITS) - 1) << place) * EACH_BYTE;
}

// Replaces each byte, which is below 16, by that byte of the table.
__device__ inline u32 look_up(u32 quad) {
    u32 nibbles = __byte_perm(quad | quad >> 4, 0, 0x20);
    u32 early = __byte_perm(TABLE_0, TABLE_1, nibbles & 0x7777);
    if (LOW_BITS < 4) return early;
    u32 late = __byte_perm(TABLE_2, TABLE_3, nibbles & 0x7777);
    return __byte_perm(early, late, 0x3210 | (nibbles & 0x8888) >> 1);
}

__device__ inline float scale_of(u32 scales, u32 term) {
    if (SCALE_BYTES == 2) return half_to_float(scales >> 16 * term);
    return __uint_as_float(scales < 2 ? 1u << (21 + scales) : (scales - 1) << 23);
}

// How far codes are moved up in their bytes. The step is that much smaller. Signed ones lie in two's
// complement, and need only reach the top. The matmul rounds two groups' products to whole numbers or
// so, and wants those large.
constexpr u32 SPARE_BITS = 8 - LOW_BITS - HIGH_BITS;
constexpr u32 LIFT = HAS_SIGNED_CODES ? SPARE_BITS : GROUPS == 2 && !HAS_TABLE ? SPARE_BITS - 1 : 0;

__device__ inline Piece decode(const Packed &packed) {
    Piece piece = {};
    for (u32 quad = 0; quad < 8; quad++) {
        u32 codes = bits_of(packed.low_bits, quad, LIFT);
        if (HIGH_BITS) codes |= bits_of(packed.high_bits, quad, LIFT + LOW_BITS);
        piece.codes[quad / 4][quad % 4] = HAS_TABLE ? look_up(codes) : codes;
    }
    for (u32 group = 0; group < GROUPS; group++) {
        for (u32 term = 0; term < TERMS; term++) {
            u32 place = (group * TERMS + term) * FACTOR_BITS;
            int factor = packed.factors >> place & ((1u << FACTOR_BITS) - 1);
            factor = FACTOR_BITS ? factor - (int)FACTOR_ZERO : 1;
            float scale = scale_of(packed.scales, term) * (term ? 1 : 1.0f / (1 << LIFT));
            (term ? piece.offsets : piece.steps)[group] =
                EIGHTHS ? 0.125f * scale * (2 * factor + 1) : scale * factor;
        }
    }
    return piece;
}

__device__ inline Quad decode_quad(const u8 *row, u32 columns, u32 quad) {
    Piece piece = decode(load_packed(row, columns / 32, quad / 8));
    Quad values = {};
    for (u32 own = 0; own < 8; own++) {
        if (own != quad % 8) continue;
        for (u32 i = 0, group = 4 * own / GROUP; i < 4; i++) {
            i8 code = piece.codes[own / 4][own % 4] >> 8 * i;
            values[i] = piece.steps[group] * code - piece.offsets[group];
        }
    }
    return values;
}

struct InputPiece {
    Strip codes[2];
    UnitTerms terms;
};

__device__ inline InputPiece load_piece(const void *input, u32 row, u32 units, u32 unit) {
    const Strip *own = (const Strip *)input + strip_index(row, units, 0, unit);
    return {{own[0], own[units]}, (const UnitTerms &)own[TERMS_PLANE * units]};
}

__device__ inline float group_sum(const UnitTerms &terms, u32 group) {
    return GROUPS == 2 ? terms.half_sums[group] : terms.sum;
}

// A group's product of integers is at most 32 × 2⁷ × 2⁷, so it can't overflow. From there on all is
// f32.
__device__ inline float dot(const Piece &weights, const InputPiece &x, float sum) {
    for (u32 group = 0; group < GROUPS; group++) {
        int product = 0;
        for (u32 i = 0; i < GROUP / 4; i++) {
            u32 half = group + i / 4;
            product = dot_bytes(weights.codes[half][i % 4], x.codes[half][i % 4], product);
        }
        sum = fmaf(product * weights.steps[group], x.terms.scale, sum);
        if (TERMS == 2) sum = fmaf(-weights.offsets[group], group_sum(x.terms, group), sum);
    }
    return sum;
}
