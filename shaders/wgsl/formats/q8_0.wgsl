// Q8_0: a plane of codes for the top rows, one for the bottom rows, then each block's scales.
fn decode_$part(band: u32, quad: u32, quads: u32) -> Patch {
    let start = band * (2u * quads + quads / 8u);
    let scales = unpack_halves(weight_$part[start + 2u * quads + quad / 8u]);
    return Patch(
        scale_codes(weight_$part[start + quad], 8u, scales[0]),
        scale_codes(weight_$part[start + quads + quad], 8u, scales[1]),
    );
}
