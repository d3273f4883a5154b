// Q4_0: one plane of signed codes, with the top rows in the low nibbles, then each block's scales.
fn decode_$part(band: u32, quad: u32, quads: u32) -> Patch {
    let start = band * (quads + quads / 8u);
    let scales = unpack_halves(weight_$part[start + quads + quad / 8u]);
    let codes = weight_$part[start + quad];
    return Patch(scale_codes(codes << vec4u(4u), 4u, scales[0]), scale_codes(codes, 4u, scales[1]));
}
