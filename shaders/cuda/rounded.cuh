// Activations as quantised matrices take them. A unit of 32 values is 16-bit integers under an f32
// scale, each split into a high and a low signed byte for the instructions that multiply bytes.
//
// A row is five planes, with 16 bytes for each unit in each. Plane t, below 4, has the high bytes
// of quads t and t + 4, and then their low bytes. The last has `UnitTerms`.

typedef Vector<u32, 4> Strip;

struct alignas(16) UnitTerms {
    float scale;
    // Of the rounded values, and of each half of them.
    float sum, half_sums[2];
};

// Leaves room for the high byte to be rounded up.
constexpr int ROUNDED_LIMIT = 127 * 256;

__device__ inline u64 strip_index(u32 row, u32 units, u32 plane, u32 unit) {
    return ((u64)row * 5 + plane) * units + unit;
}

__device__ inline UnitTerms unit_terms(const Strip *rows, u32 row, u32 units, u32 unit) {
    return ((const UnitTerms *)rows)[strip_index(row, units, 4, unit)];
}
