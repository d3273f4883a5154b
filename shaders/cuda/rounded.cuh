// Activations as quantised matrices take them. A unit of 32 values is signed bytes under an f32
// scale.
//
// A row is three planes, with a strip of 16 bytes for each unit in each: the first half of its
// codes, the second half, and its `UnitTerms`.

typedef Vector<u32, 4> Strip;

struct alignas(16) UnitTerms {
    float scale;
    // Of the rounded values, and of each half of them.
    float sum, half_sums[2];
};

constexpr u32 PLANES = 3, TERMS_PLANE = 2;
constexpr int ROUNDED_LIMIT = 127;

__device__ inline u64 strip_index(u32 row, u32 units, u32 plane, u32 unit) {
    return ((u64)row * PLANES + plane) * units + unit;
}

// Rounds a quad of a row, and `writes` it or not. The whole warp calls it together, and each eight
// lanes have a unit.
__device__ inline void round_quad(Strip *rows, u32 row, u32 units, u32 quad, Quad x, bool writes) {
    float peak = over_lanes<Peak, 8>(peak_of(x)), scale = peak / ROUNDED_LIMIT, sum = 0;
    u32 codes = 0;
    for (u32 i = 0; i < 4; i++) {
        int code = to_code(x[i], peak, ROUNDED_LIMIT);
        codes |= (u32)(code & 255) << 8 * i;
        sum += code;
    }
    sum = over_lanes<Sum, 4>(sum) * scale;
    float second_sum = exchange(sum, 4);
    if (!writes) return;

    u32 unit = quad / 8;
    rows[strip_index(row, units, quad % 8 / 4, unit)][quad % 4] = codes;
    if (quad % 8 == 0) {
        UnitTerms terms = {scale, sum + second_sum, {sum, second_sum}};
        ((UnitTerms *)rows)[strip_index(row, units, TERMS_PLANE, unit)] = terms;
    }
}
