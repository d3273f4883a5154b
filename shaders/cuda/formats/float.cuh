// The decoder of F32, F16 and BF16, whose rows lie as in the file. They multiply f32 activations.

// A piece is what a lane of the matvec multiplies at a time.
typedef Quad Piece;
typedef Quad InputPiece;
typedef Vector<u32, VALUE_BYTES> Packed;
constexpr u32 PIECE_VALUES = 4;
constexpr u32 PIECES_IN_FLIGHT = 4;

__device__ inline Packed load_packed(const u8 *row, u32 quads, u32 quad) {
    return ((const Packed *)row)[quad];
}

__device__ inline Piece decode(const Packed &packed) {
    Quad values;
    for (u32 i = 0; i < 4; i++) {
        u32 bits = VALUE_BYTES == 4 ? packed[i] : packed[i / 2] >> i % 2 * 16;
        values[i] = IS_HALF ? half_to_float(bits) : __uint_as_float(bits << (32 - 8 * VALUE_BYTES));
    }
    return values;
}

__device__ inline Quad decode_quad(const u8 *row, u32 columns, u32 quad) {
    return decode(load_packed(row, columns / 4, quad));
}

__device__ inline InputPiece load_piece(const void *input, u32 row, u32 quads, u32 quad) {
    return ((const Quad *)input)[(u64)row * quads + quad];
}
