// F32, F16 and BF16. A block is one quad, of four words or two.

@group(0) @binding(10 + $part) var<storage, read> weight_$part: array<vec4u>;

const BLOCK_ENTRIES_$part = WORDS_$part * STRIPS;

fn spot_$part(strip: u32, unit: u32) -> Spot {
    let block = strip / STRIPS * shape.quads + 8u * unit;
    return Spot(block * BLOCK_ENTRIES_$part + strip % STRIPS, 0u, 0u, 0u, 0u);
}

fn decode_$part(spot: Spot, quad: u32) -> mat4x4f {
    let at = spot.codes + quad * BLOCK_ENTRIES_$part;
    let a = weight_$part[at];
    let b = weight_$part[at + STRIPS];
    if WORDS_$part == 4u {
        let c = bitcast<vec4f>(weight_$part[at + 2u * STRIPS]);
        let d = bitcast<vec4f>(weight_$part[at + 3u * STRIPS]);
        return mat4x4f(bitcast<vec4f>(a), bitcast<vec4f>(b), c, d);
    }
    if IS_F16_$part {
        return transpose(mat4x4f(
            vec4f(unpack2x16float(a.x), unpack2x16float(b.x)),
            vec4f(unpack2x16float(a.y), unpack2x16float(b.y)),
            vec4f(unpack2x16float(a.z), unpack2x16float(b.z)),
            vec4f(unpack2x16float(a.w), unpack2x16float(b.w)),
        ));
    }
    return mat4x4f(
        bitcast<vec4f>(a << vec4u(16u)),
        bitcast<vec4f>(a & vec4u(0xffff0000u)),
        bitcast<vec4f>(b << vec4u(16u)),
        bitcast<vec4f>(b & vec4u(0xffff0000u)),
    );
}
